// The scheduler against cases that are worked by hand. A token takes one byte, so room is counted in tokens.
#include "hopcast/serving/simulation/scheduler.hpp"

#include <fmt/format.h>

#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

using testing::requests_of;
using testing::scheduler_setup;

// Takes a scheduler through its steps, and tells each in words.
class Stepper {
 public:
  // The first `added` requests wait from the start.
  Stepper(const SchedulerSetup& setup, Requests requests, int added = kMostRequests)
      : requests_(std::move(requests)), scheduler_(setup, requests_), sequences_(requests_.list.size()) {
    for (int index = 0; index < std::min<int>(added, requests_.list.size()); ++index) scheduler_.add(index, {});
  }

  Scheduler* operator->() { return &scheduler_; }
  SequenceId sequence_of(int request) const { return sequences_[request]; }

  // "decode 2, prefill 4 after 8" is two decodes, and four tokens of a prompt of which eight are in the cache.
  std::string plan(int micro_batch = 0, sim::Duration seen = {}) {
    scheduler_.plan(micro_batch, seen, work);
    std::vector<std::string> words;
    if (work.decodes > 0) words.push_back(fmt::format("decode {}", work.decodes));
    for (const Chunk& chunk : work.chunks) {
      words.push_back(fmt::format("prefill {:g}", chunk.new_tokens));
      if (chunk.cached_tokens > 0) words.back() += fmt::format(" after {:g}", chunk.cached_tokens);
    }
    return fmt::format("{}{}", words.empty() ? "idle" : fmt::format("{}", fmt::join(words, ", ")), news());
  }
  std::string end(int micro_batch = 0) {
    scheduler_.end_step(micro_batch);
    return news();
  }
  std::string step() {
    const std::string planned = plan();
    return work.is_empty() ? planned : planned + end();
  }
  // Gives the first step of a request that runs alone.
  std::string serve(int request) {
    scheduler_.add(request, {});
    std::string first = step();
    while (!work.is_empty()) step();
    return first;
  }

  RankWork work;

 private:
  // Each event names its request. The two that the chunks already show are left out.
  std::string news() {
    using Kind = SchedulerEvent::Kind;
    const std::map<Kind, std::string> names = {{Kind::reserved, "reserved"},       {Kind::fetching, "fetching"},
                                               {Kind::handed_over, "handed over"}, {Kind::first_token, "first"},
                                               {Kind::preempted, "preempted"},     {Kind::finished, "done"}};
    std::string text;
    for (const SchedulerEvent& event : std::exchange(scheduler_.events(), {})) {
      sequences_[event.request] = event.sequence;
      if (names.contains(event.kind)) text += fmt::format("; {} {}", names.at(event.kind), event.request);
      if (event.kind == Kind::fetching) text += fmt::format(" ({:g} tokens)", event.tokens);
    }
    return text;
  }

  Requests requests_;
  Scheduler scheduler_;
  std::vector<SequenceId> sequences_;
};

// Each request has one block of prefix, which `groups` names, and one token of answer.
Requests with_prefixes(const std::vector<BlockId>& groups, int prefix, int prompt) {
  Requests requests = {.blocks = groups, .block_tokens = prefix};
  for (std::uint32_t index = 0; index < groups.size(); ++index) requests.list.push_back({{}, prompt, 1, index, 1});
  return requests;
}

TEST_CASE("vLLM cuts prompts to what the decodes leave of a step's tokens") {
  Stepper run(scheduler_setup(Engine::vllm, {.tokens = 8}), requests_of({{5, 4}, {12, 2}}));
  CHECK(run.step() == "prefill 5, prefill 3; first 0");
  CHECK(run.step() == "decode 1, prefill 7 after 3");
  CHECK(run.step() == "decode 1, prefill 2 after 10; first 1");
  CHECK(run.step() == "decode 2; done 0; done 1");
  // They held 5 + 3 and 12 + 1 tokens.
  CHECK(run.work.context == 21);
  CHECK(run.step() == "idle");
  CHECK(run->cache_use() == 0);
}

TEST_CASE("SGLang gives prompts steps of their own, and its decodes wait") {
  Stepper run(scheduler_setup(Engine::sglang, {.tokens = 8}), requests_of({{5, 3}, {12, 2}}));
  CHECK(run.step() == "prefill 5, prefill 3; first 0");
  CHECK(run.step() == "prefill 8 after 3");
  CHECK(run.step() == "prefill 1 after 11; first 1");
  CHECK(run.step() == "decode 2; done 1");
  CHECK(run.step() == "decode 1; done 0");
}

