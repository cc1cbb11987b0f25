#include "hopcast/planner/replay/accounting.hpp"

#include <algorithm>

namespace hopcast::planner {
namespace {

using sim::Duration;
using sim::TaskId;

class Accountant {
 public:
  Accountant(const traces::Trace& trace, const Folding& folding, const TaskFactory& factory,
             const sim::Timeline& timeline)
      : trace_(trace), folding_(folding), factory_(factory), timeline_(timeline), is_late_(timeline.spans.size()) {}

  Duration step_time() const {
    const Window window = step_window();
    return std::max(timeline_.end_of(window.last) - window.begin, busiest_link().time);
  }

  // Every moment of a rank's compute stream goes to the task on it, or to the cause of the gap before the next.
  TimeSplit split_of(int rank_class, Duration step) {
    TimeSplit split;
    const std::vector<TaskId>& tasks = timeline_.streams[rank_class * trace_.streams.size() + traces::kComputeStream];
    const Duration begin = trace_.staggered ? timeline_.spans[tasks.front()].start : Duration();
    Duration busy_until = begin;
    for (const TaskId task : tasks) {
      const sim::Span& span = timeline_.spans[task];
      if (span.start > busy_until) blame(split, rank_class, task, busy_until);
      part_for(split, span.work) += span.end - span.start;
      busy_until = span.end;
    }
    // A step may end on the rank's own traffic, as with the gather of its new weights.
    const TaskId last = last_state_traffic(rank_class);
    if (timeline_.end_of(last) > busy_until && timeline_.end_of(last) <= begin + step) {
      const sim::Span& span = timeline_.spans[last];
      if (span.start > busy_until) blame(split, rank_class, last, busy_until);
      part_for(split, span.work) += span.end - std::max(span.start, busy_until);
      is_late_[last] = true;
      busy_until = span.end;
    }
    split.bubble += begin + step - busy_until;
    return split;
  }

  // Follows the causes back from the end of the step to its beginning.
  TimeSplit critical_split() const {
    const auto [begin, last] = step_window();
    TimeSplit split;
    for (TaskId task = last; timeline_.end_of(task) > begin; task = timeline_.spans[task].cause) {
      const sim::Span& span = timeline_.spans[task];
      const Duration start = std::max(span.start, begin);
      split.host += start - std::max(timeline_.end_of(span.cause), begin);
      part_for(split, span.work) += span.end - start;
    }
    // Where a link sets the pace of staggered steps, the rest goes to the traffic that loads it most.
    const Duration length = timeline_.end_of(last) - begin;
    if (const BusyLink link = busiest_link(); link.time > length) {
      const ByAxis<double> carried = carried_by_axis(link.resource, totals_by_work());
      split.exposed[std::ranges::max_element(carried) - carried.begin()] += link.time - length;
    }
    return split;
  }

  // This must come after every rank's split, which marks the late tasks.
  void add_totals(Replay& replay, const cost_models::Machine& machine) const {
    const std::vector<Total> totals = totals_by_work();
    if (trace_.loads_links_alike) take_off_never_sent(replay.links, totals);
    replay.traffic = traffic(totals, machine);
    replay.memory_bound_share = memory_bound_share(totals);
  }

 private:
  struct Total {
    Duration time;
    double count = 0;
    double late = 0;
  };

  double memory_bound_share(const std::vector<Total>& totals) const {
    double compute = 0;
    double memory_bound = 0;
    for (sim::WorkId work = 0; work < factory_.count(); ++work) {
      const WorkInfo& info = factory_.info(work);
      if (info.rank < 0) continue;
      const double seconds = totals[work].time.seconds() * folding_.ranks[info.rank].size;
      compute += seconds;
      memory_bound += seconds * info.memory_bound_share;
    }
    return compute > 0 ? memory_bound / compute : 0;
  }

