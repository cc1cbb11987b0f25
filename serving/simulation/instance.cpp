#include "hopcast/serving/simulation/instance.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "hopcast/serving/simulation/prefix_routing.hpp"

namespace hopcast::serving {

Instance::Instance(const RunContext& run, const Pool& pool, const PlacedInstance& place, PoolActivity& activity,
                   Listener listener)
    : run_(run),
      pool_(pool),
      first_(place.first),
      steps_(*place.steps),
      activity_(activity),
      listener_(std::move(listener)),
      work_(pool.layout.attention_dp),
      batches_(pool.layout.pp),
      stages_free_(pool.layout.pp) {
  const Deployment& deployment = run.service.deployment();
  const SchedulerSetup setup = {.rules = &rules_of(deployment.engine),
                                .role = pool.role,
                                .settings = steps_.settings(),
                                .micro_batches = pool.layout.pp,
                                .speculative_tokens = deployment.speculative_tokens,
                                .tokens_gained = deployment.tokens_gained(),
                                .prefix_caching = deployment.prefix_caching,
                                .shape = steps_.memory().shape,
                                .cache = place.cache,
                                .host_cache = pool.role == Role::decode ? sim::Bytes() : deployment.host_cache};
  for (int rank = 0; rank < pool.layout.attention_dp; ++rank) ranks_.emplace_back(setup, run.requests);
}

topology::Rank Instance::gpu(int rank, int stage, int tensor_rank) const {
  return first_ + stage * layout().stage_gpus() + rank * layout().tp + tensor_rank;
}

void Instance::add(int request, std::optional<int> rank) {
  const int count = static_cast<int>(ranks_.size());
  const auto load_of = [&](int index) { return ranks_[index].waiting() + ranks_[index].running(); };
  int chosen = next_rank_;
  // Ranks with equal loads take turns.
  for (int offset = 1; offset < count; ++offset) {
    const int other = (next_rank_ + offset) % count;
    if (load_of(other) < load_of(chosen)) chosen = other;
  }
  if (rank && !is_too_crowded(load_of(*rank), load_of(chosen))) chosen = *rank;
  next_rank_ = (chosen + 1) % count;
  ranks_[chosen].add(request, run_.engine.now());
  wake();
}

void Instance::receive(int rank, SequenceId sequence) {
  ranks_[rank].receive(sequence);
  wake();
}

void Instance::release(int rank, SequenceId sequence) {
  ranks_[rank].release(sequence);
  wake();
}

// By a timer, so that all that happens at one instant is seen together, and no listener is called from within itself.
void Instance::wake() {
  if (is_waking_ || running_batches_ == std::ssize(batches_)) return;
  is_waking_ = true;
  run_.engine.set_timer({}, [this] {
    is_waking_ = false;
    start_idle_batches();
  });
}

void Instance::start_idle_batches() {
  const sim::Duration now = run_.engine.now();
  for (std::size_t holdup = 0; holdup < stalled_.size(); ++holdup)
    activity_.waited[holdup] += std::exchange(stalled_[holdup], 0) * (now - stalled_since_).seconds();
  for (int index = 0; index < std::ssize(batches_); ++index) {
    if (!batches_[index].is_running) start_step(index, now);
  }
  if (running_batches_ > 0) return;
  stalled_since_ = now;
  for (const Scheduler& rank : ranks_) stalled_[rank.holdup()] += rank.waiting();
}

bool Instance::start_step(int micro_batch, sim::Duration seen) {
  bool has_work = false;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    ranks_[rank].plan(micro_batch, seen, work_[rank]);
    has_work |= !work_[rank].is_empty();
  }
  if (has_work) {
    const StepTime step = steps_.time(work_);
    const sim::Duration now = run_.engine.now();
    MicroBatch& batch = batches_[micro_batch];
    batch = {
        .is_running = true, .end = pass_through_stages(step), .planned = now + sim::seconds(step.scheduling_seconds)};
    batch.tokens_per_s = step.tokens / step.seconds();
    ++running_batches_;
    note(step);
    if (transfers_ > 0) {
      run_as_flow(micro_batch);
    } else {
      batch.timer = run_.engine.set_timer(batch.end - now, [this, micro_batch] { end_step(micro_batch); });
    }
  }
  tell_events();
  return has_work;
}

sim::Duration Instance::pass_through_stages(const StepTime& step) {
  sim::Duration time = run_.engine.now();
  for (int stage = 0; stage < std::ssize(stages_free_); ++stage) {
    time = std::max(time, stages_free_[stage]) + sim::seconds(steps_.stage_seconds(step, stage));
    stages_free_[stage] = time;
  }
  return time;
}