TEST_CASE("TensorRT-LLM keeps a prompt whole until a step has room for it") {
  Stepper run(scheduler_setup(Engine::trtllm, {.tokens = 8}), requests_of({{5, 3}, {7, 1}, {8, 1}, {20, 1}}));
  CHECK(run.step() == "prefill 5; first 0");
  CHECK(run->holdup() == kTokensHoldup);
  CHECK(run.step() == "decode 1, prefill 7; first 1; done 1");
  // Eight tokens and a decode are one too many.
  CHECK(run.step() == "decode 1; done 0");
  CHECK(run.step() == "prefill 8; first 2; done 2");
  // No step has room for the last, so it must not wait for one.
  CHECK(run.step() == "prefill 20; first 3; done 3");
}

TEST_CASE("A request waits for a place in the batch") {
  for (const Engine engine : testing::kEngines) {
    INFO(name_of(engine));
    Stepper run(scheduler_setup(engine, {.batch = 2}), requests_of({{3, 2}, {4, 2}, {5, 1}}));
    CHECK(run.step() == "prefill 3, prefill 4; first 0; first 1");
    CHECK(run.step() == "decode 2; done 0; done 1");
    CHECK(run->holdup() == kBatchHoldup);
    CHECK(run.step() == "prefill 5; first 2; done 2");
    CHECK(run->holdup() == kNoHoldup);
  }
}

TEST_CASE("A step knows nothing of a request that came after it was planned") {
  Stepper run(scheduler_setup(Engine::vllm, {}), requests_of({{3, 1}}), 0);
  run->add(0, sim::seconds(2));
  CHECK(run.plan(0, sim::seconds(1)) == "idle");
  CHECK(run.plan(0, sim::seconds(2)) == "prefill 3");
}

TEST_CASE("Each engine admits by its own measure of a request") {
  const auto admitted = [](Engine engine, double room) {
    Stepper run(scheduler_setup(engine, {.room = room}), requests_of(std::vector(9, std::pair(10, 20))));
    run.plan();
    CHECK(run->holdup() == kCacheHoldup);
    return run->running();
  };
  // The prompt is 10 tokens; with 0.7 of the answer, 24; and with all of it, 30.
  for (const auto& [engine, each] : {std::pair(Engine::vllm, 10), {Engine::sglang, 24}, {Engine::trtllm, 30}}) {
    INFO(name_of(engine));
    CHECK(admitted(engine, 3 * each + 0.5) == 3);
    CHECK(admitted(engine, 3 * each - 0.5) == 2);
  }
}

TEST_CASE("A request takes its window, its recurrent state and half a block") {
  SchedulerSetup setup = scheduler_setup(Engine::vllm, {.room = 1000, .block = 17});
  setup.shape = {.per_token = 1, .per_nearby_token = 2, .window = 16, .state = 100};
  Stepper run(setup, requests_of({{40, 5}}));
  run.plan();
  CHECK(run->cache_use() * 1000 == Approx(40 + 8 + 2 * 16 + 100));
}

TEST_CASE("vLLM preempts its newest request, which goes first and is computed again") {
  SchedulerSetup setup = scheduler_setup(Engine::vllm, {.batch = 2, .room = 12});
  setup.prefix_caching = GENERATE(false, true);
  Stepper run(setup, requests_of({{4, 5}, {4, 5}, {1, 1}}));
  CHECK(run.step() == "prefill 4, prefill 4; first 0; first 1");
  CHECK(run.step() == "decode 2");
  CHECK(run.step() == "decode 2");
  // Each holds 6. The last request would fit from here on, but it may not pass the preempted one.
  CHECK(run.step() == "decode 1; preempted 1");
  CHECK(run.step() == "decode 1; done 0");
  // It has 4 + 3 tokens. The other's two steps overwrote two of the 6 that it freed.
  CHECK(run.step() ==
        std::string(setup.prefix_caching ? "prefill 3 after 4" : "prefill 7") + ", prefill 1; first 2; done 2");
  CHECK(run.step() == "decode 1; done 1");
  CHECK(run->cache_use() == 0);
}

TEST_CASE("SGLang retracts a request when the answers outgrow what it expected") {
  // Both start, since 2 x (2 + 0.7 x 10) is 18. Seven steps of two tokens then fill the cache.
  Stepper run(scheduler_setup(Engine::sglang, {.room = 18.5}), requests_of({{2, 10}, {2, 10}}));
  CHECK(run.step() == "prefill 2, prefill 2; first 0; first 1");
  for (int step = 0; step < 7; ++step) CHECK(run.step() == "decode 2");
  CHECK(run.step() == "decode 1; preempted 1");
  CHECK(run.step() == "decode 1; done 0");
  // It had 9 tokens in the cache. The other's two steps took 1.5 of them.
  CHECK(run.step() == "prefill 3 after 7");
  CHECK(run.step() == "decode 1; done 1");
}

