#include "hopcast/tools/cli/command_line.hpp"

#include <set>
#include <sstream>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/tools/cli/progress_bar.hpp"
#include "hopcast/tools/render/format.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

using Json = nlohmann::json;

constexpr const char* kInputs = " --cluster dgx-a100:2 --model llama-2-7b";
std::string small(const std::string& command) { return command + kInputs + " --seq-len 2k --global-batch 16"; }

TEST_CASE("Every example in the help runs, and fits 100 columns", "[large]") {
  for (const std::string command : {"plan", "simulate", "serving", "compare", "capacity", "moe", "tune", "transfer",
                                    "collective", "traffic", "topology", "doctor", "list"}) {
    const std::string help = hopcast(command + " --help").out;
    std::istringstream lines(help.substr(help.find("Examples:")));
    int examples = 0;
    for (std::string line; std::getline(lines, line);) {
      if (!line.starts_with("  hopcast ")) continue;
      for (std::string more; line.ends_with('\\') && std::getline(lines, more);) line += more;
      CAPTURE(line);
      const Outcome outcome = hopcast(line.substr(10));
      CHECK(outcome.status == 0);
      CHECK(outcome.err.empty());
      std::istringstream printed(outcome.out);
      for (std::string each; std::getline(printed, each) && !outcome.out.starts_with('{');) CHECK(each.size() <= 100);
      ++examples;
    }
    CHECK(examples >= 2);
  }
}

TEST_CASE("Help shows the usual flags, and each of the others under one topic") {
  const auto flags_in = [](const std::string& line) {
    std::multiset<std::string> flags;
    std::istringstream lines(hopcast(line).out);
    for (std::string each; std::getline(lines, each);) {
      if (each.starts_with("  --")) flags.insert(each.substr(2, each.find(' ', 2) - 2));
    }
    return flags;
  };
  std::multiset<std::string> flags = flags_in("simulate --help");
  CHECK(flags.size() < 30);
  CHECK(flags.contains("--tp"));
  const std::string help = hopcast("simulate --help").out;
  std::istringstream topics(help.substr(help.find('\n', help.find("More flags")) + 1));
  for (std::string line; std::getline(topics, line) && !line.empty();)
    flags.merge(flags_in("help simulate " + line.substr(2, line.find(' ', 2) - 2)));
  CHECK(flags == flags_in("simulate --help all"));
  CHECK(flags.size() > 100);
  CHECK_THAT(hopcast("simulate --help expert").err, contains("did you mean 'experts'?"));
}

TEST_CASE("The network's routing is not taken for the experts'") {
  const Json answer = json_of(small("compare") + " --tp 8 --vary routing=adaptive,ecmp");
  CHECK(answer["variants"][0]["network"]["is_hashed"] == false);
  CHECK(answer["variants"][1]["network"]["is_hashed"] == true);
  CHECK_THAT(hopcast(small("simulate") + " --routing ecmp").err, contains("--set cluster.routing=ecmp"));
}

TEST_CASE("Serving is described in its own terms") {
  const std::string decode = " --phase decode --seq-len 1k --global-batch 1 --cluster rtx-4090-x4 --model llama-3.1-";
  CHECK_THAT(json_of("simulate --pp 4" + decode + "8b")["limited_by"],
             contains("memory bandwidth (") && !contains("compute"));
  CHECK_THAT(hopcast("plan" + decode + "70b").out,
             contains("KV cache") && !contains("optimizer") && !contains("megatron"));
}

TEST_CASE("Simulating a plan's job gives that plan, figure for figure", "[large]") {
  const testing::TempFolder folder;
  const auto plans_of = [](const std::string& line) {
    Json plans = json_of(line)["plans"];
    for (Json& plan : plans) plan.erase("tie");
    return plans;
  };
  const Json plans = plans_of(small("plan") + " --output " + folder.path() + "/best.json");
  REQUIRE(plans.size() == 10);
  for (const Json& plan : plans)
    CHECK(json_of(std::string("simulate") + kInputs + " --job " + folder.write("job.json", plan["job"].dump())) ==
          plan);
  CHECK(json_of(std::string("simulate") + kInputs + " --job " + folder.path() + "/best.json") == plans[0]);

  const std::string text = hopcast(small("plan") + " --framework generic --set cluster.nic_gbps=50").out;
  CHECK(json_of(text.substr(text.find("hopcast simulate") + 8)) ==
        plans_of(small("plan") + " --framework generic --set cluster.nic_gbps=50")[0]);
}

