// Whole runs, against sums of steps, queueing theory and the rates of links.
#include <fmt/core.h>

#include "hopcast/serving/simulation/bottleneck.hpp"
#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

using testing::kSmallDense;
using testing::kSmallExperts;
using testing::kSmallTokenBytes;
using testing::near;
using testing::ServingRig;
using testing::step_of;

constexpr const char* kOneH100Node = R"("gpu": "h100-sxm")";

double prefill_seconds(const Service& service, double tokens, double cached = 0, int pool = 0) {
  return step_of(service, {.chunks = {{tokens, cached}}}, pool).seconds();
}

std::string engine_key(Engine engine) { return fmt::format(R"("engine": "{}")", name_of(engine)); }

TEST_CASE("A lone client's latencies are the sums of its steps") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  for (const Engine engine : testing::kEngines) {
    for (const char* layout : {R"("tp": 1)", R"("tp": 2, "pp": 2)"}) {
      CAPTURE(name_of(engine), layout);
      const Service service = rig.service(engine_key(engine) + ", " + layout);
      const Outcome outcome =
          simulate(service, testing::load_of(R"("input_tokens": 1000, "output_tokens": 11, "concurrency": 1)"));
      double decoding = 0;
      for (int token = 1; token <= 10; ++token) decoding += step_of(service, {1, 1000.0 + token}).seconds();
      CHECK(outcome.ttft.mean.seconds() == near(prefill_seconds(service, 1000), 1e-6));
      CHECK(outcome.tpot.value().p99.seconds() == near(decoding / 10, 1e-6));
      CHECK(outcome.output_tokens_per_s == near(11 / (prefill_seconds(service, 1000) + decoding), 1e-6));
    }
  }
}

TEST_CASE("The front end adds its time to the first token, and takes requests one at a time") {
  cost_models::Profile profile = testing::hostless_profile();
  testing::set_all(profile, "serving.request_ms", 7);
  testing::set_all(profile, "serving.intake_us", 9000);
  testing::set_all(profile, "serving.tokenize_us", 10);
  const ServingRig rig(kOneH100Node, kSmallDense, profile);
  const Service service = rig.service("");
  const RunRecord record = run_requests(service, testing::requests_of({{100, 1}, {100, 1}}));
  CHECK(record.requests[0].first_token.seconds() == near(0.017 + prefill_seconds(service, 100), 1e-6));
  CHECK(record.requests[1].first_token.seconds() == near(0.027 + prefill_seconds(service, 100), 1e-6));
}

TEST_CASE("A pipeline overlaps the chunks of one prompt") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  const Service service = rig.service(R"("pp": 2, "max_batch_tokens": 2048)");
  const double in_turn = prefill_seconds(service, 2048) + prefill_seconds(service, 2048, 2048);
  // Two chunks through two stages take three turns of the four.
  CHECK(run_requests(service, testing::requests_of({{4096, 1}})).requests[0].first_token.seconds() ==
        near(0.75 * in_turn, 0.05));
}

TEST_CASE("Little's law holds for the clients, for the batch and for the queue") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  for (const Engine engine : testing::kEngines) {
    INFO(name_of(engine));
    const Service service = rig.service(engine_key(engine) + R"(, "max_batch": 8)");
    Load load = testing::load_of(R"(
        "input_tokens": 200, "output_tokens": 20, "length_spread": 0.5, "concurrency": 12, "requests": 600)");
    const Outcome closed = simulate(service, load);
    // The last requests have fewer beside them.
    CHECK(closed.requests_per_s * closed.end_to_end.mean.seconds() == near(12, 0.02));

    // The instance counts what it holds as each step begins, so it sees every wait if all are sent at once.
    load.concurrency = load.requests;
    const Outcome outcome = simulate(service, load);
    const PoolActivity& pool = outcome.pools[0];
    const double waiting = std::reduce(pool.waited.begin(), pool.waited.end());
    CHECK(outcome.requests * outcome.queueing.seconds() == near(waiting, 1e-6));
    const double decoding = outcome.requests * (outcome.end_to_end.mean - outcome.ttft.mean).seconds();
    // SGLang's decodes stand still during its prefills.
    CHECK((rules_of(engine).mixes_prefill ? pool.decodes == near(decoding, 1e-6) : pool.decodes < 0.95 * decoding));
  }
}