TEST_CASE("Prompts that begin alike share whole blocks, and their room") {
  const SchedulerSetup setup = scheduler_setup(Engine::vllm, {.room = 100, .block = 5});
  Stepper run(setup, with_prefixes({0, 0, 1}, 12, 20));
  CHECK(run.plan() == "prefill 20, prefill 10 after 10, prefill 20");
  // Two prefixes, and for each request 8 tokens of its own and 2 that its last block wastes.
  CHECK(run->cache_use() * 100 == Approx(2 * 12 + 3 * 10));

  SchedulerSetup without = setup;
  without.prefix_caching = false;
  CHECK(Stepper(without, with_prefixes({0, 0}, 12, 20)).plan() == "prefill 20, prefill 20");
  // The last token is computed even if it is cached.
  CHECK(Stepper(scheduler_setup(Engine::sglang, {}), with_prefixes({0, 0}, 12, 12)).plan() ==
        "prefill 12, prefill 1 after 11");
}

TEST_CASE("A prompt that ends inside a prefix does not limit what longer ones share") {
  Requests requests = with_prefixes({0, 0, 0}, 10, 12);
  requests.list[0].input_tokens = 4;
  Stepper run(scheduler_setup(Engine::vllm, {.room = 100}), requests);
  CHECK(run.plan() == "prefill 4, prefill 8 after 4, prefill 2 after 10");
  CHECK(run->cache_use() * 100 == Approx(10 + 2 + 2));
}

TEST_CASE("The prefix that was used least recently is overwritten first, from its end") {
  // A request frees its own token and then its prefix of 10.
  Stepper run(scheduler_setup(Engine::vllm, {.room = 26}), with_prefixes({0, 1, 0, 2, 0, 1}, 10, 11), 0);
  CHECK(run.serve(0) == "prefill 11; first 0; done 0");
  CHECK(run.serve(1) == "prefill 11; first 1; done 1");
  CHECK(run.serve(2) == "prefill 1 after 10; first 2; done 2");
  // Of its 11, three were never used, two were requests' own, and six are the end of prefix 1.
  CHECK(run.serve(3) == "prefill 11; first 3; done 3");
  CHECK(run.serve(4) == "prefill 1 after 10; first 4; done 4");
  // That one's own token took a seventh.
  CHECK(run.serve(5) == "prefill 8 after 3; first 5; done 5");
}

TEST_CASE("What a preempted prompt had not yet computed is not in the cache") {
  Requests requests = with_prefixes({0}, 20, 20);
  requests.list.insert(requests.list.begin(), {.input_tokens = 2, .output_tokens = 3});
  Stepper run(scheduler_setup(Engine::vllm, {.tokens = 4, .room = 23}), requests);
  CHECK(run.step() == "prefill 2, prefill 2; first 0");
  CHECK(run.step() == "decode 1, prefill 3 after 2");
  CHECK(run.step() == "decode 1; preempted 1; done 0");
  CHECK(run.step() == "prefill 4 after 5");
}

TEST_CASE("A prefix that has left the GPU comes back from the host, if that still has it") {
  // The second request leaves 15 - 11 tokens of the first prefix on the GPU, and 18 - 11 on the smaller host.
  const auto [host_room, fetched, step] =
      GENERATE(table<double, int, std::string>({{18, 3, "prefill 4 after 7"}, {100, 6, "prefill 1 after 10"}}));
  SchedulerSetup setup = scheduler_setup(Engine::vllm, {.room = 15});
  setup.host_cache = sim::Bytes(host_room);
  Stepper run(setup, with_prefixes({0, 1, 0}, 10, 11), 0);
  run.serve(0);
  run.serve(1);
  CHECK(run.serve(2) == fmt::format("idle; fetching 2 ({} tokens)", fetched));
  CHECK(run.step() == "idle");
  run->receive(run.sequence_of(2));
  CHECK(run.plan() == step);
}

