// `moe` against the same layer in a step.
#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "hopcast/traces/lowering/graph_writer.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

struct BothWays {
  double alone = 0;  // microseconds
  double in_step = 0;
  bool by_copies = false;

  // A step's exchange is always a steady flow. Where they are few, `moe` follows the aggregated back end's copies.
  double tolerance() const { return by_copies ? 0.15 : 0.04; }
};

// `moe` has no host, and times its kernels as if alone.
cost_models::Profile without_framework() {
  cost_models::Profile profile = cost_models::Profile::defaults();
  for (const char* name : {"host.launch_us", "host.collective_us", "host.pass_us"}) testing::set_all(profile, name, 0);
  for (const char* name : {"kernel.sustained_share", "kernel.library_share", "kernel.elementwise_share"})
    testing::set_all(profile, name, 1);
  return profile;
}

// `keys` are those that a job and `moe` share.
BothWays expert_layer(const std::string& machine, const std::string& backend, const std::string& keys, int waves = 1,
                      const std::string& weights = "bf16") {
  const std::string model = fmt::format(R"("layers": 1, "hidden": 2048, "vocab": 1, "mixers": "none", "experts": 64,
      "top_k": 4, "expert_ffn_hidden": 1024, "shared_experts": 1, "expert_weights": "{}")",
                                        weights);
  const int gpus = testing::cluster(machine).gpu_count();
  const std::string narrow = weights == "bf16" ? "" : R"(, "precision": "fp8", "dispatch_dtype": "fp8")";
  Scenario step = testing::scenario(
      machine, model,
      fmt::format(
          R"("phase": "prefill", "seq_len": 2048, "global_batch": {0}, "ep": {0}, "moe_backend": "{1}", "expert_waves": {2}{3}{4})",
          gpus, backend, waves, narrow, keys),
      without_framework());
  // `moe` has the kernels of training, and not those of a serving engine.
  step.job.framework.is_engine = false;
  step.job.framework.constants = step.job.framework.name;
  const cost_models::Platform platform(step.cluster, step.profile);

  std::vector<std::string> warnings;
  const std::string overlap = waves > 1 ? fmt::format(R"("waves": {})", waves) : R"("lead_us": 0)";
  const input::Object layer_keys =
      testing::object(fmt::format(R"("tokens": 2048, "backend": "{}", {}{})", backend, overlap, keys));
  const MoeLayer layer(platform, read_layer_setup(layer_keys, testing::object(model), step.cluster, warnings));

  // A step also has the norm before the layer and the residual after it.
  traces::Trace trace = layer_trace(step.model, step.job, gpus);
  trace.program_of_rank.assign(gpus, 0);
  trace.staggered = false;
  const traces::ShardedModel sharded(step.model, step.job);
  const cost_models::KernelModel kernels(step.cluster.gpu(0), step.profile);
  sim::Duration around;
  for (const traces::Section section : {traces::Section::norm, traces::Section::residual}) {
    for (const traces::Kernel& kernel :
         kernels_of(sharded.graph({traces::PartKind::sparse_layer}), only(section), step.job, sharded.batch()))
      around += kernels.time(kernel) * (1 / step.cluster.speed(0));
  }
  const LayerResult result = layer.simulate(layer.setup().setting);
  return {result.time.microseconds(), (replay(trace, platform).time - around).microseconds(), result.by_copies};
}

constexpr const char* kNvlinkNode = R"("gpu": "h100-sxm")";
constexpr const char* kPcieBox = R"("gpu": "rtx-4090")";

