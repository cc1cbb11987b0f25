#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "hopcast/cost_models/collectives/mapped_kernels.hpp"
#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"
#include "hopcast/cost_models/experts/expert_group.hpp"
#include "hopcast/cost_models/lockstep.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::cost_models {
class StepwiseExchange;
}  // namespace hopcast::cost_models

namespace hopcast::planner {

// An operation in a group, apart from who issues it: its communicator is zero.
using Exchange = std::variant<traces::Collective, traces::Send, traces::ExpertExchange, traces::HostTransfer>;

struct CommunicatorUse {
  int communicator = 0;
  Exchange exchange;
};

std::optional<CommunicatorUse> use_of(const traces::Op& op);

// The job's expert back end needs something that the machine lacks.
struct Unrunnable : input::Error {
  using input::Error::Error;
};

struct Price {
  const cost_models::AlgorithmGraph* wiring = nullptr;  // one without connections is a flow, and has no steps
  cost_models::Timing timing;
  std::string_view op;   // "all_gather", "dispatch"
  std::string_view way;  // "ring", "deepep"
  sim::Bytes size;
  sim::Bytes sent;  // by the mean member; for a collective, as nccl-tests' busbw counts it
  std::string limit;
  bool is_one_way = false;  // a send, in which only one of the two members is busy
  cost_models::Waits waits;
  sim::Duration job_delay;  // what those add to the latency and the whole time of `timing`
  // By kind of link: the bytes that loading links alike has added to its wiring.
  std::map<std::string_view, sim::Bytes> never_sent = {};
};

// One group of a communicator on the machine. Refers to `platform`, which must outlive it. Safe to share between
// threads.
class PricedGroup {
 public:
  PricedGroup(const cost_models::Platform& platform, std::span<const traces::Rank> members)
      : platform_(platform), members_(members.begin(), members.end()) {}
  // Its all-reduces are those that a serving engine would pick, with NCCL's where the engine has none.
  PricedGroup(const cost_models::Platform& platform, std::span<const traces::Rank> members,
              cost_models::ServingEngine engine)
      : platform_(platform), members_(members.begin(), members.end()), engine_(engine) {}
  // Its large graphs have no connections, so they cannot be run chunk by chunk.
  struct AsSteadyFlows {};
  PricedGroup(const cost_models::Platform& platform, std::span<const traces::Rank> members, AsSteadyFlows /*tag*/)
      : platform_(platform), members_(members.begin(), members.end()), needs_connections_(false) {}
  PricedGroup(const PricedGroup&) = delete;

  // Remembered, so every trace must have the same model and input, and its routing must outlive this.
  const Price& price(const Exchange& exchange, const traces::Trace& trace);
  // An exchange that has been priced, chunk by chunk. The all-gather back end is a collective, and has none.
  std::shared_ptr<const cost_models::StepwiseExchange> stepwise(const traces::ExpertExchange& exchange,
                                                                const traces::Trace& trace, sim::Engine& engine,
                                                                cost_models::ResourceMap& resources) const;
  // The collective that the all-gather back end runs for an exchange.
  traces::Collective as_collective(const traces::ExpertExchange& exchange, const traces::Trace& trace) const;

  std::span<const traces::Rank> members() const { return members_; }

 private:
  Price over_nccl(traces::CollectiveOp op, sim::Bytes size, traces::Pattern pattern, bool one_way);
  Price of_experts(const traces::ExpertExchange& exchange, const traces::Trace& trace);
  Price of_flow(const cost_models::AggregateFlow& flow, bool loads_links_alike = false);

  const cost_models::Platform& platform_;
  std::vector<traces::Rank> members_;
  std::optional<cost_models::ServingEngine> engine_;
  bool needs_connections_ = true;
  cost_models::CommunicatorLayout comm_;
  std::unique_ptr<const cost_models::Tuner> tuner_;
  std::optional<cost_models::ExpertGroup> experts_;
  std::deque<cost_models::AlgorithmGraph> graphs_;
  std::map<std::tuple<cost_models::Algorithm, traces::CollectiveOp, bool>, const cost_models::AlgorithmGraph*>
      graph_of_;
  std::map<std::tuple<Exchange, traces::ExchangeSpec, const traces::RoutingSpec*, bool>, Price> prices_;
  std::mutex mutex_;
};

// The share of a GPU's SMs that a communication kernel takes. It leaves compute at least a tenth.
double sm_share(const topology::Gpu& gpu, const cost_models::Choice& choice);

}  // namespace hopcast::planner
