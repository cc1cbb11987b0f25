// A step time that a job cannot beat, from one layer of each type and the shape of its schedule. It needs no trace of
// the step, so it can be had for every candidate.
#pragma once

#include <memory>

#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/planner/search/bound.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::planner {

// Refers to the model and the book. Safe to share between threads.
class Floors {
 public:
  Floors(const traces::Model& model, PriceBook& book);

  // Both throw Unrunnable as a replay would.
  sim::Duration of(const traces::Job& job);
  // Lower still. Its layers are timed once for all sizes of micro-batch, at one so large that no fixed cost shows.
  sim::Duration rough(const traces::Job& job);

 private:
  class Tables;
  std::shared_ptr<Tables> tables_;
};

}  // namespace hopcast::planner
