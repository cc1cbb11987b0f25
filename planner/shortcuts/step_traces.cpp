#include "hopcast/planner/shortcuts/step_traces.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/planner/replay/busiest_alike.hpp"
#include "hopcast/planner/replay/folded_run.hpp"
#include "hopcast/planner/search/bound.hpp"

namespace hopcast::planner {
namespace {

void add_usage(Usage& usage, const FinishedRun& run, double weight) {
  std::vector<double> seconds(run.works.count());
  std::vector<double> tasks(run.works.count());
  for (const sim::Span& span : run.timeline.spans) {
    seconds[span.work] += (span.end - span.start).seconds();
    ++tasks[span.work];
  }
  usage.compute_seconds.resize(run.folding.ranks.size());
  for (sim::WorkId work = 0; work < run.works.count(); ++work) {
    const WorkInfo& info = run.works.info(work);
    if (info.group < 0) {
      usage.compute_seconds[info.rank] += weight * seconds[work];
    } else {
      usage.volumes[{info.group, info.price->wiring}] += weight * tasks[work] * info.price->timing.volume.count();
    }
  }
}

bool has_same_communicators(const traces::Trace& a, const traces::Trace& b) {
  return std::ranges::equal(a.communicators, b.communicators, {}, &traces::Communicator::name,
                            &traces::Communicator::name);
}

}  // namespace

StepTraces::StepTraces(const traces::Model& model, const traces::Job& job, const traces::Arrangement& arrangement,
                       PriceBook& book, Fidelity fidelity)
    : fidelity_(fidelity) {
  generate(model, job, arrangement, book);
  const bool is_uneven = job.ep > 1 && job.routing->skew != traces::Skew::balanced;
  longest_.loads_links_alike = fidelity == Fidelity::folded && is_uneven && operations() > kFewOperations &&
                               has_links_alike(book.platform().cluster());
  if (shorter_) shorter_->loads_links_alike = longest_.loads_links_alike;
}

void StepTraces::generate(const traces::Model& model, const traces::Job& job, const traces::Arrangement& arrangement,
                          PriceBook& book) {
  const int gpus = book.platform().cluster().gpu_count();
  const bool may_shorten = fidelity_ == Fidelity::folded && arrangement.micro_batches.empty();
  if (const std::optional<ShortSteps> steps = may_shorten ? short_steps(model, job, gpus) : std::nullopt) {
    shorter_ = generate_trace(model, steps->shorter, gpus, arrangement);
    longest_ = generate_trace(model, steps->longer, gpus, arrangement);
    if (has_same_communicators(*shorter_, longest_) && repeats_as_bound_does(model, *steps, arrangement, book)) {
      rounds_left_ = steps->rounds_left;
      micro_batches_ = steps->longer.micro_batches(gpus);
      return;
    }
    shorter_.reset();
  }
  longest_ = generate_trace(model, job, gpus, arrangement);
}

// Another chain of work may overtake the one that the short steps end on. The lower bound follows the same chains, and
// is cheap enough to be found for a step of many more rounds.
bool StepTraces::repeats_as_bound_does(const traces::Model& model, const ShortSteps& steps,
                                       const traces::Arrangement& arrangement, PriceBook& book) const {
  constexpr double kMostRoundsTried = 16;
  constexpr double kTolerance = 5e-4;
  const double rounds = std::min(steps.rounds_left, kMostRoundsTried);
  traces::Job tried = steps.longer;
  tried.global_batch =
      static_cast<int>(extrapolated<double>(steps.shorter.global_batch, steps.longer.global_batch, rounds));
  const sim::Duration bound =
      lower_bound(generate_trace(model, tried, book.platform().cluster().gpu_count(), arrangement), book);
  const sim::Duration line = extrapolated(lower_bound(shorter_.value(), book), lower_bound(longest_, book), rounds);
  return std::abs(line / bound - 1) <= kTolerance;
}

double StepTraces::operations() const {
  const double longest = operation_count(longest_);
  return shorter_ ? extrapolated(operation_count(*shorter_), longest, rounds_left_) : longest;
}

Replay StepTraces::run(const FoldedMachine& machine, Usage* usage) const {
  const auto run_one = [&](const traces::Trace& trace, double weight) {
    const Observer observer = {.finished = [&](const FinishedRun& run) { add_usage(*usage, run, weight); }};
    return run_folded(trace, *machine.platform, machine.folding, fidelity_, machine.slowdowns,
                      usage != nullptr ? &observer : nullptr);
  };
  Replay step = run_one(longest_, 1 + rounds_left_);
  if (!shorter_) return step;
  step = extrapolated_replay(run_one(*shorter_, -rounds_left_), step, rounds_left_);
  step.shortcuts.micro_batches = micro_batches_;
  return step;
}

}  // namespace hopcast::planner
