// What a GPU holds and what a step costs, against sums by hand, and the shortcuts against the exact prices.
#include <numbers>

#include <fmt/core.h>

#include "hopcast/serving/steps/busiest_experts.hpp"
#include "tests/serving/rig.hpp"

namespace hopcast::serving {
namespace {

using testing::contains;
using testing::kSmallDense;
using testing::kSmallExperts;
using testing::near;
using testing::ServingRig;
using testing::step_of;

GpuMemory memory_of(const ServingRig& rig, const std::string& deployment) {
  return rig.service(deployment).instances(0)[0].steps->memory();
}

TEST_CASE("Grouped heads are split between ranks until each has one, and are then duplicated") {
  const ServingRig rig(R"("gpu": "h100-sxm")", "qwen3-30b-a3b");
  // 48 layers of a key and a value, each of 4 heads x 128 x 2 bytes.
  constexpr double kWhole = 48 * 2 * 4 * 128 * 2;
  CHECK(memory_of(rig, "").shape.per_token == near(kWhole));
  CHECK(memory_of(rig, R"("tp": 4)").shape.per_token == near(kWhole / 4));
  CHECK(memory_of(rig, R"("tp": 8)").shape.per_token == near(kWhole / 4));
  CHECK(memory_of(rig, R"("kv_dtype": "fp8")").shape.per_token == near(kWhole / 2));
  const GpuMemory staged = memory_of(rig, R"("pp": 2)");
  CHECK(staged.shape.per_token == near(kWhole / 2));
  CHECK(staged.whole_shape.per_token == near(kWhole));
}

TEST_CASE("Every rank holds the whole of a latent cache") {
  const ServingRig rig(R"("gpu": "h100-sxm")", "deepseek-v2-lite");
  for (const char* layout : {R"("tp": 1)", R"("tp": 8)"})
    CHECK(memory_of(rig, layout).shape.per_token == near(27 * (512 + 64) * 2));
}

TEST_CASE("Windows and recurrences stop growing with the context") {
  const std::string machine = R"("gpu": "h200-sxm")";
  // Half of the 36 layers keep 128 tokens.
  const CacheShape windowed = memory_of(ServingRig(machine, "gpt-oss-120b"), "").shape;
  CHECK(windowed.bytes(100) == near(36 * 100 * 2 * 8 * 64 * 2, 1e-6));
  CHECK(windowed.bytes(1000) == near(18 * (1000 + 128) * 2 * 8 * 64 * 2, 1e-6));

  const ServingRig hybrid(machine, std::string(kSmallDense) + R"(, "mixers": "delta*3 attention", "linear_heads": 16,
                                                    "linear_value_dim": 128)");
  const CacheShape shape = memory_of(hybrid, "").shape;
  CHECK(shape.per_token == near(testing::kSmallTokenBytes / 4));
  // Three layers have a matrix for each head, in 16 or 32 bits, and a little for their convolutions.
  CHECK(shape.state > 3 * 16 * 128 * 128 * 2);
  CHECK(shape.state < 3 * 16 * 128 * 128 * 4.5);
}

TEST_CASE("Presets with windows, latents and compressed attention are served") {
  for (const char* model : {"gpt2", "gpt-oss-120b", "deepseek-v2-lite", "deepseek-v4-flash"}) {
    INFO(model);
    const ServingRig rig(R"("gpu": "h200-sxm")", model);
    const Service service = rig.service(R"("tp": 2)");
    const Outcome outcome = simulate(
        service, testing::load_of(R"("input_tokens": 500, "output_tokens": 4, "concurrency": 2, "requests": 2)"));
    const double together = step_of(service, {2, 2 * 502}).seconds();
    CHECK(outcome.tpot.value().mean.seconds() == near(together, 0.01));
    CHECK(step_of(service, {64, 64 * 30000}).parts[kAttentionPart] >
          step_of(service, {64, 64 * 500}).parts[kAttentionPart]);
  }
}

TEST_CASE("Weights take their format's bytes, and the cache takes what the engine's fraction leaves") {
  const ServingRig rig(R"("gpu": "h100-sxm")", "llama-3.1-8b");
  constexpr double kAttention = 32.0 * 4096 * (4096 + 1024 + 1024 + 4096);
  constexpr double kMlps = 32.0 * 3 * 4096 * 14336;
  constexpr double kEnds = 2.0 * 128256 * 4096;
  const auto weights = [&](const std::string& keys) { return memory_of(rig, keys).weights.count(); };
  // The norms are a ten-thousandth at most.
  CHECK(weights("") == near(2 * (kAttention + kMlps + kEnds), 1e-4));
  CHECK(weights(R"("tp": 4)") == near(2 * (kAttention + kMlps + kEnds) / 4, 1e-3));
  CHECK(weights(R"("pp": 2)") == near(kAttention + kMlps + kEnds, 1e-4));
  CHECK(weights(R"("weights": "fp8")") == near(kAttention + kMlps + 2 * kEnds, 1e-4));
  CHECK(weights(R"("weights": "int4", "attention_weights": "bf16")") ==
        near(2 * (kAttention + kEnds) + kMlps * (4 + 20.0 / 128) / 8, 1e-4));

  const sim::Bytes whole = testing::preset("dgx-h100").gpu(0).memory;
  const auto half = [&](const char* engine) {
    return memory_of(rig, fmt::format(R"("engine": "{}", "memory_fraction": 0.5)", engine));
  };
  const GpuMemory vllm = half("vllm");
  CHECK((vllm.weights + vllm.buffers + vllm.cache) / whole == near(0.5));
  CHECK((vllm.weights + half("sglang").cache) / whole == near(0.5));
  const GpuMemory trtllm = half("trtllm");
  CHECK(trtllm.cache / (whole - trtllm.weights - trtllm.buffers) == near(0.5));
}

TEST_CASE("Experts are shared out by EP or by TP, and attention DP repeats the rest") {
  const ServingRig rig(R"("gpu": "h100-sxm")", kSmallExperts);
  constexpr double kExperts = 2.0 * 4 * 32 * 3 * 2048 * 1024;
  const double rest = memory_of(rig, "").weights.count() - kExperts;
  for (const char* keys : {R"("ep": 1)", R"("ep": 2)", R"("ep": 4)", R"("ep": 4, "moe_backend": "deepep")"})
    CHECK(memory_of(rig, std::string(R"("attention_dp": 4, )") + keys).weights.count() == near(rest + kExperts / 4));
}

TEST_CASE("Narrow weights speed up decoding on every GPU, and prefill only where it computes in them") {
  const std::string wide = R"("layers": 2, "hidden": 8192, "ffn_hidden": 28672, "heads": 64, "vocab": 1024)";
  const std::map<std::string, std::set<std::string_view>> narrow_cores = {{"a100-sxm-80gb", {}},
                                                                          {"rtx-4090", {"fp8"}},
                                                                          {"h100-sxm", {"fp8"}},
                                                                          {"mi300x", {"fp8"}},
                                                                          {"b200", {"fp8", "fp4"}}};
  for (const auto& [gpu, cores] : narrow_cores) {
    const ServingRig rig(fmt::format(R"("gpu": "{}")", gpu), wide);
    const Service plain = rig.service("");
    for (const std::string_view format : {"fp8", "fp4", "int4"}) {
      CAPTURE(gpu, format);
      const Service narrow = rig.service(fmt::format(R"("weights": "{}")", format));
      const auto ratio = [&](const RankWork& work) {
        return step_of(narrow, work).parts[kDensePart] / step_of(plain, work).parts[kDensePart];
      };
      CHECK(ratio({1, 100}) < 0.9);
      CHECK(ratio({1, 100}) > (format == "fp8" ? 0.45 : 0.22));
      CHECK((ratio({.chunks = {{4096, 0}}}) < 0.95) == cores.contains(format));
    }
  }
}

TEST_CASE("The engines' own all-reduce needs NVLink, or else a pair of GPUs with P2P") {
  // Only NCCL has this fixed time, so it shows who made each of a step's eight all-reduces.
  cost_models::Profile slow_nccl = testing::hostless_profile();
  testing::set_all(slow_nccl, "nccl.base", 1000);
  const auto uses_nccl = [&](const ServingRig& rig, const char* engine, int tp) {
    const Service service = rig.service(fmt::format(R"("engine": "{}", "tp": {})", engine, tp));
    return step_of(service, {1, 100}).parts[kCommunicationPart] > 8 * 500e-6;
  };
  const ServingRig nvlink(R"("gpu": "h100-sxm", "nodes": 2)", kSmallDense, slow_nccl);
  const ServingRig pcie(R"("gpu": "l40s", "p2p": true)", kSmallDense, slow_nccl);
  CHECK(!uses_nccl(nvlink, "vllm", 8));
  CHECK(uses_nccl(nvlink, "vllm", 16));
  CHECK(!uses_nccl(pcie, "vllm", 2));
  CHECK(uses_nccl(pcie, "vllm", 4));
  CHECK(uses_nccl(pcie, "trtllm", 2));
  CHECK(uses_nccl(ServingRig(R"("gpu": "rtx-4090")", kSmallDense, slow_nccl), "vllm", 2));
}

TEST_CASE("A prompt's all-reduces over PCIe take no less than their bytes over the line rate") {
  const ServingRig rig(R"("gpu": "rtx-4090")", kSmallDense);
  const double seconds = step_of(rig.service(R"("tp": 4)"), {.chunks = {{2048, 0}}}).parts[kCommunicationPart];
  // There are two in each of four layers, and a ring sends 2 x 3/4 of the activations from each rank.
  const double least = 8 * 1.5 * 2048 * 2048 * 2 / 31.5e9;
  CHECK(seconds > least);
  CHECK(seconds < 5 * least);
}

TEST_CASE("Every back end carries a step's tokens to their experts and back") {
  const ServingRig nodes(R"("gpu": "h100-sxm", "nodes": 2, "gpus_per_node": 4, "nic_gbps": 100)", kSmallExperts);
  const ServingRig cards(R"("gpu": "rtx-4090", "gpus_per_node": 8)", kSmallExperts);
  const auto keys = [](std::string_view backend) {
    return fmt::format(R"("attention_dp": 8, "ep": 8, "moe_backend": "{}")", backend);
  };
  for (const std::string_view backend : traces::kBackendNames) {
    INFO(backend);
    const bool is_for_cards = backend == "thunderep";
    const Service service = (is_for_cards ? cards : nodes).service(keys(backend));
    CHECK(service.warnings().empty());
    const auto seconds = [&](double tokens) {
      return step_of(service, {.chunks = {{tokens, 0}}}).parts[kCommunicationPart];
    };
    // In four layers a token goes out and back at least 0.9 times, since it seldom has all its experts at home.
    const double least = 4 * 2 * 0.9 * 2048 * 2048 * 2 / (is_for_cards ? 31.5e9 : 12.5e9);
    CHECK(seconds(2048) > least);
    CHECK(seconds(2048) < (is_for_cards ? 40 : 10) * least);
    CHECK(seconds(16) < seconds(2048) / 4);
  }
  CHECK_THROWS_WITH(cards.service(keys("deepep")), contains("test.json: moe_backend"));
  CHECK_THAT(nodes.service(R"("tp": 2, "moe_backend": "deepep")").warnings().at(0), contains("has no effect"));
}

TEST_CASE("Attention-DP ranks step together, so one rank's prompt holds up the decodes of all") {
  const ServingRig rig(R"("gpu": "h100-sxm")", kSmallDense);
  const Service service = rig.service(R"("attention_dp": 2)");
  const RankWork prompt = {.chunks = {{4000, 0}}};
  const std::array<RankWork, 2> ranks = {RankWork{1, 100}, prompt};
  CHECK(service.instances(0)[0].steps->time(ranks).seconds() == near(step_of(service, prompt).seconds()));
}

TEST_CASE("A deployment that cannot run is refused at its key") {
  const ServingRig rig(R"("gpu": "rtx-4090")", "llama-3.1-70b");
  CHECK_THROWS_WITH(rig.service(R"("tp": 3)"), contains("test.json: tp"));
  CHECK_THROWS_WITH(rig.service(R"("tp": 2, "ep": 2)"), contains("test.json: ep"));
  CHECK_THROWS_WITH(rig.service(R"("tp": 2, "replicas": 3)"), contains("test.json: replicas"));
  CHECK_THROWS_WITH(rig.service(R"("prefill": {}, "decode": {"tp": 3})"), contains("decode.tp"));
  CHECK_THROWS_WITH(rig.service(R"("prefill": {"tp": 2}, "decode": {"first_gpu": 1})"), contains("decode.first_gpu"));
  CHECK_THROWS_AS(rig.service(R"("tp": 4)"), DoesNotFit);
  CHECK_THROWS_WITH(rig.service(R"("tp": 4, "weights": "int4", "memory_fraction": 0.3)"), contains("memory_fraction"));
  CHECK_NOTHROW(rig.service(R"("tp": 4, "weights": "int4")"));
}

TEST_CASE("A default share of memory that leaves no cache is raised, and one that was given is not") {
  const ServingRig rig(R"("gpu": "h100-sxm")", "llama-3.1-70b");
  const Service raised = rig.service(R"("engine": "sglang", "weights": "fp8")");
  CHECK(raised.instances(0)[0].steps->settings().memory_fraction == 0.95);
  CHECK_THAT(raised.warnings().at(0), contains("so 0.95 is taken"));
  CHECK_THROWS_AS(rig.service(R"("engine": "sglang", "weights": "fp8", "memory_fraction": 0.83)"), DoesNotFit);
  CHECK(rig.service(R"("engine": "sglang", "weights": "fp8", "tp": 2)").warnings().empty());
}

RankWork random_work(testing::Random& random) {
  const auto size = [&](double most) { return std::floor(std::pow(most, random.real(0, 1))); };
  RankWork work = {.decodes = random.chance(0.8) ? static_cast<int>(size(300)) : 0};
  work.context = work.decodes * size(20000);
  while (work.is_empty() || random.chance(0.3)) work.chunks.push_back({size(4000), size(20000) - 1});
  return work;
}

// A kernel's time jumps where it takes one more tile, and there a line between two sizes is off by up to the jump.
TEST_CASE("Interpolated steps are within 1% of exact ones on average, and 95 in 100 are within 4%") {
  const std::vector<std::array<std::string, 3>> cases = {
      {R"("gpu": "h100-sxm")", kSmallDense, R"("tp": 2, "speculative_tokens": 2, "acceptance": 0.5)"},
      {R"("gpu": "rtx-4090")", "llama-3.1-8b", R"("tp": 2, "pp": 2, "weights": "int4")"},
      {R"("gpu": "b200")", "deepseek-v2-lite", R"("attention_dp": 4, "ep": 4, "moe_backend": "deepep")"}};
  testing::Random random(3);
  for (const auto& [machine, model, deployment] : cases) {
    INFO(deployment);
    const ServingRig rig(machine, model);
    const Service quick = rig.service(deployment);
    const Service exact = rig.service(deployment, true);
    std::vector<double> errors(100);
    for (double& error : errors) {
      const RankWork work = random_work(random);
      error = std::abs(step_of(quick, work).seconds() / step_of(exact, work).seconds() - 1);
    }
    std::ranges::sort(errors);
    CHECK(std::reduce(errors.begin(), errors.end()) / errors.size() < 0.01);
    CHECK(errors[94] < 0.04);
    CHECK(errors.back() < 0.3);
  }
}

TEST_CASE("Instances share their prices only where they lie alike") {
  // Pairs lie within a node or across two, behind one switch or two, on other GPUs, and across sites or leaves.
  const std::vector<std::pair<std::string, int>> cases = {
      {R"("gpu": "l40s", "nodes": 4, "gpus_per_node": 3, "cpu_sockets": 1, "nics_per_node": 1)", 6},
      {R"("gpu": "h100-sxm", "nodes": 4, "gpus_per_node": 1, "slow_gpus": {"gpu2": 0.5})", 2},
      {R"("fabric": "fat-tree", "node_types": [{"gpu": "h100-sxm", "nodes": 2, "gpus_per_node": 2},
                                               {"gpu": "a100-sxm-80gb", "nodes": 1, "gpus_per_node": 2}])",
       3},
      {R"("gpu": "h100-sxm", "nodes": 6, "gpus_per_node": 1, "nodes_per_site": 3, "site_gbps": 10,
          "site_round_trip_ms": 2, "fabric": "fat-tree")",
       3},
      {R"("gpu": "h100-sxm", "nodes": 6, "gpus_per_node": 1, "nodes_per_leaf": 3, "oversubscription": 6,
          "fabric": "fat-tree")",
       3}};
  // These sizes are points of the grids, so only the sharing can make a difference.
  const std::array<RankWork, 1> work = {RankWork{.chunks = {{1024, 0}}}};
  int shared = 0;
  for (const auto& [machine, replicas] : cases) {
    const ServingRig rig(machine, kSmallDense);
    const std::string deployment = fmt::format(R"("tp": 2, "replicas": {})", replicas);
    const Service quick = rig.service(deployment);
    const Service exact = rig.service(deployment, true);
    for (int index = 0; index < replicas; ++index) {
      CAPTURE(machine, index);
      const PlacedInstance& instance = quick.instances(0)[index];
      CHECK(instance.steps->time(work).seconds() == near(exact.instances(0)[index].steps->time(work).seconds(), 1e-3));
      shared += instance.steps.use_count() > 1 ? 1 : 0;
    }
  }
  CHECK(shared >= 8);
}

