// When a router that goes by prefix goes by load instead. The figures are the defaults of sglang-router 0.3.2.
#pragma once

namespace hopcast::serving {

// Of a prompt. A shorter prefix saves too little to be followed.
inline constexpr double kLeastPrefixShare = 0.3;

// Each load is a count of unfinished requests.
constexpr bool is_too_crowded(int load, int least_load) {
  constexpr int kMostExtra = 64;
  constexpr double kMostFactor = 1.5;
  return load - least_load > kMostExtra && load > kMostFactor * least_load;
}

}  // namespace hopcast::serving
