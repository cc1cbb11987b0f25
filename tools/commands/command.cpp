#include "hopcast/tools/commands/command.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

topology::Cluster cluster_with(Request& request, const input::Names& parts) {
  return topology::read_cluster(with_sets(open_cluster(request), "cluster", request, parts));
}

}  // namespace

input::Object open_cluster(Request& request) {
  if (!request.flags.has("cluster"))
    throw input::Error("--cluster", "this is required: a file, or a preset such as dgx-h100:8 (see `hopcast list`)");
  return topology::open_cluster(request.flags.text("cluster"), request.flags.text("gpu", ""), request.warnings);
}

input::Object with_sets(input::Object file, std::string_view part, const Request& request, const input::Names& parts) {
  for (const std::string& set : request.sets) {
    const std::size_t equals = set.find('=');
    const std::size_t dot = set.find('.');
    const std::string origin = "--set " + input::printable(set.substr(0, equals));
    if (equals == std::string::npos || dot > equals)
      throw input::Error(origin, "expected PART.KEY=VALUE, as in cluster.nic_gbps=200");
    const std::string named = set.substr(0, dot);
    if (std::ranges::find(parts, named) == parts.end()) {
      throw input::Error(origin, fmt::format("this command has no '{}'; {}", input::printable(named),
                                             input::suggestion(named, parts)));
    }
    std::string key = set.substr(dot + 1, equals - dot - 1);
    std::ranges::replace(key, '-', '_');
    if (named == part) file = file.with(key, set.substr(equals + 1), origin);
  }
  return file;
}

std::string flag_name(std::string_view key) {
  std::string name = fmt::format("--{}", key);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string command_text(std::string_view command, const std::vector<std::pair<std::string, std::string>>& flags) {
  std::string text = fmt::format("  hopcast {}", command);
  for (const auto& [key, value] : flags) {
    const std::string word = flag_name(key) + (key == "exact" ? "" : " " + shell_word(value));
    text += (text.size() - (text.rfind('\n') + 1) + word.size() > 96 ? " \\\n    " : " ") + word;
  }
  return text + "\n";
}

input::Object cluster_file(Request& request) { return with_cluster_sets(open_cluster(request), request); }

input::Object with_cluster_sets(const input::Object& file, const Request& request) {
  return with_sets(file, "cluster", request, {"cluster", "model", "job"});
}

topology::Cluster load_cluster(Request& request) { return cluster_with(request, {"cluster"}); }

cost_models::Profile load_profile(const Request& request) {
  cost_models::Profile profile = cost_models::Profile::defaults();
  if (request.flags.has("profile"))
    profile.apply(input::Object::load(request.flags.text("profile")), cost_models::Basis::calibrated);
  return profile;
}

LayerInputs load_layer(Request& request) {
  const input::Object& flags = request.flags;
  const input::Names parts = flags.has("model") ? input::Names{"cluster", "model"} : input::Names{"cluster"};
  topology::Cluster cluster = cluster_with(request, parts);
  const auto with_model_sets = [&](const input::Object& file) { return with_sets(file, "model", request, parts); };
  const input::Object model_file = flags.has("model")
                                       ? traces::open_model(flags.text("model"), request.warnings, with_model_sets)
                                       : with_model_sets(input::Object());
  planner::LayerSetup setup = planner::read_layer_setup(flags, model_file, cluster, request.warnings);
  Json inputs = {{"cluster", Json::parse(cluster.spec().file.dump())},
                 {"model", Json::parse(model_file.dump())},
                 {"layer", Json::object()}};
  for (const auto& keys : {planner::layer_keys(), traces::routing_keys()}) {
    for (const traces::Key& key : keys) {
      if (flags.has(key.name)) inputs["layer"][std::string(key.name)] = flags.text(key.name);
    }
  }
  return {std::move(cluster), load_profile(request), std::move(setup), std::move(inputs)};
}

void add_warnings(Request& request, const cost_models::Platform& platform) {
  request.warnings.insert(request.warnings.end(), platform.library().settings().warnings.begin(),
                          platform.library().settings().warnings.end());
}

}  // namespace hopcast::tools
