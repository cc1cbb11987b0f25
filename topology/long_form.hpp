// A node given device by device and link by link.
#pragma once

#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

input::Names long_form_keys();

// The node's own "gpu", "nic_gbps" and "pcie" serve the devices and links that have none.
NodeSpec read_long_form(const input::Object& node, const input::Object& catalogue);

}  // namespace hopcast::topology
