#include "hopcast/serving/search/search.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <tbb/parallel_for.h>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/search/layouts.hpp"
#include "hopcast/serving/search/sizing.hpp"
#include "hopcast/serving/simulation/scheduler.hpp"

namespace hopcast::serving {
namespace {

// The next best pair is mostly the best with one side changed a little, so each side may appear only a few times.
std::vector<Candidate> shortlist(const std::vector<Candidate>& ranked, int count) {
  std::map<std::tuple<Role, Layout, bool>, int> uses;
  const auto uses_of = [&](const Pool& pool) -> int& {
    return uses[{pool.role, pool.layout, pool.moe_backend.has_value()}];
  };
  std::vector<Candidate> chosen;
  const int most_uses = std::max(2, count / 2);
  for (const Candidate& candidate : ranked) {
    const std::vector<Pool>& pools = candidate.deployment.pools;
    if (std::ssize(chosen) == count) break;
    if (std::ranges::any_of(pools, [&](const Pool& pool) { return uses_of(pool) >= most_uses; })) continue;
    for (const Pool& pool : pools) ++uses_of(pool);
    chosen.push_back(candidate);
  }
  return chosen;
}

Longest longest_in(Load load) {
  constexpr int kSample = 10'000;
  if (!load.trace) load.requests = kSample;
  load.trace_repeats = 1;
  return longest_of(draw_requests(at_rate(load, 1)));
}

// The estimate that sets the limit knows nothing of a trace's bursts and shared prefixes.
bool waits_for_batch(const Outcome& outcome) {
  constexpr double kNotableShare = 0.1;  // of TTFT
  return outcome.pools.back().waited[kBatchHoldup] / outcome.requests > kNotableShare * outcome.ttft.mean.seconds();
}

class ServingSearcher {
 public:
  ServingSearcher(const Scenario& scenario, const cost_models::Profile& profile, const ServingSearchOptions& options)
      : scenario_(scenario),
        options_(options),
        context_{scenario, profile, options.finds_fewest_gpus, longest_in(scenario.load)},
        long_context_{scenario, profile, options.finds_fewest_gpus, context_.longest, true},
        is_closed_(scenario.load.concurrency > 0) {}

  ServingSearch run() {
    const Candidates found = find_candidates(context_);
    std::vector<Candidate> finalists = shortlist(found.colocated, options_.finalists);
    std::ranges::copy(shortlist(found.disaggregated, options_.finalists), std::back_inserter(finalists));
    report(0.2);
    plans_ = try_all(finalists, nullptr);
    report(0.6);
    sort_plans();
    const std::vector<ServingPlan*> tuned = plans_to_tune();
    tbb::parallel_for(std::size_t(), tuned.size(), [&](std::size_t index) { tune(*tuned[index]); });
    report(0.7);
    if (!is_closed_) confirm_best();
    report(0.9);
    std::vector<ServingPlan> points = under_other_loads();
    sort_plans();
    return {plans_,           frontier_of(std::move(points)),
            context_.longest, found.layouts,
            found.least_ttft, found.least_tpot,
            found.obstacle};
  }

 private:
  void report(double share) const {
    if (options_.progress) options_.progress(share);
  }
  bool is_interrupted() const { return options_.interrupted && options_.interrupted(); }

  bool is_better(const ServingPlan& plan, const ServingPlan& other) const {
    const auto merit = [&](const ServingPlan& each) {
      return std::tuple(options_.finds_fewest_gpus ? -each.deployment.gpus() : 0, each.most_requests_per_s,
                        -each.deployment.gpus());
    };
    return merit(plan) > merit(other);
  }

  void sort_plans() { std::ranges::stable_sort(plans_, std::bind_front(&ServingSearcher::is_better, this)); }

  // Tuning can gain a half or more, so it skips only the plans that are slow to simulate and far behind the best of
  // their kind.
  std::vector<ServingPlan*> plans_to_tune() {
    constexpr double kLeastShare = 0.55;
    constexpr int kFewRequests = 2000;
    std::map<bool, double> best_of_kind;
    std::vector<ServingPlan*> chosen;
    for (ServingPlan& plan : plans_) {
      const double rate_a_gpu = plan.most_requests_per_s / plan.deployment.gpus();
      const double best = best_of_kind.try_emplace(plan.deployment.is_disaggregated(), rate_a_gpu).first->second;
      const bool is_quick = plan.outcome.requests <= kFewRequests;
      if (is_quick || rate_a_gpu >= kLeastShare * best || waits_for_batch(plan.outcome)) chosen.push_back(&plan);
    }
    return chosen;
  }

