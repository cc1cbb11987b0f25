#include "hopcast/planner/search/bound.hpp"

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <utility>

#include "hopcast/planner/replay/task_factory.hpp"

namespace hopcast::planner {
namespace {

using traces::kComputeStream;
using traces::Rank;

// All times in this file are in seconds.

// This covers the engine's rounding to picoseconds.
constexpr double kRounding = 1 - 1e-6;

struct TimedOp {
  const traces::Op* op = nullptr;
  double time = 0;
  double sm_share = 0;  // that communication takes, or that compute leaves
  double host_lead = 0;
  double host_time = 0;
};

struct Clocks {
  std::vector<double> streams;
  double host = 0;
  std::vector<std::vector<double>> ends{streams.size()};  // of each side stream's operations
  std::optional<double> began;                            // when the compute stream's first operation started

  // For anything but a receive.
  void advance(const TimedOp& timed) {
    double& stream = streams[timed.op->stream];
    if (const auto* join = std::get_if<traces::Join>(&timed.op->action)) {
      const bool lags = join->lag > 0;
      const std::vector<double>& earlier = ends[join->stream];
      if (!lags || std::ssize(earlier) > join->lag)
        stream = std::max(stream, lags ? earlier.end()[-1 - join->lag] : streams[join->stream]);
      return;
    }
    stream = std::max(stream, host + timed.host_lead);
    if (timed.op->stream == kComputeStream && !began) began = stream;
    stream += timed.time;
    if (timed.op->stream != kComputeStream) ends[timed.op->stream].push_back(stream);
    if (std::holds_alternative<traces::Synchronize>(timed.op->action)) host = stream;
    host += timed.host_time;
  }
};

// A block that neither waits for other ranks nor leaves work running.
struct Closed {
  double span = 0;       // with the host far ahead
  double idle_span = 0;  // with the GPU idle when the host begins
  double host_time = 0;
  // Where the host waits for the GPU within it: when the host ends, after the GPU begins.
  std::optional<double> host_span;
};

struct TimedBlock {
  std::vector<TimedOp> ops;
  std::optional<Closed> closed;
};

// With the host far ahead, and compute slowed by the SMs that the block's own communication holds.
double crowded_span(const std::vector<TimedOp>& ops, std::size_t streams) {
  Clocks clocks = {std::vector<double>(streams), -sim::kUnlimited};
  double held_from = 0;
  double held_until = 0;
  double held = 0;
  for (TimedOp timed : ops) {
    const double start = clocks.streams[timed.op->stream];
    if (timed.op->stream != kComputeStream && timed.sm_share > 0) {
      // One that follows the last without a gap carries its hold on.
      const bool follows = start == held_until && timed.sm_share >= held;
      held_from = follows ? held_from : start;
      held = follows && held > 0 ? held : timed.sm_share;
      held_until = start + timed.time;
    } else if (std::holds_alternative<traces::Compute>(timed.op->action) && timed.sm_share == 0 && start >= held_from &&
               start < held_until) {
      timed.time = std::min(timed.time / (1 - held), timed.time + held * (held_until - start));
    }
    clocks.advance(timed);
  }
  return clocks.streams[kComputeStream];
}

std::optional<Closed> close(const std::vector<TimedOp>& ops, std::size_t streams) {
  std::vector<bool> forked(streams);
  Clocks idle = {std::vector<double>(streams)};
  Clocks ahead = {std::vector<double>(streams), -sim::kUnlimited};
  for (const TimedOp& timed : ops) {
    const auto& action = timed.op->action;
    const auto* join = std::get_if<traces::Join>(&action);
    if (std::holds_alternative<traces::Send>(action) || std::holds_alternative<traces::Receive>(action))
      return std::nullopt;
    if (timed.op->stream != kComputeStream) {
      if (join == nullptr ? !forked[timed.op->stream] : join->stream != kComputeStream) return std::nullopt;
      forked[timed.op->stream] = true;
    } else if (join != nullptr) {
      if (!forked[join->stream]) return std::nullopt;
      forked[join->stream] = join->lag > 0;
    }
    idle.advance(timed);
    ahead.advance(timed);
  }
  if (std::ranges::count(forked, true) > 0) return std::nullopt;
  if (ahead.host > -sim::kUnlimited)
    return Closed{ahead.streams[kComputeStream], idle.streams[kComputeStream], idle.host, ahead.host};
  return Closed{crowded_span(ops, streams), idle.streams[kComputeStream], idle.host};
}

void repeat(const Closed& block, int times, Clocks& clocks) {
  double& compute = clocks.streams[kComputeStream];
  if (!block.host_span) {
    const double by_host = clocks.host + block.idle_span + (times - 1) * std::max(block.host_time, block.span);
    compute = std::max(compute + times * block.span, by_host);
    clocks.host += times * block.host_time;
    return;
  }
  for (int time = 0; time < times; ++time) {
    const double began = std::exchange(compute, std::max(compute + block.span, clocks.host + block.idle_span));
    clocks.host = std::max(began + *block.host_span, clocks.host + block.host_time);
  }
}

// By program, the rank that is as far into it as `anchor` is into its own. They make up the anchor's pipeline.
std::vector<Rank> ranks_beside(const traces::Trace& trace, Rank anchor) {
  const std::vector<int>& programs = trace.program_of_rank;
  const auto place = std::count(programs.begin(), programs.begin() + anchor, programs[anchor]);
  std::vector<Rank> ranks(trace.programs.size(), -1);
  std::vector<int> seen(trace.programs.size());
  for (Rank rank = 0; rank < std::ssize(programs); ++rank) {
    if (seen[programs[rank]]++ <= place) ranks[programs[rank]] = rank;
  }
  return ranks;
}

struct WalkOptions {
  bool with_host = true;
  Rank anchor = 0;   // whose pipeline is followed
  double speed = 1;  // of every GPU, beside its own flaws
};

class Walk {
 public:
  Walk(const traces::Trace& trace, PriceBook& book, const cost_models::Profile& compute, const WalkOptions& options)
      : trace_(trace),
        compute_(compute),
        platform_(book.platform()),
        book_(book),
        speed_(options.speed),
        host_(options.with_host ? host_costs(compute, trace) : cost_models::HostCosts()),
        messages_(trace.communicators.size()),
        is_fed_(trace.communicators.size()),
        walker_of_(trace.programs.size(), -1) {
    for (const Rank rank : ranks_beside(trace, options.anchor)) {
      if (rank < 0) continue;
      walker_of_[trace.program_of_rank[rank]] = static_cast<int>(walkers_.size());
      walkers_.push_back(
          {rank, {std::vector<double>(trace.streams.size())}, std::vector<TimedBlock>(trace.blocks.size())});
    }
  }

