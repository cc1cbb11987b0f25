#include "hopcast/traces/recorded/to_trace.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"
#include "hopcast/traces/recorded/rank_map.hpp"

namespace hopcast::traces {
namespace {

// The ranks that one tiling of such groups takes, if its members are evenly spaced.
std::int64_t span_of(const Group& group) {
  const auto [low, high] = std::ranges::minmax(group.ranks);
  const auto size = static_cast<std::int64_t>(group.ranks.size());
  return size == 1 ? 1 : size * ((high - low) / (size - 1));
}

class Translator {
 public:
  Translator(const Recording& recording, int ranks) : recording_(recording), rank_map_(recording, ranks) {
    // Every time of the host is recorded, so the framework's constants go unused.
    trace_.framework = "generic";
    trace_.program_of_rank = rank_map_.records();
    for (const RankRecord& rank : recording.ranks) {
      for (std::size_t stream = trace_.streams.size(); stream < rank.streams.size(); ++stream)
        trace_.streams.push_back(rank.streams[stream]);
    }
    trace_.streams.emplace_back("host");
    for (const RankRecord& rank : recording.ranks) {
      trace_.programs.push_back({fmt::format("as rank {} recorded", rank.rank)});
      if (rank_map_.copies(rank.rank) == 0) continue;
      recording.has_compute ? write_timed(rank) : write_calls(rank);
    }
  }

  Trace finish(std::vector<std::string>& warnings) {
    for (const auto& [cause, count] : kept_) {
      warnings.push_back(fmt::format("{} of the calls {}, since {}", count,
                                     recording_.has_compute ? "keep their recorded time" : "are left out", cause));
    }
    return std::move(trace_);
  }

 private:
  using Action = decltype(Op::action);

  std::optional<Action> keep(const std::string& cause) {
    ++kept_[cause];
    return std::nullopt;
  }

  std::optional<Action> collective(const Message& message) {
    const auto [known, is_new] = of_group_.try_emplace(message.group, -1);
    if (is_new) {
      if (std::optional<Communicator> communicator = rank_map_.communicator(recording_.groups[message.group])) {
        known->second = static_cast<int>(trace_.communicators.size());
        trace_.communicators.push_back(std::move(*communicator));
      }
    }
    if (known->second < 0) {
      const Group& group = recording_.groups[message.group];
      const auto ranks = static_cast<int>(rank_map_.records().size());
      const std::string cause =
          fmt::format("{} ranks cannot be divided into groups like '{}'", ranks, input::printable(group.name));
      if (ranks == recording_.world) return keep(cause);
      throw input::Error(recording_.source, fmt::format("{}; give --ranks, or a cluster, with a multiple of {}", cause,
                                                        group.ranks.empty() ? group.stride : span_of(group)));
    }
    const int size = trace_.communicators[known->second].group_size;
    // A group that has grown gathers the same buffer, in smaller parts.
    const int recorded_size = size_of(recording_.groups[message.group], recording_.world);
    const sim::Bytes bytes = *whole_size(message, recorded_size > 0 ? recorded_size : size);
    if (size == 1 || bytes.count() < 1) return Compute();
    return Collective{known->second, message.op, bytes};
  }

  std::optional<Action> predicted(Rank own, const Activity& activity) {
    const Message& message = recording_.messages[activity.agreed >= 0 ? activity.agreed : activity.message];
    if (message.role == Role::other) return keep("the trace does not say what they moved");
    if (message.role != Role::collective && (rank_map_.copies(own) != 1 || rank_map_.copies(message.peer) != 1))
      return keep("sends and receives need a record of every rank at either end");
    if (!message.bytes) return keep("the trace gives no size for them");
    // The matching has warned of the rest.
    if (activity.agreed < 0) return std::nullopt;
    if (message.role == Role::collective) return collective(message);
    const bool sends = message.role == Role::send;
    const std::vector<Rank> ends = {sends ? own : message.peer, sends ? message.peer : own};
    if (std::ranges::max(ends) >= static_cast<Rank>(rank_map_.records().size()))
      return keep("their peers are left out");
    const auto [known, is_new] =
        of_channel_.try_emplace({message.group, ends, message.tag}, trace_.communicators.size());
    if (is_new) trace_.communicators.push_back({fmt::format("rank {} to {}", ends[0], ends[1]), Axis::pp, 2, ends});
    if (!sends) return Receive{known->second};
    return Send{known->second, std::max(*message.bytes, sim::Bytes(1))};
  }

