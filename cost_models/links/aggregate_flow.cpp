#include "hopcast/cost_models/links/aggregate_flow.hpp"

#include <algorithm>

namespace hopcast::cost_models {

void Tally::add(const Tally& other) {
  loads.insert(loads.end(), other.loads.begin(), other.loads.end());
  for (const auto& [size, count] : other.messages) messages[size] += count;
}

void AggregateFlow::join(const AggregateFlow& other) {
  setup = std::max(setup, other.setup);
  delay = std::max(delay, other.delay);
  least_seconds = std::max(least_seconds, other.least_seconds);
  tally.add(other.tally);
}

sim::Demand demand_of(const AggregateFlow& flow) {
  constexpr double kInstant = 1e-12;
  sim::Demand demand = demand_of(Path{.loads = flow.tally.loads, .cap = 1 / std::max(flow.least_seconds, kInstant)});
  // Flows that meet share a link by bytes, whatever their sizes.
  double most = 1;
  for (const sim::Use& use : demand.uses) most = std::max(most, use.per_unit);
  demand.weight = 1 / most;
  return demand;
}

FlowTime time_flow(const Machine& machine, const AggregateFlow& flow) {
  double seconds = flow.least_seconds;
  std::string_view limit = flow.held_by;
  for (const sim::Use& use : demand_of(flow).uses) {
    const double busy = use.per_unit / machine.capacity(use.resource);
    if (busy <= seconds) continue;
    seconds = busy;
    limit = machine.kind(use.resource);
  }
  const sim::Duration flowing = sim::seconds(seconds);
  const sim::Duration fixed = flow.setup + flow.delay;
  return {flowing, fixed + flowing, std::string(fixed > flowing ? kLatencyLimit : limit)};
}

void DestinationPaths::add(const Path& path, double times) {
  latency_ = std::max(latency_, path.latency);
  const std::size_t begin = ends_.size() > 1 ? ends_.end()[-2] : 0;
  for (const Load& load : path.loads) {
    const auto [known, is_new] = index_of_.try_emplace(load.resource, resources_.size());
    if (is_new) {
      resources_.push_back(load.resource);
      last_entry_.push_back(0);
    }
    std::size_t& last = last_entry_[known->second];
    if (last <= begin) {
      entries_.push_back({known->second, 0, 0});
      ends_.back() = last = entries_.size();
    }
    entries_[last - 1].per_byte += load.per_byte * times;
    entries_[last - 1].payload += load.payload * times;
  }
}

std::vector<Load> DestinationPaths::loads(std::span<const double> bytes, double share) const {
  std::vector<Load> sums;
  sums.reserve(resources_.size());
  for (const ResourceId resource : resources_) sums.push_back({resource, 0, 0});
  for (std::size_t destination = 0, entry = 0; destination < ends_.size(); ++destination) {
    for (; entry < ends_[destination]; ++entry) {
      sums[entries_[entry].resource].per_byte += entries_[entry].per_byte * bytes[destination] / share;
      sums[entries_[entry].resource].payload += entries_[entry].payload * bytes[destination];
    }
  }
  std::erase_if(sums, [](const Load& load) { return load.per_byte == 0; });
  return sums;
}

}  // namespace hopcast::cost_models
