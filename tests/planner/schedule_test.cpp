#include "hopcast/traces/job/schedule.hpp"

#include <algorithm>

#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::near;

// One layer to a stage of the formulas, with free messages and nothing but layers to compute. Times are in us.
double free_bubble(const std::string& schedule, int p, int m, int forward, int inputs, int weights) {
  const int devices = schedule == "dualpipev" ? p / 2 : p;
  cost_models::Profile profile = testing::ideal_profile();
  testing::set_all(profile, "kernel.fixed_us", 1);
  const Scenario given = testing::scenario(
      fmt::format(R"("gpu": "h100-sxm", "gpus_per_node": {})", devices),
      fmt::format(R"("layers": {}, "hidden": 64, "ffn_hidden": 64, "heads": 1, "vocab": 128)", p),
      fmt::format(R"("seq_len": 8, "global_batch": {}, "pp": {}, "schedule": "{}")", m, devices, schedule), profile);
  traces::Trace trace = generate_trace(given.model, given.job, devices);
  const std::map<std::string, int> times = {{"layer forward", forward},
                                            {"layer backward", inputs + weights},
                                            {"layer input gradients", inputs},
                                            {"layer weight gradients", weights}};
  for (traces::Block& block : trace.blocks) {
    for (traces::Op& op : block.ops) {
      if (auto* send = std::get_if<traces::Send>(&op.action)) send->bytes = {};
      if (auto* collective = std::get_if<traces::Collective>(&op.action)) collective->bytes = {};
      if (auto* compute = std::get_if<traces::Compute>(&op.action))
        compute->kernels = {traces::MemoryBound{{}, times.contains(op.name) ? times.at(op.name) : 0}};
    }
  }
  return replay(trace, {given.cluster, given.profile}).time.microseconds() -
         1.0 * m * p / devices * (forward + inputs + weights);
}

TEST_CASE("With free communication every schedule has the bubble of its formula") {
  for (const auto& [p, m] : {std::pair(4, 8), {8, 20}, {6, 24}}) {
    for (const auto& [f, i, w] : {std::tuple(100, 100, 100), {100, 120, 80}, {100, 150, 50}, {100, 100, 60}}) {
      CAPTURE(p, m, f, i, w);
      const int b = i + w;
      const auto is = [](double bubble) { return Approx(bubble).margin(0.01); };
      CHECK(free_bubble("1f1b", p, m, f, i, w) == is((p - 1) * (f + b)));
      CHECK(free_bubble("zb1p", p, m, f, i, w) == is((p - 1) * (f + b - 2 * w)));
      CHECK(free_bubble("zb2p", p, m, f, i, w) == is((p - 1) * (f + b - 3 * w)));
      // With nothing to overlap, a pair takes F + B. The published formula is exact if input gradients take F. If
      // they take longer, the published order beats it, by no more than the difference for each pair of stages.
      const double formula = (p / 2.0 - 1) * (f + b + b - 3 * w);
      for (const char* schedule : {"dualpipe", "dualpipev"}) {
        CHECK(free_bubble(schedule, p, m, f, i, w) <= formula + 0.01);
        CHECK(free_bubble(schedule, p, m, f, i, w) >= formula - (p / 2.0 - 1) * (i - f) - 0.01);
      }
    }
  }
}

TEST_CASE("Every schedule holds the activations and weights of its formula") {
  const auto fullest = [](const std::string& schedule, int devices) {
    const Scenario given = testing::scenario(
        fmt::format(R"("gpu": "h100-sxm", "gpus_per_node": {})", devices),
        R"("layers": 800, "hidden": 1024, "ffn_hidden": 4096, "heads": 8, "vocab": 128)",
        fmt::format(R"("seq_len": 1024, "global_batch": 32, "pp": {}, "schedule": "{}")", devices, schedule));
    return std::ranges::max(estimate_memory(given.model, given.job, given.profile, given.cluster).stages, {},
                            &StageMemory::activations);
  };
  const StageMemory plain = fullest("1f1b", 8);
  for (const auto& [schedule, devices, held, copies] : {std::tuple("gpipe", 8, 32, 1),
                                                        {"zb1p", 8, 8, 1},
                                                        {"zb2p", 8, 15, 1},
                                                        {"dualpipe", 8, 9, 2},
                                                        {"dualpipev", 4, 9, 2}}) {
    CAPTURE(schedule);
    CHECK(fullest(schedule, devices).activations / plain.activations * 8 == near(held, 1e-3));
    CHECK(fullest(schedule, devices).weights / plain.weights == near(copies, 1e-3));
  }
}

TEST_CASE("Every schedule runs each pass once, and after those that it needs") {
  std::vector<std::string> variants = {R"("virtual_stages": 3, "ep": 2, "overlap_ep": true)"};
  for (const std::string_view name : traces::kScheduleNames)
    variants.push_back(fmt::format(R"("schedule": "{}")", name));
  for (const std::string& keys : variants) {
    CAPTURE(keys);
    const traces::Job job = traces::read_job(testing::object(R"("seq_len": 1, "global_batch": 1, "pp": 6, )" + keys));
    for (int stage = 0; stage < job.stages(); ++stage) {
      std::map<std::pair<int, int>, std::string> seen;
      for (const traces::Pass& pass : passes_of(job, 18, stage))
        seen[{pass.chunk, pass.micro_batch}] += "FBIW"[static_cast<int>(pass.kind)];
      CHECK(static_cast<int>(seen.size()) == 18 * job.chunks());
      for (const auto& [which, kinds] : seen) CHECK((kinds == "FB" || kinds == "FIW"));
    }
  }
}

}  // namespace
}  // namespace hopcast::planner
