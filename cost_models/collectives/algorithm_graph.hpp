// A collective algorithm laid on real links, whatever the size of the message.
//
// Chunks pass from junction to junction along connections. A junction sends a chunk on once all its inputs have
// brought it. In a ring they come round again, so there each step sends on what the step before brought.
#pragma once

#include <vector>

#include "hopcast/cost_models/collectives/transport.hpp"

namespace hopcast::cost_models {

struct Connection {
  int from = 0;  // junctions
  int to = 0;
  TransportPath conduit;
  double share = 1;  // of the graph's volume
  int stage = 0;     // filled in by summarise()
};

// Connections that take equally long. Times are in seconds per byte of the graph's volume.
struct Stage {
  Transport transport = Transport::nvlink;
  sim::Duration latency;
  double share = 0;
  double alone = 0;          // on its slowest link, beside the connections that carry the same chunk at the same time
  double crowded = 0;        // the same, with every connection busy
  double capped = 0;         // at the path's own cap
  int proxy_load = 0;        // network connections that leave by the same GPU
  double count = 0;          // on the longest chain; in a ring, its share of all connections
  int proxy_load_alone = 0;  // those of `proxy_load` that carry the same chunk at the same time
};

struct AlgorithmGraph {
  // A ring's are in any order. Otherwise each comes after all those that feed it.
  std::vector<Connection> connections;
  int junctions = 0;
  int ring_steps = 0;  // zero if it is not a ring
  double volume = 1;   // over the size of the collective
  double lanes = 1;    // the channels are shared out among this many connections side by side

  // Filled in by summarise().
  std::vector<sim::Use> loads;  // per byte of volume
  std::vector<Stage> stages;
  int depth = 0;
  ResourceId bottleneck = 0;

  int add_junctions(int count) { return (junctions += count) - count; }
};

void summarise(AlgorithmGraph& graph, const Machine& machine);

}  // namespace hopcast::cost_models
