// A deployment in the flags of `trtllm-serve`, and the YAML that it reads the rest from.
#include <algorithm>

#include <fmt/format.h>

#include "hopcast/tools/render/launch/engines/writers.hpp"

namespace hopcast::tools {
namespace {

// The shell expands the variables in the text.
std::string yaml_file(std::string_view name, const std::string& text) {
  return fmt::format("cat > \"$files/{}.yaml\" <<END\n{}END\n", name, text);
}

// The sizes are listed, since above 128 the engine would pad to a power of two.
std::string trtllm_graphs(const serving::Settings& settings) {
  const int largest = std::min(settings.max_graph_batch, settings.max_micro_batch);
  if (largest == 0) return "cuda_graph_config: null\n";
  std::vector<int> sizes;
  for (int size = 1; size < largest; size = static_cast<int>(serving::padded_to_graph(size + 1))) sizes.push_back(size);
  sizes.push_back(largest);
  return fmt::format("cuda_graph_config:\n  enable_padding: true\n  batch_sizes: [{}]\n", fmt::join(sizes, ", "));
}

std::string trtllm_cache(const ServerPool& pool) {
  constexpr std::array<std::string_view, 3> kCacheFormats = {"auto", "fp8", "nvfp4"};
  const serving::Deployment& deployment = pool.deployment;
  const serving::Format format = deployment.kv_dtype;
  if (format == serving::Format::int4 || (format == serving::Format::fp4 && pool.gpu.fp4_flops == 0))
    pool.fail("kv_dtype", "TensorRT-LLM has bf16 and fp8, and fp4 on GPUs that compute in it");
  std::string text =
      fmt::format("kv_cache_config:\n  free_gpu_memory_fraction: {:.4g}\n  dtype: {}\n  enable_block_reuse: {}\n",
                  pool.settings.memory_fraction, kCacheFormats[static_cast<int>(format)], deployment.prefix_caching);
  if (pool.host_cache() > sim::Bytes()) text += fmt::format("  host_cache_size: {:.0f}\n", pool.host_cache().count());
  // The router learns what is cached from these events.
  if (pool.pool.role == serving::Role::prefill && deployment.router == serving::Router::prefix)
    text += "  event_buffer_max_size: 1024\n";
  if (deployment.is_disaggregated()) text += "cache_transceiver_config:\n  backend: DEFAULT\n";
  return text;
}

// A block scalar keeps the drafter's name as text, whatever it holds.
std::string trtllm_drafts(const ServerPool& pool) {
  const int drafts = pool.deployment.speculative_tokens;
  if (drafts == 0) return "";
  if (pool.service.model().mtp_layers > 0)
    return fmt::format("speculative_config:\n  decoding_type: MTP\n  num_nextn_predict_layers: {}\n", drafts);
  return fmt::format(
      "speculative_config:\n  decoding_type: Eagle\n  max_draft_len: {}\n  speculative_model_dir: |-\n    "
      "$DRAFT_MODEL\n",
      drafts);
}

// Left alone it exchanges over NVLink where it can, and otherwise gathers, as was simulated.
void add_trtllm_backend(PoolOptions& options, const ServerPool& pool) {
  const std::optional<traces::Backend> backend = pool.settings.moe_backend;
  if (!backend || backend != pool.pool.moe_backend) return;
  const bool gathers = backend == traces::Backend::all_gather;
  if (!gathers && !is_deepep(*backend))
    pool.fail("moe_backend", "TensorRT-LLM has all-gather, deepep and deepep-low-latency; or leave the choice to it");
  if (pool.pool.layout.attention_dp == 1)
    pool.fail("moe_backend", "TensorRT-LLM exchanges tokens only with an attention_dp above 1");
  const std::string_view method = gathers                            ? "ALLGATHER"
                                  : takes_low_latency(pool, options) ? "DEEPEPLOWLATENCY"
                                                                     : "DEEPEP";
  options.variables.push_back(fmt::format("TRTLLM_FORCE_COMM_METHOD={}", method));
  options.notes.emplace_back(
      "Not every release or MoE back end heeds TRTLLM_FORCE_COMM_METHOD, so check the server's log.");
}

PoolOptions trtllm_options(const ServerPool& pool) {
  const serving::Layout& layout = pool.pool.layout;
  const serving::Settings& settings = pool.settings;
  if (is_amd(pool.gpu.generation)) pool.fail("engine", "TensorRT-LLM runs only on NVIDIA's GPUs");
  if (layout.attention_dp > 1 && layout.tp > 1)
    pool.fail("tp", "TensorRT-LLM's attention is split by tp or by attention_dp, and not by both");
  if (!settings.chunked_prefill && pool.pool.role != serving::Role::decode &&
      pool.longest.prompt > settings.max_batch_tokens) {
    pool.fail("max_batch_tokens",
              fmt::format("without chunked_prefill, TensorRT-LLM refuses a longer prompt; use at least {}",
                          pool.longest.prompt));
  }
  PoolOptions options;
  options.add("--backend", "pytorch");
  options.add("--tp_size", layout.stage_gpus());
  if (layout.pp > 1) options.add("--pp_size", layout.pp);
  if (pool.service.model().experts.count > 0) options.add("--ep_size", layout.ep);
  options.add("--max_batch_size", settings.max_micro_batch);
  options.add("--max_num_tokens", settings.max_batch_tokens);
  options.add("--extra_llm_api_options", fmt::format("\"$files/{}.yaml\"", name_of(pool.pool.role)));
  add_trtllm_backend(options, pool);
  const std::string switches =
      fmt::format("enable_attention_dp: {}\nenable_chunked_prefill: {}\ndisable_overlap_scheduler: {}\n",
                  layout.attention_dp > 1, settings.chunked_prefill, !settings.overlaps);
  options.files =
      yaml_file(name_of(pool.pool.role), switches + trtllm_graphs(settings) + trtllm_cache(pool) + trtllm_drafts(pool));
  return options;
}

// Across nodes it is one MPI job, which the first node starts.
std::vector<std::string> trtllm_start(const ServerStart& start) {
  const std::vector<ServerPart>& parts = start.server.parts;
  const std::string serve = "trtllm-serve \"$MODEL\" " + start.flags;
  if (parts.size() == 1) return {variables_line(start, parts[0].gpus), serve};
  if (parts[start.part].gpus != parts[0].gpus)
    start.pool.fail("first_gpu",
                    "across nodes, TensorRT-LLM takes the same GPUs on each; begin at the first of a node");
  if (start.part > 0) return {};
  std::vector<std::string> hosts;
  hosts.reserve(parts.size());
  for (const ServerPart& part : parts) hosts.push_back(fmt::format("{}:{}", part.host, part.gpus.size()));
  std::string variables = "-x CUDA_DEVICE_ORDER -x " + devices_variable(start.pool, parts[0].gpus);
  for (const std::string& variable : start.variables) variables += " -x " + variable;
  return {fmt::format("mpirun --bind-to none --host \"{}\"", fmt::join(hosts, ",")), variables,
          "trtllm-llmapi-launch " + serve};
}

// Its own router is only for disaggregation.
RouterLaunch trtllm_router(std::span<const ServerPool> pools) {
  using serving::Router;
  if (pools.size() == 1) return router_launch(kVllmRouter, pools);
  const Router router = launched_router(pools[0].deployment);
  if (router == Router::random) pools[0].fail("router", "TensorRT-LLM's has round-robin, least-loaded and prefix");
  std::string text = "hostname: \"$SERVE_HOST\"\nport: $SERVE_PORT\nbackend: pytorch\n";
  for (const ServerPool& pool : pools) {
    const bool is_prefill = pool.pool.role == serving::Role::prefill;
    const std::string_view type = router == Router::round_robin            ? "round_robin"
                                  : router == Router::prefix && is_prefill ? "kv_cache_aware"
                                                                           : "load_balancing";
    text += fmt::format("{}_servers:\n  num_instances: {}\n  router:\n    type: {}\n  urls:\n",
                        is_prefill ? "context" : "generation", pool.servers.size(), type);
    for (const Server& server : pool.servers) text += fmt::format("    - \"{}\"\n", server.address());
  }
  return {
      .files = yaml_file("router", text),
      .lines = {fmt::format("trtllm-serve disaggregated --config_file \"$files/router.yaml\" --server_start_timeout {}",
                            kLoadingSeconds)}};
}

}  // namespace

EngineWriter trtllm_writer() {
  return {"TensorRT-LLM 1.2", "pip install 'tensorrt-llm==1.2.*'", false, trtllm_options, trtllm_start, trtllm_router};
}

}  // namespace hopcast::tools
