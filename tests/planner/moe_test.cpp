#include <fmt/core.h>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/planner/moe/summary.hpp"
#include "hopcast/planner/moe/tuning.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::planner {
namespace {

using testing::near;
using traces::kCombine;
using traces::kDispatch;

// Owns all that a layer refers to.
struct Bench {
  Bench(const std::string& machine, const std::string& members,
        cost_models::Profile constants = cost_models::Profile::defaults())
      : cluster(testing::cluster(machine)),
        profile(std::move(constants)),
        platform(cluster, profile),
        keys(testing::object(members)),
        layer(platform, read_layer_setup(keys, input::Object(), cluster, warnings)) {}

  LayerResult result() const { return layer.simulate(layer.setup().setting); }
  double us() const { return result().time.microseconds(); }
  double alone(traces::Phase phase) const { return layer.alone(layer.setup().setting, phase).time.microseconds(); }

  topology::Cluster cluster;
  cost_models::Profile profile;
  cost_models::Platform platform;
  input::Object keys;
  std::vector<std::string> warnings;
  MoeLayer layer;
};

constexpr const char* kBox = R"("gpu": "rtx-4090")";
constexpr const char* kH100 = R"("gpu": "h100-sxm")";
std::string mixtral(const std::string& more) {
  return R"("hidden": 4096, "experts": 8, "top_k": 2, "expert_ffn_hidden": 14336, )" + more;
}
std::string fine(const std::string& more) {
  return R"("hidden": 2048, "experts": 128, "top_k": 8, "expert_ffn_hidden": 768, )" + more;
}

sim::Bytes payload_on(const LayerResult& result, const std::string& kind) {
  return std::ranges::find(result.links, kind, &LinkClass::kind)->payload;
}

TEST_CASE("Over NCCL, a balanced dispatch takes as long as the collective") {
  for (const char* machine : {kBox, kH100, R"("gpu": "a100-sxm-80gb", "nodes": 2)"}) {
    const Bench bench(machine, fine(R"("tokens": 1024)"));
    cost_models::CollectiveBenchmark benchmark(bench.platform, traces::CollectiveOp::all_to_all);
    CHECK(bench.alone(kDispatch) == near(benchmark.run(sim::Bytes(1024 * 8 * 4096), {}).time.microseconds(), 0.01));
  }
}

TEST_CASE("Each back end moves the bytes that its design implies") {
  // One expert on each of 16 ranks in two nodes. Of a token's 2 picks one is on the other node, on average; there is
  // at least one there 1 - (8 x 7) / (16 x 15) of the time.
  const auto sent = [](const std::string& backend) {
    const Bench bench(R"("gpu": "h100-sxm", "nodes": 2)",
                      R"("hidden": 4096, "experts": 16, "top_k": 2, "tokens": 100, "backend": ")" + backend + "\"");
    // Out of one port and into another, in each phase.
    return payload_on(bench.result(), "NIC").count() / 4 / 100 / 8192;
  };
  CHECK(sent("all-to-all") == near(1));
  CHECK(sent("deepep-low-latency") == near(1, 0.01));
  CHECK(sent("aggregated") == near(1, 0.01));
  CHECK(sent("deepep") == near(1 - 56.0 / 240, 0.015));

  const LayerResult ring = Bench(kBox, mixtral(R"("backend": "all-gather")")).result();
  const LayerResult thunder = Bench(kBox, mixtral(R"("backend": "thunderep")")).result();
  CHECK(ring.phases[kDispatch].pcie_crossings == near(2 * 3));
  CHECK(thunder.phases[kDispatch].pcie_crossings == near(1 + 3));
  CHECK(thunder.phases[kCombine].pcie_crossings == near(2 * 3));
}