  // Empty if it misses the limits, or is no better than the rival.
  std::optional<ServingPlan> try_one(const Candidate& candidate, const ServingPlan* rival) const {
    constexpr double kWorthwhileGain = 1.04;
    constexpr double kUsualShare = 0.85;  // of its estimate, that a candidate reaches
    constexpr double kLeastShare = 0.02;
    if (options_.finds_fewest_gpus)
      return with_fewest_replicas(context_, candidate,
                                  rival != nullptr ? rival->deployment.gpus() - 1 : options_.most_gpus);
    const Trial trial(context_, candidate.deployment, candidate.stay);
    const double least =
        rival != nullptr ? kWorthwhileGain * rival->most_requests_per_s : kLeastShare * candidate.requests_per_s;
    if (!is_closed_) return trial.at_most_rate(kUsualShare * candidate.requests_per_s, least);
    ServingPlan plan = trial.run(scenario_.load);
    const bool counts = plan.outcome.meets(plan.load.limits) && (rival == nullptr || plan.most_requests_per_s > least);
    return counts ? std::optional(std::move(plan)) : std::nullopt;
  }

  std::vector<ServingPlan> try_all(const std::vector<Candidate>& candidates, const ServingPlan* rival) const {
    std::vector<std::optional<ServingPlan>> tried(candidates.size());
    tbb::parallel_for(std::size_t(), candidates.size(), [&](std::size_t index) {
      try {
        if (!is_interrupted()) tried[index] = try_one(candidates[index], rival);
      } catch (const input::Error&) {
        // Its own limits, or the place of a later replica, rule out a layout that could run alone.
        tried[index].reset();
      }
    });
    std::vector<ServingPlan> plans;
    for (std::optional<ServingPlan>& plan : tried) {
      if (plan) plans.push_back(std::move(*plan));
    }
    return plans;
  }

  // Deployments that differ from the plan's in one limit, or in the ratio of its pools.
  std::vector<Deployment> neighbours_of(const ServingPlan& plan) const {
    constexpr std::array kTokenBudgets = {512, 2048, 8192, 16384};
    const Deployment& own = plan.deployment;
    const EngineRules& rules = rules_of(own.engine);
    const auto is_free = [&](const Pool& pool, std::string_view key) {
      return !is_held(scenario_.deployment, pool.role, key);
    };
    std::vector<Deployment> found;
    const Pool& first = own.pools[0];
    const int usual_budget = rules.defaults_on(scenario_.cluster.gpu(0)).max_batch_tokens;
    for (const int budget : kTokenBudgets) {
      const bool takes_prompts =
          first.chunked_prefill.value_or(rules.chunks_prefill) || budget > 2 * context_.longest.prompt;
      // An engine refuses a budget that is below its batch limit.
      const bool is_new =
          budget != first.max_batch_tokens.value_or(usual_budget) && budget >= first.max_batch.value_or(0);
      if (is_free(first, "max_batch_tokens") && takes_prompts && is_new)
        found.emplace_back(own).pools[0].max_batch_tokens = budget;
    }
    const Pool& last = own.pools.back();
    for (const double factor : {0.75, 1.5}) {
      const int batch = static_cast<int>(padded_to_graph(std::ceil(factor * last.max_batch.value_or(1))));
      if (is_free(last, "max_batch") && batch != last.max_batch &&
          batch <= last.max_batch_tokens.value_or(usual_budget))
        found.emplace_back(own).pools.back().max_batch = batch;
    }
    if (options_.finds_fewest_gpus || !own.is_disaggregated() || !is_free(first, "replicas")) return found;
    const int stride = std::max({1, first.replicas / 10, last.layout.gpus() / first.layout.gpus()});
    for (const int change : {-stride, stride}) {
      if (auto other = with_prefill_replicas(own, first.replicas + change, scenario_.cluster)) found.push_back(*other);
    }
    return found;
  }

  void tune(ServingPlan& plan) const {
    constexpr int kMostRounds = 6;
    for (int round = 0; round < kMostRounds; ++round) {
      std::vector<Candidate> candidates;
      for (Deployment& deployment : neighbours_of(plan))
        candidates.push_back({std::move(deployment), plan.most_requests_per_s, plan.outcome.end_to_end.mean});
      std::vector<ServingPlan> better = try_all(candidates, &plan);
      if (better.empty()) return;
      plan = *std::ranges::min_element(better, std::bind_front(&ServingSearcher::is_better, this));
    }
  }

  // Empty if no rate, or no number of replicas, is within the limits for long.
  std::optional<ServingPlan> confirmed(const ServingPlan& plan) const {
    constexpr double kUsualShare = 0.95;
    constexpr double kLeastShare = 0.1;
    const double rate = plan.most_requests_per_s;
    const sim::Duration stay = plan.outcome.end_to_end.mean;
    const Trial trial(long_context_, plan.deployment, stay);
    ServingPlan longer = trial.run(plan.load);
    if (longer.outcome.meets(longer.load.limits)) return longer;
    if (!options_.finds_fewest_gpus) return trial.at_most_rate(kUsualShare * rate, kLeastShare * rate);
    return with_fewest_replicas(long_context_, {plan.deployment, rate, stay}, options_.most_gpus);
  }

