// The bytes that a message puts on a link, headers included. docs/models/links.md has the sources.
#pragma once

#include "hopcast/topology/pcie.hpp"

namespace hopcast::cost_models {

struct WireBytes {
  sim::Bytes forward;   // along with the data
  sim::Bytes backward;  // requests and acks, against it
};

// Posted writes in TLPs of at most `payload` bytes. DLLPs are left to the caller, as a share of the line, and
// the padding of the last word is ignored.
WireBytes pcie_write(const topology::Pcie& link, sim::Bytes size, double payload);
// Reads of at most `request` bytes, answered in completions of at most `reply` bytes.
WireBytes pcie_read(const topology::Pcie& link, sim::Bytes size, double request, double reply);

// Packets of at most `payload` bytes, in 16-byte flits.
WireBytes nvlink_write(sim::Bytes size, double payload, double header, double ack);

// One RDMA write, whose first packet also carries the address.
WireBytes network_write(sim::Bytes size, double mtu, double header);

}  // namespace hopcast::cost_models
