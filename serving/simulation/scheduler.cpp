#include "hopcast/serving/simulation/scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace hopcast::serving {

using Kind = SchedulerEvent::Kind;

Scheduler::Scheduler(const SchedulerSetup& setup, const Requests& requests)
    : setup_(setup),
      requests_(requests),
      cache_(setup.cache.count(), setup.host_cache.count(), setup.shape.per_token, requests.block_tokens),
      batches_(setup.micro_batches),
      caution_(kFirstCaution) {}

void Scheduler::tell(Kind kind, SequenceId id, double tokens) {
  events_.push_back({kind, sequences_[id].request, id, tokens});
}

void Scheduler::tell_first_token(SequenceId id) {
  if (!std::exchange(sequences_[id].has_token, true)) tell(Kind::first_token, id);
}

void Scheduler::add(int request, sim::Duration now) {
  if (unused_.empty()) {
    unused_.push_back(static_cast<SequenceId>(sequences_.size()));
    sequences_.emplace_back();
  }
  Sequence& sequence = sequences_[unused_.back()];
  sequence = {.request = request, .added = now, .turn = sequence.turn};
  const double in_blocks = 1.0 * blocks_of(sequence).size() * requests_.block_tokens;
  sequence.shared = std::min(in_blocks, prompt_of(sequence));
  waiting_.push_back(unused_.back());
  unused_.pop_back();
}

void Scheduler::plan(int micro_batch, sim::Duration seen, RankWork& work) {
  MicroBatch& batch = batches_[micro_batch];
  work.decodes = 0;
  work.context = 0;
  work.chunks.clear();
  holdup_ = kCacheHoldup;
  if (!received_.empty()) join_received(micro_batch);

  const bool mixes = setup_.rules->mixes_prefill;
  bool has_room = !mixes || plan_decodes(batch, work);
  double budget = setup_.settings.max_batch_tokens - work.decodes * (1.0 + setup_.speculative_tokens);
  if (!prefilling_.empty()) has_room &= continue_prompts(batch, budget, work);
  // Nothing starts in a step that preempted something.
  if (has_room) start_waiting(batch, seen, budget, work);
  if (!mixes && work.chunks.empty()) plan_decodes(batch, work);
}

// Returns false if it had to preempt.
bool Scheduler::plan_decodes(MicroBatch& batch, RankWork& work) {
  constexpr double kLeastCaution = 0.1;
  constexpr int kDecaySteps = 600;
  constexpr double kCautionDecay = (kFirstCaution - kLeastCaution) / kDecaySteps;
  const bool grows = setup_.rules->admission != Admission::whole_output;
  const double growth = grows ? setup_.shape.per_token * setup_.tokens_gained : 0;
  bool has_preempted = false;
  while (growth > 0 && batch.decodes > 0 && batch.decodes * growth > cache_.free() && preempt_newest())
    has_preempted = true;
  if (batch.decodes == 0) return !has_preempted;

  work.decodes = batch.decodes;
  work.context = batch.context;
  const double gained = batch.decodes * setup_.tokens_gained;
  cache_.take(batch.decodes * growth);
  batch.context += gained;
  unwritten_ -= gained;
  ++batch.steps;
  caution_ = std::max(kLeastCaution, caution_ - kCautionDecay);
  return !has_preempted;
}

// Returns false if it had to preempt.
bool Scheduler::continue_prompts(MicroBatch& batch, double& budget, RankWork& work) {
  bool has_preempted = false;
  while (!prefilling_.empty() && budget >= 1) {
    const Ticket ticket = prefilling_.front();
    Sequence& sequence = sequences_[ticket.id];
    const double left = is_valid(ticket) ? prompt_of(sequence) - sequence.computed : 0;
    const double tokens = std::min(left, budget);
    if (tokens > 0 && !grow(sequence, sequence.computed + tokens)) {
      if (!preempt_newest()) return false;
      has_preempted = true;
      continue;
    }
    if (tokens > 0) add_chunk(ticket.id, tokens, batch, work);
    budget -= tokens;
    if (tokens == left) prefilling_.pop_front();
  }
  return !has_preempted;
}

void Scheduler::start_waiting(MicroBatch& batch, sim::Duration seen, double& budget, RankWork& work) {
  holdup_ = kNoHoldup;
  while (!waiting_.empty() && sequences_[waiting_.front()].added <= seen) {
    holdup_ = try_to_start(waiting_.front(), batch, budget, work);
    if (holdup_ != kNoHoldup) return;
    waiting_.pop_front();
  }
}

Holdup Scheduler::try_to_start(SequenceId id, MicroBatch& batch, double& budget, RankWork& work) {
  Sequence& sequence = sequences_[id];
  const Settings& settings = setup_.settings;
  const bool comes_prefilled = setup_.role == Role::decode && !sequence.was_preempted;
  const bool is_batch_full = batch.decodes + std::ssize(batch.chunks) >= settings.max_micro_batch;
  if (running_ >= settings.max_batch || (is_batch_full && !comes_prefilled)) return kBatchHoldup;

  const KvCache::Hit hit = hit_of(sequence);
  const double left = prompt_of(sequence) - hit.on_host;
  // A prompt that is never cut waits for a step with room for it. One that no step has room for goes first in its step.
  const bool is_cut = settings.chunked_prefill || sequence.was_preempted;
  const bool is_oversized = left > settings.max_batch_tokens && batch.chunks.empty();
  const double tokens = is_cut && !comes_prefilled ? std::min(left, budget) : left;
  if (!comes_prefilled && (tokens < 1 || (tokens > budget && !is_oversized))) return kTokensHoldup;
  if (!take_room(sequence, hit, tokens)) return kCacheHoldup;

  if (++running_ < std::ssize(by_age_) / 2) std::erase_if(by_age_, [&](Ticket each) { return !is_valid(each); });
  by_age_.push_back(ticket_of(id));
  sequence.computed = comes_prefilled ? prompt_of(sequence) : hit.on_host;
  sequence.state = State::receiving;
  if (comes_prefilled) {
    tell(Kind::reserved, id);
    return kNoHoldup;
  }
  if (!sequence.was_preempted) tell(Kind::started, id, hit.on_host);
  if (hit.on_host > hit.on_gpu) {
    tell(Kind::fetching, id, hit.on_host - hit.on_gpu);
    return kNoHoldup;
  }
  sequence.state = State::prefilling;
  add_chunk(id, tokens, batch, work);
  budget -= tokens;
  if (tokens < left) prefilling_.push_back(ticket_of(id));
  return kNoHoldup;
}