TEST_CASE("ThunderEP and NCCL reach the rates that ThunderEP's paper found") {
  // arXiv:2609.40093: one socket with DDR5-4800, and two GPUs on each host bridge.
  const auto gb_s = [](const char* gpu, int gpus, double shard, const char* backend, traces::Phase phase) {
    const std::string machine = fmt::format(
        R"("gpu": "{}", "gpus_per_node": {}, "cpu_sockets": 1, "gpus_per_bridge": 2, "host_bridge_gb_s": 71, "memory_channel_gb_s": 38.4)",
        gpu, gpus);
    const std::string keys = fmt::format(
        R"("hidden": 4096, "experts": 12, "top_k": 2, "tokens": {:.0f}, "backend": "{}")", shard / 8192, backend);
    return gpus * shard / Bench(machine, keys).alone(phase) / 1000;
  };
  struct Measured {
    const char* gpu;
    traces::Phase phase;
    double nccl_gb_s;
    double thunderep_gb_s;
  };
  for (const Measured& measured : {Measured{"rtx-4090", kDispatch, 20.8, 26.5},
                                   {"rtx-4090", kCombine, 21.3, 21.0},
                                   {"rtx-5090", kDispatch, 23.0, 35.3},
                                   {"rtx-5090", kCombine, 23.2, 24.5}}) {
    CAPTURE(measured.gpu, measured.phase);
    CHECK(gb_s(measured.gpu, 6, 1e9 / 6, "all-gather", measured.phase) == near(measured.nccl_gb_s, 0.1));
    CHECK(gb_s(measured.gpu, 6, 1e9 / 6, "thunderep", measured.phase) == near(measured.thunderep_gb_s, 0.2));
  }
  const auto gain = [&](int gpus) {
    return gb_s("rtx-5090", gpus, 8e6, "thunderep", kDispatch) / gb_s("rtx-5090", gpus, 8e6, "all-gather", kDispatch);
  };
  CHECK(gain(4) == near(1.26, 0.25));
  CHECK(gain(6) == near(1.58, 0.1));
}

TEST_CASE("Waves match the fused kernel of DeepSeek-V4") {
  // github.com/deepseek-ai/DeepGEMM/pull/316: hidden, expert width, experts, tokens, microseconds and speed-up.
  const std::vector<std::array<double, 6>> measured = {
      {4096, 2048, 256, 512, 146.5, 1.73},    {4096, 2048, 256, 8192, 1283.1, 1.56},
      {4096, 2048, 256, 32768, 4855.5, 1.62}, {7168, 3072, 384, 512, 369.6, 1.54},
      {7168, 3072, 384, 8192, 2818.5, 1.5},   {7168, 3072, 384, 32768, 10655.2, 1.54}};
  for (const auto& [hidden, width, experts, tokens, us, gain] : measured) {
    const Bench bench(
        R"("gpu": "b200")",
        fmt::format(
            R"("hidden": {}, "expert_ffn_hidden": {}, "experts": {}, "tokens": {}, "top_k": 6, "expert_weights": "fp4", "backend": "deepep")",
            hidden, width, experts, tokens));
    const double fused =
        bench.layer.simulate({bench.layer.setup().setting.exchange, Overlap::waves}).time.microseconds();
    CHECK(fused == near(us, 0.2));
    CHECK(bench.us() / fused == near(gain, 0.2));
  }
}

TEST_CASE("The best threshold lies between the extremes, and rises with the cost of a copy") {
  const auto best_of = [](double factor, int tokens) {
    cost_models::Profile profile = cost_models::Profile::defaults();
    for (const char* name : {"copy.issue_us", "copy.setup_us", "copy.read_setup_us", "copy.staging_us", "copy.wait_us"})
      testing::set_all(profile, name, profile.get(name) * factor);
    const Bench bench(
        kBox,
        mixtral(fmt::format(
            R"("backend": "aggregated", "overlap": "none", "concurrency": 4, "adaptive": false, "phase_lock": false, "aggregate_us": 0, "tokens": {})",
            tokens)),
        profile);
    std::vector<double> times;
    for (const Trial& trial : tune(bench.layer, {bench.keys}).curve) times.push_back(trial.result.time.microseconds());
    return times;
  };
  const std::vector<double> usual = best_of(1, 2048);
  const auto best = std::ranges::min_element(usual);
  CHECK(usual.front() > 2 * *best);
  CHECK(usual.back() > 1.01 * *best);
  const std::vector<double> costly = best_of(16, 2048);
  CHECK(std::ranges::min_element(costly) - costly.begin() > best - usual.begin());
  const std::vector<double> decode = best_of(1, 4);
  CHECK(decode.front() < 1.1 * std::ranges::min(decode));
}

