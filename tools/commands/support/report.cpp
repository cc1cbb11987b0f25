#include "hopcast/tools/commands/support/report.hpp"

#include <algorithm>
#include <filesystem>

#include "hopcast/input/files.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/page/node_loads.hpp"
#include "hopcast/tools/render/page/page.hpp"
#include "hopcast/tools/render/page/step_timeline.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/tools/render/serving/wording.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

// The step that a page shows in detail, if it has one.
const Json* featured_step(const Json& answer) {
  const Json* step = &answer;
  if (answer.contains("plans") && !answer["plans"].empty()) step = &answer["plans"][0];
  if (answer.contains("best")) step = &answer["best"];
  return step->contains("inputs") && step->contains("breakdown_s") ? step : nullptr;
}

// An answer keeps only a step's totals, so it is replayed from the inputs that the answer records.
Json step_pictures(const Json& step, const Request& request) {
  const auto part = [](const Json& json) { return input::Object::parse(json.dump(), "--report"); };
  const planner::Scenario scenario =
      planner::make_scenario(topology::read_cluster(part(step["inputs"]["cluster"])), load_profile(request),
                             traces::read_model(part(step["inputs"]["model"])), part(step["job"]));
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  const planner::ResolvedJob resolved =
      predict(scenario, platform, scenario.job, planner::Fidelity::folded, false).course;
  Json pictures;
  WireTimes times;
  const planner::Observer observer = {.finished = [&](const planner::FinishedRun& run) {
    pictures["timeline"] = step_timeline(run, resolved.job);
    times = wire_times(run);
  }};
  const planner::Replay replayed =
      replay(generate_trace(scenario.model, resolved.job, scenario.cluster.gpu_count(), resolved.arrangement), platform,
             read_fidelity(request.flags), observer);
  pictures["nodes"] = node_loads(scenario.cluster, times, replayed.time);
  return pictures;
}

}  // namespace

bool has_report(std::string_view command) {
  constexpr auto kCommands =
      std::to_array<std::string_view>({"plan", "simulate", "serving", "compare", "capacity", "tune", "collective",
                                       "calibrate", "validate", "doctor", "trace"});
  return std::ranges::find(kCommands, command) != kCommands.end();
}

std::string take_report_path(Request& request) {
  if (!request.flags.has("report")) return "";
  const std::filesystem::path path = request.flags.text("report");
  // A slip of the hand must not turn some other file into a page.
  if (path.extension() != ".html" && path.extension() != ".htm")
    request.flags.fail("report", "expected the name of a page, such as report.html");
  request.flags = request.flags.with("report", "null", "--report");
  request.has_report = true;
  return path;
}

void write_report(const std::string& path, const std::vector<std::string>& arguments, const Request& request,
                  const Answer& answer) {
  const Json* step = featured_step(answer.json);
  Json extras = step != nullptr ? step_pictures(*step, request) : Json::object();
  if (answer.pictures.is_object()) extras.update(answer.pictures);
  for (const char* limit : {"days", "budget", "max_latency_ms", "max_latency_us"}) {
    if (request.flags.has(limit)) extras[limit] = request.flags.number(limit, {0, 1e15});
  }
  extras["strategy_legend"] = strategy_legend(answer.text);
  extras["layout_legend"] = layout_legend(answer.text, "");
  std::string line = "$ hopcast";
  for (const std::string& argument : arguments) line += " " + shell_word(argument);
  const Json data = {{"format_version", input::kFormatVersion},
                     {"version", HOPCAST_VERSION},
                     {"command", arguments.at(0)},
                     {"verdict", answer.verdict},
                     {"warnings", request.warnings},
                     {"answer", answer.json},
                     {"extras", extras}};
  input::replace_file(path, page_html(data.dump(-1, ' ', false, Json::error_handler_t::replace), line, answer.text));
}

}  // namespace hopcast::tools
