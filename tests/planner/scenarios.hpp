// Scenarios for the planner's tests, by hand or at random.
#pragma once

#include <fmt/core.h>

#include "hopcast/planner/predict.hpp"
#include "hopcast/traces/job_check.hpp"
#include "hopcast/traces/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::testing {

// `model` is a preset's name or the members of a model file.
inline planner::Scenario scenario(const std::string& machine, const std::string& model, const std::string& job,
                                  cost_models::Profile profile = cost_models::Profile::defaults()) {
  const input::Object file = model.starts_with('"') ? object(model) : traces::model_presets().object(model);
  return planner::make_scenario(cluster(machine), std::move(profile), traces::read_model(file), object(job));
}

inline planner::Prediction predicted(const planner::Scenario& given,
                                     planner::Fidelity fidelity = planner::Fidelity::folded) {
  return predict(given, {given.cluster, given.profile}, given.job, fidelity);
}

// Lopsided ones too: odd counts, shared NICs, narrow or hashed uplinks, meshes and mixed nodes.
inline std::string random_cluster(Random& random) {
  const std::string node = random.pick<const char*>(
      {R"("gpu": "h100-sxm")", R"("gpu": "a100-sxm-80gb", "nics_per_node": 4)",
       R"("gpu": "h800-sxm", "gpus_per_node": 4, "nic_gbps": 100)", R"("gpu": "v100-sxm", "nics_per_node": 2)",
       R"("gpu": "gh200")", R"("gpu": "rtx-4090", "gpus_per_node": 6, "cpu_sockets": 2)",
       R"("gpu": "l40s", "gpus_per_switch": 2, "gpus_per_node": 4, "nics_per_node": 1)",
       R"("gpu": "rtx-a6000", "intra_node": "nvlink-bridge")"});
  const std::string fabric = fmt::format(
      R"("nodes_per_leaf": {}, "oversubscription": {}, "fabric": "{}", "routing": "{}")", random.pick({1, 2, 32}),
      random.pick({1, 3}), random.pick({"rail-optimised", "fat-tree"}), random.pick({"adaptive", "adaptive", "ecmp"}));
  const int nodes = random.integer(1, 3);
  if (random.chance(0.15))
    return fmt::format(R"("gpu": "gb200", "nvlink_domain": 8, "nodes": {}, {})", nodes + 1, fabric);
  if (random.chance(0.2))
    return fmt::format(R"("node_types": [{{{0}, "nodes": {1}}}, {{{0}, "pcie": "gen3 x8"}}], {2})", node, nodes,
                       fabric);
  return fmt::format(R"({}, "nodes": {}, {})", node, nodes, fabric);
}

inline std::string random_model(Random& random) {
  const int hidden = random.pick({1536, 3072, 6144});
  return fmt::format(
      R"("layers": {}, "hidden": {}, "ffn_hidden": {}, "heads": 24, "kv_heads": {}, "vocab": 32000, "tied_embeddings": {})",
      random.integer(4, 8), hidden, 3 * hidden, random.pick({4, 24}), random.chance(0.3));
}

struct RandomScenario {
  planner::Scenario scenario;
  std::string description;
};

inline RandomScenario random_scenario(int seed) {
  Random random(seed);
  const std::string machine = random_cluster(random);
  const std::string model = random_model(random);
  planner::Scenario drawn = scenario(machine, model, R"("seq_len": 1, "global_batch": 1)");
  const int gpus = drawn.cluster.gpu_count();
  while (true) {
    const int tp = random.pick({1, 2, 4, 8, 3});
    const int pp = random.pick({1, 2, 3, 4});
    if (gpus % (tp * pp) != 0) continue;
    const std::string job = fmt::format(
        R"("seq_len": {}, "tp": {}, "pp": {}, "global_batch": {}, "virtual_stages": {}, "zero": {}, "sequence_parallel": {}, "recompute": "{}",
           "framework": "{}", "overlap_gradients": {}, "overlap_tp": {})",
        random.pick({1536, 3072}), tp, pp, gpus / tp * random.integer(1, 2), random.integer(1, 2), random.integer(0, 1),
        random.chance(0.5), random.pick({"none", "selective", "full"}),
        random.pick({"megatron-core", "megatron-2021", "generic"}), random.chance(0.7), random.chance(0.5));
    drawn = planner::make_scenario(drawn.cluster, drawn.profile, drawn.model, object(job));
    if (!broken_rule(drawn.model, drawn.job, gpus))
      return {drawn, fmt::format("seed {}\n{{{}}}\n{{{}}}\n{{{}}}", seed, machine, model, job)};
  }
}

// With experts, every schedule, sharding, offloading, flaws and the other options.
inline RandomScenario random_rich_scenario(int seed) {
  Random random(seed);
  std::string machine = random_cluster(random);
  if (random.chance(0.2)) machine += R"(, "slow_gpus": {"1": 0.7}, "degraded_links": {"nic0": 0.5})";
  const std::string model =
      random_model(random) +
      (random.chance(0.5)
           ? R"(, "experts": 12, "top_k": 2, "expert_ffn_hidden": 1536, "shared_experts": 1, "dense_layers": 1)"
           : "");
  planner::Scenario drawn = scenario(machine, model, R"("seq_len": 1, "global_batch": 1)");
  const int gpus = drawn.cluster.gpu_count();
  while (true) {
    const int tp = random.pick({1, 1, 2});
    const int cp = random.pick({1, 1, 2});
    const int pp = random.pick({1, 2, 4});
    const int ep = drawn.model.experts.count > 0 ? random.pick({2, 4}) : 1;
    if (gpus % (tp * cp * pp) != 0) continue;
    const std::string job = fmt::format(
        R"("seq_len": 3072, "tp": {}, "cp": {}, "pp": {}, "ep": {}, "expert_tp": {}, "global_batch": {}, "zero": {}, "cp_mode": "{}",
           "rank_order": "{}", "overlap_ep": {}, "moe_backend": "{}", "recompute": "{}", {}, {})",
        tp, cp, pp, ep, ep > 1 ? random.pick({1, 1, 2}) : 1, gpus / tp / cp * 2, random.integer(0, 3),
        random.pick({"ring", "all-to-all"}), random.pick({"tp", "tp", "cp-pp-tp"}), random.chance(0.5),
        random.pick({"all-to-all", "all-gather", "aggregated"}), random.pick({"none", "selective", "full"}),
        random.pick({R"("schedule": "1f1b")", R"("virtual_stages": 2)", R"("schedule": "zb1p")",
                     R"("schedule": "zb2p")", R"("schedule": "dualpipe")", R"("schedule": "dualpipev")"}),
        random.pick(
            {R"("seed": 0)", R"("shard_group": 2)", R"("offload_optimizer": true, "optimizer_chunk_bytes": "256MiB")",
             R"("offload_parameters": true, "offload_gradients": true)", R"("gradient_algorithm": "hierarchical")",
             R"("gradient_compression": "8-bit")", R"("optimizer": "muon")", R"("lora_rank": 8)",
             R"("frozen_layers": 3)", R"("storage": "object", "input_prefetch": 1)", R"("zipf": 1)"}));
    drawn = planner::make_scenario(drawn.cluster, drawn.profile, drawn.model, object(job));
    if (!broken_rule(drawn.model, drawn.job, gpus))
      return {drawn, fmt::format("seed {}\n{{{}}}\n{{{}}}\n{{{}}}", seed, machine, model, job)};
  }
}

inline RandomScenario either_scenario(int seed) {
  return seed % 2 == 0 ? random_scenario(seed) : random_rich_scenario(seed);
}

}  // namespace hopcast::testing
