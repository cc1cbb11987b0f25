#pragma once

#include <array>
#include <string>

#include "hopcast/input/key_table.hpp"
#include "hopcast/input/object.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::topology {

// GT/s of each generation.
inline constexpr std::array kGigatransfers = {2.5, 5.0, 8.0, 16.0, 32.0, 64.0};

// A PCIe link as it is configured. Sizes are in bytes.
struct Pcie {
  int generation = 4;
  int lanes = 16;
  int max_payload = 256;        // MPS: the most data in one TLP
  int max_read_request = 512;   // MRRS
  int completion_boundary = 0;  // RCB, if read replies are split at it; else they fill max_payload
  int tags = 256;               // reads in flight
  bool ecrc = false;

  bool operator==(const Pcie&) const = default;
};

// After line coding, or for gen6 after the flit's CRC and error correction.
sim::Bandwidth line_rate(const Pcie& link);

// "gen4 x16"
std::string to_string(const Pcie& link);

// From the "pcie" key and the optional "pcie_*" keys beside it.
Pcie read_pcie(const input::Object& owner);
input::Names pcie_keys();

input::KeyTable pcie_key_table();

}  // namespace hopcast::topology
