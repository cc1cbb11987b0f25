#include "hopcast/planner/moe/layer_plan.hpp"

namespace hopcast::planner {
namespace {

// A compute stream on every rank, to which the same steps are added in turn.
class ComputeStreams {
 public:
  ComputeStreams(DriverContext& context, int ranks) : graph_(context.graph), awaited_(ranks, sim::kNone) {
    for (int rank = 0; rank < ranks; ++rank) {
      context.sms.push_back(context.engine.add_resource(1));
      demands_.push_back(context.engine.add_demand({.uses = {{context.sms.back()}}}));
      graph_.add_stream("rank " + std::to_string(rank));
    }
  }

  void await(std::vector<sim::TaskId> tasks) { awaited_ = std::move(tasks); }

  void run(const RankTimes& times) {
    for (std::size_t rank = 0; rank < demands_.size() && !times.empty(); ++rank) add(rank, times[rank % times.size()]);
  }

  // Returns the arrivals.
  std::vector<sim::TaskId> pack(const RankTimes& times, const ExchangePhase& exchange_phase, ExchangeDriver& driver) {
    const double share = driver.start_share(exchange_phase);
    for (std::size_t rank = 0; rank < demands_.size() && !times.empty(); ++rank) {
      const sim::Duration length = times[rank % times.size()];
      packings_.resize(demands_.size());
      packings_[rank] = {add(rank, length * share), add(rank, length * (1 - share)), length};
    }
    return driver.carry(exchange_phase, packings_);
  }

 private:
  sim::TaskId add(std::size_t rank, sim::Duration time) {
    const sim::TaskId task = graph_.add(graph_.define(
        {.name = "compute", .demand = time > sim::Duration() ? demands_[rank] : sim::kNone, .amount = time.seconds()}));
    graph_.depend(task, std::exchange(awaited_[rank], sim::kNone));
    graph_.enqueue(task, rank);
    graph_.release(task);
    return task;
  }

  sim::TaskGraph& graph_;
  std::vector<sim::DemandId> demands_;
  std::vector<sim::TaskId> awaited_;
  std::vector<Packing> packings_;  // the last, which later waves share
};

void issue_layer(const LayerPlan& plan, ComputeStreams& streams, ExchangeDriver& driver) {
  std::vector<std::vector<sim::TaskId>> arrivals;
  for (const Slice& slice : plan.slices) {
    streams.run(slice.route);
    arrivals.push_back(streams.pack(slice.pack, slice.consignments[traces::kDispatch], driver));
  }
  streams.run(plan.lead);
  if (!plan.hides_shared) streams.await(arrivals[0]);
  streams.run(plan.shared);
  for (std::size_t index = 0; index < plan.slices.size(); ++index) {
    const Slice& slice = plan.slices[index];
    streams.await(arrivals[index]);
    streams.run(slice.experts);
    arrivals[index] = streams.pack(slice.gather, slice.consignments[traces::kCombine], driver);
  }
  for (std::size_t index = 0; index < plan.slices.size(); ++index) {
    streams.await(arrivals[index]);
    streams.run(plan.slices[index].sum.empty() ? RankTimes(1) : plan.slices[index].sum);
  }
}

}  // namespace

PlanOutcome run_plan(const LayerPlan& plan, const std::deque<cost_models::ExpertGroup>& groups,
                     const traces::ExchangeSpec& exchange, std::optional<traces::Phase> only) {
  sim::Engine engine;
  sim::TaskGraph graph(engine);
  DriverContext context = {groups, exchange, engine, graph};
  ComputeStreams streams(context, static_cast<int>(groups.size()) * groups[0].size());
  const std::unique_ptr<ExchangeDriver> driver = plan.by_copies ? copy_driver(context) : steady_driver(context);
  const Slice& first = plan.slices[0];
  if (only) streams.pack(*only == traces::kDispatch ? first.pack : first.gather, first.consignments[*only], *driver);
  if (!only) issue_layer(plan, streams, *driver);
  const sim::Timeline timeline = graph.run();
  return {timeline.end(), driver->carried(timeline)};
}

}  // namespace hopcast::planner
