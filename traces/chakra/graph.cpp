#include "hopcast/traces/chakra/graph.hpp"

#include <algorithm>
#include <numeric>
#include <queue>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"

namespace hopcast::traces {

// A converted trace has some fifty dependencies on the CPU's nodes for each node. They only order the issue, and a
// settled node is issued before any with a higher id in any case, so they need not be kept.
void NodeGraph::add(const ChakraNode& node, Activity activity, const std::string& lane) {
  bool is_settled = true;
  for (const std::vector<std::uint64_t>* deps : {&node.data_deps, &node.ctrl_deps}) {
    for (const std::uint64_t dep : *deps) {
      const auto found = std::ranges::lower_bound(settled_, dep, {}, &Settled::id);
      const bool precedes = dep < node.id && found != settled_.end() && found->id == dep;
      is_settled = is_settled && (precedes || deps == &node.ctrl_deps);
      if (!precedes || !found->on_host) deps_.push_back(dep);
    }
    is_control_.resize(deps_.size(), deps == &node.ctrl_deps);
  }
  if (is_settled && (settled_.empty() || settled_.back().id < node.id)) settled_.push_back({node.id, lane.empty()});
  const int index = lane.empty() ? Activity::kHost : lanes_.add(lane);
  if (index >= kMostStreams) throw input::Error(file_, fmt::format("it is over the limit of {} streams", kMostStreams));
  nodes_.push_back({node.id, node.start_us, deps_.size(), sim::microseconds(static_cast<double>(node.duration_us)),
                    activity.name, activity.message, static_cast<std::int16_t>(index), activity.call});
  has_starts_ = has_starts_ || (!lane.empty() && node.start_us > 0);
  check_activities(std::max(nodes_.size(), deps_.size() / 10), file_);
}

// Generated traces order their nodes by control dependencies too. In one converted from PyTorch these name the
// calling operator instead, which may be absent or come later, and Chakra's own feeder ignores them.
NodeGraph::Edges NodeGraph::edges() const {
  std::vector<std::pair<std::uint64_t, std::uint32_t>> by_id;
  by_id.reserve(nodes_.size());
  for (const Node& node : nodes_) by_id.emplace_back(node.id, by_id.size());
  std::ranges::sort(by_id);
  const auto id_of = &std::pair<std::uint64_t, std::uint32_t>::first;
  if (const auto twice = std::ranges::adjacent_find(by_id, {}, id_of); twice != by_id.end())
    throw input::Error(file_, fmt::format("two nodes have the id {}", twice->first));

  Edges data;
  Edges control;
  bool names_callers = false;
  std::size_t dep = 0;
  for (std::uint32_t index = 0; index < nodes_.size(); ++index) {
    for (; dep < nodes_[index].end_dep; ++dep) {
      const auto found = std::ranges::lower_bound(by_id, deps_[dep], {}, id_of);
      const bool exists = found != by_id.end() && found->first == deps_[dep];
      if (!exists && !is_control_[dep]) {
        throw input::Error(file_,
                           fmt::format("node {} depends on node {}, which is not there; the file may be cut short",
                                       nodes_[index].id, deps_[dep]));
      }
      if (exists) (is_control_[dep] ? control : data).emplace_back(found->second, index);
      names_callers = names_callers || (is_control_[dep] && (!exists || deps_[dep] >= nodes_[index].id));
    }
  }
  if (!names_callers) data.insert(data.end(), control.begin(), control.end());
  return data;
}

// Of the nodes that are ready, the one with the lowest id goes first, since ids are given in order of issue.
std::vector<std::uint32_t> NodeGraph::order(Edges edges) const {
  std::ranges::sort(edges);
  std::vector<std::uint32_t> waiting(nodes_.size());
  for (const auto& [earlier, later] : edges) ++waiting[later];
  const auto is_later = [&](std::uint32_t a, std::uint32_t b) { return nodes_[a].id > nodes_[b].id; };
  std::priority_queue<std::uint32_t, std::vector<std::uint32_t>, decltype(is_later)> ready(is_later);
  for (std::uint32_t index = 0; index < nodes_.size(); ++index) {
    if (waiting[index] == 0) ready.push(index);
  }
  std::vector<std::uint32_t> order;
  while (!ready.empty()) {
    const std::uint32_t index = order.emplace_back(ready.top());
    ready.pop();
    for (auto edge = std::ranges::lower_bound(edges, std::pair(index, 0U)); edge != edges.end() && edge->first == index;
         ++edge) {
      if (--waiting[edge->second] == 0) ready.push(edge->second);
    }
  }
  if (order.size() == nodes_.size()) return order;
  const auto stuck = std::ranges::find_if(waiting, [](std::uint32_t count) { return count > 0; });
  throw input::Error(file_, fmt::format("node {} can never run, since its dependencies form a cycle",
                                        nodes_[stuck - waiting.begin()].id));
}

// The lane that computes the longest becomes the first stream, or without times, the one that does so most often.
std::vector<std::int16_t> NodeGraph::streams_of_lanes(RankRecord& record) const {
  std::vector<std::pair<sim::Duration, std::size_t>> busy(lanes_.size());
  for (const Node& node : nodes_) {
    if (node.lane == Activity::kHost || node.message >= 0) continue;
    auto& [time, count] = busy[node.lane];
    time += node.time;
    count += node.call >= 0 ? 1 : 0;
  }
  std::vector<std::int16_t> streams(lanes_.size());
  std::iota(streams.begin(), streams.end(), 0);
  if (!busy.empty()) std::swap(streams[0], streams[std::ranges::max_element(busy) - busy.begin()]);
  for (const int lane : streams) record.streams.push_back(lanes_[lane]);
  if (record.streams.empty()) record.streams = {"compute"};
  return streams;
}

RankRecord NodeGraph::to_record() const {
  RankRecord record = {.file = file_};
  const std::vector<std::int16_t> streams = streams_of_lanes(record);
  Edges inward = edges();
  const std::vector<std::uint32_t> sequence = order(inward);
  for (auto& [earlier, later] : inward) std::swap(earlier, later);
  std::ranges::sort(inward);
  std::uint64_t origin = std::numeric_limits<std::uint64_t>::max();
  for (const Node& node : nodes_) {
    if (node.start_us > 0 || node.lane != Activity::kHost) origin = std::min(origin, node.start_us);
  }

  // The CPU's nodes run one at a time, as in ASTRA-sim, so they are the gaps between the GPU's.
  std::vector<std::uint32_t> activity_of(nodes_.size());
  for (const std::uint32_t index : sequence) {
    const Node& node = nodes_[index];
    const bool on_host = node.lane == Activity::kHost;
    const auto own = static_cast<std::uint32_t>(record.activities.size());
    std::map<std::int16_t, std::uint32_t> latest;  // by lane
    for (auto edge = std::ranges::lower_bound(inward, std::pair(index, 0U));
         edge != inward.end() && edge->first == index; ++edge) {
      const std::int16_t lane = nodes_[edge->second].lane;
      if (lane != Activity::kHost && lane != node.lane)
        latest[lane] = std::max(latest[lane], activity_of[edge->second]);
    }
    for (const auto& [lane, awaited] : latest) record.waits.push_back({own, awaited});
    if (!on_host || !latest.empty()) {
      activity_of[index] = own;
      Activity& activity = record.activities.emplace_back(Activity{.gap = std::exchange(record.tail, {}),
                                                                   .name = node.name,
                                                                   .message = node.message,
                                                                   .stream = Activity::kHost});
      if (on_host) {
        record.tail = node.time;
        continue;
      }
      activity.stream = streams[node.lane];
      activity.time = node.time;
      activity.call = node.call;
      if (has_starts_) activity.start = sim::microseconds(static_cast<double>(node.start_us - origin));
      record.span = std::max(record.span, activity.end());
      ++record.census.kernels;
    } else {
      record.tail += node.time;
    }
  }
  record.census.events = static_cast<std::int64_t>(nodes_.size());
  return record;
}

}  // namespace hopcast::traces
