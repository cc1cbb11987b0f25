// Keeps the fair rates of demand.hpp up to date as flows start and stop.
//
// Every flow is held by its cap or by a bottleneck: a full resource on which no flow of its priority has a higher
// level, rate / weight. A change reopens the flows whose bottleneck it touches, and theirs in turn, and solves for
// those in the room that the others leave. Another flow is reopened only if a resource fills below its level.
//
// A resource is contended when its flows, each at the rate that it would reach alone, would overfill it. Any other
// can hold nothing back, and is passed over.
#pragma once

#include <span>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

class Sharing {
 public:
  Sharing() = default;
  Sharing(const Sharing&) = delete;
  Sharing& operator=(const Sharing&) = delete;

  ResourceId add_resource(double capacity);
  // It may be zero, but no more than it was at first.
  void set_capacity(ResourceId id, double capacity);
  // Registered once, and shared by any number of flows. It needs a cap or a resource.
  DemandId add_demand(Demand demand);
  // Puts another in the place of one that no flow has any more.
  void replace_demand(DemandId id, Demand demand);

  // The id of a stopped flow is given out again.
  FlowId start(DemandId demand);
  void stop(FlowId flow);

  // Applies the changes since the last call. Returns the flows whose rate may have changed.
  std::span<const FlowId> update();

  double rate(FlowId flow) const { return flows_[flow].rate; }
  DemandId demand_of(FlowId flow) const { return flows_[flow].demand; }
  const Demand& demand(DemandId id) const { return demands_[id]; }
  double capacity(ResourceId id) const { return resources_[id].capacity; }
  std::size_t resource_count() const { return resources_.size(); }

 private:
  // Outside update(), a flow is fixed or waiting.
  enum class State : std::uint8_t { fixed, waiting, rising, settled };
  struct Flow {
    std::span<const Use> uses;  // its demand's
    double rate = 0;
    double cap = 0;
    double weight = 0;
    DemandId demand = kNone;
    ResourceId bottleneck = kNone;
    int priority = 0;
    State state = State::fixed;
  };
  struct User {
    FlowId flow;
    std::uint32_t use;  // index into the flow's uses
  };
  struct Resource {
    double capacity = 0;
    double wanted = 0;  // by its flows, each at its rate alone
    // Most resources have one flow at a time. It is kept here, until another joins it in the crowd.
    User alone = {kNone, 0};
    std::vector<User> crowd;
    double first_capacity = 0;
    // Scratch of one solve.
    double left = 0;
    double draw = 0;  // per unit of level, by the flows still rising
    std::uint32_t rising = 0;
    bool relieved = false;  // has lost a flow since the last update
    bool active = false;    // takes part in this solve
    bool surveyed = false;  // `left` is known
    bool stale = false;     // its level may have fallen since it was queued

    std::span<const User> users() const { return alone.flow != kNone ? std::span(&alone, 1) : std::span(crowd); }
    bool contended() const;
    double level() const { return left / draw; }
  };
  struct Filling {
    double level;
    ResourceId resource;

    bool operator<(const Filling& other) const { return level > other.level; }
  };

  void join_crowd(Resource& resource, User user);
  void leave_crowd(Resource& resource, User user);
  void wait(FlowId id);
  void solve(int priority);
  void open(FlowId id);
  void queue_stale(int priority);
  void survey(ResourceId id, int priority);
  void fill(ResourceId id, int priority);
  void open_faster(const Resource& resource);
  void settle(Flow& flow, double rate, ResourceId bottleneck);
  void queue(ResourceId id);

  std::vector<Resource> resources_;
  std::vector<Demand> demands_;  // each cap lowered to the rate that the flow reaches alone
  std::vector<Flow> flows_;
  std::vector<std::vector<std::uint32_t>> places_;  // by flow and use: where it is in the resource's crowd
  std::vector<FlowId> free_flows_;
  std::vector<FlowId> waiting_;
  std::vector<FlowId> unhindered_;  // started since the last update on resources with room, so at their caps
  std::vector<ResourceId> relieved_;
  // Scratch of one update.
  std::vector<FlowId> opened_;
  std::vector<ResourceId> active_;
  std::vector<ResourceId> stale_;
  std::vector<Filling> fillings_;  // a heap, with the lowest level on top
  std::vector<User> faster_;
  std::size_t rising_ = 0;
};

}  // namespace hopcast::sim
