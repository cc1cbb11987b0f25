// A node given device by device and link by link.
#pragma once

#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

NodeSpec read_long_form(const input::Object& node, const input::Object& catalogue);

}  // namespace hopcast::topology
