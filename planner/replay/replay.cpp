#include "hopcast/planner/replay/replay.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numbers>

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/accounting.hpp"
#include "hopcast/planner/replay/task_factory.hpp"
#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/sim/symmetry.hpp"

namespace hopcast::planner {
namespace {

using sim::TaskId;

// Plays the host thread of each class of ranks. A host runs ahead of its GPU, turning operations into tasks, until
// it has to wait for one of them.
class Hosts {
 public:
  Hosts(const traces::Trace& trace, const Folding& folding, TaskFactory& factory, sim::Engine& engine,
        sim::TaskGraph& graph)
      : trace_(trace),
        folding_(folding),
        factory_(factory),
        engine_(engine),
        graph_(graph),
        meetings_(folding.groups.size()) {
    for (const RankClass& ranks : folding.ranks) {
      const traces::Program& program = trace.programs[trace.program_of_rank[ranks.first]];
      hosts_.push_back({&program, std::vector<std::vector<TaskId>>(trace.streams.size()),
                        std::vector<std::size_t>(trace.communicators.size())});
      for (const std::string& stream : trace.streams)
        graph.add_stream(fmt::format("rank {} ({}, {} stream)", ranks.first, program.name, stream));
    }
  }

  void resume(int id) {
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
  }

 private:
  struct Host {
    const traces::Program* program = nullptr;
    std::vector<std::vector<TaskId>> awaited;  // by stream: what its next task must wait for
    std::vector<std::size_t> collectives;      // by communicator: how many it has issued
    std::size_t call = 0;
    int repetition = 0;
    std::size_t op = 0;
    sim::Duration clock;
  };
  // Where the members of a group find each other's tasks.
  struct Meeting {
    std::vector<std::pair<TaskId, sim::WorkId>> collectives;
    std::deque<TaskId> sends;  // not yet received
    std::deque<TaskId> receives;
  };

  sim::StreamId stream_of(int id, int stream) const { return id * trace_.streams.size() + stream; }

  static void await(std::vector<TaskId>& awaited, TaskId task) {
    if (task != sim::kNone && std::ranges::find(awaited, task) == awaited.end()) awaited.push_back(task);
  }

