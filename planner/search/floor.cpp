#include "hopcast/planner/search/floor.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/planner/search/layer_job.hpp"
#include "hopcast/planner/search/part_times.hpp"
#include "hopcast/planner/search/slot_contents.hpp"
#include "hopcast/planner/shortcuts/sound_twin.hpp"
#include "hopcast/traces/job/layout.hpp"
#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/serving.hpp"

namespace hopcast::planner {
namespace {

// In the usual order, the first stage's groups are the same whatever the pipeline.
traces::Job job_of_first_stage(const traces::Job& job) {
  traces::Job stage = job_of_layers(job);
  stage.options.software.recompute_share = 1;
  if (has_usual_order(job)) return stage;
  stage.pp = job.pp;
  if (job.halves() > 1) stage.schedule = job.schedule;
  return stage;
}

// The times of the parts on one kind of GPU.
struct GpuTimes {
  const PartTimes* parts = nullptr;
  const PartTimes* spared = nullptr;  // if any layer is

  PassTimes of(const std::vector<SlotContents>& slots, std::size_t index) const {
    PassTimes sum;
    for (std::size_t type = 0; type < parts->layers.size(); ++type) {
      sum.add(parts->layers[type], slots[index].layers[type]);
      if (spared != nullptr) sum.add(spared->layers[type], slots[index].spared[type]);
    }
    if (index == 0) sum.add(parts->first);
    if (index + 1 == slots.size()) sum.add(parts->last);
    return sum;
  }
};

}  // namespace

class Floors::Tables {
 public:
  Tables(const traces::Model& model, PriceBook& book)
      : model_(model),
        cluster_(book.platform().cluster()),
        book_(book.sound_twin() != nullptr ? book.sound_twin()->book : book) {
    for (const auto& [rank, speed] : cluster_.flaws().gpu_speeds) {
      if (speed < cluster_.speed(slowest_)) slowest_ = rank;
    }
  }

  // In seconds, if the job had as many micro-batches, but each of `timed_micro_batch` sequences.
  double floor_of(const traces::Job& job, int timed_micro_batch, bool with_host) {
    const GpuTimes usual = times_of(job, timed_micro_batch, 1);
    if (!can_count_on(job)) return 0;
    const double speed = cluster_.speed(slowest_);
    const GpuTimes slow = speed < 1 ? times_of(job, timed_micro_batch, speed) : usual;
    const int gpus = cluster_.gpu_count();
    const int slow_stage = speed < 1 ? traces::Layout(job, gpus).stage(slowest_) : -1;
    const double passes = job.serves() ? serving_rounds(job, gpus) : 1.0 * job.micro_batches(gpus) / job.halves();

    struct Stage {
      double computing = 0;
      double launching = 0;
      double waiting = 0;  // for the first micro-batch to arrive, and the last one's gradients to go back
    };
    std::vector<Stage> stages(job.stages());
    const traces::ScheduleTraits& schedule = traits_of(job.schedule);
    const std::vector<SlotContents>& slots = contents_of(job);
    double ahead = 0;
    for (std::size_t index = 0; index < slots.size(); ++index) {
      const SlotContents& slot = slots[index];
      const PassTimes times = (slot.stage == slow_stage ? slow : usual).of(slots, index);
      const double unpaired = std::min<double>(passes, slot.unpaired);
      Stage& stage = stages[slot.stage];
      stage.computing += (passes - unpaired) * times.both + unpaired * (times.forward + times.backward);
      stage.launching += with_host ? passes * times.host : 0;
      if (index < stages.size() && !schedule.is_staggered) stage.waiting = ahead;
      ahead += times.forward + (schedule.fills_and_drains ? times.backward : 0);
    }
    double longest = 0;
    for (const Stage& stage : stages)
      longest = std::max(longest, std::max(stage.computing, stage.launching) + stage.waiting);
    return longest;
  }

 private:
  // Work that moves between ranks, or that has no backward pass, is not counted on.
  bool can_count_on(const traces::Job& job) const {
    const traces::JobOptions& options = job.options;
    const bool moves = options.balancing.rebalance_interval > 0 || options.balancing.work_stealing;
    const bool is_like_first =
        cluster_.spec().groups.size() == 1 && book_.platform().cluster().flaws() == topology::Flaws();
    return !moves && options.tuning.frozen_layers == 0 && is_like_first;
  }

  const PartTimes& timed(const traces::Job& stage, double speed) {
    const Timed& known = (speed < 1 ? on_slowest_ : on_usual_).get(stage, [&]() -> Timed {
      try {
        return {time_parts(model_, stage, book_, speed < 1 ? slowest_ : 0, speed)};
      } catch (const Unrunnable&) {
        return {.refusal = std::current_exception()};
      }
    });
    if (known.refusal) std::rethrow_exception(known.refusal);
    return known.times;
  }

  GpuTimes times_of(const traces::Job& job, int micro_batch, double speed) {
    traces::Job stage = job_of_first_stage(job);
    stage.micro_batch = micro_batch;
    GpuTimes times = {&timed(stage, speed)};
    if (!recomputes_some_layers(job)) return times;
    stage.recompute = traces::Recompute::none;
    times.spared = &timed(stage, speed);
    return times;
  }

  const std::vector<SlotContents>& contents_of(const traces::Job& job) {
    return slots_.get(pipeline_of(job), [&] { return slots_of(model_, job); });
  }

  struct Timed {
    PartTimes times = {};
    std::exception_ptr refusal = {};
  };

  const traces::Model& model_;
  const topology::Cluster& cluster_;
  PriceBook& book_;  // without the flaws, which the first rank's layers would show in every stage
  traces::Rank slowest_ = 0;
  MemoByLayers<Timed> on_usual_;
  MemoByLayers<Timed> on_slowest_;
  Memo<Pipeline, std::vector<SlotContents>> slots_;
};

Floors::Floors(const traces::Model& model, PriceBook& book) : tables_(std::make_shared<Tables>(model, book)) {}

sim::Duration Floors::of(const traces::Job& job) {
  return sim::seconds(tables_->floor_of(job, job.micro_batch, /*with_host=*/true));
}

sim::Duration Floors::rough(const traces::Job& job) {
  // Many sequences at once take no longer than the same in parts, unless the library chooses worse for larger messages.
  constexpr double kMargin = 0.9;
  constexpr double kManyTokens = 1 << 20;
  if (job.serves()) return of(job);
  const double many_sequences = std::ceil(kManyTokens * job.tp * job.cp / job.seq_len);
  const int timed = static_cast<int>(std::min<double>(many_sequences, job.global_batch));
  if (timed <= job.micro_batch) return of(job);
  return sim::seconds(kMargin * tables_->floor_of(job, timed, /*with_host=*/false) * job.micro_batch / timed);
}

}  // namespace hopcast::planner
