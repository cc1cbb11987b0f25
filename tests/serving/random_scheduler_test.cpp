// The scheduler under random requests: against one that goes request by request, and against what must always hold.

#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

// The engines' own loops, with whole blocks, and without prefix caching or a pipeline.
class PlainScheduler {
 public:
  PlainScheduler(const SchedulerSetup& setup, const Requests& requests) : setup_(setup), requests_(requests) {}

  void add(int request) {
    waiting_.push_back({1.0 * requests_.list[request].input_tokens, 1.0 * requests_.list[request].output_tokens});
  }

  RankWork step() {
    work_ = {};
    budget_ = setup_.settings.max_batch_tokens;
    has_preempted_ = false;
    const bool mixes = setup_.rules->mixes_prefill;
    if (mixes) advance(true);
    advance(false);
    while (!has_preempted_ && !waiting_.empty() && admit()) waiting_.pop_front();
    if (!mixes && work_.chunks.empty()) advance(true);
    for (Entry& entry : running_) {
      if (!entry.decodes && entry.computed == entry.length()) {
        ++entry.generated;
        entry.decodes = true;
      }
    }
    finished += std::erase_if(running_, [](const Entry& entry) { return entry.generated >= entry.output; });
    return work_;
  }

  std::size_t finished = 0;
  int preemptions = 0;

 private:
  struct Entry {
    double input = 0;
    double output = 0;
    double generated = 0;
    double computed = 0;
    bool decodes = false;
    bool was_preempted = false;

    double length() const { return input + generated; }
  };

  bool fits(double spared = 0) const {
    const double block = setup_.settings.block_tokens;
    for (const Entry& entry : running_) {
      double held = entry.computed;
      if (setup_.rules->admission == Admission::expected_output && !entry.decodes) held = entry.length();
      if (setup_.rules->admission == Admission::whole_output) held = entry.input + entry.output;
      spared += block > 1 ? std::ceil(held / block) * block : held;
    }
    return spared <= setup_.cache.count();
  }

  void preempt_last() {
    const Entry entry = running_.back();
    running_.pop_back();
    waiting_.push_front({.input = entry.input,
                         .output = entry.output,
                         .generated = std::floor(entry.generated),
                         .was_preempted = true});
    has_preempted_ = true;
    caution_ = kFirstCaution;
    ++preemptions;
  }

  void advance(bool decodes) {
    for (std::size_t index = 0; index < running_.size(); ++index) {
      Entry& entry = running_[index];
      if (entry.decodes != decodes || (!decodes && budget_ < 1)) continue;
      const double tokens = decodes ? setup_.tokens_gained : std::min(budget_, entry.length() - entry.computed);
      entry.computed += tokens;
      while (index < running_.size() && !fits()) preempt_last();
      if (index == running_.size()) break;
      budget_ -= decodes ? 1 + setup_.speculative_tokens : tokens;
      if (decodes) {
        ++work_.decodes;
        work_.context += entry.length();
        entry.generated += tokens;
      } else {
        work_.chunks.push_back({tokens, entry.computed - tokens});
      }
    }
    if (decodes && work_.decodes > 0) caution_ = std::max(0.1, caution_ - 0.001);
  }

  bool admit() {
    Entry entry = waiting_.front();
    const bool is_cut = setup_.settings.chunked_prefill || entry.was_preempted;
    entry.computed = is_cut ? std::min(budget_, entry.length()) : entry.length();
    if (std::ssize(running_) == setup_.settings.max_batch || entry.computed < 1 || entry.computed > budget_)
      return false;
    running_.push_back(entry);
    double unwritten = 0;
    for (const Entry& each : running_) unwritten += each.output - each.generated;
    if (!fits(setup_.rules->admission == Admission::expected_output ? caution_ * unwritten : 0)) {
      running_.pop_back();
      return false;
    }
    work_.chunks.push_back({entry.computed, 0});
    budget_ -= entry.computed;
    return true;
  }

  SchedulerSetup setup_;
  const Requests& requests_;
  std::deque<Entry> waiting_;
  std::vector<Entry> running_;
  RankWork work_;
  double budget_ = 0;
  double caution_ = kFirstCaution;
  bool has_preempted_ = false;
};

