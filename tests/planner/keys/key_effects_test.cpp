// Every key that is accepted either changes the answer or draws a warning. The oracle is the answer itself: each key is
// given each of its values in several settings, and the figures are compared with those without it.
#include "hopcast/planner/key_effects.hpp"

#include <set>
#include <sstream>

#include <fmt/format.h>

#include "tests/planner/keys/job_values.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using KeyValues = std::map<std::string, std::vector<std::string>>;

struct Setting {
  input::Object cluster;
  input::Object model;
  input::Object job;
};

constexpr const char* kSmallDense =
    R"("name": "m", "layers": 4, "hidden": 1536, "ffn_hidden": 6144, "heads": 12, "vocab": 8000)";

std::string small_sparse() {
  return kSmallDense + std::string(R"(, "experts": 12, "top_k": 2, "expert_ffn_hidden": 1536)");
}

Setting setting(const std::string& cluster, const std::string& model, const std::string& job) {
  return {testing::object(cluster), testing::object(model),
          testing::object(job).over(testing::object(R"("seq_len": 384, "global_batch": 8)"))};
}

// The figures of an answer, without its echo of the input.
std::string figures_of(const Prediction& prediction) {
  const Replay& step = prediction.step;
  std::string text = fmt::format("{} {:.9g}", step.time.picoseconds(), prediction.mfu);
  for (const StageMemory& stage : prediction.memory.stages)
    text += fmt::format(" {:.9g} {:.9g}", stage.headroom().count(), stage.host.count());
  for (const AxisTraffic& traffic : step.traffic)
    text += fmt::format(" {:.9g} {}", traffic.sent.count(), traffic.busy.picoseconds());
  for (const LinkUse& link : step.links) text += fmt::format(" {} {:.9g}", link.kind, link.utilisation);
  if (prediction.spread) text += fmt::format(" {}", prediction.spread->deviation.picoseconds());
  if (prediction.balance) text += fmt::format(" {}", prediction.balance->layers_moved);
  for (const std::string& change : changes_to_numerics(prediction.job))
    text += change.starts_with("updating") ? change : "";
  return text;
}

struct Trial {
  std::string figures;
  std::optional<std::string> why_none;  // empty if the value asks for nothing
};

// Empty if the input is refused.
std::optional<Trial> try_setting(const Setting& given, const std::string& flag) {
  try {
    Scenario scenario = make_scenario(topology::read_cluster(given.cluster), cost_models::Profile::defaults(),
                                      traces::read_model(given.model), given.job);
    scenario.model_file = given.model;
    const Prediction prediction = testing::predicted(scenario);
    Trial trial = {figures_of(prediction)};
    for (const KeyEffect& effect : key_effects(scenario, prediction)) {
      if (effect.where == flag) trial.why_none = effect.why_none;
    }
    return trial;
  } catch (const input::Error&) {
    return std::nullopt;
  }
}

// Returns whether any value of the key changes the answer.
bool check_key(const Setting& given, input::Object Setting::*part, const std::string& key,
               const std::vector<std::string>& values) {
  const std::string flag = "--" + key;
  Setting other = given;
  other.*part = (given.*part).with(key, "null", flag);
  const std::optional<Trial> without = try_setting(other, flag);
  std::set<std::string> answers = {try_setting(given, flag).value().figures};
  std::vector<std::string> unexplained;
  for (const std::string& value : values) {
    other.*part = (given.*part).with(key, value, flag);
    const std::optional<Trial> trial = try_setting(other, flag);
    if (!trial) continue;
    answers.insert(trial->figures);
    if (trial->why_none == "") unexplained.push_back(value);
    if (trial->why_none.value_or("").empty() || !without) continue;
    INFO(fmt::format("{} {} is said to have no effect {}", flag, value, *trial->why_none));
    CHECK(trial->figures == without->figures);
  }
  if (without) answers.insert(without->figures);
  // A key whose other values are all refused cannot be ignored.
  INFO(fmt::format("{} {} changes nothing, and draws no warning", flag, fmt::join(unexplained, " or ")));
  const bool is_alone = unexplained.size() == 1 && values.size() > 1;
  CHECK((answers.size() > 1 || unexplained.empty() || is_alone));
  return answers.size() > 1;
}