TEST_CASE("With a batch of one, equal requests wait as in an M/D/1 queue") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  const Service service = rig.service(R"("max_batch": 1, "overlap_scheduling": false)");
  const Load load = testing::load_of(R"("input_tokens": 500, "output_tokens": 2, "requests": 10000)");
  const double each = prefill_seconds(service, 500) + step_of(service, {1, 501}).seconds();
  for (const double use : {0.3, 0.7}) {
    const Outcome outcome = simulate(service, at_rate(load, use / each));
    // By the formula of Pollaczek and Khinchine.
    CHECK(outcome.queueing.seconds() == near(use * each / (2 * (1 - use)), 0.08));
    CHECK(outcome.pools[0].busy / outcome.duration.seconds() == near(use, 0.01));
  }
}

TEST_CASE("A load above the deployment's capacity is called overloaded, and one below it is not") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  for (const char* layout : {R"("tp": 1)", R"("prefill": {}, "decode": {})"}) {
    INFO(layout);
    const Service service = rig.service(std::string(R"("max_batch": 8, )") + layout);
    const Load load = testing::load_of(R"(
        "input_tokens": 200, "output_tokens": 8, "length_spread": 0.5, "concurrency": 32, "requests": 1000)");
    const Outcome full = simulate(service, load);
    CHECK(!full.is_overloaded);
    CHECK(!simulate(service, at_rate(load, 0.8 * full.requests_per_s)).is_overloaded);
    const Outcome over = simulate(service, at_rate(load, 1.25 * full.requests_per_s));
    CHECK(over.is_overloaded);
    CHECK(!over.meets({}));
    CHECK(over.requests_per_s == near(full.requests_per_s, 0.03));
    CHECK(over.saturated_requests_per_s == near(full.requests_per_s, 0.03));

    Load capped = at_rate(load, 1.25 * full.requests_per_s);
    capped.concurrency = load.concurrency;
    CHECK(simulate(service, capped).is_overloaded);
  }
}

TEST_CASE("A burst at the end is no overload, and a backlog from the start is one") {
  // One request is served each second, and waits for nothing but those before it.
  const auto is_overloaded = [](const std::vector<std::pair<int, double>>& counts_and_gaps) {
    Requests requests = {.is_open = true};
    RunRecord record;
    sim::Duration now;
    sim::Duration free;
    for (const auto& [count, gap] : counts_and_gaps) {
      for (int index = 0; index < count; ++index) {
        now += sim::seconds(gap);
        free = std::max(now, free) + sim::seconds(1);
        requests.list.push_back({.earliest = now});
        record.requests.push_back({.sent = now, .first_token = free, .finished = free});
      }
    }
    return outcome_of(record, requests, {}).is_overloaded;
  };
  CHECK(!is_overloaded({{1000, 2}, {50, 0}}));
  CHECK(is_overloaded({{500, 0.1}, {100, 2}}));
  CHECK(!is_overloaded({{500, 0.1}, {1000, 2}}));
  CHECK(is_overloaded({{2000, 0.95}}));
}

TEST_CASE("A run whose requests outlast its arrivals is too short to judge") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  const std::string load = R"("input_tokens": 10, "output_tokens": 2000, "requests_per_s": 100, "requests": )";
  CHECK(rig.run("", load + "20").is_too_short());
  CHECK(!rig.run("", load + "1000").is_too_short());
}

TEST_CASE("One popular prefix is spread over the replicas and their ranks once its own is crowded") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  for (const char* layout : {"replicas", "attention_dp"}) {
    const auto throughput = [&](const char* router) {
      return rig
          .run(fmt::format(R"("{}": 4, "router": "{}", "max_batch": 4)", layout, router),
               R"("input_tokens": 320, "output_tokens": 10, "shared_prefix_tokens": 160, "concurrency": 200)")
          .output_tokens_per_s;
    };
    CHECK(throughput("prefix") > 0.85 * throughput("least-loaded"));
  }
}