  // A short run flatters a deployment that is nearly saturated. So the plans of a kind are run for longer, from the
  // best on, until the rest are behind one that was.
  void confirm_best() {
    sort_plans();
    std::array<std::vector<ServingPlan>, 2> by_kind;
    for (ServingPlan& plan : plans_) by_kind[plan.deployment.is_disaggregated() ? 1 : 0].push_back(std::move(plan));
    tbb::parallel_for(std::size_t(), by_kind.size(), [&](std::size_t kind) {
      std::vector<ServingPlan> kept;
      for (ServingPlan& plan : by_kind[kind]) {
        const auto beats_it = [&](const ServingPlan& other) { return other.is_confirmed && is_better(other, plan); };
        if (is_interrupted() || std::ranges::any_of(kept, beats_it)) {
          kept.push_back(std::move(plan));
        } else if (std::optional<ServingPlan> checked = confirmed(plan)) {
          kept.push_back(std::move(*checked));
        }
      }
      by_kind[kind] = std::move(kept);
    });
    plans_ = std::move(by_kind[0]);
    std::ranges::move(by_kind[1], std::back_inserter(plans_));
  }

  // Also finds the most that each plan carries, if it was sized for a rate.
  std::vector<ServingPlan> under_other_loads() {
    if (is_closed_ || is_interrupted()) return plans_;
    std::vector<std::vector<ServingPlan>> points(plans_.size());
    tbb::parallel_for(std::size_t(), plans_.size(), [&](std::size_t index) {
      constexpr double kUsualSpare = 1.08;
      ServingPlan& plan = plans_[index];
      const Trial trial(context_, plan.deployment, plan.outcome.end_to_end.mean);
      const double rate = plan.most_requests_per_s;
      points[index] = {plan};
      if (options_.finds_fewest_gpus) {
        const Trial heavier(plan.is_confirmed ? long_context_ : context_, plan.deployment,
                            plan.outcome.end_to_end.mean);
        if (const std::optional<ServingPlan> most = heavier.at_most_rate(kUsualSpare * rate, rate))
          plan.most_requests_per_s = std::max(rate, points[index].emplace_back(*most).most_requests_per_s);
      }
      for (const double share : {0.1, 0.3, 0.6})
        points[index].push_back(trial.run(at_rate(scenario_.load, share * plan.most_requests_per_s)));
    });
    std::vector<ServingPlan> all;
    for (const std::vector<ServingPlan>& own : points) all.insert(all.end(), own.begin(), own.end());
    return all;
  }

  static std::vector<ServingPlan> frontier_of(std::vector<ServingPlan> points) {
    constexpr double kNotableGain = 1.1;
    const auto tokens_a_gpu = [](const ServingPlan& plan) {
      return plan.outcome.output_tokens_per_s / plan.deployment.gpus();
    };
    std::erase_if(points, [](const ServingPlan& plan) { return !plan.outcome.meets(plan.load.limits); });
    std::ranges::stable_sort(
        points, {}, [](const ServingPlan& plan) { return plan.outcome.tpot.value_or(plan.outcome.ttft).mean; });
    std::vector<ServingPlan> frontier;
    for (ServingPlan& point : points) {
      if (!frontier.empty() && tokens_a_gpu(point) <= tokens_a_gpu(frontier.back())) continue;
      // Of points that are close together, the last stands for them all.
      if (frontier.size() > 1 && tokens_a_gpu(point) < kNotableGain * tokens_a_gpu(frontier.end()[-2]))
        frontier.pop_back();
      frontier.push_back(std::move(point));
    }
    return frontier;
  }

  const Scenario& scenario_;
  const ServingSearchOptions& options_;
  SearchContext context_;
  SearchContext long_context_;
  bool is_closed_;
  std::vector<ServingPlan> plans_;
};

}  // namespace

ServingSearch search_serving(const Scenario& scenario, const cost_models::Profile& profile,
                             const ServingSearchOptions& options) {
  const input::Object& cluster_file = scenario.cluster.spec().file;
  if (scenario.cluster.place(scenario.cluster.gpu_count() - 1).group > 0)
    cluster_file.fail("node_types", "a search takes nodes of one type; `serving` and `compare` take a mixture");
  const Load& load = scenario.load;
  if (options.finds_fewest_gpus && load.requests_per_s == 0 && load.concurrency == 0)
    load.file.fail("requests_per_s", "give this, or concurrency, to say how much there is to serve");
  if (load.requests_per_s > 0 && load.concurrency > 0)
    load.file.fail("concurrency", "a search takes either this or requests_per_s; leave one out");
  if (options.finds_fewest_gpus && load.concurrency > 0 && !load.limits.ttft)
    load.file.fail("max_ttft_ms", "give this, since one instance serves any number of clients if they will wait");
  if (load.trace && load.requests_per_s == 0 && load.concurrency == 0)
    load.file.fail("concurrency", "give this, since all the trace's requests have the same time");
  for (const Pool& pool : scenario.deployment.pools) {
    if (pool.first_gpu)
      scenario.deployment.fail(pool, "first_gpu", "a search places the instances itself; leave this out");
  }
  Scenario routed = scenario;
  if (!scenario.deployment.file.has("router")) routed.deployment.router = Router::least_loaded;
  return ServingSearcher(routed, profile, options).run();
}

}  // namespace hopcast::serving
