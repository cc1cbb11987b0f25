#include "hopcast/cost_models/links/framing.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::cost_models {
namespace {

using sim::Bytes;

constexpr double kRequestHeader = 16;  // with a 64-bit address
constexpr double kCompletionHeader = 12;

double pieces(Bytes size, double piece) { return std::ceil(size.count() / piece); }

// Framing, sequence number and LCRC take 8 bytes, except in gen6's flits, which have their own.
Bytes tlp_overhead(const topology::Pcie& link, double header) {
  return Bytes(header + (link.generation < 6 ? 8 : 0) + (link.ecrc ? 4 : 0));
}

}  // namespace

WireBytes pcie_write(const topology::Pcie& link, Bytes size, double payload) {
  return {size + tlp_overhead(link, kRequestHeader) * pieces(size, payload), Bytes()};
}

WireBytes pcie_read(const topology::Pcie& link, Bytes size, double request, double reply) {
  return {size + tlp_overhead(link, kCompletionHeader) * pieces(size, std::min(request, reply)),
          tlp_overhead(link, kRequestHeader) * pieces(size, request)};
}

WireBytes nvlink_write(Bytes size, double payload, double header, double ack) {
  return {Bytes(16 * pieces(size, 16)) + Bytes(header * pieces(size, payload)), Bytes(ack * pieces(size, payload))};
}

WireBytes network_write(Bytes size, double mtu, double header) {
  constexpr double kAddress = 16;  // RETH
  return {size + Bytes(kAddress + header * pieces(size, mtu)), Bytes()};
}

}  // namespace hopcast::cost_models
