// The forward pass of one MoE layer: route, dispatch, experts and combine. docs/models/experts.md describes it.
#pragma once

#include "hopcast/planner/moe/layer_plan.hpp"
#include "hopcast/planner/moe/setup.hpp"

namespace hopcast::planner {

// From a token being ready until it is in the memory of the other GPU.
struct TokenLatency {
  sim::Duration median;
  sim::Duration p99;
};

struct PhaseResult {
  TokenLatency latency;
  double pcie_crossings = 0;              // of each byte of a token, with all its copies
  std::map<sim::Bytes, double> messages;  // of each rank
};

// A kind of link, over the whole layer. Bytes are for each rank.
struct LinkClass {
  std::string kind;
  sim::Bytes payload;
  sim::Bytes wire;         // with headers, requests, acks and the share of the line that software cannot use
  double utilisation = 0;  // of the busiest
};

struct LayerResult {
  LayerSetting setting;  // with its waves chosen
  sim::Duration time;
  sim::Duration compute;  // of the busiest rank's kernels, with the GPU to themselves
  TokenLatency latency;   // in either phase
  traces::ByPhase<PhaseResult> phases;
  std::vector<LinkClass> links;  // the busiest first
  int sms = 0;                   // that the exchange takes
  bool by_copies = false;        // rather than as steady flows

  sim::Duration exposed() const { return std::max(sim::Duration(), time - compute); }
};

struct PhaseTime {
  sim::Duration time;
  std::string limit;
};

// Refers to `platform`, which must outlive it. Safe to share between threads.
class MoeLayer {
 public:
  MoeLayer(const cost_models::Platform& platform, LayerSetup setup);

  const LayerSetup& setup() const { return setup_; }
  const traces::Placement& placement() const { return placement_; }
  // The first, and any others that would share its links.
  const std::deque<cost_models::ExpertGroup>& groups() const { return groups_; }

  // Both throw input::Error if the machine cannot run the back end.
  LayerResult simulate(LayerSetting setting) const;
  // One phase in one piece, with nothing else running and without the exchange of counts. Where tokens leave as they
  // become ready, it runs from the start of their packing.
  PhaseTime alone(LayerSetting setting, traces::Phase phase) const;

 private:
  LayerPlan plan(const LayerSetting& setting, int batches, int waves) const;

  const cost_models::Platform& platform_;
  LayerSetup setup_;
  std::deque<cost_models::ExpertGroup> groups_;
  traces::Placement placement_;
};

}  // namespace hopcast::planner