TEST_CASE("A buffer leaves at its size or its waiting time, whichever comes first") {
  // Each of 3 peers gets 1024 x 1/4 tokens.
  const auto flushes = [](const std::string& rule, traces::Phase phase) {
    double count = 0;
    const LayerResult result =
        Bench(kBox, R"("hidden": 4096, "experts": 4, "top_k": 1, "tokens": 1024, )" + rule).result();
    for (const auto& [size, each] : result.phases[phase].messages) count += each;
    return count / 3;
  };
  CHECK(flushes(R"("aggregate_tokens": 1)", kDispatch) == near(256));
  CHECK(flushes(R"("aggregate_bytes": "512KiB")", kCombine) == near(4));
  CHECK(flushes(R"("aggregate_tokens": 100, "aggregate_us": 1000)", kDispatch) == near(3));
  CHECK(flushes(R"("aggregate_tokens": 100, "aggregate_us": 1)", kDispatch) > 10);
  CHECK(flushes(R"("aggregate_tokens": 100, "combine_aggregate_tokens": 16)", kCombine) == near(16));
}

TEST_CASE("One copy at a time takes the sum of its parts") {
  const Bench bench(
      R"("gpu": "h100-sxm", "gpus_per_node": 2)",
      R"("hidden": 4096, "experts": 2, "top_k": 1, "tokens": 200, "aggregate_tokens": 1, "concurrency": 1)",
      testing::ideal_profile());
  const double each = bench.profile.get("copy.issue_us") + bench.profile.get("experts.route_us") +
                      bench.profile.get("copy.setup_us") + 8192 / 390e3 + bench.profile.get("copy.wait_us");
  CHECK(bench.alone(kCombine) == near(100 * each, 1e-3));
}

TEST_CASE("Very many copies, as steady flows, agree with every copy simulated") {
  for (const char* machine : {kBox, kH100}) {
    for (const char* rule : {R"("aggregate_tokens": 1)", R"("aggregate_tokens": 2, "concurrency": 32)"}) {
      CAPTURE(machine, rule);
      const std::string keys = fine(std::string(machine == kBox ? R"("tokens": 1024, )" : R"("tokens": 128, )") + rule);
      const LayerResult steady = Bench(machine, keys).result();
      REQUIRE(!steady.by_copies);
      CHECK(steady.time.microseconds() == near(Bench(machine, keys + R"(, "exact": true)").us(), 0.05));
    }
  }
}

TEST_CASE("Each knob of the aggregated back end does its work") {
  const auto us = [](const char* machine, const std::string& keys) {
    return Bench(machine, fine(R"("tokens": 512, )" + keys)).us();
  };
  CHECK(us(kH100, R"("path": "auto")") == us(kH100, R"("path": "p2p")"));
  CHECK(us(kH100, R"("path": "host-bounce")") > 2 * us(kH100, R"("path": "p2p")"));
  CHECK(us(kBox, R"("path": "auto")") == us(kBox, R"("path": "host-bounce")"));
  CHECK_THROWS_WITH(us(kBox, R"("path": "p2p")"), testing::contains("it needs P2P"));
  CHECK(us(kBox, R"("concurrency": 4)") < 0.9 * us(kBox, R"("concurrency": 1)"));
  CHECK(us(kBox, R"("concurrency": 4, "dispatch_dtype": "fp8")") < 0.9 * us(kBox, R"("concurrency": 4)"));
  CHECK(us(kH100, R"("aggregate_tokens": 4, "route_cache": 0.9)") < 0.95 * us(kH100, R"("aggregate_tokens": 4)"));

  // With the lock, the first wave's results wait for the last wave's tokens.
  const auto p99 = [](const char* lock) {
    return Bench(kBox, fine(std::string(R"("waves": 4, "phase_lock": )") + lock)).result().phases;
  };
  CHECK(p99("true")[kDispatch].latency.p99 < p99("false")[kDispatch].latency.p99);

  const auto largest = [](const char* adaptive) {
    return Bench(kBox, mixtral(std::string(R"("hot_share": 0.7, "aggregate_tokens": 64, "adaptive": )") + adaptive))
        .result()
        .phases[kCombine]
        .messages.rbegin()
        ->first;
  };
  CHECK(largest("false") == sim::kibibytes(512));
  CHECK(largest("true") > sim::kibibytes(640));
}

