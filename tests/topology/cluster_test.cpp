#include <set>

#include "tests/fixtures.hpp"

namespace hopcast::topology {
namespace {

using testing::cluster;
using testing::contains;
using testing::near;
using testing::preset;

std::string devices_on(const NodeType& type, const Route& route) {
  std::string names;
  for (const Hop hop : route.hops) names += type.spec().devices[type.target(hop)].name + " ";
  return names;
}

std::string between_gpus(const Cluster& machine, int a, int b) {
  const NodeType& type = machine.spec().groups[0].type;
  return devices_on(type, type.host_route(type.gpu_device(a), type.gpu_device(b)));
}

TEST_CASE("Every GPU of the catalogue makes a cluster on its own") {
  const std::vector<std::string> names = gpu_catalogue().keys();
  REQUIRE(!names.empty());
  for (const std::string& name : names) {
    const Cluster machine = cluster(R"("nodes": 2, "gpu": ")" + name + "\"");
    CHECK(machine.gpu(machine.gpu_count() - 1).name == name);
    CHECK(machine.spec().groups[0].type.nic_count() > 0);
  }
}

TEST_CASE("The presets have their data sheets' sizes and rates") {
  const auto nvlink = [](const Cluster& machine) {
    return machine.wire(machine.wire(machine.place(0), machine.spec().groups[0].type.nvswitch_hop(0).value()))
        .rate.gigabytes_per_second();
  };
  CHECK(nvlink(preset("dgx-a100")) == near(300));
  CHECK(nvlink(preset("dgx-h100")) == near(450));
  CHECK(nvlink(preset("hgx-h800")) == near(200));
  CHECK(nvlink(preset("dgx-b200")) == near(900));
  CHECK(preset("dgx-h100:16").gpu_count() == 128);
  CHECK(preset("rtx-4090-x8").gpu_count() == 8);
  CHECK_FALSE(preset("rtx-4090-x4").spec().groups[0].type.spec().p2p);

  const Cluster racks = preset("gb200-nvl72:36");
  CHECK(preset("gb200-nvl72").gpu_count() == 72);
  CHECK(racks.domain(racks.place(71)) == 0);
  CHECK(racks.domain(racks.place(72)) == 1);
}

TEST_CASE("A route takes the switch, the host bridge or the socket link, as near as it can") {
  const Cluster dgx = preset("dgx-a100");
  CHECK(between_gpus(dgx, 0, 1) == "switch0 gpu1 ");
  CHECK(between_gpus(dgx, 0, 2) == "switch0 bridge0 cpu0 bridge1 switch1 gpu2 ");
  CHECK(between_gpus(dgx, 0, 7) == "switch0 bridge0 cpu0 cpu1 bridge3 switch3 gpu7 ");
  CHECK(dgx.spec().groups[0].type.nearest_nics(5) == std::vector{4, 5});
  CHECK(between_gpus(cluster(R"("gpu": "a100-sxm-80gb", "acs": true)"), 0, 1) == "switch0 bridge0 switch0 gpu1 ");
  CHECK(between_gpus(cluster(R"("gpu": "rtx-5090", "gpus_per_bridge": 2)"), 0, 1) == "bridge0 gpu1 ");
}

TEST_CASE("Eight V100s are wired as a DGX-1") {
  const Cluster dgx = preset("dgx-1");
  const NodeType& type = dgx.spec().groups[0].type;
  const auto links_from = [&](int gpu) {
    std::string counts;
    for (int peer = 0; peer < 8; ++peer) {
      const Route& route = type.nvlink_route(gpu, peer);
      counts += std::to_string(route.hops.empty() ? 0 : type.link(route.hops[0]).nvlinks);
    }
    return counts;
  };
  // Rows of nvidia-smi topo -m.
  CHECK(links_from(0) == "01122000");
  CHECK(links_from(6) == "00101202");
}

TEST_CASE("Every wire of a cluster has a name of its own") {
  const Cluster machine = cluster(R"("oversubscription": 2, "nodes_per_leaf": 2, "node_types": [
      {"gpu": "h100-sxm", "nodes": 2, "gpus_per_node": 2}, {"gpu": "l40s", "nodes": 3, "gpus_per_node": 3}])");
  CHECK(machine.gpu_count() == 13);
  CHECK(machine.place(10).node == 4);
  CHECK(machine.gpu(4).name == "l40s");
  CHECK(machine.wire_name(machine.port_wire(machine.place(12), 2, true)) == "node4 nic2 > leaf");
  std::set<std::string> names;
  for (WireId wire = 0; wire < machine.wire_count(); ++wire) names.insert(machine.wire_name(wire));
  // Host memory has one wire for both directions, in each of the five nodes.
  CHECK(names.size() == machine.wire_count() - 5);
}

