// One running instance: its attention-DP ranks' schedulers, which take their steps together, and its pipeline.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "hopcast/serving/simulation/run_record.hpp"
#include "hopcast/serving/simulation/scheduler.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {

// What all the parts of a run share. It refers to each.
struct RunContext {
  const Service& service;
  const Requests& requests;
  sim::Engine& engine;
  cost_models::ResourceMap& resources;
};

class Instance {
 public:
  // Told of each scheduler's events, with its rank.
  using Listener = std::function<void(Instance&, int rank, const SchedulerEvent&)>;

  Instance(const RunContext& run, const Pool& pool, const PlacedInstance& place, PoolActivity& activity,
           Listener listener);
  Instance(const Instance&) = delete;

  const Layout& layout() const { return pool_.layout; }
  const CacheShape& cache_shape() const { return steps_.memory().whole_shape; }
  topology::Rank gpu(int rank, int stage, int tensor_rank) const;

  // To the rank with the fewest requests, unless one is given and is not too crowded.
  void add(int request, std::optional<int> rank = {});
  void receive(int rank, SequenceId sequence);
  void release(int rank, SequenceId sequence);

  // Whether its steps use any of these wires.
  bool shares_wires(const std::vector<sim::Use>& uses);
  // While any transfer is on its wires, its steps are flows that compete for them. `shares` are those of
  // each wire that the transfer would take alone.
  void begin_transfer(const std::vector<sim::Use>& shares);
  void end_transfer(const std::vector<sim::Use>& shares);

 private:
  struct MicroBatch {
    bool is_running = false;
    sim::Duration end;        // of its step, if nothing competes with it
    sim::Duration planned;    // when the host could plan the step after it
    double tokens_per_s = 0;  // of the step
    std::optional<sim::Timer> timer;
  };

  void wake();
  void start_idle_batches();
  bool start_step(int micro_batch, sim::Duration seen);
  sim::Duration pass_through_stages(const StepTime& step);
  void note(const StepTime& step);
  void add_wanted(const std::vector<sim::Use>& shares, double sign);
  void run_as_flow(int micro_batch);
  void end_step(int micro_batch);
  void tell_events();

  const RunContext& run_;
  const Pool& pool_;
  topology::Rank first_;
  StepModel& steps_;
  PoolActivity& activity_;
  Listener listener_;
  std::vector<Scheduler> ranks_;
  std::vector<RankWork> work_;
  std::vector<MicroBatch> batches_;
  std::vector<sim::Duration> stages_free_;
  int running_batches_ = 0;
  int next_rank_ = 0;
  bool is_waking_ = false;
  // The requests that wait while it takes no steps, because all its room is held.
  ByHoldup stalled_ = {};
  sim::Duration stalled_since_;

  int transfers_ = 0;
  std::optional<std::vector<sim::Use>> wire_bytes_;  // for each token
  double wire_seconds_ = 0;                          // of the busiest, for each token
  std::vector<double> wanted_;                       // the share of each of those wires, by the transfers
  // By the busiest wire's share of a step, in percent, and the transfers that compete for one wire.
  std::map<std::pair<int, int>, sim::DemandId> demands_;
};

}  // namespace hopcast::serving