TEST_CASE("A disaggregated request that is mostly prompt is bound by the step of prefill") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  for (const Engine engine : testing::kEngines) {
    const Service service = rig.service(engine_key(engine) + R"(, "prefill": {}, "decode": {})");
    const Outcome outcome =
        simulate(service, testing::load_of(R"("input_tokens": 4000, "output_tokens": 1, "concurrency": 1)"));
    const Bottleneck found = bottleneck_of(outcome, service.deployment());
    CHECK(std::pair(found.limit, found.pool) == std::pair(Limit::step_time, 0));
  }
}

TEST_CASE("Replicas multiply the throughput, and leave the latency") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  const auto outcome = [&](int replicas, const char* router) {
    return rig.run(fmt::format(R"("replicas": {}, "router": "{}", "max_batch": 4)", replicas, router),
                   fmt::format(R"("input_tokens": 200, "output_tokens": 10, "concurrency": {})", 4 * replicas));
  };
  const Outcome one = outcome(1, "round-robin");
  for (const char* router : {"round-robin", "least-loaded"}) {
    const Outcome four = outcome(4, router);
    CHECK(four.output_tokens_per_s == near(4 * one.output_tokens_per_s, 1e-6));
    CHECK(four.tpot.value().mean.seconds() == near(one.tpot.value().mean.seconds(), 1e-6));
  }
  CHECK(outcome(4, "random").output_tokens_per_s < 3.8 * one.output_tokens_per_s);
}

TEST_CASE("Routing by prefix computes each prefix once, and taking turns does so on each replica") {
  const ServingRig rig(kOneH100Node, kSmallDense);
  const auto computed = [&](const char* router) {
    const Outcome outcome = rig.run(fmt::format(R"("replicas": 2, "router": "{}")", router), R"(
        "input_tokens": 320, "output_tokens": 1, "shared_prefix_tokens": 160, "prefix_groups": 3, "concurrency": 1,
        "requests": 80)");
    return 80 * (1 - 2 * outcome.cached_share);
  };
  CHECK(computed("prefix") == near(3));
  CHECK(computed("round-robin") == near(6));
}

TEST_CASE("A cache crosses to the decode instance at the rate of its path") {
  struct Crossing {
    const char* name;
    std::string machine;
    double line_gb_s;
    double least_share;  // of that, after the headers of its packets
  };
  const std::vector<Crossing> crossings = {
      {"NVLink", kOneH100Node, 450, 0.75},
      {"PCIe P2P", R"("gpu": "l40s", "gpus_per_node": 2, "gpus_per_switch": 2, "cpu_sockets": 1)", 31.5, 0.8},
      {"host bounce", R"("gpu": "rtx-4090")", 31.5, 0.4},
      {"RDMA", R"("gpu": "h100-sxm", "nodes": 2, "nic_gbps": 100)", 12.5, 0.99},
      {"unlike GPUs", R"("fabric": "fat-tree", "node_types": [{"gpu": "h100-sxm", "nodes": 1, "nic_gbps": 400},
          {"gpu": "a100-sxm-80gb", "nodes": 1, "nic_gbps": 100}])",
       12.5, 0.99}};
  for (const Crossing& crossing : crossings) {
    INFO(crossing.name);
    const ServingRig rig(crossing.machine, kSmallDense);
    const Service service = rig.service(R"("prefill": {"max_batch_tokens": 4096}, "decode": {})");
    const RequestTimes times = run_requests(service, testing::requests_of({{4096, 2}})).requests[0];
    const double share = 4096 * kSmallTokenBytes / times.transfer.seconds() / (1e9 * crossing.line_gb_s);
    CHECK(share < 1.001);
    CHECK(share > crossing.least_share);
    const double steps = prefill_seconds(service, 4096) + step_of(service, {1, 4096}, 1).seconds();
    CHECK(times.first_token.seconds() == near(steps + times.transfer.seconds(), 1e-6));
  }
}

