// The least time that each part of a model takes of one micro-batch, whichever stage holds it.
#pragma once

#include <vector>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::planner {

// In seconds. Serving has only `both`.
struct PassTimes {
  double forward = 0;  // these two are of the GPU, when the pass runs alone
  double backward = 0;
  double both = 0;  // whether or not they are paired with another micro-batch's
  double host = 0;

  void add(const PassTimes& other, double times = 1);
};

struct PartTimes {
  std::vector<PassTimes> layers;  // by variant of layer_parts(model)
  PassTimes first;                // the embedding
  PassTimes last;                 // the loss, and any heads that predict further tokens
};

// On the links of that rank, with its GPU at `speed` of what it is. The job recomputes all of its layers alike.
// Throws Unrunnable as a replay would.
PartTimes time_parts(const traces::Model& model, const traces::Job& job, PriceBook& book, traces::Rank rank,
                     double speed);

bool has_usual_order(const traces::Job& job);

}  // namespace hopcast::planner
