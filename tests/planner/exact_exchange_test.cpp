// `--exact` sends a step's expert exchanges chunk by chunk.
#include "hopcast/cost_models/experts/stepwise_exchange.hpp"
#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

TEST_CASE("Chunks that pass two links take as long as a pipeline of them does") {
  const topology::Cluster cluster = testing::cluster(R"("gpu": "h100-sxm", "nodes": 2, "nic_gbps": 80)");
  const cost_models::Profile profile = testing::ideal_profile();
  const cost_models::Machine machine(cluster, profile);
  const auto over_port = [&](int nic, double bytes_on_wire) {
    return cost_models::ChunkStream{.loads = {{cluster.port_wire({}, nic, true), bytes_on_wire}},
                                    .bytes = 4e6,
                                    .chunks = 4,
                                    .latency = sim::microseconds(5)};
  };
  cost_models::ChunkedExchange exchange = {.before = sim::microseconds(7), .after = sim::microseconds(3)};
  const int first = exchange.add(over_port(0, 1));
  exchange.feed(first, exchange.add(over_port(1, 2)));
  sim::Engine engine;
  cost_models::ResourceMap resources(machine, engine);
  const cost_models::StepwiseExchange stepwise(exchange, {}, 2, engine, resources);
  sim::Duration end;
  stepwise.run([&] { end = engine.now(); });
  engine.run();
  // At 10 GB/s a chunk of 1 MB takes 100 us on the first link and 200 us on the second, which is then never idle.
  CHECK(end.microseconds() == testing::near(7 + 100 + 5 + 4 * 200 + 5 + 3, 1e-6));
  CHECK(stepwise.flow_count() == 8);
}

TEST_CASE("Each back end's exchanges are many flows under --exact, and take about as long as their steady flow") {
  for (const std::string_view backend : traces::kBackendNames) {
    for (const char* routing : {"balanced", "zipf"}) {
      CAPTURE(backend, routing);
      // Nothing but the exchanges communicates in this prefill.
      const Scenario given = testing::scenario(
          backend == "thunderep" ? R"("gpu": "rtx-4090")" : R"("gpu": "h800-sxm", "gpus_per_node": 2, "nodes": 2)",
          R"("layers": 1, "hidden": 4096, "heads": 32, "vocab": 1000, "experts": 16, "top_k": 4, "expert_ffn_hidden": 256)",
          fmt::format(R"("phase": "prefill", "seq_len": 4096, "global_batch": 4, "ep": 4, "moe_backend": "{}",
                         "routing": "{}")",
                      backend, routing));
      const cost_models::Platform platform(given.cluster, given.profile);
      const traces::Trace trace = generate_trace(given.model, given.job, 4);
      const auto run = [&](Fidelity fidelity, int& flows) {
        const Observer observer = {
            .rates = [&](sim::Duration, sim::FlowId, const sim::Demand&, double rate) { flows += rate == 0 ? 1 : 0; },
            .finished = [](const FinishedRun&) {}};
        return replay(trace, platform, fidelity, observer).traffic[static_cast<int>(traces::Axis::ep)].busy;
      };
      int steady_flows = 0;
      int exact_flows = 0;
      const sim::Duration steady = run(Fidelity::unfolded, steady_flows);
      const sim::Duration exact = run(Fidelity::exact, exact_flows);
      // Two phases, with at least three steps from each of four ranks.
      CHECK(exact_flows >= steady_flows - 2 + 2 * 3 * 4);
      CHECK(exact.seconds() == testing::near(steady.seconds(), 0.08));
    }
  }
}

}  // namespace
}  // namespace hopcast::planner
