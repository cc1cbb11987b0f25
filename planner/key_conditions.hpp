// What a key needs before it can have an effect.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/input/error.hpp"

namespace hopcast::planner {

struct KeyCondition {
  input::Names keys;
  bool is_met = false;
  std::string_view text;  // completes "has no effect without"
};

using KeyConditions = std::vector<KeyCondition>;

// Empty if the key has all that it needs.
inline std::string_view first_unmet(const KeyConditions& conditions, std::string_view key) {
  for (const KeyCondition& condition : conditions) {
    if (!condition.is_met && std::ranges::count(condition.keys, key) > 0) return condition.text;
  }
  return "";
}

// Completes "has no effect", unless nothing is lacking.
inline std::string without(std::string_view lack) { return lack.empty() ? "" : "without " + std::string(lack); }

}  // namespace hopcast::planner
