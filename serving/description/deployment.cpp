#include "hopcast/serving/description/deployment.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/topology/cluster.hpp"

namespace hopcast::serving {
namespace {

using input::KeyType;

constexpr auto kDeploymentRows = std::to_array<input::FileKey>({
    {"engine",
     KeyType::text,
     "The serving engine, where trtllm is TensorRT-LLM (default vllm)",
     {},
     cost_models::kServingEngineNames},
    {"weights", KeyType::text, "The format of the weights (default: as the model is stored)", {}, kFormatNames},
    {"attention_weights",
     KeyType::text,
     "The format of attention's weights (default: that of the other weights)",
     {},
     kFormatNames},
    {"block_scales", KeyType::flag,
     "Whether fp8 weights have a scale for each block, and not one for each tensor (default: true in a model with "
     "experts)"},
    {"kv_dtype", KeyType::text, "The format of the KV cache (default bf16)", {}, kFormatNames},
    {"speculative_tokens",
     KeyType::count,
     "Tokens that speculative decoding drafts for each request in each step (default 0)",
     {0, 15}},
    {"acceptance",
     KeyType::number,
     "The share of the drafted tokens that are accepted (required with speculative_tokens)",
     {0, 1}},
    {"prefix_caching", KeyType::flag,
     "Whether prompts that begin alike share that part of their KV cache (default true)"},
    {"overlap_scheduling", KeyType::flag,
     "Whether the host prepares the next step while the GPU runs the present one (default true)"},
    {"host_cache_gib",
     KeyType::number,
     "GiB of host memory for each GPU, to which its KV cache is offloaded. It needs prefix_caching (default 0)",
     {0, 1e5}},
    {"router", KeyType::text, "How requests are dealt out to the replicas (default uncoordinated)", {}, kRouterNames},
    {"prefill", KeyType::nested, "For disaggregated serving, the pool of instances that process prompts"},
    {"decode", KeyType::nested, "For disaggregated serving, the pool of instances that generate the answers"},
});
constexpr input::KeyTable kDeploymentKeys(kDeploymentRows);

constexpr auto kPoolRows = std::to_array<input::FileKey>({
    {"tp", KeyType::count, "The tensor-parallel degree of attention and of dense layers (default 1)", {1, 128}},
    {"attention_dp",
     KeyType::count,
     "Data-parallel ranks within one instance, which each attend to requests of their own and share the experts "
     "(default 1)",
     {1, 1024}},
    {"pp", KeyType::count, "Pipeline stages (default 1)", {1, 64}},
    {"ep",
     KeyType::count,
     "The expert-parallel degree. It divides `tp` x attention_dp, and the quotient is the experts' tensor-parallel "
     "degree (default 1)",
     {1, 1024}},
    {"replicas", KeyType::count, "How many instances there are behind the router (default 1)", {1, 1 << 17}},
    {"first_gpu",
     KeyType::count,
     "The rank of the pool's first GPU (default 0, but decode begins on the node after prefill's last, or in a cluster "
     "of one node on the next GPU)",
     {0, topology::kMostGpus}},
    {"max_batch",
     KeyType::count,
     "The most requests that run at once on one of the attention_dp ranks (default: the engine's)",
     {1, 1 << 20}},
    {"max_batch_tokens",
     KeyType::count,
     "The most tokens in one step of one of the attention_dp ranks (default: the engine's)",
     {1, 1 << 24}},
    {"max_graph_batch",
     KeyType::count,
     "The largest batch that runs as a CUDA graph; 0 for no graphs (default: the engine's)",
     {0, 1 << 20}},
    {"memory_fraction",
     KeyType::number,
     "The share of GPU memory that the engine may use. Each engine counts different things against it (default: the "
     "engine's)",
     {0.01, 1}},
    {"chunked_prefill", KeyType::flag,
     "Whether a long prompt may be processed over several steps (default: the engine's)"},
    {"moe_backend",
     KeyType::text,
     "The software that takes tokens to their experts and back, if `ep` is all of `tp` x attention_dp (default: "
     "all-gather under attention_dp, or TensorRT-LLM's own exchange over NVLink)",
     {},
     traces::kBackendNames},
});
constexpr input::KeyTable kPoolKeys(kPoolRows);

Pool read_pool(const input::Object& keys, Role role) {
  const auto count = [&](std::string_view key) {
    return keys.has(key) ? std::optional(kPoolKeys.count(keys, key)) : std::nullopt;
  };
  Pool pool = {.role = role,
               .layout = {count("tp").value_or(1), count("attention_dp").value_or(1), count("pp").value_or(1),
                          count("ep").value_or(1)},
               .replicas = count("replicas").value_or(1),
               .first_gpu = count("first_gpu"),
               .max_batch = count("max_batch"),
               .max_batch_tokens = count("max_batch_tokens"),
               .max_graph_batch = count("max_graph_batch")};
  if (keys.has("memory_fraction")) pool.memory_fraction = kPoolKeys.number(keys, "memory_fraction");
  if (keys.has("chunked_prefill")) pool.chunked_prefill = keys.flag("chunked_prefill");
  if (keys.has("moe_backend")) pool.moe_backend = keys.choice<traces::Backend>("moe_backend", traces::kBackendNames);
  if (1.0 * pool.layout.gpus() * pool.replicas > topology::kMostGpus)
    keys.fail("replicas", fmt::format("the instances would take more than {} GPUs", topology::kMostGpus));
  return pool;
}

std::vector<Pool> read_pools(const input::Object& file) {
  if (!file.has("prefill") && !file.has("decode")) return {read_pool(file, Role::colocated)};
  if (file.has("first_gpu")) file.fail("first_gpu", "give this in prefill or in decode");
  // A mistake in the keys that the pools inherit is reported where it was made.
  read_pool(file, Role::colocated);
  std::vector<Pool> pools;
  for (const Role role : {Role::prefill, Role::decode}) {
    if (!file.has(name_of(role))) file.fail(name_of(role), "disaggregation needs both prefill and decode");
    const input::Object own = file.object(name_of(role));
    own.allow_only(kPoolKeys.names());
    pools.push_back(read_pool(own.over(file), role));
  }
  return pools;
}

nlohmann::ordered_json pool_json(const Pool& pool) {
  const Layout& layout = pool.layout;
  nlohmann::ordered_json json = {{"tp", layout.tp},
                                 {"attention_dp", layout.attention_dp},
                                 {"pp", layout.pp},
                                 {"ep", layout.ep},
                                 {"replicas", pool.replicas}};
  const auto add = [&](const char* key, const auto& value) {
    if (value) json[key] = *value;
  };
  add("first_gpu", pool.first_gpu);
  add("max_batch", pool.max_batch);
  add("max_batch_tokens", pool.max_batch_tokens);
  add("max_graph_batch", pool.max_graph_batch);
  add("memory_fraction", pool.memory_fraction);
  add("chunked_prefill", pool.chunked_prefill);
  if (pool.moe_backend) json["moe_backend"] = name_of(*pool.moe_backend);
  return json;
}

}  // namespace

void Deployment::fail(const Pool& pool, std::string_view key, const std::string& cause) const {
  const std::string_view role = name_of(pool.role);
  const bool is_own = file.has_object(role) && (file.object(role).has(key) || !file.has(key));
  (is_own ? file.object(role) : file).fail(key, cause);
}

input::KeyTable deployment_key_table() { return kDeploymentKeys; }

input::KeyTable pool_key_table() { return kPoolKeys; }

Deployment read_deployment(const input::Object& file) {
  input::Names names = kDeploymentKeys.names();
  for (const std::string_view name : kPoolKeys.names()) names.push_back(name);
  file.allow_only(names);
  const auto format = [&](std::string_view key) {
    return file.has(key) ? std::optional(file.choice<Format>(key, kFormatNames)) : std::nullopt;
  };
  Deployment deployment = {.engine = file.choice<Engine>("engine", cost_models::kServingEngineNames, Engine::vllm),
                           .weights = format("weights"),
                           .attention_weights = format("attention_weights"),
                           .kv_dtype = format("kv_dtype").value_or(Format::bf16),
                           .speculative_tokens = kDeploymentKeys.count(file, "speculative_tokens", 0),
                           .acceptance = kDeploymentKeys.number(file, "acceptance", 0),
                           .prefix_caching = file.flag("prefix_caching", true),
                           .overlap_scheduling = file.flag("overlap_scheduling", true),
                           .host_cache = sim::gibibytes(kDeploymentKeys.number(file, "host_cache_gib", 0)),
                           .router = file.choice<Router>("router", kRouterNames, Router::uncoordinated),
                           .pools = read_pools(file),
                           .file = file};
  if (file.has("block_scales")) deployment.block_scales = file.flag("block_scales");
  if (deployment.speculative_tokens > 0 && !file.has("acceptance"))
    file.fail("acceptance", "speculative_tokens needs this; it depends on the drafter and the traffic, so measure it");
  if (deployment.host_cache > sim::Bytes() && !deployment.prefix_caching)
    file.fail("host_cache_gib", "this needs prefix_caching");
  return deployment;
}

nlohmann::ordered_json to_json(const Deployment& deployment) {
  nlohmann::ordered_json json = {{"format_version", input::kFormatVersion}, {"engine", name_of(deployment.engine)}};
  if (deployment.weights) json["weights"] = name_of(*deployment.weights);
  if (deployment.attention_weights) json["attention_weights"] = name_of(*deployment.attention_weights);
  if (deployment.block_scales) json["block_scales"] = *deployment.block_scales;
  json["kv_dtype"] = name_of(deployment.kv_dtype);
  if (deployment.speculative_tokens > 0) {
    json["speculative_tokens"] = deployment.speculative_tokens;
    json["acceptance"] = deployment.acceptance;
  }
  if (!deployment.prefix_caching) json["prefix_caching"] = false;
  if (!deployment.overlap_scheduling) json["overlap_scheduling"] = false;
  if (deployment.host_cache > sim::Bytes()) json["host_cache_gib"] = deployment.host_cache.gibibytes();
  if (deployment.router != Router::uncoordinated) json["router"] = name_of(deployment.router);
  for (const Pool& pool : deployment.pools) {
    if (pool.role == Role::colocated) {
      json.update(pool_json(pool));
    } else {
      json[std::string(name_of(pool.role))] = pool_json(pool);
    }
  }
  return json;
}

}  // namespace hopcast::serving
