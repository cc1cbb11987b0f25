// The scheduler's accounts of the KV cache.
#include <algorithm>
#include <cmath>

#include "hopcast/serving/simulation/scheduler.hpp"

namespace hopcast::serving {

// A decode instance is sent whole prompts.
std::span<const BlockId> Scheduler::blocks_of(const Sequence& sequence) const {
  if (!setup_.prefix_caching || setup_.role == Role::decode) return {};
  return requests_.blocks_of(request_of(sequence));
}

// After a preemption, what it had generated is computed again with its prompt.
double Scheduler::prompt_of(const Sequence& sequence) const {
  return request_of(sequence).input_tokens + sequence.generated;
}

double Scheduler::final_length(const Sequence& sequence) const {
  const Request& request = request_of(sequence);
  return request.input_tokens + (setup_.role == Role::prefill ? 0 : request.output_tokens);
}

// Its last block is half empty on average.
double Scheduler::own_bytes(const Sequence& sequence) const {
  const double unused_tokens = (setup_.settings.block_tokens - 1) / 2.0;
  return setup_.shape.bounded(final_length(sequence)) +
         setup_.shape.per_token * (sequence.held - sequence.shared + unused_tokens);
}

// Only whole blocks are reused, and the last token is always computed, for its logits.
KvCache::Hit Scheduler::hit_of(const Sequence& sequence) const {
  KvCache::Hit hit = cache_.look_up(blocks_of(sequence), sequence.shared);
  if (sequence.was_preempted && setup_.prefix_caching) {
    const KvCache::Hit own = cache_.left_of(std::max(0.0, sequence.computed - sequence.shared), sequence.left);
    if (hit.on_gpu == sequence.shared) hit.on_gpu += own.on_gpu;
    if (hit.on_host == sequence.shared) hit.on_host += own.on_host;
  }
  const double block = setup_.settings.block_tokens;
  for (double* tokens : {&hit.on_gpu, &hit.on_host})
    *tokens = std::floor(std::min(*tokens, prompt_of(sequence) - 1) / block) * block;
  return hit;
}

// The output that SGLang leaves room for, which it clips for each request. Drafts may overshoot an answer's end.
double Scheduler::expected_growth() const {
  constexpr double kLongestExpected = 4096;
  return caution_ * std::clamp(unwritten_, 0.0, kLongestExpected * running_);
}

bool Scheduler::take_room(Sequence& sequence, const KvCache::Hit& hit, double first_chunk) {
  const double unwritten = final_length(sequence) - prompt_of(sequence);
  double spared = 0;  // tokens that must be free beyond those that it takes
  switch (setup_.rules->admission) {
    case Admission::first_chunk:
      sequence.held = std::max(sequence.shared, hit.on_host + first_chunk);
      break;
    case Admission::expected_output:
      sequence.held = prompt_of(sequence);
      spared = expected_growth() + caution_ * unwritten;
      break;
    case Admission::whole_output:
      sequence.held = final_length(sequence);
      break;
  }
  const double needed = own_bytes(sequence) + setup_.shape.per_token * (sequence.shared - hit.in_use + spared);
  // An empty cache has room for any one request, or the run would have been refused.
  const bool is_empty = cache_.used() < 1;
  if (needed > cache_.free() && !is_empty) return false;
  cache_.reclaim(sequence.left);
  cache_.hold(blocks_of(sequence), sequence.shared);
  cache_.take(own_bytes(sequence));
  unwritten_ += unwritten;
  return true;
}

bool Scheduler::grow(Sequence& sequence, double tokens) {
  const double needed = setup_.shape.per_token * std::max(0.0, tokens - sequence.held);
  if (needed > 0 && needed > cache_.free()) return false;
  cache_.take(needed);
  sequence.held = std::max(sequence.held, tokens);
  return true;
}

void Scheduler::free_room(Sequence& sequence) {
  sequence.left = cache_.give_back(own_bytes(sequence));
  cache_.release(blocks_of(sequence), sequence.computed);
}

}  // namespace hopcast::serving
