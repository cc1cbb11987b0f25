// Flaws that begin and end during a run, as when a link flaps or a GPU throttles.
#pragma once

#include <optional>

#include "hopcast/topology/cluster.hpp"

namespace hopcast::topology {

struct Incident {
  std::string subject;      // "gpu5" or "node3/nic0"
  std::optional<Rank> gpu;  // whose compute it slows
  std::vector<WireId> wires;
  double speed = 1;  // the share of the usual speed that is left
  sim::Duration start;
  std::optional<sim::Duration> length;  // or it never ends
  sim::Duration period;
  int times = 1;

  // When its last repeat ends.
  std::optional<sim::Duration> end() const;
};

// From the keys "gpu" or "link", "speed", "start_s", "for_s", "every_s" and "times".
Incident read_incident(const input::Object& keys, const Cluster& cluster);

struct SpeedChange {
  sim::Duration time;
  double speed = 1;  // from then on
};

// Each list is in order of time. Where incidents overlap, the slowest counts.
struct SpeedChanges {
  std::map<Rank, std::vector<SpeedChange>> gpus;
  std::map<WireId, std::vector<SpeedChange>> wires;
};

SpeedChanges speed_changes(const std::vector<Incident>& incidents);

}  // namespace hopcast::topology
