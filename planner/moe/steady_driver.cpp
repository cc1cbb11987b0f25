#include <algorithm>

#include "hopcast/planner/moe/exchange_driver.hpp"
#include "hopcast/planner/replay/priced_group.hpp"

namespace hopcast::planner {
namespace {

using sim::TaskId;

// The flows of a phase flow one after another, each once every rank is ready for it.
class SteadyDriver : public ExchangeDriver {
 public:
  explicit SteadyDriver(const DriverContext& context)
      : context_(context), resources_(context.groups[0].machine(), context.engine) {}

  double start_share(const ExchangePhase& exchange_phase) const override { return exchange_phase.haul.start_share; }

  std::vector<TaskId> carry(const ExchangePhase& exchange_phase, const std::vector<Packing>& packings) override {
    sim::TaskGraph& graph = context_.graph;
    const cost_models::AggregateFlow& flow = exchange_phase.haul;
    const traces::Phase phase = exchange_phase.shipment.phase;
    const bool shakes_hands = phase == traces::kDispatch && exchange_phase.opens_batch;
    const sim::DemandId hold = hold_of(flow.sms);
    const sim::Duration setup = flow.setup + (shakes_hands ? flow.handshake : sim::Duration());
    const TaskId transfer =
        graph.add(graph.define({"exchange", setup, resources_.add_demand(demand_of(flow)), 1, hold}));
    const TaskId arrival = graph.add(graph.define({.name = "arrival", .latency = flow.delay, .hold = hold}));
    for (const Packing& packing : packings) {
      graph.depend(transfer, packing.started);
      graph.depend(arrival, packing.ended);
    }
    if (!runs_[phase].empty()) graph.depend(transfer, runs_[phase].back().transfer);
    if (context_.exchange.backend == traces::Backend::aggregated && context_.exchange.phase_lock &&
        phase == traces::kCombine) {
      for (const Run& dispatch : runs_[traces::kDispatch]) graph.depend(transfer, dispatch.arrival);
    }
    graph.depend(arrival, transfer);
    graph.release(transfer);
    graph.release(arrival);
    runs_[phase].push_back({&exchange_phase, packings, transfer, arrival, setup});
    std::vector<TaskId> arrivals(packings.size(), arrival);
    return arrivals;
  }

  // A rank's tokens arrive in the order in which they became ready, at an even rate.
  traces::ByPhase<Carried> carried(const sim::Timeline& timeline) override {
    traces::ByPhase<Carried> result;
    for (const traces::Phase phase : {traces::kDispatch, traces::kCombine}) {
      for (const Run& run : runs_[phase]) {
        const cost_models::ExchangeRequest& request = run.exchange_phase->shipment;
        result[phase].tally.add(run.exchange_phase->haul.tally);
        const sim::Duration first = timeline.spans[run.transfer].start + run.setup + run.exchange_phase->haul.delay;
        for (std::size_t rank = 0; rank < run.packings.size(); ++rank) {
          const Packing& packing = run.packings[rank];
          const sim::Duration ready = timeline.end_of(packing.ended);
          const double of_first = (first - (ready - packing.length)).seconds();
          const double of_last = (timeline.end_of(run.arrival) - ready).seconds();
          const double weight = phase == traces::kDispatch ? 1 : request.to_rank[rank % request.to_rank.size()];
          result[phase].latencies.push_back({std::min(of_first, of_last), std::max(of_first, of_last), weight});
        }
      }
    }
    return result;
  }

 private:
  struct Run {
    const ExchangePhase* exchange_phase = nullptr;
    std::vector<Packing> packings;
    TaskId transfer = 0;
    TaskId arrival = 0;
    sim::Duration setup;
  };

  sim::DemandId hold_of(int sms) const {
    if (sms == 0) return sim::kNone;
    const cost_models::ExpertGroup& group = context_.groups[0];
    const double share = sm_share(group.platform().cluster().gpu(group.rank(0)), {.channels = sms});
    sim::Demand hold = {.cap = 1, .priority = 1};
    for (const sim::ResourceId resource : context_.sms) hold.uses.push_back({resource, share});
    return context_.engine.add_demand(std::move(hold));
  }

  const DriverContext& context_;
  cost_models::ResourceMap resources_;
  traces::ByPhase<std::vector<Run>> runs_;
};

}  // namespace

std::unique_ptr<ExchangeDriver> steady_driver(const DriverContext& context) {
  return std::make_unique<SteadyDriver>(context);
}

}  // namespace hopcast::planner
