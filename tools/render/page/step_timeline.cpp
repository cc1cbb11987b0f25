#include "hopcast/tools/render/page/step_timeline.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "hopcast/traces/job/schedule.hpp"

namespace hopcast::tools {
namespace {

using sim::Duration;

constexpr std::size_t kMostSpans = 40'000;
constexpr std::array<std::string_view, 4> kPassLabels = {"forward", "backward", "input gradients", "weight gradients"};

// One pass or message, or several side by side.
struct Stretch {
  Duration start;
  Duration end;
  std::string_view label;
  Duration in_use;
  int count = 1;
  int chunk = 0;
  std::vector<int> micro_batches;  // two for a pair of passes

  // `next` starts no earlier.
  void extend(const Stretch& next) {
    in_use += std::min(next.in_use, std::max(end, next.end) - end);
    end = std::max(end, next.end);
  }
};

struct StageRow {
  traces::Rank rank = 0;
  std::vector<Stretch> passes;
  std::map<traces::Axis, std::vector<Stretch>> traffic;
};

// Each of these begins with a Synchronize in the trace, in this order. A pass over weights alone has none.
std::vector<traces::Pass> opened_passes(const traces::Job& job, int stage, int count) {
  std::vector<traces::Pass> passes;
  if (job.serves()) {
    for (int round = 0; round < count; ++round) passes.push_back({round});
    return passes;
  }
  passes = passes_of(job, count / (2 * job.chunks()), stage);
  std::erase_if(passes, [](const traces::Pass& pass) { return pass.kind == traces::PassKind::weights; });
  return passes;
}

bool opens_pass(const traces::Op& op) {
  const auto* wait = std::get_if<traces::Synchronize>(&op.action);
  return wait != nullptr && wait->starts_pass;
}

StageRow stage_row(const planner::FinishedRun& run, const traces::Job& job, int stage, int rank_class) {
  int opened = 0;
  run.walk(rank_class, [&](const planner::BoundOp& bound, sim::TaskId) { opened += opens_pass(*bound.op) ? 1 : 0; });
  const std::vector<traces::Pass> passes = opened_passes(job, stage, std::exchange(opened, 0));

  StageRow row = {run.folding.ranks[rank_class].first};
  int drawn = 0;
  run.walk(rank_class, [&](const planner::BoundOp& bound, sim::TaskId task) {
    const traces::Op& op = *bound.op;
    opened += opens_pass(op) ? 1 : 0;
    if (task == sim::kNone) return;
    const sim::Span& span = run.timeline.spans[task];
    Stretch own = {span.start, span.end, op.name, span.end - span.start};
    if (const auto use = planner::use_of(op))
      row.traffic[run.trace.communicators[use->communicator].axis].push_back(own);
    const auto* compute = std::get_if<traces::Compute>(&op.action);
    if (compute == nullptr) return;

    if (compute->role == traces::ComputeRole::weight_gradients) {
      own.label = kPassLabels.back();
    } else if (compute->role == traces::ComputeRole::pass && opened > 0) {
      const bool is_pair = opened > 1 && passes.at(opened - 2).paired;
      const traces::Pass& pass = passes.at(opened - 1);
      own.label = is_pair ? "forward and backward" : kPassLabels[static_cast<int>(pass.kind)];
      own.chunk = pass.chunk;
      if (is_pair) own.micro_batches = {passes[opened - 2].micro_batch};
      own.micro_batches.push_back(pass.micro_batch);
    }
    const bool is_new = std::exchange(drawn, opened) != opened;
    if (is_new || row.passes.empty() || row.passes.back().label != own.label) return row.passes.push_back(own);
    row.passes.back().extend(own);
  });
  return row;
}

// At most about twice `most` are left.
std::vector<Stretch> thinned(std::vector<Stretch> all, std::size_t most, Duration length) {
  std::ranges::stable_sort(all, {}, &Stretch::start);
  if (all.size() <= most) return all;
  std::vector<Stretch> kept;
  for (const Stretch& next : all) {
    if (kept.empty() || std::max(next.end - kept.back().end, Duration()) + kept.back().end - kept.back().start >
                            length * (1.0 / most)) {
      kept.push_back(next);
      continue;
    }
    kept.back().extend(next);
    kept.back().micro_batches.clear();
    ++kept.back().count;
    if (kept.back().label != next.label) kept.back().label = "several kinds";
  }
  return kept;
}

// It has no passes, so all of its compute is of one kind.
StageRow recorded_row(const planner::FinishedRun& run, int rank_class) {
  StageRow row = {run.folding.ranks[rank_class].first};
  run.walk(rank_class, [&](const planner::BoundOp& bound, sim::TaskId task) {
    if (task == sim::kNone) return;
    const traces::Op& op = *bound.op;
    const Duration start = run.start_of(op, task);
    const Duration end = run.timeline.spans[task].end;
    if (const auto use = planner::use_of(op)) {
      row.traffic[run.trace.communicators[use->communicator].axis].push_back({start, end, op.name, end - start});
    } else if (std::holds_alternative<traces::Compute>(op.action) && end > start) {
      row.passes.push_back({start, end, "compute", end - start});
    }
  });
  return row;
}

// `row_of` is given a row's number and its class of ranks.
Json timeline_of(const planner::FinishedRun& run, std::size_t row_count,
                 const std::function<StageRow(int, int)>& row_of) {
  // A stage may have several programs, which are next to each other.
  std::map<int, int> first_classes;
  for (int id = 0; id < std::ssize(run.folding.ranks); ++id)
    first_classes.try_emplace(run.trace.program_of_rank[run.folding.ranks[id].first], id);
  const std::size_t most = std::max<std::size_t>(100, kMostSpans / 4 / row_count);

  std::vector<std::string_view> labels;
  const auto lane = [&](std::string_view kind, std::vector<Stretch> stretches) {
    const auto rounded = [](Duration time) { return std::round(time.microseconds() * 100) / 100; };
    Json spans = Json::array();
    for (const Stretch& each : thinned(std::move(stretches), most, run.timeline.end())) {
      const auto label = std::ranges::find(labels, each.label) - labels.begin();
      if (label == std::ssize(labels)) labels.push_back(each.label);
      spans.push_back({rounded(each.start), rounded(each.end - each.start), label, each.count, rounded(each.in_use)});
      if (each.micro_batches.empty()) continue;
      spans.back().push_back(each.micro_batches);
      spans.back().push_back(each.chunk);
    }
    return Json{{"kind", kind}, {"spans", std::move(spans)}};
  };
  Json rows = Json::array();
  for (const auto& [program, id] : first_classes) {
    const std::string& name = run.trace.programs[program].name;
    if (!rows.empty() && rows.back()["name"] == name) continue;
    StageRow row = row_of(static_cast<int>(rows.size()), id);
    Json lanes = Json::array({lane("compute", std::move(row.passes))});
    for (auto& [axis, messages] : row.traffic) lanes.push_back(lane(name_of(axis), std::move(messages)));
    rows.push_back({{"name", name}, {"rank", row.rank}, {"lanes", std::move(lanes)}});
  }
  return {{"length_us", run.timeline.end().microseconds()}, {"labels", labels}, {"rows", std::move(rows)}};
}

}  // namespace

Json step_timeline(const planner::FinishedRun& run, const traces::Job& job) {
  return timeline_of(run, job.stages(),
                     [&](int stage, int rank_class) { return stage_row(run, job, stage, rank_class); });
}

Json recording_timeline(const planner::FinishedRun& run) {
  return timeline_of(run, run.trace.programs.size(),
                     [&](int /*row*/, int rank_class) { return recorded_row(run, rank_class); });
}

}  // namespace hopcast::tools
