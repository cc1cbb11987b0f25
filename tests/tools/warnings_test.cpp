// Input that has no effect is named, on standard error and in the JSON. tests/keys/key_effects_test.cpp tries every
// key of the files; these try each way of giving one, and the flags of the other commands.
#include <map>
#include <set>

#include <fmt/format.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

// What the warnings are about, after checking that both outputs have the same.
std::vector<std::string> idle_input(const std::string& line) {
  const Outcome outcome = hopcast(line + " --json");
  INFO(line + "\n" + outcome.err);
  REQUIRE(outcome.status <= 1);
  const std::vector<std::string> warnings = nlohmann::json::parse(outcome.out).at("warnings");
  std::vector<std::string> subjects;
  std::string printed;
  for (const std::string& warning : warnings) {
    printed += "warning: " + warning + "\n";
    if (const std::size_t end = warning.find(" has no effect "); end != std::string::npos)
      subjects.push_back(warning.substr(0, end));
  }
  CHECK(outcome.err == printed);
  return subjects;
}

using Subjects = std::vector<std::string>;

std::string small_job(const std::string& command, const std::string& cluster = "dgx-h100") {
  return fmt::format("{} --cluster {} --model gpt2 --seq-len 128 --global-batch 32 ", command, cluster);
}

TEST_CASE("A key with no effect is named as it was given") {
  const testing::TempFolder folder;
  const std::string simulate = small_job("simulate");
  CHECK(idle_input(simulate).empty());
  CHECK(idle_input(simulate + "--prefetch 2") == Subjects{"--prefetch"});
  CHECK(idle_input(simulate + "--prefetch 2 --zero 3").empty());
  CHECK(idle_input(simulate + "--set job.sample_bytes=1MB") == Subjects{"--set job.sample_bytes"});
  const std::string job = folder.write("job.json", R"({"input_prefetch": 4, "overlap_pp": false, "cp_mode": "ring"})");
  CHECK(idle_input(simulate + "--job " + job) == Subjects{job + ": input_prefetch"});
  CHECK(idle_input(simulate + "--set model.top_k=2") == Subjects{"--set model.top_k"});
  const std::string cluster = folder.write("c.json", R"({"gpu": "h100-sxm", "routing_seed": 3, "memory_channels": 2})");
  CHECK(idle_input(small_job("simulate", cluster + ":2")) == Subjects{cluster + ": routing_seed"});
}

TEST_CASE("Oversubscription that cannot bind is warned of, and left out of the heading") {
  const std::string line = small_job("simulate", "dgx-h100:4") + "--set cluster.oversubscription=4";
  CHECK(idle_input(line) == Subjects{"--set cluster.oversubscription"});
  CHECK_THAT(hopcast(line).out, !contains("4:1"));
  CHECK(idle_input(line + " --set cluster.nodes_per_leaf=2").empty());
  CHECK_THAT(hopcast(line + " --set cluster.nodes_per_leaf=2").out, contains("4:1"));
}

TEST_CASE("Among several plans or variants, a key is idle only if it is so in all") {
  CHECK(idle_input(small_job("compare") + "--tp 1 --prefetch 2 --vary zero=1,3").empty());
  CHECK(idle_input(small_job("compare") + "--tp 1 --prefetch 2 --vary zero=0,1") == Subjects{"--prefetch"});
  CHECK(idle_input(small_job("compare") + "--tp 1 --vary nic_gbps=400,100") == Subjects{"--set cluster.nic_gbps"});
  for (const char* command : {"plan", "capacity --tokens 1B --max-gpus 8", "tune gradients"})
    CHECK(idle_input(small_job(command) + "--pp 1 --tp 1 --cache-hit-rate 0.5") == Subjects{"--cache-hit-rate"});
}

TEST_CASE("A plan's own job and command draw no warning") {
  const testing::TempFolder folder;
  for (const char* held : {"--tp 1 --pp 1", "--tp 4 --pp 2", "--framework deepseek --pp 1", "--phase decode"}) {
    CAPTURE(held);
    const std::string job = folder.path() + "/job.json";
    const std::string text = hopcast(small_job("plan") + held + " --top 1 --output " + job).out;
    CHECK(idle_input(text.substr(text.rfind("simulate --"))).empty());
    CHECK(idle_input(small_job("simulate") + "--job " + job).empty());
  }
}