Requests random_requests(testing::Random& random, int count, int longest) {
  Requests requests;
  for (int index = 0; index < count; ++index)
    requests.list.push_back({.input_tokens = random.integer(1, longest), .output_tokens = random.integer(1, longest)});
  return requests;
}

// Clears the events too.
std::size_t count_finished(Scheduler& scheduler) {
  return std::ranges::count(std::exchange(scheduler.events(), {}), SchedulerEvent::Kind::finished,
                            &SchedulerEvent::kind);
}

TEST_CASE("The scheduler plans the same steps as one that goes request by request") {
  constexpr int kCount = 16;
  constexpr int kLongest = 24;
  std::map<Engine, int> preemptions;
  for (int seed = 0; seed < 90; ++seed) {
    testing::Random random(seed);
    const Engine engine = testing::kEngines[seed % 3];
    const Requests requests = random_requests(random, kCount, kLongest);
    SchedulerSetup setup = testing::scheduler_setup(
        engine, {.batch = random.integer(1, 6), .tokens = random.integer(kLongest, 40), .room = random.real(52, 110)});
    setup.prefix_caching = false;
    setup.settings.chunked_prefill = random.chance(0.7);
    if (random.chance(0.3)) std::tie(setup.speculative_tokens, setup.tokens_gained) = std::pair(3, 2.5);
    Scheduler scheduler(setup, requests);
    PlainScheduler plain(setup, requests);
    std::size_t finished = 0;
    RankWork work;
    bool agrees = true;
    int step = 0;
    for (int added = 0; agrees && finished < kCount; ++step) {
      for (; added < kCount && random.chance(0.5); ++added) {
        scheduler.add(added, {});
        plain.add(added);
      }
      scheduler.plan(0, {}, work);
      scheduler.end_step(0);
      finished += count_finished(scheduler);
      const RankWork expected = plain.step();
      agrees = work.decodes == expected.decodes && work.context == expected.context && work.chunks == expected.chunks &&
               finished == plain.finished && step < 10'000;
    }
    CAPTURE(seed, step);
    CHECK(agrees);
    preemptions[engine] += plain.preemptions;
  }
  CHECK(preemptions[Engine::vllm] > 50);
  CHECK(preemptions[Engine::sglang] > 0);
  CHECK(preemptions[Engine::trtllm] == 0);
}

TEST_CASE("Half a block for each request stands for whole blocks, to 3% of a full cache's steps") {
  testing::Random random(1);
  const Requests requests = random_requests(random, 120, 100);
  for (const Engine engine : {Engine::vllm, Engine::trtllm}) {
    SchedulerSetup setup = testing::scheduler_setup(engine, {.tokens = 512, .room = 1608, .block = 16});
    setup.prefix_caching = false;
    Scheduler scheduler(setup, requests);
    PlainScheduler plain(setup, requests);
    for (int index = 0; index < std::ssize(requests.list); ++index) {
      scheduler.add(index, {});
      plain.add(index);
    }
    // The last few steps depend on which request ends last.
    constexpr std::size_t kCounted = 100;
    int plain_steps = 0;
    for (; plain.finished < kCounted; ++plain_steps) plain.step();
    int steps = 0;
    RankWork work;
    for (std::size_t finished = 0; finished < kCounted; ++steps) {
      scheduler.plan(0, {}, work);
      scheduler.end_step(0);
      finished += count_finished(scheduler);
    }
    CHECK(steps == testing::near(plain_steps, 0.03));
  }
}

TEST_CASE("Prefixes that are asked for at random are found as often as the cache has room for them") {
  constexpr int kPrefixes = 40;
  constexpr double kTokens = 100;
  for (const double share : {0.25, 0.5, 0.75}) {
    testing::Random random(2);
    KvCache cache(share * kPrefixes * kTokens, 0, 1, kTokens);
    double found = 0;
    constexpr int kLookUps = 3000;
    for (int index = 0; index < kLookUps; ++index) {
      const std::array<BlockId, 1> blocks = {static_cast<BlockId>(random.integer(1, kPrefixes))};
      found += cache.look_up(blocks, kTokens).on_gpu / kTokens;
      cache.hold(blocks, kTokens);
      cache.release(blocks, kTokens);
    }
    CHECK(found / kLookUps == Approx(share).margin(0.03));
  }
}