  ByAxis<AxisTraffic> traffic(const std::vector<Total>& totals, const cost_models::Machine& machine) const {
    // The same operation in different classes of group counts as one.
    ByAxis<std::map<std::pair<std::string_view, sim::Bytes>, std::pair<Duration, sim::WorkId>>> by_operation;
    ByAxis<AxisTraffic> traffic;
    for (sim::WorkId work = 0; work < factory_.count(); ++work) {
      const WorkInfo& info = factory_.info(work);
      if (info.group < 0) continue;
      const GroupClass& group = folding_.groups[info.group];
      const Price& price = *info.price;
      const double ranks = static_cast<double>(group.size) * trace_.communicators[group.communicator].group_size /
                           trace_.program_of_rank.size();
      const double share = price.is_one_way ? ranks / 2 : ranks;
      AxisTraffic& axis = traffic[axis_of(info)];
      axis.busy += totals[work].time * share;
      axis.alone += price.timing.alone * (totals[work].count * share);
      axis.sent += price.sent * totals[work].count * ranks;
      axis.late += price.sent.count() * totals[work].late * ranks;
      auto& [time, slowest] =
          by_operation[axis_of(info)].try_emplace({price.op, price.size}, Duration(), work).first->second;
      time += totals[work].time * share;
      if (price.timing.alone > factory_.info(slowest).price->timing.alone) slowest = work;
    }
    for (std::size_t axis = 0; axis < traffic.size(); ++axis) {
      if (by_operation[axis].empty()) continue;
      const sim::WorkId main = std::ranges::max_element(by_operation[axis], {}, [](const auto& entry) {
                                 return entry.second.first;
                               })->second.second;
      const Price& price = *factory_.info(main).price;
      AxisTraffic& own = traffic[axis];
      std::tie(own.op, own.way, own.size, own.choice, own.limit) =
          std::tie(price.op, price.way, price.size, price.timing.choice, price.limit);
      if (own.late > 0) own.late /= own.sent.count();
      find_rival(own, main, totals, machine);
    }
    return traffic;
  }

  void take_off_never_sent(std::vector<LinkUse>& links, const std::vector<Total>& totals) const {
    for (sim::WorkId work = 0; work < factory_.count(); ++work) {
      const WorkInfo& info = factory_.info(work);
      if (info.group < 0) continue;
      for (LinkUse& link : links) {
        const auto added = info.price->never_sent.find(link.kind);
        if (added != info.price->never_sent.end())
          link.carried = link.carried - added->second * totals[work].count * folding_.groups[info.group].size;
      }
    }
  }

  // A step ends with the task `last`.
  struct Window {
    Duration begin;
    TaskId last = sim::kNone;
  };

  struct BusyLink {
    cost_models::ResourceId resource = 0;
    Duration time;
  };

  // Staggered steps overlap, so one takes as long as the stream that is longest at it.
  Window step_window() const {
    if (!trace_.staggered) return {Duration(), timeline_.last};
    Window longest;
    for (const std::vector<TaskId>& tasks : timeline_.streams) {
      if (tasks.empty()) continue;
      const Duration begin = timeline_.spans[tasks.front()].start;
      if (timeline_.end_of(tasks.back()) - begin > timeline_.end_of(longest.last) - longest.begin)
        longest = {begin, tasks.back()};
    }
    return longest;
  }

  // Staggered steps cannot follow each other faster than a link carries one. Others have no such limit.
  BusyLink busiest_link() const {
    if (!trace_.staggered) return {};
    const std::vector<cost_models::ResourceLoad> loads = factory_.resources().loads(sim::seconds(1));
    if (loads.empty()) return {};
    const Duration rounding = sim::microseconds(1e-6);
    return {loads[0].resource, sim::seconds(loads[0].utilisation) + rounding};
  }

  std::vector<Total> totals_by_work() const {
    std::vector<Total> totals(factory_.count());
    for (TaskId task = 0; task < timeline_.spans.size(); ++task) {
      const sim::Span& span = timeline_.spans[task];
      Total& total = totals[span.work];
      total.time += span.end - span.start;
      ++total.count;
      if (is_late_[task]) ++total.late;
    }
    return totals;
  }