TEST_CASE("Overlap hides communication at large batches, and costs at small ones") {
  const auto result = [](int tokens, const char* overlap) {
    return Bench(kBox, mixtral(fmt::format(R"("shared_experts": 1, "tokens": {}, {})", tokens, overlap))).result();
  };
  const LayerResult plain = result(4096, R"("overlap": "none")");
  const Bench bench(kBox, mixtral(R"("tokens": 4096)"));
  CHECK(plain.exposed().microseconds() == near(bench.alone(kDispatch) + bench.alone(kCombine), 0.01));
  for (const char* overlap : {R"("overlap": "early")", R"("overlap": "two-batch")", R"("waves": 4)"}) {
    CHECK(result(4096, overlap).exposed() < plain.exposed() * 0.6);
    CHECK(result(4096, overlap).time < plain.time);
  }
  // Each half reads all the weights.
  CHECK(result(8, R"("overlap": "two-batch")").time > result(8, R"("overlap": "none")").time * 1.3);
}

TEST_CASE("Skew, few SMs and neighbours on the same links all slow the exchange") {
  const auto dispatch = [](const std::string& machine, const std::string& keys) {
    return Bench(machine, fine(keys)).alone(kDispatch);
  };
  // The hot rank receives four times its even share, beside fewer acks.
  CHECK(dispatch(kH100, R"("tokens": 65536, "hot_share": 0.5)") ==
        near(4 * dispatch(kH100, R"("tokens": 65536)"), 0.06));
  CHECK(dispatch(kH100, R"("sms": 4)") > 3 * dispatch(kH100, R"("sms": 24)"));
  const std::string starved = R"("gpu": "rtx-4090", "cpu_sockets": 1, "memory_channels": 1, "gpus_per_node": )";
  // Channels that wait for host memory would leave gaps for the neighbours to use.
  cost_models::Profile no_waits = cost_models::Profile::defaults();
  for (const char* name : {"nccl.host_wait_share", "nccl.send_"}) testing::set_all(no_waits, name, 0);
  const auto pairs_on = [&](const char* gpus) {
    return Bench(starved + gpus, fine(R"("ep": 2)"), no_waits).alone(kDispatch);
  };
  CHECK(pairs_on("4") == near(2 * pairs_on("2"), 0.03));
}

TEST_CASE("Quantiles of latency are those of the tokens") {
  CHECK(quantile({{0, 1e-3, 100}}, 0.99).microseconds() == near(990, 1e-5));
  CHECK(quantile({{1e-3, 1e-3, 3}, {2e-3, 4e-3, 1}}, 0.5).microseconds() == near(1000, 1e-5));
  CHECK(quantile({{1e-3, 1e-3, 3}, {2e-3, 4e-3, 1}}, 0.875).microseconds() == near(3000, 1e-5));
}

TEST_CASE("Tuning holds what is given, and a latency limit at a price") {
  const Bench bench(kBox, fine(R"("tokens": 512, "backend": "aggregated", "concurrency": 2)"));
  const Tuning free = tune(bench.layer, {bench.keys});
  CHECK(free.back_ends.size() == 1);
  CHECK(free.best().setting.exchange.concurrency == 2);
  CHECK(free.ladder.back().trial.result.time == free.best().time);
  REQUIRE(!free.sweeps.empty());
  for (const Sweep& sweep : free.sweeps) {
    for (const Trial& trial : sweep.trials) CHECK(trial.result.time * 1.01 >= free.best().time);
  }
  const Bench open(kH100, fine(R"("tokens": 1024)"));
  const LayerResult fastest = tune(open.layer, {open.keys}).best();
  const TuningOptions limited = {open.keys, fastest.latency.p99 * 0.9};
  const LayerResult prompt = tune(open.layer, limited).best();
  CHECK(meets(prompt, limited));
  CHECK(prompt.time > fastest.time);
}

}  // namespace
}  // namespace hopcast::planner
