// Turns the operations of a trace into the engine's work, once for each class of ranks or groups that runs them.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "hopcast/cost_models/collectives/stepwise.hpp"
#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/replay/folding.hpp"
#include "hopcast/sim/task_graph.hpp"

namespace hopcast::planner {

// What a task is and whose. Exactly one of `rank` and `group` is a class.
struct WorkInfo {
  int rank = -1;
  int group = -1;
  const Price* price = nullptr;
  double flows = 1;               // that each of its tasks takes
  double memory_bound_share = 0;  // of compute's time, that is in kernels which memory bandwidth limits
};

// An operation as one class of ranks issues it.
struct BoundOp {
  const traces::Op* op = nullptr;
  sim::WorkId work = sim::kNone;
  int group = -1;
  sim::Duration host_lead;  // from the host reaching it until it can start
  sim::Duration host_time;  // until the host moves on
};

cost_models::HostCosts host_costs(const cost_models::Profile& profile, const traces::Trace& trace);
// The host's part of any operation.
BoundOp with_host_costs(const traces::Op& op, const cost_models::HostCosts& host);

sim::Duration compute_time(const traces::Compute& compute, const cost_models::KernelModel& kernels);

// What all the work on one engine competes for.
class SharedResources {
 public:
  SharedResources(const cost_models::Machine& machine, sim::Engine& engine)
      : links_(machine, engine), engine_(engine) {}

  cost_models::ResourceMap& links() { return links_; }
  // A GPU's SMs are one resource of capacity 1, on which compute moves seconds of work.
  sim::ResourceId sms(traces::Rank rank);

 private:
  cost_models::ResourceMap links_;
  sim::Engine& engine_;
  std::map<traces::Rank, sim::ResourceId> sms_;
};

class TaskFactory {
 public:
  // Refers to all of these. `stepwise` needs a folding that merges nothing.
  // `slowdowns` of compute are by class of rank, if there are any.
  TaskFactory(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding, bool stepwise,
              sim::Engine& engine, sim::TaskGraph& graph, std::span<const double> slowdowns = {});
  // For one of several traces on an engine. Its blocks must all be bound before another factory defines any work.
  TaskFactory(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding, bool stepwise,
              sim::Engine& engine, sim::TaskGraph& graph, std::shared_ptr<SharedResources> shared,
              std::span<const double> slowdowns = {});

  const std::vector<BoundOp>& block(int rank_class, int block);

  // For a run in which speeds change. This one returns the engine's resource for a link, used or not.
  sim::ResourceId add_link(cost_models::ResourceId link);
  void set_gpu_speed(int rank_class, double speed);

  const WorkInfo& info(sim::WorkId work) const { return infos_[work - first_work_]; }
  std::size_t count() const { return infos_.size(); }
  const cost_models::ResourceMap& resources() const { return resources_; }

 private:
  struct Gpu {
    cost_models::KernelModel kernels;
    cost_models::HostCosts host;
    sim::ResourceId sms = 0;
    double slowdown = 1;
    double speed = 1;                          // just now, beside that
    std::map<double, sim::DemandId> computes;  // by the share of the SMs that they leave spare
    std::vector<std::vector<BoundOp>> blocks;  // each empty until it is first called
  };

  sim::DemandId compute_demand(Gpu& gpu, double spare);
  BoundOp bind(int rank_class, const traces::Op& op);
  sim::WorkId exchange_work(int group, const Exchange& exchange, const std::string& name);
  sim::WorkId define(sim::Work work, WorkInfo info);

  const traces::Trace& trace_;
  const cost_models::Platform& platform_;
  const Folding& folding_;
  bool stepwise_;
  sim::Engine& engine_;
  sim::TaskGraph& graph_;
  std::shared_ptr<SharedResources> shared_;
  cost_models::ResourceMap& resources_;
  sim::WorkId first_work_ = 0;
  std::vector<Gpu> gpus_;  // by class of rank
  std::vector<WorkInfo> infos_;
  std::map<std::pair<int, Exchange>, sim::WorkId> exchanges_;
  std::deque<cost_models::StepwiseCollective> collectives_;
};

}  // namespace hopcast::planner
