// Traffic that starts and ends together, as one steady flow: a phase of an expert exchange, or copies with the host.
#pragma once

#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "hopcast/cost_models/links/paths.hpp"

namespace hopcast::cost_models {

// What an exchange has moved.
struct Tally {
  std::vector<Load> loads;                // in bytes, all told; a resource may be listed more than once
  std::map<sim::Bytes, double> messages;  // how many of each size

  void add(const Tally& other);
};

struct AggregateFlow {
  sim::Duration handshake;   // in which the ranks tell each other their counts, once for a batch
  sim::Duration setup;       // before the first byte
  double least_seconds = 0;  // of the flow, however fast its links are
  std::string_view held_by;  // what sets that
  sim::Duration delay;       // after the flow, while the next flow may already be flowing
  double start_share = 1;    // of the kernel that packs the tokens, after which it begins
  int sms = 0;
  Tally tally;

  // Takes on the flow of another group that runs at the same time.
  void join(const AggregateFlow& other);
};

// One unit of it is the whole flow.
sim::Demand demand_of(const AggregateFlow& flow);

struct FlowTime {
  sim::Duration flowing;
  sim::Duration alone;  // without the handshake
  std::string limit;    // a kind of link, "latency" or what the flow is held by
};

// With the links to itself.
FlowTime time_flow(const Machine& machine, const AggregateFlow& flow);

// Every sender gives a destination the same number of bytes, so the paths to one destination are summed once, and
// any routing is a weighted sum over the destinations.
class DestinationPaths {
 public:
  // Destinations are filled one after another, from zero.
  void begin_destination() { ends_.push_back(entries_.size()); }
  void add(const Path& path, double times = 1);

  // With so many bytes for each destination, on links that give only `share` of their usual rate.
  std::vector<Load> loads(std::span<const double> bytes, double share = 1) const;
  sim::Duration latency() const { return latency_; }  // of the longest path

 private:
  std::unordered_map<ResourceId, std::uint32_t> index_of_;
  std::vector<ResourceId> resources_;
  std::vector<std::size_t> last_entry_;  // by index, and one past it
  std::vector<Load> entries_;            // whose resource is an index
  std::vector<std::size_t> ends_;
  sim::Duration latency_;
};

}  // namespace hopcast::cost_models