TEST_CASE("An expert layer takes as long in a step as in `moe`, for every back end") {
  const std::string two_nodes = R"("gpu": "h100-sxm", "gpus_per_node": 4, "nodes": 2)";
  const std::string slow_gpu = R"("gpu": "h100-sxm", "slow_gpus": {"0": 0.5})";
  for (const std::string_view name : traces::kBackendNames) {
    const std::string backend(name);
    const bool is_of_copies = backend == "thunderep" || backend == "aggregated";
    const std::string usual = is_of_copies ? kPcieBox : kNvlinkNode;
    const std::vector<std::tuple<std::string, std::string, int, std::string>> cases = {
        {usual, "", 1, "bf16"},
        {usual, "", 1, "fp8"},
        {usual, "", 4, "bf16"},
        {usual, "", 2, "fp4"},
        {usual, R"(, "combine_dtype": "int8")", 1, "bf16"},
        {usual, R"(, "routing": "zipf", "zipf": 0.5, "seed": 3)", 1, "bf16"},
        {usual, R"(, "routing": "hot-rank", "hot_share": 0.4, "capacity_factor": 1.2, "pad_to_capacity": true)", 1,
         "bf16"},
        {usual, R"(, "routing": "zipf", "redundant_experts": 8, "even_placement": true)", 1, "bf16"},
        {is_of_copies ? kNvlinkNode : two_nodes, backend == "deepep" ? R"(, "sms": 12)" : "", 1, "bf16"},
        {slow_gpu, "", 1, "bf16"}};
    for (const auto& [machine, keys, waves, weights] : cases) {
      CAPTURE(machine, backend, keys, waves, weights);
      const BothWays times = expert_layer(machine, backend, keys, waves, weights);
      CHECK(times.in_step == testing::near(times.alone, times.tolerance()));
    }
  }
}

TEST_CASE("Each knob of the aggregated back end does in a step what it does in `moe`") {
  const std::vector<std::pair<std::string, int>> knobs = {
      {R"("aggregate_bytes": "64KiB")", 1},
      {R"("aggregate_bytes": "64MiB")", 1},
      {R"("aggregate_tokens": 8, "combine_aggregate_tokens": 512)", 1},
      {R"("aggregate_us": 0.5)", 1},
      {R"("aggregate_us": 10, "combine_aggregate_us": 0.5)", 1},
      {R"("aggregate_bytes": "64KiB", "combine_aggregate_bytes": "4MiB", "route_cache": 1)", 1},
      {R"("aggregate_bytes": "256KiB", "concurrency": 1)", 1},
      {R"("aggregate_bytes": "64KiB", "routing": "zipf", "adaptive": true)", 1},
      {R"("path": "host-bounce")", 1},
      {R"("phase_lock": true)", 4}};
  for (const char* machine : {kNvlinkNode, kPcieBox}) {
    for (const auto& [keys, waves] : knobs) {
      CAPTURE(machine, keys);
      const BothWays times = expert_layer(machine, "aggregated", ", " + keys, waves);
      CHECK(times.in_step == testing::near(times.alone, times.tolerance()));
    }
  }
  const auto step_with = [](const std::string& keys, int waves) {
    return expert_layer(kPcieBox, "aggregated", keys, waves).in_step;
  };
  CHECK(step_with(R"(, "aggregate_us": 0.5)", 1) > 1.1 * step_with(R"(, "aggregate_us": 100)", 1));
  CHECK(step_with(R"(, "phase_lock": true)", 4) != step_with("", 4));
}

TEST_CASE("The threshold that is best in `moe` is as good as any in a step") {
  for (const char* machine : {kNvlinkNode, kPcieBox}) {
    std::vector<BothWays> sweep;
    for (int kibibytes = 16; kibibytes <= 16'384; kibibytes *= 2)
      sweep.push_back(expert_layer(machine, "aggregated", fmt::format(R"(, "aggregate_bytes": "{}KiB")", kibibytes)));
    const double best_in_step = std::ranges::min(sweep, {}, &BothWays::in_step).in_step;
    CHECK(std::ranges::min(sweep, {}, &BothWays::alone).in_step == testing::near(best_in_step, 0.05));
    CHECK(sweep.front().in_step > 2 * best_in_step);
  }
}

}  // namespace
}  // namespace hopcast::planner
