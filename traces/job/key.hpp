#pragma once

#include <string_view>

namespace hopcast::traces {

// A key of a job file, which is also a flag.
struct Key {
  std::string_view name;
  std::string_view value;  // as help shows it; "BOOL" for a boolean
  std::string_view help;
  std::string_view group = "Job";  // its heading in the help
};

}  // namespace hopcast::traces
