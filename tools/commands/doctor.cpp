#include <numeric>

#include "hopcast/tools/commands/support/doctor_input.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/render/answers/checkup.hpp"
#include "hopcast/traces/recorded/load.hpp"
#include "hopcast/validate/doctor/checkup.hpp"

namespace hopcast::tools {
namespace {

// The mean, if it is a list.
std::optional<sim::Duration> step_time_of(const input::Object& flags, std::string_view name) {
  if (!flags.has(name)) return std::nullopt;
  const std::vector<double> seconds = flags.rows(name, {1e-6, 1e6})[0];
  if (seconds.empty()) flags.fail(name, "expected seconds, such as 27.1,27.4");
  return sim::microseconds(1e6 * std::reduce(seconds.begin(), seconds.end()) / seconds.size());
}

void check_job_flags(const input::Object& flags) {
  if (flags.has("step_time") && !flags.has("model") && !flags.has("trace"))
    flags.fail("step_time", "this needs the job that it is of: --model with the job's flags, or --trace");
  if (flags.has("baseline_step_time") && !flags.has("step_time") && !flags.has("trace"))
    flags.fail("baseline_step_time", "this needs the step time now: --step-time or --trace");
}

Answer run_doctor(Request& request) {
  const input::Object& flags = request.flags;
  check_job_flags(flags);
  const DoctorInput machine = read_doctor_input(request);
  if (machine.sound) {
    // The machine's own files are there to be checked, whatever they hold.
    planner::KeyEffects effects =
        planner::cluster_key_effects(*machine.sound, {.runs_steps = true, .picks_algorithms = true});
    std::erase_if(effects, [](const planner::KeyEffect& effect) { return !effect.where.starts_with("--set"); });
    warn_of_idle_keys(request, effects);
  }
  std::optional<planner::Scenario> job;
  if (request.flags.has("model") && machine.sound) {
    job = load_scenario(request, *machine.sound);
    warn_of_idle_keys(request, job_key_effects(*job, job->job));
  } else {
    if (request.flags.has("job")) request.flags.fail("job", "this needs --model");
    warn_of_unused_job(request, "without --model");
  }
  const bool is_guessed = !machine.has_topology && !request.flags.has("cluster");
  const cost_models::Profile profile = load_profile(request);
  const validate::Checkup checkup = check_up(machine, profile, job);
  Answer answer = checkup_answer(machine, checkup, is_guessed);
  if (!flags.has("trace") && !flags.has("step_time")) return answer;

  std::optional<traces::Recording> trace;
  if (flags.has("trace")) {
    trace = traces::load_recording({flags.text("trace")});
    request.warnings.insert(request.warnings.end(), trace->warnings.begin(), trace->warnings.end());
  }
  const validate::MeasuredJob measured = {trace ? &*trace : nullptr, job, step_time_of(flags, "step_time"),
                                          step_time_of(flags, "baseline_step_time")};
  add_slowdown(answer, explain_slowdown(machine, checkup, measured, profile, request.warnings));
  return answer;
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Find what is wrong with a machine from its topology files and benchmark logs",
          .examples = {"examples/topo.txt --gpu a100-pcie-80gb", "examples/topo.txt examples/all_reduce.log",
                       "examples/topo.txt examples/all_reduce.log --model llama-2-7b --job examples/qlora.json"},
          .flags = {{"op", "NAME", "The collective of an nccl-tests log that does not show it"},
                    {"nodes", "N", "How many such nodes the job runs on"},
                    {"baseline", "FILE", "An earlier log of the machine, a folder of them, or its profile"},
                    {"trace", "FOLDER", "A slow job's profiler traces, to share the blame between links and ranks"},
                    {"step_time", "LIST", "Measured seconds of a step of --model and the job, for the same"},
                    {"baseline_step_time", "LIST", "What that step took before"}},
          .files =
              "What `topology` reads, and logs of NCCL_DEBUG=INFO, nccl-tests, "
              "nvbandwidth, p2pBandwidthLatencyTest or hopcast-probe, or folders "
              "of them. With none, it reads this machine",
          .takes_job = true,
          .run = run_doctor};
}

}  // namespace hopcast::tools