TEST_CASE("A job that a command does not load is warned of", "[large]") {
  CHECK(idle_input("doctor examples/topo.txt --gpu a100-pcie-80gb --tp 2") == Subjects{"--tp"});
  CHECK(idle_input("doctor examples/topo.txt --gpu a100-pcie-80gb --set cluster.sharp=true") ==
        Subjects{"--set cluster.sharp"});
  CHECK(idle_input("calibrate examples/all_reduce.log --model gpt2") == Subjects{"--model"});
}

// Tries each flag of a command on each line. `values` must have every flag that is not in `others`.
void check_flags(const std::string& command, const std::vector<std::string>& lines,
                 const std::map<std::string, std::string>& values, std::set<std::string> others) {
  others.insert({"help", "json", "cluster", "gpu", "profile", "set"});
  const nlohmann::json described = nlohmann::json::parse(hopcast("--describe").out);
  for (const auto& [name, about] : described["commands"][command]["flags"].items()) {
    INFO(name);
    REQUIRE(values.contains(name) != others.contains(name));
  }
  const auto figures = [](const std::string& out) {
    nlohmann::json answer = nlohmann::json::parse(out);
    for (const char* echo : {"inputs", "setting", "setting_name", "warnings"}) answer.erase(echo);
    return answer;
  };
  for (const std::string& line : lines) {
    const std::string plain = fmt::format("{} {} --json", command, line);
    const nlohmann::json without = figures(hopcast(plain).out);
    for (const auto& [name, value] : values) {
      std::string flag = "--" + name;
      std::ranges::replace(flag, '_', '-');
      const Outcome outcome = hopcast(fmt::format("{} {} {}", plain, flag, value));
      if (outcome.status == 2) continue;
      INFO(fmt::format("{} {} {}\n{}", plain, flag, value, outcome.err));
      const bool is_warned_of = outcome.err.find(flag + " has no effect") != std::string::npos;
      CHECK(is_warned_of == (figures(outcome.out) == without));
    }
  }
}

TEST_CASE("Every flag of transfer changes the answer or says why it does not") {
  check_flags(
      "transfer",
      {"--cluster dgx-h100 --from gpu0 --to gpu1 --size 64MiB", "--cluster dgx-h100 --from host --to gpu1 --size 64KiB",
       "--cluster dgx-h100:2 --from gpu0 --to gpu9 --size 64MiB",
       "--cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 64MiB --chunk 8MiB"},
      {{"size", "32MiB"},
       {"engine", "kernel"},
       {"duplex", ""},
       {"chunk", "1MiB"},
       {"streams", "2"},
       {"pageable", ""},
       {"store_and_forward", ""}},
      {"from", "to", "path"});
}

TEST_CASE("Every flag of moe changes the answer or says why it does not", "[large]") {
  const std::string layer = " --hidden 1024 --experts 16 --top-k 4 --expert-ffn-hidden 512 --tokens 256 --backend ";
  const std::string two_nodes = "--cluster dgx-h100:2 --set cluster.gpus_per_node=2";
  check_flags(
      "moe",
      {two_nodes + layer + "all-to-all", two_nodes + layer + "deepep --zipf 1", two_nodes + layer + "deepep --waves 2",
       "--cluster rtx-4090-x4" + layer + "aggregated --aggregate-bytes 64KiB --zipf 1 --overlap two-batch"},
      {{"tokens", "128"},
       {"ep", "2"},
       {"overlap", "early"},
       {"waves", "4"},
       {"lead_us", "50"},
       {"hidden", "512"},
       {"experts", "32"},
       {"top_k", "2"},
       {"expert_ffn_hidden", "256"},
       {"shared_experts", "1"},
       {"node_limit", "1"},
       {"expert_weights", "fp8"},
       {"zipf", "2"},
       {"hot_share", "0.5"},
       {"seed", "7"},
       {"redundant_experts", "4"},
       {"even_placement", ""},
       {"capacity_factor", "0.5"},
       {"pad_to_capacity", ""},
       {"dispatch_dtype", "fp8"},
       {"combine_dtype", "fp8"},
       {"sms", "4"},
       {"aggregate_bytes", "16KiB"},
       {"aggregate_tokens", "2"},
       {"aggregate_us", "0.01"},
       {"combine_aggregate_bytes", "16KiB"},
       {"combine_aggregate_tokens", "2"},
       {"combine_aggregate_us", "0.01"},
       {"concurrency", "1"},
       {"phase_lock", ""},
       {"adaptive", ""},
       {"route_cache", "1"}},
      // These choose among the lines above, or among ways to the same answer.
      {"model", "backend", "routing", "expert_load", "load_layer", "path", "exact"});
}

}  // namespace
}  // namespace hopcast::tools