TEST_CASE("The command that tune prints gives its best setting") {
  for (const std::string flags : {" --aggregate-us 50 --zipf 1", " --dispatch-dtype fp8"}) {
    const std::string line = "tune moe --cluster rtx-4090-x4 --model qwen3-30b-a3b --tokens 128" + flags;
    const std::string text = hopcast(line).out;
    CHECK(json_of(text.substr(text.find("hopcast moe") + 8))["layer_us"] == json_of(line)["best"]["layer_us"]);
  }
  CHECK(hopcast("tune moe --cluster dgx-h100 --model mixtral-8x7b --backend deepep --max-latency-us 1").status == 1);
}

TEST_CASE("DeepSeek-V3 runs as published, and sharding its gradients slows its experts' traffic") {
  const std::string line = "simulate --cluster hgx-h800:256 --model deepseek-v3 --job examples/deepseek-v3.json";
  const Json published = json_of(line);
  // arXiv:2505.09343, table 4.
  CHECK(published["step_time_s"].get<double>() == testing::near(19.93, 0.1));
  CHECK(published["breakdown_s"]["bubble"].get<double>() / published["step_time_s"].get<double>() ==
        Approx(0.103).margin(0.03));
  CHECK(published["fits"] == true);
  CHECK_THAT(hopcast(line).out, !contains("EP traffic takes"));
  for (const std::string zero : {"2", "3"}) {
    const Json sharded = json_of(fmt::format("{} --zero {}", line, zero));
    CHECK(sharded["traffic"]["ep"]["busy_s"].get<double>() > 1.1 * published["traffic"]["ep"]["busy_s"].get<double>());
    CHECK_THAT(sharded["notes"][0],
               contains("EP traffic takes") && contains("shares its NICs with DP traffic (ZeRO-" + zero));
  }
}

TEST_CASE("An option that changes the numerics comes with a warning") {
  CHECK_THAT(hopcast(small("simulate") + " --gradient-compression top-k").out,
             contains("convergence of gradient compression is not modelled"));
  CHECK_THAT(hopcast(small("simulate")).out, !contains("convergence"));
}

