#pragma once

#include <span>
#include <string_view>

#include "hopcast/input/object.hpp"

namespace hopcast::traces {

// A key of a job file, which is also a flag.
struct Key {
  std::string_view name;
  std::string_view value;  // as help shows it; "BOOL" for a boolean
  std::string_view help;
  std::string_view group = "Job";             // its heading in the help
  input::Range range;                         // of a number or a size
  std::span<const std::string_view> choices;  // of a name
};

}  // namespace hopcast::traces
