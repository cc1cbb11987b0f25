// What a collective library would choose. It ranks by an estimate of its own, which is not the time that the choice
// then takes. The rules are those of NCCL 2.30.7: src/graph/search.cc, connect.cc and tuning.cc, and src/enqueue.cc.
// The figures come from the library's TunerTables.
#pragma once

#include <optional>
#include <vector>

#include "hopcast/cost_models/collectives/communicator_layout.hpp"

namespace hopcast::cost_models {

// T = latency + size / bandwidth
struct Estimate {
  double latency_us = 0;
  double gb_s = 0;
};

class Tuner {
 public:
  // Refers to both, which must outlive it.
  Tuner(const Platform& platform, const CommunicatorLayout& comm);
  virtual ~Tuner() = default;

  static bool supports(Algorithm algorithm, Protocol protocol);
  // Whether the links deliver its flags and data together, so that NCCL allows it by default.
  virtual bool is_safe(Protocol protocol) const;
  // Whether NCCL's version and settings let it run so. A tuner plugin can choose only among these.
  bool allows(CollectiveOp op, Algorithm algorithm, Protocol protocol) const;
  // Throws std::invalid_argument for an algorithm that the library does not rank.
  Estimate estimate(CollectiveOp op, Algorithm algorithm, Protocol protocol) const;
  // Fewer for a small message.
  int channels(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const;
  // The most that NCCL's scheduler spreads a collective of that size over, whatever it is asked for.
  int most_channels(CollectiveOp op, Protocol protocol, sim::Bytes size) const;

  // What is given is held fixed, over NCCL's settings. Throws input::Error if the settings leave no choice.
  // A library that departs from the ranking for some calls overrides this.
  virtual Choice choose(CollectiveOp op, sim::Bytes size, std::optional<Algorithm> algorithm = {},
                        std::optional<Protocol> protocol = {}) const;

 protected:
  const Platform& platform() const { return platform_; }
  const CommunicatorLayout& comm() const { return comm_; }
  // What the search expects of all the rings together.
  double ring_bus_gb_s() const { return bus_gb_s(ring_); }
  // The settings still bound them.
  void set_channels(int count);

  // A fork of NCCL overrides what it does otherwise.
  virtual bool is_enabled(CollectiveOp op, Algorithm algorithm) const;
  virtual double bandwidth(CollectiveOp op, Algorithm algorithm, Protocol protocol) const;
  // The share of that bandwidth which a size reaches. `power` counts its doublings from 64 bytes.
  virtual double size_share(Algorithm algorithm, Protocol protocol, std::size_t power) const;
  // The most that a send to a GPU of the same domain may take.
  virtual int local_peer_channels() const;

 private:
  // The outcome of NCCL's search: `count` channels, each of `intra` GB/s in a node and `inter` between nodes.
  struct Graph {
    int count = 1;
    double intra = 0;
    double inter = 0;
  };

  double local_capacity() const;
  // Of a table by the number of nodes.
  double for_nodes(const GpuTuning::ByNodes& values) const;
  void search();
  void split(Graph& graph) const;
  double bus_gb_s(const Graph& graph) const { return graph.count * (nodes_ <= 2 ? graph.intra : graph.inter); }
  bool is_allowed(CollectiveOp op, Protocol protocol) const;
  double network_us(double own_us, Protocol protocol) const;
  double nvls_bandwidth(CollectiveOp op, Algorithm algorithm) const;
  double ring_latency(CollectiveOp op, Protocol protocol) const;
  double latency(CollectiveOp op, Algorithm algorithm, Protocol protocol) const;
  double time_us(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const;
  int most_peer_channels() const;
  int peer_channels(sim::Bytes part) const;
  [[noreturn]] void refuse_settings(CollectiveOp op) const;

  const Platform& platform_;
  const CommunicatorLayout& comm_;
  const NcclSettings& settings_;
  const TunerTables& tables_;
  int capability_;
  const GpuTuning& gpu_;
  const CpuTuning& cpu_;
  int nodes_;
  int local_;  // ranks in a node
  bool on_nvlink_;
  bool nics_near_ = true;
  Graph ring_;
  Graph tree_;
  Graph nvls_;
  int channels_ = 0;
};

}  // namespace hopcast::cost_models
