// What `serving`, `plan`, `capacity` and `compare` tell a user about a deployment.
#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

using testing::near;

std::string on_cards() { return "--cluster rtx-4090-x4 --model llama-3.2-1b"; }

// The members have no spaces, as a command's words are split at those.
std::string load_flag(const std::string& members) {
  return fmt::format(R"( --load {{"input_tokens":500,"output_tokens":20,{}}})", members);
}

TEST_CASE("serving's figures agree with each other and with the load") {
  const nlohmann::json run = json_of("serving " + on_cards() + " --set deployment.replicas=2 --max-tpot-ms 1000" +
                                     load_flag(R"("concurrency":4,"requests":40)"));
  const double seconds = run["duration_s"];
  CHECK(run["output_tokens_per_s"] == near(40 * 20 / seconds, 1e-9));
  CHECK(run["input_tokens_per_s"] == near(40 * 500 / seconds, 1e-9));
  CHECK(run["output_tokens_per_s_per_gpu"] == near(40 * 20 / seconds / 2, 1e-9));
  CHECK(run["end_to_end_ms"] == near(run["ttft_ms"].get<double>() + 19 * run["tpot_ms"].get<double>(), 1e-6));
  CHECK(run["ttft_p50_ms"] <= run["ttft_p99_ms"]);
  CHECK(run["within_limits"] == 1);
  CHECK(run["overloaded"] == false);
  CHECK(!run["assumptions"].empty());
}

TEST_CASE("serving calls an overloaded deployment that, and names what binds") {
  const Outcome outcome = hopcast("serving " + on_cards() + " --set deployment.max_batch=1" +
                                  load_flag(R"("requests_per_s":100,"requests":200)"));
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.out, contains("It is overloaded: 100 requests/s arrive"));
  CHECK_THAT(outcome.out, contains("The batch limit binds"));
}

TEST_CASE("No answer about serving speaks of Megatron or gradients") {
  const std::string clients = on_cards() + load_flag(R"("concurrency":2,"requests":8)");
  const std::string phase = on_cards() + " --phase decode --seq-len 512 --global-batch 8";
  for (const std::string& line :
       {"serving " + clients, "serving --json " + clients, "plan --set deployment.pp=1 " + clients,
        "compare --vary tp=1,2 " + clients, "simulate " + phase, "plan --pp 1 --tp 1 " + phase}) {
    const Outcome outcome = hopcast(line);
    CAPTURE(line, outcome.out, outcome.err);
    CHECK(outcome.status == 0);
    for (const char* word : {"egatron", "radient"}) CHECK_THAT(outcome.out + outcome.err, !contains(word));
  }
}

TEST_CASE("A lone decode step and a full batch of clients take the same time for a token, to 10%", "[large]") {
  const std::string served = "--cluster dgx-h100 --model llama-3.1-70b";
  const double step = json_of(
      "simulate " + served + " --phase decode --tp 8 --seq-len 1000 --global-batch 32 --micro-batch 32")["step_time_s"];
  const double tpot_ms =
      json_of("serving " + served + R"( --set deployment.tp=8 --load )" +
              R"({"input_tokens":1,"output_tokens":2000,"concurrency":32,"requests":32})")["tpot_ms"];
  CHECK(1000 * step == near(tpot_ms, 0.1));
}

TEST_CASE("The deployment that plan saves gives serving the figures that plan showed") {
  const testing::TempFolder folder;
  const std::string file = folder.path() + "/best.json";
  const std::string question = on_cards() + load_flag(R"("concurrency":6,"requests":24)");
  const nlohmann::json best =
      json_of("plan " + question + " --set deployment.pp=1 --price 0.5 --output " + file)["plans"][0];
  const nlohmann::json run = json_of("serving " + question + " --deployment " + file);
  for (const char* key : {"layout", "output_tokens_per_s", "ttft_p99_ms", "tpot_ms"}) CHECK(run[key] == best[key]);
  CHECK(best["cost_per_hour"] == 0.5 * best["gpus"].get<double>());
}

