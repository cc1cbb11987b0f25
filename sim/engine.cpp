#include "hopcast/sim/engine.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "hopcast/sim/watch.hpp"

namespace hopcast::sim {
namespace {

// Timers and flows share one queue, as its even and odd keys.
std::uint32_t timer_key(std::uint32_t slot) { return 2 * slot; }
std::uint32_t flow_key(FlowId flow) { return 2 * flow + 1; }

}  // namespace

DemandId Engine::add_demand(Demand demand) {
  const DemandId id = sharing_.add_demand(std::move(demand));
  moved_.push_back(0);
  paces_.push_back(1);
  return id;
}

void Engine::set_capacity(ResourceId resource, double capacity) {
  sharing_.set_capacity(resource, capacity);
  flows_changed_ = true;
}

void Engine::set_pace(DemandId demand, double pace) {
  paces_.at(demand) = pace;
  for (FlowId flow = 0; flow < progress_.size(); ++flow) {
    if (sharing_.demand_of(flow) == demand) set_rate(flow, pace * sharing_.rate(flow));
  }
}

std::uint32_t Engine::set_alarm(Duration delay) {
  if (delay < Duration()) throw std::invalid_argument("a timer cannot be set in the past");
  if (free_alarms_.empty()) {
    free_alarms_.push_back(alarms_.size());
    alarms_.emplace_back();
  }
  const std::uint32_t slot = free_alarms_.back();
  free_alarms_.pop_back();
  events_.schedule(timer_key(slot), now_ + delay);
  return slot;
}

void Engine::free_alarm(std::uint32_t slot) {
  ++alarms_[slot].generation;
  free_alarms_.push_back(slot);
}

Timer Engine::set_timer(Duration delay, Callback fire) {
  const std::uint32_t slot = set_alarm(delay);
  alarms_[slot].fire.swap(fire);
  return {slot, alarms_[slot].generation};
}

void Engine::start_after(Duration delay, DemandId demand, double amount, Callback&& done) {
  Alarm& alarm = alarms_[set_alarm(delay)];
  alarm.fire.swap(done);
  alarm.demand = demand;
  alarm.amount = amount;
}

bool Engine::cancel(Timer timer) {
  if (timer.slot == kNone || alarms_[timer.slot].generation != timer.generation) return false;
  events_.remove(timer_key(timer.slot));
  free_alarm(timer.slot);
  alarms_[timer.slot].fire = nullptr;
  return true;
}

void Engine::ring(std::uint32_t slot) {
  free_alarm(slot);
  Alarm& alarm = alarms_[slot];
  if (alarm.demand != kNone) {
    begin(std::exchange(alarm.demand, kNone), alarm.amount, alarm.fire);
  } else if (const Callback fire = std::exchange(alarm.fire, nullptr)) {
    fire();
  }
}

FlowId Engine::start(DemandId demand, double amount, Callback done) { return begin(demand, amount, done); }

FlowId Engine::begin(DemandId demand, double amount, Callback& done) {
  if (!(amount >= 0)) throw std::invalid_argument("a flow's amount cannot be negative");
  const FlowId flow = sharing_.start(demand);
  if (flow >= progress_.size()) progress_.resize(flow + 1);
  Progress& progress = progress_[flow];
  progress.done.swap(done);
  progress.left = amount;
  progress.since = now_;
  flows_changed_ = true;
  return flow;
}

void Engine::finish(FlowId flow) {
  Progress& progress = progress_[flow];
  const Callback done = std::exchange(progress.done, nullptr);
  const DemandId demand = sharing_.demand_of(flow);
  moved_[demand] += progress.left;
  progress.rate = 0;
  if (observer_) observer_(flow, sharing_.demand(demand), 0);
  sharing_.stop(flow);
  flows_changed_ = true;
  if (done) done();
}

double Engine::stop(FlowId flow) {
  set_rate(flow, 0);
  progress_[flow].done = nullptr;
  sharing_.stop(flow);
  flows_changed_ = true;
  return progress_[flow].left;
}

void Engine::set_rate(FlowId flow, double rate) {
  Progress& progress = progress_[flow];
  if (rate == progress.rate) return;
  if (progress.rate > 0) {
    const double moved = std::min(progress.left, progress.rate * (now_ - progress.since).seconds());
    moved_[sharing_.demand_of(flow)] += moved;
    progress.left -= moved;
  }
  progress.since = now_;
  progress.rate = rate;
  if (rate > 0 && !std::isinf(progress.left)) {
    events_.schedule(flow_key(flow), now_ + seconds(progress.left / rate));
  } else {
    events_.remove(flow_key(flow));
  }
  if (observer_) observer_(flow, sharing_.demand(sharing_.demand_of(flow)), rate);
}

void Engine::run() {
  for (unsigned turn = 0;; ++turn) {
    if (turn % 64 == 0) check_in();
    // Rates are solved once for everything that happens at one instant.
    if (flows_changed_ && (events_.empty() || events_.next_time() > now_)) {
      flows_changed_ = false;
      for (const FlowId flow : sharing_.update())
        set_rate(flow, paces_[sharing_.demand_of(flow)] * sharing_.rate(flow));
    }
    if (events_.empty()) return;
    now_ = events_.next_time();
    const std::uint32_t key = events_.pop();
    const bool is_timer = key % 2 == 0;
    is_timer ? ring(key / 2) : finish(key / 2);
  }
}

std::vector<double> Engine::carried() const {
  std::vector<double> totals(sharing_.resource_count());
  for (DemandId id = 0; id < moved_.size(); ++id) {
    for (const Use& use : sharing_.demand(id).uses) totals[use.resource] += use.per_unit * moved_[id];
  }
  return totals;
}

}  // namespace hopcast::sim
