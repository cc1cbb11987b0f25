// How long a wired collective takes, as one steady flow. docs/models/collectives.md derives the equations.
#pragma once

#include "hopcast/cost_models/collectives/team.hpp"
#include "hopcast/cost_models/collectives/wiring.hpp"

namespace hopcast::cost_models {

// What NCCL's software adds to one transport.
struct StepCosts {
  sim::Duration sync;       // before each chunk, with the connection idle
  sim::Duration delay;      // after each chunk, while the connection may send the next
  double channel_rate = 0;  // payload bytes per second
};

StepCosts step_costs(const Nccl& nccl, topology::Generation generation, Transport transport, Protocol protocol);

struct Timing {
  Choice choice;
  topology::Generation generation = topology::Generation::hopper;
  sim::Duration fixed;  // the kernel's start and end, outside the steps
  double steps = 1;     // chunks that each connection carries
  sim::Bytes volume;    // with the protocol's flags

  // As a steady flow it waits out `latency`, which includes `fixed`, and then moves `volume` on the wiring's loads.
  sim::Duration latency;
  double cap = 0;              // bytes per second that the channels and paths allow
  sim::Duration alone;         // the whole, with the links to itself
  bool is_link_bound = false;  // rather than held to `cap`
};

// `size` as nccl-tests counts it.
Timing time_collective(const Nccl& nccl, const Team& team, const Wiring& wiring, CollectiveOp op, Choice choice,
                       sim::Bytes size);

// What takes most of the time of a collective alone: a kind of link, "channels" or "latency".
std::string limit_of(const Nccl& nccl, const Wiring& wiring, const Timing& timing);

}  // namespace hopcast::cost_models
