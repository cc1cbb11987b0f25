#include "hopcast/tools/commands/support/job_loading.hpp"

#include <algorithm>
#include <filesystem>
#include <iterator>

#include <fmt/format.h>

#include "hopcast/planner/frameworks/launch.hpp"
#include "hopcast/planner/frameworks/reading/leftovers.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

struct JobFile {
  std::optional<planner::LaunchFile> launch;
  input::Object keys = input::Object();  // if it is one of hopcast's own
};

JobFile open_job(const input::Object& flags) {
  if (!flags.has("job")) return {};
  auto file = planner::open_job_file(flags.text("job"));
  if (const auto* keys = std::get_if<input::Object>(&file)) return {.keys = *keys};
  return {std::get<planner::LaunchFile>(std::move(file))};
}

input::Object with_job_sets(const input::Object& file, std::string_view part, const Request& request) {
  return with_sets(file, part, request, {"cluster", "model", "job"});
}

// With --model, the file's own shape is overridden rather than ignored, so it is not warned of.
void pass_over_model(planner::LaunchFile& launch) {
  try {
    std::vector<std::string> unused;
    read_launch_model(launch, unused);
  } catch (const input::Error&) {
    // That it cannot be read is why --model was given.
  }
}

input::Object open_model_for(Request& request, JobFile& job) {
  const auto with_model_sets = [&](const input::Object& file) { return with_job_sets(file, "model", request); };
  if (request.flags.has("model")) {
    if (job.launch) pass_over_model(*job.launch);
    return traces::open_model(request.flags.text("model"), request.warnings, with_model_sets);
  }
  if (job.keys.has("model")) {
    std::error_code ignored;
    const std::filesystem::path beside =
        std::filesystem::path(job.keys.source()).parent_path() / job.keys.text("model");
    return traces::open_model(std::filesystem::exists(beside, ignored) ? beside.string() : job.keys.text("model"),
                              request.warnings, with_model_sets);
  }
  if (const auto described = job.launch ? read_launch_model(*job.launch, request.warnings) : std::nullopt)
    return with_model_sets(*described);
  throw input::Error("--model",
                     "this is required: a config.json, or a preset such as llama-3.1-8b (see `hopcast list`)");
}

input::Object job_keys_of(JobFile& file, const traces::Model& model, int gpus) {
  if (!file.launch) {
    Json keys = Json::parse(file.keys.dump());
    keys.erase("model");
    keys.erase("nodes");
    return input::Object::parse(keys.dump(), file.keys.source());
  }
  return read_launch_job(*file.launch, model, gpus);
}

// The keys that flags and --set give, as settle_doubts takes them.
input::Object given_keys(const Request& request) {
  Json keys = Json::parse(request.flags.dump());
  keys.update(Json::parse(with_job_sets(input::Object(), "job", request).dump()));
  const Json of_model = Json::parse(with_job_sets(input::Object(), "model", request).dump());
  for (const auto& [key, value] : of_model.items()) keys["model." + key] = value;
  return input::Object::parse(keys.dump(), "the flags");
}

planner::Scenario scenario_on(Request& request, topology::Cluster cluster, JobFile& file) {
  const input::Object& flags = request.flags;
  if (file.launch) settle_doubts(file.launch->settings, given_keys(request));
  const input::Object model_file = open_model_for(request, file);
  traces::Model model = traces::read_model(model_file);
  for (std::string& note : approximations(model)) request.warnings.push_back(std::move(note));

  input::Object job = job_keys_of(file, model, cluster.gpu_count());
  for (const traces::Key& key : traces::job_keys()) {
    if (flags.has(key.name)) job = job.with_text(key.name, flags.text(key.name), flag_name(key.name));
  }
  job = with_job_sets(job, "job", request);
  if (const std::string routing = job.text("routing", ""); std::ranges::count(topology::kRoutingNames, routing) > 0)
    job.fail("routing", fmt::format("this is how tokens are spread over experts; for the network's routing, give --set "
                                    "cluster.routing={}",
                                    routing));
  if (flags.has("emit") && !job.has("framework")) {
    const std::string_view framework = framework_of(flags.choice<planner::Dialect>("emit", planner::kDialectNames));
    if (!framework.empty()) job = job.with_text("framework", framework, "--emit");
  }
  // Without a job file, a key that was never given is best named by its flag.
  for (const traces::Key& key : traces::job_keys()) {
    if (!job.has(key.name) && (!flags.has("job") || file.launch)) job = job.with(key.name, "null", flag_name(key.name));
  }
  planner::Scenario scenario = planner::make_scenario(std::move(cluster), load_profile(request), std::move(model), job);
  scenario.model_file = model_file.with_text("name", scenario.model.name, "--model");
  if (file.launch) {
    std::ranges::move(reading_warnings(file.launch->settings, given_keys(request), scenario.model, scenario.job,
                                       scenario.cluster.gpu_count()),
                      std::back_inserter(request.warnings));
  }
  return scenario;
}

JobFile open_lone_job(const input::Object& flags) {
  JobFile file = open_job(flags);
  if (file.keys.has("nodes")) file.keys.fail("nodes", "only `hopcast compare` runs a job on some of a cluster's nodes");
  return file;
}

}  // namespace

topology::Cluster load_cluster_for_job(Request& request) { return topology::read_cluster(cluster_file(request)); }

LoadedJob load_job(Request& request) {
  input::Object cluster = cluster_file(request);
  JobFile file = open_lone_job(request.flags);
  if (file.launch) cluster = with_cluster_sets(with_nccl_variables(cluster, file.launch->settings), request);
  planner::Scenario scenario = scenario_on(request, topology::read_cluster(cluster), file);
  return {std::move(scenario), std::move(file.launch)};
}

planner::Scenario load_scenario(Request& request) { return load_job(request).scenario; }

planner::Scenario load_scenario(Request& request, topology::Cluster cluster) {
  JobFile file = open_lone_job(request.flags);
  return scenario_on(request, std::move(cluster), file);
}

bool names_its_nodes(const std::string& path) {
  return open_job(input::Object().with_text("job", path, "--job")).keys.has("nodes");
}

planner::Tenant load_tenant(Request& request, const topology::Cluster& cluster) {
  JobFile file = open_job(request.flags);
  if (!file.keys.has("nodes"))
    throw input::Error(request.flags.text("job"), "another job names its nodes, so this one needs \"nodes\" too");
  std::vector<int> nodes = planner::read_nodes(file.keys, cluster.node_count());
  return {scenario_on(request, planner::part_of(cluster, nodes), file), nodes};
}

}  // namespace hopcast::tools
