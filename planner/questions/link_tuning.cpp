#include "hopcast/planner/questions/link_tuning.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>

namespace hopcast::planner {
namespace {

using cost_models::Algorithm;
using cost_models::BenchmarkPoint;
using cost_models::CopyRequest;
using cost_models::PathChoice;

template <class T>
std::vector<T> unless_held(const input::Object& held, std::string_view key, T given, const std::vector<T>& free) {
  return held.has(key) ? std::vector{given} : free;
}

// From the plainest.
std::vector<CopyRequest> copy_variants(const CopyRequest& given, const input::Object& held) {
  constexpr double kMostChunks = 4096;
  std::vector<sim::Bytes> chunks;
  for (sim::Bytes chunk = sim::kibibytes(16); chunk < given.size; chunk = chunk * 2) {
    if (given.size / chunk <= kMostChunks) chunks.push_back(chunk);
  }
  chunks.emplace_back();
  std::ranges::reverse(chunks);
  const std::vector paths = given.from && given.to
                                ? std::vector{PathChoice::automatic, PathChoice::host_bounce, PathChoice::pxn}
                                : std::vector{PathChoice::automatic};
  std::vector<CopyRequest> variants;
  CopyRequest copy = given;
  for (const PathChoice path : unless_held(held, "path", given.path, paths)) {
    for (const auto engine :
         unless_held(held, "engine", given.engine, {cost_models::Mover::copy_engine, cost_models::Mover::kernel})) {
      for (const sim::Bytes chunk : unless_held(held, "chunk", given.chunk, chunks)) {
        for (const int streams : unless_held(held, "streams", given.streams, {1, 2, 4, 8})) {
          std::tie(copy.path, copy.engine, copy.chunk, copy.streams) = std::tie(path, engine, chunk, streams);
          if (streams == 1 || held.has("streams") || (chunk > sim::Bytes() && chunk * streams <= copy.size))
            variants.push_back(copy);
        }
      }
    }
  }
  return variants;
}

}  // namespace

CopyTuning tune_copy(const cost_models::Machine& machine, const CopyRequest& given, const input::Object& held) {
  CopyTuning tuning = {{{given, simulate_copy(machine, given)}}};
  const std::vector<CopyRequest> variants = copy_variants(given, held);
  for (std::size_t index = 1; index < variants.size(); ++index) {
    const CopyRequest& copy = variants[index];
    try {
      // A path that is forced may be the one that `auto` takes anyway.
      if (copy.path != given.path && route_copy(machine, copy).name == tuning.trials[0].result.route.name) continue;
      tuning.trials.push_back({copy, simulate_copy(machine, copy)});
    } catch (const input::Error&) {
      // The machine has no such path.
    }
  }
  const auto time_of = [](const CopyTrial& trial) { return trial.result.time; };
  const sim::Duration least = time_of(*std::ranges::min_element(tuning.trials, {}, time_of));
  while (time_of(tuning.trials[tuning.best]) > least * 1.01) ++tuning.best;
  return tuning;
}

std::vector<TunedSize> tune_collective(const cost_models::Platform& platform, traces::CollectiveOp op,
                                       const std::vector<sim::Bytes>& sizes,
                                       const cost_models::BenchmarkOptions& held) {
  cost_models::CollectiveBenchmark benchmark(platform, op);
  if (held.algorithm) benchmark.run(sizes[0], held);  // to refuse one that cannot run
  // The largest message takes all the channels that there are.
  std::map<Algorithm, int> most_channels;
  for (const BenchmarkPoint& point : benchmark.run_all(sim::gibibytes(64), {}))
    most_channels[point.choice.algorithm] = point.choice.channels;
  const cost_models::Tuner& tuner = benchmark.tuner();
  const auto may_choose = [&](const cost_models::Choice& choice, sim::Bytes size) {
    const int most = std::min(most_channels[choice.algorithm], tuner.most_channels(op, choice.protocol, size));
    return held.algorithm.value_or(choice.algorithm) == choice.algorithm &&
           tuner.allows(op, choice.algorithm, choice.protocol) && choice.channels <= most;
  };
  const std::vector<std::optional<int>> counts =
      held.channels ? std::vector{held.channels}
                    : std::vector<std::optional<int>>{std::nullopt, 1, 2, 4, 8, 12, 16, 24, 32};
  std::vector<TunedSize> tuned;
  for (const sim::Bytes size : sizes) {
    const BenchmarkPoint usual = benchmark.run(size, {.launch = held.launch});
    std::optional<BenchmarkPoint> best;
    for (const std::optional<int> channels : counts) {
      for (BenchmarkPoint& point :
           benchmark.run_all(size, {.protocol = held.protocol, .channels = channels, .launch = held.launch})) {
        if (may_choose(point.choice, size) && (!best || point.time < best->time * 0.99)) best = std::move(point);
      }
    }
    tuned.push_back({usual, best && best->time < usual.time ? *best : usual});
  }
  return tuned;
}

std::string plugin_rows(traces::CollectiveOp op, const std::vector<TunedSize>& sizes,
                        const cost_models::CommunicatorLayout& comm) {
  std::string op_name(name_of(op));
  std::erase(op_name, '_');
  const auto size_at = [&](std::size_t index) { return sizes[index].best.size.count(); };
  const auto lower_edge = [&](std::size_t index) {
    const double halfway = index > 0 ? (size_at(index - 1) + size_at(index)) / 2 : size_at(index) * 0.75;
    return std::llround(halfway);
  };
  const auto upper_edge = [&](std::size_t index) {
    const double farthest = size_at(index) * 1.5;
    const double halfway = index + 1 < sizes.size() ? (size_at(index) + size_at(index + 1)) / 2 : farthest;
    return std::llround(std::min(halfway, farthest));
  };
  const auto continues_row = [&](std::size_t index) {
    return index < sizes.size() && sizes[index].overrules() &&
           sizes[index].best.choice == sizes[index - 1].best.choice && upper_edge(index - 1) == lower_edge(index);
  };
  std::string rows;
  for (std::size_t first = 0; first < sizes.size(); ++first) {
    if (!sizes[first].overrules()) continue;
    std::size_t last = first;
    while (continues_row(last + 1)) ++last;
    const cost_models::Choice& choice = sizes[first].best.choice;
    // NCCL counts an NVLink domain as one node, however many hosts it has.
    rows += fmt::format("{},{},{},{},{},{},{},{}\n", op_name, lower_edge(first) + 1, upper_edge(last),
                        traits_of(choice.algorithm).nccl_name, name_of(choice.protocol), choice.channels,
                        comm.domains.size(), comm.size);
    first = last;
  }
  return rows;
}

}  // namespace hopcast::planner
