// How long a wired collective takes, as one steady flow. docs/models/collectives.md derives the equations.
#pragma once

#include "hopcast/cost_models/collectives/algorithm_graph.hpp"
#include "hopcast/cost_models/collectives/communicator_layout.hpp"

namespace hopcast::cost_models {

// What NCCL's software adds to one transport.
struct StepCosts {
  sim::Duration sync;       // before each chunk, with the connection idle
  sim::Duration delay;      // after each chunk, while the connection may send the next
  double channel_rate = 0;  // payload bytes per second
  // LL flags every 8 bytes, so along a tree the next GPU passes a chunk on while it is still arriving. A proxy waits
  // for all of it, LL128 takes in about a whole tree chunk at a time, and in a ring the next GPU is busy with another.
  bool cuts_through = false;
};

StepCosts step_costs(const Platform& platform, topology::Generation generation, Transport transport, Choice choice);

struct Timing {
  Choice choice;
  topology::Generation generation = topology::Generation::hopper;
  sim::Duration fixed;  // the kernel's start and end, outside the steps
  double steps = 1;     // chunks that each connection carries
  sim::Bytes chunk;     // the most that a channel moves at a time
  sim::Bytes volume;    // with the protocol's flags

  // As a steady flow it waits out `latency`, which includes `fixed`, and then moves `volume` on the graph's loads.
  sim::Duration latency;
  double cap = 0;              // bytes per second that the channels and paths allow
  sim::Duration alone;         // the whole, with the links to itself
  bool is_link_bound = false;  // rather than held to `cap`
  sim::Duration skew;          // the part of `latency` that only a ring's last ranks wait out
  std::string_view capped_by = kChannelLimit;
};

// The seconds that a connection needs for all its chunks, however fast its links are.
double least_seconds(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing, const Stage& stage);

// What each chunk waits for a TCP connection's window, after it has been sent. Zero on other transports.
sim::Duration window_delay(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing,
                           const Stage& stage);

// `size` as nccl-tests counts it.
Timing time_collective(const Platform& platform, const CommunicatorLayout& comm, const AlgorithmGraph& graph,
                       CollectiveOp op, Choice choice, sim::Bytes size);

// Whether the graph's bottleneck takes most of the time of a collective alone.
bool is_held_by_link(const Timing& timing);
// What takes most of that time: a kind of link, kLatencyLimit, or what sets its cap.
std::string limit_of(const Platform& platform, const AlgorithmGraph& graph, const Timing& timing);

}  // namespace hopcast::cost_models
