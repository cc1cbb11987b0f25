#include <map>

#include "hopcast/topology/import/products.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::topology {
namespace {

TEST_CASE("A driver's product name gives its own entry of the catalogue") {
  const std::map<std::string, std::string> entries = {
      {"NVIDIA H100 80GB HBM3", "h100-sxm"},
      {"NVIDIA H100 NVL", "h100-nvl"},
      {"NVIDIA H100 PCIe", "h100-pcie"},
      {"NVIDIA H200", "h200-sxm"},
      {"NVIDIA H200 NVL", "h200-nvl"},
      {"NVIDIA H20", "h20"},
      {"NVIDIA H20-3e", "h20-3e"},
      {"NVIDIA GH200 480GB", "gh200"},
      {"NVIDIA GH200 144G HBM3e", "gh200-144gb"},
      {"NVIDIA B300 SXM6 AC", "b300"},
      {"NVIDIA GB300", "gb300"},
      {"Tesla V100-SXM2-16GB", "v100-sxm-16gb"},
      {"Tesla V100-SXM2-32GB", "v100-sxm"},
      {"NVIDIA A40", "a40"},
      {"NVIDIA L4", "l4"},
      {"NVIDIA L40", "l40"},
      {"NVIDIA L40S", "l40s"},
      {"NVIDIA GeForce RTX 4090", "rtx-4090"},
      {"NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000-server"},
      {"NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition", "rtx-pro-6000-max-q"},
      {"NVIDIA RTX PRO 6000 Blackwell Workstation Edition", "rtx-pro-6000"},
      {"AMD Instinct MI300X", "mi300x"},
      {"AMD Instinct MI355X", "mi355x"}};
  for (const auto& [product, entry] : entries) CHECK(catalogue_name(product) == entry);
}

TEST_CASE("A product that the catalogue lacks is not taken for its neighbour") {
  for (const char* product :
       {"NVIDIA GeForce RTX 4090 D", "NVIDIA GeForce RTX 4090 Laptop GPU", "NVIDIA GeForce RTX 3090 Ti",
        "NVIDIA GeForce RTX 5090 D", "NVIDIA A10G", "NVIDIA RTX A4000", "AMD Instinct MI300A", "AMD Instinct MI250X"}) {
    CAPTURE(product);
    CHECK(catalogue_name(product).empty());
  }
}

TEST_CASE("Every GPU of the catalogue has a source, and a server that draws more than it does") {
  const input::Object catalogue = gpu_catalogue();
  for (const std::string& name : catalogue.keys()) {
    CAPTURE(name);
    const input::Object entry = gpu_entry(testing::object(R"("gpu": ")" + name + "\""), catalogue);
    CHECK(!entry.text("source").empty());
    CHECK(read_gpu(entry).server_watts >= read_gpu(entry).watts);
  }
}

TEST_CASE("A CPU family gives its vendor and its memory") {
  const Cluster genoa = testing::cluster(R"("gpu": "l40s", "cpu": "genoa")");
  const NodeSpec& node = genoa.type({}).spec();
  CHECK(node.cpu_vendor == CpuVendor::amd);
  // Twelve channels of DDR5-4800.
  CHECK(std::ranges::find(node.links, LinkKind::memory, &Link::kind)->rate.gigabytes_per_second() ==
        testing::near(12 * 38.4));
  CHECK_THROWS_WITH(testing::cluster(R"("gpu": "l40s", "cpu": "genoa", "cpu_vendor": "intel")"),
                    testing::contains("cpu_vendor is intel"));
}

}  // namespace
}  // namespace hopcast::topology