void Scheduler::add_chunk(SequenceId id, double tokens, MicroBatch& batch, RankWork& work) {
  Sequence& sequence = sequences_[id];
  work.chunks.push_back({tokens, sequence.computed});
  sequence.computed += tokens;
  batch.chunks.push_back({ticket_of(id), tokens, sequence.computed >= prompt_of(sequence)});
}

void Scheduler::receive(SequenceId id) {
  Sequence& sequence = sequences_[id];
  if (sequence.computed >= prompt_of(sequence)) return received_.push_back(id);
  sequence.state = State::prefilling;
  prefilling_.push_back(ticket_of(id));
}

void Scheduler::join_received(int micro_batch) {
  MicroBatch& batch = batches_[micro_batch];
  while (!received_.empty() && batch.decodes < setup_.settings.max_micro_batch) {
    const SequenceId id = received_.front();
    received_.pop_front();
    if (setup_.rules->recomputes_last_token) {
      batch.without_token.push_back(ticket_of(id));
    } else {
      sequences_[id].generated = 1;
      unwritten_ -= 1;
      tell_first_token(id);
    }
    join(id, micro_batch);
  }
}

void Scheduler::join(SequenceId id, int micro_batch) {
  Sequence& sequence = sequences_[id];
  MicroBatch& batch = batches_[micro_batch];
  const double left = request_of(sequence).output_tokens - sequence.generated;
  if (left <= 0) return finish(id);
  sequence.state = State::decoding;
  sequence.micro_batch = micro_batch;
  sequence.joined_at = batch.steps;
  ++batch.decodes;
  batch.context += prompt_of(sequence);
  const auto steps = static_cast<std::int64_t>(std::ceil(left / setup_.tokens_gained - 1e-9));
  batch.endings.push({batch.steps + steps, joins_++, ticket_of(id)});
}

void Scheduler::end_step(int micro_batch) {
  MicroBatch& batch = batches_[micro_batch];
  for (const Ticket ticket : batch.without_token) {
    if (is_valid(ticket)) tell_first_token(ticket.id);
  }
  batch.without_token.clear();
  while (!batch.endings.empty() && batch.endings.top().step <= batch.steps) {
    const Ticket ticket = batch.endings.top().ticket;
    batch.endings.pop();
    if (is_valid(ticket)) finish(ticket.id);
  }
  for (const PlannedChunk& chunk : batch.chunks) {
    if (!is_valid(chunk.ticket)) continue;
    const SequenceId id = chunk.ticket.id;
    tell(Kind::prefilled, id, chunk.tokens);
    if (!chunk.is_last) continue;
    if (setup_.role == Role::prefill) {
      stop_running(id);
      sequences_[id].state = State::holding;
      tell(Kind::handed_over, id);
      continue;
    }
    tell_first_token(id);
    sequences_[id].generated += 1;
    unwritten_ -= 1;
    join(id, micro_batch);
  }
  batch.chunks.clear();
}

// Brings its lengths up to date. It keeps its room.
void Scheduler::stop_running(SequenceId id) {
  Sequence& sequence = sequences_[id];
  if (sequence.state == State::decoding) {
    MicroBatch& batch = batches_[sequence.micro_batch];
    const double gained = (batch.steps - sequence.joined_at) * setup_.tokens_gained;
    sequence.generated += gained;
    sequence.computed += gained;
    if (setup_.rules->admission != Admission::whole_output) sequence.held += gained;
    batch.context = --batch.decodes == 0 ? 0 : batch.context - prompt_of(sequence);
  }
  unwritten_ -= final_length(sequence) - prompt_of(sequence);
  ++sequence.turn;
  --running_;
}

// Returns false if there is none to preempt, or only one request runs.
bool Scheduler::preempt_newest() {
  const auto can_go = [&](Ticket ticket) {
    return is_valid(ticket) && sequences_[ticket.id].state != State::receiving;
  };
  const auto newest = std::find_if(by_age_.rbegin(), by_age_.rend(), can_go);
  if (newest == by_age_.rend() || running_ == 1) return false;
  const SequenceId id = newest->id;
  Sequence& sequence = sequences_[id];
  stop_running(id);
  free_room(sequence);
  sequence.generated = std::floor(std::min(sequence.generated, request_of(sequence).output_tokens - 1.0));
  sequence.state = State::waiting;
  sequence.was_preempted = true;
  waiting_.push_front(id);
  caution_ = kFirstCaution;
  tell(Kind::preempted, id);
  return true;
}

void Scheduler::finish(SequenceId id) {
  stop_running(id);
  tell(Kind::finished, id);
  release(id);
}

void Scheduler::release(SequenceId id) {
  free_room(sequences_[id]);
  unused_.push_back(id);
}

}  // namespace hopcast::serving