  // A trace that deadlocks stops early, which is still a bound.
  double run() {
    for (bool moved = true; moved;) {
      moved = false;
      for (Walker& walker : walkers_) moved |= advance(walker);
      for (auto walker = walkers_.rbegin(); walker != walkers_.rend(); ++walker) moved |= advance(*walker);
    }
    // A staggered step is timed from a stream's first operation, and no other stage holds up that of the first stage.
    const Clocks& first = walkers_[0].clocks;
    if (trace_.staggered) return first.streams[kComputeStream] - first.began.value_or(0);
    double end = 0;
    for (const Walker& walker : walkers_) end = std::max(end, std::ranges::max(walker.clocks.streams));
    return end;
  }

  // Of the first walker alone, which must receive nothing.
  std::vector<BlockBound> each_block() {
    std::vector<BlockBound> bounds;
    for (int index = 0; index < std::ssize(trace_.blocks); ++index) {
      const TimedBlock& block = block_of(walkers_[0], index);
      Clocks ahead = {std::vector<double>(trace_.streams.size()), -sim::kUnlimited};
      Clocks idle = {std::vector<double>(trace_.streams.size())};
      for (const TimedOp& op : block.ops) {
        ahead.advance(op);
        idle.advance(op);
      }
      const double gpu = block.closed ? block.closed->span : ahead.streams[kComputeStream];
      bounds.push_back({sim::seconds(gpu * kRounding), sim::seconds(idle.host * kRounding)});
    }
    return bounds;
  }

 private:
  struct Walker {
    Rank rank = 0;
    Clocks clocks;
    std::vector<TimedBlock> blocks;
    std::size_t call = 0;
    int repetition = 0;
    std::size_t op = 0;
  };

  std::span<const Rank> group_of(int communicator, Rank rank) const {
    const traces::Communicator& all = trace_.communicators[communicator];
    return all.group(static_cast<int>(std::ranges::find(all.members, rank) - all.members.begin()) / all.group_size);
  }

  bool is_walked(Rank rank) const { return walkers_[walker_of_[trace_.program_of_rank[rank]]].rank == rank; }

  double slowdown_of(Rank rank) {
    const auto [known, is_new] = slowdowns_.try_emplace(rank);
    const int ranks_in_step = trace_.programs[trace_.program_of_rank[rank]].ranks_in_step;
    if (is_new) known->second = slowest_gpu_factor(compute_, platform_.cluster().gpu(rank), ranks_in_step);
    return known->second;
  }

  TimedOp timed(const traces::Op& op, Rank rank) {
    const BoundOp bound = with_host_costs(op, host_);
    TimedOp result = {.op = &op, .host_lead = bound.host_lead.seconds(), .host_time = bound.host_time.seconds()};
    const topology::Gpu& gpu = platform_.cluster().gpu(rank);
    if (const auto* compute = std::get_if<traces::Compute>(&op.action)) {
      const auto [known, is_new] = compute_times_.try_emplace({&gpu, compute});
      if (is_new)
        known->second =
            compute_time(*compute, kernels_.try_emplace(&gpu, gpu, compute_, trace_.framework).first->second).seconds();
      result.sm_share = sm_share(gpu, {.channels = compute->spare_sms});
      result.time =
          known->second * slowdown_of(rank) / (platform_.cluster().speed(rank) * speed_) / (1 - result.sm_share);
    } else if (const auto* receive = std::get_if<traces::Receive>(&op.action)) {
      is_fed_[receive->communicator] = is_walked(group_of(receive->communicator, rank)[0]);
    } else if (const auto use = use_of(op)) {
      PricedGroup*& group = group_cache_[{use->communicator, rank}];
      if (group == nullptr) {
        const std::span<const Rank> members = group_of(use->communicator, rank);
        std::vector<std::uint32_t> units;
        group = book_.group(book_.units().shape(members, units), members).get();
      }
      const Price& price = group->price(use->exchange, trace_);
      result.time = price.timing.alone.seconds();
      // The book's delay is by the platform's constants.
      if (trace_.has_job_delays && &compute_ != &platform_.machine().profile())
        result.time += (delay_in_job(compute_, price.waits) - price.job_delay).seconds();
      result.sm_share = sm_share(gpu, price.timing.choice);
    }
    return result;
  }