void check_keys(const std::vector<Setting>& settings, input::Object Setting::*part, const KeyValues& table) {
  std::set<std::string> effective;
  for (const Setting& given : settings) {
    INFO(fmt::format("--cluster '{}' --model '{}' --job '{}'", given.cluster.dump(), given.model.dump(),
                     given.job.dump()));
    for (const auto& [key, values] : table) {
      if (check_key(given, part, key, values)) effective.insert(key);
    }
  }
  // A warning everywhere would pass the checks above. These three belong to `moe`, and say so.
  effective.insert({"aggregate_us", "combine_aggregate_us", "phase_lock"});
  for (const auto& [key, values] : table) {
    INFO(key + " has an effect in none of the settings");
    CHECK(effective.contains(key));
  }
}

// A reader's complaint about an unknown key lists all that it knows.
template <class Read>
std::set<std::string> keys_known_to(const Read& read, const std::string& members) {
  constexpr std::string_view kListed = "the choices are ";
  std::set<std::string> keys;
  try {
    read(testing::object(members + fmt::format(R"(, "{}": 1)", std::string(40, '?'))));
  } catch (const input::Error& error) {
    const std::string message = error.what();
    std::istringstream list(message.substr(message.find(kListed) + kListed.size()));
    for (std::string key; std::getline(list >> std::ws, key, ',');) keys.insert(key);
  }
  return keys;
}

std::set<std::string> keys_in(const KeyValues& table) {
  std::set<std::string> keys;
  for (const auto& [key, values] : table) keys.insert(key);
  return keys;
}

TEST_CASE("Every job key changes the answer or says why it does not") {
  const KeyValues table = testing::job_values();
  REQUIRE(keys_in(table) == keys_known_to(traces::read_job, R"("seq_len": 1)"));
  const std::string one = R"("gpu": "h100-sxm", "gpus_per_node": 1)";
  const std::string four = R"("gpu": "h100-sxm", "gpus_per_node": 2, "nodes": 2, "nic_gbps": 50)";
  const std::string flawed = four + R"(, "slow_gpus": {"0": 0.5})";
  const std::string load = "tests/planner/keys/expert_load.json";
  const std::string aggregated = R"("ep": 4, "moe_backend": "aggregated", "aggregate_bytes": "64KiB", )";
  check_keys(
      {setting(one, kSmallDense, R"("global_batch": 2)"),
       setting(four, kSmallDense, R"("bucket_bytes": "32MiB", "storage": "object")"),
       setting(four, kSmallDense, R"("zero": 3, "cp": 2, "jitter": 0.1, "jitter_steps": 4, "framework": "fsdp")"),
       setting(four, kSmallDense, R"("zero": 0, "offload_optimizer": true, "gradient_compression": "top-k")"),
       setting(flawed, kSmallDense,
               R"("tp": 2, "pp": 2, "virtual_stages": 2, "rebalance_interval": 10000, "lora_rank": 4)"),
       setting(four, small_sparse(), R"("seq_len": 2, "zipf": 2, "capacity_factor": 2)"),
       setting(four, small_sparse(), R"("ep": 2, "moe_backend": "deepep")"),
       setting(four, small_sparse(), aggregated + fmt::format(R"("expert_load": "{}")", load)),
       setting(four, small_sparse(), R"("phase": "prefill", "ep": 2, "tp": 2, "pp": 2)"),
       setting(four, small_sparse(), R"("phase": "decode", "ep": 4, "moe_backend": "deepep", "expert_waves": 2)")},
      &Setting::job, table);
}

