#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/replay/task_factory.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using sim::Bytes;
using testing::contains;
using testing::near;
using testing::predicted;
using testing::scenario;
using traces::CollectiveOp;

// Leaves a pipeline with equal stages and free messages. Returns the time of one layer, forward and backward.
sim::Duration keep_only_layers(traces::Trace& trace, const Scenario& given) {
  const cost_models::KernelModel kernels(given.cluster.gpu(0), given.profile, trace.framework);
  sim::Duration layer;
  for (traces::Block& block : trace.blocks) {
    for (traces::Op& op : block.ops) {
      if (auto* send = std::get_if<traces::Send>(&op.action)) send->bytes = Bytes();
      auto* compute = std::get_if<traces::Compute>(&op.action);
      if (compute != nullptr && !op.name.starts_with("layer")) compute->kernels.clear();
      if (compute != nullptr) layer += compute_time(*compute, kernels);
    }
  }
  return layer;
}

TEST_CASE("With free communication a pipeline's bubble is (p-1)(F+B)/v") {
  for (const auto& [p, m, v, schedule] : {std::tuple(4, 8, 1, "1f1b"),
                                          {8, 3, 1, "1f1b"},
                                          {3, 7, 1, "1f1b"},
                                          {4, 6, 1, "gpipe"},
                                          {4, 8, 2, "interleaved"},
                                          {2, 2, 6, "interleaved"},
                                          {8, 24, 3, "interleaved"}}) {
    CAPTURE(p, m, v, schedule);
    const Scenario given =
        scenario(fmt::format(R"("gpu": "h100-sxm", "gpus_per_node": {})", p),
                 R"("layers": 24, "hidden": 2048, "ffn_hidden": 8192, "heads": 16, "vocab": 1000)",
                 fmt::format(R"("seq_len": 2048, "global_batch": {}, "pp": {}, "virtual_stages": {}, "schedule": "{}")",
                             m, p, v, schedule),
                 testing::ideal_profile());
    traces::Trace trace = generate_trace(given.model, given.job, p);
    const double stage = keep_only_layers(trace, given).seconds() * 24 / p;
    const Replay step = replay(trace, {given.cluster, given.profile});
    CHECK(step.split.bubble.seconds() == near((p - 1) * stage / v, 1e-6));
    CHECK(step.time.seconds() == near(m * stage + (p - 1) * stage / v, 1e-6));
  }
}

// Two ranks of a DGX H100 with ideal links, on which a 450 MB all-reduce takes 1 ms and 24 of the 132 SMs.
struct Pair {
  topology::Cluster cluster = testing::cluster(R"("gpu": "h100-sxm", "gpus_per_node": 2)");
  cost_models::Profile profile = testing::ideal_profile();
  traces::Op reduce = {"reduce", 1, traces::Collective{0, CollectiveOp::all_reduce, Bytes(450e6)}};
  traces::Op join = {"wait", 0, traces::Join{1}};

  Pair() {
    testing::set_all(profile, "kernel.fixed_us", 1);
    testing::set_all(profile, "host.launch_us", 0);
  }
  static traces::Op work(int us) { return {"work", 0, traces::Compute{{traces::MemoryBound{Bytes(), us}}, 1}}; }

  Replay run(const std::vector<traces::Op>& first, const std::vector<traces::Op>& second) const {
    const traces::Trace trace = {"generic",
                                 {"compute", "side"},
                                 {{"dp", traces::Axis::dp, 2, {0, 1}}, {"pp", traces::Axis::pp, 2, {0, 1}}},
                                 {{first}, {second}},
                                 {{"first", {{0}}}, {"second", {{1}}}},
                                 {0, 1}};
    return replay(trace, {cluster, profile});
  }
};

TEST_CASE_METHOD(Pair, "Communication beside compute is hidden but takes its SMs") {
  const Replay hidden = run({reduce, work(2000), join}, {reduce, work(2000), join});
  CHECK(hidden.time.microseconds() == near(2000 + 1000 * 24 / 132.0, 1e-6));
  CHECK(hidden.split.communication() == sim::Duration());

  const Replay exposed = run({reduce, work(108), join, work(50)}, {reduce, work(108), join, work(50)});
  CHECK(exposed.split.compute.microseconds() == near(132 + 50, 1e-6));
  CHECK(exposed.split.exposed[static_cast<int>(traces::Axis::dp)].microseconds() == near(1000 - 132, 1e-6));
}

