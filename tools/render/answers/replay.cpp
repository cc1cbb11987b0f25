#include "hopcast/tools/render/answers/replay.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/recorded.hpp"
#include "hopcast/tools/render/replayed_compute.hpp"

namespace hopcast::tools {
namespace {

using planner::RecordedPrediction;

// A group may have grown or shrunk since it was recorded. Null if there is none.
const traces::MessageTimes* as_recorded(const traces::Summary& summary, const traces::MessageKind& kind) {
  auto found = summary.messages.find(kind);
  if (found == summary.messages.end()) found = summary.messages.lower_bound({kind.op, kind.size});
  const bool is_same = found != summary.messages.end() && found->first.op == kind.op && found->first.size == kind.size;
  return is_same && found->second.seconds > 0 ? &found->second : nullptr;
}

// Where the times of compute come from.
Json compute_json(const Replayed& replayed) {
  if (!replayed.recording.has_compute) return Json::object();
  if (replayed.captured) {
    Json json = captured_json(*replayed.captured);
    json["compute_basis"] = pricing_sentence(*replayed.captured);
    return json;
  }
  return {{"rescaled_share", replayed.rescaled.share},
          {"compute_basis", rescaling_sentence(replayed.rescaled, replayed.recording)}};
}

Json replayed_json(const Replayed& replayed) {
  const RecordedPrediction& prediction = replayed.prediction;
  Json json = times_json(prediction.mean, prediction.step);
  for (const char* key : {"peak_memory_gib", "fits", "tokens_per_s", "mfu"}) json[key] = nullptr;
  Json messages = Json::array();
  for (const auto& [kind, message] : prediction.messages) {
    const traces::MessageTimes* recorded = as_recorded(replayed.summary, kind);
    Json own = message_json(kind, message.times, replayed.calls_share());
    own.update({{"algorithm", message.algorithm},
                {"limit", message.limit},
                {"recorded_fastest_us", recorded != nullptr ? Json(recorded->fastest.microseconds()) : Json()}});
    messages.push_back(std::move(own));
  }
  Json links = Json::array();
  for (const planner::LinkUse& link : prediction.links) {
    links.push_back({{"kind", link.kind},
                     {"wire_bytes", link.carried.count() / replayed.recording.steps},
                     {"utilisation", link.utilisation}});
  }
  json.update({{"gpus", replayed.ranks},
               {"format", name_of(replayed.recording.format)},
               {"steps", replayed.recording.steps},
               {"recorded", recorded_times_json(replayed.recording, replayed.summary.mean)},
               {"messages", messages},
               {"links", links}});
  json.update(compute_json(replayed));
  if (replayed.captured) {
    json.update(
        {{"operators", operators_json(*replayed.captured)}, {"assumptions", replayed.recording.capture->assumptions}});
  }
  return json;
}

std::string replayed_sentences(const Replayed& replayed, int gpus) {
  const traces::Recording& recording = replayed.recording;
  const RecordedPrediction& prediction = replayed.prediction;
  std::string text = fmt::format("{} {}", recording.has_compute ? "A step takes" : "One after another, the calls take",
                                 to_string(prediction.step));
  if (const std::optional<sim::Duration> span = recorded_span(recording))
    text += fmt::format(", against {} as recorded", to_string(*span * (1.0 / recording.steps)));
  if (recording.has_compute && prediction.step > sim::Duration()) {
    text += fmt::format(". {} of it is exposed transfer, and {} waiting for late ranks",
                        percent(prediction.mean.exposed / prediction.step),
                        percent(prediction.mean.exposed_late / prediction.step));
  }
  text += ".";
  if (replayed.captured) {
    text += fmt::format(" {} {}", memory_sentence(*replayed.captured), pricing_sentence(*replayed.captured));
  } else if (recording.has_compute) {
    text += " " + rescaling_sentence(replayed.rescaled, recording);
  }
  if (!replayed.captured && recording.world > 0 && replayed.ranks > static_cast<int>(recording.ranks.size()))
    text += " A rank that was not recorded copies one that was.";
  if (replayed.ranks < gpus) {
    text += fmt::format(" The job runs on {} of the {} GPUs; {}.", grouped(replayed.ranks), grouped(gpus),
                        replayed.captured ? fmt::format("capture it with --ranks {} to use them all", gpus)
                                          : "--ranks all widens its data parallelism");
  }
  return paragraph(text);
}

std::string replayed_time_table(const Replayed& replayed) {
  using traces::RankTimes;
  if (!replayed.recording.has_compute) return "";
  constexpr std::array<std::pair<const char*, sim::Duration RankTimes::*>, 5> kParts = {
      {{"compute", &RankTimes::compute},
       {"exposed transfer", &RankTimes::exposed},
       {"exposed wait", &RankTimes::exposed_late},
       {"idle", &RankTimes::idle},
       {"all communication", &RankTimes::communication}}};
  const bool has_starts = replayed.recording.has_starts;
  std::vector<Row> rows = {{"Mean GPU", "predicted"}};
  if (has_starts) rows[0].emplace_back("recorded");
  for (const auto& [name, part] : kParts) {
    rows.push_back({name, seconds_text((replayed.prediction.mean.*part).seconds())});
    if (has_starts) rows.back().push_back(seconds_text((replayed.summary.mean.*part).seconds()));
  }
  return "\n" + table(has_starts ? "<>>" : "<>", rows);
}

std::string replayed_message_table(const Replayed& replayed) {
  const auto& messages = replayed.prediction.messages;
  if (messages.empty()) return "";
  std::vector<std::pair<traces::MessageKind, planner::PredictedMessage>> kinds(messages.begin(), messages.end());
  std::ranges::stable_sort(kinds, std::greater(), [](const auto& entry) { return entry.second.times.seconds; });
  std::vector<Row> rows = {{"Messages", "size", "ranks", "calls a GPU", "transfer", "wait", "best recorded", "limit"}};
  for (const auto& [kind, message] : std::span(kinds).first(std::min(kMostMessageRows, kinds.size()))) {
    const traces::MessageTimes& times = message.times;
    const traces::MessageTimes* recorded = as_recorded(replayed.summary, kind);
    rows.push_back({kind.op, to_string(*kind.size), grouped(kind.ranks),
                    calls_text(times.calls * replayed.calls_share()),
                    seconds_text((times.seconds - times.late_seconds) / times.calls),
                    seconds_text(times.late_seconds / times.calls),
                    seconds_text(recorded != nullptr ? recorded->fastest.seconds() : 0), message.limit});
  }
  // A capture has no recorded times.
  constexpr int kRecordedColumn = 6;
  for (Row& row : rows) {
    if (replayed.captured) row.erase(row.begin() + kRecordedColumn);
  }
  const std::string rest =
      kinds.size() > kMostMessageRows ? fmt::format("--json has all {} kinds.\n", grouped(kinds.size())) : "";
  return "\n" + table(replayed.captured ? "<>>>>><" : "<>>>>>><", rows) + rest + "\n" + paragraph(kRecordedTimesLegend);
}

}  // namespace

Answer replay_answer(const Replayed& replayed, const topology::Cluster& cluster) {
  std::string text = cluster_line(cluster) + trace_line(replayed.recording) + "\n" +
                     replayed_sentences(replayed, cluster.gpu_count()) + replayed_time_table(replayed) +
                     replayed_message_table(replayed);
  if (replayed.captured) text += operator_table(*replayed.captured) + assumption_list(replayed.recording);
  return {replayed_json(replayed), text};
}

Json replay_row(const Replayed& replayed) {
  const RecordedPrediction& prediction = replayed.prediction;
  const traces::RankTimes& mean = prediction.mean;
  Json row = times_json(mean, prediction.step);
  row.update(compute_json(replayed));
  row.update({{"gpus", replayed.ranks},
              {"breakdown_s",
               {{"compute", mean.compute.seconds()},
                {"transfer", mean.exposed.seconds()},
                {"bubble", mean.exposed_late.seconds()},
                {"idle", mean.idle.seconds()}}}});
  return row;
}

}  // namespace hopcast::tools
