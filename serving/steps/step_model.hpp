// The time of any step of one instance. docs/models/serving.md has the equations.
#pragma once

#include <span>

#include "hopcast/serving/steps/curve.hpp"
#include "hopcast/serving/steps/gpu_memory.hpp"
#include "hopcast/serving/steps/step_kernels.hpp"
#include "hopcast/serving/steps/step_traffic.hpp"
#include "hopcast/serving/steps/step_work.hpp"

namespace hopcast::serving {

// Refers to the platform and the model. It remembers what it has worked out, so it is for one thread at a time.
class StepModel {
 public:
  // For an instance that begins at `first`. An exact one prices every step anew from the layer graphs.
  StepModel(const cost_models::Platform& platform, const traces::Model& model, const Deployment& deployment,
            const Layout& layout, const Settings& settings, topology::Rank first, bool is_exact);
  StepModel(const StepModel&) = delete;

  const Settings& settings() const { return settings_; }
  const GpuMemory& memory() const { return memory_; }
  const ServedModel& served() const { return served_; }

  // From the start of its first stage to the end of its last, if it waits for none.
  StepTime time(std::span<const RankWork> ranks);
  // The part of that for which one stage is held.
  double stage_seconds(const StepTime& step, int stage) const;

 private:
  // In seconds.
  struct HostCosts {
    double step = 0;
    double sequence = 0;
    double exposed_share = 0;
    double lockstep = 0;
    double stage = 0;
    double launches = 0;  // of a whole step outside graphs
    double piecewise_share = 0;
  };
  // Of a step, over its ranks.
  struct Totals {
    double most_tokens = 0;
    double all_tokens = 0;
    double most_decodes = 0;
    double most_sequences = 0;
    double most_sampled = 0;
    double attention = 0;  // on the slowest rank
    bool has_prompts = false;
  };

  Totals add_up(std::span<const RankWork> ranks);
  double attention_seconds(const RankWork& work);
  bool is_one_graph(const Totals& totals) const;
  double launching_seconds(const Totals& totals) const;
  PartSeconds layers_seconds(double most_tokens, double all_tokens);
  void add_host(StepTime& step, const Totals& totals) const;

  Layout layout_;
  Settings settings_;
  double drafts_;
  bool has_piecewise_graphs_;
  double slowdown_;  // by the instance's slowest GPU
  ServedModel served_;
  StepKernels kernels_;
  StepTraffic traffic_;
  GpuMemory memory_;
  HostCosts host_;
  std::vector<double> stage_shares_;  // of the layers
  Curve dense_;
  Curve experts_;
  Curve sampling_;
  Curve within_rank_;  // all-reduces and handovers
  Curve exchanges_;
  Surface decoding_;
  Surface lone_chunk_;
  Surface added_chunk_;
};

}  // namespace hopcast::serving