TEST_CASE("What binds a disaggregated deployment is the part that was starved, and not the room that then fills up") {
  struct Starved {
    double nic_gbps;
    const char* pools;
    Limit limit;
    int pool;
  };
  const std::vector<Starved> cases = {
      {1, R"("prefill": {"memory_fraction": 0.02}, "decode": {"max_batch": 64})", Limit::kv_transfer, 1},
      {400, R"("prefill": {"memory_fraction": 0.02}, "decode": {"max_batch": 1})", Limit::max_batch, 1},
      {400, R"("prefill": {"max_batch_tokens": 64, "chunked_prefill": true}, "decode": {"max_batch": 64})",
       Limit::prefill, 0}};
  for (const Engine engine : testing::kEngines) {
    for (const Starved& starved : cases) {
      CAPTURE(name_of(engine), starved.pools);
      const ServingRig rig(fmt::format(R"("gpu": "h100-sxm", "nodes": 2, "nic_gbps": {})", starved.nic_gbps),
                           kSmallDense);
      const Service service = rig.service(fmt::format("{}, {}", engine_key(engine), starved.pools));
      const Outcome outcome = simulate(
          service,
          testing::load_of(R"("input_tokens": 4000, "output_tokens": 100, "requests_per_s": 150, "requests": 400)"));
      REQUIRE(outcome.is_overloaded);
      const Bottleneck found = bottleneck_of(outcome, service.deployment());
      CHECK(name_of(found.limit) == name_of(starved.limit));
      CHECK(found.pool == starved.pool);
      CHECK(found.wait > outcome.queueing * 0.7);
    }
  }
}

TEST_CASE("Each pool steps at the pace of its own GPUs") {
  const std::string deployment = R"("prefill": {}, "decode": {})";
  const std::string load = R"("input_tokens": 1000, "output_tokens": 5, "concurrency": 1, "requests": 1)";
  const auto outcome = [&](const char* first, const char* second) {
    return ServingRig(fmt::format(R"("fabric": "fat-tree", "node_types": [{{"gpu": "{}", "nodes": 1}},
                                                                          {{"gpu": "{}", "nodes": 1}}])",
                                  first, second),
                      kSmallDense)
        .run(deployment, load);
  };
  const Outcome mixed = outcome("h100-sxm", "a100-sxm-80gb");
  const Outcome slow = outcome("a100-sxm-80gb", "a100-sxm-80gb");
  CHECK(mixed.tpot.value().mean == slow.tpot.value().mean);
  CHECK(mixed.pools[0].busy < 0.7 * slow.pools[0].busy);
}

TEST_CASE("A cache is resliced between layouts, and each GPU sends or takes its part on its own NIC") {
  const ServingRig rig(R"("gpu": "h100-sxm", "nodes": 2, "nic_gbps": 100, "fabric": "fat-tree")", kSmallDense);
  const auto turns = [&](const char* prefill, const char* decode) {
    const Service service = rig.service(fmt::format(R"("prefill": {{{}}}, "decode": {{{}}})", prefill, decode));
    const RequestTimes times = run_requests(service, testing::requests_of({{4096, 2}})).requests[0];
    return times.transfer.seconds() * 12.5e9 / (4096 * kSmallTokenBytes);
  };
  CHECK(turns(R"("tp": 4)", R"("tp": 4)") == near(0.25, 0.01));
  CHECK(turns(R"("tp": 4)", R"("tp": 2)") == near(0.5, 0.01));
  CHECK(turns(R"("pp": 2)", R"("tp": 2)") == near(0.5, 0.01));
  // Eight ranks hold each of the four heads twice.
  CHECK(turns(R"("tp": 1)", R"("tp": 8)") == near(2, 0.01));
}

TEST_CASE("SGLang sends each chunk while it computes the next, and vLLM sends all at the end") {
  const ServingRig rig(R"("gpu": "h100-sxm", "nodes": 2)", kSmallDense);
  for (const Engine engine : {Engine::sglang, Engine::vllm}) {
    const Service service =
        rig.service(engine_key(engine) + R"(, "prefill": {"max_batch_tokens": 1024}, "decode": {})");
    const RunRecord record = run_requests(service, testing::requests_of({{4096, 1}}));
    const RequestTimes& times = record.requests[0];
    const double exposed = times.first_token.seconds() - record.pools[0].busy - record.pools[1].busy;
    CHECK(exposed == near((engine == Engine::sglang ? 0.25 : 1) * times.transfer.seconds(), 0.01));
  }
}

