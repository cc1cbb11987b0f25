// A deployment in the flags of `sglang.launch_server`.
#include <algorithm>
#include <cmath>

#include "hopcast/tools/render/launch/engines/writers.hpp"

namespace hopcast::tools {
namespace {

// The low-latency kernels have a buffer of a fixed size for the tokens that a GPU sends in one step.
void add_sglang_deepep(PoolOptions& options, const ServerPool& pool) {
  constexpr int kUsualTokens = 128;
  constexpr int kMostTokens = 1024;
  const serving::Settings& settings = pool.settings;
  const serving::Role role = pool.pool.role;
  const bool is_low_latency = settings.moe_backend == traces::Backend::deepep_low_latency;
  const bool is_normal = !is_low_latency && role == serving::Role::prefill;
  options.add("--moe-a2a-backend", "deepep");
  options.add("--deepep-mode", is_low_latency ? "low_latency" : is_normal ? "normal" : "auto");
  if (is_normal) return;

  const int tp = pool.pool.layout.tp;
  const int verified = 1 + pool.deployment.speculative_tokens;
  const int decodes = role == serving::Role::prefill ? 0 : settings.max_micro_batch * verified;
  const int prompts = is_low_latency && role != serving::Role::decode ? settings.max_batch_tokens : 0;
  const auto check = [&](std::string_view key, int tokens, int most) {
    if (tokens <= kMostTokens * tp) return;
    pool.fail(key, fmt::format("in SGLang, DeepEP's low-latency kernels take {} tokens from a GPU; use at most {}",
                               kMostTokens, most));
  };
  check("max_batch", decodes, kMostTokens * tp / verified * pool.pool.layout.pp);
  check("max_batch_tokens", prompts, kMostTokens * tp);
  const int each = (std::max(decodes, prompts) + tp - 1) / tp;
  options.variables.push_back(fmt::format("SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK={}",
                                          (each + kUsualTokens - 1) / kUsualTokens * kUsualTokens));
}

void add_sglang_layout(PoolOptions& options, const ServerPool& pool) {
  const serving::Layout& layout = pool.pool.layout;
  options.add("--tp-size", layout.stage_gpus());
  if (layout.pp > 1) options.add("--pp-size", layout.pp);
  if (layout.attention_dp > 1) {
    options.add("--dp-size", layout.attention_dp);
    options.add("--enable-dp-attention");
    options.add("--enable-dp-lm-head");
  }
  if (layout.ep > 1) options.add("--ep-size", layout.ep);
  const std::optional<traces::Backend> exchange = pool.settings.exchange();
  if (!exchange) return;
  if (!is_deepep(*exchange)) pool.fail("moe_backend", "SGLang has all-gather, deepep and deepep-low-latency");
  add_sglang_deepep(options, pool);
  if (layout.tp == 1) options.add("--moe-dense-tp-size", 1);
}

// It divides the first two limits between the attention-DP ranks.
void add_sglang_limits(PoolOptions& options, const ServerPool& pool) {
  const serving::Settings& settings = pool.settings;
  const std::int64_t ranks = pool.pool.layout.attention_dp;
  options.add("--max-running-requests", settings.max_batch * ranks);
  options.add("--chunked-prefill-size", settings.chunked_prefill ? settings.max_batch_tokens * ranks : -1);
  options.add("--max-prefill-tokens", settings.max_batch_tokens);
  if (settings.max_graph_batch > 0) {
    options.add("--cuda-graph-max-bs", settings.max_graph_batch);
  } else {
    options.add("--disable-cuda-graph");
  }
  if (!settings.overlaps) options.add("--disable-overlap-schedule");
}

void add_sglang_cache(PoolOptions& options, const ServerPool& pool) {
  constexpr std::array<std::string_view, 3> kCacheFormats = {"auto", "fp8_e4m3", "fp4_e2m1"};
  const serving::Deployment& deployment = pool.deployment;
  if (deployment.kv_dtype == serving::Format::int4) pool.fail("kv_dtype", "SGLang has bf16, fp8 and fp4");
  options.add("--mem-fraction-static", fmt::format("{:.4g}", pool.settings.memory_fraction));
  options.add("--kv-cache-dtype", kCacheFormats[static_cast<int>(deployment.kv_dtype)]);
  if (!deployment.prefix_caching) options.add("--disable-radix-cache");
  if (pool.host_cache() == sim::Bytes()) return;
  constexpr double kGigabyte = 1e9;
  const double gigabytes = std::round(pool.host_cache().count() / kGigabyte);
  if (gigabytes * kGigabyte <= pool.cache.count()) {
    pool.fail("host_cache_gib", fmt::format("SGLang needs this to be larger than the cache on a GPU; use at least {}",
                                            std::ceil(pool.cache.gibibytes()) + 1));
  }
  options.add("--enable-hierarchical-cache");
  options.add("--hicache-size", gigabytes);
}

void add_sglang_drafts(PoolOptions& options, const ServerPool& pool) {
  const int drafts = pool.deployment.speculative_tokens;
  if (drafts == 0) return;
  if (pool.pool.layout.pp > 1) pool.fail("pp", "SGLang does not speculate in a pipeline; use 1");
  const bool has_mtp = pool.service.model().mtp_layers > 0;
  options.add("--speculative-algorithm", has_mtp ? "EAGLE" : "EAGLE3");
  options.add("--speculative-draft-model-path", has_mtp ? "\"$MODEL\"" : "\"$DRAFT_MODEL\"");
  options.add("--speculative-num-steps", drafts);
  options.add("--speculative-eagle-topk", 1);
  options.add("--speculative-num-draft-tokens", drafts + 1);
  // Without this, speculation turns the overlap off.
  if (pool.settings.overlaps) options.variables.emplace_back("SGLANG_ENABLE_SPEC_V2=1");
}

PoolOptions sglang_options(const ServerPool& pool) {
  PoolOptions options;
  add_sglang_layout(options, pool);
  add_sglang_limits(options, pool);
  add_sglang_cache(options, pool);
  add_sglang_drafts(options, pool);
  if (pool.deployment.is_disaggregated()) {
    options.add("--disaggregation-mode", name_of(pool.pool.role));
    options.add("--disaggregation-transfer-backend", "mooncake");
  }
  return options;
}

std::vector<std::string> sglang_start(const ServerStart& start) {
  const Server& server = start.server;
  const auto nodes = static_cast<int>(server.parts.size());
  const int stages = start.pool.pool.layout.pp;
  if (stages % nodes != 0 && nodes % stages != 0)
    start.pool.fail("pp",
                    fmt::format("SGLang needs this to divide the instance's {} nodes, or to be a multiple", nodes));
  // Its own choice of ports would be the same for neighbouring replicas.
  std::vector<std::string> lines = {
      variables_line(start, server.parts[start.part].gpus),
      "python3 -m sglang.launch_server --model-path \"$MODEL\" " + start.flags,
      fmt::format("--dist-init-addr \"{}:{}\"", server.parts[0].host, server.meeting_port)};
  if (nodes > 1) lines.back() += fmt::format(" --nnodes {} --node-rank {}", nodes, start.part);
  if (start.pool.pool.role == serving::Role::prefill)
    lines.back() += fmt::format(" --disaggregation-bootstrap-port {}", server.transfer_port);
  return lines;
}

RouterLaunch sglang_router(std::span<const ServerPool> pools) {
  check_transfer_tp(pools);
  const int stages = pools.back().pool.layout.pp;
  if (stages > 1 && stages != pools.front().pool.layout.pp)
    pools.back().fail("pp", "SGLang needs 1, or the pp of prefill");
  return router_launch(
      {"python3 -m sglang_router.launch_router", "pip install sglang-router==0.3.2", "--pd-disaggregation", true},
      pools);
}

}  // namespace

EngineWriter sglang_writer() {
  return {"SGLang 0.5.8", "pip install sglang==0.5.8", true, sglang_options, sglang_start, sglang_router};
}

}  // namespace hopcast::tools
