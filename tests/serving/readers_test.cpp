// Deployment files, load files and request traces, and the requests that are drawn from a load.
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/serving/description/request_trace.hpp"
#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

using testing::contains;
using testing::load_of;
using testing::near;

using Refusals = std::vector<std::pair<std::string, std::string>>;

Deployment deployment_of(const std::string& members) { return read_deployment(testing::object(members)); }

TEST_CASE("A pool takes the keys that it lacks from the whole deployment") {
  const Deployment deployment =
      deployment_of(R"("tp": 4, "max_batch": 64, "prefill": {"tp": 2, "replicas": 3}, "decode": {"attention_dp": 2})");
  REQUIRE(deployment.is_disaggregated());
  CHECK(deployment.pools[0].layout == Layout{.tp = 2});
  CHECK(deployment.pools[1].layout == Layout{.tp = 4, .attention_dp = 2});
  CHECK(deployment.pools[0].max_batch == 64);
  CHECK(deployment.gpus() == 14);
  CHECK(first_ranks(deployment, testing::preset("dgx-h100:2")) == std::vector<topology::Rank>{0, 8});
  CHECK(first_ranks(deployment, testing::preset("dgx-h100")) == std::vector<topology::Rank>{0, 6});
}

TEST_CASE("A deployment is written with every key that it was read from") {
  const std::string whole = R"("format_version": 1, "engine": "sglang", "weights": "fp4", "attention_weights": "fp8",
      "kv_dtype": "fp8", "speculative_tokens": 2, "acceptance": 0.75, "overlap_scheduling": false, "router": "prefix",
      "block_scales": true)";
  const std::string pool = R"("tp": 2, "attention_dp": 4, "pp": 3, "ep": 8, "replicas": 5, "first_gpu": 16,
      "max_batch": 7, "max_batch_tokens": 900, "max_graph_batch": 0, "memory_fraction": 0.8, "chunked_prefill": false,
      "moe_backend": "deepep")";
  const std::string plain = R"("tp": 1, "attention_dp": 1, "pp": 1, "ep": 1, "replicas": 1)";
  for (const std::string& members :
       {fmt::format(R"({}, "host_cache_gib": 1.5, {})", whole, pool),
        fmt::format(R"({}, "prefix_caching": false, "prefill": {{{}}}, "decode": {{{}}})", whole, pool, plain)}) {
    CHECK(nlohmann::json::parse(to_json(deployment_of(members)).dump()) == nlohmann::json::parse("{" + members + "}"));
  }
}

TEST_CASE("A mistake in a deployment is reported at its key") {
  for (const auto& [members, message] :
       Refusals{{R"("engine": "vlm")", "engine: unknown value 'vlm'; did you mean 'vllm'"},
                {R"("max_batch_token": 1)", "max_batch_token: unknown key"},
                {R"("tp": 0)", "tp: "},
                {R"("memory_fraction": 90)", "memory_fraction: "},
                {R"("speculative_tokens": 2)", "acceptance: "},
                {R"("host_cache_gib": 8, "prefix_caching": false)", "host_cache_gib: "},
                {R"("tp": 128, "attention_dp": 1024, "pp": 64, "replicas": 131072)", "replicas: "},
                {R"("prefill": {})", "decode: disaggregation needs both"},
                {R"("prefill": {}, "decode": {"tp": 0})", "decode.tp: "},
                {R"("tp": 0, "prefill": {}, "decode": {})", "tp: "},
                {R"("prefill": {"weights": "fp8"}, "decode": {})", "prefill.weights: "},
                {R"("first_gpu": 1, "prefill": {}, "decode": {})", "first_gpu: "}}) {
    CHECK_THROWS_WITH(deployment_of(members), contains("test.json: " + message));
  }
}

TEST_CASE("A mistake in a load is reported at its key") {
  CHECK_THROWS_WITH(load_of(R"("input_tokens": 5)"), contains("test.json: output_tokens"));
  for (const auto& [members, key] : Refusals{{R"("concurency": 2)", "concurency"},
                                             {R"("requests_per_s": 0)", "requests_per_s"},
                                             {R"("seed": 1)", "requests_per_s"},
                                             {R"("length_spread": 0.5, "natural_lengths": true)", "length_spread"},
                                             {R"("shared_prefix_tokens": 101)", "shared_prefix_tokens"},
                                             {R"("max_output_tokens": 99)", "max_output_tokens"},
                                             {R"("max_requests_per_s": 1)", "max_requests_per_s"},
                                             {R"("concurrency": 1, "requests": 5000000)", "requests"},
                                             {R"("request_trace": "trace.csv")", "input_tokens"}}) {
    CHECK_THROWS_WITH(draw_requests(load_of(R"("input_tokens": 100, "output_tokens": 100, )" + members)),
                      contains("test.json: " + key + ": "));
  }
}