TEST_CASE("A speculating request takes its drafts from the step's tokens, and ends sooner") {
  SchedulerSetup setup = scheduler_setup(Engine::vllm, {.tokens = 10});
  setup.speculative_tokens = 3;
  setup.tokens_gained = 2.5;
  Stepper run(setup, requests_of({{10, 7}, {30, 1}}));
  CHECK(run.step() == "prefill 10; first 0");
  // It verifies four tokens a step, and has 3.5, 6 and 8.5 of its 7 after them.
  CHECK(run.step() == "decode 1, prefill 6");
  CHECK(run.step() == "decode 1, prefill 6 after 6");
  CHECK(run.work.context == 13.5);
  CHECK(run.step() == "decode 1, prefill 6 after 12; done 0");
  CHECK(run.step() == "prefill 10 after 18");
}

TEST_CASE("Drafts that overshoot an answer make no room for another request") {
  SchedulerSetup setup = scheduler_setup(Engine::sglang, {.room = 24, .micro_batches = 2});
  setup.speculative_tokens = 9;
  setup.tokens_gained = 10;
  Stepper run(setup, requests_of({{5, 2}, {10, 1}}), 1);
  CHECK(run.step() == "prefill 5; first 0");
  CHECK(run.plan(0) == "decode 1");
  // That step holds 5 + 10 tokens, nine more than the answer needs.
  run->add(1, {});
  CHECK(run.plan(1) == "idle");
}

TEST_CASE("A pipeline's micro-batches pass a prompt's chunks between them, and keep their own decodes") {
  Stepper run(scheduler_setup(Engine::vllm, {.tokens = 8, .micro_batches = 2}), requests_of({{4, 3}, {10, 2}}));
  CHECK(run.plan(0) == "prefill 4, prefill 4");
  CHECK(run.plan(1) == "prefill 6 after 4");
  CHECK(run.end(0) == "; first 0");
  CHECK(run.plan(0) == "decode 1");
  CHECK(run.end(1) == "; first 1");
  CHECK(run.plan(1) == "decode 1");
  CHECK(run.end(0).empty());
  CHECK(run.plan(0) == "decode 1");
  CHECK(run.end(1) == "; done 1");
  CHECK(run.end(0) == "; done 0");
}

TEST_CASE("A full micro-batch leaves the waiting requests to the next") {
  SchedulerSetup setup = scheduler_setup(Engine::sglang, {.batch = 4, .micro_batches = 2});
  setup.settings.max_micro_batch = 2;
  Stepper run(setup, requests_of({{1, 2}, {2, 2}, {3, 2}}));
  CHECK(run.plan(0) == "prefill 1, prefill 2");
  CHECK(run.plan(1) == "prefill 3");
}

TEST_CASE("A prefill instance keeps a prompt's room until it has been sent") {
  for (const Engine engine : testing::kEngines) {
    INFO(name_of(engine));
    // No room is left for the answers, which are written elsewhere.
    Stepper run(scheduler_setup(engine, {.room = 20, .role = Role::prefill}),
                requests_of({{10, 99}, {10, 99}, {5, 99}}));
    CHECK(run.step() == "prefill 10, prefill 10; handed over 0; handed over 1");
    CHECK(run.step() == "idle");
    CHECK(run->holdup() == kCacheHoldup);
    run->release(run.sequence_of(1));
    CHECK(run.step() == "prefill 5; handed over 2");
  }
}

TEST_CASE("A decode instance awaits a prompt's cache, and only vLLM's makes the first token again") {
  for (const Engine engine : testing::kEngines) {
    INFO(name_of(engine));
    // The token budget does not apply to a prompt that comes prefilled.
    Stepper run(scheduler_setup(engine, {.tokens = 8, .role = Role::decode}), requests_of({{50, 2}}));
    CHECK(run.step() == "idle; reserved 0");
    CHECK(run.step() == "idle");
    run->receive(run.sequence_of(0));
    if (engine == Engine::vllm) {
      CHECK(run.step() == "decode 1; first 0");
      CHECK(run.step() == "decode 1; done 0");
    } else {
      CHECK(run.plan() == "decode 1; first 0");
      CHECK(run.end() == "; done 0");
    }
  }
}

TEST_CASE("A received request that is preempted at once has no token until it is computed again") {
  Stepper run(scheduler_setup(Engine::vllm, {.room = 11, .role = Role::decode}), requests_of({{5, 2}, {5, 2}}));
  CHECK(run.step() == "idle; reserved 0; reserved 1");
  run->receive(run.sequence_of(0));
  run->receive(run.sequence_of(1));
  CHECK(run.step() == "decode 1; preempted 1; first 0");
  CHECK(run.step() == "decode 1; done 0");
  CHECK(run.step() == "prefill 1 after 4; first 1");
}

}  // namespace
}  // namespace hopcast::serving
