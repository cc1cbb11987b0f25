#include "hopcast/planner/search/search_tables.hpp"

namespace hopcast::planner {

SearchTables::SearchTables(const Scenario& given, const cost_models::Platform& platform)
    : scenario_(with_edits_stated(given)), routing_(scenario_), book_(platform), floors_(scenario_.model, book_) {}

bool SearchTables::fits(const traces::Job& job) {
  const traces::Job sized = routing_.applied_to(job);
  const PartsBySlot& parts = parts_.get(pipeline_of(job), [&] { return parts_by_slot(scenario_.model, job); });
  return fits_in_memory(scenario_.model, sized, scenario_.profile, scenario_.cluster, sizes_for(sized), parts);
}

Memory SearchTables::memory_of(const traces::Job& job) {
  const traces::Job sized = routing_.applied_to(job);
  return estimate_memory(scenario_.model, sized, scenario_.profile, scenario_.cluster, sizes_for(sized));
}

const PartSizes& SearchTables::sizes_for(const traces::Job& sized) {
  // Tied embeddings are held once only if one stage has both ends of the model.
  const bool holds_table_once = scenario_.model.tied_embeddings && sized.has_both_ends();
  MemoByLayers<PartSizes>& known = holds_table_once ? with_both_ends_ : with_one_end_;
  return known.get(job_of_layers(sized), [&] { return part_sizes(scenario_.model, sized); });
}

}  // namespace hopcast::planner
