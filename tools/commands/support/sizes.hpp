#pragma once

#include "hopcast/input/object.hpp"

namespace hopcast::tools {

// --sizes: "A,B,C", where each may also be MIN:MAX, doubling.
std::vector<sim::Bytes> read_sizes(const input::Object& flags, const std::string& fallback);

}  // namespace hopcast::tools
