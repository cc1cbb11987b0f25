#include <fmt/format.h>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/validate/logs/serving_results.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

// The keys of vLLM 0.15.1 in its order, without the medians and percentiles.
constexpr const char* kBenchResult = R"({"date": "20260210-101500", "endpoint_type": "openai", "backend": "openai",
  "label": null, "model_id": "meta-llama/Llama-3.1-8B", "tokenizer_id": "meta-llama/Llama-3.1-8B", "num_prompts": 4,
  "request_rate": "inf", "burstiness": 1.0, "max_concurrency": null, "duration": 0.4, "completed": 4, "failed": 0,
  "total_input_tokens": 1000, "total_output_tokens": 160, "request_throughput": 10.0, "request_goodput": null,
  "output_throughput": 400.0, "total_token_throughput": 2900.0, "max_output_tokens_per_s": 160.0,
  "max_concurrent_requests": 4, "mean_ttft_ms": 52.5, "std_ttft_ms": NaN, "mean_tpot_ms": 7.25, "mean_itl_ms": 7.2})";

// On one line, with these members in the place of its own.
std::string bench_line(const std::string& members = "") {
  const auto all = [](std::string_view) { return true; };
  return testing::object(members).over(input::Object::parse_python(kBenchResult, "", all)).dump();
}

std::vector<validate::ServingResult> bench_results(const std::string& text, const std::string& added = "") {
  const testing::TempFolder folder;
  std::vector<std::string> warnings;
  return validate::read_serving_results(folder.write("bench.json", text), testing::object(added), warnings);
}

TEST_CASE("A benchmark with no rate and no limit sends all its requests at once") {
  const std::vector<validate::ServingResult> results = bench_results(kBenchResult, R"("shared_prefix_tokens": 100)");
  REQUIRE(results.size() == 1);
  const serving::Load& load = results[0].load;
  CHECK(std::tuple(load.input_tokens, load.output_tokens, load.concurrency, load.requests, load.requests_per_s) ==
        std::tuple(250, 40, 4, 4, 0));
  CHECK(load.shared_prefix_tokens == 100);
  CHECK(std::tuple(results[0].output_tokens_per_s, results[0].tpot_ms, results[0].ttft_ms) ==
        std::tuple(400, 7.25, 52.5));
}

TEST_CASE("Appended benchmarks are each a load of their own kind") {
  std::string bare_infinity = bench_line(R"("max_concurrency": 2)");
  bare_infinity.replace(bare_infinity.find("\"inf\""), 5, "Infinity");
  const std::vector<validate::ServingResult> results =
      bench_results(bare_infinity + "\n" + bench_line(R"("request_rate": 3.5, "burstiness": "Infinity")") + "\n" +
                    bench_line(R"("request_rate": 3.5, "max_concurrency": 2, "mean_tpot_ms": 0.0)"));
  REQUIRE(results.size() == 3);
  const auto traffic = [&](int run) {
    const serving::Load& load = results[run].load;
    return std::tuple(load.concurrency, load.requests_per_s, load.max_requests_per_s);
  };
  CHECK(traffic(0) == std::tuple(2, 0, 0));
  CHECK(traffic(1) == std::tuple(0, 3.5, 0));
  CHECK(results[1].load.arrivals == serving::Arrivals::constant);
  CHECK(traffic(2) == std::tuple(2, 0, 3.5));
  CHECK(!results[2].tpot_ms);
  CHECK(results[2].source.ends_with("bench.json:3"));
}

TEST_CASE("A detailed benchmark is replayed with its own lengths and times, less the request that failed") {
  std::vector<int> inputs(20, 100);
  std::vector<int> outputs(20, 10);
  std::vector<double> starts;
  for (int index = 0; index < 20; ++index) starts.push_back(5000 + 0.25 * index * index);
  inputs[2] = 700;
  outputs[1] = 0;
  const std::string members = fmt::format(
      R"("num_prompts": 20, "completed": 19, "failed": 1, "request_rate": 2, "burstiness": 0.3, "input_lens": [{}],
         "output_lens": [{}], "start_times": [{}], "itls": [[0.01], []], "generated_texts": ["}}\n{{ NaN"])",
      fmt::join(inputs, ","), fmt::join(outputs, ","), fmt::join(starts, ","));
  const serving::Requests requests = draw_requests(bench_results(bench_line(members)).at(0).load);
  REQUIRE(requests.list.size() == 19);
  CHECK(requests.list[1].input_tokens == 700);
  CHECK(requests.list[1].earliest.seconds() == testing::near(1));
  CHECK(requests.list[18].earliest.seconds() == testing::near(0.25 * 19 * 19));
}

