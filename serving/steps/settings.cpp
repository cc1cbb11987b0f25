#include "hopcast/serving/steps/settings.hpp"

#include <algorithm>

#include "hopcast/cost_models/links/paths.hpp"

namespace hopcast::serving {
namespace {

std::optional<traces::Backend> backend_of(const Deployment& deployment, const Pool& pool,
                                          const topology::Cluster& cluster, topology::Rank first) {
  using traces::Backend;
  const Layout& layout = pool.layout;
  const std::optional<Backend> gathers = layout.attention_dp > 1 ? std::optional(Backend::all_gather) : std::nullopt;
  // An expert that is split needs its tokens on each of its ranks.
  if (layout.ep == 1 || layout.expert_tp() > 1 || pool.moe_backend == Backend::all_gather) return gathers;
  if (pool.moe_backend) return pool.moe_backend;
  const bool is_on_nvlink =
      cost_models::has_nvlink(cluster, cluster.place(first), cluster.place(first + layout.stage_gpus() - 1));
  return gathers && is_on_nvlink && rules_of(deployment.engine).exchanges_over_nvlink ? Backend::deepep : gathers;
}

int token_budget(const Deployment& deployment, const Pool& pool, const DefaultLimits& defaults, bool is_chunked,
                 int longest_prompt) {
  if (pool.max_batch_tokens) return *pool.max_batch_tokens;
  const int ranks = rules_of(deployment.engine).ranks_share_budget ? pool.layout.attention_dp : 1;
  const int usual = std::max(1, defaults.max_batch_tokens / ranks);
  if (is_chunked || pool.role == Role::decode) return usual;
  const int decodes = pool.role == Role::prefill ? 0 : pool.max_batch.value_or(defaults.max_batch);
  return std::max(usual, longest_prompt + decodes * (1 + deployment.speculative_tokens));
}

// Whoever sets a batch limit is taken to capture graphs up to it, unless the engine has a rule that follows the limit.
int graph_batch(const Deployment& deployment, const Pool& pool, const DefaultLimits& defaults, int max_batch) {
  constexpr int kWideTp = 4;
  if (pool.max_graph_batch) return *pool.max_graph_batch;
  if (rules_of(deployment.engine).piecewise_graphs) return std::min(2 * max_batch, defaults.max_graph_batch);
  if (pool.max_batch) return *pool.max_batch;
  return pool.layout.stage_gpus() >= kWideTp ? defaults.wide_graph_batch : defaults.max_graph_batch;
}

}  // namespace

Settings settle(const Deployment& deployment, const Pool& pool, const traces::Model& model,
                const topology::Cluster& cluster, topology::Rank first, int longest_prompt) {
  const EngineRules& rules = rules_of(deployment.engine);
  const topology::Gpu& gpu = cluster.gpu(first);
  const DefaultLimits& defaults = rules.defaults_on(gpu);
  const int stages = pool.layout.pp;
  const int batch = pool.max_batch.value_or(defaults.max_batch);
  const bool is_chunked = pool.chunked_prefill.value_or(rules.chunks_prefill);
  const int budget = token_budget(deployment, pool, defaults, is_chunked, longest_prompt);
  const double usual_fraction = rules.memory_fraction > 0 ? rules.memory_fraction : 1 - defaults.kept_out / gpu.memory;

  int micro_batch = rules.pipeline_batch == PipelineBatch::divided ? batch / stages : batch;
  // Where decodes share a step with prompts, they count against its tokens.
  if (rules.mixes_prefill) micro_batch = std::min(micro_batch, budget / (1 + deployment.speculative_tokens));
  micro_batch = std::max(1, micro_batch);
  return {.max_batch = rules.pipeline_batch == PipelineBatch::shared ? std::min(batch, stages * micro_batch)
                                                                     : stages * micro_batch,
          .max_micro_batch = micro_batch,
          .max_batch_tokens = budget,
          .max_graph_batch = graph_batch(deployment, pool, defaults, batch),
          .memory_fraction = pool.memory_fraction.value_or(usual_fraction),
          .chunked_prefill = is_chunked,
          .overlaps = deployment.overlap_scheduling && (stages == 1 || rules.overlaps_in_pipeline),
          .block_tokens = model.latents.kv_rank > 0 ? rules.latent_block_tokens : rules.block_tokens,
          .moe_backend = model.experts.count > 0 ? backend_of(deployment, pool, cluster, first) : std::nullopt};
}

}  // namespace hopcast::serving
