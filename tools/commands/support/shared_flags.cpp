#include "hopcast/tools/commands/support/shared_flags.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/traces/recorded/load.hpp"

namespace hopcast::tools {

std::vector<Flag> fidelity_flags() {
  std::vector<Flag> flags = {{"no_shortcuts", "", "Simulate every micro-batch, flawed replica and jittered step"},
                             {"no_fold", "", "The same, and every rank rather than one of each kind"},
                             {"exact", "", "Simulate every rank, and all their traffic chunk by chunk; slow"}};
  for (Flag& flag : flags) flag.group = "Fidelity";
  return flags;
}

planner::Fidelity read_fidelity(const input::Object& flags) {
  if (flags.flag("exact", false)) return planner::Fidelity::exact;
  if (flags.flag("no_fold", false)) return planner::Fidelity::unfolded;
  return flags.flag("no_shortcuts", false) ? planner::Fidelity::complete : planner::Fidelity::folded;
}

std::vector<Flag> layer_flags() {
  std::vector<Flag> flags = {{kModelFlag.name, kModelFlag.value, kModelFlag.help}};
  for (const auto& keys : {planner::layer_keys(), traces::routing_keys(), traces::exchange_keys()}) {
    for (const traces::Key& key : keys) flags.push_back({key.name, key.value, key.help});
  }
  return flags;
}

traces::Recording load_recorded(Request& request) {
  const input::Object& flags = request.flags;
  if (request.files.empty() && flags.has("trace")) request.files = {flags.text("trace")};
  if (request.files.empty()) throw input::Error("trace", "a file or a folder is required; see `hopcast trace --help`");
  traces::Recording recording = traces::load_recording(
      request.files, flags.has("step") ? std::optional(flags.count("step", {0, 2e9})) : std::nullopt);
  for (std::string& warning : std::exchange(recording.warnings, {})) request.warnings.push_back(std::move(warning));
  return recording;
}

std::string simulate_line(const Request& request, const traces::Job& job) {
  const std::vector<traces::Key> keys = traces::job_keys();
  std::vector<std::pair<std::string, std::string>> flags;
  for (const std::string& key : request.flags.keys()) {
    const bool is_input = key == "cluster" || key == "gpu" || key == "model" || key == "job" || key == "profile" ||
                          std::ranges::count(keys, key, &traces::Key::name) > 0;
    if (is_input && request.flags.has(key)) flags.emplace_back(key, request.flags.text(key));
  }
  for (const std::string& set : request.sets) flags.emplace_back("set", set);
  const Json chosen = to_json(job);
  for (const std::string_view key : planner::chosen_keys(job)) {
    const Json& value = chosen[std::string(key)];
    if (!request.flags.has(key)) flags.emplace_back(key, value.is_string() ? value.get<std::string>() : value.dump());
  }
  return command_text("simulate", flags);
}

}  // namespace hopcast::tools