TEST_CASE("Flags win over the job file, and --set over both") {
  const testing::TempFolder folder;
  const std::string job = folder.write("job.json", R"({"tp": 2, "pp": 2, "micro_batch": 2, "fused_norm": false})");
  const Json answer =
      json_of(small("simulate") + " --job " + job +
              " --tp 4 --micro-batch 4 --set job.micro-batch=1 --set model.layers=2 --fused-norm --overlap-tp false");
  CHECK(answer["job"]["tp"] == 4);
  CHECK(answer["job"]["pp"] == 2);
  CHECK(answer["job"]["micro_batch"] == 1);
  CHECK(answer["job"]["fused_norm"] == true);
  CHECK(answer["job"]["overlap_tp"] == false);
  CHECK(answer["parameters"] == 6'738'415'616 - 30 * 202'383'360LL);
}

TEST_CASE("Overflowing memory is an answer for simulate and a verdict for plan") {
  const std::string big = " --cluster rtx-4090-x4 --model llama-3.1-70b --seq-len 1024 --global-batch 4";
  CHECK(json_of("simulate" + big)["fits"] == false);
  const Outcome outcome = hopcast("plan" + big);
  CHECK(outcome.status == 1);
  CHECK_THAT(outcome.out, contains("Nothing fits") && contains("GiB short") && contains("It would fit with"));
  CHECK(Json::parse(hopcast("plan --json" + big).out)["plans"].empty());
}

TEST_CASE("Bad input gets one line and status 2") {
  const testing::TempFolder folder;
  const std::string flows = "traffic --cluster dgx-h100 --flows ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"plna", "did you mean 'plan'?"},
      {small("plan") + " --microbatch 2", "--microbatch: not a flag of plan; did you mean '--micro-batch'?"},
      {small("plan") + " --cluster dgx-h10:8",
       "--cluster: no file or preset is called 'dgx-h10'; did you mean 'dgx-h100'?"},
      {small("plan") + " --cluster dgx-h100:-3", "nodes: \"-3\" is outside 1 to"},
      {small("plan") + " --top 0", "--top"},
      {small("plan") + " --set cluster.gpu=h200", "did you mean 'h200-sxm'?"},
      {small("plan") + " --set cluster.nic_gbs=1", "--set cluster.nic_gbs: unknown key; did you mean 'nic_gbps'?"},
      {small("plan") + " --set clutser.nodes=1", "did you mean 'cluster'?"},
      {small("simulate") + " --tp 3", "--tp: 3 does not divide"},
      {small("simulate") + " --tp -2", "the nearest valid value is 1"},
      {small("simulate") + " --global-batch 16M", "over the limit"},
      {small("simulate") + " --job " + folder.write("broken.json", "{\"tp\": 2,"), "broken.json: not valid JSON"},
      {small("simulate") + " --job " + folder.write("job.json", R"({"pp": 3})"), "job.json: pp: "},
      {std::string("simulate") + kInputs, "--seq-len: this is required"},
      {"transfer --cluster dgx-h100 --from gpu8 --to host --size 1", "--from: expected host, or gpu0 to gpu7"},
      {"transfer --cluster dgx-h100 --from gpu0 --to host --size 1TB --chunk 1", "--chunk: this makes"},
      {"collective --cluster dgx-h100 --op allreduce", "did you mean 'all_reduce'?"},
      {"collective --cluster dgx-h100 --sizes 1G:1M", "--sizes"},
      {"moe --cluster dgx-h100 --hidden 64 --experts 8", "--top-k: this is required"},
      {"moe --cluster dgx-h100 --model llama-2-7b", "for a dense model see"},
      {"moe --cluster dgx-h100:2 --model mixtral-8x7b --ep 16", "--ep: 8 experts cannot fill 16 ranks"},
      {"moe --cluster rtx-4090-x4 --model mixtral-8x7b --backend deepep", "it needs P2P between the GPUs of a node"},
      {"tune --cluster dgx-h100 --model mixtral-8x7b", "say what to tune"},
      {flows + folder.write("rank.csv", "src,dst,bytes,start_us\n0,1,5,0\n0,8,5,0\n"),
       "rank.csv:3: dst: expected a rank from 0 to 7"},
      {flows + folder.write("none.csv", "src,dst,bytes,start_us\n"), "no flows"},
  };
  for (const auto& [line, message] : cases) {
    CAPTURE(line);
    const Outcome outcome = hopcast(line);
    CHECK(outcome.status == 2);
    CHECK(outcome.out.empty());
    CHECK_THAT(outcome.err, contains(message));
    CHECK(std::ranges::count(outcome.err, '\n') == 1);
  }
}

TEST_CASE("Warnings stay out of the JSON") {
  const Outcome outcome =
      hopcast("collective --cluster dgx-h100 --sizes 0,1K:4K --json --set cluster.nccl_env.NCCL_IB_TC=41");
  CHECK_THAT(outcome.err, contains("warning: --set cluster.nccl_env.NCCL_IB_TC is not modelled"));
  CHECK(Json::parse(outcome.out)["points"].size() == 4);
}

TEST_CASE("The best algorithm is the fastest of them all, and never slower than NCCL's") {
  const std::string sweep = "collective --cluster dgx-h100:4 --sizes 1K,4M,1G --algorithm ";
  const Json all = json_of(sweep + "all")["points"];
  const Json best = json_of(sweep + "best")["points"];
  for (std::size_t i = 0; i < 3; ++i) {
    CHECK(all[i]["alternatives"].size() == 4);
    CHECK(all[i]["time_us"] == json_of(sweep + "auto")["points"][i]["time_us"]);
    CHECK(best[i]["time_us"] <= all[i]["time_us"]);
    CHECK(best[i] == *std::min_element(all[i]["alternatives"].begin(), all[i]["alternatives"].end(),
                                       [](const Json& a, const Json& b) { return a["time_us"] < b["time_us"]; }));
  }
}

TEST_CASE("A user's text stays one word in a printed command") {
  CHECK(shell_word("dgx-h100:8") == "dgx-h100:8");
  CHECK(shell_word("my $(job)'s.json") == R"('my $(job)'\''s.json')");
}

TEST_CASE("The progress bar only advances, and wipes itself") {
  std::ostringstream terminal;
  {
    ProgressBar bar(terminal, {});
    bar.show(0.5);
    bar.show(0.25);
  }
  const std::string half = "\r[" + std::string(20, '#') + std::string(20, ' ') + "]  50%";
  CHECK(terminal.str() == half + half + "\r\x1b[K");
}

}  // namespace
}  // namespace hopcast::tools