TEST_CASE("calibrate says what is wrong with a serving benchmark or its flags") {
  const testing::TempFolder folder;
  const std::string flags = " --cluster dgx-h100:1 --model llama-3.1-8b --deployment {}";
  const auto refusal = [&](const std::string& text, const std::string& given) {
    const Outcome outcome = hopcast("calibrate " + folder.write("bench.json", text) + given);
    CHECK(outcome.status == 2);
    return outcome.err;
  };
  CHECK_THAT(refusal(kBenchResult, ""), contains("with --cluster, --model and --deployment"));
  CHECK_THAT(refusal(kBenchResult, " --cluster dgx-h100:1 --deployment {}"), contains("--model: this is required"));
  CHECK_THAT(refusal(kBenchResult, flags + " --tp 2"), contains("--tp: this does not go with --deployment"));
  CHECK_THAT(refusal(kBenchResult, flags + " --set deployment.tp=16"), contains("the cluster has 8"));
  CHECK_THAT(refusal("# size count type", flags), contains("expected the JSON of `vllm bench serve"));
  CHECK_THAT(refusal(bench_line() + "\n" + bench_line().substr(0, 90), flags),
             contains("bench.json:2: not valid JSON"));
  CHECK_THAT(refusal(bench_line(R"("completed": 0, "failed": 4)"), flags), contains("4 of 4 requests failed"));
  CHECK_THAT(refusal(bench_line(R"("output_throughput": -1)"), flags), contains("bench.json: output_throughput"));
  CHECK_THAT(refusal(bench_line(R"("request_rate": 2, "burstiness": 0.5)"), flags),
             contains("burstiness: only 1 and inf"));
  CHECK_THAT(refusal(bench_line(R"("ramp_up_strategy": "linear")"), flags), contains("a ramp is read only"));
  CHECK_THAT(refusal(bench_line(R"("input_lens": [1, 2])"), flags), contains("input_lens: expected a list of 4"));
}

TEST_CASE("Calibration on serving benchmarks finds a slower host, and predicts another load", "[large]") {
  const testing::TempFolder folder;
  // The fit starts from given values, so that it does not depend on the defaults. Without overlap all of the host's
  // time shows.
  const auto profile = [&](const std::string& name, int step_us) {
    return " --profile " +
           folder.write(name, fmt::format(R"({{"constants": {{"serving.step_us/vllm": {}}}}})", step_us));
  };
  const std::string start = profile("start.json", 1500);
  const std::string truth = profile("truth.json", 4500);
  const std::string served = R"( --cluster dgx-h100:1 --model llama-3.1-8b --deployment {"overlap_scheduling":false})";
  const auto simulated = [&](int inputs, int clients, const std::string& with) {
    return json_of(
        fmt::format(R"(serving --load {{"input_tokens":{},"output_tokens":40,"concurrency":{},"requests":{}}})", inputs,
                    clients, 4 * clients) +
        served + with);
  };
  std::string lines;
  for (const auto& [inputs, clients] : {std::pair(100, 1), {2000, 4}, {100, 48}}) {
    const nlohmann::json run = simulated(inputs, clients, truth);
    lines += bench_line(fmt::format(
                 R"("num_prompts": {0}, "completed": {0}, "max_concurrency": {1}, "total_input_tokens": {2},
                    "total_output_tokens": {3}, "output_throughput": {4}, "mean_tpot_ms": {5}, "mean_ttft_ms": {6})",
                 4 * clients, clients, 4 * clients * inputs, 4 * clients * 40, run["output_tokens_per_s"].dump(),
                 run["tpot_ms"].dump(), run["ttft_ms"].dump())) +
             "\n";
  }
  const std::string site = folder.path() + "/site.json";
  const nlohmann::json answer =
      json_of("calibrate " + folder.write("bench.json", lines) + served + start + " --output " + site);
  // The kernels' fixed times lengthen every step too, so they take a part of the change.
  CHECK(answer["profile"]["constants"]["serving.step_us/vllm"] == testing::near(4500, 0.3));
  for (const nlohmann::json& constant : answer["constants"]) {
    const std::string name = constant["name"];
    CHECK((name.starts_with("serving.") && (name.ends_with("/vllm") || name.ends_with("/hopper"))));
  }
  CHECK(answer["series"][1]["error_left_out"] < answer["series"][1]["error_before"]);
  const double wanted = simulated(500, 8, truth)["tpot_ms"];
  CHECK(simulated(500, 8, " --profile " + site)["tpot_ms"] == testing::near(wanted, 0.04));
  CHECK(simulated(500, 8, start)["tpot_ms"] < 0.9 * wanted);
}

}  // namespace
}  // namespace hopcast::tools
