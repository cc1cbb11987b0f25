// The debug lines are in the forms of NCCL's source, from 2.4 to 2.30.
#include "tests/validate/doctor/logs.hpp"

namespace hopcast::tools {
namespace {

using nlohmann::json;
using testing::all_reduce_log;
using testing::cause_names;
using testing::examined;
using testing::Names;
using testing::predicted_times;

std::string debug_lines(const Names& entries, const std::string& host = "a") {
  std::string text;
  for (const std::string& entry : entries) text += fmt::format("{}:7:9 [0] NCCL INFO {}\n", host, entry);
  return text;
}

std::string nic_lines(const std::string& host, const std::vector<int>& gbps) {
  Names entries = {"NET/IB : Using"};
  for (std::size_t nic = 0; nic < gbps.size(); ++nic) {
    entries[0] += fmt::format(" [{0}]mlx5_{0}:1/IB", nic);
    entries.push_back(
        fmt::format("NET/IB: [{0}] mlx5_{0}:uverbs{0}:1/IB provider=Mlx5 speed={1}000 context=0x1", nic, gbps[nic]));
    entries.push_back(fmt::format("Channel 0{0}/0 : 8[0] -> 0[0] [receive] via NET/IB/{0}/GDRDMA", nic));
  }
  return debug_lines(entries, host);
}

std::string two_node_log(const std::string& changes) {
  return all_reduce_log(predicted_times("dgx-a100:2 " + changes), {"a", "b"});
}

TEST_CASE("Doctor: each fault that a file states is a finding") {
  const testing::TempFolder folder;
  const std::vector<int> sound(8, 200);
  const std::string one_node = all_reduce_log(predicted_times("dgx-a100 --set cluster.p2p=false"), {"a"});
  for (const auto& [text, cause] : std::vector<std::pair<std::string, std::string>>{
           {debug_lines({"Channel 00 : 8[b0] -> 0[70] [receive] via NET/IB/0"}) +
                two_node_log("--set cluster.gpudirect=false"),
            "gpudirect-off"},
           {debug_lines({"Ring 00 : 0[0] -> 1[1] via direct shared memory"}) + one_node, "p2p-off"},
           {"NCCL_P2P_DISABLE=1 ./all_reduce_perf -g 8\n" + one_node, "p2p-off"},
           {debug_lines({"Pattern 4, crossNic 0, nChannels 1, bw 12.0/12.0, type SYS/PIX, sameChannels 1"}) + one_node,
            "missing-nvlink"},
           {"srun --export=ALL,NCCL_IB_DISABLE=1 -N2 all_reduce_perf -g 8\n" +
                two_node_log("--set cluster.network=tcp"),
            "tcp"},
           {nic_lines("a", sound) + nic_lines("b", {200, 200, 200, 100, 200, 200, 200, 200}), "slow-node"},
           {nic_lines("a", sound) + nic_lines("b", std::vector(7, 200)), "slow-node"},
           {nic_lines("a", sound) + debug_lines({"Channel 00 : 0[70] -> 8[70] [receive] via NET/IB/0"}, "b"),
            "gpudirect-off"},
           {debug_lines({"NET/IB : GPU Direct RDMA Disabled for HCA 0 'mlx5_0'"}), "gpudirect-off"},
           {debug_lines({"NET/Socket : Using [0]ib0:192.0.2.1<0>"}), "tcp"},
           {"a:7:9 [0] net_ib.cc:9 NCCL WARN NET/IB : Got completion from peer b<1> with error 4, opcode 0, len 0\n",
            "acs"},
           {"a:7:9 [0] net_ib.cc:9 NCCL WARN NET/IB : Got completion from peer b<1> with error 12, opcode 0, len 0\n",
            "nccl-error"},
           {"a:7:9 [0] transport/nvls.cc:244 NCCL WARN Cuda failure 1 'invalid argument'\n", "fabric-manager"},
           {"a: Test CUDA failure common.cu:892 'system not yet initialized'\n", "fabric-manager"},
           {"x nvidia-fabricmanager.service - NVIDIA fabric manager service\n  Active: failed (Result: exit-code)\n",
            "fabric-manager"}}) {
    CAPTURE(text);
    CHECK(cause_names(examined(folder.write("a.log", text))["findings"]) == Names{cause});
  }
  CHECK(examined(folder.write("a.log", nic_lines("a", sound) + nic_lines("b", sound)))["ok"] == true);
  const std::string alone =
      debug_lines({"NET/Socket : Using [0]ib0:192.0.2.1<0>", "comm 0x1 rank 0 nRanks 8 nNodes 1 localRanks 8"});
  CHECK(examined(folder.write("a.log", alone))["ok"] == true);
}

TEST_CASE("Doctor: the NICs that a log lists are the machine's, unless it was said to have more") {
  const testing::TempFolder folder;
  const std::string debug = nic_lines("a", {100, 100});
  const std::string rows =
      two_node_log("--set cluster.nics_per_node=2 --set cluster.nic_gbps=100 --set cluster.gpus_per_switch=2");
  for (const std::string& files : {folder.write("both.log", debug + rows),
                                   folder.write("rows.log", rows) + " " + folder.write("debug.log", debug)}) {
    const json guessed = examined(files);
    CHECK(guessed["ok"] == true);
    CHECK(guessed["cluster"]["nics_per_node"] == 2);
    CHECK(guessed["cluster"]["nic_gbps"] == 100);
    CHECK(cause_names(examined(files + " --cluster dgx-a100:2")["findings"]) == Names{"few-nics", "slow-node"});
  }
}

TEST_CASE("Doctor: a machine that outruns its links is not the one described") {
  const testing::TempFolder folder;
  const std::string bridged =
      folder.write("c.json", R"({"gpu": "a100-pcie-80gb", "gpus_per_node": 2, "intra_node": "nvlink-bridge"})");
  const std::string log =
      folder.write("a.log", all_reduce_log(predicted_times(bridged), {"a"}, 2, "NVIDIA A100 80GB PCIe"));
  const json guessed = examined(log);
  CHECK(guessed["ok"] == true);
  CHECK(guessed["cluster"]["intra_node"] == "nvlink-bridge");
  const json given = examined(log + " --cluster " + bridged + " --set cluster.intra_node=pcie");
  CHECK_THAT(given["verdict"].get<std::string>(), contains("NOT AS DESCRIBED"));
  CHECK(given["causes"].empty());
  CHECK(given["questions"][0]["set"] == json{{"intra_node", "nvlink-bridge"}});
  // An A100's NVSwitch cannot reduce, so its all-reduce cannot be an H100's.
  CHECK(examined(folder.write("h.log", all_reduce_log(predicted_times("dgx-h100"), {"a"})) +
                 " --cluster dgx-a100")["series"][0]["too_fast"] == true);
}

TEST_CASE("Doctor: a fault that one log states does not change what another is expected to take") {
  const testing::TempFolder folder;
  const auto log = [&](const std::string& host, const char* transport) {
    const std::string route =
        fmt::format("{}:1:1 [0] NCCL INFO Channel 00/0 : 8[0] -> 0[0] [receive] via NET/IB/0{}\n", host, transport);
    return folder.write(host + ".log", route + all_reduce_log(predicted_times("dgx-a100:2", "1G"), {host, host + "2"}));
  };
  const auto expected = [](const std::string& logs) {
    std::map<std::string, double> times;
    const json report = examined(logs + " --cluster dgx-a100:2");
    for (const json& series : report["series"]) times[series["source"]] = series["expected_us"];
    return times;
  };
  const std::string direct = log("a", "/GDRDMA");
  const std::string bounced = log("b", "");
  std::map<std::string, double> alone = expected(direct);
  alone.merge(expected(bounced));
  CHECK(alone.at(bounced) > 1.1 * alone.at(direct));
  CHECK(expected(direct + " " + bounced) == alone);
  CHECK(expected(bounced + " " + direct) == alone);
}

TEST_CASE("Doctor: a cause that a fast measurement refutes is not named") {
  const testing::TempFolder folder;
  const auto rows = [&](const std::string& name, const std::string& cluster) {
    return folder.write(name, testing::all_reduce_rows(predicted_times(cluster, "1G,2G"), 16));
  };
  const std::string slow = rows("slow.log", "dgx-a100:2 --set cluster.gpudirect=false") + " --cluster dgx-a100:2 ";
  CHECK_THAT(examined(slow)["causes"].dump(), contains("gpudirect-off"));
  const json report = examined(slow + rows("fast.log", "dgx-a100:2"));
  CHECK(report["causes"].empty());
  CHECK(report["series"][0]["unexplained"] == true);
  CHECK_THAT(report["next_check"].get<std::string>(), contains("NCCL_DEBUG=INFO"));
}

}  // namespace
}  // namespace hopcast::tools