TEST_CASE("Every cluster key changes the answer or says why it does not") {
  const KeyValues table = {{"gpu", {"a100-sxm-80gb", "h20"}},
                           {"nodes", {"1", "2", "4"}},
                           {"gpus_per_node", {"1", "2", "4"}},
                           {"intra_node", {"pcie", "nvswitch"}},
                           {"nvlink_domain", {"4", "8"}},
                           {"pcie", {"gen3 x4"}},
                           {"pcie_mps", {"128"}},
                           {"pcie_mrrs", {"128"}},
                           {"pcie_rcb", {"64"}},
                           {"pcie_tags", {"32"}},
                           {"pcie_ecrc", {"true"}},
                           {"gpus_per_switch", {"0", "1", "2"}},
                           {"gpus_per_bridge", {"2"}},
                           {"p2p", {"true", "false"}},
                           {"nvlink_p2p", {"false"}},
                           {"gpudirect", {"true", "false"}},
                           {"acs", {"true"}},
                           {"cpu_sockets", {"1", "2"}},
                           {"cpu_vendor", {"intel", "amd", "arm"}},
                           {"memory_channels", {"1"}},
                           {"memory_channel_gb_s", {"1"}},
                           {"socket_link_gb_s", {"1"}},
                           {"host_bridge_gb_s", {"1"}},
                           {"network", {"tcp", "efa"}},
                           {"nics_per_node", {"1", "2"}},
                           {"nic_gbps", {"10"}},
                           {"mtu", {"256"}},
                           {"fabric", {"fat-tree", "rail-optimised"}},
                           {"nodes_per_leaf", {"1", "4"}},
                           {"oversubscription", {"4"}},
                           {"nodes_per_pod", {"2", "32"}},
                           {"pod_oversubscription", {"8"}},
                           {"routing", {"ecmp", "adaptive"}},
                           {"routing_seed", {"1", "2", "3"}},
                           {"sharp", {"true"}},
                           {"slow_gpus", {R"({"0": 0.5})"}},
                           {"degraded_links", {R"({"nic0": 0.1})"}},
                           {"nccl_version", {"2.10.3"}},
                           {"nccl_env", {R"({"NCCL_MAX_NCHANNELS": 1})"}}};
  std::set<std::string> known = keys_known_to(topology::read_cluster, R"("gpu": "h20")");
  known.erase("name");
  REQUIRE(keys_in(table) == known);
  const std::string job = R"("global_batch": 16, "zero": 0)";
  check_keys({setting(R"("gpu": "h100-sxm", "gpus_per_node": 4)", kSmallDense, job),
              setting(R"("gpu": "rtx-4090", "cpu_sockets": 2)", kSmallDense, job),
              setting(R"("gpu": "h100-sxm", "gpus_per_node": 4, "nodes": 2)", kSmallDense, job),
              setting(R"("gpu": "h100-sxm", "gpus_per_node": 4, "nodes": 4, "nodes_per_leaf": 1, "nodes_per_pod": 2,
                         "routing": "ecmp", "nccl_env": {"NCCL_COLLNET_ENABLE": 1})",
                      kSmallDense, job)},
             &Setting::cluster, table);
}

TEST_CASE("Every model key changes the answer or says why it does not") {
  const KeyValues table = {{"layers", {"2"}},
                           {"hidden", {"768"}},
                           {"ffn_hidden", {"3072"}},
                           {"heads", {"24"}},
                           {"kv_heads", {"4"}},
                           {"head_dim", {"64"}},
                           {"vocab", {"64000"}},
                           {"gated_mlp", {"false"}},
                           {"tied_embeddings", {"true"}},
                           {"biases", {"all"}},
                           {"norm", {"layer"}},
                           {"qk_norm", {"true"}},
                           {"learned_positions", {"1024"}},
                           {"experts", {"8", "16"}},
                           {"top_k", {"3"}},
                           {"expert_ffn_hidden", {"768"}},
                           {"shared_experts", {"2"}},
                           {"shared_ffn_hidden", {"512"}},
                           {"dense_layers", {"2"}},
                           {"node_limit", {"1"}},
                           {"expert_weights", {"fp4"}},
                           {"q_lora_rank", {"256"}},
                           {"kv_lora_rank", {"128"}},
                           {"qk_nope_head_dim", {"32"}},
                           {"qk_rope_head_dim", {"16"}},
                           {"v_head_dim", {"32"}},
                           {"o_lora_rank", {"64"}},
                           {"o_groups", {"4"}},
                           {"compressor_width", {"256"}},
                           {"attention_span", {"64"}},
                           {"residual_streams", {"4"}},
                           {"mtp_layers", {"1"}}};
  std::set<std::string> known = keys_known_to(traces::read_model, R"("layers": 1)");
  // One is a label, and the other only checks the keys of the heads.
  for (const char* key : {"name", "attention"}) known.erase(key);
  REQUIRE(keys_in(table) == known);
  const std::string cluster = R"("gpu": "h100-sxm", "gpus_per_node": 2, "nodes": 2)";
  const std::string latent =
      R"(, "kv_lora_rank": 256, "qk_nope_head_dim": 64, "qk_rope_head_dim": 32, "v_head_dim": 64)";
  check_keys({setting(cluster, kSmallDense, ""),
              setting(cluster, small_sparse() + latent, R"("ep": 4, "moe_backend": "deepep")"),
              setting(cluster, small_sparse() + R"(, "shared_ffn_hidden": 256, "o_lora_rank": 128)",
                      R"("ep": 4, "phase": "prefill")")},
             &Setting::model, table);
}

}  // namespace
}  // namespace hopcast::planner
