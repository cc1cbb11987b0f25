// Reads the JSON that `vllm bench serve --save-result` writes. docs/calibration.md says what is taken from it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/serving/description/load.hpp"

namespace hopcast::validate {

// One run of the benchmark.
struct ServingResult {
  std::string source;  // its file, with the line if that has several
  serving::Load load;
  double output_tokens_per_s = 0;
  std::optional<double> tpot_ms;  // means
  std::optional<double> ttft_ms;
  std::optional<double> acceptance;  // of drafts
};

bool is_serving_result(std::string_view text);

// `added` is a load file for what a result does not say, such as a shared prefix. A run in which many requests failed
// is left out, with a warning.
std::vector<ServingResult> read_serving_results(const std::string& path, const input::Object& added,
                                                std::vector<std::string>& warnings);

}  // namespace hopcast::validate
