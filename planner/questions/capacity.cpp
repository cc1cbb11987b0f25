#include "hopcast/planner/questions/capacity.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <set>

#include "hopcast/planner/search/limits.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::planner {
namespace {

// Of the whole job, if the GPUs did nothing but its arithmetic, at their peak.
double gpu_seconds_at_peak(const Scenario& scenario, double tokens) {
  const topology::Gpu& gpu = scenario.cluster.gpu(0);
  double peak = gpu.fp16_flops;
  if (scenario.job.precision == traces::Precision::fp8) peak = gpu.fp8_flops;
  if (scenario.job.precision == traces::Precision::fp4) peak = gpu.fp4_flops;
  return tokens * model_flops_per_token(scenario.model, scenario.job) / peak;
}

// Its rungs are node counts that double.
class Ladder {
 public:
  Ladder(const Scenario& scenario, const TrainingGoal& goal, const SearchOptions& options)
      : scenario_(scenario),
        goal_(goal),
        options_(options),
        per_node_(scenario.cluster.type({}).gpu_count()),
        steps_(goal.tokens / scenario.job.global_batch / scenario.job.seq_len),
        gpu_seconds_at_peak_(gpu_seconds_at_peak(scenario, goal.tokens)) {}

  Frontier climb() {
    constexpr int kMostPastGoal = 6;  // sizes after the first that meets the deadline
    constexpr int kMostGaps = 2;      // sizes without a plan, after one that had a plan
    const int most = std::max(1, goal_.most_gpus / per_node_);
    int past_goal = 0;
    int gaps = 0;
    for (int nodes = std::min(first_rung(), most); !is_interrupted(); nodes = std::min(2 * nodes, most)) {
      const bool has_plan = try_size(nodes, std::nullopt);
      if (!has_plan && !frontier_.sizes.empty()) ++gaps;
      if (nodes == most || gaps == kMostGaps) break;
      if (!has_plan) continue;
      const TrainingSize& size = frontier_.sizes.back();
      const bool is_dear = size.gpu_hours() > kDearScaling * frugal().gpu_hours();
      const bool is_over_budget = goal_.gpu_hours && size.gpu_hours() > *goal_.gpu_hours;
      const bool is_in_time = goal_.days && size.days <= *goal_.days;
      if (is_in_time && past_goal++ == kMostPastGoal) break;
      if (is_dear && (is_in_time || is_over_budget || (!goal_.days && !goal_.gpu_hours))) break;
      if (&size != &fastest()) break;
    }
    if (has_choice() && !tried_.empty()) try_other_counts(std::min(most, 2 * *tried_.rbegin()));
    if (!frontier_.sizes.empty()) conclude();
    return std::move(frontier_);
  }

 private:
  bool is_interrupted() const { return options_.interrupted && options_.interrupted(); }
  bool wants_speed() const { return goal_.gpu_hours && !goal_.days; }
  bool seeks_cheapest() const { return goal_.wants_cheapest && !wants_speed(); }
  // Otherwise the answer is the knee.
  bool has_choice() const { return goal_.days || goal_.gpu_hours || seeks_cheapest(); }
  const TrainingSize& frugal() const {
    return *std::ranges::min_element(frontier_.sizes, {}, &TrainingSize::gpu_hours);
  }
  const TrainingSize& fastest() const { return *std::ranges::min_element(frontier_.sizes, {}, &TrainingSize::days); }

