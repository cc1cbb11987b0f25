// How many tokens a rank's experts get, and how many copies of them travel.
#pragma once

#include <vector>

#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/experts/routing.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

// What a rank's experts compute.
struct ExpertWork {
  double rows = 0;     // (token, expert) pairs
  double experts = 0;  // that get any, and so have their weights read

  bool operator==(const ExpertWork&) const = default;
};

// `tokens` are those of the whole group.
ExpertWork work_of(const std::vector<Slot>& slots, Wave wave, double tokens);

// By rank, the mean number of copies of a token that the back end sends there. Fused with the experts, a back end
// writes straight into each expert's input.
std::vector<double> copies_of(Backend backend, const Fanout& fanout, bool fused);

// What one rank gets in one wave.
struct WaveLoad {
  double received = 0;  // copies of tokens
  ExpertWork work;

  bool operator==(const WaveLoad&) const = default;
};

// The experts of the busiest rank, which every rank waits for. Counts are for one micro-batch.
struct ExpertLoad {
  double held = 0;            // on the fullest rank
  double rows = 0;            // (token, expert) pairs, with those gathered over expert_tp
  double active = 0;          // experts that get any
  double active_in_step = 1;  // the share of all experts that get a token in a whole step
  double cold_fetched = 0;    // experts kept on the host that get one, on the mean rank
  double sent = 0;            // copies of its own tokens, over all waves
  double received = 0;
  std::vector<WaveLoad> waves;  // of each one's busiest rank, if the job has waves
};

// By rank. `tokens` are those that each rank routes.
std::vector<WaveLoad> wave_loads(const Placement& placement, const Job& job, double tokens, Wave wave);

ExpertLoad expert_load(const Model& model, const Job& job, const Placement& placement, double tokens);
// For the job's own micro-batch.
ExpertLoad expert_load(const Model& model, const Job& job);

}  // namespace hopcast::traces