// The mean, and the standard deviation over it.
template <class Value>
std::pair<double, double> moments_of(const Requests& requests, Value value) {
  double sum = 0;
  double squares = 0;
  for (const Request& request : requests.list) {
    const double each = std::invoke(value, request);
    sum += each;
    squares += each * each;
  }
  const double mean = sum / requests.list.size();
  return {mean, std::sqrt(squares / requests.list.size() - mean * mean) / mean};
}

TEST_CASE("Drawn lengths have the load's means, whatever their spread") {
  const auto drawn = [](const std::string& keys) {
    return draw_requests(load_of(R"("input_tokens": "1k", "output_tokens": 200, "concurrency": 50, )" + keys));
  };
  const Requests uniform = drawn(R"("length_spread": 0.5)");
  CHECK(uniform.list.size() == 500);
  CHECK(moments_of(uniform, &Request::input_tokens).first == near(1024, 1e-3));
  CHECK(moments_of(uniform, &Request::output_tokens).second == near(0.5 / std::sqrt(3), 0.01));

  const Requests natural = drawn(R"("natural_lengths": true, "max_output_tokens": 400, "shared_prefix_tokens": 500)");
  CHECK(moments_of(natural, &Request::input_tokens).first == near(1024, 1e-3));
  CHECK(moments_of(natural, &Request::output_tokens).first == near(200, 1e-3));
  CHECK(std::ranges::min(natural.list, {}, &Request::input_tokens).input_tokens > 500);
  CHECK(std::ranges::max(natural.list, {}, &Request::output_tokens).output_tokens == 400);
}

TEST_CASE("Arrivals keep the load's rate, and its seed settles them") {
  const auto drawn = [](const std::string& keys) {
    return draw_requests(load_of(R"("input_tokens": 1, "output_tokens": 1, "requests": 1000, )" + keys));
  };
  const Requests poisson = drawn(R"("requests_per_s": 20)");
  const auto gap = [last = 0.0](const Request& request) mutable {
    return request.earliest.seconds() - std::exchange(last, request.earliest.seconds());
  };
  CHECK(moments_of(poisson, gap).first == near(0.05, 0.01));
  CHECK(moments_of(poisson, gap).second == near(1, 0.03));
  CHECK(drawn(R"("requests_per_s": 20)").list[9].earliest == poisson.list[9].earliest);
  CHECK(drawn(R"("requests_per_s": 20, "seed": 1)").list[9].earliest != poisson.list[9].earliest);
  CHECK(drawn(R"("requests_per_s": 20, "arrivals": "constant")").list[10].earliest == sim::seconds(0.5));
  CHECK(drawn(R"("concurrency": 5, "max_requests_per_s": 20)").list.back().earliest.seconds() == near(50, 0.01));
}

// Each holds the same three requests.
constexpr const char* kAzureTrace =
    "TIMESTAMP,ContextTokens,GeneratedTokens\n"
    "2023-12-31 23:59:59.2500000,600,44\n"
    "2024-01-01 00:00:00.7500000,1100,109\n"
    "2024-01-01 00:00:03.2500000,879,55\n";
constexpr const char* kBurstTrace =
    "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
    "5,ChatGPT,600,44,644,Conversation log\n"
    "6.5,GPT-4,1100,109,1209,API log\n"
    "9,ChatGPT,879,55,934,Conversation log\n";
constexpr const char* kMooncakeTrace =
    R"({"timestamp": 1000, "input_length": 600, "output_length": 44, "hash_ids": [46, 47]})"
    "\n"
    R"({"timestamp": 2500, "input_length": 1100, "output_length": 109, "hash_ids": [46, 2111, 2112]})"
    "\n"
    R"({"timestamp": 5000, "input_length": 879, "output_length": 55, "hash_ids": [46, 2111]})"
    "\n";
constexpr const char* kTraceInWords = "0 s: 600, 44; 1.5 s: 1100, 109; 4 s: 879, 55; ";

std::string in_words(const Requests& requests) {
  std::string words;
  for (const Request& each : requests.list)
    words += fmt::format("{:g} s: {}, {}; ", each.earliest.seconds(), each.input_tokens, each.output_tokens);
  return words;
}

Requests trace_in(const std::string& text) {
  std::vector<std::string> warnings;
  return read_request_trace(testing::TempFolder().write("trace", text), 0, warnings);
}

