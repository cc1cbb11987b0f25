#include <map>
#include <numeric>

#include <fmt/format.h>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/leaving_out.hpp"
#include "hopcast/tools/commands/support/sizes.hpp"
#include "hopcast/tools/commands/support/wiring_range.hpp"
#include "hopcast/tools/render/answers/sweep.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using cost_models::BenchmarkOptions;
using cost_models::BenchmarkPoint;
using sim::Bytes;

// Takes out of `flags` an --algorithm that is not the name of one.
SweepMode take_mode(input::Object& flags) {
  if (!flags.has("algorithm")) return SweepMode::automatic;
  input::Names names = {"auto", "best", "all"};
  names.insert(names.end(), cost_models::kAlgorithmNames.begin(), cost_models::kAlgorithmNames.end());
  const std::string_view name = names[flags.index_in("algorithm", names)];
  const std::map<std::string_view, SweepMode> modes = {
      {"auto", SweepMode::automatic}, {"best", SweepMode::best}, {"all", SweepMode::all}};
  if (!modes.contains(name)) return SweepMode::given;
  flags = flags.with("algorithm", "null", "--algorithm");
  return modes.at(name);
}

BenchmarkPoint run_in(SweepMode mode, cost_models::CollectiveBenchmark& benchmark, Bytes size,
                      const BenchmarkOptions& options) {
  if (mode != SweepMode::best) return benchmark.run(size, options);
  return std::ranges::min(benchmark.run_all(size, options), {}, &BenchmarkPoint::time);
}

bool leaves_all_to_library(SweepMode mode, const BenchmarkOptions& options) {
  return mode == SweepMode::automatic && !options.protocol && !options.channels && !options.engine &&
         !options.symmetric;
}

Examined examine_sweep(Request& request) {
  const input::Object& flags = request.flags;
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  const auto op =
      flags.choice<traces::CollectiveOp>("op", traces::kCollectiveOpNames, traces::CollectiveOp::all_reduce);
  const std::vector<Bytes> sizes = read_sizes(flags, "8:8G");
  const SweepMode mode = take_mode(request.flags);
  const BenchmarkOptions options = cost_models::read_benchmark_options(flags);
  if (options.engine && is_amd(cluster.gpu(0).generation))
    request.warnings.emplace_back(
        "--engine follows the engine's rules on NVIDIA's GPUs; its kernels for AMD's are not modelled");

  cost_models::CollectiveBenchmark benchmark(platform, op);
  std::vector<SweepPoint> points(sizes.size());
  // The largest goes first, so that a sweep which is too large is refused before the rest has been worked out.
  std::vector<std::size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t index) { return sizes[index]; });
  double done = 0;
  for (const std::size_t index : order) {
    const Bytes size = sizes[index];
    SweepPoint& point = points[index];
    if (mode == SweepMode::all) point.alternatives = benchmark.run_all(size, options);
    point.chosen = run_in(mode, benchmark, size, options);
    if (request.progress) request.progress(++done / sizes.size());
  }

  const auto maps_peers = [](const SweepPoint& point) { return traits_of(point.chosen.choice.algorithm).maps_peers; };
  const bool has_mapped_kernel = !is_amd(cluster.gpu(0).generation) && std::ranges::any_of(points, maps_peers);
  if (options.symmetric && mode == SweepMode::automatic && !has_mapped_kernel)
    request.warnings.emplace_back(
        "--symmetric has no effect here: its kernels need NCCL 2.27 and one NVLink domain, and run only all_reduce, "
        "all_gather and reduce_scatter");

  const planner::ClusterUse use = {.links = benchmark.link_kinds(), .picks_algorithms = mode != SweepMode::automatic};
  const bool is_quick = !options.exact && cluster.gpu_count() <= kMostQuickGpus;
  const bool explores = is_quick && !request.is_trial;
  if (explores && leaves_all_to_library(mode, options)) {
    for (SweepPoint& point : points) point.best_allowed = benchmark.best_allowed(point.chosen.size, options.launch);
  }
  const std::string_view chooser = options.engine ? name_of(*options.engine) : platform.library().name();
  Answer answer = sweep_answer(cluster, op, mode, points, chooser);
  if (explores) {
    const BenchmarkPoint& largest =
        std::ranges::max_element(points, {}, [](const SweepPoint& point) { return point.chosen.size; })->chosen;
    add_wiring_range(answer, cluster, "A call of " + to_string(largest.size), largest.time,
                     [&](const topology::Cluster& other) {
                       const cost_models::Platform rewired(other, profile);
                       cost_models::CollectiveBenchmark again(rewired, op);
                       return run_in(mode, again, largest.size, options).time;
                     });
  }
  return {std::move(answer), {cluster}, cluster_key_effects(cluster, use), is_quick};
}

Answer run_collective(Request& request) { return answer_and_warn(request, examine_sweep); }

}  // namespace

Command collective_command() {
  const auto& names = cost_models::kAlgorithmNames;
  static const std::string kAlgorithmHelp =
      "auto (NCCL's choice), best, all, or one of " + listed({names.begin(), names.end()}, "and");
  return {
      .name = "collective",
      .summary = "Predict an nccl-tests sweep over every GPU",
      .examples = {"--cluster dgx-h100 --op all_reduce --sizes 1K:1G",
                   "--cluster dgx-h100:16 --op all_reduce --sizes 1M,64M,1G --algorithm all",
                   "--cluster dgx-a100:2 --op all_gather --set cluster.nccl_env.NCCL_PROTO=Simple",
                   "--cluster dgx-h100 --engine vllm --sizes 4K:16M"},
      .flags = {{"op", "NAME",
                 "all_reduce (the default), all_gather, reduce_scatter, all_to_all, broadcast, reduce or send_recv"},
                {"sizes", "LIST", "A,B,... or MIN:MAX, doubling (8:8G)"},
                {"algorithm", "NAME", kAlgorithmHelp},
                {"protocol", "NAME", "ll, ll128 or simple"},
                {"channels", "N", "Channels, each of which takes an SM"},
                {"launch", "NAME", "process (one for each GPU), thread or single-thread"},
                {"symmetric", "", "The buffers are registered as symmetric memory (NCCL 2.27 on)"},
                {"engine", "NAME", "An all-reduce as vllm, sglang or trtllm dispatches it, in a CUDA graph"},
                {"exact", "", "Simulate chunk by chunk; slow"}},
      .run = run_collective};
}

}  // namespace hopcast::tools