  // Half as many nodes would miss the deadline, or without one take years, even at the peak of their arithmetic.
  int first_rung() const {
    constexpr double kLongestDays = 1000;
    const double nodes = 2 * gpu_seconds_at_peak_ / per_node_ / (86400 * goal_.days.value_or(kLongestDays));
    return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::clamp<double>(nodes, 1, topology::kMostGpus))));
  }

  // The longest step that meets the goal.
  double longest_seconds(int gpus) const {
    const double days =
        std::min(goal_.days.value_or(sim::kUnlimited), goal_.gpu_hours.value_or(sim::kUnlimited) / 24 / gpus);
    return seconds_for(days, gpus);
  }

  // The step with which the job takes so many days.
  double seconds_for(double days, int gpus) const {
    return days * 86400 * goodput(goal_.reliability, gpus).share / steps_;
  }

  // Returns whether it has a plan. Without a ceiling on the step, the lack of one is an obstacle worth reporting.
  bool try_size(int nodes, std::optional<sim::Duration> ceiling) {
    const int gpus = nodes * per_node_;
    std::string obstacle =
        assumes_balanced_routing(scenario_)
            ? "nothing fits in memory under a real router's imbalance, which --routing balanced leaves out"
            : "nothing fits in memory";
    SearchOptions options = options_;
    options.top = 1;
    options.ceiling = ceiling;
    options.progress = nullptr;
    // The number of sizes is not known beforehand, so the progress only approaches one.
    if (options_.progress) options_.progress(1 - std::exp(-0.1 * tried_.size()));
    tried_.insert(nodes);
    try {
      const Scenario sized = with_nodes(scenario_, nodes);
      SearchResult result = search(sized, cost_models::Platform(sized.cluster, sized.profile), options);
      if (!result.plans.empty()) {
        TrainingSize size = {nodes, gpus, std::move(result.plans[0]), goodput(goal_.reliability, gpus)};
        size.days = steps_ * size.plan.step.time.seconds() / size.goodput.share / 86400;
        size.meets_goal = size.plan.step.time.seconds() <= longest_seconds(gpus);
        const auto place = std::ranges::upper_bound(frontier_.sizes, gpus, {}, &TrainingSize::gpus);
        frontier_.sizes.insert(place, std::move(size));
        return true;
      }
      if (!result.closest) obstacle = "no strategy can be written for the framework";
    } catch (const input::Error& error) {
      obstacle = error.what();
    }
    if (!ceiling && !is_interrupted())
      std::tie(frontier_.obstacle, frontier_.obstacle_gpus) = std::pair(obstacle, gpus);
    return false;
  }

  std::optional<std::size_t> choice() const {
    std::optional<std::size_t> best;
    for (std::size_t index = 0; index < frontier_.sizes.size(); ++index) {
      const TrainingSize& size = frontier_.sizes[index];
      if (size.meets_goal && (!best || burden(size) < burden(frontier_.sizes[*best]))) best = index;
    }
    return best;
  }

  double burden(const TrainingSize& size) const {
    if (wants_speed()) return size.days;
    return seeks_cheapest() ? size.gpu_hours() : size.gpus;
  }

  // Data parallelism must divide the batch, so the model is split at least this many ways.
  int least_split(int nodes) const {
    const int gpus = nodes * per_node_;
    return gpus / std::gcd(gpus, scenario_.job.global_batch);
  }

  // The longest step with which this count would be the choice. It is zero if none would do.
  double seconds_to_win(int nodes) const {
    constexpr double kLongestStep = 86400;
    const int gpus = nodes * per_node_;
    const double longest = std::min(longest_seconds(gpus), kLongestStep);
    const std::optional<std::size_t> chosen = choice();
    if (!chosen) return longest;
    const TrainingSize& rival = frontier_.sizes[*chosen];
    if (wants_speed()) return std::min(longest, seconds_for(rival.days, gpus));
    if (seeks_cheapest()) return std::min(longest, seconds_for(rival.days * rival.gpus / gpus, gpus));
    return nodes < rival.nodes ? longest : 0;
  }

  // The least step that this count is expected to reach. It is judged by the sizes from half of it upward that split
  // the model no more than it must. Without any of those, it is judged by the GPUs' peak.
  double hopeful_seconds(int nodes) const {
    constexpr double kMostGain = 1.1;
    std::optional<double> gpu_seconds;
    for (const TrainingSize& size : frontier_.sizes) {
      if (2 * size.nodes < nodes || least_split(size.nodes) > least_split(nodes)) continue;
      const double own = size.plan.step.time.seconds() * size.gpus / kMostGain;
      gpu_seconds = std::min(own, gpu_seconds.value_or(own));
    }
    return gpu_seconds.value_or(gpu_seconds_at_peak_ / steps_) / (nodes * per_node_);
  }

  // The counts that the batch divides among best come first. One is kept only if it beats the choice so far.
  void try_other_counts(int most) {
    constexpr int kMostSearches = 24;
    constexpr double kMostGainFromTuning = 1.1;  // which follows the search, and so is not under its ceiling
    std::vector<int> counts(most);
    std::iota(counts.begin(), counts.end(), 1);
    std::ranges::stable_sort(counts, {}, [&](int nodes) { return least_split(nodes); });
    int searches = 0;
    for (const int nodes : counts) {
      if (searches == kMostSearches || is_interrupted()) return;
      const double longest = seconds_to_win(nodes);
      if (tried_.contains(nodes) || longest < hopeful_seconds(nodes)) continue;
      ++searches;
      try_size(nodes, sim::seconds(longest * kMostGainFromTuning));
      const std::optional<std::size_t> chosen = choice();
      if (!chosen || frontier_.sizes[*chosen].nodes != nodes)
        std::erase_if(frontier_.sizes, [&](const TrainingSize& size) { return size.nodes == nodes; });
    }
  }

  void conclude() {
    const std::vector<TrainingSize>& sizes = frontier_.sizes;
    frontier_.frugal = frontier_.knee = &frugal() - sizes.data();
    for (std::size_t index = frontier_.frugal; index < sizes.size(); ++index) {
      if (sizes[index].gpu_hours() <= kDearScaling * frugal().gpu_hours()) frontier_.knee = index;
    }
    frontier_.chosen = has_choice() ? choice() : frontier_.knee;
  }

  const Scenario& scenario_;
  const TrainingGoal& goal_;
  const SearchOptions& options_;
  int per_node_;
  double steps_;
  double gpu_seconds_at_peak_;
  std::set<int> tried_;  // node counts
  Frontier frontier_;
};

}  // namespace

Scenario with_nodes(const Scenario& scenario, int nodes) {
  return remade(scenario, topology::with_node_count(scenario.cluster, nodes), with_edits_stated(scenario).job_file);
}

Frontier size_training(const Scenario& scenario, const TrainingGoal& goal, const SearchOptions& options) {
  return Ladder(scenario, goal, options).climb();
}

}  // namespace hopcast::planner
