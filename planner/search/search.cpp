#include "hopcast/planner/search/search.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <exception>
#include <mutex>
#include <numeric>
#include <queue>

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "hopcast/planner/search/bound.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/planner/search/limits.hpp"
#include "hopcast/planner/search/search_tables.hpp"
#include "hopcast/planner/search/strategy.hpp"
#include "hopcast/planner/shortcuts/short_steps.hpp"
#include "hopcast/planner/tuning/job_tuning.hpp"
#include "hopcast/sim/watch.hpp"
#include "hopcast/traces/lowering/generator.hpp"

namespace hopcast::planner {
namespace {

using sim::Duration;
using traces::Job;

Row row_of(const Job& job) { return Strategy(job).row(); }

// What is next to be found of a candidate. Each costs many times the one before.
enum class Scrutiny : std::uint8_t { floor, memory, bound, simulation };

struct Entry {
  Strategy strategy;
  std::uint32_t index = 0;
  Scrutiny next = Scrutiny::floor;
  bool is_unrunnable = false;  // by its back end, where any other refusal is of its size
  bool breaks_rules = false;   // of its framework
  bool is_barred = false;      // by the caller
  bool overflows = false;      // even with the most recomputation
  Duration floor;              // with the least recomputation; at first only a rough one
  Duration least;              // that its step can take, by all that is known so far
  std::exception_ptr refusal;
};

// The best plan so far of each row. Ties go to the earlier candidate, so the order of arrival does not matter.
class Leaders {
 public:
  Leaders(int top, std::optional<Duration> ceiling) : top_(top), ceiling_(ceiling) {}

  void offer(Prediction plan, std::size_t index) {
    if (ceiling_ && plan.step.time > *ceiling_) return;
    Leader offered = {{plan.step.time, index}, std::move(plan)};
    const auto same =
        std::ranges::find(leaders_, row_of(offered.plan.job), [](const Leader& each) { return row_of(each.plan.job); });
    if (same != leaders_.end() && same->rank < offered.rank) return;
    if (same != leaders_.end()) leaders_.erase(same);
    const auto place = std::ranges::upper_bound(leaders_, offered.rank, {}, &Leader::rank);
    leaders_.insert(place, std::move(offered));
    if (leaders_.size() > top_) leaders_.pop_back();
  }

  bool could_any_enter(Duration bound) const {
    if (ceiling_ && bound > *ceiling_) return false;
    return leaders_.size() < top_ || bound <= leaders_.back().plan.step.time;
  }

  bool could_enter(const Row& row, Duration bound) const {
    return could_any_enter(bound) && std::ranges::none_of(leaders_, [&](const Leader& each) {
             return row_of(each.plan.job) == row && bound > each.plan.step.time;
           });
  }

  std::vector<Prediction> take() {
    std::vector<Prediction> plans;
    for (Leader& leader : leaders_) plans.push_back(std::move(leader.plan));
    return plans;
  }

 private:
  struct Leader {
    std::pair<Duration, std::size_t> rank;
    Prediction plan;
  };
  std::size_t top_;
  std::optional<Duration> ceiling_;
  std::vector<Leader> leaders_;
};

struct Entries {
  Job any;  // of the candidates
  std::deque<Entry> list;

  Job job_of(const Entry& entry) const { return entry.strategy.applied_to(any); }
};

// Its trace is settled only once it has been simulated.
bool is_rearranged(const Job& job) {
  const traces::JobOptions& options = job.options;
  return options.sync.by_deadline || options.balancing.rebalance_interval > 0 || options.balancing.work_stealing;
}

class Search {
 public:
  Search(SearchTables& tables, const SearchOptions& options, const SearchLimits& limits, Entries& entries)
      : tables_(tables),
        options_(options),
        limits_(limits),
        entries_(entries),
        leaders_(options.top, options.ceiling) {}

  void run() {
    tbb::parallel_for(std::size_t(), entries_.list.size(), [&](std::size_t index) {
      Entry& entry = entries_.list[index];
      if (is_interrupted()) return;
      const Job job = entries_.job_of(entry);
      entry.breaks_rules = !limits_.allows_any_recompute(job);
      if (!entry.breaks_rules) attempt(entry, [&] { entry.floor = tables_.floors().rough(job); });
    });
    for (Entry& entry : entries_.list) {
      if (!entry.refusal && !entry.breaks_rules) enqueue(entry, entry.floor);
    }
    // A worker may leave while another's entry is still to come back, but that one then sees it through.
    tbb::parallel_for(0, tbb::this_task_arena::max_concurrency(), [&](int /*worker*/) {
      while (Entry* entry = next()) attempt(*entry, [&] { look_closer(*entry); });
    });
  }