  ByAxis<double> carried_by_axis(cost_models::ResourceId link, const std::vector<Total>& totals) const {
    ByAxis<double> carried = {};
    for (sim::WorkId work = 0; work < factory_.count(); ++work) {
      const WorkInfo& info = factory_.info(work);
      if (info.group < 0) continue;
      const auto load = std::ranges::lower_bound(loads_of(info), link, {}, &sim::Use::resource);
      if (load != loads_of(info).end() && load->resource == link)
        carried[axis_of(info)] += load->per_unit * info.price->timing.volume.count() * totals[work].count;
    }
    return carried;
  }

  const std::vector<sim::Use>& loads_of(const WorkInfo& info) const {
    return folding_.groups[info.group].loads.at(info.price->wiring);
  }

  void find_rival(AxisTraffic& own, sim::WorkId main, const std::vector<Total>& totals,
                  const cost_models::Machine& machine) const {
    const std::vector<sim::Use>& loads = loads_of(factory_.info(main));
    if (loads.empty()) return;
    const sim::ResourceId busiest = std::ranges::max(loads, {}, [&](const sim::Use& load) {
                                      return load.per_unit / machine.capacity(load.resource);
                                    }).resource;
    ByAxis<double> carried = carried_by_axis(busiest, totals);
    carried[axis_of(factory_.info(main))] = 0;
    if (std::ranges::max(carried) == 0) return;
    own.rival = static_cast<traces::Axis>(std::ranges::max_element(carried) - carried.begin());

    own.shared_link = machine.kind(busiest);
  }

  int axis_of(const WorkInfo& info) const {
    return static_cast<int>(trace_.communicators[folding_.groups[info.group].communicator].axis);
  }

  Duration& part_for(TimeSplit& split, sim::WorkId work) const {
    const WorkInfo& info = factory_.info(work);
    return info.group < 0 ? split.compute : split.exposed[axis_of(info)];
  }

  // Work of its own kind counts as its own, since that ends at the same instant and either may be named the cause.
  bool takes_part(int rank_class, sim::WorkId work) const {
    const WorkInfo& info = factory_.info(work);
    const RankClass& ranks = folding_.ranks[rank_class];
    if (info.group < 0) return folding_.ranks[info.rank].kind == ranks.kind;
    const int own = ranks.groups[folding_.groups[info.group].communicator];
    return own >= 0 && folding_.groups[own].kind == folding_.groups[info.group].kind;
  }

  // Groups that share a full link finish at about the same time, and any of them may be named the cause. This is the
  // rank's own operation of the same axis that ended last while `task` ran, if there is one.
  TaskId own_beside(int rank_class, TaskId task) const {
    const Duration rounding = sim::microseconds(1e-3);
    const sim::Span& other = timeline_.spans[task];
    if (factory_.info(other.work).group < 0) return sim::kNone;
    TaskId latest = sim::kNone;
    for (std::size_t stream = 0; stream < trace_.streams.size(); ++stream) {
      const std::vector<TaskId>& tasks = timeline_.streams[rank_class * trace_.streams.size() + stream];
      const auto later = std::ranges::upper_bound(tasks, other.end + rounding, {},
                                                  [&](TaskId each) { return timeline_.end_of(each); });
      if (later == tasks.begin()) continue;
      const sim::Span& own = timeline_.spans[later[-1]];
      const WorkInfo& info = factory_.info(own.work);
      const bool overlaps = own.end > other.start + rounding && own.start < other.end - rounding;
      const bool is_alike = info.group >= 0 && axis_of(info) == axis_of(factory_.info(other.work));
      if (overlaps && is_alike && own.end > timeline_.end_of(latest)) latest = later[-1];
    }
    return latest;
  }

