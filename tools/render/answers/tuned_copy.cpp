#include "hopcast/tools/render/answers/tuned_copy.hpp"

#include <cmath>
#include <map>

#include <fmt/core.h>

#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/terminal_plot.hpp"

namespace hopcast::tools {
namespace {

using planner::CopyTrial;

std::string engine_name(const CopyTrial& trial) {
  return trial.request.engine == cost_models::Mover::kernel ? "kernel" : "copy";
}

std::string chunk_name(sim::Bytes chunk) { return chunk == sim::Bytes() ? "whole" : to_string(chunk); }

sim::Bandwidth rate_of(const CopyTrial& trial) { return trial.request.size / trial.result.time; }

Json copy_json(const CopyTrial& trial) {
  return {{"path", trial.result.route.name},
          {"engine", engine_name(trial)},
          {"chunk_bytes", std::llround(trial.request.chunk.count())},
          {"streams", trial.request.streams},
          {"time_us", trial.result.time.microseconds()},
          {"gb_s", rate_of(trial).gigabytes_per_second()},
          {"limit", trial.result.limit}};
}

std::string way_table(const std::vector<CopyTrial>& trials) {
  std::vector<const CopyTrial*> bests;
  for (const CopyTrial& trial : trials) {
    if (bests.empty() || bests.back()->request.path != trial.request.path ||
        bests.back()->request.engine != trial.request.engine)
      bests.push_back(&trial);
    if (trial.result.time * 1.01 < bests.back()->result.time) bests.back() = &trial;
  }
  std::vector<Row> rows = {{"Each path at its best", "engine", "chunk", "streams", "time", "rate", "limit"}};
  for (const CopyTrial* best : bests) {
    rows.push_back({best->result.route.name, engine_name(*best), chunk_name(best->request.chunk),
                    std::to_string(best->request.streams), to_string(best->result.time), to_string(rate_of(*best)),
                    input::printable(best->result.limit)});
  }
  return table("<<>>>><", rows);
}

// On the path and engine of the best.
std::string chunk_table(const std::vector<CopyTrial>& trials, const CopyTrial& best) {
  std::vector<Row> rows = {{"GB/s by chunk"}};
  for (const CopyTrial& trial : trials) {
    if (trial.request.path != best.request.path || trial.request.engine != best.request.engine) continue;
    if (rows.back()[0] != chunk_name(trial.request.chunk)) rows.push_back({chunk_name(trial.request.chunk)});
    rows.back().push_back(fmt::format("{:.2f}{}", rate_of(trial).gigabytes_per_second(), &trial == &best ? '*' : ' '));
    if (rows.back().size() > rows[0].size()) rows[0].push_back(counted(trial.request.streams, "stream") + " ");
  }
  return table(std::string(rows[0].size(), '>'), rows);
}

// With the path, engine and streams of the best.
std::string chunk_plot(const std::vector<CopyTrial>& trials, const CopyTrial& best) {
  std::map<sim::Bytes, const CopyTrial*> by_chunk;
  for (const CopyTrial& trial : trials) {
    const cost_models::CopyRequest& copy = trial.request;
    const bool is_whole = copy.chunk == sim::Bytes();
    if (copy.path == best.request.path && copy.engine == best.request.engine &&
        (is_whole || copy.streams == best.request.streams))
      by_chunk[is_whole ? copy.size : copy.chunk] = &trial;
  }
  Curve curve = {fmt::format("Rate against the chunk, on {}; * is the best", counted(best.request.streams, "stream")),
                 {},
                 [](double rate) { return fmt::format("{:.1f} GB/s", rate); }};
  for (const auto& [chunk, trial] : by_chunk) {
    if (trial->request.chunk == best.request.chunk) curve.marked = curve.points.size();
    curve.points.push_back({chunk_name(trial->request.chunk), rate_of(*trial).gigabytes_per_second()});
  }
  return terminal_plot(curve);
}

}  // namespace

Answer tuned_copy_answer(const topology::Cluster& cluster, const planner::CopyTuning& tuning) {
  const CopyTrial& given = tuning.trials[0];
  const CopyTrial& best = tuning.trials[tuning.best];
  const std::string_view mover = best.request.engine == cost_models::Mover::kernel ? "a kernel" : "a copy engine";
  const std::string pieces = best.request.chunk == sim::Bytes()
                                 ? "in one piece"
                                 : fmt::format("in chunks of {} on {}", to_string(best.request.chunk),
                                               counted(best.request.streams, "stream"));
  const std::string gain = tuning.best == 0 ? "Nothing beats the plain copy by 1%."
                                            : fmt::format("That is {:.2f} times as fast as the plain copy.",
                                                          given.result.time / best.result.time);
  const std::string summary =
      fmt::format("The best way to move {} is by {} with {}, {}: {}, or {}. {}", to_string(best.request.size),
                  best.result.route.name, mover, pieces, to_string(best.result.time), to_string(rate_of(best)), gain);
  Answer answer = {{{"summary", summary}, {"best", copy_json(best)}, {"given", copy_json(given)}},
                   cluster_line(cluster) + "\n" + paragraph(summary) + "\n" + way_table(tuning.trials) + "\n" +
                       chunk_table(tuning.trials, best) + chunk_plot(tuning.trials, best)};
  for (const CopyTrial& trial : tuning.trials) answer.json["trials"].push_back(copy_json(trial));
  return answer;
}

}  // namespace hopcast::tools
