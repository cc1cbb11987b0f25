// Keeps the fair rates of demand.hpp up to date as flows start and stop.
//
// A resource is contended when its flows, each at the rate that it would reach alone, would overfill it. Only a
// contended resource can hold a flow back, so a change spreads through those alone, and only the flows that it
// reaches are solved again.
#pragma once

#include <span>
#include <utility>
#include <vector>

#include "hopcast/sim/demand.hpp"

namespace hopcast::sim {

class Sharing {
 public:
  ResourceId add_resource(double capacity);
  // Registered once, and shared by any number of flows. It needs a cap or a resource.
  DemandId add_demand(Demand demand);

  // The id of a stopped flow is given out again.
  FlowId start(DemandId demand);
  void stop(FlowId flow);

  // Applies the starts and stops since the last call. Returns the flows whose rate may have changed.
  std::span<const FlowId> update();

  double rate(FlowId flow) const { return flows_[flow].rate; }
  DemandId demand_of(FlowId flow) const { return flows_[flow].demand; }
  const Demand& demand(DemandId id) const { return demands_[id]; }
  double capacity(ResourceId id) const { return resources_[id].capacity; }
  std::size_t resource_count() const { return resources_.size(); }

 private:
  struct User {
    FlowId flow;
    std::uint32_t use;  // index into the demand's uses
  };
  struct Resource {
    double capacity = 0;
    double wanted = 0;  // by its flows, each at its rate alone
    std::vector<User> users;
    bool reached = false;
    // Scratch of one solve.
    double left = 0;
    double draw = 0;  // per unit of level, by the flows still rising
    int rising = 0;

    bool contended() const { return wanted > capacity * (1 + 1e-12); }
    double level() const { return left / draw; }
  };
  struct Flow {
    DemandId demand = kNone;
    bool reached = false;
    bool rising = false;
    double rate = 0;
    std::vector<std::uint32_t> places;  // in each resource's users
  };

  void reach_resource(ResourceId id);
  void reach_flow(FlowId id);
  void spread();
  void fill(std::span<const FlowId> equals);
  void settle(FlowId id, double rate);

  std::vector<Resource> resources_;
  std::vector<Demand> demands_;  // each cap lowered to the rate that the flow reaches alone
  std::vector<Flow> flows_;
  std::vector<FlowId> free_flows_;
  std::vector<FlowId> started_;
  std::vector<FlowId> reached_flows_;
  std::vector<ResourceId> reached_resources_;
  std::vector<std::pair<double, ResourceId>> fullest_;
  std::vector<std::pair<double, FlowId>> capped_;
};

}  // namespace hopcast::sim