TEST_CASE_METHOD(Pair, "Waiting for a late rank is bubble, not communication") {
  reduce.stream = 0;
  const Replay step = run({work(100), reduce}, {work(500), reduce});
  CHECK(step.time.microseconds() == near(1500, 1e-6));
  CHECK(step.split.bubble.microseconds() == near(400 / 2.0, 1e-6));
  CHECK(step.split.communication().microseconds() == near(1000, 1e-6));
  CHECK(step.critical_path.compute.microseconds() == near(500, 1e-6));
}

TEST_CASE_METHOD(Pair, "Short kernels wait for the host") {
  testing::set_all(profile, "host.launch_us", 10);
  const Replay step = run({work(4), work(4), work(4)}, {work(4), work(4), work(4)});
  CHECK(step.time.microseconds() == near(34));
  CHECK(step.split.host.microseconds() == near(22));
}

TEST_CASE_METHOD(Pair, "A trace that cannot finish names the ranks and what they wait for") {
  reduce.stream = 0;
  const traces::Op send = {"send", 0, traces::Send{1, Bytes(8)}};
  const traces::Op receive = {"receive", 0, traces::Receive{1}};
  CHECK_THROWS_WITH(run({reduce, send}, {receive, reduce}),
                    contains("'receive' on rank 1 (second, compute stream) waits for 'send' on rank 0"));
  CHECK_THROWS_WITH(run({reduce}, {work(1)}), contains("'reduce' on rank 0") && contains("never reaches it"));
  CHECK_THROWS_WITH(run({reduce}, {{"gather", 0, traces::Collective{0, CollectiveOp::all_gather, Bytes(8)}}}),
                    contains("rank 1 issues 'gather'"));
}

TEST_CASE("Each overlap hides the traffic that it is for") {
  const auto exposed = [](const std::string& keys, traces::Axis axis) {
    const Scenario given =
        scenario(R"("gpu": "h800-sxm", "nodes": 4, "nic_gbps": 200)", "llama-3.1-8b",
                 R"("seq_len": 8192, "global_batch": 16, "tp": 4, "pp": 2, "virtual_stages": 4, )" + keys);
    return predicted(given).step.split.exposed[static_cast<int>(axis)];
  };
  for (const auto& [key, axis] : {std::pair("overlap_gradients", traces::Axis::dp),
                                  {"overlap_tp", traces::Axis::tp},
                                  {"overlap_pp", traces::Axis::pp}}) {
    CAPTURE(key);
    CHECK(exposed(fmt::format(R"("{}": true)", key), axis) / exposed(fmt::format(R"("{}": false)", key), axis) < 0.7);
  }
}

TEST_CASE("Groups that share a narrow link slow each other") {
  const auto dp_busy = [](int tp, int gpus) {
    const Scenario given = scenario(
        fmt::format(R"("gpu": "a100-sxm-80gb", "nodes": 2, "gpus_per_node": {}, "nics_per_node": 1, "nic_gbps": 40)",
                    gpus),
        "llama-2-7b",
        fmt::format(R"("seq_len": 128, "global_batch": 2, "tp": {}, "zero": 0, "overlap_gradients": false)", tp),
        testing::ideal_profile());
    return predicted(given).step.traffic[static_cast<int>(traces::Axis::dp)].busy.seconds();
  };
  // All 6.74B fp32 gradients cross the one NIC, whether one group sends them or two send half each.
  CHECK(dp_busy(1, 1) == near(4 * 6.738e9 / 5e9, 0.01));
  CHECK(dp_busy(2, 2) == near(4 * 6.738e9 / 5e9, 0.01));
}

TEST_CASE("A regular cluster folds to one rank a stage, however large") {
  const Scenario given = scenario(R"("gpu": "h100-sxm", "nodes": 256)", "llama-3.1-8b",
                                  R"("seq_len": 1024, "global_batch": 256, "tp": 8, "pp": 4)");
  CHECK(predicted(given).step.simulated_ranks == 4);
}

}  // namespace
}  // namespace hopcast::planner