TEST_CASE("A transfer slows the steps whose expert traffic shares its NICs, and no others") {
  const ServingRig rig(R"("gpu": "h100-sxm", "nodes": 3, "gpus_per_node": 2, "nic_gbps": 25, "fabric": "fat-tree")",
                       kSmallExperts);
  const auto outcome = [&](int ranks) {
    return rig.run(fmt::format(R"("router": "round-robin", "prefill": {{"replicas": 2}},
                                  "decode": {{"attention_dp": {0}, "ep": {0}, "moe_backend": "all-to-all"}})",
                               ranks),
                   R"("input_tokens": 2000, "output_tokens": 30, "concurrency": 16, "requests": 48)");
  };
  const Outcome across_nodes = outcome(4);
  const Outcome on_nvlink = outcome(2);
  const PoolActivity& decode = across_nodes.pools[1];
  CHECK(decode.lost_to_transfers > 0.01 * decode.busy);
  // At worst a step shares a wire equally with a transfer from each prefill instance.
  CHECK(decode.lost_to_transfers < 2 * decode.parts[kCommunicationPart]);
  CHECK(on_nvlink.pools[1].lost_to_transfers == 0);
}

// Sets each pool's memory fraction so that its cache holds `times` the longest request.
void tighten(const ServingRig& rig, Deployment& deployment, Longest longest, double times) {
  const Service roomy = rig.service(deployment, longest);
  for (int index = 0; index < std::ssize(deployment.pools); ++index) {
    const PlacedInstance& instance = roomy.instances(index)[0];
    const Settings& settings = instance.steps->settings();
    const double tokens = longest.request + settings.block_tokens + deployment.speculative_tokens;
    const sim::Bytes wanted(times * instance.steps->memory().shape.bytes(tokens));
    const sim::Bytes memory = roomy.platform().cluster().gpu(instance.first).memory;
    deployment.pools[index].memory_fraction = rules_of(deployment.engine).memory_budget == MemoryBudget::free
                                                  ? settings.memory_fraction * (wanted / instance.cache)
                                                  : settings.memory_fraction - (instance.cache - wanted) / memory;
  }
}

TEST_CASE("A prefix that the GPU has lost is fetched from the host at the rate of PCIe") {
  const ServingRig rig(R"("gpu": "l40s")", kSmallDense);
  const Requests requests = {.list = {{{}, 4097, 1, 0, 1}, {{}, 4097, 1, 1, 1}, {sim::seconds(1), 4097, 1, 0, 1}},
                             .concurrency = 1,
                             .blocks = {0, 1},
                             .block_tokens = 4096};
  Deployment deployment = read_deployment(testing::object(R"("engine": "sglang", "host_cache_gib": 1)"));
  tighten(rig, deployment, longest_of(requests), 1.00001);
  const Service service = rig.service(deployment, longest_of(requests));
  const RunRecord record = run_requests(service, requests);
  CHECK(record.cached_tokens == 4096);
  CHECK(record.fetched_tokens == near(4096, 0.001));
  const double fetching = record.requests[2].first_token.seconds() - 1 - prefill_seconds(service, 1, 4096);
  CHECK(4096 * kSmallTokenBytes / fetching == Approx(0.85 * 31.5e9).margin(0.15 * 31.5e9));
}

Deployment random_deployment(testing::Random& random, Engine engine, bool has_experts) {
  Deployment deployment = {.engine = engine,
                           .speculative_tokens = random.pick({0, 0, 3}),
                           .acceptance = random.real(0, 1),
                           .prefix_caching = random.chance(0.8),
                           .overlap_scheduling = random.chance(0.5),
                           .router = static_cast<Router>(random.integer(0, kRouterNames.size() - 1))};
  if (deployment.prefix_caching && random.chance(0.4)) deployment.host_cache = sim::mebibytes(random.real(0.1, 10));
  if (random.chance(0.6)) deployment.pools = {{.role = Role::prefill}, {.role = Role::decode}};
  for (Pool& pool : deployment.pools) {
    pool.layout = {.tp = random.pick({1, 1, 2}), .attention_dp = random.pick({1, 2}), .pp = random.pick({1, 1, 2})};
    if (has_experts && random.chance(0.7)) pool.layout.ep = pool.layout.stage_gpus();
    pool.replicas = pool.layout.gpus() <= 2 ? random.integer(1, 2) : 1;
    pool.max_batch = random.pick({1, 3, 64});
    pool.max_batch_tokens = random.pick({16, 64, 1024});
    pool.chunked_prefill = random.chance(0.7);
  }
  return deployment;
}

