// The kernels of an MoE layer on each rank, in their order, and the exchanges between them.
#pragma once

#include "hopcast/planner/moe/exchange_driver.hpp"

namespace hopcast::planner {

using RankTimes = std::vector<sim::Duration>;  // by member of a group

// Tokens that go out, are computed and come back together: a micro-batch, or a wave.
struct Slice {
  RankTimes route;  // these two are empty in a wave that is not the first
  RankTimes pack;
  RankTimes experts;
  RankTimes gather;
  RankTimes sum;  // empty in a wave that is not the last
  traces::ByPhase<ExchangePhase> consignments;
};

// Every rank packs all its slices, then computes each as it arrives, and then sums each as it returns.
struct LayerPlan {
  std::vector<Slice> slices;
  RankTimes lead;             // other work, which is no part of the layer
  RankTimes shared;           // the shared experts
  bool hides_shared = false;  // beside dispatch, rather than after it
  bool by_copies = false;
};

struct PlanOutcome {
  sim::Duration end;
  traces::ByPhase<Carried> carried;
};

// The whole layer, or else one phase of its first slice from the start of the packing.
PlanOutcome run_plan(const LayerPlan& plan, const std::deque<cost_models::ExpertGroup>& groups,
                     const traces::ExchangeSpec& exchange, std::optional<traces::Phase> only = {});

}  // namespace hopcast::planner
