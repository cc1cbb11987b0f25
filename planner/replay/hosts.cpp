#include "hopcast/planner/replay/hosts.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

namespace hopcast::planner {
namespace {

using sim::TaskId;

void await(std::vector<TaskId>& awaited, TaskId task) {
  if (task != sim::kNone && std::ranges::find(awaited, task) == awaited.end()) awaited.push_back(task);
}

}  // namespace

Hosts::Hosts(const traces::Trace& trace, const Folding& folding, TaskFactory& factory, sim::Engine& engine,
             sim::TaskGraph& graph)
    : trace_(trace), folding_(folding), factory_(factory), engine_(engine), graph_(graph) {
  for (const RankClass& ranks : folding.ranks) {
    const traces::Program& program = trace.programs[trace.program_of_rank[ranks.first]];
    for (const std::string& stream : trace.streams) {
      const std::string name = fmt::format("rank {} ({}, {} stream)", ranks.first, program.name, stream);
      first_stream_ = std::min(first_stream_, graph.add_stream(name));
    }
  }
}

void Hosts::start(sim::Callback issued) {
  issued_ = std::move(issued);
  issuing_ = folding_.ranks.size();
  meetings_.assign(folding_.groups.size(), {});
  hosts_.clear();
  for (const RankClass& ranks : folding_.ranks) {
    hosts_.push_back({.program = &trace_.programs[trace_.program_of_rank[ranks.first]],
                      .awaited = std::vector<std::vector<TaskId>>(trace_.streams.size()),
                      .collectives = std::vector<std::size_t>(trace_.communicators.size()),
                      .clock = engine_.now()});
  }
  for (int id = 0; id < std::ssize(folding_.ranks); ++id) resume(id);
}

std::vector<TaskId> Hosts::last_tasks() const {
  std::vector<TaskId> tasks;
  for (int id = 0; id < std::ssize(folding_.ranks); ++id) {
    for (int stream = 0; stream < std::ssize(trace_.streams); ++stream) {
      if (const TaskId last = graph_.last_on(stream_of(id, stream)); last != sim::kNone) tasks.push_back(last);
    }
  }
  return tasks;
}

void Hosts::resume(int id) {
  Host& host = hosts_[id];
  for (; host.call < host.program->calls.size(); ++host.call, host.repetition = 0) {
    const traces::Call& call = host.program->calls[host.call];
    const std::vector<BoundOp>& ops = factory_.block(id, call.block);
    for (; host.repetition < call.times; ++host.repetition, host.op = 0) {
      while (host.op < ops.size()) {
        if (!issue(id, ops[host.op++])) return;
      }
    }
  }
  --issuing_;
  if (issuing_ == 0 && issued_) std::exchange(issued_, {})();
}

// Returns whether the host goes on.
bool Hosts::issue(int id, const BoundOp& bound) {
  Host& host = hosts_[id];
  const traces::Op& op = *bound.op;
  std::vector<TaskId>& awaited = host.awaited[op.stream];
  if (const auto* join = std::get_if<traces::Join>(&op.action)) {
    if (join->stream == op.stream) return true;
    await(awaited, graph_.last_on(stream_of(id, join->stream), join->lag));
    for (const TaskId task : join->lag == 0 ? host.awaited[join->stream] : std::vector<TaskId>()) await(awaited, task);
    return true;
  }

  const bool receives = std::holds_alternative<traces::Receive>(op.action);
  const bool synchronizes = std::holds_alternative<traces::Synchronize>(op.action);
  const bool is_message = receives || std::holds_alternative<traces::Send>(op.action);
  const TaskId task = bound.group >= 0 && !is_message ? meet(id, bound) : graph_.add(bound.work, receives ? 2 : 1);
  for (const TaskId earlier : awaited) graph_.depend(task, earlier);
  awaited.clear();
  graph_.enqueue(task, stream_of(id, op.stream));
  if (synchronizes) {
    graph_.on_finish(task, [this, id, pause = bound.host_time] {
      hosts_[id].clock = engine_.now() + pause;
      resume(id);
    });
  }
  if (is_message) match(meetings_[bound.group], task, receives);
  graph_.release(task, host.clock + bound.host_lead);
  host.clock += bound.host_time;
  return !synchronizes;
}

// The first member to reach a collective makes its task.
TaskId Hosts::meet(int id, const BoundOp& bound) {
  const GroupClass& group = folding_.groups[bound.group];
  if (group.members.size() == 1) return graph_.add(bound.work);
  auto& collectives = meetings_[bound.group].collectives;
  const std::size_t index = hosts_[id].collectives[group.communicator]++;
  if (index == collectives.size())
    collectives.emplace_back(graph_.add(bound.work, static_cast<int>(group.members.size())), bound.work);
  if (collectives[index].second != bound.work) {
    const Price& other = *factory_.info(collectives[index].second).price;
    throw sim::Deadlock(fmt::format("deadlock: rank {} issues '{}' of {} on '{}', where another rank issues {} of {}",
                                    folding_.ranks[id].first, bound.op->name,
                                    to_string(factory_.info(bound.work).price->size),
                                    trace_.communicators[group.communicator].name, other.op, to_string(other.size)));
  }
  return collectives[index].first;
}

void Hosts::match(Meeting& meeting, TaskId task, bool receives) {
  std::deque<TaskId>& waiting = receives ? meeting.receives : meeting.sends;
  waiting.push_back(task);
  if (meeting.receives.empty() || meeting.sends.empty()) return;
  graph_.depend(meeting.receives.front(), meeting.sends.front());
  graph_.release(meeting.receives.front());
  meeting.receives.pop_front();
  meeting.sends.pop_front();
}

}  // namespace hopcast::planner
