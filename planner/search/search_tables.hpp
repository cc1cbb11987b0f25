// What searches of one scenario have worked out, so that the next need not do so again.
#pragma once

#include "hopcast/planner/part_sizes.hpp"
#include "hopcast/planner/search/floor.hpp"
#include "hopcast/planner/search/layer_job.hpp"
#include "hopcast/planner/search/limits.hpp"
#include "hopcast/planner/search/search.hpp"

namespace hopcast::planner {

// Refers to the platform. Safe to share between threads.
class SearchTables {
 public:
  SearchTables(const Scenario& given, const cost_models::Platform& platform);

  const Scenario& scenario() const { return scenario_; }
  PriceBook& book() { return book_; }
  const RoutingToFit& routing_to_fit() const { return routing_; }
  Floors& floors() { return floors_; }

  // These two are under the routing that a plan must fit.
  bool fits(const traces::Job& job);
  Memory memory_of(const traces::Job& job);

 private:
  const PartSizes& sizes_for(const traces::Job& sized);

  Scenario scenario_;
  RoutingToFit routing_;
  PriceBook book_;
  Floors floors_;
  MemoByLayers<PartSizes> with_both_ends_;  // of the model in one stage
  MemoByLayers<PartSizes> with_one_end_;
  Memo<Pipeline, PartsBySlot> parts_;  // which also depend on fine-tuning, but no search varies that
};

SearchResult search(SearchTables& tables, const SearchOptions& options);

}  // namespace hopcast::planner
