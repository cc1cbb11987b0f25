#include "hopcast/planner/replay/incidents.hpp"

#include "hopcast/planner/replay/folded_run.hpp"

namespace hopcast::planner {
namespace {

void set_timers(const topology::SpeedChanges& changes, const Folding& folding, const cost_models::Machine& machine,
                sim::Engine& engine, TaskFactory& factory) {
  for (const auto& [rank, own] : changes.gpus) {
    const int id = folding.class_of_rank.at(rank);
    for (const topology::SpeedChange& change : own)
      engine.set_timer(change.time, [&factory, id, speed = change.speed] { factory.set_gpu_speed(id, speed); });
  }
  for (const auto& [wire, own] : changes.wires) {
    const sim::ResourceId link = factory.add_link(wire);
    for (const topology::SpeedChange& change : own) {
      const double capacity = machine.capacity(wire) * change.speed;
      engine.set_timer(change.time, [&engine, link, capacity] { engine.set_capacity(link, capacity); });
    }
  }
}

}  // namespace

Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
              const topology::SpeedChanges& changes, const Observer* observer) {
  KeptApart apart;
  for (const auto& [rank, own] : changes.gpus) apart.ranks.insert(rank);
  for (const auto& [wire, own] : changes.wires) apart.wires.insert(wire);
  PriceBook book(platform);
  const Folding folding = checked_fold(trace, book, fidelity, apart);
  return run_folded(trace, platform, folding, fidelity, {}, observer, [&](sim::Engine& engine, TaskFactory& factory) {
    set_timers(changes, folding, platform.machine(), engine, factory);
  });
}

}  // namespace hopcast::planner
