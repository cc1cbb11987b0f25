// Runs an expert exchange on the engine, with a flow for each of its chunks.
#pragma once

#include <vector>

#include "hopcast/cost_models/experts/chunks.hpp"

namespace hopcast::cost_models {

// Can be run any number of times, one after another or at once. It must outlive its runs.
class StepwiseExchange {
 public:
  // A stream of more chunks is sent in this many parts, which bounds both the work and the error of filling a pipeline.
  static constexpr int kMostChunks = 64;

  StepwiseExchange(const ChunkedExchange& exchange, const AggregateFlow& flow, int members, sim::Engine& engine,
                   ResourceMap& resources);

  // From the handshake on.
  void run(sim::Callback done) const;

  double flow_count() const;

 private:
  struct Stream {
    sim::DemandId demand = sim::kNone;  // none if nothing limits it
    double chunk_bytes = 0;
    int chunks = 1;
    sim::Duration latency;
    std::vector<int> inputs;
    std::vector<int> outputs;
  };

  class Run;

  sim::Engine& engine_;
  sim::Duration before_;
  sim::Duration after_;
  std::vector<Stream> streams_;
};

}  // namespace hopcast::cost_models
