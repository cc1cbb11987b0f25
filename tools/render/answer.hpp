// What a command gives back. The files of this folder make one from a typed result, and simulate nothing.
#pragma once

#include <optional>
#include <string>

#include <nlohmann/json.hpp>

namespace hopcast::tools {

using Json = nlohmann::ordered_json;

struct Answer {
  Json json;
  std::string text;
  bool verdict = true;
  Json pictures = {};  // for a report, if they cannot be drawn again from `json`
};

// Null if it is empty.
inline Json json_of(std::optional<double> value) { return value ? Json(*value) : Json(); }

}  // namespace hopcast::tools
