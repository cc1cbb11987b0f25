#include "hopcast/tools/tracing/replaying.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/sim/task_graph.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/tracing/exports.hpp"
#include "hopcast/tools/tracing/recorded.hpp"
#include "hopcast/traces/recorded/to_trace.hpp"

namespace hopcast::tools {
namespace {

using planner::RecordedPrediction;

void refuse_job_flags(const input::Object& flags) {
  input::Names names = {"model", "job", "replan", "emit", "explain"};
  for (const traces::Key& key : traces::job_keys()) names.push_back(key.name);
  for (const std::string_view name : names) {
    if (flags.has(name))
      throw input::Error(flag_name(name), "a recording fixes the model and the job; leave out this or --trace");
  }
}

int ranks_to_replay(Request& request, const traces::Recording& recording, const topology::Cluster& cluster) {
  const int gpus = cluster.gpu_count();
  if (request.flags.has("ranks"))
    return request.flags.text("ranks") == "all" ? gpus : request.flags.count("ranks", {1, 1.0 * gpus});
  if (recording.world > gpus) {
    throw input::Error("--cluster",
                       fmt::format("it has {}, and the recorded job has {} ranks; use more nodes, or shrink "
                                   "its data parallelism with --ranks all",
                                   counted(gpus, "GPU"), recording.world));
  }
  return recording.world > 0 ? recording.world : gpus;
}

RecordedPrediction replay_recording(const traces::Recording& recording, const traces::Trace& trace,
                                    const cost_models::Platform& platform, const input::Object& flags) {
  try {
    return predict_recorded(trace, recording.steps, platform, read_fidelity(flags));
  } catch (const sim::Deadlock& deadlock) {
    throw input::Error(recording.source, fmt::format("its ranks wait for each other for ever: {}", deadlock.what()));
  } catch (const planner::TooLarge&) {
    throw input::Error(recording.source,
                       "its replay is over the limit of operations or flows; take one --step or fewer "
                       "--ranks, and leave out --no-fold and --exact");
  }
}

// A group may have grown or shrunk since it was recorded. Null if there is none.
const traces::MessageTimes* as_recorded(const traces::Summary& summary, const traces::MessageKind& kind) {
  auto found = summary.messages.find(kind);
  if (found == summary.messages.end()) found = summary.messages.lower_bound({kind.op, kind.size});
  const bool is_same = found != summary.messages.end() && found->first.op == kind.op && found->first.size == kind.size;
  return is_same && found->second.seconds > 0 ? &found->second : nullptr;
}

// A recording and its replay, side by side.
struct Replayed {
  const traces::Recording& recording;
  traces::Summary summary;
  RecordedPrediction prediction;
  int ranks = 0;

  double calls_share() const { return 1.0 / recording.steps / ranks; }
};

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
    text += fmt::format(
        ". {} of it is exposed transfer, and {} waiting for late ranks. Compute and the host keep their recorded times",
        percent(prediction.mean.exposed / prediction.step), percent(prediction.mean.exposed_late / prediction.step));
  }
  text += ".";
  if (recording.world > 0 && replayed.ranks > static_cast<int>(recording.ranks.size()))
    text += " A rank that was not recorded copies one that was.";
  if (replayed.ranks < gpus)
    text += fmt::format(" The job runs on {} of the {} GPUs; --ranks all widens its data parallelism.",
                        grouped(replayed.ranks), grouped(gpus));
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
  const std::string rest =
      kinds.size() > kMostMessageRows ? fmt::format("--json has all {} kinds.\n", grouped(kinds.size())) : "";
  return "\n" + table("<>>>>>><", rows) + rest;
}

}  // namespace

std::vector<Flag> recording_flags() {
  return {{"trace", "FILE...", "Replay a recorded job; see `hopcast trace --help`"},
          kStepFlag,
          {"ranks", "N|all", "Replay it on so many GPUs, by changing its data parallelism"}};
}

void refuse_recording_flags(const Request& request) {
  for (const Flag& flag : recording_flags()) {
    if (request.flags.has(flag.name)) throw input::Error(flag_name(flag.name), "this needs --trace");
  }
}

Answer simulate_recording(Request& request) {
  refuse_job_flags(request.flags);
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  traces::Recording recording = load_recorded(request);
  const int ranks = ranks_to_replay(request, recording, cluster);
  Replayed replayed = {recording, summarise(recording, ranks), {}, ranks};
  const traces::Trace trace = to_trace(recording, ranks, request.warnings);
  // Most of a long trace's memory.
  for (traces::RankRecord& rank : recording.ranks) rank.activities = {};
  replayed.prediction = replay_recording(recording, trace, platform, request.flags);
  warn_of_idle_keys(request, planner::cluster_key_effects(
                                 cluster, {.links = planner::kinds_of(replayed.prediction.links), .runs_steps = true}));
  export_trace(request, trace, platform);
  return {replayed_json(replayed), cluster_line(cluster) + trace_line(recording) + "\n" +
                                       replayed_sentences(replayed, cluster.gpu_count()) +
                                       replayed_time_table(replayed) + replayed_message_table(replayed)};
}

RecordedVariants::RecordedVariants(Request& request) {
  refuse_job_flags(request.flags);
  recording_ = load_recorded(request);
}

std::string RecordedVariants::heading() const { return trace_line(recording_); }

Json RecordedVariants::figures(Request& variant) const {
  refuse_job_flags(variant.flags);
  const topology::Cluster cluster = load_cluster(variant);
  const cost_models::Profile profile = load_profile(variant);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(variant, platform);
  try {
    const int ranks = ranks_to_replay(variant, recording_, cluster);
    const RecordedPrediction prediction =
        replay_recording(recording_, to_trace(recording_, ranks, variant.warnings), platform, variant.flags);
    const traces::RankTimes& mean = prediction.mean;
    Json row = times_json(mean, prediction.step);
    row.update({{"gpus", ranks},
                {"breakdown_s",
                 {{"compute", mean.compute.seconds()},
                  {"transfer", mean.exposed.seconds()},
                  {"bubble", mean.exposed_late.seconds()},
                  {"idle", mean.idle.seconds()}}}});
    return row;
  } catch (const input::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace hopcast::tools
