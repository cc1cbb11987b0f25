#include "hopcast/sim/task_graph.hpp"

#include "tests/testing.hpp"

namespace hopcast::sim {
namespace {

using testing::contains;

struct Bench {
  Engine engine;
  TaskGraph graph{engine};
  StreamId a = graph.add_stream("rank 0");
  StreamId b = graph.add_stream("rank 1");

  TaskId queue(const std::string& name, double length, std::initializer_list<StreamId> streams) {
    const TaskId task = graph.add(graph.define({.name = name, .latency = seconds(length)}));
    for (const StreamId stream : streams) graph.enqueue(task, stream);
    return task;
  }
  void release(std::initializer_list<TaskId> tasks) {
    for (const TaskId task : tasks) graph.release(task);
  }
};

TEST_CASE_METHOD(Bench, "A task on two streams waits for both, and the critical path takes the later") {
  const TaskId quick = queue("quick", 1, {a});
  const TaskId slow = queue("slow", 3, {b});
  const TaskId joint = queue("joint", 2, {a, b});
  const TaskId after = queue("after", 1, {a});
  release({quick, slow, joint, after});
  const Timeline timeline = graph.run();
  CHECK(timeline.spans[joint].start == seconds(3));
  CHECK(timeline.end() == seconds(6));
  CHECK(critical_path(timeline) == std::vector{slow, joint, after});
}

TEST_CASE_METHOD(Bench, "A task waits for its last release time") {
  const TaskId task = graph.add(graph.define({.latency = seconds(1)}), 2);
  graph.release(task, seconds(4));
  graph.release(task, seconds(2));
  CHECK(graph.run().end() == seconds(5));
}

TEST_CASE_METHOD(Bench, "Tasks can be spawned while the graph runs") {
  const TaskId first = queue("first", 1, {a});
  graph.on_finish(first, [&] {
    const TaskId second = queue("second", 2, {b});
    graph.depend(second, first);
    graph.release(second);
  });
  graph.release(first);
  const Timeline timeline = graph.run();
  CHECK(timeline.end() == seconds(3));
  CHECK(critical_path(timeline).size() == 2);
}

TEST_CASE_METHOD(Bench, "A hold takes its part of a resource for as long as its task runs") {
  // A quarter of the SMs is held for 4 s, in which 3 s of work get done; the other 7 s follow.
  const ResourceId sms = engine.add_resource(100);
  const DemandId hold = engine.add_demand({.uses = {{sms, 25}}, .cap = 1, .priority = 1});
  graph.release(graph.add(graph.define({.latency = seconds(4), .hold = hold})));
  graph.release(graph.add(graph.define({.demand = engine.add_demand({.uses = {{sms, 100}}}), .amount = 10})));
  CHECK(graph.run().end() == seconds(11));
}

TEST_CASE_METHOD(Bench, "A long chain of empty tasks does not overflow the stack") {
  const WorkId nothing = graph.define({});
  graph.release(queue("gate", 1, {a}));
  for (int i = 0; i < 200'000; ++i) {
    const TaskId task = graph.add(nothing);
    graph.enqueue(task, a);
    graph.release(task);
  }
  CHECK(graph.run().end() == seconds(1));
}

TEST_CASE_METHOD(Bench, "A deadlock names the tasks and streams that wait on each other") {
  const TaskId x = queue("all-reduce", 1, {a});
  const TaskId y = queue("all-gather", 1, {b});
  graph.enqueue(y, a);
  graph.enqueue(x, b);
  release({x, y});
  CHECK_THROWS_WITH(graph.run(), contains("'all-reduce' on rank 0 and rank 1 waits for 'all-gather'") &&
                                     contains("'all-gather' on rank 0 and rank 1 waits for 'all-reduce'"));
}

TEST_CASE_METHOD(Bench, "A task that is never released is reported") {
  queue("receive", 1, {b});
  CHECK_THROWS_WITH(graph.run(), contains("'receive' on rank 1 waits for a party that never reaches it"));
}

}  // namespace
}  // namespace hopcast::sim
