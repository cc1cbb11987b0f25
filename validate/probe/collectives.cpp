// As nccl-tests times them: by the host's clock, the mean of 20 calls issued back to back.
#include <cstdlib>
#include <numeric>
#include <optional>

#include "ranks.hpp"
#include "rotating_buffer.hpp"

namespace hopcast::probe {
namespace {

class CollectiveBench {
 public:
  CollectiveBench(Session& session, Rank& rank)
      : session_(session), rank_(rank), inputs_(session.options().largest), outputs_(session.options().largest) {}

  void sweep(const std::string& op, const Json& keys) {
    // A slow fabric has shown its bandwidth by then.
    constexpr double kLongestCallUs = 5e4;
    const Options& options = session_.options();
    const Communicator& world = rank_.world();
    rank_.verify(op, world);
    for (const std::size_t size : sizes_from(4096, 4, options)) {
      const std::size_t bytes = aligned_bytes(size, world.size);
      if (bytes > size) continue;
      const Json timing = time_calls(op, bytes);
      Json point = {{"op", op}, {"size", bytes}, {"launch", options.processes > 1 ? "process" : "thread"}};
      point.update(keys);
      if (world.rank == 0) session_.add("collectives", point, timing);
      if (timing["time_us"] > kLongestCallUs) break;
    }
  }

 private:
  // Every rank has the slowest one's times, so all stop together.
  Json time_calls(const std::string& op, std::size_t bytes) {
    constexpr int kWarmUpCalls = 2;
    constexpr int kCalls = 20;
    constexpr double kEnoughUs = 1e6;
    slowest_mean(op, bytes, kWarmUpCalls);
    std::vector<double> times;
    while (std::ssize(times) < session_.options().repeats &&
           kCalls * std::reduce(times.begin(), times.end()) < kEnoughUs)
      times.push_back(slowest_mean(op, bytes, kCalls));
    return summary_of(times);
  }

  double slowest_mean(const std::string& op, std::size_t bytes, int calls) {
    const double time = microseconds_of([&] {
      for (int call = 0; call < calls; ++call)
        start_collective(op, rank_.world(), inputs_.next(bytes), outputs_.next(bytes), bytes, stream_);
      await(stream_);
    });
    session_.mark_progress();
    return rank_.largest(time / calls);
  }

  Session& session_;
  Rank& rank_;
  Stream stream_ = make_stream();
  RotatingBuffer inputs_;
  RotatingBuffer outputs_;
};

void sweep_collectives(Session& session, Ranks& ranks, const std::vector<std::string>& ops, const Json& keys) {
  if (ranks.count() == 1) throw Unsupported("there is one GPU");
  ranks.run(ranks.count(), [&](Rank& rank) {
    std::optional<CollectiveBench> bench;
    rank.set_up([&] { bench.emplace(session, rank); });
    for (const std::string& op : ops) bench->sweep(op, keys);
  });
}

}  // namespace

void measure_collectives(Session& session, Ranks& ranks) {
  session.series("collectives as NCCL chooses", [&] {
    sweep_collectives(session, ranks, {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"},
                      Json::object());
  });
  for (const std::string algorithm : {"ring", "tree"}) {
    session.series("all-reduce by " + algorithm, [&] {
      if (std::getenv("NCCL_ALGO") != nullptr) throw Unsupported("NCCL_ALGO is set");
      // NCCL reads this as each communicator is made.
      setenv("NCCL_ALGO", algorithm.c_str(), 1);
      const std::shared_ptr<void> at_end(nullptr, [](void*) { unsetenv("NCCL_ALGO"); });
      sweep_collectives(session, ranks, {"all_reduce"}, {{"algorithm", algorithm}});
    });
  }
}

}  // namespace hopcast::probe