// Prompts are paths down a binary tree of blocks, and some end inside their last block.
void share_prefixes(testing::Random& random, Requests& requests) {
  requests.block_tokens = random.integer(1, 16);
  for (Request& request : requests.list) {
    request.first_block = requests.blocks.size();
    BlockId node = 1;
    for (int before = 0; before < request.input_tokens && random.chance(0.9); before += requests.block_tokens)
      requests.blocks.push_back(node = 2 * node + random.chance(0.2));
    request.block_count = requests.blocks.size() - request.first_block;
  }
}

SchedulerSetup tight_setup(testing::Random& random, Engine engine, int longest) {
  SchedulerSetup setup =
      testing::scheduler_setup(engine, {.batch = random.integer(1, 8),
                                        .tokens = random.pick({4, 16, 64}),
                                        .block = random.pick({1, 4}),
                                        .micro_batches = random.pick({1, 1, 2, 3}),
                                        .role = random.pick({Role::colocated, Role::prefill, Role::decode})});
  if (random.chance(0.3)) std::tie(setup.speculative_tokens, setup.tokens_gained) = std::pair(2, 2.3);
  setup.settings.chunked_prefill = random.chance(0.7);
  setup.prefix_caching = random.chance(0.8);
  if (setup.prefix_caching && setup.role != Role::decode && random.chance(0.6))
    setup.host_cache = sim::Bytes(random.real(1, 500));
  if (random.chance(0.2)) setup.shape = {1.0 * random.integer(0, 1), 0.5, 8, 3};
  const int tokens = setup.role == Role::prefill ? longest : 2 * longest;
  setup.cache = sim::Bytes(setup.shape.bytes(tokens + 6) * random.real(1, 2));
  return setup;
}

// Plays the instance and the transfers, which end after random numbers of steps. Gives what went wrong, if anything.
std::string fault_in_serving(const SchedulerSetup& setup, const Requests& requests, testing::Random& random) {
  using Kind = SchedulerEvent::Kind;
  Scheduler scheduler(setup, requests);
  const int count = static_cast<int>(requests.list.size());
  for (int index = 0; index < count; ++index) scheduler.add(index, {});
  std::deque<SchedulerEvent> under_way;
  std::vector<int> first_tokens(count);
  std::vector<RankWork> works(setup.micro_batches);
  int ended = 0;
  for (int step = 0; ended < count || !under_way.empty(); ++step) {
    if (step == 20'000) return "it never ends";
    const int batch = step % setup.micro_batches;
    if (!works[batch].is_empty()) scheduler.end_step(batch);
    for (; !under_way.empty() && random.chance(0.4); under_way.pop_front()) {
      const SchedulerEvent& event = under_way.front();
      event.kind == Kind::handed_over ? scheduler.release(event.sequence) : scheduler.receive(event.sequence);
    }
    scheduler.plan(batch, {}, works[batch]);
    if (scheduler.running() > setup.settings.max_batch) return "too many run";
    if (scheduler.running() > 1 && scheduler.cache_use() > 1 + 1e-9) return "the cache is overdrawn";
    for (const SchedulerEvent& event : std::exchange(scheduler.events(), {})) {
      const Kind kind = event.kind;
      if (kind == Kind::reserved || kind == Kind::fetching || kind == Kind::handed_over) under_way.push_back(event);
      if (kind == Kind::first_token || kind == Kind::handed_over) ++first_tokens[event.request];
      if (kind != Kind::finished && kind != Kind::handed_over) continue;
      if (first_tokens[event.request] != 1) return "a request has not had exactly one first token";
      ++ended;
    }
  }
  return std::abs(scheduler.cache_use()) < 1e-9 && scheduler.running() == 0 ? "" : "room is never given back";
}

TEST_CASE("A scheduler with little room ends every request once, and gives all its room back") {
  constexpr int kLongest = 30;
  for (int seed = 0; seed < 600; ++seed) {
    testing::Random random(seed);
    Requests requests = random_requests(random, 12, kLongest);
    if (random.chance(0.6)) share_prefixes(random, requests);
    const std::string fault =
        fault_in_serving(tight_setup(random, testing::kEngines[seed % 3], kLongest), requests, random);
    CAPTURE(seed, fault);
    CHECK(fault.empty());
  }
}

}  // namespace
}  // namespace hopcast::serving
