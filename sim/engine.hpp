// The clock: timers, and flows that advance at their fair rates. A callback may start, stop, set and cancel anything.
#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "hopcast/sim/event_queue.hpp"
#include "hopcast/sim/sharing.hpp"

namespace hopcast::sim {

using Callback = std::function<void()>;

// Stays safe to cancel after the timer has fired.
struct Timer {
  std::uint32_t slot = kNone;
  std::uint32_t generation = 0;
};

class Engine {
 public:
  ResourceId add_resource(double capacity) { return sharing_.add_resource(capacity); }
  DemandId add_demand(Demand demand);

  // These two act on the flows that are running too. A capacity may be zero, but no more than it was at first.
  void set_capacity(ResourceId resource, double capacity);
  // A demand's flows take their usual shares of the resources, but advance at `pace` times their rates.
  void set_pace(DemandId demand, double pace);

  Duration now() const { return now_; }

  Timer set_timer(Duration delay, Callback fire);
  // Returns whether the timer was still pending.
  bool cancel(Timer timer);

  // Moves `amount` units, then calls `done`. With kUnlimited it runs until stopped.
  FlowId start(DemandId demand, double amount, Callback done);
  // The same, once `delay` has passed.
  void start_after(Duration delay, DemandId demand, double amount, Callback&& done);
  // Ends a running flow early, without calling back. Returns the amount that it had left.
  double stop(FlowId flow);

  // Until nothing more can happen.
  void run();

  // Told of every change of rate, from the time now() on. A flow's last rate is zero.
  using RateObserver = std::function<void(FlowId, const Demand&, double rate)>;
  void observe(RateObserver observer) { observer_ = std::move(observer); }

  // For each resource, the integral over time of its use by the flows that have ended.
  std::vector<double> carried() const;
  double capacity(ResourceId resource) const { return sharing_.capacity(resource); }

 private:
  struct Alarm {
    Callback fire;
    std::uint32_t generation = 0;
    // If it starts a flow, `fire` is for that flow's end.
    DemandId demand = kNone;
    double amount = 0;
  };
  // Brought up to date only when the rate changes.
  struct Progress {
    Callback done;
    double left = 0;
    double rate = 0;
    Duration since;
  };

  std::uint32_t set_alarm(Duration delay);
  void free_alarm(std::uint32_t slot);
  void ring(std::uint32_t slot);
  FlowId begin(DemandId demand, double amount, Callback& done);
  void finish(FlowId flow);
  void set_rate(FlowId flow, double rate);

  Duration now_;
  Sharing sharing_;
  EventQueue events_;
  std::vector<Alarm> alarms_;
  std::vector<std::uint32_t> free_alarms_;
  std::vector<Progress> progress_;  // by flow
  std::vector<double> moved_;       // by demand
  std::vector<double> paces_;       // by demand
  bool flows_changed_ = false;
  RateObserver observer_;
};

}  // namespace hopcast::sim
