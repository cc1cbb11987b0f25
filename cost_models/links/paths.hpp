// What a stream of bytes asks of each resource between its two ends.
#pragma once

#include <optional>
#include <vector>

#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::cost_models {

struct Load {
  ResourceId resource = 0;
  double per_byte = 1;  // of payload
  double payload = 1;   // the share of the bytes that pass it; none for requests and acks
};

struct Path {
  std::vector<Load> loads;  // those that carry the payload are in its order
  sim::Duration latency;
  double cap = sim::kUnlimited;  // payload bytes per second, by reads in flight or the message rate

  // One of several strands that run side by side, with its share of the bytes.
  void add_strand(const Path& strand, double share);
};

// Who makes the accesses sets their size: a kernel's are at most 128 bytes.
enum class Mover { copy_engine, kernel, nic };

struct Access {
  Mover mover = Mover::copy_engine;
  sim::Bytes message = sim::mebibytes(1);
  // Interleaved with traffic the other way, so that even a copy engine's turns a host bridge round.
  bool interleaved = false;
  bool pulls = false;  // over NVLink, so that a request goes back for each packet
};

inline constexpr Access kByKernel = {Mover::kernel};

// Each of these appends its hops to `path`. Routes and devices are given in the direction of the data.

// Within a node, pushed by the first device or pulled by the last.
void add_write(Path& path, const Machine& machine, const topology::Place& node, const topology::Route& route,
               Access access);
void add_read(Path& path, const Machine& machine, const topology::Place& node, const topology::Route& route,
              Access access);

// Between a GPU and the host memory nearest to `owner`, a device of its node.
void add_upload(Path& path, const Machine& machine, const topology::Place& gpu, topology::DeviceId owner,
                Access access);
void add_download(Path& path, const Machine& machine, const topology::Place& gpu, topology::DeviceId owner,
                  Access access);

// Direct, through the node's NVSwitch, or through those of an NVLink domain.
bool has_nvlink(const topology::Cluster& cluster, const topology::Place& from, const topology::Place& to);
void add_nvlink(Path& path, const Machine& machine, const topology::Place& from, const topology::Place& to,
                Access access);
// One half of a path through the NVSwitch.
void add_nvswitch_hop(Path& path, const Machine& machine, const topology::Place& gpu, bool up, Access access);

// One end of a network transfer.
struct NetworkEnd {
  topology::Place gpu;
  int nic = 0;
  bool direct = true;  // the NIC reads or writes GPU memory; otherwise the host memory nearest to it
};

// From memory to memory. An end that is not direct still needs its upload or download. For `flow` see Fabric::cross.
void add_network(Path& path, const Machine& machine, const NetworkEnd& from, const NetworkEnd& to, sim::Bytes message,
                 std::optional<std::uint64_t> flow);

// On its slowest resource, with that to itself.
double seconds_per_byte(const Machine& machine, const Path& path);

// One use for each resource.
sim::Demand demand_of(const Path& path);

}  // namespace hopcast::cost_models
