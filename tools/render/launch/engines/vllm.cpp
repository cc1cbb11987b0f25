// A deployment in the flags of `vllm serve`.
#include <algorithm>

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/launch/engines/writers.hpp"

namespace hopcast::tools {
namespace {

void add_vllm_layout(PoolOptions& options, const ServerPool& pool) {
  const serving::Layout& layout = pool.pool.layout;
  options.add("--tensor-parallel-size", layout.tp);
  if (layout.pp > 1) options.add("--pipeline-parallel-size", layout.pp);
  if (layout.attention_dp > 1) options.add("--data-parallel-size", layout.attention_dp);
  if (layout.ep == 1) return;
  if (layout.expert_tp() > 1)
    pool.fail("ep", fmt::format("vLLM splits every expert or none; use 1 or {}", layout.stage_gpus()));
  options.add("--enable-expert-parallel");
  const std::optional<traces::Backend> exchange = pool.settings.exchange();
  if (!exchange) {
    if (layout.attention_dp > 1) options.add("--all2all-backend", "allgather_reducescatter");
    return;
  }
  if (!is_deepep(*exchange)) pool.fail("moe_backend", "vLLM has all-gather, deepep and deepep-low-latency");
  if (layout.attention_dp == 1) pool.fail("moe_backend", "vLLM exchanges tokens only with an attention_dp above 1");
  options.add("--all2all-backend", takes_low_latency(pool, options) ? "deepep_low_latency" : "deepep_high_throughput");
}

void add_vllm_limits(PoolOptions& options, const ServerPool& pool) {
  const serving::Settings& settings = pool.settings;
  const int budget = settings.max_batch_tokens;
  if (settings.max_batch > budget)
    pool.fail("max_batch", fmt::format("vLLM takes at most its {} max_batch_tokens", budget));
  if (!settings.chunked_prefill && pool.longest.request > budget) {
    pool.fail("max_batch_tokens",
              fmt::format("without chunked_prefill, vLLM needs this to hold the longest request with "
                          "its answer; use at least {}",
                          pool.longest.request));
  }
  options.add("--max-num-seqs", settings.max_batch);
  options.add("--max-num-batched-tokens", budget);
  options.add(settings.chunked_prefill ? "--enable-chunked-prefill" : "--no-enable-chunked-prefill");
  constexpr int kRound = 1024;
  const int length = (pool.longest.request + kRound - 1) / kRound * kRound;
  options.add("--max-model-len", settings.chunked_prefill ? length : std::min(length, budget));
  options.notes.emplace_back(
      "vLLM starts only if its cache holds a request of --max-model-len, so that is set from the longest of the load.");
  // Its graphs are sized in tokens, and each request verifies its drafts.
  if (settings.max_graph_batch > 0) {
    options.add("--max-cudagraph-capture-size", settings.max_graph_batch * (1 + pool.deployment.speculative_tokens));
  } else {
    options.add("--compilation-config.cudagraph_mode", "NONE");
  }
  options.add(settings.overlaps ? "--async-scheduling" : "--no-async-scheduling");
}

void add_vllm_cache(PoolOptions& options, const ServerPool& pool) {
  const serving::Deployment& deployment = pool.deployment;
  const serving::Layout& layout = pool.pool.layout;
  if (deployment.kv_dtype > serving::Format::fp8) pool.fail("kv_dtype", "vLLM has bf16 and fp8");
  options.add("--gpu-memory-utilization", fmt::format("{:.4g}", pool.settings.memory_fraction));
  options.add("--kv-cache-dtype", deployment.kv_dtype == serving::Format::fp8 ? "fp8" : "auto");
  options.add(deployment.prefix_caching ? "--enable-prefix-caching" : "--no-enable-prefix-caching");

  const auto connector = [](std::string_view name, const Json& extra) {
    Json json = {{"kv_connector", name}, {"kv_role", "kv_both"}};
    if (!extra.empty()) json["kv_connector_extra_config"] = extra;
    return json;
  };
  Json connectors;
  if (deployment.is_disaggregated()) {
    if (layout.pp > 1) pool.fail("pp", "vLLM's NIXL connector does not move the cache of a pipeline; use 1");
    connectors.push_back(connector("NixlConnector", {}));
  }
  // --kv-offloading-size would replace the other connector. The size is for all the GPUs of an attention-DP rank.
  if (const auto bytes = static_cast<std::int64_t>(pool.host_cache().count()); bytes > 0)
    connectors.push_back(connector("OffloadingConnector", {{"cpu_bytes_to_use", bytes * layout.tp * layout.pp}}));
  if (connectors.empty()) return;
  const Json config =
      connectors.size() == 1 ? connectors[0] : connector("MultiConnector", {{"connectors", connectors}});
  options.add("--kv-transfer-config", shell_word(config.dump()));
}

PoolOptions vllm_options(const ServerPool& pool) {
  PoolOptions options;
  add_vllm_layout(options, pool);
  add_vllm_limits(options, pool);
  add_vllm_cache(options, pool);
  if (const int drafts = pool.deployment.speculative_tokens; drafts > 0) {
    if (pool.pool.layout.pp > 1) pool.fail("pp", "vLLM does not speculate in a pipeline; use 1");
    const bool has_mtp = pool.service.model().mtp_layers > 0;
    options.add("--speculative-config.method", has_mtp ? "mtp" : "eagle3");
    options.add("--speculative-config.num_speculative_tokens", drafts);
    if (!has_mtp) options.add("--speculative-config.model", "\"$DRAFT_MODEL\"");
  }
  return options;
}

// vLLM keeps the stages of an attention-DP rank together, where the simulation keeps the ranks of a stage together.
std::vector<int> in_vllm_order(const std::vector<int>& gpus, const serving::Layout& layout) {
  std::vector<int> ordered;
  for (int rank = 0; rank < layout.attention_dp; ++rank) {
    for (int stage = 0; stage < layout.pp; ++stage) {
      const int first = stage * layout.stage_gpus() + rank * layout.tp;
      std::copy_n(gpus.begin() + first, layout.tp, std::back_inserter(ordered));
    }
  }
  return ordered;
}

std::vector<std::string> vllm_start(const ServerStart& start) {
  const serving::Layout& layout = start.pool.pool.layout;
  const Server& server = start.server;
  const ServerPart& part = server.parts[start.part];
  const bool is_on_one_node = server.parts.size() == 1;
  std::vector<std::string> lines = {
      variables_line(start, is_on_one_node ? in_vllm_order(part.gpus, layout) : part.gpus)};
  if (start.pool.deployment.is_disaggregated()) {
    lines.push_back(fmt::format("VLLM_NIXL_SIDE_CHANNEL_HOST=\"{}\" VLLM_NIXL_SIDE_CHANNEL_PORT={}", part.host,
                                server.transfer_port));
  }
  lines.push_back("vllm serve \"$MODEL\" " + start.flags);
  if (is_on_one_node) return lines;

  if (layout.attention_dp > 1 && layout.pp > 1)
    start.pool.fail("pp", "across nodes, vLLM places a pipeline with attention_dp otherwise than was simulated; use 1");
  const auto here = static_cast<int>(part.gpus.size());
  if (layout.attention_dp > 1 && here % layout.tp != 0 && layout.tp % here != 0)
    start.pool.fail("tp", fmt::format("vLLM needs this to divide the {} GPUs of a node, or to be a multiple", here));
  lines.push_back(fmt::format("--nnodes {} --node-rank {} --master-addr \"{}\" --master-port {}", server.parts.size(),
                              start.part, server.parts[0].host, server.meeting_port));
  if (layout.attention_dp > 1) lines.back() += fmt::format(" --data-parallel-rpc-port {}", server.meeting_port + 1);
  if (start.part > 0) lines.back() += " --headless";
  return lines;
}

RouterLaunch vllm_router(std::span<const ServerPool> pools) {
  check_transfer_tp(pools);
  return router_launch(kVllmRouter, pools);
}

}  // namespace

EngineWriter vllm_writer() {
  return {"vLLM 0.15.1", "pip install vllm==0.15.1", true, vllm_options, vllm_start, vllm_router};
}

}  // namespace hopcast::tools
