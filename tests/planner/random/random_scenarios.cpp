#include "tests/planner/random/random_scenarios.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

#include <fmt/format.h>

#include "hopcast/planner/replay/priced_group.hpp"
#include "tests/keys/job_values.hpp"

namespace hopcast::testing {
namespace {

// Lopsided ones too: odd counts, shared NICs, narrow or hashed uplinks, meshes and mixed nodes.
std::string random_nodes(Random& random) {
  const std::string node = random.pick<const char*>(
      {R"("gpu": "h100-sxm")", R"("gpu": "h100-sxm", "gpus_per_node": 3)", R"("gpu": "b200", "gpus_per_node": 4)",
       R"("gpu": "a100-sxm-80gb", "nics_per_node": 4)", R"("gpu": "h800-sxm", "gpus_per_node": 4, "nic_gbps": 100)",
       R"("gpu": "v100-sxm", "nics_per_node": 2)", R"("gpu": "h20", "gpus_per_node": 5, "nics_per_node": 2)",
       R"("gpu": "gh200")", R"("gpu": "rtx-4090", "gpus_per_node": 6, "cpu_sockets": 2)",
       R"("gpu": "l40s", "gpus_per_switch": 2, "gpus_per_node": 4, "nics_per_node": 1)",
       R"("gpu": "rtx-a6000", "intra_node": "nvlink-bridge")"});
  const int nodes = random.integer(1, 3);
  if (random.chance(0.1)) return fmt::format(R"("gpu": "gb200", "nvlink_domain": 8, "nodes": {})", nodes + 1);
  if (random.chance(0.1))
    return fmt::format(R"("node_types": [{{{0}, "nodes": {1}}}, {{{0}, "pcie": "gen3 x8"}}])", node, nodes);
  if (random.chance(0.1))
    return fmt::format(R"("node_types": [{{{}}}, {{"gpu": "h200-sxm", "gpus_per_node": 4}}])", node);
  return fmt::format(R"({}, "nodes": {})", node, nodes);
}

std::string random_cluster(Random& random) {
  std::string members = random_nodes(random);
  members += fmt::format(R"(, "nodes_per_leaf": {})", random.pick({1, 2, 32}));
  members += fmt::format(R"(, "oversubscription": {})", random.pick({1, 3}));
  members += fmt::format(R"(, "fabric": "{}")", random.pick({"rail-optimised", "fat-tree"}));
  members += fmt::format(R"(, "routing": "{}")", random.pick({"adaptive", "adaptive", "ecmp"}));
  if (random.chance(0.2)) members += fmt::format(R"(, "network": "{}")", random.pick({"roce", "efa", "tcp"}));
  return members;
}

std::string random_flaws(Random& random) {
  std::string members;
  if (random.chance(0.3)) members += fmt::format(R"(, "slow_gpus": {{"{}": 0.6}})", random.integer(0, 2));
  if (random.chance(0.2)) members += R"(, "degraded_links": {"nic0": 0.5})";
  return members;
}

std::string random_dense_model(Random& random) {
  const int hidden = random.pick({1536, 3072, 6144});
  std::string members =
      fmt::format(R"("hidden": {}, "ffn_hidden": {}, "heads": 24, "vocab": 32000)", hidden, 3 * hidden);
  members += fmt::format(R"(, "layers": {})", random.integer(4, 8));
  return members + fmt::format(R"(, "tied_embeddings": {})", random.chance(0.3));
}

std::string random_model(Random& random) {
  std::string members = random_dense_model(random);
  if (random.chance(0.3)) {
    members += R"(, "q_lora_rank": 768, "kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64,)"
               R"( "v_head_dim": 128)";
  } else if (random.chance(0.5)) {
    members += R"(, "kv_heads": 4)";
  }
  if (random.chance(0.15)) members += R"(, "mtp_layers": 1)";
  if (random.chance(0.3)) {
    members += fmt::format(
        R"(, "mixers": "{}", "sliding_window": 256, "linear_heads": 24, "linear_value_dim": 64,)"
        R"( "index_heads": 4, "index_head_dim": 64, "index_top_k": 128)",
        random.pick({"sliding attention", "delta*2 attention", "mamba2 none chunked", "sparse sparse-shared"}));
  }
  if (random.chance(0.4)) return members;
  members += fmt::format(R"(, "experts": 12, "expert_ffn_hidden": 1536, "top_k": {})", random.pick({2, 4}));
  members += fmt::format(R"(, "shared_experts": {})", random.integer(0, 1));
  members += random.pick({"", R"(, "dense_layers": 1)", R"(, "feed_forwards": "dense experts experts")"});
  return members + (random.chance(0.3) ? R"(, "node_limit": 2)" : "");
}

// Layers fall into chunks at random, so that some chunks are long and some are empty.
std::string random_split(Random& random, int layers, int slots) {
  std::vector<int> split(slots);
  for (int layer = 0; layer < layers; ++layer) ++split[random.integer(0, slots - 1)];
  return fmt::format("{}", fmt::join(split, ","));
}

// Adds keys to a job one at a time, keeping those that hopcast accepts with the rest.
class JobDrawer {
 public:
  JobDrawer(Random& random, const std::string& machine, const std::string& model)
      : random_(random), scenario_(scenario(machine, model, R"("seq_len": 384, "global_batch": 1)")) {
    // Every layout of this batch has enough micro-batches for any schedule.
    try_key("global_batch", std::to_string(2 * scenario_.cluster.gpu_count()));
  }

