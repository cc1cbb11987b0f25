// Runs an exchange on the engine, as steady hauls or copy by copy.
#pragma once

#include <deque>
#include <memory>

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/sim/task_graph.hpp"

namespace hopcast::planner {

// One phase of one part of the layer.
struct Consignment {
  cost_models::Shipment shipment;  // its `packing` is that of the slowest rank
  cost_models::Haul haul;          // of all the groups
  bool opens_batch = true;
};

// A rank's kernel that makes its tokens ready.
struct Packing {
  sim::TaskId started = sim::kNone;  // ends when the carrier may begin
  sim::TaskId ended = sim::kNone;
  sim::Duration length;
};

// Tokens whose latencies are spread evenly between two values, in seconds.
struct LatencyRange {
  double low = 0;
  double high = 0;
  double tokens = 0;
};

struct Carried {
  cost_models::Tally tally;
  std::vector<LatencyRange> latencies;
};

// Ranks are numbered group after group.
struct CarrierContext {
  const std::deque<cost_models::ExpertGroup>& groups;
  const traces::ExchangeSpec& exchange;
  sim::Engine& engine;
  sim::TaskGraph& graph;
  std::vector<sim::ResourceId> sms;  // by rank, each of capacity 1
};

class Carrier {
 public:
  virtual ~Carrier() = default;

  // How much of the packing must be done before it begins.
  virtual double start_share(const Consignment& consignment) const = 0;
  // By rank, the task at whose end all its tokens are there. Every dispatch is added before any combine.
  virtual std::vector<sim::TaskId> carry(const Consignment& consignment, const std::vector<Packing>& packings) = 0;
  virtual traces::ByPhase<Carried> carried(const sim::Timeline& timeline) = 0;
};

// Both refer to `context` and to each consignment.
std::unique_ptr<Carrier> steady_carrier(const CarrierContext& context);
std::unique_ptr<Carrier> copy_carrier(const CarrierContext& context);

}  // namespace hopcast::planner
