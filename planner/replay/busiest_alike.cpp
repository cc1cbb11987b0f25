#include "hopcast/planner/replay/busiest_alike.hpp"

#include <algorithm>
#include <tuple>

namespace hopcast::planner {

std::map<std::string_view, sim::Bytes> raise_to_busiest_alike(std::vector<sim::Use>& loads,
                                                              const cost_models::Machine& machine) {
  const topology::Cluster& cluster = machine.cluster();
  std::map<std::tuple<std::string_view, topology::WireEnds, double>, std::vector<sim::Use*>> by_job;
  for (sim::Use& load : loads) {
    const bool is_wire = load.resource < cluster.wire_count();
    const topology::WireEnds ends = is_wire ? cluster.ends(load.resource) : topology::WireEnds();
    by_job[{machine.kind(load.resource), ends, machine.capacity(load.resource)}].push_back(&load);
  }
  std::map<std::string_view, sim::Bytes> added;
  for (const auto& [job, alike] : by_job) {
    const double most = std::ranges::max(alike, {}, &sim::Use::per_unit)->per_unit;
    for (sim::Use* load : alike) {
      added[machine.kind(load->resource)] += sim::Bytes(most - load->per_unit);
      load->per_unit = most;
    }
  }
  return added;
}

bool has_links_alike(const topology::Cluster& cluster) {
  return cluster.flaws().links == 0 && cluster.spec().fabric.routing != topology::Routing::ecmp &&
         cluster.spec().groups.size() == 1;
}

}  // namespace hopcast::planner
