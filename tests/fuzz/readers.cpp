#include "tests/fuzz/readers.hpp"

#include <array>
#include <cstdlib>

#include <nlohmann/json.hpp>

#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/planner/frameworks/launch.hpp"
#include "hopcast/planner/memory.hpp"
#include "hopcast/planner/questions/offers_file.hpp"
#include "hopcast/planner/questions/tenants.hpp"
#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/drawing/drawing.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/traces/experts/placement.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/traces/recorded/load.hpp"
#include "hopcast/traces/recorded/summary.hpp"
#include "hopcast/traces/recorded/to_trace.hpp"
#include "hopcast/validate/calibration/observations.hpp"
#include "tools/tuner/interface.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): NCCL looks for this name
extern "C" const hopcast::tuner::Interface ncclTunerPlugin_v5;

namespace hopcast::fuzz {
namespace {

using Warnings = std::vector<std::string>;

// What the other flags of a command would give. Each is made once, as that takes longer than reading an input.
const topology::Cluster& usual_cluster() {
  static const topology::Cluster cluster = topology::read_cluster(topology::open_cluster("dgx-h100:2"));
  return cluster;
}

const cost_models::Profile& usual_profile() {
  static const cost_models::Profile profile = cost_models::Profile::defaults();
  return profile;
}

const traces::Model& usual_model() {
  Warnings warnings;
  static const traces::Model model = traces::read_model(traces::open_model("mixtral-8x7b", warnings));
  return model;
}

void draw(const topology::Cluster& cluster) {
  tree_of(cluster.type({}), {});
  graphviz_of(cluster.type({}), {});
}

void check_and_size(const traces::Model& model, const input::Object& job) {
  // A made-up path could name any file. The loads of experts have a target of their own.
  const input::Object keys = job.with("expert_load", "null", "--expert-load");
  const planner::Scenario scenario = planner::make_scenario(usual_cluster(), usual_profile(), model, keys);
  check_job(scenario, scenario.job);
  planner::estimate_memory(scenario.model, scenario.job, scenario.profile, scenario.cluster);
}

void read_launch(planner::LaunchFile launch) {
  Warnings warnings;
  cost_models::read_nccl_settings(with_nccl_variables(usual_cluster().spec().file, launch.settings));
  const std::optional<input::Object> described = read_launch_model(launch, warnings);
  const traces::Model model = described ? traces::read_model(*described) : usual_model();
  const input::Object job = read_launch_job(launch, model, usual_cluster().gpu_count());
  launch.settings.unread();
  check_and_size(model, job.over(input::Object::parse(R"({"seq_len": 4096, "global_batch": 64})", "flags")));
}

void draw_if_short(const serving::Load& load) {
  constexpr int kMostDrawn = 2000;
  if (request_count(load) <= kMostDrawn) draw_requests(load);
}

}  // namespace

void read_topology(const Files& files) {
  topology::Survey survey;
  for (const std::string& path : files) {
    if (!add_to_survey(survey, input::read_file(path, topology::kLargestTopologyFile), path))
      topology::refuse_format(path, "a cluster file");
  }
  const topology::Imported imported = assemble(survey, {});
  draw(topology::read_cluster(imported.file));
  topology::read_cluster(imported.sound);
}

void read_trace(const Files& files) {
  const traces::Recording recording = traces::load_recording(files);
  summarise(recording);
  // A replay refuses a job with more ranks than the cluster has.
  constexpr int kClusterGpus = 64;
  const int ranks = recording.world > 0 && recording.world <= kClusterGpus ? recording.world : kClusterGpus;
  Warnings warnings;
  summarise(recording, ranks);
  to_trace(recording, ranks, warnings);
}

void read_benchmark_log(const Files& files) {
  Warnings warnings;
  const validate::LogHints hints = {.gpus = usual_cluster().gpu_count()};
  for (const validate::Recording& recording : read_recordings(files[0], hints, warnings)) {
    machine_of(recording, usual_cluster().spec().file, files[0]);
    if (!recording.gpu_names.empty()) machine_of(recording, {}, files[0]);
  }
}

void read_cluster_file(const Files& files) {
  const topology::Cluster cluster = topology::read_cluster(input::Object::load(files[0]));
  cost_models::read_nccl_settings(cluster.spec().file);
  draw(cluster);
}

void read_model_file(const Files& files) {
  Warnings warnings;
  const traces::Model model = traces::read_model(traces::open_model(files[0], warnings));
  approximations(model);
  check_and_size(model, input::Object::parse(R"({"seq_len": 4096, "global_batch": 64})", "flags"));
}

void read_job_file(const Files& files) {
  const std::variant<input::Object, planner::LaunchFile> file = planner::open_job_file(files[0]);
  if (const auto* launch = std::get_if<planner::LaunchFile>(&file)) return read_launch(*launch);
  const auto& job = std::get<input::Object>(file);
  if (job.has("nodes")) {
    constexpr int kClusterNodes = 16;
    planner::read_nodes(job, kClusterNodes);
  } else {
    check_and_size(usual_model(), job);
  }
}

void read_profile_file(const Files& files) {
  cost_models::Profile profile = usual_profile();
  profile.apply(input::Object::load(files[0]), cost_models::Basis::calibrated);
}

void read_expert_load(const Files& files) {
  constexpr int kRanks = 4;
  constexpr double kTokens = 4096;
  for (const char* placement : {"{}", R"({"redundant_experts": 4, "capacity_factor": 1.25})"}) {
    const input::Object keys = input::Object::parse(placement, "flags").with_text("expert_load", files[0], "flags");
    const traces::RoutingSpec routing = traces::read_routing(keys);
    check_routing(routing, usual_model().experts, kRanks, keys);
    place_experts(routing, usual_model().experts, kRanks, kTokens);
  }
}

void read_tuner_table(const Files& files) {
  constexpr int kOperations = 5;
  constexpr int kAlgorithms = 7;
  constexpr int kProtocols = 3;
  constexpr std::size_t kRanks = 16;
  constexpr std::size_t kNodes = 2;
  constexpr std::size_t kBytes = 4096;
  setenv("NCCL_TUNER_CONFIG_FILE", files[0].c_str(), 1);
  void* context = nullptr;
  if (ncclTunerPlugin_v5.init(&context, 0, kRanks, kNodes, nullptr, nullptr, nullptr) != tuner::kSuccess)
    throw input::Error(files[0], "the plugin refused it");
  for (int operation = 0; operation < kOperations; ++operation) {
    alignas(float*) std::array<float, std::size_t{kAlgorithms}* kProtocols> costs = {};
    int channels = 0;
    ncclTunerPlugin_v5.choose(context, operation, kBytes, 1, reinterpret_cast<float**>(costs.data()), kAlgorithms,
                              kProtocols, 0, &channels);
  }
  ncclTunerPlugin_v5.finalize(context);
}

void read_flows_table(const Files& files) {
  input::read_csv(files[0], {"src", "dst", "bytes", "start_us"}, sim::mebibytes(1),
                  [&](int /*line*/, const std::vector<std::string_view>& cells) {
                    for (const std::string_view cell : cells) {
                      if (!input::parse_quantity(cell)) throw input::Error(files[0], "expected a quantity");
                    }
                  });
}

void read_deployment_file(const Files& files) {
  Warnings warnings;
  static const cost_models::Platform platform(usual_cluster(), usual_profile());
  static const serving::Load load = serving::read_load(
      input::Object::parse(R"({"input_tokens": 40, "output_tokens": 4, "concurrency": 2, "requests": 3})", "flags"),
      warnings);
  const serving::Deployment deployment = serving::read_deployment(input::Object::load(files[0]));
  to_json(deployment);
  simulate(serving::Service(platform, usual_model(), deployment, serving::longest_of(draw_requests(load))), load);
}

void read_load_file(const Files& files) {
  Warnings warnings;
  // A made-up path could name any file. Traces have a target of their own.
  draw_if_short(serving::read_load(input::Object::load(files[0]).without({"request_trace"}), warnings));
}

void read_requests(const Files& files) {
  Warnings warnings;
  draw_if_short(serving::read_load(input::Object().with_text("request_trace", files[0], "flags"), warnings));
}

void read_offers(const Files& files) {
  Warnings warnings;
  for (const planner::NamedListing& offer : planner::read_offers_file(files[0], warnings))
    price_of_gpu_hour(usual_cluster().gpu(0), offer.listing.pricing);
}

}  // namespace hopcast::fuzz
