// What a user sees of work that takes long.
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

// What goes to standard error, when that is a terminal.
std::string shown_while_sizing(const std::vector<std::string>& clusters) {
  std::vector<std::string> arguments = {"capacity",    "--model=gpt2", "--seq-len=128", "--global-batch=8",
                                        "--tokens=1M", "--days=1",     "--max-gpus=8"};
  for (const std::string& cluster : clusters) arguments.push_back("--cluster=" + cluster);
  std::ostringstream out;
  std::ostringstream err;
  REQUIRE(run_command_line(arguments, {out, err, true}) == 0);
  return err.str();
}

TEST_CASE("capacity tells of each of several clusters as it ends") {
  CHECK_THAT(shown_while_sizing({"dgx-h100", "dgx-a100"}),
             contains("Sized dgx-h100: 8 GPUs.\n") && contains("Sized dgx-a100: 8 GPUs.\n"));
  CHECK_THAT(shown_while_sizing({"dgx-h100"}), !contains("Sized"));
}

TEST_CASE("An answer names its shortcuts, and --no-shortcuts takes none") {
  const std::string step = "simulate --cluster dgx-h100 --model llama-3.2-1b --seq-len 4k --global-batch 512 --pp 2";
  CHECK_THAT(hopcast(step).out, Catch::Contains("extrapolated from 6 micro-batches"));
  const auto quick = nlohmann::json::parse(hopcast(step + " --json").out);
  const auto whole = nlohmann::json::parse(hopcast(step + " --no-shortcuts --json").out);
  CHECK(quick["shortcuts"] == nlohmann::json{{"micro_batches", 6}});
  CHECK(!whole.contains("shortcuts"));
  CHECK(quick["step_time_s"].get<double>() == testing::near(whole["step_time_s"].get<double>(), 1e-4));
}

TEST_CASE("Under ECMP a step's answer has the range of the steps with five seeds") {
  const std::string step =
      "simulate --cluster dgx-h100:4 --model llama-3.2-1b --seq-len 1k --global-batch 32 --set "
      "cluster.nodes_per_leaf=1 --set cluster.fabric=fat-tree";
  CHECK(!json_of(step).contains("ecmp"));
  const std::string hashed = step + " --set cluster.routing=ecmp";
  std::vector<double> times;
  for (const char seed : std::string("01234"))
    times.push_back(json_of(hashed + " --set cluster.routing_seed=" + seed)["step_time_s"]);
  const auto [least, most] = std::ranges::minmax(times);
  CHECK(least < most);
  CHECK(json_of(hashed)["ecmp"]["range_s"] == nlohmann::json{least, most});
}

}  // namespace
}  // namespace hopcast::tools
