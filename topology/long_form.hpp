// A node given device by device and link by link.
#pragma once

#include "hopcast/input/key_table.hpp"
#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

input::Names long_form_keys();

// The node's own "gpu", "nic_gbps" and "pcie" serve the devices and links that have none.
NodeSpec read_long_form(const input::Object& node, const input::Object& catalogue);

// Without the keys that the short form has too, and those of PCIe.
input::KeyTable long_form_key_table();
input::KeyTable device_key_table();
input::KeyTable link_key_table();

}  // namespace hopcast::topology