  // What a thread happened to learn of a candidate that could not have won is ignored, so that every run counts alike.
  void conclude(SearchResult& result) {
    std::exception_ptr refusal;
    for (const Entry& entry : entries_.list) {
      Rejection reason = Rejection::slower;
      if (entry.refusal && leaders_.could_enter(entry.strategy.row(), entry.least))
        reason = entry.is_unrunnable ? Rejection::back_end : Rejection::too_large;
      if ((entry.overflows || entry.is_barred) && leaders_.could_enter(entry.strategy.row(), entry.floor))
        reason = entry.overflows ? Rejection::memory : Rejection::framework;
      if (entry.breaks_rules) reason = Rejection::framework;
      ++result.rejected[static_cast<int>(reason)];
      if (entry.refusal && (!refusal || reason == Rejection::too_large)) refusal = entry.refusal;
    }
    result.plans = leaders_.take();
    result.rejected[static_cast<int>(Rejection::slower)] -= static_cast<int>(result.plans.size());
    result.interrupted = is_interrupted();
    const auto count = [&](Rejection reason) { return result.rejected[static_cast<int>(reason)]; };
    const bool has_barred = std::ranges::any_of(entries_.list, &Entry::is_barred);
    if (result.interrupted || !result.plans.empty() || count(Rejection::slower) > 0 || has_barred) return;
    if (count(Rejection::memory) == 0 || count(Rejection::too_large) > 0) std::rethrow_exception(refusal);
    result.closest = closest_to_fitting();
  }

 private:
  bool is_interrupted() const { return options_.interrupted && options_.interrupted(); }

  template <class Step>
  void attempt(Entry& entry, const Step& step) const {
    struct Abandoned {};
    const sim::Watch watch([&] {
      if (is_interrupted()) throw Abandoned();
    });
    try {
      step();
    } catch (const Abandoned&) {
      return;
    } catch (const TooLarge&) {
      if (options_.fidelity != Fidelity::folded) throw;
      entry.refusal = std::current_exception();
    } catch (const Unrunnable&) {
      entry.refusal = std::current_exception();
      entry.is_unrunnable = true;
    }
  }

  Shortfall closest_to_fitting() const {
    std::vector<double> headrooms(entries_.list.size(), -sim::kUnlimited);
    tbb::parallel_for(std::size_t(), headrooms.size(), [&](std::size_t index) {
      const Entry& entry = entries_.list[index];
      if (entry.overflows) headrooms[index] = tables_.memory_of(entries_.job_of(entry)).tightest().headroom().count();
    });
    const Job job = entries_.job_of(entries_.list[std::ranges::max_element(headrooms) - headrooms.begin()]);
    return {job, tables_.memory_of(job).tightest()};
  }

  void look_closer(Entry& entry) {
    const Job job = entries_.job_of(entry);
    switch (entry.next) {
      case Scrutiny::floor:
        entry.floor = std::max(entry.floor, tables_.floors().of(job));
        entry.next = Scrutiny::memory;
        return enqueue(entry, entry.floor);
      case Scrutiny::memory:
        return size(entry, job);
      case Scrutiny::bound:
        check_size(scenario_.model, job, scenario_.cluster.gpu_count());
        entry.next = Scrutiny::simulation;
        return enqueue(entry, is_rearranged(job) ? entry.least : bound_of(job));
      case Scrutiny::simulation:
        return simulate(entry, job);
    }
  }

  // Sets the entry's recomputation to the least that fits, which raises its floor.
  void size(Entry& entry, const Job& unsized) {
    const auto is_allowed = [&](const Job& each) { return !options_.allows || options_.allows(each); };
    const auto is_usable = [&](const Job& each) { return tables_.fits(each) && is_allowed(each); };
    const std::vector<Job> jobs = limits_.allowed_recomputes(unsized);
    // Most candidates of a large model do not fit even with the most.
    entry.overflows = !tables_.fits(jobs.back());
    const Job& job = entry.overflows ? jobs.back() : *std::find_if(jobs.begin(), jobs.end() - 1, is_usable);
    entry.strategy = Strategy(job);
    entry.is_barred = !entry.overflows && !is_allowed(job);
    if (entry.overflows || entry.is_barred) return;
    entry.next = Scrutiny::bound;
    enqueue(entry, tables_.floors().of(job));
  }

  // A step is its longest chain of work, and each chain grows in proportion to the rounds. So the bound is convex in
  // them, and a line through two short steps stays below it.
  Duration bound_of(const Job& job) {
    // Chains that repeat in less than a round bend that line a little.
    constexpr double kMargin = 1e-4;
    const int gpus = scenario_.cluster.gpu_count();
    const auto whole = [&](const Job& each) {
      return lower_bound(generate_trace(scenario_.model, each, gpus, {scenario_.cluster.type({}).gpu_count()}), book_);
    };
    const std::optional<ShortSteps> steps =
        options_.fidelity == Fidelity::folded ? short_steps(scenario_.model, job, gpus) : std::nullopt;
    return steps ? extrapolated(whole(steps->shorter), whole(steps->longer), steps->rounds_left) * (1 - kMargin)
                 : whole(job);
  }

  void enqueue(Entry& entry, Duration least) {
    entry.least = std::max(entry.least, least);
    const std::scoped_lock lock(mutex_);
    if (!is_hopeless(entry.least)) queue_.emplace(entry.least, entry.index);
  }

