#include "hopcast/planner/replay/accounting.hpp"

#include <algorithm>

namespace hopcast::planner {
namespace {

using sim::Duration;
using sim::TaskId;

class Accountant {
 public:
  Accountant(const traces::Trace& trace, const Folding& folding, const Works& works, const sim::Timeline& timeline)
      : trace_(trace), folding_(folding), works_(works), timeline_(timeline) {}

  // Every moment of a rank's compute stream goes to the task on it, or to the cause of the gap before the next.
  TimeSplit split_of(int rank_class) const {
    TimeSplit split;
    Duration busy_until;
    for (const TaskId task : timeline_.streams[rank_class * trace_.streams.size() + traces::kComputeStream]) {
      const sim::Span& span = timeline_.spans[task];
      if (span.start > busy_until) blame(split, rank_class, task, busy_until);
      part_for(split, span.work) += span.end - span.start;
      busy_until = span.end;
    }
    split.bubble += timeline_.end() - busy_until;
    return split;
  }

  TimeSplit critical_split() const {
    TimeSplit split;
    for (const TaskId task : critical_path(timeline_)) {
      const sim::Span& span = timeline_.spans[task];
      split.host += span.start - timeline_.end_of(span.cause);
      part_for(split, span.work) += span.end - span.start;
    }
    return split;
  }

  ByAxis<AxisTraffic> traffic(const cost_models::Nccl& nccl) const {
    std::vector<Duration> times(works_.count());
    std::vector<double> counts(works_.count());
    for (const sim::Span& span : timeline_.spans) {
      times[span.work] += span.end - span.start;
      ++counts[span.work];
    }
    // The same operation in different classes of group counts as one.
    ByAxis<std::map<Exchange, std::pair<Duration, sim::WorkId>>> totals;
    ByAxis<AxisTraffic> traffic;
    for (sim::WorkId work = 0; work < works_.count(); ++work) {
      const WorkInfo& info = works_.info(work);
      if (info.group < 0) continue;
      const GroupClass& group = folding_.groups[info.group];
      const int size = trace_.communicators[group.communicator].group_size;
      const double share =
          static_cast<double>(group.size) * (info.exchange.one_way ? 1 : size) / trace_.program_of_rank.size();
      AxisTraffic& axis = traffic[axis_of(info)];
      axis.busy += times[work] * share;
      axis.sent += info.exchange.bytes * cost_models::bus_factor(info.exchange.op, size) * counts[work] * share;
      auto& [time, slowest] = totals[axis_of(info)].try_emplace(info.exchange, Duration(), work).first->second;
      time += times[work] * share;
      if (price_of(work).timing.alone > price_of(slowest).timing.alone) slowest = work;
    }
    for (std::size_t axis = 0; axis < totals.size(); ++axis) {
      if (totals[axis].empty()) continue;
      const auto& [exchange, total] =
          *std::ranges::max_element(totals[axis], {}, [](const auto& entry) { return entry.second.first; });
      const Price& price = price_of(total.second);
      traffic[axis].op = exchange.op;
      traffic[axis].size = exchange.bytes;
      traffic[axis].choice = price.timing.choice;
      traffic[axis].limit =
          limit_of(nccl, folding_.groups[works_.info(total.second).group].first->wirings()[price.wiring], price.timing);
    }
    return traffic;
  }

 private:
  const Price& price_of(sim::WorkId work) const {
    return folding_.groups[works_.info(work).group].first->price(works_.info(work).exchange);
  }

  int axis_of(const WorkInfo& info) const {
    return static_cast<int>(trace_.communicators[folding_.groups[info.group].communicator].axis);
  }

  Duration& part_for(TimeSplit& split, sim::WorkId work) const {
    const WorkInfo& info = works_.info(work);
    return info.group < 0 ? split.compute : split.exposed[axis_of(info)];
  }

  bool takes_part(int rank_class, sim::WorkId work) const {
    const WorkInfo& info = works_.info(work);
    if (info.group < 0) return info.rank == rank_class;
    return folding_.ranks[rank_class].groups[folding_.groups[info.group].communicator] == info.group;
  }

  // Follows the causes of a task back through the gap before it. Once they lead to work that the rank has no part
  // in, the rest of the gap is bubble.
  void blame(TimeSplit& split, int rank_class, TaskId task, Duration gap_start) const {
    Duration left_until = timeline_.spans[task].start;
    const auto charge = [&](Duration& part, Duration from) {
      from = std::max(from, gap_start);
      part += left_until - from;
      left_until = from;
    };
    while (left_until > gap_start) {
      task = timeline_.spans[task].cause;
      charge(split.host, timeline_.end_of(task));
      if (task == sim::kNone) return;
      const sim::Span& span = timeline_.spans[task];
      if (!takes_part(rank_class, span.work)) return charge(split.bubble, gap_start);
      charge(part_for(split, span.work), span.start);
    }
  }

  const traces::Trace& trace_;
  const Folding& folding_;
  const Works& works_;
  const sim::Timeline& timeline_;
};

std::vector<LinkUse> link_uses(const cost_models::Machine& machine, const Folding& folding, const Works& works,
                               Duration time) {
  std::vector<LinkUse> uses;
  for (const cost_models::ResourceLoad& load : works.resources().loads(time)) {
    auto use = std::ranges::find(uses, machine.kind(load.resource), &LinkUse::kind);
    if (use == uses.end()) use = uses.insert(use, {std::string(machine.kind(load.resource)), {}, load.utilisation});
    use->carried += load.carried * folding.links.at(load.resource);
  }
  return uses;
}

}  // namespace

Replay account(const traces::Trace& trace, const cost_models::Nccl& nccl, const Folding& folding, const Works& works,
               const sim::Timeline& timeline) {
  const Accountant accountant(trace, folding, works, timeline);
  Replay result = {.time = timeline.end(),
                   .critical_path = accountant.critical_split(),
                   .traffic = accountant.traffic(nccl),
                   .links = link_uses(nccl.machine(), folding, works, timeline.end()),
                   .simulated_ranks = static_cast<int>(folding.ranks.size())};
  for (int id = 0; id < result.simulated_ranks; ++id) {
    const TimeSplit split = accountant.split_of(id);
    const double share = static_cast<double>(folding.ranks[id].size) / trace.program_of_rank.size();
    result.split.compute += split.compute * share;
    result.split.bubble += split.bubble * share;
    result.split.host += split.host * share;
    for (std::size_t axis = 0; axis < split.exposed.size(); ++axis)
      result.split.exposed[axis] += split.exposed[axis] * share;
  }
  return result;
}

}  // namespace hopcast::planner