  // Of the operations that end the rank's streams, the latest that is data-parallel or offloading traffic.
  TaskId last_state_traffic(int rank_class) const {
    TaskId latest = sim::kNone;
    for (std::size_t stream = 0; stream < trace_.streams.size(); ++stream) {
      const std::vector<TaskId>& tasks = timeline_.streams[rank_class * trace_.streams.size() + stream];
      if (stream == traces::kComputeStream || tasks.empty()) continue;
      const WorkInfo& info = factory_.info(timeline_.spans[tasks.back()].work);
      if (info.group < 0) continue;
      const auto axis = static_cast<traces::Axis>(axis_of(info));
      const bool moves_state = axis == traces::Axis::dp || axis == traces::Axis::offload;
      if (moves_state && timeline_.end_of(tasks.back()) > timeline_.end_of(latest)) latest = tasks.back();
    }
    return latest;
  }

  // Follows the causes of a task back through the gap before it. Once they lead to work that the rank has no part
  // in, the gap is bubble, back to its beginning or to the rank's own traffic.
  void blame(TimeSplit& split, int rank_class, TaskId task, Duration gap_start) {
    Duration left_until = timeline_.spans[task].start;
    const auto charge = [&](Duration& part, Duration from) {
      from = std::clamp(from, gap_start, left_until);
      part += left_until - from;
      left_until = from;
    };
    while (left_until > gap_start) {
      task = timeline_.spans[task].cause;
      charge(split.host, timeline_.end_of(task));
      if (task == sim::kNone) return;
      if (!takes_part(rank_class, timeline_.spans[task].work)) {
        task = own_beside(rank_class, task);
        charge(split.bubble, timeline_.end_of(task));
        if (task == sim::kNone) return;
      }
      const sim::Span& span = timeline_.spans[task];
      is_late_[task] = is_late_[task] || span.end > gap_start;
      charge(part_for(split, span.work), span.start);
    }
  }

  const traces::Trace& trace_;
  const Folding& folding_;
  const TaskFactory& factory_;
  const sim::Timeline& timeline_;
  std::vector<bool> is_late_;  // by task
};

std::vector<LinkUse> link_uses(const cost_models::Machine& machine, const Folding& folding, const TaskFactory& factory,
                               Duration time) {
  std::vector<LinkUse> uses;
  for (const cost_models::ResourceLoad& load : factory.resources().loads(time)) {
    auto use = std::ranges::find(uses, machine.kind(load.resource), &LinkUse::kind);
    if (use == uses.end()) use = uses.insert(use, {std::string(machine.kind(load.resource)), {}, load.utilisation});
    use->carried += load.carried * folding.links.at(load.resource);
  }
  return uses;
}

}  // namespace

Replay account(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
               const TaskFactory& factory, const sim::Timeline& timeline) {
  Accountant accountant(trace, folding, factory, timeline);
  const Duration time = accountant.step_time();
  Replay result = {.time = time,
                   .critical_path = accountant.critical_split(),
                   .links = link_uses(platform.machine(), folding, factory, time),
                   .simulated_ranks = static_cast<int>(folding.ranks.size()),
                   .ends = std::vector<Duration>(trace.programs.size())};
  for (int id = 0; id < result.simulated_ranks; ++id) {
    const TimeSplit split = accountant.split_of(id, time);
    sim::Duration& end = result.ends[trace.program_of_rank[folding.ranks[id].first]];
    for (std::size_t stream = 0; stream < trace.streams.size(); ++stream) {
      const std::vector<TaskId>& tasks = timeline.streams[id * trace.streams.size() + stream];
      if (!tasks.empty()) end = std::max(end, timeline.end_of(tasks.back()));
    }
    const double share = static_cast<double>(folding.ranks[id].size) / trace.program_of_rank.size();
    result.split.compute += split.compute * share;
    result.split.bubble += split.bubble * share;
    result.split.host += split.host * share;
    for (std::size_t axis = 0; axis < split.exposed.size(); ++axis)
      result.split.exposed[axis] += split.exposed[axis] * share;
  }
  result.shortcuts.links_alike = trace.loads_links_alike;
  accountant.add_totals(result, platform.machine());
  return result;
}

}  // namespace hopcast::planner