  void simulate(const Entry& entry, const Job& job) {
    Prediction plan = predict(scenario_, book_, job, options_.fidelity, false);
    const std::scoped_lock lock(mutex_);
    leaders_.offer(std::move(plan), entry.index);
    // A search simulates about two candidates for each plan.
    if (options_.progress) options_.progress(1 - std::exp(-++simulated_ / options_.top));
  }

  // The bounds hold for steady flows, so with `exact` they are given the 2% by which those may differ.
  Duration with_leeway(Duration least) const { return options_.fidelity == Fidelity::exact ? least * 0.98 : least; }
  bool is_hopeless(Duration least) const { return options_.prune && !leaders_.could_any_enter(with_leeway(least)); }

  Entry* next() {
    const std::scoped_lock lock(mutex_);
    while (!queue_.empty() && !is_interrupted() && !is_hopeless(queue_.top().first)) {
      const auto [least, index] = queue_.top();
      queue_.pop();
      Entry& entry = entries_.list[index];
      if (!options_.prune || leaders_.could_enter(entry.strategy.row(), with_leeway(least))) return &entry;
    }
    return nullptr;
  }

  using Prospect = std::pair<Duration, std::size_t>;

  SearchTables& tables_;
  const Scenario& scenario_ = tables_.scenario();
  PriceBook& book_ = tables_.book();
  const SearchOptions& options_;
  const SearchLimits& limits_;
  Entries& entries_;
  std::mutex mutex_;  // guards what follows
  std::priority_queue<Prospect, std::vector<Prospect>, std::greater<>> queue_;
  Leaders leaders_;
  double simulated_ = 0;
};

bool concerns_batch(traces::Rule rule) {
  using traces::Rule;
  constexpr std::array kOfBatch = {Rule::tp_divides_sequence,       Rule::dp_divides_batch,
                                   Rule::micro_batch_divides_batch, Rule::pp_divides_micro_batches,
                                   Rule::pairs_have_micro_batches,  Rule::v_has_micro_batches};
  return std::ranges::count(kOfBatch, rule) > 0;
}

}  // namespace

int SearchResult::candidates() const {
  return std::accumulate(rejected.begin(), rejected.end(), static_cast<int>(plans.size()));
}

SearchResult search(const Scenario& given, const cost_models::Platform& platform, const SearchOptions& options) {
  SearchTables tables(given, platform);
  return search(tables, options);
}

SearchResult search(SearchTables& tables, const SearchOptions& options) {
  const Scenario& scenario = tables.scenario();
  const int gpus_per_node = std::max(scenario.cluster.type({}).gpu_count(), scenario.cluster.spec().nvlink_domain);
  Entries entries;
  const auto add_entry = [&](const Job& job) {
    if (entries.list.empty()) entries.any = job;
    entries.list.push_back(
        {Strategy(with_feasible_overlap(scenario, job)), static_cast<std::uint32_t>(entries.list.size())});
  };
  const Candidates candidates =
      list_candidates(scenario.model, scenario.job, scenario.job_file, scenario.cluster.gpu_count(), options.lossy,
                      gpus_per_node, options.keeps_to_framework, add_entry);
  if (entries.list.empty()) check_job(scenario, candidates.nearest.value());

  SearchResult result;
  for (const auto& [rule, count] : candidates.broken) {
    const bool of_batch = concerns_batch(rule);
    result.rejected[static_cast<int>(of_batch ? Rejection::batch_split : Rejection::model_split)] += count;
  }
  PriceBook& book = tables.book();
  const SearchLimits limits(
      scenario, entries.list.size(), [&](std::size_t index) { return entries.job_of(entries.list[index]); },
      options.keeps_to_framework, scenario.cluster.gpu_count());
  Search work(tables, options, limits, entries);
  // Tuning may take more memory, and itself looks only at the routing that was assumed.
  const auto allows_tuned = [&](const Job& job) {
    return limits.allows(job) && (!options.allows || options.allows(job)) &&
           (!assumes_balanced_routing(scenario) || tables.fits(job));
  };
  tbb::task_arena arena(options.threads > 0 ? std::min(options.threads, tbb::info::default_concurrency())
                                            : tbb::task_arena::automatic);
  arena.execute([&] {
    work.run();
    work.conclude(result);
    if (result.interrupted) return;
    tbb::parallel_for(0, std::min(options.tuned, static_cast<int>(result.plans.size())), [&](int place) {
      result.plans[place] =
          with_tuned_thresholds(scenario, book, result.plans[place], {options.fidelity, allows_tuned});
    });
    std::ranges::stable_sort(result.plans, {}, [](const Prediction& plan) { return plan.step.time; });
    for (Prediction& plan : result.plans) {
      if (plan.job.options.balancing.jitter > 0) plan = predict(scenario, book, plan.job, options.fidelity);
    }
  });
  return result;
}

}  // namespace hopcast::planner
