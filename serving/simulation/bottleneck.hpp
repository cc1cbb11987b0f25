// What holds a deployment back under a load.
#pragma once

#include <array>
#include <string_view>

#include "hopcast/serving/simulation/outcome.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {

// Requests wait for room in the KV cache, for a place in the batch, for the prompts ahead of them, for their cache to
// arrive, or for the front end to take them in. Otherwise they wait little, and the time of a step is what counts.
enum class Limit { kv_cache, max_batch, prefill, kv_transfer, front_end, step_time };
inline constexpr std::array<std::string_view, 6> kLimitNames = {"kv_cache",    "max_batch", "prefill",
                                                                "kv_transfer", "front_end", "step_time"};
constexpr std::string_view name_of(Limit value) { return kLimitNames[static_cast<int>(value)]; }

struct Bottleneck {
  Limit limit = Limit::step_time;
  int pool = 0;
  sim::Duration wait;          // of the mean request, for that
  StepPart part = kDensePart;  // the largest of that pool's steps
};

Bottleneck bottleneck_of(const Outcome& outcome, const Deployment& deployment);

}  // namespace hopcast::serving