  // Returns whether the host goes on.
  bool issue(int id, const BoundOp& bound) {
    Host& host = hosts_[id];
    const traces::Op& op = *bound.op;
    std::vector<TaskId>& awaited = host.awaited[op.stream];
    if (const auto* join = std::get_if<traces::Join>(&op.action)) {
      if (join->stream == op.stream) return true;
      await(awaited, graph_.last_on(stream_of(id, join->stream), join->lag));
      for (const TaskId task : join->lag == 0 ? host.awaited[join->stream] : std::vector<TaskId>())
        await(awaited, task);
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
  TaskId meet(int id, const BoundOp& bound) {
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

  void match(Meeting& meeting, TaskId task, bool receives) {
    (receives ? meeting.receives : meeting.sends).push_back(task);
    if (meeting.receives.empty() || meeting.sends.empty()) return;
    graph_.depend(meeting.receives.front(), meeting.sends.front());
    graph_.release(meeting.receives.front());
    meeting.receives.pop_front();
    meeting.sends.pop_front();
  }

  const traces::Trace& trace_;
  const Folding& folding_;
  TaskFactory& factory_;
  sim::Engine& engine_;
  sim::TaskGraph& graph_;
  std::vector<Host> hosts_;
  std::vector<Meeting> meetings_;  // by class of group
};

void refuse_past(double count, double limit, std::string_view what, Fidelity fidelity) {
  if (count <= limit) return;
  const bool is_folded = fidelity == Fidelity::folded;
  throw TooLarge(
      is_folded                     ? "global_batch"
      : fidelity == Fidelity::exact ? "--exact"
                                    : "--no-fold",
      fmt::format("this step takes {:.0f} {}, over the limit of {:.0f}; use a smaller {}", count, what, limit,
                  is_folded ? "global_batch or a larger micro_batch, or a cluster without ECMP or flaws, which keep "
                              "ranks from folding"
                            : "job, or leave this flag out"));
}

double task_count(const traces::Trace& trace, const traces::Program& program) {
  std::vector<double> tasks;
  for (const traces::Block& block : trace.blocks) {
    tasks.push_back(std::ranges::count_if(
        block.ops, [](const traces::Op& op) { return !std::holds_alternative<traces::Join>(op.action); }));
  }
  double count = 0;
  for (const traces::Call& call : program.calls) count += call.times * tasks[call.block];
  return count;
}

double flow_count(const traces::Trace& trace, const Folding& folding, TaskFactory& factory) {
  double count = 0;
  for (int id = 0; id < static_cast<int>(folding.ranks.size()); ++id) {
    for (const traces::Call& call : trace.programs[trace.program_of_rank[folding.ranks[id].first]].calls) {
      for (const BoundOp& op : factory.block(id, call.block)) {
        if (op.group >= 0 && folding.groups[op.group].members[0] == id)
          count += call.times * factory.info(op.work).flows;
      }
    }
  }
  return count;
}

Folding checked_fold(const traces::Trace& trace, PriceBook& book, Fidelity fidelity) {
  std::vector<double> tasks;
  for (const traces::Program& program : trace.programs) tasks.push_back(task_count(trace, program));
  double total = 0;
  if (fidelity != Fidelity::folded) {
    for (const int program : trace.program_of_rank) total += tasks[program];
    refuse_past(total, kMostOperations, "operations", fidelity);
  }
  Folding folding = fold(trace, book, fidelity == Fidelity::folded);
  total = 0;
  for (const RankClass& ranks : folding.ranks) total += tasks[trace.program_of_rank[ranks.first]];
  refuse_past(total, kMostOperations, "operations", fidelity);

  return folding;
}

Replay run_folded(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
                  Fidelity fidelity, std::span<const double> slowdowns, const Observer* observer = nullptr) {
  sim::Engine engine;
  if (observer != nullptr && observer->rates) {
    engine.observe([&](sim::FlowId flow, const sim::Demand& demand, double rate) {
      observer->rates(engine.now(), flow, demand, rate);
    });
  }
  sim::TaskGraph graph(engine);
  TaskFactory factory(trace, platform, folding, fidelity == Fidelity::exact, engine, graph, slowdowns);
  if (fidelity == Fidelity::exact)
    refuse_past(flow_count(trace, folding, factory), 5 * kMostOperations, "flows", fidelity);
  Hosts hosts(trace, folding, factory, engine, graph);
  for (int id = 0; id < static_cast<int>(folding.ranks.size()); ++id) hosts.resume(id);
  const sim::Timeline timeline = graph.run();
  if (observer != nullptr) observer->finished({trace, folding, factory, timeline});
  return account(trace, platform, folding, factory, timeline);
}

// Box and Muller's transform.
double normal_draw(std::uint64_t stream) {
  const auto uniform = [&](int index) {
    return (static_cast<double>(sim::blend(stream, index) >> 11) + 0.5) * 0x1p-53;
  };
  return std::sqrt(-2 * std::log(uniform(0))) * std::cos(2 * std::numbers::pi * uniform(1));
}

}  // namespace

Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity) {
  PriceBook book(platform);
  return replay(trace, book, fidelity);
}

Replay replay(const traces::Trace& trace, PriceBook& book, Fidelity fidelity) {
  return run_folded(trace, book.platform(), checked_fold(trace, book, fidelity), fidelity, {});
}

Replay replay(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
              const Observer& observer) {
  PriceBook book(platform);
  return run_folded(trace, platform, checked_fold(trace, book, fidelity), fidelity, {}, &observer);
}

std::vector<sim::Duration> sample_steps(const traces::Trace& trace, const cost_models::Platform& platform,
                                        Fidelity fidelity, Jitter jitter) {
  PriceBook book(platform);
  const Folding folding = checked_fold(trace, book, fidelity);
  std::vector<sim::Duration> times(jitter.steps);
  const auto play = [&](int step) {
    std::vector<double> slowdowns(folding.ranks.size());
    for (std::size_t rank = 0; rank < folding.class_of_rank.size(); ++rank) {
      double& worst = slowdowns[folding.class_of_rank[rank]];
      worst =
          std::max(worst, std::exp(jitter.deviation * normal_draw(sim::blend(sim::blend(jitter.seed, step), rank))));
    }
    times[step] = run_folded(trace, platform, folding, fidelity, slowdowns).time;
  };
  // One step at a time, so that all threads stop soon after one is interrupted.
  tbb::parallel_for(0, jitter.steps, play, tbb::simple_partitioner());
  return times;
}

}  // namespace hopcast::planner
