// The families of CPU, which decide what lies between a node's PCIe slots.
#pragma once

#include "hopcast/input/object.hpp"

namespace hopcast::topology {

input::Object host_catalogue();

// `node` with "cpu", and what that family implies. If it names none, the family is the vendor's usual one for the
// node's PCIe generation.
input::Object with_host(const input::Object& node);

}  // namespace hopcast::topology
