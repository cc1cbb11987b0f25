#include "hopcast/planner/search/search.hpp"

#include <algorithm>
#include <exception>
#include <map>
#include <mutex>
#include <numeric>
#include <tuple>

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "hopcast/planner/search/bound.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/traces/generator.hpp"

namespace hopcast::planner {
namespace {

using sim::Duration;
using traces::Job;

// Bounding takes about this share of a search, for the progress bar.
constexpr double kBoundingShare = 0.3;

auto row_of(const Job& job) { return std::tuple(job.tp, job.pp, job.virtual_stages, job.micro_batch); }

struct Entry {
  Job job;
  int overflows = 0;                    // amounts of recomputation that did not fit
  std::optional<StageMemory> overflow;  // if none fitted, the last
  std::exception_ptr too_large;
  Duration bound;
};

// Finds the least recomputation that fits, and its bound.
void screen(Entry& entry, const Scenario& scenario, LowerBound& bounds) {
  const int gpus = scenario.cluster.gpu_count();
  for (const Job& job : with_each_recompute(entry.job, scenario.job_file)) {
    entry.job = job;
    const Memory memory = estimate_memory(scenario.model, job, scenario.profile, scenario.cluster);
    entry.overflow = memory.fits() ? std::nullopt : std::optional(memory.tightest());
    if (!entry.overflow) break;
    ++entry.overflows;
  }
  if (entry.overflow) return;
  try {
    check_size(scenario.model, entry.job, gpus);
    entry.bound = bounds.of(generate_trace(scenario.model, entry.job, gpus));
  } catch (const TooLarge&) {
    entry.too_large = std::current_exception();
  }
}

// The best plan so far of each row. Ties go to the earlier candidate, so the order of arrival does not matter.
class Leaders {
 public:
  explicit Leaders(int top) : top_(top) {}

  void offer(Prediction plan, std::size_t index) {
    Leader offered = {{plan.step.time, index}, std::move(plan)};
    const auto same =
        std::ranges::find(leaders_, row_of(offered.plan.job), [](const Leader& each) { return row_of(each.plan.job); });
    if (same != leaders_.end() && same->rank < offered.rank) return;
    if (same != leaders_.end()) leaders_.erase(same);
    const auto place = std::ranges::upper_bound(leaders_, offered.rank, {}, &Leader::rank);
    leaders_.insert(place, std::move(offered));
    if (leaders_.size() > top_) leaders_.pop_back();
  }

