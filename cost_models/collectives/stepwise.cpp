#include "hopcast/cost_models/collectives/stepwise.hpp"

#include <algorithm>
#include <utility>

namespace hopcast::cost_models {

// Owns itself until its last chunk arrives, so that the millions of callbacks can hold a plain pointer.
struct StepwiseCollective::Run {
  struct Progress {
    std::int64_t sent = 0;
    std::int64_t offered = 0;  // to the next links
    std::int64_t arrived = 0;
    bool busy = false;
  };

  const StepwiseCollective& plan;
  sim::Callback done;
  std::vector<Progress> progress;
  std::size_t unfinished = 0;
  std::unique_ptr<Run> self;

  void try_to_send(int index) {
    const Link& link = plan.links_[index];
    Progress& mine = progress[index];
    const auto has_brought_it = [&](int input) { return progress[input].offered + plan.lag_ > mine.sent; };
    if (mine.busy || mine.sent == plan.steps_ || !std::ranges::all_of(plan.inputs_[link.from], has_brought_it)) return;
    mine.busy = true;
    plan.engine_.set_timer(link.sync, [this, index] {
      plan.engine_.start(plan.links_[index].demand, plan.links_[index].chunk, [this, index] { leave(index); });
      if (plan.links_[index].cuts_through)
        plan.engine_.set_timer(plan.links_[index].delay, [this, index] { offer(index); });
    });
  }

  void leave(int index) {
    ++progress[index].sent;
    progress[index].busy = false;
    plan.engine_.set_timer(plan.links_[index].delay, [this, index] { arrive(index); });
    try_to_send(index);
  }

  void offer(int index) {
    ++progress[index].offered;
    for (const int output : plan.outputs_[plan.links_[index].to]) try_to_send(output);
  }

  void arrive(int index) {
    if (++progress[index].arrived == plan.steps_) --unfinished;
    if (!plan.links_[index].cuts_through) offer(index);
    if (unfinished > 0) return;
    const std::unique_ptr<Run> owner = std::move(self);
    done();
  }
};

StepwiseCollective::StepwiseCollective(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing,
                                       sim::Engine& engine, ResourceMap& resources)
    : engine_(engine),
      steps_(static_cast<std::int64_t>(timing.steps)),
      lag_(graph.ring_steps > 0 ? 1 : 0),
      inputs_(graph.junctions),
      outputs_(graph.junctions) {
  for (const Connection& connection : graph.connections) {
    const StepCosts costs = step_costs(platform, timing.generation, connection.conduit.transport, timing.choice);
    sim::Demand demand = demand_of(connection.conduit.path);
    demand.weight = timing.choice.channels / graph.lanes;
    const double bytes = timing.volume.count() * connection.share;
    const Stage& stage = graph.stages[connection.stage];
    if (bytes > 0) demand.cap = bytes / least_seconds(platform, graph, timing, stage);
    const sim::Duration delay =
        costs.delay + connection.conduit.path.latency + window_delay(platform, graph, timing, stage);
    outputs_[connection.from].push_back(links_.size());
    inputs_[connection.to].push_back(links_.size());
    links_.push_back({connection.from, connection.to, resources.add_demand(std::move(demand)), bytes / timing.steps,
                      costs.sync, delay, costs.cuts_through});
  }
}

void StepwiseCollective::run(sim::Callback done) const {
  auto owner =
      std::make_unique<Run>(Run{*this, std::move(done), std::vector<Run::Progress>(links_.size()), links_.size()});
  Run& started = *owner;
  started.self = std::move(owner);
  for (int index = 0; index < static_cast<int>(links_.size()); ++index) started.try_to_send(index);
}

}  // namespace hopcast::cost_models