  bool try_key(const std::string& key, const std::string& value) {
    try {
      planner::Scenario other = make_scenario(scenario_, scenario_.job_file.with_text(key, value, "--" + key));
      check_job(other, other.job);
      scenario_ = std::move(other);
      return true;
    } catch (const input::Error&) {
      return false;
    }
  }

  void draw(const std::string& key, double chance = 1) {
    const std::vector<std::string>& values = values_.at(key);
    if (random_.chance(chance)) try_key(key, values[random_.integer(0, static_cast<int>(values.size()) - 1)]);
  }

  void draw_the_rest(double chance) {
    for (const traces::Key& key : traces::job_keys()) {
      if (!scenario_.job_file.has(key.name)) draw(std::string(key.name), chance);
    }
  }

  const planner::Scenario& drawn() const { return scenario_; }

 private:
  static planner::Scenario make_scenario(const planner::Scenario& like, const input::Object& job) {
    return planner::make_scenario(like.cluster, like.profile, like.model, job);
  }

  Random& random_;
  planner::Scenario scenario_;
  std::map<std::string, std::vector<std::string>> values_ = job_values();
};

RandomScenario with_prediction(const planner::Scenario& drawn, int seed, const std::string& machine,
                               const std::string& model) {
  const std::string description = fmt::format("seed {}: simulate --cluster '{{{}}}' --model '{{{}}}' --job '{}'", seed,
                                              machine, model, drawn.job_file.dump());
  try {
    return {drawn, predict(drawn, {drawn.cluster, drawn.profile}, drawn.job, planner::Fidelity::folded, false),
            description};
  } catch (const planner::Unrunnable&) {
    throw;
  } catch (const std::exception& error) {
    throw std::runtime_error(fmt::format("{}\n{}", description, error.what()));
  }
}

void draw_layout(JobDrawer& job, Random& random) {
  job.draw("phase", 0.4);
  job.draw("pp", 0.8);
  job.draw("tp", 0.5);
  job.draw("cp", 0.3);
  for (int attempt = 0; attempt < 4 && job.drawn().job.ep == 1; ++attempt) job.draw("ep");
  job.draw("moe_backend");
  job.draw("virtual_stages", 0.4);
  for (const char* key : {"framework", "schedule", "zero", "recompute", "precision", "overlap_ep", "seq_len"})
    job.draw(key, 0.5);
  const planner::Scenario& drawn = job.drawn();
  if (random.chance(0.4))
    job.try_key("layer_split", random_split(random, drawn.model.layers + drawn.model.mtp_layers, drawn.job.slots()));
}

}  // namespace

RandomScenario random_scenario(int seed) {
  Random random(seed);
  while (true) {
    std::string machine = random_cluster(random);
    machine += random_flaws(random);
    const std::string model = random_model(random);
    JobDrawer job(random, machine, model);
    draw_layout(job, random);
    if (!job.drawn().cluster.flaws().gpu_speeds.empty()) job.draw("rebalance_interval", 0.5);
    job.draw_the_rest(0.1);
    try {
      return with_prediction(job.drawn(), seed, machine, model);
    } catch (const planner::Unrunnable&) {
      // The machine lacks what the back end needs, so another is drawn.
    }
  }
}

RandomScenario random_plain_scenario(int seed) {
  Random random(seed);
  const std::string machine = random_cluster(random);
  const std::string model = random_dense_model(random);
  JobDrawer job(random, machine, model);
  job.try_key("seq_len", "1536");
  for (const char* key :
       {"tp", "pp", "virtual_stages", "sequence_parallel", "recompute", "framework", "overlap_gradients", "overlap_tp"})
    job.draw(key);
  job.try_key("zero", std::to_string(random.integer(0, 1)));
  return with_prediction(job.drawn(), seed, machine, model);
}

int seed_count(int usual) {
  const char* depth = std::getenv("HOPCAST_TEST_DEPTH");
  return depth == nullptr ? usual : usual * std::max(1, std::stoi(depth));
}

}  // namespace hopcast::testing
