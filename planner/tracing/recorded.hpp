// A recorded job on another machine, in the terms in which its recording is summarised.
#pragma once

#include "hopcast/planner/replay/replay.hpp"
#include "hopcast/traces/recorded/summary.hpp"

namespace hopcast::planner {

struct PredictedMessage {
  traces::MessageTimes times;  // over all steps and ranks
  std::string algorithm;
  std::string limit;
};

struct RecordedPrediction {
  sim::Duration step;
  traces::RankTimes mean;
  std::map<traces::MessageKind, PredictedMessage> messages;  // a send stands for its receive
  std::vector<LinkUse> links;
  int simulated_ranks = 0;
};

// `trace` is from traces::to_trace, and has so many steps.
RecordedPrediction predict_recorded(const traces::Trace& trace, int steps, const cost_models::Platform& platform,
                                    Fidelity fidelity);

}  // namespace hopcast::planner
