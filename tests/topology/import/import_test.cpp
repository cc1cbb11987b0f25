#include "tests/topology/import/files.hpp"

namespace hopcast::tools {
namespace {

using Json = nlohmann::json;
using testing::edited;
using testing::fixture;
using testing::fixture_path;
using testing::near;

constexpr const char* kCard = " --gpu a100-pcie-80gb";

TEST_CASE("Topology: every format of one node gives the same node") {
  for (const std::string name : {"matrix.txt", "nccl.xml", "hwloc.xml", "lspci.txt"}) {
    CAPTURE(name);
    const Json node = json_of("topology " + fixture_path(name) + (name == "matrix.txt" ? kCard : ""));
    CHECK(node["gpus"] == 2);
    CHECK(node["nics"] == 1);
    CHECK(node["numa_nodes"] == 1);
    CHECK(node["cluster"]["gpu"] == "a100-pcie-80gb");
    CHECK(node["cluster"]["pcie"] == "gen4 x16");
    CHECK(node["cluster"]["nic_gbps"] == 200);
    CHECK(node["paths"][0]["to_gpus"][1]["path"] == (name == "lspci.txt" ? "PIX" : "NV12"));
    CHECK(node["paths"][1]["to_nics"][0] == "PIX");
    CHECK(node["paths"][0]["to_host"]["gb_s"].get<double>() == near(26, 0.1));
  }
}

TEST_CASE("Topology: files merge in any order, and each settles what the others leave open") {
  std::vector<std::string> names = {"lspci.txt", "matrix.txt", "p2p.txt", "topology.conf"};
  const auto merged = [&] {
    std::string line = "topology";
    for (const std::string& name : names) line += " " + fixture_path(name);
    return json_of(line);
  };
  const Json first = merged();
  CHECK(first["paths"][0]["to_gpus"][1]["path"] == "NV12");
  CHECK(first["cluster"]["nodes"] == 16);
  CHECK(first["cluster"]["cpu_vendor"] == "amd");
  CHECK_THAT(first["cluster"]["links"].dump(), contains(R"("pcie_mrrs":4096)"));
  CHECK_THAT(first["assumptions"].dump(), !contains("P2P") && !contains("ACS") && !contains("NVLink"));
  CHECK_THAT(json_of("topology " + fixture_path("lspci.txt"))["assumptions"].dump(),
             contains("NVLink") && contains("P2P"));
  for (int turn = 0; turn < 3; ++turn) {
    std::ranges::rotate(names, names.begin() + 1);
    CHECK(merged()["cluster"] == first["cluster"]);
  }
  const Outcome mixed = hopcast("topology examples/topo.txt " + fixture_path("nccl.xml"));
  CHECK(mixed.status == 2);
  CHECK_THAT(mixed.err, contains("files of one machine"));
}

TEST_CASE("Topology: NVLinks that outnumber a GPU's own go through a switch") {
  const testing::TempFolder folder;
  const auto links_of = [&](const std::string& cell) {
    const std::string matrix = "GPU0 GPU1 GPU2 GPU3\nGPU0 X @ @ @\nGPU1 @ X @ @\nGPU2 @ @ X @\nGPU3 @ @ @ X\n";
    return json_of("topology --gpu a100-sxm-80gb " +
                   folder.write("m.txt", edited(matrix, "@", cell)))["cluster"]["links"]
        .dump();
  };
  CHECK_THAT(links_of("NV12"), contains("nvswitch"));
  CHECK_THAT(links_of("NV4"), !contains("nvswitch"));
  CHECK_THAT(hopcast("topology examples/topo.txt --gpu rtx-4090").err, contains("check --gpu"));
}

TEST_CASE("Topology: the network comes from Slurm or from ibnetdiscover") {
  const Json tree = json_of("topology " + fixture_path("topology.conf") + " --gpu h100-sxm");
  CHECK(tree["fabric"]["levels"] == 3);
  CHECK(tree["cluster"]["nodes"] == 16);
  CHECK(tree["cluster"]["nodes_per_leaf"] == 4);
  CHECK(tree["cluster"]["nodes_per_pod"] == 8);

  const testing::TempFolder folder;
  const std::string blocks =
      folder.write("blocks.conf", "BlockName=a Nodes=n[1-4]\nBlockName=b Nodes=n[5-8]\nBlockSizes=4\n");
  CHECK(json_of("topology --gpu gb200 " + blocks)["cluster"]["nvlink_domain"] == 16);

  const Json cables = json_of("topology " + fixture_path("ibnetdiscover.txt") + kCard)["cluster"];
  CHECK(cables["nodes"] == 4);
  CHECK(cables["nodes_per_leaf"] == 2);
  CHECK(cables["oversubscription"] == 2);
  CHECK(cables["nic_gbps"] == 200);
}

TEST_CASE("Topology: --cluster takes another tool's file as it takes the cluster file written from it") {
  const testing::TempFolder folder;
  const std::string written = folder.path() + "/cluster.json";
  REQUIRE(hopcast("topology examples/topo.txt --nodes 2 --output " + written + kCard).status == 0);
  const std::string sweep = "collective --sizes 1K,1G --cluster ";
  CHECK(json_of(sweep + written).at("points") == json_of(sweep + "examples/topo.txt:2" + kCard).at("points"));
  CHECK(json_of(sweep + written + " --set cluster.nic_gbps=25")["points"][1]["time_us"] >
        json_of(sweep + written)["points"][1]["time_us"]);
  CHECK(json_of("topology " + written)["paths"] == json_of(std::string("topology examples/topo.txt") + kCard)["paths"]);

  // The same node, written by hand in the short form.
  const std::string plain =
      folder.write("plain.json", R"({"gpu": "a100-pcie-80gb", "gpus_per_node": 2, "cpu_sockets": 1,
      "gpus_per_switch": 2, "intra_node": "nvlink-bridge", "nics_per_node": 1, "nodes": 2})");
  CHECK(json_of(sweep + fixture_path("matrix.txt") + ":2" + kCard)["points"][1]["time_us"].get<double>() ==
        near(json_of(sweep + plain)["points"][1]["time_us"], 0.01));
}

TEST_CASE("Topology: without a GPU model it shows the paths, and predicts nothing") {
  const Json node = json_of("topology examples/topo.txt");
  CHECK(node["paths"][0]["to_gpus"][2] == Json{{"path", "SYS"}});
  CHECK(node["cluster"].is_null());
  for (const std::string line :
       {"collective --cluster examples/topo.txt", "topology examples/topo.txt --output /dev/null"}) {
    CHECK(hopcast(line).status == 2);
    CHECK_THAT(hopcast(line).err, contains("--gpu"));
  }
}

TEST_CASE("Topology: Graphviz has every link, a name stays text, and no input is overwritten") {
  const testing::TempFolder folder;
  const std::string xml = folder.write("n.xml", edited(fixture("nccl.xml"), "mlx5_0", R"(a&quot;];\N)"));
  const Json node = json_of("topology " + xml + " --graphviz " + folder.path() + "/n.dot");
  const std::string dot = input::read_file(folder.path() + "/n.dot", sim::mebibytes(1));
  CHECK(dot.size() - edited(dot, "--", "-").size() == node["cluster"]["links"].size());
  CHECK_THAT(dot, contains(R"(a\"];\\N)"));
  CHECK_THAT(hopcast("topology " + xml + " --output " + xml).err, contains("overwrite"));
}

TEST_CASE("Topology: with no file it asks nvidia-smi and lspci") {
  const testing::TempFolder folder;
  const auto install = [&](const std::string& name, const std::string& script) {
    std::filesystem::permissions(folder.write(name, "#!/bin/sh\n" + script), std::filesystem::perms::owner_all);
  };
  const std::string path = std::getenv("PATH");
  setenv("PATH", (folder.path() + ":" + path).c_str(), 1);
  install("nvidia-smi", "exit 9");
  install("lspci", "exit 0");
  const Outcome bare = hopcast("topology");
  install("lspci", "cat " + fixture_path("lspci.txt"));
  install("nvidia-smi",
          "cd " + fixture_path("") + "\ncase $2 in -m) cat matrix.txt;; -p2p) cat p2p.txt;; *) cat query.csv;; esac");
  const Outcome full = hopcast("topology");
  const Outcome health = hopcast("doctor");
  setenv("PATH", path.c_str(), 1);
  CHECK(bare.status == 2);
  CHECK_THAT(bare.err, contains("finds a GPU"));
  CHECK_THAT(full.out, contains("a100-pcie-80gb, 0000:13:00.0") && contains("NV12"));
  CHECK(health.status == 0);
}

// The readings are those of the samples' own notes.
TEST_CASE("Topology: real files give their known readings") {
  if (testing::skips_without("samples")) return;
  struct Sample {
    std::string file;
    std::array<int, 3> counts;  // GPUs, NICs and NUMA nodes
    std::string paths;          // from gpu0 to gpu1 and to the last
  };
  for (const Sample& sample : std::vector<Sample>{{"smi/dgx1_v100_8gpu.txt", {8, 4, 2}, "NV1 SYS"},
                                                  {"smi/dgx_a100_8gpu_12nic.txt", {8, 12, 4}, "NV12 NV12"},
                                                  {"smi/polaris_4xa100_markdown_table.md", {4, 2, 4}, "NV4 NV4"},
                                                  {"smi/hgx_h800_8gpu_clipped_affinity.txt", {8, 0, 2}, "NV8 NV8"},
                                                  {"smi/hgx_h100_8gpu_no_nic.txt", {8, 0, 2}, "NV18 NV18"},
                                                  {"smi/gh200_4gpu.txt", {4, 0, 4}, "NV6 NV6"},
                                                  {"smi/gb200_4gpu_8nic.txt", {4, 8, 2}, "NV18 NV18"},
                                                  {"smi/a100pcie_4gpu_bridge_pairs.txt", {4, 0, 4}, "NV12 SYS"},
                                                  {"smi/l40s_4gpu.txt", {4, 2, 2}, "NODE SYS"},
                                                  {"smi/rtxpro6000_8gpu_switches_ansi.txt", {8, 0, 2}, "PIX SYS"},
                                                  {"smi/rtx4090_8gpu_two_switches.txt", {8, 1, 2}, "PIX SYS"},
                                                  {"smi/rtx4090_8gpu_all_sys.txt", {8, 2, 2}, "NODE SYS"},
                                                  {"smi/rtx5090_2gpu.txt", {2, 0, 1}, "PHB PHB"},
                                                  {"smi/rtx3090_2gpu_blank_numa.txt", {2, 0, 2}, "SYS SYS"},
                                                  {"smi/gtx10xx_7gpu_soc_ansi.txt", {7, 0, 2}, "PHB SYS"},
                                                  {"nccl_xml/azure_ndv4.xml", {8, 8, 4}, "PIX SYS"},
                                                  {"nccl_xml/aws_p4d.xml", {8, 4, 2}, "NV12 NV12"},  // assumed
                                                  {"nccl_xml/dump_8xh800.xml", {8, 8, 2}, "NV8 NV8"},
                                                  {"nccl_xml/dump_4x4090_epyc_nps4.xml", {4, 1, 4}, "NODE SYS"},
                                                  {"nccl_xml/dump_6x4090_numa_minus1.xml", {6, 1, 1}, "NODE NODE"},
                                                  {"nccl_xml/edited_dump_8xb200_vm.xml", {8, 13, 2}, "NV18 NV18"},
                                                  {"nccl_xml/rccl_8p_940.xml", {8, 8, 2}, "XGMI XGMI"},
                                                  {"hwloc/dgx2_16xv100_v3.xml", {16, 0, 2}, "NV6 NV6"},
                                                  {"hwloc/lassen_power9_4xv100_v2.xml", {4, 4, 2}, "NV2 NV2"},
                                                  {"lspci/hgx_h100_gpu_nic_path.txt", {1, 1, 1}, "X X"},
                                                  {"lspci/rtxpro6000_pair_pex890xx_path.txt", {2, 0, 1}, "PIX PIX"}}) {
    const std::string path = testing::shared_file("samples/topology/" + sample.file);
    CAPTURE(sample.file);
    const Json node = json_of("topology " + path);
    CHECK(Json{node["gpus"], node["nics"], node["numa_nodes"]} == Json(sample.counts));
    const Json& row = node["paths"][0]["to_gpus"];
    CHECK(row[row.size() > 1 ? 1 : 0]["path"].get<std::string>() + " " + row.back()["path"].get<std::string>() ==
          sample.paths);
  }
}

}  // namespace
}  // namespace hopcast::tools
