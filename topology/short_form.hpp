// A node described by a few counts, with the rest taken from its GPU's usual machine.
#pragma once

#include "hopcast/input/key_table.hpp"
#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

inline constexpr int kMostGpusPerNode = 128;

input::Names short_form_keys();

// `node` with every default filled in, those of the network included.
input::Object with_usual_machine(const input::Object& node, const input::Object& catalogue);

// The devices and links of a node whose defaults are filled in.
NodeSpec read_short_form(const input::Object& node, const input::Object& catalogue);

// Without those of PCIe.
input::KeyTable short_form_key_table();

}  // namespace hopcast::topology
