#include "hopcast/validate/logs/serving_results.hpp"

#include <algorithm>
#include <cmath>
#include <sstream>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/serving/description/drawing.hpp"

namespace hopcast::validate {
namespace {

constexpr input::Range kRequestCounts = {0, serving::kMostRequests};

// Empty if the key is absent or infinite, which Python writes in several ways.
std::optional<double> finite_number(const input::Object& run, std::string_view key, input::Range range) {
  if (!run.has(key)) return std::nullopt;
  const std::vector<std::string> words = run.texts(key);
  if (words.size() == 1 && (words[0] == "inf" || words[0] == "Infinity")) return std::nullopt;
  return run.number(key, range);
}

// One for each prompt, of those that failed too; or none.
std::vector<double> of_each_prompt(const input::Object& run, std::string_view key, input::Range range) {
  if (!run.is_set(key)) return {};
  std::vector<std::vector<double>> rows = run.rows(key, range);
  const int prompts = run.count("num_prompts", kRequestCounts);
  if (rows.size() != 1 || std::ssize(rows[0]) != prompts)
    run.fail(key, fmt::format("expected a list of {} numbers", prompts));
  return std::move(rows[0]);
}

// Of the requests that were completed, in the order in which they were sent. Empty without --save-detailed.
std::vector<serving::Request> recorded_requests(const input::Object& run) {
  const std::vector<double> inputs = of_each_prompt(run, "input_lens", {0, serving::kLongestRequest / 2.0});
  const std::vector<double> outputs = of_each_prompt(run, "output_lens", {0, serving::kLongestRequest / 2.0});
  const std::vector<double> starts = of_each_prompt(run, "start_times", {0, 1e10});
  std::vector<std::pair<double, serving::Request>> sent;
  for (std::size_t index = 0; index < std::min(inputs.size(), outputs.size()); ++index) {
    if (outputs[index] < 1) continue;
    sent.emplace_back(starts.empty() ? 0 : starts[index],
                      serving::Request{.input_tokens = std::max(1, static_cast<int>(inputs[index])),
                                       .output_tokens = static_cast<int>(outputs[index])});
  }
  std::ranges::stable_sort(sent, {}, [](const auto& each) { return each.first; });
  std::vector<serving::Request> requests;
  for (auto& [start, request] : sent) {
    constexpr double kLongestRunSeconds = 1e6;
    if (start - sent[0].first > kLongestRunSeconds) run.fail("start_times", "these are too far apart to be of one run");
    request.earliest = sim::seconds(start - sent[0].first);
    requests.push_back(request);
  }
  return requests;
}

// The load's own requests are drawn first, for the prefixes and any times that were not recorded.
void replay(serving::Load& load, const std::vector<serving::Request>& recorded, bool has_times) {
  load.requests = static_cast<int>(recorded.size());
  serving::Requests requests = draw_requests(load);
  for (std::size_t index = 0; index < recorded.size(); ++index) {
    serving::Request& request = requests.list[index];
    request.input_tokens = recorded[index].input_tokens;
    request.output_tokens = recorded[index].output_tokens;
    if (has_times) request.earliest = recorded[index].earliest;
  }
  // A trace is played at the load's rate, which must therefore be its own.
  const double span = requests.list.back().earliest.seconds();
  if (load.requests_per_s > 0 && span > 0) load.requests_per_s = load.requests / span;
  load.trace = std::make_shared<serving::Requests>(std::move(requests));
}

serving::Load load_of_run(const input::Object& run, int completed, const input::Object& added,
                          std::vector<std::string>& warnings) {
  input::Object file = added.without({"request_trace", "concurrency", "requests_per_s", "max_requests_per_s"});
  const auto set = [&](std::string_view key, double value, std::string_view from) {
    file = file.with(key, fmt::format("{}", value), run.where(from));
  };
  const auto mean_of = [&](std::string_view total) { return std::round(run.number(total, {1, 1e15}) / completed); };
  set("requests", completed, "completed");
  set("input_tokens", mean_of("total_input_tokens"), "total_input_tokens");
  set("output_tokens", mean_of("total_output_tokens"), "total_output_tokens");

  // A ramp takes no notice of request_rate.
  const bool is_ramp = run.has("ramp_up_strategy");
  if (!is_ramp && !run.has("request_rate")) run.fail("request_rate", "this is required");
  const std::optional<double> rate = is_ramp ? 1 : finite_number(run, "request_rate", {1e-4, 1e7});
  const int clients = std::min(completed, run.count("max_concurrency", {1, 1e9}, completed));
  const bool is_open = rate && clients == completed;
  if (!is_open) set("concurrency", clients, run.has("max_concurrency") ? "max_concurrency" : "completed");
  if (rate) set(is_open ? "requests_per_s" : "max_requests_per_s", *rate, "request_rate");

  const std::vector<serving::Request> recorded = recorded_requests(run);
  const bool has_times = is_open && !recorded.empty() && run.is_set("start_times");
  if (is_ramp && !has_times)
    run.fail("ramp_up_strategy",
             "a ramp is read only from the start_times of --save-detailed, with no --max-concurrency");
  if (rate && !has_times && run.has("burstiness") && !added.has("arrivals")) {
    const std::optional<double> burstiness = finite_number(run, "burstiness", {0, 1e300});
    if (burstiness && *burstiness != 1)
      run.fail("burstiness",
               "only 1 and inf can be drawn again; measure with --save-detailed, or give arrivals in --load");
    if (!burstiness) file = file.with_text("arrivals", "constant", run.where("burstiness"));
  }
  serving::Load load = serving::read_load(file, warnings);
  if (!recorded.empty()) replay(load, recorded, has_times);
  return load;
}

// Empty if too many of its requests failed.
std::optional<ServingResult> result_of_run(const input::Object& run, const input::Object& added,
                                           std::vector<std::string>& warnings) {
  const int prompts = run.count("num_prompts", {1, kRequestCounts.high});
  const int completed = run.count("completed", {0, 1.0 * prompts});
  if (completed < prompts) {
    // A request that fails has taken some of the server's time, and the file does not say how much.
    constexpr double kMostFailed = 0.05;
    const bool is_left_out = prompts - completed > kMostFailed * prompts;
    warnings.push_back(fmt::format("{}: {} of {} requests failed, so {}", input::printable(run.source()),
                                   prompts - completed, prompts,
                                   is_left_out ? "the run is left out" : "the rest are taken for the load"));
    if (is_left_out) return std::nullopt;
  }
  // A mean over no requests is written as zero.
  const auto mean = [&](std::string_view key) {
    return run.is_set(key) ? std::optional(run.number(key, {1e-3, 1e9})) : std::nullopt;
  };
  ServingResult result = {.source = run.source(),
                          .load = load_of_run(run, completed, added, warnings),
                          .output_tokens_per_s = run.number("output_throughput", {1e-6, 1e12}),
                          .tpot_ms = mean("mean_tpot_ms"),
                          .ttft_ms = mean("mean_ttft_ms")};
  if (run.is_set("spec_decode_draft_tokens")) {
    const double drafts = run.number("spec_decode_draft_tokens", {1, 1e15});
    result.acceptance = run.number("spec_decode_accepted_tokens", {0, drafts}) / drafts;
  }
  return result;
}

// --append-result writes an object on each line. One that was printed over several lines is read whole.
std::vector<input::Object> runs_in(const std::string& text, const std::string& path) {
  const auto is_wanted = [](std::string_view key) {
    return key != "itls" && key != "ttfts" && key != "generated_texts" && key != "errors";
  };
  const bool is_one = text.find("}\n{") == std::string::npos && text.find("}\r\n{") == std::string::npos &&
                      text.find("}\n\n{") == std::string::npos;
  if (is_one) return {input::Object::parse_python(text, path, is_wanted)};
  std::vector<input::Object> runs;
  std::istringstream lines(text);
  int number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
    runs.push_back(input::Object::parse_python(line, fmt::format("{}:{}", path, number), is_wanted));
  }
  return runs;
}

}  // namespace

bool is_serving_result(std::string_view text) {
  return text.find("\"num_prompts\"") != std::string_view::npos &&
         text.find("\"output_throughput\"") != std::string_view::npos;
}

std::vector<ServingResult> read_serving_results(const std::string& path, const input::Object& added,
                                                std::vector<std::string>& warnings) {
  const std::string text = input::read_file(path, sim::mebibytes(512));
  if (!is_serving_result(text))
    throw input::Error(path, "expected the JSON of `vllm bench serve --save-result`, for a model that generates text");
  std::vector<ServingResult> results;
  for (const input::Object& run : runs_in(text, path)) {
    if (std::optional<ServingResult> result = result_of_run(run, added, warnings))
      results.push_back(std::move(*result));
  }
  return results;
}

}  // namespace hopcast::validate
