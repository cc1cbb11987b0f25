// Runs an exchange on the engine, as steady flows or copy by copy.
#pragma once

#include <deque>
#include <memory>

#include "hopcast/cost_models/experts/back_ends.hpp"
#include "hopcast/sim/task_graph.hpp"

namespace hopcast::planner {

// One phase of one part of the layer.
struct ExchangePhase {
  cost_models::ExchangeRequest shipment;  // its `packing` is that of the slowest rank
  cost_models::AggregateFlow haul;        // of all the groups
  bool opens_batch = true;
};

// A rank's kernel that makes its tokens ready.
struct Packing {
  sim::TaskId started = sim::kNone;  // ends when the driver may begin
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
struct DriverContext {
  const std::deque<cost_models::ExpertGroup>& groups;
  const traces::ExchangeSpec& exchange;
  sim::Engine& engine;
  sim::TaskGraph& graph;
  std::vector<sim::ResourceId> sms;  // by rank, each of capacity 1
};

class ExchangeDriver {
 public:
  virtual ~ExchangeDriver() = default;

  // How much of the packing must be done before it begins.
  virtual double start_share(const ExchangePhase& exchange_phase) const = 0;
  // By rank, the task at whose end all its tokens are there. Every dispatch is added before any combine.
  virtual std::vector<sim::TaskId> carry(const ExchangePhase& exchange_phase, const std::vector<Packing>& packings) = 0;
  virtual traces::ByPhase<Carried> carried(const sim::Timeline& timeline) = 0;
};

// Both refer to `context` and to each exchange phase.
std::unique_ptr<ExchangeDriver> steady_driver(const DriverContext& context);
std::unique_ptr<ExchangeDriver> copy_driver(const DriverContext& context);

}  // namespace hopcast::planner
