// The rules are those of NCCL 2.30.7 (src/sym_kernels.cc), vLLM 0.15.1, SGLang 0.5.8 and TensorRT-LLM.
#include "hopcast/cost_models/collectives/mapped_kernels.hpp"

#include <algorithm>

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::cost_models {
namespace {

using sim::kibibytes;
using sim::mebibytes;

bool is_all_on_nvlink(const Platform& platform, const CommunicatorLayout& comm) {
  const topology::Cluster& cluster = platform.cluster();
  const std::vector<Rank>& ranks = comm.domains[0].ranks;
  return !comm.is_networked() && std::all_of(ranks.begin() + 1, ranks.end(), [&](Rank rank) {
    return has_nvlink(cluster, cluster.place(ranks[0]), cluster.place(rank));
  });
}

// The sizes below which an engine uses each of its kernels.
struct EngineLimits {
  sim::Bytes one_shot;
  sim::Bytes two_shot;
  sim::Bytes multimem;
};

EngineLimits limits_of(ServingEngine engine, topology::Generation generation, int ranks) {
  const sim::Bytes most = mebibytes(engine == ServingEngine::trtllm ? 4 : 8);
  EngineLimits limits = {.one_shot = ranks == 2 ? most : kibibytes(ranks == 4 ? 512 : 256), .two_shot = most};
  if (engine != ServingEngine::vllm) return limits;
  // vLLM hands over to PyTorch's kernels for symmetric memory where it has measured those to be faster.
  const bool is_blackwell = generation == topology::Generation::blackwell;
  if (is_blackwell) limits.two_shot = mebibytes(ranks > 4 ? 1 : 2);
  if (generation == topology::Generation::hopper && ranks > 4) limits.two_shot = kibibytes(256);
  if (ranks > 4) limits.multimem = mebibytes(is_blackwell ? 128 : 64);
  limits.one_shot = std::min(limits.one_shot, limits.two_shot);
  return limits;
}

}  // namespace

std::optional<Choice> symmetric_choice(const Platform& platform, const CommunicatorLayout& comm, const Tuner& tuner,
                                       CollectiveOp op, sim::Bytes size) {
  constexpr int kLeastVersion = 22700;
  // NCCL counts LL's bytes nine times, for its flags and for a loop that is not unrolled.
  constexpr double kLlWeight = 9;
  const NcclSettings& settings = platform.library().settings();
  const topology::Generation generation = platform.cluster().gpu(comm.first()).generation;
  const GpuTuning& gpu = platform.library().tables().for_capability(compute_capability(generation), settings.version);
  const auto can_run = [&](Algorithm algorithm) { return obstacle(platform, comm, op, algorithm).empty(); };
  if (settings.version < kLeastVersion || gpu.symmetric_gb_s == 0 || !is_all_on_nvlink(platform, comm) ||
      !can_run(Algorithm::one_shot))
    return std::nullopt;

  const auto us_for = [&](double bytes) { return bytes / (1000 * gpu.symmetric_gb_s); };
  const double gathered = size.count() * (op == CollectiveOp::all_reduce ? comm.size : 1);
  const double ll_us = gpu.symmetric_ll_us + us_for(kLlWeight * gathered);
  if (ll_us < gpu.symmetric_us + us_for(size.count() * bus_factor(op, comm.size)))
    return tuner.choose(op, size, Algorithm::one_shot, Protocol::ll);
  if (settings.nvls && comm.size > 2 && can_run(Algorithm::multimem))
    return tuner.choose(op, size, Algorithm::multimem, Protocol::simple);
  return tuner.choose(op, size, op == CollectiveOp::all_reduce ? Algorithm::two_shot : Algorithm::one_shot,
                      Protocol::simple);
}

std::optional<Choice> engine_all_reduce(const Platform& platform, const CommunicatorLayout& comm, ServingEngine engine,
                                        sim::Bytes size) {
  const topology::Cluster& cluster = platform.cluster();
  const auto can_run = [&](Algorithm algorithm) {
    return obstacle(platform, comm, CollectiveOp::all_reduce, algorithm).empty();
  };
  const bool is_one_node = cluster.place(comm.first()).node == cluster.place(comm.domains.back().ranks.back()).node;
  // Only TensorRT-LLM has kernels for an NVLink domain of several nodes.
  const bool reaches = is_one_node ? comm.size <= 8 : engine == ServingEngine::trtllm && !comm.is_networked();
  if (!reaches || comm.size % 2 != 0 || !can_run(Algorithm::one_shot)) return std::nullopt;
  const bool needs_nvlink = comm.size > 2 || engine == ServingEngine::trtllm;
  if (needs_nvlink && !is_all_on_nvlink(platform, comm)) return std::nullopt;

  const EngineLimits limits = limits_of(engine, cluster.gpu(comm.first()).generation, comm.size);
  if (size < limits.one_shot) return engine_kernel(Algorithm::one_shot);
  if (size < limits.two_shot) return engine_kernel(Algorithm::two_shot);
  if (size < limits.multimem && can_run(Algorithm::multimem)) return engine_kernel(Algorithm::multimem);
  return std::nullopt;
}

Choice engine_kernel(Algorithm algorithm) {
  // The most thread blocks of vLLM's custom all-reduce, and of PyTorch's multimem kernel.
  constexpr int kBlocks = 36;
  constexpr int kMultimemBlocks = 8;
  return {algorithm, Protocol::simple, algorithm == Algorithm::multimem ? kMultimemBlocks : kBlocks, true};
}

}  // namespace hopcast::cost_models
