// Which way a copy goes.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/cost_models/links/paths.hpp"

namespace hopcast::cost_models {

enum class PathChoice { automatic, p2p, host_bounce, pxn };
inline constexpr std::array<std::string_view, 4> kPathChoiceNames = {"auto", "p2p", "host-bounce", "pxn"};

// A GPU, or without one the host memory nearest to the other end.
using CopyEnd = std::optional<Rank>;

struct CopyRequest {
  CopyEnd from;
  CopyEnd to;
  sim::Bytes size;
  PathChoice path = PathChoice::automatic;
  Mover engine = Mover::copy_engine;
  bool duplex = false;  // the same size the other way, at once
  sim::Bytes chunk;     // each a copy of its own; zero for one
  int streams = 1;
  bool pageable = false;
  bool store_and_forward = false;  // a bounced chunk goes up whole before it comes down
  bool queued = false;             // behind other copies, so that the host's time does not count
};

// A part of a route that ends in a memory, where the data waits for the next.
struct Leg {
  Path path;
  sim::Duration setup;
  // A GPU has one engine for each direction of its link to the host. It takes the copies of every stream in turn, and
  // does nothing else during their setup.
  bool takes_turns = false;
};

struct CopyRoute {
  std::string name;    // "p2p", "host-bounce", "gpudirect", ...
  std::string reason;  // for a fallback, why
  std::vector<Leg> legs;
};

// Throws input::Error if the machine has no such route. For `flow` see Fabric::cross.
CopyRoute route_copy(const Machine& machine, const CopyRequest& request, std::uint64_t flow = 0);

}  // namespace hopcast::cost_models
