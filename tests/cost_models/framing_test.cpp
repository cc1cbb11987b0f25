#include "hopcast/cost_models/links/framing.hpp"

#include <algorithm>
#include <sstream>

#include "tests/fixtures.hpp"

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using testing::near;

// A row of pcie-model's output (github.com/pcie-bench/pcie-model at 40703cf), with rates in GB/s: generation, lanes,
// MPS, MRRS, RCB, whether replies are split at it, ECRC, bytes, after coding, after DLLPs, write, read, and both.
void check_against_pcie_model(std::string row) {
  CAPTURE(row);
  std::ranges::replace(row, ',', ' ');
  std::istringstream cells(row);
  topology::Pcie link;
  bool splits = false;
  std::array<double, 6> values = {};
  cells >> link.generation >> link.lanes >> link.max_payload >> link.max_read_request >> link.completion_boundary >>
      splits >> link.ecrc;
  for (double& value : values) cells >> value;
  REQUIRE(cells);
  const auto [bytes, coded, usable, writing, reading, both] = values;

  const Bytes size(bytes);
  const WireBytes write = pcie_write(link, size, link.max_payload);
  const WireBytes read =
      pcie_read(link, size, link.max_read_request, splits ? link.completion_boundary : link.max_payload);
  CHECK(line_rate(link).gigabytes_per_second() == near(coded, 0.001));
  CHECK(usable * (size / write.forward) == near(writing, 0.01));
  CHECK(usable * (size / std::max(read.forward, read.backward)) == near(reading, 0.01));
  CHECK(usable * (size / std::max(read.forward, write.forward + read.backward)) == near(both, 0.01));
}

TEST_CASE("TLP arithmetic agrees with pcie-model") {
  for (const char* row :
       {"1,16,128,512,64,0,0,4096,4,2.656,2.237,2.297,2.152", "3,8,256,512,64,0,0,257,7.877,7.236,6.097,6.261,5.652",
        "4,16,256,512,64,0,0,16,31.51,28.425,11.370,12.633,7.106",
        "5,16,512,512,64,0,0,4096,63.02,57.312,54.745,55.157,52.399"}) {
    check_against_pcie_model(row);
  }
}

TEST_CASE("TLP arithmetic agrees with the whole table of pcie-model") {
  if (testing::skips_without("notes")) return;
  std::ifstream table(testing::shared_file("notes/pcie_expected.csv"));
  std::string row;
  std::getline(table, row);
  while (std::getline(table, row)) check_against_pcie_model(row);
}

TEST_CASE("Gen6 drops a TLP's own framing for the flit's") {
  const topology::Pcie link = {.generation = 6};
  CHECK(line_rate(link).gigabytes_per_second() == near(121));
  CHECK(pcie_write(link, Bytes(512), 256).forward == Bytes(512 + 2 * 16));
  // 236 bytes in each 256 are left for TLPs.
  CHECK(121 * (1 - Profile::guesses().get("pcie.dllp_share", "gen6")) == near(118, 1e-3));
}

TEST_CASE("NVLink and network packets have their published efficiencies") {
  const auto efficiency = [](Bytes size, Bytes wire) { return 100 * (size / wire); };
  const WireBytes packet = nvlink_write(Bytes(256), 256, 16, 16);
  CHECK(efficiency(Bytes(256), packet.forward) == near(94.1, 1e-3));
  CHECK(efficiency(Bytes(256), packet.forward + packet.backward) == near(88.9, 1e-3));
  const Bytes large = sim::mebibytes(1);
  CHECK(efficiency(large, network_write(large, 4096, 26).forward) == near(99.4, 1e-3));
  CHECK(efficiency(large, network_write(large, 1024, 82).forward) == near(92.6, 1e-3));
}

}  // namespace
}  // namespace hopcast::cost_models
