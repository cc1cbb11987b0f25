

#include "hopcast/tools/commands/support/doctor_input.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/render/answers/checkup.hpp"
#include "hopcast/validate/doctor/checkup.hpp"

namespace hopcast::tools {
namespace {

Answer run_doctor(Request& request) {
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
  return checkup_answer(machine, check_up(machine, load_profile(request), job), is_guessed);
}

}  // namespace

Command doctor_command() {
  return {.name = "doctor",
          .summary = "Find what is wrong with a machine from its topology files and benchmark logs",
          .examples = {"examples/topo.txt --gpu a100-pcie-80gb", "examples/topo.txt examples/all_reduce.log",
                       "examples/topo.txt examples/all_reduce.log --model llama-2-7b --job examples/qlora.json"},
          .flags = {{"op", "NAME", "The collective of an nccl-tests log that does not show it"},
                    {"nodes", "N", "How many such nodes the job runs on"}},
          .files =
              "What `topology` reads, and logs of nccl-tests, nvbandwidth,\np2pBandwidthLatencyTest or "
              "hopcast-probe. With none, it reads this machine",
          .takes_job = true,
          .run = run_doctor};
}

}  // namespace hopcast::tools
