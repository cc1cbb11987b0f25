// Work that joins a running simulation, against hand-worked times and against a replay of the same trace.
#include "hopcast/planner/replay/session.hpp"

#include "hopcast/traces/lowering/generator.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using testing::near;

// Each rank runs the same operations on one stream.
traces::Trace trace_of(int ranks, std::vector<traces::Op> ops) {
  traces::Trace trace = {.framework = "megatron-core",
                         .streams = {"compute"},
                         .blocks = {{std::move(ops)}},
                         .programs = {{"all", {{0}}}},
                         .program_of_rank = std::vector<int>(ranks)};
  if (ranks == 2) trace.communicators = {{"pair", traces::Axis::dp, 2, {0, 1}}};
  return trace;
}

// With ideal links, an all-reduce of 450 MB between two GPUs of a DGX H100 fills their NVLinks for 1 ms.
struct IdealBoard {
  topology::Cluster cluster = testing::cluster(R"("gpu": "h100-sxm", "gpus_per_node": 4)");
  cost_models::Profile profile = testing::ideal_profile();
  cost_models::Platform platform{cluster, profile};
  Session session{platform};
  traces::Trace reduce =
      trace_of(2, {{"reduce", 0, traces::Collective{0, traces::CollectiveOp::all_reduce, sim::Bytes(450e6)}}});
  std::vector<double> ends_ms;

  sim::Callback note_end() {
    return [this] { ends_ms.push_back(1000 * session.now().seconds()); };
  }
};

TEST_CASE("Work that joins a running session shares the links that it crosses, and no others") {
  // Half of the first is done at 0.5 ms. Both then get half of GPU 1's links until 1.5 ms, and the second ends alone.
  for (const auto& [gpus, first_ms, second_ms] :
       {std::tuple(std::vector{1, 2}, 1.5, 2.0), {std::vector{2, 3}, 1.0, 1.5}}) {
    IdealBoard board;
    board.session.submit(board.session.load(board.reduce, {0, 1}), board.note_end());
    board.session.at(sim::microseconds(500), [&, later = gpus] {
      board.session.submit(board.session.load(board.reduce, later), board.note_end());
    });
    board.session.run();
    REQUIRE(board.ends_ms.size() == 2);
    CHECK(board.ends_ms[0] == near(first_ms, 1e-3));
    CHECK(board.ends_ms[1] == near(second_ms, 1e-3));
    CHECK(board.session.link_loads()[0].carried.count() == near(gpus[0] == 1 ? 900e6 : 450e6, 1e-6));
  }
}

TEST_CASE("Submissions of one trace run in turn, and a callback may add another") {
  IdealBoard board;
  const Session::TraceId reduce = board.session.load(board.reduce, {1, 3});
  board.session.submit(reduce, [&] { board.session.submit(reduce, board.note_end()); });
  board.session.submit(reduce, board.note_end());
  board.session.run();
  REQUIRE(board.ends_ms.size() == 2);
  CHECK(board.ends_ms[0] == near(2, 1e-3));
  CHECK(board.ends_ms[1] == near(3, 1e-3));
  CHECK_THROWS_AS(board.session.submit(reduce), std::logic_error);
  CHECK_THROWS_AS(board.session.at({}, board.note_end()), std::logic_error);
  CHECK_THROWS_AS(board.session.run(), std::logic_error);
}

TEST_CASE("Two traces on one GPU share its SMs") {
  const traces::Trace kernel = trace_of(1, {{"copy", 0, traces::Compute{{traces::MemoryBound{sim::Bytes(1e9)}}}}});
  const auto end_with = [&](traces::Rank other_gpu) {
    IdealBoard board;
    board.session.submit(board.session.load(kernel, {2}), board.note_end());
    board.session.submit(board.session.load(kernel, {other_gpu}));
    board.session.run();
    return board.ends_ms.at(0);
  };
  CHECK(end_with(2) == near(2 * end_with(3), 1e-6));
}

TEST_CASE("A step takes as long in a session as in a replay, whenever it starts") {
  const Scenario job = testing::scenario(
      R"("gpu": "h100-sxm", "gpus_per_node": 4, "nodes": 2)",
      R"("layers": 4, "hidden": 1024, "heads": 8, "vocab": 8000, "experts": 8, "top_k": 2, "expert_ffn_hidden": 1024)",
      R"("seq_len": 1024, "global_batch": 8, "tp": 2, "pp": 2, "ep": 2)");
  const traces::Trace trace = generate_trace(job.model, job.job, 8, {4});
  const sim::Duration step = replay(trace, {job.cluster, job.profile}, Fidelity::unfolded).time;

  const topology::Cluster larger = with_node_count(job.cluster, 4);
  const cost_models::Platform platform(larger, job.profile);
  Session session(platform);
  const Session::TraceId loaded = session.load(trace, {4, 5, 6, 7, 12, 13, 14, 15});
  session.at(sim::seconds(1), [&] {
    session.submit(loaded);
    session.submit(loaded);
  });
  session.run();
  CHECK((session.now() - sim::seconds(1)).seconds() == near(2 * step.seconds(), 1e-6));
}

TEST_CASE("A session refuses GPUs that do not suit the trace, and names a deadlock") {
  IdealBoard board;
  for (const std::vector<traces::Rank>& gpus : {std::vector{0}, {1, 1}, {1, 0}, {-1, 0}, {3, 4}})
    CHECK_THROWS_AS(board.session.load(board.reduce, gpus), std::invalid_argument);
  board.session.submit(board.session.load(trace_of(2, {{"listen", 0, traces::Receive{0}}}), {0, 2}));
  CHECK_THROWS_WITH(board.session.run(), testing::contains("'listen' on rank 2"));
}

}  // namespace
}  // namespace hopcast::planner
