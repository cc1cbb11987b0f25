#include "hopcast/planner/questions/fleet.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/planner/questions/capacity.hpp"
#include "hopcast/planner/replay/price_book.hpp"
#include "hopcast/traces/job/job_check.hpp"
#include "hopcast/traces/lowering/serving.hpp"

namespace hopcast::planner {
namespace {

constexpr int kLargestBatch = 1 << 24;
// A smaller gain does not pay for more latency or a larger instance.
constexpr double kWorthwhile = 1.02;

bool is_within(const Prediction& plan, const ServingGoal& goal) {
  return !goal.latency || plan.latency() <= *goal.latency;
}

// The fastest plan within the latency, or else the one with the least.
std::optional<Prediction> plan_batch(Scenario scenario, const cost_models::Platform& platform, int batch,
                                     const ServingGoal& goal, SearchOptions options, std::string& obstacle) {
  scenario.job.global_batch = batch;
  // Micro-batches too large to fill a pipeline need later batches behind them, so the instance would hold more requests
  // than it is said to. A larger batch finds the same throughput.
  if (!scenario.job_file.has("micro_batch")) {
    options.allows = [gpus = scenario.cluster.gpu_count()](const traces::Job& job) {
      return job.micro_batch <= served_micro_batch(job, gpus);
    };
  }
  try {
    const SearchResult result = search(scenario, platform, options);
    const auto plan = std::ranges::find_if(result.plans, [&](const Prediction& each) { return is_within(each, goal); });
    if (plan != result.plans.end()) return *plan;
    if (!result.plans.empty()) return std::ranges::min(result.plans, {}, &Prediction::latency);
    obstacle = "nothing fits in memory";
  } catch (const input::Error& error) {
    obstacle = error.what();
  }
  return std::nullopt;
}

// Doubles the batch until a limit is met, and then bisects the last octave twice.
std::optional<Prediction> best_batch(const Scenario& scenario, const ServingGoal& goal, const SearchOptions& options,
                                     std::string& obstacle) {
  constexpr int kMostRequestsPerGpu = 8;  // before which some layout must have had a plan
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  if (goal.holds_batch) return plan_batch(scenario, platform, scenario.job.global_batch, goal, options, obstacle);
  std::optional<Prediction> best;
  const auto improves = [&](int batch) {
    std::optional<Prediction> plan = plan_batch(scenario, platform, batch, goal, options, obstacle);
    if (!plan || (best && (!is_within(*plan, goal) || plan->tokens_per_s < best->tokens_per_s * kWorthwhile)))
      return false;
    best = std::move(plan);
    return true;
  };
  int batch = scenario.cluster.node_count();
  while (!improves(batch)) {
    if ((batch *= 2) > kMostRequestsPerGpu * scenario.cluster.gpu_count()) return std::nullopt;
  }
  // Twice the batch may gain nothing where four times allows another layout.
  while (4 * batch <= kLargestBatch && is_within(best.value(), goal) && (improves(2 * batch) || improves(4 * batch)))
    batch = best.value().job.global_batch;
  for (const int step : {batch / 2, batch / 4}) {
    if (step > 0 && is_within(best.value(), goal) && improves(batch + step)) batch += step;
  }
  return best;
}

}  // namespace

std::vector<Prediction> batch_curve(const Scenario& scenario, const cost_models::Platform& platform,
                                    const traces::Job& job) {
  const int gpus = scenario.cluster.gpu_count();
  PriceBook book(platform);
  std::vector<Prediction> curve;
  for (int power = -3; power <= 3 && (curve.empty() || curve.back().memory.fits()); ++power) {
    const double batch = std::ldexp(job.global_batch, power);
    if (batch != std::floor(batch) || batch > kLargestBatch) continue;
    traces::Job other = job;
    other.global_batch = static_cast<int>(batch);
    if (power != 0) other.micro_batch = served_micro_batch(other, gpus);
    if (broken_rule(scenario.model, other, gpus)) continue;
    try {
      curve.push_back(predict(scenario, book, other, Fidelity::folded, false));
    } catch (const TooLarge&) {
      break;
    }
  }
  return curve;
}

Fleets size_serving(const Scenario& scenario, const ServingGoal& goal, const SearchOptions& options) {
  constexpr int kMostSetbacks = 2;
  const int per_node = scenario.cluster.type({}).gpu_count();
  SearchOptions each = options;
  each.progress = nullptr;
  each.tuned = 0;
  each.top = goal.latency && scenario.job.phase == traces::Workload::prefill ? 5 : 1;
  Fleets fleets;
  int setbacks = 0;
  for (int nodes = 1; (nodes == 1 || nodes * per_node <= goal.most_gpus) && setbacks < kMostSetbacks; nodes *= 2) {
    if (options.interrupted && options.interrupted()) break;
    if (options.progress) options.progress(1 - std::exp(-std::log2(nodes) / 3));
    std::optional<Prediction> plan;
    try {
      plan = best_batch(with_nodes(scenario, nodes), goal, each, fleets.obstacle);
    } catch (const input::Error& error) {
      fleets.obstacle = error.what();
    }
    if (!plan) continue;
    const Fleet fleet = {nodes, nodes * per_node, *plan, std::ceil(goal.tokens_per_s / plan->tokens_per_s),
                         is_within(*plan, goal)};
    const bool is_better = std::ranges::all_of(fleets.sizes, [&](const Fleet& other) {
      if (fleet.meets_goal != other.meets_goal) return fleet.meets_goal;
      return fleet.meets_goal ? fleet.gpus() * kWorthwhile < other.gpus()
                              : plan->latency() * kWorthwhile < other.plan.latency();
    });
    setbacks = is_better ? 0 : setbacks + 1;
    if (fleet.meets_goal && (!fleets.chosen || fleet.gpus() < fleets.sizes[*fleets.chosen].gpus()))
      fleets.chosen = fleets.sizes.size();
    fleets.sizes.push_back(fleet);
    if (fleet.meets_goal && fleet.instances == 1) break;
  }
  return fleets;
}

}  // namespace hopcast::planner