  void write(Block& block, Rank own, const Activity& activity, RecordedTimes times) {
    const std::string& name = recording_.names[activity.name];
    const std::optional<Action> action = activity.message < 0 ? std::nullopt : predicted(own, activity);
    if (activity.queued) times.pause = std::exchange(times.delay, {});
    if (!action) {
      std::tie(times.work, times.communicates, times.late) =
          std::tuple(activity.time, activity.message >= 0, activity.late);
      block.ops.push_back({name, activity.stream, Compute(), times});
      return;
    }
    block.ops.push_back({"launch", activity.stream, Compute(), times});
    block.ops.push_back({name, activity.stream, *action, RecordedTimes()});
  }

  void write_timed(const RankRecord& rank) {
    Block block;
    const auto is_message = [](const Activity& activity) { return activity.message >= 0; };
    block.ops.reserve(rank.activities.size() + std::ranges::count_if(rank.activities, is_message) + rank.waits.size() +
                      trace_.streams.size() + 1);
    std::vector<int> issued(trace_.streams.size());  // by stream
    std::vector<std::pair<int, int>> places;         // of each activity: its stream, and `issued` after it
    auto wait = rank.waits.begin();
    for (const Activity& activity : rank.activities) {
      const auto last_wait =
          std::find_if(wait, rank.waits.end(), [&](Wait each) { return each.waiter != places.size(); });
      int stream = activity.stream;
      if (stream == Activity::kHost) {
        // While the compute stream has nothing to run, what the host waits for is what compute waits for.
        const bool drains_compute = std::any_of(wait, last_wait, [&](Wait each) {
          return places[each.awaited] == std::pair(kComputeStream, issued[kComputeStream]);
        });
        stream = drains_compute ? kComputeStream : static_cast<int>(trace_.streams.size()) - 1;
      }
      for (; wait != last_wait; ++wait) {
        const auto [other, count] = places[wait->awaited];
        block.ops.push_back({"", stream, Join{other, issued[other] - count}});
      }
      const std::size_t before = block.ops.size();
      const RecordedTimes times = {activity.gap + (places.empty() ? rank.origin : sim::Duration()), activity.delay};
      if (activity.stream == Activity::kHost) {
        block.ops.push_back({recording_.names[activity.name], stream, Synchronize(), times});
      } else {
        write(block, rank.rank, activity, times);
      }
      places.emplace_back(stream, issued[stream] += static_cast<int>(block.ops.size() - before));
    }
    close(block, rank.tail);
  }

  // A log has no times, so its calls repeat exactly and can share blocks.
  void write_calls(const RankRecord& rank) {
    std::map<int, int> blocks;  // by message
    std::vector<Call>& calls = trace_.programs.back().calls;
    for (const Activity& activity : rank.activities) {
      auto known = blocks.find(activity.agreed);
      if (known == blocks.end()) {
        const std::optional<Action> action = predicted(rank.rank, activity);
        if (!action) continue;
        known = blocks.emplace(activity.agreed, trace_.blocks.size()).first;
        trace_.blocks.push_back({{{recording_.names[activity.name], kComputeStream, *action, RecordedTimes()}}});
      }
      if (calls.empty() || calls.back().block != known->second) calls.push_back({known->second, 0});
      ++calls.back().times;
    }
    Block last;
    close(last, {});
  }

  void close(Block& block, sim::Duration tail) {
    for (int stream = 1; stream < static_cast<int>(trace_.streams.size()); ++stream)
      block.ops.push_back({"", kComputeStream, Join{stream}});
    block.ops.push_back({"end", kComputeStream, Compute(), RecordedTimes{tail}});
    trace_.programs.back().calls.push_back({static_cast<int>(trace_.blocks.size())});
    trace_.blocks.push_back(std::move(block));
  }

  const Recording& recording_;
  const RankMap rank_map_;
  Trace trace_;
  std::map<int, int> of_group_;  // communicators; -1 if there can be none
  std::map<std::tuple<int, std::vector<Rank>, int>, int> of_channel_;
  std::map<std::string, int> kept_;  // by cause
};

}  // namespace

Trace to_trace(const Recording& recording, int ranks, std::vector<std::string>& warnings) {
  if (!recording.conflict.empty())
    throw input::Error(recording.source, recording.conflict + "; one rank's file can be replayed alone");
  return Translator(recording, ranks).finish(warnings);
}

}  // namespace hopcast::traces