std::string with_each(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

TEST_CASE("The three formats of trace give the same requests, however they are saved") {
  for (const std::string text : {kAzureTrace, kBurstTrace, kMooncakeTrace}) {
    INFO(text);
    CHECK(in_words(trace_in(text)) == kTraceInWords);
    CHECK(in_words(trace_in("\xEF\xBB\xBF" + with_each(text, "\n", "\r\n"))) == kTraceInWords);
    CHECK(in_words(trace_in(with_each(text, "\n", "\n\n"))) == kTraceInWords);
    CHECK(in_words(trace_in(text.substr(0, text.size() - 1))) == kTraceInWords);
  }
  for (const std::string text : {kAzureTrace, kBurstTrace}) {
    INFO(text);
    CHECK(in_words(trace_in(with_each(with_each(text, ",", ";"), ".", ","))) == kTraceInWords);
    CHECK(in_words(trace_in("Requests of one day\n" + with_each(text, ",", "\t"))) == kTraceInWords);
  }
}

TEST_CASE("A trace's rows are put in order of time, whatever their zones") {
  CHECK(in_words(trace_in("TIMESTAMP,ContextTokens,GeneratedTokens\n"
                          "2024-05-10 05:30:04+0530,879,55\n"
                          "2024-05-10T00:00:00Z,600,44\n"
                          "2024-05-09 17:00:01.500000000000-07:00,1100,109\n")) == kTraceInWords);
}

TEST_CASE("Mooncake's prompts share the blocks that have the same hash") {
  const Requests requests = trace_in(kMooncakeTrace);
  CHECK(requests.block_tokens == 512);
  CHECK(requests.blocks == std::vector<BlockId>{0, 1, 0, 2, 3, 0, 2});
  const testing::ServingRig rig(R"("gpu": "h100-sxm")", testing::kSmallDense);
  // The last prompt is all cached, but for the token that gives its logits.
  CHECK(run_requests(rig.service(R"("engine": "sglang")"), requests).cached_tokens == 512 + 878);
}

TEST_CASE("A mistake in a trace is reported at its line") {
  for (const auto& [text, message] :
       Refusals{{std::string(kAzureTrace) + "2024-02-30 00:00:00,1,1\n", "trace:5: expected a time"},
                {std::string(kAzureTrace) + "2024-01-01 01:00:00 PM,1,1\n", "trace:5: expected a time"},
                {std::string(kAzureTrace) + "2025-01-01 00:00:00,1,1\n", "spans more than 90 days"},
                {std::string(kBurstTrace) + "10,GPT-4,many,1,1,API log\n", "trace:5: Request tokens is 'many'"},
                {std::string(kBurstTrace) + "10,GPT-4,-1,1,1,API log\n", "trace:5: -1 is not a whole number"},
                {std::string(kMooncakeTrace) + R"({"timestamp": 1, "input_length": 5})",
                 "trace:4: expected one JSON object"},
                {std::string(kMooncakeTrace, 100), "trace:2: expected one JSON object"},
                {"TIMESTAMP,ContextTokens,GeneratedTokens\n", "has no request"},
                {"\xFF\xFET", "UTF-16"},
                {"time,in,out\n1,2,3\n", "Azure's column ContextTokens"}}) {
    CHECK_THROWS_WITH(trace_in(text), contains(message));
  }
}

TEST_CASE("A trace is repeated end to end, with new prefixes each time") {
  const testing::TempFolder folder;
  const std::string key = fmt::format(R"("request_trace": "{}")", folder.write("trace.jsonl", kMooncakeTrace));
  const Requests twice = draw_requests(load_of(key + R"(, "trace_repeats": 2)"));
  CHECK(in_words(twice) == std::string(kTraceInWords) + "4 s: 600, 44; 5.5 s: 1100, 109; 8 s: 879, 55; ");
  const std::span<const BlockId> last = twice.blocks_of(twice.list.back());
  CHECK(std::vector(last.begin(), last.end()) == std::vector<BlockId>{4, 6});
  CHECK_THROWS_WITH(load_of(key + R"(, "trace_repeats": 2000000)"), contains("at most 1666666 times"));
}

TEST_CASE("A load plays its trace at the trace's own rate or at another, without the failed requests") {
  const testing::TempFolder folder;
  const std::string key = fmt::format(
      R"("request_trace": "{}")", folder.write("burst.csv", std::string(kBurstTrace) + "20,GPT-4,70,0,70,API log\n"));
  std::vector<std::string> warnings;
  const Load load = read_load(testing::object(key), warnings);
  CHECK_THAT(warnings.at(0), contains("left out: 1"));
  CHECK(load.requests_per_s == 0.75);
  CHECK(load.input_tokens == near((600 + 1100 + 879) / 3.0));
  CHECK(in_words(draw_requests(load)) == kTraceInWords);
  CHECK(draw_requests(at_rate(load, 1.5)).list.back().earliest == sim::seconds(2));
  CHECK(in_words(draw_requests(load_of(key + R"(, "concurrency": 1, "requests": 2, "max_output_tokens": 50)"))) ==
        "0 s: 600, 44; 0 s: 1100, 50; ");
}

}  // namespace
}  // namespace hopcast::serving
