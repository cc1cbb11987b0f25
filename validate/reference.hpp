// The published measurements in validate/reference/, as observations to fit on.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "hopcast/validate/fitter.hpp"

namespace hopcast::validate {

std::vector<Observation> kernel_observations(const std::string& folder);
// One layer's routed experts on one GPU, under balanced routing.
std::vector<Observation> grouped_gemm_observations(const std::string& folder);
std::vector<Observation> transfer_observations(const std::string& folder);
// Weighted for a fit on them all, or else each as a user's log would be.
std::vector<Observation> collective_observations(const std::string& folder, bool pooled = true);
std::vector<Observation> moe_observations(const std::string& folder);
// The all-reduces that a serving engine runs with a kernel of its own.
std::vector<Observation> engine_observations(const std::string& folder);
// Step times, reserved memory, and whether each run fitted. Groups that are not independent are one source.
std::vector<Observation> training_observations(const std::string& folder);
// Throughput and latencies of whole deployments. Each has a shorter run as its surrogate.
std::vector<Observation> serving_observations(const std::string& folder);
// Attention to the KV cache, and experts, as the engines run them. They have no source, so no fit leaves them out.
std::vector<Observation> served_kernel_observations(const std::string& folder);
// The source of each training run, by its id.
std::map<std::string, std::string> training_sources(const std::string& folder);

}  // namespace hopcast::validate
