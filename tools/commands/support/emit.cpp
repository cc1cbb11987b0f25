#include "hopcast/tools/commands/support/emit.hpp"

#include <filesystem>

#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/inline_json.hpp"
#include "hopcast/planner/frameworks/launch_plan.hpp"
#include "hopcast/tools/commands/support/framework_limits.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/launch/script.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Dialect;

Dialect dialect_of(const Request& request) { return request.flags.choice<Dialect>("emit", planner::kDialectNames); }

// The text of the file that --model names, which may be a config.json. Empty for a preset.
std::string model_text(const input::Object& flags) {
  std::filesystem::path path = flags.text("model", "");
  if (input::is_inline(path.string())) return path;
  std::error_code ignored;
  if (is_directory(path, ignored)) path /= "config.json";
  return is_regular_file(path, ignored) ? input::read_file(path, sim::mebibytes(32)) : "";
}

planner::LaunchRequest launch_request(const Request& request) {
  planner::LaunchRequest launch = {dialect_of(request)};
  if (!request.flags.has("launcher")) return launch;
  launch.launcher = request.flags.choice<planner::Launcher>("launcher", planner::kLauncherNames);
  if (launch.dialect == Dialect::nccl_env)
    request.flags.fail("launcher", "nccl-env has only variables; use --emit megatron, torchtitan or deepspeed");
  if (launch.dialect == Dialect::deepspeed) launch.model_config = model_text(request.flags);
  return launch;
}

// Where the framework's later version or another tool has what is lost, the user should hear of it.
std::string where_else(const Request& request, const planner::Scenario& scenario, const traces::Job& job) {
  const Dialect dialect = dialect_of(request);
  if (framework_for(dialect, job).name != job.framework.name)
    return fmt::format("; --framework {} is the one that it runs", framework_of(dialect));
  const bool has_adapters = job.options.tuning.lora_rank > 0;
  if (has_adapters && dialect == Dialect::megatron) return "; Megatron-LM has no LoRA, which is in Megatron-Bridge";
  if (!job.framework.has_first_version || dialect == Dialect::deepspeed || dialect == Dialect::nccl_env) return "";
  const char* later = dialect == Dialect::megatron ? "0.21" : "0.5";
  const bool lacks_model = !lost_of_model(dialect, scenario.model).empty();
  const bool builds_later = lost_of_model(dialect, scenario.model, later).empty();
  return (lacks_model || has_adapters) && builds_later ? fmt::format("; --framework-version {} can", later) : "";
}

[[noreturn]] void refuse_lost(const Request& request, const std::vector<std::string>& lost, const std::string& advice) {
  request.flags.fail("emit",
                     fmt::format("{} cannot express {}{}", name_of(dialect_of(request)), listed(lost, "or"), advice));
}

void refuse_unless_it_starts(const Request& request, const planner::Scenario& scenario, const traces::Job& job,
                             const planner::LaunchPlan& launch) {
  const std::string anyway = fmt::format("; {} writes it anyway", flag_name(kNoLimitsFlag));
  if (!launch.lost_of_job.empty()) refuse_lost(request, launch.lost_of_job, where_else(request, scenario, job));
  if (!keeps_to_framework(request)) return;
  if (!launch.lost_of_model.empty()) refuse_lost(request, launch.lost_of_model, where_else(request, scenario, job));
  if (!launch.obstacles.empty())
    request.flags.fail("emit",
                       fmt::format("this job would not start: {}{}", fmt::join(launch.obstacles, "; "), anyway));
}

std::string launch_summary(const planner::Scenario& scenario, const planner::Prediction& plan,
                           const planner::LaunchPlan& launch) {
  const int gpus = scenario.cluster.gpu_count();
  std::string summary =
      fmt::format("{} on {} as {}: {} a step and {:.1f} GiB predicted{}.", input::printable(scenario.model.name),
                  counted(gpus, "GPU"), strategy_name(plan.job, gpus), to_string(plan.step.time),
                  plan.memory.fullest().allocated().gibibytes(), plan.memory.fits() ? "" : ", which does NOT fit");
  if (scenario.model.experts.count > 0)
    summary += fmt::format(" That assumes {} routing.", name_of(plan.job.routing->skew));
  for (const std::string& caution : launch.cautions) summary += " " + caution + ".";
  for (const std::string& obstacle : launch.obstacles) summary += " It will NOT start as it is: " + obstacle + ".";
  for (const std::string& lost : launch.lost_of_model) summary += " It does NOT build " + lost + ".";
  return summary;
}

}  // namespace

Flag emit_flag() {
  return {"emit", "NAME",
          "Print a job that starts: megatron, deepspeed, torchtitan or nccl-env; with --load, vllm, sglang or trtllm"};
}

Flag launcher_flag() { return {"launcher", "NAME", "With --emit, what starts it: torchrun or slurm"}; }

void check_emit_flags(const Request& request, const planner::Scenario& scenario) {
  if (!request.flags.has("emit")) {
    if (request.flags.has("launcher")) request.flags.fail("launcher", "this needs --emit");
    return;
  }
  const Dialect dialect = launch_request(request).dialect;
  const std::vector<std::string> lost =
      lost_of_model(dialect, scenario.model, framework_for(dialect, scenario.job).version);
  if (!lost.empty() && keeps_to_framework(request))
    refuse_lost(request, lost, where_else(request, scenario, scenario.job));
}

std::function<bool(const traces::Job&)> can_emit(const Request& request, const planner::Scenario& scenario) {
  if (!request.flags.has("emit") || dialect_of(request) == Dialect::nccl_env) return nullptr;
  return [launch = launch_request(request), keeps = keeps_to_framework(request), &scenario](const traces::Job& job) {
    const planner::LaunchPlan plan = plan_launch(launch, scenario, job);
    return keeps ? plan.starts() : plan.lost_of_job.empty();
  };
}

void add_settings(Answer& answer, const Request& request, const planner::Scenario& scenario,
                  const planner::Prediction& plan) {
  if (!request.flags.has("emit")) return;
  const planner::LaunchPlan launch = plan_launch(launch_request(request), scenario, plan.job);
  refuse_unless_it_starts(request, scenario, plan.job, launch);
  answer.text = launch_text(launch, scenario, plan.job, launch_summary(scenario, plan, launch));
  answer.json["settings"] = answer.text;
}

}  // namespace hopcast::tools
