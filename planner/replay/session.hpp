// A simulation that accepts new work while it runs. Traces are loaded on some of a cluster's GPUs, and submitted at the
// start or from callbacks, as a scheduler would. Whatever runs at once competes for the links and the SMs.
//
// Every rank is simulated. To predict one step of a job, predict() is far quicker.
#pragma once

#include <memory>
#include <vector>

#include "hopcast/cost_models/platform.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::planner {

class Session {
 public:
  enum class TraceId : int {};

  // Refers to the platform, which must outlive it.
  explicit Session(const cost_models::Platform& platform);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Prices a trace once, for any number of runs. Its rank i runs on the GPU `gpus[i]`. Throws std::invalid_argument
  // unless those are GPUs of the cluster, one for each rank, in rising order.
  TraceId load(const traces::Trace& trace, const std::vector<traces::Rank>& gpus);

  // Runs a loaded trace, from now or once its earlier submissions have ended. Calls `done`, if it is given, when its
  // last operation ends.
  void submit(TraceId trace, sim::Callback done = {});

  // Calls back at that time, or at once if it has passed.
  void at(sim::Duration time, sim::Callback callback);

  sim::Duration now() const;

  // Goes on until nothing is left to do, and throws sim::Deadlock if a trace cannot finish. To run again or to add work
  // afterwards is a std::logic_error.
  void run();

  // What the operations that have ended put on each link, over the time until now. The busiest is first.
  std::vector<cost_models::ResourceLoad> link_loads() const;

 private:
  class Loaded;
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace hopcast::planner