TEST_CASE("The command that plan gives for the details runs the same deployment") {
  const std::string line = "plan " + on_cards() +
                           R"( --deployment {"weights":"fp8","prefill":{"tp":1},"decode":{"tp":2}})" +
                           load_flag(R"("concurrency":6,"requests":24)");
  const std::string text = hopcast(line).out;
  std::string details = text.substr(text.rfind("serving --cluster"));
  std::erase(details, '\'');
  CHECK(json_of(details)["deployment"] == json_of(line)["plans"][0]["deployment"]);
}

TEST_CASE("A search that cannot meet its limits or its rate says no") {
  const std::string tight = load_flag(R"("requests_per_s":1,"max_tpot_ms":0.01)") + " --set deployment.pp=1";
  for (const char* command : {"plan ", "capacity "}) {
    const Outcome outcome = hopcast(command + on_cards() + tight);
    CHECK(outcome.status == 1);
    CHECK_THAT(outcome.out, contains("No deployment keeps within the limits"));
  }
  const Outcome outrun =
      hopcast("plan " + on_cards() + R"( --deployment {"tp":4,"max_batch":1,"max_batch_tokens":512})" +
              load_flag(R"("requests_per_s":5000)"));
  CHECK(outrun.status == 1);
  CHECK_THAT(outrun.out, contains("That is NOT the"));
}

TEST_CASE("capacity takes the offer that costs the least by the hour, and only part of a node", "[large]") {
  const std::string question =
      R"(capacity --model llama-3.1-8b --cluster dgx-h100 --cluster dgx-a100 --deployment {"tp":1,"pp":1})" +
      load_flag(R"("requests_per_s":40,"max_ttft_ms":500,"max_tpot_ms":50)");
  for (const auto& [prices, winner] :
       {std::pair(" --price 1 --price 1", "dgx-h100"), {" --price 5 --price 1", "dgx-a100"}}) {
    const nlohmann::json answer = json_of(question + prices);
    CHECK(answer["cluster"] == winner);
    CHECK(answer["gpus"] < 8);
    for (const nlohmann::json& plan : answer["plans"]) CHECK(plan["cost_per_hour"] >= answer["cost_per_hour"]);
  }
}

TEST_CASE("compare varies keys of the deployment, the load and the cluster, and heads only what stays the same") {
  const testing::TempFolder folder;
  const std::string question = on_cards() + load_flag(R"("requests_per_s":5,"requests":20)");
  const std::string grid =
      " --vary weights=bf16,int4 --vary requests_per_s=5,9 --vary p2p=false,true --set deployment.tp=2";
  const nlohmann::json answer = json_of("compare " + question + grid + " --csv " + folder.path() + "/grid.csv");
  REQUIRE(answer["variants"].size() == 8);
  const nlohmann::json last =
      json_of("serving " + question +
              R"( --deployment {"weights":"int4","tp":2} --set load.requests_per_s=9 --set cluster.p2p=true)");
  CHECK(answer["variants"][7]["tpot_ms"] == last["tpot_ms"]);
  CHECK(answer["variants"][6]["tpot_ms"] > last["tpot_ms"]);

  const std::string heading = answer["heading"];
  CHECK_THAT(heading, contains("llama-3.2-1b"));
  for (const char* varied : {"bf16 weights", "requests/s"}) CHECK_THAT(heading, !contains(varied));
  CHECK_THAT(input::read_file(folder.path() + "/grid.csv", sim::mebibytes(1)),
             contains(R"("requests_per_s","p2p","gpus","layout","output_tokens_per_s","ttft_ms",)"));
}

TEST_CASE("The flags of training and of serving are not mixed") {
  const Outcome with_load = hopcast("plan " + on_cards() + " --tp 2" + load_flag(R"("concurrency":2)"));
  CHECK(with_load.status == 2);
  CHECK_THAT(with_load.err, contains("--set deployment.tp=4"));
  const Outcome without = hopcast("plan " + on_cards() + " --seq-len 8 --global-batch 8 --max-ttft-ms 5");
  CHECK(without.status == 2);
  CHECK_THAT(without.err, contains("this needs --load"));
}

}  // namespace
}  // namespace hopcast::tools