void Instance::note(const StepTime& step) {
  const double seconds = step.seconds();
  const double on_each_stage = seconds / layout().pp;
  for (std::size_t part = 0; part < step.parts.size(); ++part) activity_.parts[part] += step.parts[part];
  activity_.busy += on_each_stage;
  if (step.has_prompts) activity_.with_prompts += on_each_stage;
  activity_.stepping += seconds;
  ++activity_.steps;
  const double weight = seconds / ranks_.size();
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    const Scheduler& rank = ranks_[index];
    const double use = rank.cache_use();
    activity_.cache_use += weight * use;
    activity_.peak_cache_use = std::max(activity_.peak_cache_use, use);
    activity_.decodes += weight * work_[index].decodes;
    activity_.waited[rank.holdup()] += on_each_stage * rank.waiting();
  }
}

void Instance::end_step(int micro_batch) {
  MicroBatch& batch = batches_[micro_batch];
  const sim::Duration now = run_.engine.now();
  activity_.lost_to_transfers += std::max(0.0, (now - batch.end).seconds());
  for (Scheduler& rank : ranks_) rank.end_step(micro_batch);
  tell_events();
  batch.is_running = false;
  --running_batches_;
  // With overlapped scheduling the next step was planned early in this one, and knows nothing that came later.
  const sim::Duration seen = steps_.settings().overlaps ? std::min(batch.planned, now) : now;
  start_step(micro_batch, seen);
  if (running_batches_ < std::ssize(batches_)) start_idle_batches();
}

void Instance::tell_events() {
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    std::vector<SchedulerEvent>& events = ranks_[rank].events();
    for (const SchedulerEvent& event : events) {
      if (event.kind == SchedulerEvent::Kind::preempted) ++activity_.preemptions;
      listener_(*this, rank, event);
    }
    events.clear();
  }
}

bool Instance::shares_wires(const std::vector<sim::Use>& uses) {
  const cost_models::Platform& platform = run_.service.platform();
  if (!wire_bytes_) {
    const Engine engine = run_.service.deployment().engine;
    wire_bytes_ = StepTraffic(platform, steps_.served(), engine, layout(), steps_.settings(), first_).bytes_per_token();
    std::erase_if(*wire_bytes_, [&](const sim::Use& use) { return use.resource >= platform.cluster().wire_count(); });
    for (const sim::Use& use : *wire_bytes_)
      wire_seconds_ = std::max(wire_seconds_, use.per_unit / platform.machine().capacity(use.resource));
  }
  return std::ranges::any_of(uses, [&](const sim::Use& use) {
    return std::ranges::binary_search(*wire_bytes_, use.resource, {}, &sim::Use::resource);
  });
}

void Instance::add_wanted(const std::vector<sim::Use>& shares, double sign) {
  wanted_.resize(wire_bytes_->size());
  for (const sim::Use& share : shares) {
    const auto wire = std::ranges::lower_bound(*wire_bytes_, share.resource, {}, &sim::Use::resource);
    if (wire != wire_bytes_->end() && wire->resource == share.resource)
      wanted_[wire - wire_bytes_->begin()] += sign * share.per_unit;
  }
}

void Instance::end_transfer(const std::vector<sim::Use>& shares) {
  --transfers_;
  add_wanted(shares, -1);
}

void Instance::begin_transfer(const std::vector<sim::Use>& shares) {
  ++transfers_;
  add_wanted(shares, 1);
  for (int index = 0; index < std::ssize(batches_); ++index) {
    const MicroBatch& batch = batches_[index];
    if (batch.is_running && batch.timer && run_.engine.cancel(*batch.timer)) run_as_flow(index);
  }
}

// The step moves seconds of work, and spreads its traffic evenly over them. If it is on a wire for a share c of its
// time, n transfers there slow only that share, so it takes 1 + n c times as long. Its weight is the one that gives
// this.
void Instance::run_as_flow(int micro_batch) {
  MicroBatch& batch = batches_[micro_batch];
  const int percent = std::clamp(static_cast<int>(std::lround(100 * wire_seconds_ * batch.tokens_per_s)), 1, 100);
  const int rivals = std::max(1, static_cast<int>(std::lround(std::ranges::max(wanted_))));
  const auto [known, is_new] = demands_.try_emplace({percent, rivals});
  if (is_new) {
    sim::Demand demand = {.uses = *wire_bytes_, .cap = 1, .weight = rivals / (1 + (rivals - 1) * percent / 100.0)};
    for (sim::Use& use : demand.uses) use.per_unit *= percent / 100.0 / wire_seconds_;
    known->second = run_.resources.add_demand(std::move(demand));
  }
  batch.timer.reset();
  run_.engine.start(known->second, (batch.end - run_.engine.now()).seconds(),
                    [this, micro_batch] { end_step(micro_batch); });
}

}  // namespace hopcast::serving