TEST_CASE("Every request ends, in order of its own events, under random deployments with little room") {
  cost_models::Profile profile = testing::hostless_profile();
  for (const char* name : {"serving.step_us", "serving.transfer_us", "serving.intake_us"})
    testing::set_all(profile, name, 100);
  // Instances span these small nodes, so that their steps and their transfers share NICs.
  const std::string machine = R"("gpu": "h100-sxm", "nodes": 8, "gpus_per_node": 2, "nic_gbps": 25)";
  const ServingRig dense(machine, kSmallDense, profile);
  const ServingRig experts(
      machine, std::string(kSmallExperts) + R"(, "mixers": "sliding attention", "sliding_window": 32)", profile);
  std::int64_t preemptions = 0;
  for (int seed = 0; seed < 90; ++seed) {
    CAPTURE(seed);
    testing::Random random(seed);
    const bool has_experts = random.chance(0.5);
    const ServingRig& rig = has_experts ? experts : dense;
    const Load load = {.input_tokens = 60,
                       .output_tokens = random.pick({1.0, 4.0, 60.0}),
                       .length_spread = 0.9,
                       .shared_prefix_tokens = random.pick({0, 40}),
                       .prefix_groups = 3,
                       .concurrency = random.pick({0, 5, 20}),
                       .requests_per_s = random.pick({300.0, 1e6}),
                       .requests = 24,
                       .seed = seed};
    const Requests requests = draw_requests(load);
    Deployment deployment = random_deployment(random, testing::kEngines[seed % 3], has_experts);
    constexpr Longest kLongest = {114, 228};
    tighten(rig, deployment, kLongest, random.real(1.01, 2));
    const RunRecord record = run_requests(rig.service(deployment, kLongest), requests);
    CHECK(std::ranges::all_of(record.requests, [](const RequestTimes& times) {
      return times.queued >= sim::Duration() && times.transfer >= sim::Duration() && times.sent < times.first_token &&
             times.first_token <= times.finished;
    }));
    for (const PoolActivity& pool : record.pools) {
      CHECK(pool.peak_cache_use < 1 + 1e-9);
      preemptions += pool.preemptions;
    }
  }
  CHECK(preemptions > 10);
}

TEST_CASE("The figures of a run follow from its requests' times") {
  const Requests requests = testing::requests_of({{10, 3}, {20, 1}, {30, 5}});
  const auto times = [](double sent, double first, double finished) {
    return RequestTimes{sim::seconds(sent), sim::seconds(first), sim::seconds(finished)};
  };
  const RunRecord record = {.requests = {times(0, 1, 3), times(0, 2, 2), times(2, 6, 8)}};
  const Outcome outcome = outcome_of(record, requests, {.ttft = sim::seconds(3), .tpot = sim::seconds(0.75)});
  CHECK(outcome.output_tokens_per_s == near(9.0 / 8));
  CHECK(outcome.ttft.p50 == sim::seconds(2));
  // Of 1, 2 and 4, it lies 0.8 of the way from the second to the third.
  CHECK(outcome.ttft.p90.seconds() == near(3.6));
  // An answer of one token has no TPOT. The others have 1 and 0.5.
  CHECK(outcome.tpot.value().mean == sim::seconds(0.75));
  CHECK(outcome.within_limits == near(1.0 / 3));

  const std::vector<QueueSample> halves = queue_over_time(record, 2);
  CHECK(halves[0].waiting == near((1 + 2 + 2) / 4.0));
  CHECK(halves[1].waiting == near(2 / 4.0));
  CHECK(halves[1].decoding == near(2 / 4.0));
}

}  // namespace
}  // namespace hopcast::serving
