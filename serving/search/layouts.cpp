#include "hopcast/serving/search/layouts.hpp"

#include <algorithm>

#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {
namespace {

constexpr int kWidestTp = 16;
constexpr int kMostRanks = 128;
constexpr int kMostStages = 16;

// Powers of two, and the sizes that divide a node.
std::vector<int> degrees_up_to(int most, int node_gpus) {
  std::vector<int> degrees;
  for (int degree = 1; degree <= most; ++degree) {
    if (std::has_single_bit(static_cast<unsigned>(degree)) || node_gpus % degree == 0) degrees.push_back(degree);
  }
  return degrees;
}

// Those that the engines' own recipes use. Attention DP is for experts, which it spreads over all its ranks.
bool is_usual(const Layout& layout, const traces::Model& model, int node_gpus) {
  const auto tiles_nodes = [&](int gpus) { return node_gpus % gpus == 0 || gpus % node_gpus == 0; };
  if (!tiles_nodes(layout.gpus()) || !tiles_nodes(layout.stage_gpus()) || layout.gpus() > kMostRanks) return false;
  if (layout.ep > 1 && model.experts.count % layout.ep != 0) return false;
  if (layout.attention_dp == 1) return layout.pp == 1 || layout.tp <= node_gpus;
  const int cache_parts = model.latents.kv_rank > 0 ? 1 : model.kv_heads;
  return layout.pp == 1 && layout.ep > 1 && layout.tp <= std::min(cache_parts, node_gpus);
}

}  // namespace

bool is_held(const Deployment& given, Role role, std::string_view key) {
  const input::Object& file = given.file;
  return file.has(key) || (file.has_object(name_of(role)) && file.object(name_of(role)).has(key));
}

bool is_launchable(const Deployment& given, const Pool& pool) {
  const EngineRules& rules = rules_of(given.engine);
  const Layout& layout = pool.layout;
  const auto asked_for = [&](std::string_view key) { return is_held(given, pool.role, key); };
  if (layout.tp > 1 && layout.attention_dp > 1 && !rules.has_tp_under_attention_dp)
    return asked_for("tp") && asked_for("attention_dp");
  if (layout.pp == 1) return true;
  const bool is_disaggregation_free = pool.role != Role::colocated && !given.is_disaggregated();
  const bool has_pipeline =
      pool.role == Role::colocated || (pool.role == Role::prefill ? rules.pipelines_prefill : rules.pipelines_decode);
  if (!has_pipeline && is_disaggregation_free) return false;
  return asked_for("pp") || (has_pipeline && (given.speculative_tokens == 0 || rules.speculates_in_pipeline));
}

std::vector<Pool> pools_to_try(const Deployment& given, const Pool& pool, const traces::Model& model,
                               const topology::Cluster& cluster) {
  const int node_gpus = cluster.type({}).gpu_count();
  const auto choices = [&](std::string_view key, int held, std::vector<int> free) {
    return is_held(given, pool.role, key) ? std::vector{held} : std::move(free);
  };
  const Layout& held = pool.layout;
  std::vector<Layout> layouts;
  for (const int tp : choices("tp", held.tp, degrees_up_to(kWidestTp, node_gpus))) {
    for (const int ranks : choices("attention_dp", held.attention_dp, degrees_up_to(kMostRanks, node_gpus))) {
      for (const int stages : choices("pp", held.pp, degrees_up_to(kMostStages, node_gpus))) {
        for (const int ep : choices("ep", held.ep, tp * ranks > 1 ? std::vector{1, tp * ranks} : std::vector{1})) {
          const Layout layout = {tp, ranks, stages, ep};
          if (layout.gpus() <= cluster.gpu_count() && !fault_of(layout, model)) layouts.push_back(layout);
        }
      }
    }
  }
  // Held keys may leave only unusual layouts.
  const auto is_unusual = [&](const Layout& layout) { return !is_usual(layout, model, node_gpus); };
  if (!std::ranges::all_of(layouts, is_unusual)) std::erase_if(layouts, is_unusual);

  std::vector<Pool> pools;
  for (const Layout& layout : layouts) {
    Pool tried = pool;
    tried.layout = layout;
    pools.push_back(tried);
    const bool may_exchange = layout.attention_dp > 1 && layout.expert_tp() == 1 && !pool.moe_backend;
    tried.moe_backend = traces::Backend::deepep;
    if (may_exchange) pools.push_back(tried);
  }
  return pools;
}

}  // namespace hopcast::serving
