#include "hopcast/topology/pcie.hpp"

#include <bit>
#include <cstdio>

#include <fmt/core.h>

namespace hopcast::topology {
namespace {

using input::KeyType;

constexpr auto kPcieKeysRows = std::to_array<input::FileKey>({
    {"pcie", KeyType::text, R"(The PCIe generation and lanes, such as `"gen4 x16"`)"},
    {"pcie_mps", KeyType::count, "PCIe's maximum payload size in bytes, a power of two (default 256)", {128, 4096}},
    {"pcie_mrrs",
     KeyType::count,
     "PCIe's maximum read request size in bytes, a power of two (default 512)",
     {128, 4096}},
    {"pcie_rcb",
     KeyType::count,
     "PCIe's read completion boundary, 64 or 128 bytes, if the replies to reads are split at it (default: replies have "
     "the usual size for the PCIe generation)",
     {64, 128}},
    {"pcie_tags",
     KeyType::count,
     "PCIe reads that can be outstanding at once (default 256, or 768 from gen4)",
     {1, 16384}},
    {"pcie_ecrc", KeyType::flag, "Whether PCIe packets carry an end-to-end CRC (default false)"},
});
constexpr input::KeyTable kPcieKeys(kPcieKeysRows);

}  // namespace

sim::Bandwidth line_rate(const Pcie& link) {
  const double coding = link.generation <= 2 ? 8.0 / 10 : link.generation <= 5 ? 128.0 / 130 : 242.0 / 256;
  return sim::gigabits_per_second(kGigatransfers.at(link.generation - 1) * coding * link.lanes);
}

std::string to_string(const Pcie& link) { return fmt::format("gen{} x{}", link.generation, link.lanes); }

input::Names pcie_keys() { return kPcieKeys.names(); }

Pcie read_pcie(const input::Object& owner) {
  const std::string text = owner.text("pcie");
  Pcie link;
  char extra = 0;
  const int fields =
      std::sscanf(text.c_str(), " %*1[gG]%*1[eE]%*1[nN]%2d %*1[xX]%3d %c", &link.generation, &link.lanes, &extra);
  const bool is_bare = fields == 1 && text.find_first_not_of("genGEN 0123456789") == std::string::npos;
  if ((fields != 2 && !is_bare) || link.generation < 1 || link.generation > 6 || link.lanes < 1 || link.lanes > 32) {
    owner.fail("pcie", fmt::format("expected gen1 to gen6 and x1 to x32, as in \"gen4 x16\", not '{}'",
                                   input::printable(text)));
  }

  const auto power_of_two = [&](std::string_view key, int fallback) {
    const unsigned value = kPcieKeys.count(owner, key, fallback);
    if (owner.has(key) && !std::has_single_bit(value)) {
      owner.fail(key, fmt::format("must be a power of two; try {} or {}", std::bit_floor(value), std::bit_ceil(value)));
    }
    return static_cast<int>(value);
  };
  link.max_payload = power_of_two("pcie_mps", link.max_payload);
  link.max_read_request = power_of_two("pcie_mrrs", link.max_read_request);
  link.completion_boundary = power_of_two("pcie_rcb", 0);
  // Ten-bit tags came with gen4.
  link.tags = kPcieKeys.count(owner, "pcie_tags", link.generation >= 4 ? 768 : 256);
  link.ecrc = owner.flag("pcie_ecrc", false);
  return link;
}

input::KeyTable pcie_key_table() { return kPcieKeys; }

}  // namespace hopcast::topology