TEST_CASE("Rails keep a NIC's traffic under its leaf, and a fat tree a node's") {
  const Cluster rails = cluster(R"("gpu": "h100-sxm", "nodes": 64, "oversubscription": 2)");
  CHECK(rails.fabric().cross({0, 3}, {31, 3}, 0).switches == 1);
  CHECK(rails.fabric().cross({0, 3}, {1, 4}, 0).switches == 3);
  const Crossing far = rails.fabric().cross({0, 3}, {32, 3}, 0);
  REQUIRE(far.uplink_count == 2);
  // 32 ports of 50 GB/s at 2:1.
  CHECK(rails.fabric().rate(far.uplinks[0]).gigabytes_per_second() == near(800));

  const Cluster tree = cluster(
      R"("gpu": "h100-sxm", "nodes": 64, "fabric": "fat-tree", "nodes_per_pod": 16, "pod_oversubscription": 4)");
  CHECK(tree.fabric().cross({0, 3}, {3, 4}, 0).switches == 1);
  CHECK(tree.fabric().cross({0, 3}, {4, 3}, 0).uplink_count == 0);
  const Crossing pods = tree.fabric().cross({0, 0}, {16, 0}, 0);
  CHECK(pods.switches == 5);
  CHECK(tree.fabric().rate(pods.uplinks[0]).gigabytes_per_second() == near(16 * 8 * 50 / 4.0));
}

constexpr const char* kDevices = R"("devices": [
    {"name": "a", "kind": "gpu", "gpu": "h100-sxm"}, {"name": "b", "kind": "gpu", "gpu": {"base": "h100-sxm", "sms": 100}},
    {"name": "s1", "kind": "nvswitch"}, {"name": "s2", "kind": "nvswitch"},
    {"name": "root", "kind": "host-bridge"}, {"name": "cpu", "kind": "socket"}, {"name": "ram", "kind": "memory"}],
    "links": [{"from": "root", "to": "cpu", "gb_s": 70}, {"from": "ram", "to": "cpu", "gb_s": 200},
              {"from": "a", "to": "root", "pcie": "gen5 x8"})";

TEST_CASE("The long form gives any graph, and its NVSwitches act as one") {
  const Cluster machine = cluster(std::string(kDevices) + R"(, {"from": "root", "to": "b", "pcie": "Gen4 x16"},
      {"from": "a", "to": "s1", "nvlinks": 9}, {"from": "a", "to": "s2", "nvlinks": 8}, {"from": "s2", "to": "b", "nvlinks": 18}])");
  const NodeType& type = machine.spec().groups[0].type;
  CHECK(machine.gpu(1).sms == 100);
  CHECK(machine.gpu(1).memory == machine.gpu(0).memory);
  CHECK(between_gpus(machine, 0, 1) == "root b ");
  CHECK(type.link(type.nvlink_route(0, 1).hops[0]).rate.gigabytes_per_second() == near(17 * 25));
}

TEST_CASE("A machine that cannot be is refused by key") {
  CHECK_THROWS_WITH(cluster(std::string(kDevices) + "]"), contains("test.json: links: 'b' is unreachable"));
  CHECK_THROWS_WITH(cluster(std::string(kDevices) + R"(, {"from": "b", "to": "rot", "pcie": "gen4"}])"),
                    contains("links.3.to") && contains("did you mean 'root'?"));
  CHECK_THROWS_WITH(cluster(std::string(kDevices) + R"(, {"from": "a", "to": "b", "nvlinks": 19}])"),
                    contains("but it has 18"));
  CHECK_THROWS_WITH(cluster(R"("gpu": "h100-sxm", "nodes": 2, "nics_per_node": 0)"),
                    contains("nics_per_node") && contains("unreachable"));
  CHECK_THROWS_WITH(cluster(R"("gpu": "h100")"), contains("gpu: no GPU is called 'h100'; did you mean 'h100-sxm'?"));
  CHECK_THROWS_WITH(cluster(R"("gpu": "rtx-4090", "intra_node": "nvswitch")"), contains("has no NVLink"));
  CHECK_THROWS_WITH(cluster(R"("gpu": "h20", "pcie": "gen7 x16")"), contains("gen1 to gen6"));
  CHECK_THROWS_WITH(cluster(R"("gpu": "gb200", "nvlink_domain": 70)"), contains("try 68 or 72"));
  CHECK_THROWS_WITH(preset("dgx-h100:1000000"), contains("the limit is 1048576"));
}

}  // namespace
}  // namespace hopcast::topology
