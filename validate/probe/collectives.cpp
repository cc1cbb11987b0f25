// As nccl-tests times them: the mean of calls issued back to back.
#include <cstdlib>

#include "ranks.hpp"

namespace hopcast::probe {
namespace {

void sweep_collective(Session& session, const Communicator& world, const std::string& op, const Json& keys) {
  const Options& options = session.options();
  verify_collective(op, world);
  const Buffer from = device_buffer(options.largest);
  const Buffer to = device_buffer(options.largest);
  const Buffer scratch = device_buffer(sizeof(float));
  const Stream stream = make_stream();
  for (const std::size_t size : sizes_from(4096, 4, options)) {
    const std::size_t bytes = size / (16UL * world.size) * 16 * world.size;
    if (bytes == 0) continue;
    const int calls = size < (4 << 20) ? 20 : 2;
    std::vector<double> times;
    for (int repeat = 0; repeat <= (options.repeats + 1) / 2; ++repeat, session.mark_progress()) {
      const double time = microseconds_of([&] {
        for (int call = 0; call < calls; ++call) start_collective(op, world, from.get(), to.get(), bytes, stream);
        await(stream);
      });
      times.push_back(largest_over(world, time / calls, scratch, stream));
    }
    Json point = {{"op", op}, {"size", bytes}, {"launch", options.processes > 1 ? "process" : "thread"}};
    point.update(keys);
    if (world.rank == 0) session.add("collectives", point, summary_of({times.begin() + 1, times.end()}));
    // A slow fabric has shown its bandwidth by now.
    if (times.back() > 1e5) break;
  }
}

}  // namespace

void measure_collectives(Session& session) {
  const int ranks = session.options().processes > 1 ? session.options().processes : session.devices();
  session.series("collectives as NCCL chooses", [&] {
    if (ranks == 1) throw Unsupported("there is one GPU");
    on_each_rank(session, ranks, [&](const Communicator& world) {
      for (const char* op : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"})
        sweep_collective(session, world, op, Json::object());
    });
  });
  for (const std::string algorithm : {"ring", "tree"}) {
    session.series("all-reduce by " + algorithm, [&] {
      if (ranks == 1) throw Unsupported("there is one GPU");
      if (std::getenv("NCCL_ALGO") != nullptr) throw Unsupported("NCCL_ALGO is set");
      // NCCL reads this as each communicator is made.
      setenv("NCCL_ALGO", algorithm.c_str(), 1);
      on_each_rank(session, ranks, [&](const Communicator& world) {
        sweep_collective(session, world, "all_reduce", {{"algorithm", algorithm}});
      });
      unsetenv("NCCL_ALGO");
    });
  }
}

}  // namespace hopcast::probe
