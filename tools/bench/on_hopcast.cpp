#include "hopcast/sim/engine.hpp"
#include "hopcast/sim/flow_list.hpp"
#include "hopcast/sim/plain_solver.hpp"
#include "hopcast/tools/bench/workload.hpp"

namespace hopcast::bench {
namespace {

// The links are those from the hosts, to the hosts, from the leaves and to the leaves.
std::vector<double> capacities_of(const Workload& workload) {
  std::vector<double> capacities(std::size_t{4} * kRadix * workload.leaves(), kLinkRate.bytes_per_second());
  return capacities;
}

// As in SimGrid's fat tree, the target picks the spine. As in its CM02 model, shares are inverse to latency.
sim::Demand route(const Workload& workload, int source, int target) {
  const auto link = [&](int kind, int index) {
    return sim::Use{static_cast<sim::ResourceId>(kind * kRadix * workload.leaves() + index)};
  };
  if (source / kRadix == target / kRadix) return {.uses = {link(0, source), link(1, target)}, .weight = 2};
  return {
      .uses = {link(0, source), link(1, target), link(2, source / kRadix * kRadix + target % kRadix), link(3, target)}};
}

sim::Duration latency_of(const sim::Demand& demand) { return kLinkLatency * demand.uses.size(); }

sim::FlowList list_of(const Workload& workload) {
  sim::FlowList list = {capacities_of(workload)};
  list.flows.reserve(workload.flows);
  for (const Transfer& transfer : transfers_of(workload)) {
    sim::Demand demand = route(workload, transfer.source, transfer.target);
    const sim::Duration start = transfer.start + latency_of(demand);
    list.flows.push_back({std::move(demand), transfer.size.count(), start});
  }
  return list;
}

// A send begins when both of its ends have reached its step.
class Ring {
 public:
  Ring(const Workload& workload, std::span<double> finishes)
      : steps_(workload.ring_steps()), chunk_(workload.ring_chunk()), finishes_(finishes) {
    for (const double capacity : capacities_of(workload)) engine_.add_resource(capacity);
    for (int rank = 0; rank < workload.ranks; ++rank) {
      const sim::Demand demand = route(workload, rank, (rank + 1) % workload.ranks);
      senders_.push_back({engine_.add_demand(demand), latency_of(demand)});
    }
  }

  void run() {
    for (int rank = 0; rank < size(); ++rank) send_if_ready(rank);
    engine_.run();
  }

 private:
  struct Sender {
    sim::DemandId demand = sim::kNone;
    sim::Duration latency;
    int begun = 0;
    int done = 0;
  };

  int size() const { return senders_.size(); }
  int before(int rank) const { return (rank == 0 ? size() : rank) - 1; }
  int after(int rank) const { return rank + 1 == size() ? 0 : rank + 1; }

  void send_if_ready(int rank) {
    Sender& sender = senders_[rank];
    const int step = sender.begun;
    if (step == steps_ || sender.done < step || senders_[before(rank)].done < step || senders_[after(rank)].done < step)
      return;
    ++sender.begun;
    engine_.start_after(sender.latency, sender.demand, chunk_.count(), [this, rank] { finish(rank); });
  }

  void finish(int rank) {
    finishes_[senders_[rank].done++ * senders_.size() + rank] = engine_.now().seconds();
    for (const int neighbour : {before(rank), rank, after(rank)}) send_if_ready(neighbour);
  }

  int steps_;
  sim::Bytes chunk_;
  std::span<double> finishes_;
  sim::Engine engine_;
  std::vector<Sender> senders_;
};

void write_seconds(const std::vector<sim::Duration>& times, std::span<double> finishes) {
  for (std::size_t flow = 0; flow < times.size(); ++flow) finishes[flow] = times[flow].seconds();
}

}  // namespace

void run_hopcast(const Workload& workload, double tolerance, std::span<double> finishes) {
  if (workload.pattern == Pattern::ring) return Ring(workload, finishes).run();
  write_seconds(sim::finish_times(list_of(workload), {.tolerance = tolerance}).times, finishes);
}

void run_plain_solver(const Workload& workload, std::span<double> finishes) {
  write_seconds(sim::finish_plainly(list_of(workload)), finishes);
}

}  // namespace hopcast::bench
