// The flags that limit a search, with the ranges and defaults that the commands share.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

inline constexpr Flag kThreadsFlag = {"threads", "N", "Cores to use (all)"};

inline int read_threads(const input::Object& flags, int fallback) {
  return flags.count(kThreadsFlag.name, {1, 4096}, fallback);
}

// How many plans to show.
inline int read_top(const input::Object& flags) { return flags.count("top", {1, 10'000}, 10); }

inline int read_max_gpus(const input::Object& flags, int fallback = 131'072) {
  return flags.count("max_gpus", {1, topology::kMostGpus}, fallback);
}

}  // namespace hopcast::tools
