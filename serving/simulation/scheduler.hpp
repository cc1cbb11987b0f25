// The scheduler of one attention-DP rank: continuous batching over a paged KV cache, under an engine's rules. It knows
// nothing of what a step costs. docs/models/serving.md describes it.
//
// A step takes constant time to plan however many requests decode in it, since they all gain the same number of tokens.
#pragma once

#include <deque>
#include <queue>
#include <vector>

#include "hopcast/serving/simulation/kv_cache.hpp"
#include "hopcast/serving/steps/gpu_memory.hpp"
#include "hopcast/serving/steps/step_work.hpp"

namespace hopcast::serving {

struct SchedulerSetup {
  const EngineRules* rules = nullptr;
  Role role = Role::colocated;
  Settings settings;
  int micro_batches = 1;  // in flight at once
  int speculative_tokens = 0;
  double tokens_gained = 1;
  bool prefix_caching = true;
  CacheShape shape;
  sim::Bytes cache;
  sim::Bytes host_cache;
};

// A request's place in one scheduler.
using SequenceId = int;

struct SchedulerEvent {
  enum class Kind {
    started,      // for the first time, with `tokens` of its prompt found in the cache
    reserved,     // a decode instance has made room, and awaits receive()
    fetching,     // `tokens` must come back from the host, and it awaits receive()
    prefilled,    // `tokens` more of its prompt are in the cache
    handed_over,  // a prefill instance has all its prompt, and keeps that until release()
    first_token,
    preempted,
    finished
  };

  Kind kind = Kind::started;
  int request = 0;
  SequenceId sequence = 0;
  double tokens = 0;
};

// Why the first of the waiting requests did not start.
enum Holdup { kNoHoldup, kCacheHoldup, kBatchHoldup, kTokensHoldup };

// Refers to the requests.
class Scheduler {
 public:
  Scheduler(const SchedulerSetup& setup, const Requests& requests);

  void add(int request, sim::Duration now);
  // Fills `work` with a micro-batch's next step. Requests that were added after `seen` are not yet known.
  void plan(int micro_batch, sim::Duration seen, RankWork& work);
  void end_step(int micro_batch);
  void receive(SequenceId id);
  void release(SequenceId id);

  // Since the caller last cleared them.
  std::vector<SchedulerEvent>& events() { return events_; }
  int waiting() const { return static_cast<int>(waiting_.size()); }
  int running() const { return running_; }
  Holdup holdup() const { return holdup_; }
  double cache_use() const { return cache_.used() / cache_.capacity(); }

 private:
  enum class State { waiting, receiving, prefilling, decoding, holding };
  struct Sequence {
    int request = 0;
    State state = State::waiting;
    sim::Duration added;
    double computed = 0;   // tokens in the cache, or in a step under way
    double generated = 0;  // until it last joined a micro-batch
    double held = 0;       // tokens that it has room for, as of then
    double shared = 0;     // those of them that are in prefix blocks
    int micro_batch = 0;
    std::int64_t joined_at = 0;  // a step of that micro-batch
    int turn = 0;                // rises when it stops running, which voids every Ticket to it
    bool has_token = false;
    bool was_preempted = false;
    KvCache::Expiry left;  // of the unshared tokens that it gave back when it was preempted
  };
  struct Ticket {
    SequenceId id = 0;
    int turn = 0;
  };
  struct Ending {
    std::int64_t step = 0;
    std::int64_t order = 0;
    Ticket ticket;

    bool operator<(const Ending& other) const { return std::tie(step, order) > std::tie(other.step, other.order); }
  };
  struct PlannedChunk {
    Ticket ticket;
    double tokens = 0;
    bool is_last = false;
  };
  struct MicroBatch {
    int decodes = 0;
    double context = 0;
    std::int64_t steps = 0;  // in which it decoded
    std::priority_queue<Ending> endings;
    std::vector<PlannedChunk> chunks;   // of the step under way
    std::vector<Ticket> without_token;  // whose first is made by that step
  };

  const Request& request_of(const Sequence& sequence) const { return requests_.list[sequence.request]; }
  bool is_valid(Ticket ticket) const { return sequences_[ticket.id].turn == ticket.turn; }
  Ticket ticket_of(SequenceId id) const { return {id, sequences_[id].turn}; }
  void tell(SchedulerEvent::Kind kind, SequenceId id, double tokens = 0);
  void tell_first_token(SequenceId id);

  // Lengths and room, in scheduler_memory.cpp.
  std::span<const BlockId> blocks_of(const Sequence& sequence) const;
  double prompt_of(const Sequence& sequence) const;
  double final_length(const Sequence& sequence) const;
  double own_bytes(const Sequence& sequence) const;
  KvCache::Hit hit_of(const Sequence& sequence) const;
  bool take_room(Sequence& sequence, const KvCache::Hit& hit, double first_chunk);
  bool grow(Sequence& sequence, double tokens);
  void free_room(Sequence& sequence);
  double expected_growth() const;

  bool plan_decodes(MicroBatch& batch, RankWork& work);
  bool continue_prompts(MicroBatch& batch, double& budget, RankWork& work);
  void start_waiting(MicroBatch& batch, sim::Duration seen, double& budget, RankWork& work);
  Holdup try_to_start(SequenceId id, MicroBatch& batch, double& budget, RankWork& work);
  void add_chunk(SequenceId id, double tokens, MicroBatch& batch, RankWork& work);
  void join_received(int micro_batch);
  void join(SequenceId id, int micro_batch);
  void stop_running(SequenceId id);
  bool preempt_newest();
  void finish(SequenceId id);

  SchedulerSetup setup_;
  const Requests& requests_;
  KvCache cache_;
  std::vector<Sequence> sequences_;
  std::vector<SequenceId> unused_;
  std::deque<SequenceId> waiting_;
  std::deque<Ticket> prefilling_;
  std::deque<SequenceId> received_;
  std::vector<Ticket> by_age_;  // those that run, among void tickets
  std::vector<MicroBatch> batches_;
  std::vector<SchedulerEvent> events_;
  int running_ = 0;
  std::int64_t joins_ = 0;
  double unwritten_ = 0;  // tokens that the running requests have yet to generate
  double caution_;        // the share of those that admission leaves room for
  Holdup holdup_ = kNoHoldup;
};

// SGLang expects this share of the remaining output at first and after a preemption, and less with every step. Its
// source calls the share new_token_ratio.
inline constexpr double kFirstCaution = 0.7;

}  // namespace hopcast::serving
