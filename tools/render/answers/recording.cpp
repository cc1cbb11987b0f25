#include "hopcast/tools/render/answers/recording.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/recorded.hpp"

namespace hopcast::tools {
namespace {

using traces::Recording;
using traces::Summary;

double calls_share(const Recording& recording) { return 1.0 / recording.steps / recording.ranks.size(); }

Json summary_json(const Recording& recording, const Summary& summary) {
  Json json = {{"format", name_of(recording.format)},
               {"ranks", recording.world > 0 ? Json(recording.world) : Json()},
               {"steps", recording.steps}};
  json.update(recorded_times_json(recording, summary.mean));
  Json calls = Json::object();
  Json messages = Json::array();
  for (const auto& [kind, times] : summary.messages) {
    calls[kind.op] = calls.value(kind.op, std::int64_t(0)) + std::llround(times.calls);
    messages.push_back(message_json(kind, times, calls_share(recording)));
  }
  Json ranks = Json::array();
  for (const traces::RankRecord& rank : recording.ranks) {
    Json own = {{"rank", rank.rank}, {"file", rank.file}, {"events", rank.census.events}};
    if (recording.format == traces::Format::kineto) {
      std::vector<double> steps;
      for (const sim::Duration step : rank.census.steps) steps.push_back(step.seconds());
      own.update({{"gpu", rank.gpu.empty() ? Json() : Json(rank.gpu)},
                  {"kernels", rank.census.kernels},
                  {"nccl_kernels", rank.census.nccl_kernels},
                  {"nccl_s", rank.census.nccl_time.seconds()},
                  {"profiler_steps_s", steps}});
    }
    if (recording.capture) {
      own.update({{"kernels", rank.census.kernels},
                  {"gemm_flops", summary.flops[ranks.size()].gemm},
                  {"attention_flops", summary.flops[ranks.size()].attention},
                  {"held_memory_gib", rank.memory.held.gibibytes()},
                  {"peak_memory_gib", rank.memory.peak.gibibytes()}});
      json["peak_memory_gib"] = std::max(json.value("peak_memory_gib", 0.0), rank.memory.peak.gibibytes());
      json["assumptions"] = recording.capture->assumptions;
    }
    own.update(recorded_times_json(recording, summary.ranks[ranks.size()]));
    ranks.push_back(std::move(own));
  }
  json.update({{"calls", calls}, {"messages", messages}, {"recorded_ranks", ranks}});
  return json;
}

// The rank that the others wait for is the one that waits least.
std::string straggler_sentence(const Recording& recording, const Summary& summary) {
  const std::optional<std::size_t> late = late_record(summary);
  if (!late) return "";
  return fmt::format(" Rank {} waits least, so it is most often the late one.", recording.ranks[*late].rank);
}

std::string summary_sentences(const Recording& recording, const Summary& summary) {
  const traces::RankTimes& mean = summary.mean;
  const sim::Duration step = mean.compute + mean.exposed + mean.exposed_late + mean.idle;
  if (recording.capture)
    return "This capture has the shapes of one step, and no times. "
           "To time it on a cluster, use `hopcast simulate --trace`.";
  if (!recording.has_starts || step == sim::Duration()) {
    std::string text = recording.has_compute && mean.compute > sim::Duration()
                           ? fmt::format("Compute adds up to {}", to_string(mean.compute))
                           : "It records no compute";
    if (mean.communication > sim::Duration())
      text += fmt::format(", and communication to {}", to_string(mean.communication));
    return text +
           ". It does not say when operations ran, so the step and what is exposed need a cluster: use "
           "`hopcast simulate --trace`.";
  }
  std::string text =
      fmt::format("A step takes {}. Communication runs for {} of it ({}), and {} ({}) is exposed.", to_string(step),
                  to_string(mean.communication), percent(mean.communication / step),
                  to_string(mean.exposed + mean.exposed_late), percent((mean.exposed + mean.exposed_late) / step));
  if (mean.late > sim::Duration()) {
    text += fmt::format(" {}{} of the communication is waiting for late ranks.",
                        static_cast<int>(recording.ranks.size()) == recording.world ? "" : "At least ",
                        percent(mean.late / mean.communication));
  }
  return text + straggler_sentence(recording, summary);
}

std::string captured_rank_table(const Recording& recording, const Summary& summary) {
  std::vector<Row> rows = {
      {"Rank", "operators", "GEMM TFLOP", "attention TFLOP", "GiB between steps", "GiB at the peak"}};
  const auto figure = [](double value) { return fmt::format("{:.{}f}", value, value < 10 ? 2 : 1); };
  for (const traces::RankRecord& rank : recording.ranks) {
    const traces::Flops& flops = summary.flops[rows.size() - 1];
    rows.push_back({std::to_string(rank.rank), grouped(static_cast<double>(rank.census.kernels)),
                    figure(flops.gemm / 1e12), figure(flops.attention / 1e12), figure(rank.memory.held.gibibytes()),
                    figure(rank.memory.peak.gibibytes())});
  }
  return "\n" + table("<>>>>>", rows);
}

std::string rank_table(const Recording& recording, const Summary& summary) {
  if (recording.capture) return captured_rank_table(recording, summary);
  constexpr std::size_t kMostRankRows = 16;
  if (!recording.has_starts) return "";
  std::vector<Row> rows = {{"Rank", "compute", "exposed transfer", "exposed wait", "idle", "all communication"}};
  const auto add = [&](const std::string& name, const traces::RankTimes& times) {
    rows.push_back({name});
    for (const sim::Duration time : {times.compute, times.exposed, times.exposed_late, times.idle, times.communication})
      rows.back().push_back(seconds_text(time.seconds()));
  };
  for (std::size_t index = 0; index < std::min(kMostRankRows, summary.ranks.size()); ++index)
    add(std::to_string(recording.ranks[index].rank), summary.ranks[index]);
  if (summary.ranks.size() > 1) add("mean of " + grouped(summary.ranks.size()), summary.mean);
  return "\n" + table("<>>>>>", rows);
}

// Those that take the most time, or without times, the most bytes.
std::string recorded_message_table(const Recording& recording, const Summary& summary) {
  if (summary.messages.empty()) return "\nIt has no communication.\n";
  std::vector<std::pair<traces::MessageKind, traces::MessageTimes>> kinds(summary.messages.begin(),
                                                                          summary.messages.end());
  std::ranges::stable_sort(kinds, std::greater(), [](const auto& entry) {
    return std::pair(entry.second.seconds, entry.first.size.value_or(sim::Bytes()) * entry.second.calls);
  });
  const bool is_timed = kinds[0].second.seconds > 0;
  std::vector<Row> rows = {{"Messages", "size", "ranks", "calls a GPU"}};
  if (is_timed) rows[0].insert(rows[0].end(), {"transfer", "wait", "fastest", "its rate"});
  for (const auto& [kind, times] : std::span(kinds).first(std::min(kMostMessageRows, kinds.size()))) {
    rows.push_back({kind.op, kind.size ? to_string(*kind.size) : "?", kind.ranks > 0 ? grouped(kind.ranks) : "?",
                    calls_text(times.calls * calls_share(recording))});
    if (!is_timed) continue;
    rows.back().insert(rows.back().end(),
                       {seconds_text((times.seconds - times.late_seconds) / times.calls),
                        seconds_text(times.late_seconds / times.calls), seconds_text(times.fastest.seconds()),
                        kind.size && times.fastest > sim::Duration() ? to_string(*kind.size / times.fastest) : "-"});
  }
  const std::string rest =
      kinds.size() > kMostMessageRows ? fmt::format("--json has all {} kinds.\n", grouped(kinds.size())) : "";
  return "\n" + table(is_timed ? "<>>>>>>>" : "<>>>", rows) + rest;
}

}  // namespace

Answer recording_answer(const traces::Recording& recording, const traces::Summary& summary) {
  const std::string sentences = summary_sentences(recording, summary);
  Answer answer = {summary_json(recording, summary), trace_line(recording) + "\n" + paragraph(sentences)};
  answer.json["summary"] = sentences;
  answer.text += rank_table(recording, summary) + recorded_message_table(recording, summary);
  if (summary.mean.communication > sim::Duration()) answer.text += "\n" + paragraph(kRecordedTimesLegend);
  answer.text += assumption_list(recording);
  return answer;
}

}  // namespace hopcast::tools
