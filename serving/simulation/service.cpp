#include "hopcast/serving/simulation/service.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

namespace hopcast::serving {
namespace {

// Instances with the same key have the same GPUs, joined in the same way.
std::array<int, 4> likeness_of(const topology::Cluster& cluster, topology::Rank first, int gpus) {
  const topology::Place start = cluster.place(first);
  const topology::Place end = cluster.place(first + gpus - 1);
  const bool is_flawed = cluster.flaws() != topology::Flaws();
  if (is_flawed || start.group != end.group) return {-1, first};
  if (gpus == 1) return {start.group, start.gpu};
  // Across nodes, it matters where the instance leaves an NVLink domain.
  int in_first_domain = 1;
  while (in_first_domain < gpus && cluster.domain(cluster.place(first + in_first_domain)) == cluster.domain(start))
    ++in_first_domain;
  // And where it leaves a pod or a site, or else a leaf.
  const topology::FabricSpec& fabric = cluster.fabric().spec();
  const auto leaves = [&](int nodes) { return nodes > 0 && start.node / nodes != end.node / nodes; };
  int in_fabric = leaves(fabric.nodes_per_leaf) ? start.node % fabric.nodes_per_leaf + 1 : 0;
  if (leaves(fabric.nodes_per_pod)) in_fabric = -1 - start.node % fabric.nodes_per_pod;
  return {start.group, start.gpu, in_first_domain, in_fabric};
}

}  // namespace

Longest longest_of(const Requests& requests) {
  Longest longest;
  for (const Request& request : requests.list) {
    longest.prompt = std::max(longest.prompt, request.input_tokens);
    longest.request = std::max(longest.request, request.input_tokens + request.output_tokens);
  }
  return longest;
}

std::vector<topology::Rank> first_ranks(const Deployment& deployment, const topology::Cluster& cluster) {
  std::vector<topology::Rank> firsts;
  topology::Rank next = 0;
  for (const Pool& pool : deployment.pools) {
    firsts.push_back(pool.first_gpu.value_or(next));
    next = firsts.back() + pool.gpus();
    while (cluster.node_count() > 1 && next < cluster.gpu_count() && cluster.place(next).gpu != 0) ++next;
  }
  return firsts;
}

std::optional<std::pair<std::string_view, std::string>> fault_of(const Layout& layout, const traces::Model& model) {
  const int experts = model.experts.count;
  if (!splits_evenly(model, layout.tp)) {
    const auto is_even = [&](std::int64_t tp) { return splits_evenly(model, static_cast<int>(tp)); };
    return {{"tp", fmt::format("{} ranks cannot share the model's heads and MLPs evenly; {}", layout.tp,
                               input::nearest_counts(layout.tp, 128, is_even))}};
  }
  if (layout.pp > model.layers) return {{"pp", fmt::format("the model has only {} layers", model.layers)}};
  if (layout.ep > 1 && experts == 0) return {{"ep", "the model has no experts; use 1"}};
  if (layout.ep > std::max(1, experts)) return {{"ep", fmt::format("the model has only {} experts", experts)}};
  if (layout.stage_gpus() % layout.ep != 0) {
    const auto divides = [&](std::int64_t ep) { return layout.stage_gpus() % ep == 0; };
    return {{"ep", fmt::format("this must divide tp x attention_dp, which is {}; {}", layout.stage_gpus(),
                               input::nearest_counts(layout.ep, layout.stage_gpus(), divides))}};
  }
  return std::nullopt;
}

Service::Service(const cost_models::Platform& platform, const traces::Model& model, Deployment deployment,
                 Longest longest, bool is_exact)
    : platform_(platform), model_(model), deployment_(std::move(deployment)) {
  const topology::Cluster& cluster = platform.cluster();
  const std::vector<Pool>& pools = deployment_.pools;
  const std::vector<topology::Rank> firsts = first_ranks(deployment_, cluster);
  for (std::size_t index = 0; index < pools.size(); ++index) {
    const Pool& pool = pools[index];
    if (const auto fault = fault_of(pool.layout, model)) deployment_.fail(pool, fault->first, fault->second);
    if (firsts[index] + pool.gpus() > cluster.gpu_count()) {
      deployment_.fail(pool, pool.replicas > 1 ? "replicas" : "tp",
                       fmt::format("tp x attention_dp x pp x replicas is {} GPUs from rank {}, and the cluster has {}",
                                   pool.gpus(), firsts[index], cluster.gpu_count()));
    }
  }
  if (pools.size() > 1 && firsts[0] < firsts[1] + pools[1].gpus() && firsts[1] < firsts[0] + pools[0].gpus())
    deployment_.fail(pools[1], "first_gpu", "prefill and decode would share GPUs");
  for (std::size_t index = 0; index < pools.size(); ++index) place(pools[index], firsts[index], longest, is_exact);
}

PlacedInstance Service::priced(const Pool& pool, topology::Rank first, Longest longest, bool is_exact) {
  // What the engines' guides advise for a model that only just fits.
  constexpr double kHighFraction = 0.95;
  const topology::Cluster& cluster = platform_.cluster();
  Settings settings = settle(deployment_, pool, model_, cluster, first, longest.prompt);
  const auto make_steps = [&] {
    try {
      return std::make_shared<StepModel>(platform_, model_, deployment_, pool.layout, settings, first, is_exact);
    } catch (const planner::Unrunnable& error) {
      const std::string_view message = error.what();
      deployment_.fail(pool, "moe_backend", std::string(message.substr(message.find(": ") + 2)));
    }
  };
  std::shared_ptr<StepModel> steps = make_steps();
  const int tokens = pool.role == Role::prefill ? longest.prompt : longest.request;
  const int slack = settings.block_tokens + deployment_.speculative_tokens;
  const sim::Bytes needed(steps->memory().shape.bytes(tokens + slack));
  if (steps->memory().spare < needed && !pool.memory_fraction && settings.memory_fraction < kHighFraction) {
    warnings_.push_back(
        fmt::format("the engine's default memory_fraction of {:.2f} leaves no room for a request of {} "
                    "tokens, so {} is taken",
                    settings.memory_fraction, tokens, kHighFraction));
    settings.memory_fraction = kHighFraction;
    steps = make_steps();
  }
  return {first, steps, cache_of(pool, *steps, cluster.gpu(first), tokens, needed)};
}

void Service::place(const Pool& pool, topology::Rank first, Longest longest, bool is_exact) {
  const topology::Cluster& cluster = platform_.cluster();
  const int gpus = pool.layout.gpus();
  std::map<std::array<int, 4>, PlacedInstance> alike;
  std::vector<PlacedInstance>& instances = instances_.emplace_back();
  for (topology::Rank rank = first; rank < first + pool.gpus(); rank += gpus) {
    PlacedInstance& known = alike[is_exact ? std::array{-1, rank, 0, 0} : likeness_of(cluster, rank, gpus)];
    if (!known.steps) {
      for (topology::Rank other = rank; other < rank + gpus; ++other) {
        if (cluster.gpu(other) == cluster.gpu(rank)) continue;
        deployment_.fail(
            pool, "tp", fmt::format("the GPUs of an instance must be alike, and ranks {} and {} are not", rank, other));
      }
      known = priced(pool, rank, longest, is_exact);
    }
    instances.push_back({rank, known.steps, known.cache});
  }

  const Settings& settings = instances[0].steps->settings();
  if (!settings.chunked_prefill && pool.role != Role::decode && longest.prompt > settings.max_batch_tokens) {
    warnings_.push_back(fmt::format(
        "max_batch_tokens is {}, and without chunked_prefill the engine would refuse a prompt of {}; it is run anyway",
        settings.max_batch_tokens, longest.prompt));
  }
  if (pool.moe_backend && pool.moe_backend != settings.moe_backend) {
    warnings_.push_back(
        fmt::format("moe_backend {} has no effect here; it needs experts, an ep of all tp x "
                    "attention_dp, and for all-gather an attention_dp above 1",
                    name_of(*pool.moe_backend)));
  }
}

// The engine's own needs are an estimate, so a deployment that fails only by those is warned of rather than refused.
sim::Bytes Service::cache_of(const Pool& pool, const StepModel& steps, const topology::Gpu& gpu, int tokens,
                             sim::Bytes needed) {
  const GpuMemory& memory = steps.memory();
  if (memory.cache >= needed) return memory.cache;
  if (memory.spare >= needed) {
    warnings_.push_back(
        fmt::format("beside the weights the engine may have no room for a request of {} tokens, and "
                    "may fail to start; half of the {} that they leave is taken for the KV cache",
                    tokens, to_string(memory.spare)));
    return std::max(needed, memory.spare / 2);
  }
  const std::string where = deployment_.file.source();
  const std::string whose = pool.role == Role::colocated ? "" : fmt::format(" of {}", name_of(pool.role));
  const std::string weights = fmt::format("the weights take {} on a GPU{}, which has {}", to_string(memory.weights),
                                          whose, to_string(gpu.memory));
  if (memory.weights + needed > gpu.memory) {
    throw DoesNotFit(where, fmt::format("{}, and a request of {} tokens takes {}; "
                                        "raise tp, pp or ep, or narrow the weights",
                                        weights, tokens, to_string(needed)));
  }
  throw DoesNotFit(where, fmt::format("{}, so a memory_fraction of {:.2f} leaves no room for a request of {} tokens",
                                      weights, steps.settings().memory_fraction, tokens));
}

}  // namespace hopcast::serving