  bool could_enter(const Job& job, Duration bound) const {
    if (leaders_.size() == top_ && bound > leaders_.back().plan.step.time) return false;
    return std::ranges::none_of(leaders_, [&](const Leader& each) {
      return row_of(each.plan.job) == row_of(job) && bound > each.plan.step.time;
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
  std::vector<Leader> leaders_;
};

class Search {
 public:
  Search(const Scenario& scenario, const cost_models::Nccl& nccl, const SearchOptions& options,
         const std::vector<Job>& jobs)
      : scenario_(scenario), nccl_(nccl), options_(options), leaders_(options.top) {
    for (const Job& job : jobs) entries_.push_back({with_feasible_overlap(scenario, job)});
  }

  void screen_all() {
    std::map<std::pair<int, int>, std::vector<Entry*>> by_layout;
    for (Entry& entry : entries_) by_layout[{entry.job.tp, entry.job.pp}].push_back(&entry);
    std::vector<const std::vector<Entry*>*> layouts;
    layouts.reserve(by_layout.size());
    for (const auto& [layout, entries] : by_layout) layouts.push_back(&entries);
    double done = 0;
    tbb::parallel_for(std::size_t(), layouts.size(), [&](std::size_t index) {
      LowerBound bounds(nccl_);
      for (Entry* entry : *layouts[index]) screen(*entry, scenario_, bounds);
      const std::scoped_lock lock(mutex_);
      report(kBoundingShare * (done += layouts[index]->size()) / entries_.size());
    });
  }

  void simulate_all() {
    for (Entry& entry : entries_) {
      if (!entry.overflow && !entry.too_large) queue_.push_back(&entry);
    }
    std::ranges::stable_sort(queue_, {}, &Entry::bound);
    tbb::parallel_for(0, tbb::this_task_arena::max_concurrency(), [&](int /*worker*/) {
      while (Entry* entry = next()) {
        try {
          Prediction plan = predict(scenario_, nccl_, entry->job, options_.fidelity);
          const std::scoped_lock lock(mutex_);
          leaders_.offer(std::move(plan), entry - entries_.data());
        } catch (const TooLarge&) {
          if (options_.fidelity != Fidelity::folded) throw;
          entry->too_large = std::current_exception();
        }
      }
    });
  }

  void conclude(SearchResult& result) {
    const auto count = [&](Rejection reason) -> int& { return result.rejected[static_cast<int>(reason)]; };
    std::exception_ptr too_large;
    for (const Entry& entry : entries_) {
      count(Rejection::memory) += entry.overflows;
      // One that could not have won anyway is slower, whether or not a thread happened to try it.
      const bool unjudged = entry.too_large && leaders_.could_enter(entry.job, entry.bound);
      if (unjudged) too_large = entry.too_large;
      if (!entry.overflow) ++count(unjudged ? Rejection::too_large : Rejection::slower);
      if (entry.overflow && (!result.closest || entry.overflow->headroom() > result.closest->memory.headroom())) {
        result.closest = {entry.job, *entry.overflow};
      }
    }
    result.plans = leaders_.take();
    count(Rejection::slower) -= static_cast<int>(result.plans.size());
    if (result.plans.empty() && too_large) std::rethrow_exception(too_large);
    if (!result.plans.empty()) result.closest.reset();
  }

 private:
  void report(double share) const {
    if (options_.progress) options_.progress(share);
  }

  // The bound holds for steady flows, so with `exact` it is given the 2% by which they may differ.
  bool is_worth_simulating(const Entry& entry) const {
    return !options_.prune ||
           leaders_.could_enter(entry.job, entry.bound * (options_.fidelity == Fidelity::exact ? 0.98 : 1));
  }

  Entry* next() {
    const std::scoped_lock lock(mutex_);
    while (taken_ < queue_.size() && !is_worth_simulating(*queue_[taken_])) ++taken_;
    if (taken_ == queue_.size()) return nullptr;
    if (options_.progress) {
      const auto open = std::count_if(queue_.begin() + taken_, queue_.end(),
                                      [&](const Entry* each) { return is_worth_simulating(*each); });
      // Until the list is full nothing is ruled out, and a search simulates about two candidates for each plan.
      const double expected = std::min<double>(
          open, std::max(2.0 * options_.top - simulated_, open * simulated_ / (simulated_ + options_.top)));
      report(kBoundingShare + (1 - kBoundingShare) * simulated_ / (simulated_ + std::max(1.0, expected)));
    }
    ++simulated_;
    return queue_[taken_++];
  }

  const Scenario& scenario_;
  const cost_models::Nccl& nccl_;
  const SearchOptions& options_;
  std::vector<Entry> entries_;
  std::vector<Entry*> queue_;
  std::mutex mutex_;  // guards what follows
  Leaders leaders_;
  std::size_t taken_ = 0;
  double simulated_ = 0;
};

}  // namespace

int SearchResult::candidates() const {
  return std::accumulate(rejected.begin(), rejected.end(), static_cast<int>(plans.size()));
}

SearchResult search(const Scenario& scenario, const cost_models::Nccl& nccl, const SearchOptions& options) {
  using traces::Rule;
  const Candidates candidates =
      list_candidates(scenario.model, scenario.job, scenario.job_file, scenario.cluster.gpu_count());
  if (candidates.jobs.empty()) check_job(scenario, candidates.nearest.value());

  SearchResult result;
  for (const auto& [rule, count] : candidates.broken) {
    const bool of_batch = rule == Rule::tp_divides_sequence || rule == Rule::dp_divides_batch ||
                          rule == Rule::micro_batch_divides_batch || rule == Rule::pp_divides_micro_batches;
    result.rejected[static_cast<int>(of_batch ? Rejection::batch_split : Rejection::model_split)] += count;
  }
  Search work(scenario, nccl, options, candidates.jobs);
  tbb::task_arena arena(options.threads > 0 ? std::min(options.threads, tbb::info::default_concurrency())
                                            : tbb::task_arena::automatic);
  arena.execute([&] {
    work.screen_all();
    work.simulate_all();
  });
  work.conclude(result);
  return result;
}

}  // namespace hopcast::planner
