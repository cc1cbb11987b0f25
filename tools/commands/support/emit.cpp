#include "hopcast/tools/commands/support/emit.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/planner/frameworks/launch.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Dialect;

Dialect dialect_of(const Request& request) { return request.flags.choice<Dialect>("emit", planner::kDialectNames); }

void refuse_if_lost(const Request& request, const std::vector<std::string>& lost) {
  if (lost.empty()) return;
  request.flags.fail("emit", fmt::format("{} cannot express {}", name_of(dialect_of(request)), listed(lost, "or")));
}

std::string deepspeed_text(const planner::Settings& settings, const std::string& summary) {
  Json json;
  for (auto [name, values] : settings.list()) {
    std::ranges::replace(name, '.', '/');
    json[Json::json_pointer("/" + name)] = Json::accept(values[0]) ? Json::parse(values[0]) : Json(values[0]);
  }
  json["hopcast"] = Json::parse(settings.note.dump());
  json["hopcast"]["description"] =
      summary + " DeepSpeed passes over this section, whose keys are the training script's to set.";
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string shell_text(const planner::Settings& settings, Dialect dialect, const std::string& summary) {
  std::string text = "# " + paragraph(summary, "# ");
  if (!settings.note.keys().empty()) text += fmt::format("# hopcast: {}\n", settings.note.dump());
  if (dialect == Dialect::nccl_env) {
    for (const auto& [name, values] : settings.list())
      text += fmt::format("export {}={}\n", name, shell_word(values[0]));
    return settings.list().empty() ? text + "# NCCL's defaults suit this job, so there is nothing to set.\n" : text;
  }
  const std::string_view array = dialect == Dialect::megatron ? "MEGATRON_ARGS" : "TORCHTITAN_ARGS";
  text += fmt::format("# Source this file in bash, and add \"${{{0}[@]}}\" to the launch command.\n{0}=(\n", array);
  for (const auto& [name, values] : settings.list()) {
    text += "  " + name;
    for (const std::string& value : values) text += " " + shell_word(value);
    text += "\n";
  }
  return text + ")\n";
}

}  // namespace

Flag emit_flag() { return {"emit", "NAME", "Print launch settings: megatron, deepspeed, torchtitan or nccl-env"}; }

std::function<bool(const traces::Job&)> can_emit(const Request& request, const planner::Scenario& scenario) {
  if (!request.flags.has("emit") || dialect_of(request) == Dialect::nccl_env) return nullptr;
  refuse_if_lost(request, lost_of_model(dialect_of(request), scenario.model));
  return [dialect = dialect_of(request), &scenario](const traces::Job& job) {
    return translate_job(dialect, scenario.model, job, scenario.cluster.gpu_count()).lost.empty();
  };
}

void add_settings(Answer& answer, const Request& request, const planner::Scenario& scenario,
                  const planner::Prediction& plan) {
  if (!request.flags.has("emit")) return;
  const Dialect dialect = dialect_of(request);
  const int gpus = scenario.cluster.gpu_count();
  const auto [settings, lost] =
      translate(dialect, scenario.model, plan.job, gpus, cost_models::with_assumed_settings(scenario.cluster));
  refuse_if_lost(request, lost);
  const std::string summary =
      fmt::format("{} on {} as {}: {} a step and {:.1f} GiB predicted{}.", input::printable(scenario.model.name),
                  counted(gpus, "GPU"), strategy_name(plan.job, gpus), to_string(plan.step.time),
                  plan.memory.fullest().allocated().gibibytes(), plan.memory.fits() ? "" : ", which does NOT fit");
  answer.text =
      dialect == Dialect::deepspeed ? deepspeed_text(settings, summary) : shell_text(settings, dialect, summary);
  answer.json["settings"] = answer.text;
}

}  // namespace hopcast::tools
