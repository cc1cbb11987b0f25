#include "hopcast/planner/search/advice.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/planner/search/limits.hpp"

namespace hopcast::planner {
namespace {

// A scenario with something changed.
struct Variant {
  const Scenario& scenario;
  bool keeps_to_framework = true;
  traces::Job job = scenario.job;
  input::Object held = scenario.job_file;
  int gpus = scenario.cluster.gpu_count();
  sim::Bytes capacity = smallest_memory(scenario.cluster);

  bool has_a_fit() const {
    const std::vector<traces::Job> candidates =
        list_candidates(scenario.model, job, held, gpus, /*lossy=*/false, /*gpus_per_node=*/0, keeps_to_framework).jobs;
    Scenario varied = scenario;
    varied.job_file = held;
    const SearchLimits limits(
        varied, candidates.size(), [&](std::size_t index) { return candidates[index]; }, keeps_to_framework, gpus);
    const RoutingToFit routing(varied);
    return std::ranges::any_of(candidates, [&](const traces::Job& candidate) {
      const std::vector<traces::Job> jobs = limits.allowed_recomputes(candidate);
      return !jobs.empty() &&
             estimate_memory(scenario.model, routing.applied_to(jobs.back()), scenario.profile, gpus, capacity).fits();
    });
  }
};

void free_each_key(const Variant& given, std::vector<std::string>& advice) {
  const Scenario& scenario = given.scenario;
  const input::Names keys = searched_keys();
  const auto freed = [](Variant variant, std::string_view key) {
    variant.held = variant.held.with(key, "null", "");
    return variant;
  };
  const std::size_t before = advice.size();
  Variant none_held = given;
  for (const std::string_view key : keys) {
    if (!scenario.job_file.has(key)) continue;
    none_held.held = none_held.held.with(key, "null", "");
    if (freed(given, key).has_a_fit()) advice.push_back(fmt::format("leaving {} to the search", key));
  }
  if (advice.size() == before && none_held.has_a_fit()) {
    advice.emplace_back("leaving the whole strategy to the search");
  }
}

// Tries the next few node counts, and from then on powers of two and the counts half-way between them.
void add_nodes(const Variant& given, std::vector<std::string>& advice) {
  const Scenario& scenario = given.scenario;
  const int nodes = scenario.cluster.node_count();
  const int per_node = scenario.cluster.gpu_count() / nodes;
  std::vector<int> counts = {nodes + 1, nodes + 2, 2 * nodes, 4 * nodes};
  for (int power = 2; power <= 4096; power *= 2) counts.insert(counts.end(), {power, power * 3 / 2});
  std::ranges::sort(counts);
  counts.erase(std::unique(counts.begin(), counts.end()), counts.end());
  for (const int count : counts) {
    if (count <= nodes || count > topology::kMostGpus / per_node) continue;
    Variant larger = given;
    larger.gpus = count * per_node;
    if (larger.has_a_fit()) return advice.push_back(fmt::format("{} nodes ({} GPUs)", count, count * per_node));
  }
}

// What lets a large model train on a small machine.
void lighten_state(const Variant& given, std::vector<std::string>& advice) {
  Variant offloaded = given;
  offloaded.job.options.sharding.planes[traces::kOptimizerState].offload = true;
  if (offloaded.has_a_fit()) advice.emplace_back("--offload-optimizer");
  Variant adapted = given;
  adapted.job.options.tuning.lora_rank = 16;
  if (adapted.has_a_fit()) return advice.push_back("adapters alone trained (--lora-rank 16)");
  adapted.job.options.tuning.base_weights = traces::WeightFormat::fp4;
  if (adapted.has_a_fit()) advice.emplace_back("adapters on a 4-bit base (--lora-rank 16 --base-weights fp4)");
}

void shorten_sequences(const Variant& given, std::vector<std::string>& advice) {
  constexpr int kShortest = 128;
  Variant variant = given;
  while ((variant.job.seq_len /= 2) >= kShortest) {
    if (variant.has_a_fit()) return advice.push_back(fmt::format("a seq_len of {}", variant.job.seq_len));
  }
}

}  // namespace

std::vector<std::string> what_would_fit(const Scenario& given, const Shortfall& closest, bool keeps_to_framework) {
  const Scenario scenario = with_edits_stated(given);
  const Variant as_given = {scenario, keeps_to_framework};
  std::vector<std::string> advice;
  free_each_key(as_given, advice);
  if (scenario.cluster.spec().groups.size() == 1) add_nodes(as_given, advice);
  shorten_sequences(as_given, advice);
  if (!scenario.job.serves()) lighten_state(as_given, advice);
  if (assumes_balanced_routing(scenario)) {
    Variant even = as_given;
    even.held = even.held.with_text("routing", "balanced", "");
    if (even.has_a_fit()) advice.emplace_back("a router that keeps the load even (--routing balanced)");
  }
  advice.push_back(fmt::format("GPUs with {:.0f} GiB each",
                               std::ceil((closest.memory.allocated() + closest.memory.reserve).gibibytes())));
  return advice;
}

}  // namespace hopcast::planner
