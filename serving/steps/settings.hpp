// A pool's limits and switches, with the engine's defaults for its GPUs filled in.
#pragma once

#include <optional>

#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/topology/cluster.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::serving {

struct Settings {
  int max_batch = 0;  // requests on one attention-DP rank, over all its micro-batches
  int max_micro_batch = 0;
  int max_batch_tokens = 0;
  int max_graph_batch = 0;
  double memory_fraction = 0;
  bool chunked_prefill = true;
  bool overlaps = true;
  int block_tokens = 1;
  // Empty where every rank has every token already, and the all-reduce of TP sums the experts.
  std::optional<traces::Backend> moe_backend;

  // The back end, if it takes tokens only to their experts' ranks or is priced as one that does.
  std::optional<traces::Backend> exchange() const {
    return moe_backend == traces::Backend::all_gather ? std::nullopt : moe_backend;
  }
};

// For an instance that begins at `first`. An engine that does not cut prompts refuses one that is longer than its token
// budget, so a default budget is raised to hold `longest_prompt` beside a full batch of decodes.
Settings settle(const Deployment& deployment, const Pool& pool, const traces::Model& model,
                const topology::Cluster& cluster, topology::Rank first, int longest_prompt);

}  // namespace hopcast::serving
