// How a model is served: the engine, the formats, and the layout and limits of each pool of instances. docs/keys.md
// describes the keys.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "hopcast/input/key_table.hpp"
#include "hopcast/serving/description/engine_rules.hpp"
#include "hopcast/traces/experts/exchange.hpp"

namespace hopcast::serving {

enum class Format { bf16, fp8, fp4, int4 };
inline constexpr std::array<std::string_view, 4> kFormatNames = {"bf16", "fp8", "fp4", "int4"};
constexpr std::string_view name_of(Format value) { return kFormatNames[static_cast<int>(value)]; }

// How requests are dealt out to a pool's replicas. `prefix` keeps those that begin alike together. An `uncoordinated`
// router has several processes, each of which goes round the replicas on its own, as nginx's and Dynamo's do.
enum class Router { round_robin, random, least_loaded, prefix, uncoordinated };
inline constexpr std::array<std::string_view, 5> kRouterNames = {"round-robin", "random", "least-loaded", "prefix",
                                                                 "uncoordinated"};
constexpr std::string_view name_of(Router value) { return kRouterNames[static_cast<int>(value)]; }

enum class Role { colocated, prefill, decode };
inline constexpr std::array<std::string_view, 3> kRoleNames = {"colocated", "prefill", "decode"};
constexpr std::string_view name_of(Role value) { return kRoleNames[static_cast<int>(value)]; }

// Of one instance. Its GPUs are consecutive ranks, along which TP varies fastest and the pipeline slowest.
struct Layout {
  int tp = 1;
  int attention_dp = 1;
  int pp = 1;
  int ep = 1;

  auto operator<=>(const Layout&) const = default;
  int stage_gpus() const { return tp * attention_dp; }
  int gpus() const { return stage_gpus() * pp; }
  int expert_tp() const { return stage_gpus() / ep; }
};

// Instances that are alike. What is left out takes the engine's default.
struct Pool {
  Role role = Role::colocated;
  Layout layout;
  int replicas = 1;
  std::optional<int> first_gpu;
  std::optional<int> max_batch;
  std::optional<int> max_batch_tokens;
  std::optional<int> max_graph_batch;
  std::optional<double> memory_fraction;
  std::optional<bool> chunked_prefill;
  std::optional<traces::Backend> moe_backend;

  int gpus() const { return layout.gpus() * replicas; }
};

struct Deployment {
  Engine engine = Engine::vllm;
  std::optional<Format> weights;  // otherwise as the model is stored
  std::optional<Format> attention_weights;
  std::optional<bool> block_scales;  // of fp8 weights; otherwise as has_block_scales has it
  Format kv_dtype = Format::bf16;
  int speculative_tokens = 0;
  double acceptance = 0;
  bool prefix_caching = true;
  bool overlap_scheduling = true;
  sim::Bytes host_cache;  // for each GPU
  Router router = Router::uncoordinated;
  std::vector<Pool> pools = {Pool()};                // one, or those of prefill and decode
  input::Object file = input::Object("deployment");  // for messages

  bool is_disaggregated() const { return pools.size() > 1; }
  int gpus() const { return pools[0].gpus() + (is_disaggregated() ? pools[1].gpus() : 0); }
  // Of a request, in each step.
  double tokens_gained() const { return 1 + speculative_tokens * acceptance; }

  // Throws input::Error at the key of the pool, or at that of the whole if the pool has it from there.
  [[noreturn]] void fail(const Pool& pool, std::string_view key, const std::string& cause) const;
};

// The keys of the whole, and those of a pool. The whole may have a pool's keys too.
input::KeyTable deployment_key_table();
input::KeyTable pool_key_table();

// Checks each key alone. Service checks them against the model and the cluster.
Deployment read_deployment(const input::Object& file);

// So that reading it back gives the same deployment.
nlohmann::ordered_json to_json(const Deployment& deployment);

}  // namespace hopcast::serving
