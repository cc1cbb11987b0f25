#include "hopcast/planner/replay/replay.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "hopcast/planner/replay/accounting.hpp"
#include "hopcast/planner/replay/folded_run.hpp"
#include "hopcast/planner/replay/hosts.hpp"
#include "hopcast/sim/symmetry.hpp"

namespace hopcast::planner {
namespace {

bool folds(Fidelity fidelity) { return fidelity == Fidelity::folded || fidelity == Fidelity::complete; }

bool hashes_between_leaves(const topology::Cluster& cluster) {
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  return fabric.routing == topology::Routing::ecmp && cluster.node_count() > fabric.nodes_per_leaf;
}

void refuse_past(double count, double limit, std::string_view what, Fidelity fidelity) {
  if (count <= limit) return;
  const std::string cause = fmt::format("this step takes {:.0f} {}, over the limit of {:.0f}", count, what, limit);
  if (fidelity == Fidelity::folded) {
    throw TooLarge("global_batch", cause +
                                       "; use a smaller global_batch or a larger micro_batch, or a cluster without "
                                       "ECMP or flaws, which keep ranks from folding");
  }
  const char* const flag = fidelity == Fidelity::exact ? "--exact" : folds(fidelity) ? "--no-shortcuts" : "--no-fold";
  throw TooLarge(flag, cause + "; use a smaller job, or leave this flag out");
}

std::vector<double> tasks_by_program(const traces::Trace& trace) {
  std::vector<double> tasks;
  for (const traces::Block& block : trace.blocks) {
    tasks.push_back(std::ranges::count_if(
        block.ops, [](const traces::Op& op) { return !std::holds_alternative<traces::Join>(op.action); }));
  }
  std::vector<double> counts;
  for (const traces::Program& program : trace.programs) {
    double& count = counts.emplace_back();
    for (const traces::Call& call : program.calls) count += call.times * tasks[call.block];
  }
  return counts;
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

// Box and Muller's transform.
double normal_draw(std::uint64_t stream) {
  const auto uniform = [&](int index) {
    return (static_cast<double>(sim::blend(stream, index) >> 11) + 0.5) * 0x1p-53;
  };
  return std::sqrt(-2 * std::log(uniform(0))) * std::cos(2 * std::numbers::pi * uniform(1));
}

}  // namespace

double operation_count(const traces::Trace& trace) {
  const std::vector<double> tasks = tasks_by_program(trace);
  double total = 0;
  for (const int program : trace.program_of_rank) total += tasks[program];
  return total;
}

Folding checked_fold(const traces::Trace& trace, PriceBook& book, Fidelity fidelity, const KeptApart& apart) {
  if (!folds(fidelity)) refuse_past(operation_count(trace), kMostOperations, "operations", fidelity);
  // Hashed routes leave few ranks alike, and finding those takes long.
  constexpr double kMostFoldingUnderEcmp = 2;
  if (fidelity == Fidelity::complete && hashes_between_leaves(book.platform().cluster()))
    refuse_past(operation_count(trace), kMostFoldingUnderEcmp * kMostOperations, "operations", fidelity);
  Folding folding = fold(trace, book, folds(fidelity), apart);
  const std::vector<double> tasks = tasks_by_program(trace);
  double total = 0;
  for (const RankClass& ranks : folding.ranks) total += tasks[trace.program_of_rank[ranks.first]];
  refuse_past(total, kMostOperations, "operations", fidelity);
  return folding;
}

Replay run_folded(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
                  Fidelity fidelity, std::span<const double> slowdowns, const Observer* observer,
                  const std::function<void(sim::Engine&, TaskFactory&)>& prepare) {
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
  if (prepare) prepare(engine, factory);
  Hosts hosts(trace, folding, factory, engine, graph);
  hosts.start();
  const sim::Timeline timeline = graph.run();
  if (observer != nullptr) observer->finished({trace, folding, factory, timeline});
  return account(trace, platform, folding, factory, timeline);
}

double jitter_slowdown(Jitter jitter, int step, traces::Rank rank) {
  return std::exp(jitter.deviation * normal_draw(sim::blend(sim::blend(jitter.seed, step), rank)));
}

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
      worst = std::max(worst, jitter_slowdown(jitter, step, static_cast<traces::Rank>(rank)));
    }
    times[step] = run_folded(trace, platform, folding, fidelity, slowdowns).time;
  };
  // One step at a time, so that all threads stop soon after one is interrupted.
  tbb::parallel_for(0, jitter.steps, play, tbb::simple_partitioner());
  return times;
}

}  // namespace hopcast::planner