  const TimedBlock& block_of(Walker& walker, int index) {
    TimedBlock& block = walker.blocks[index];
    if (!block.ops.empty()) return block;
    for (const traces::Op& op : trace_.blocks[index].ops) block.ops.push_back(timed(op, walker.rank));
    block.closed = close(block.ops, trace_.streams.size());
    return block;
  }

  // Returns false if the operation has to wait for a message.
  bool step(Clocks& clocks, const TimedOp& op) {
    double& stream = clocks.streams[op.op->stream];
    if (const auto* receive = std::get_if<traces::Receive>(&op.op->action);
        receive != nullptr && is_fed_[receive->communicator]) {
      std::deque<double>& arrivals = messages_[receive->communicator];
      if (arrivals.empty()) return false;
      stream = std::max(stream, arrivals.front());
      arrivals.pop_front();
    }
    clocks.advance(op);
    if (const auto* send = std::get_if<traces::Send>(&op.op->action)) messages_[send->communicator].push_back(stream);
    return true;
  }

  // Returns whether it got any further.
  bool advance(Walker& walker) {
    const std::vector<traces::Call>& calls = trace_.programs[trace_.program_of_rank[walker.rank]].calls;
    bool moved = false;
    for (; walker.call < calls.size(); ++walker.call, walker.repetition = 0, moved = true) {
      const traces::Call& call = calls[walker.call];
      const TimedBlock& block = block_of(walker, call.block);
      if (block.closed) {
        repeat(*block.closed, call.times, walker.clocks);
        continue;
      }
      for (; walker.repetition < call.times; ++walker.repetition, walker.op = 0) {
        for (; walker.op < block.ops.size(); ++walker.op, moved = true) {
          if (!step(walker.clocks, block.ops[walker.op])) return moved;
        }
      }
    }
    return moved;
  }

  const traces::Trace& trace_;
  const cost_models::Profile& compute_;
  const cost_models::Platform& platform_;
  PriceBook& book_;
  double speed_;
  cost_models::HostCosts host_;
  std::vector<Walker> walkers_;
  std::vector<std::deque<double>> messages_;  // by communicator: when they arrive
  std::vector<bool> is_fed_;                  // by communicator: whether the sender is walked too
  std::vector<int> walker_of_;                // by program
  std::map<const topology::Gpu*, cost_models::KernelModel> kernels_;
  std::map<std::pair<const topology::Gpu*, const traces::Compute*>, double> compute_times_;
  std::map<std::pair<int, Rank>, PricedGroup*> group_cache_;
  std::map<Rank, double> slowdowns_;
};

sim::Duration walked_bound(const traces::Trace& trace, PriceBook& book, const WalkOptions& options) {
  return sim::seconds(Walk(trace, book, book.platform().machine().profile(), options).run() * kRounding);
}

// The slowest GPU, and one beside the most degraded link.
std::set<Rank> anchors_of(const topology::Cluster& cluster) {
  const topology::Flaws& flaws = cluster.flaws();
  const auto share = [](const auto& flaw) { return flaw.second; };
  std::set<Rank> anchors;
  if (!flaws.gpu_speeds.empty()) anchors.insert(std::ranges::min_element(flaws.gpu_speeds, {}, share)->first);
  if (!flaws.wire_shares.empty())
    anchors.insert(cluster.gpus_beside(std::ranges::min_element(flaws.wire_shares, {}, share)->first)[0]);
  return anchors;
}

}  // namespace

sim::Duration lower_bound(const traces::Trace& trace, PriceBook& book, bool with_host) {
  std::set<Rank> anchors = anchors_of(book.platform().cluster());
  std::erase_if(anchors, [&](Rank rank) { return rank >= std::ssize(trace.program_of_rank); });
  if (anchors.empty()) anchors = {0};
  sim::Duration bound;
  for (const Rank anchor : anchors) bound = std::max(bound, walked_bound(trace, book, {with_host, anchor}));
  return bound;
}

std::vector<BlockBound> block_bounds(const traces::Trace& trace, PriceBook& book, Rank rank, double speed) {
  return Walk(trace, book, book.platform().machine().profile(), {.anchor = rank, .speed = speed}).each_block();
}

sim::Duration lower_bound(const traces::Trace& trace, PriceBook& book, const cost_models::Profile& compute) {
  return sim::seconds(Walk(trace, book, compute, {}).run());
}

}  // namespace hopcast::planner