TEST_CASE("A run on the shortcuts gives the exact run's figures to 2%") {
  const ServingRig rig(R"("gpu": "h100-sxm")", kSmallExperts);
  const std::string deployment = R"("tp": 2, "ep": 2, "replicas": 2, "max_batch_tokens": 1000)";
  const Load load = testing::load_of(R"(
      "input_tokens": 700, "output_tokens": 12, "length_spread": 0.8, "concurrency": 40, "requests": 40)");
  const Outcome quick = simulate(rig.service(deployment), load);
  const Outcome exact = simulate(rig.service(deployment, true), load);
  CHECK(quick.output_tokens_per_s == near(exact.output_tokens_per_s, 0.02));
  CHECK(quick.ttft.mean / exact.ttft.mean == near(1, 0.02));
  CHECK(quick.tpot.value().mean / exact.tpot.value().mean == near(1, 0.02));
}

// The means over many steps of the most active experts, and the most rows, that any rank has. Each token picks
// different experts, by their popularity.
std::pair<double, double> drawn_busiest(const traces::Experts& experts, int ep, int tokens, double spread) {
  constexpr int kDraws = 300;
  testing::Random random(4);
  std::pair<double, double> means;
  for (int draw = 0; draw < kDraws; ++draw) {
    std::vector<double> bounds(experts.count);
    double sum = 0;
    for (double& bound : bounds) {
      // By Box and Muller's transform.
      const double radius = std::sqrt(-2 * std::log(1 - random.real(0, 1)));
      bound = sum += std::exp(spread * radius * std::cos(random.real(0, 2 * std::numbers::pi)));
    }
    std::vector<int> last_token(experts.count, -1);
    std::vector<int> active(ep);
    std::vector<int> rows(ep);
    for (int pick = 0; pick < tokens * experts.top_k;) {
      const auto expert = std::upper_bound(bounds.begin(), bounds.end() - 1, random.real(0, sum)) - bounds.begin();
      if (last_token[expert] == pick / experts.top_k) continue;
      if (last_token[expert] < 0) ++active[expert % ep];
      ++rows[expert % ep];
      last_token[expert] = pick++ / experts.top_k;
    }
    means.first += 1.0 * std::ranges::max(active) / kDraws;
    means.second += 1.0 * std::ranges::max(rows) / kDraws;
  }
  return means;
}

// With under one row for each rank the normal approximation is short, by a fifth for one token on 32 ranks.
TEST_CASE("The busiest rank's experts are those of random routing, to a tenth") {
  for (const auto& [count, top_k, ep] : {std::tuple(8, 2, 4), {64, 4, 1}, {64, 4, 8}}) {
    for (const int tokens : {1, 8, 40}) {
      CAPTURE(count, ep, tokens);
      const traces::Experts experts = {.count = count, .top_k = top_k};
      const auto [active, rows] = drawn_busiest(experts, ep, tokens, 0);
      const traces::ExpertLoad even = busiest_experts(experts, ep, tokens, {});
      CHECK(even.active == near(active, 0.1));
      CHECK(even.rows == near(rows, 0.1));
      CHECK(busiest_experts(experts, ep, tokens, {.popularity = 0.8}).active ==
            near(drawn_busiest(experts, ep, tokens, 0.8).first, 0.1));
    }
  }
}

}  // namespace
}  // namespace hopcast::serving
