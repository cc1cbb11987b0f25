#include "hopcast/tools/commands/support/replaying.hpp"

#include <fmt/core.h>

#include "hopcast/sim/task_graph.hpp"
#include "hopcast/tools/commands/support/exports.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/replay.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/page/step_timeline.hpp"
#include "hopcast/tools/render/recorded.hpp"
#include "hopcast/traces/recorded/to_trace.hpp"

namespace hopcast::tools {
namespace {

using planner::RecordedPrediction;

void refuse_job_flags(const input::Object& flags) {
  input::Names names = {"model", "job", "replan", "emit", "launcher", "explain"};
  for (const traces::Key& key : traces::job_keys()) names.push_back(key.name);
  for (const std::string_view name : names) {
    if (flags.has(name))
      throw input::Error(flag_name(name), "a recording fixes the model and the job; leave out this or --trace");
  }
}

// Empty without --ranks.
std::optional<int> ranks_asked_for(const input::Object& flags, int gpus) {
  if (!flags.has("ranks")) return std::nullopt;
  return flags.text("ranks") == "all" ? gpus : flags.count("ranks", {1, 1.0 * gpus});
}

// The script's shards and groups were cut for its ranks, so no other number will do.
int captured_ranks(const Request& request, const traces::Recording& recording, int gpus) {
  const int wanted = ranks_asked_for(request.flags, gpus).value_or(std::min(gpus, recording.world));
  if (wanted == recording.world) return wanted;
  throw input::Error(request.flags.has("ranks") ? "--ranks" : "--cluster",
                     fmt::format("the script was captured for {}, and cannot be replayed on {}; "
                                 "capture it again with --ranks {}",
                                 counted(recording.world, "rank"), counted(wanted, "GPU"), wanted));
}

int ranks_to_replay(Request& request, const traces::Recording& recording, const topology::Cluster& cluster) {
  const int gpus = cluster.gpu_count();
  if (recording.capture) return captured_ranks(request, recording, gpus);
  if (const std::optional<int> ranks = ranks_asked_for(request.flags, gpus)) return *ranks;
  if (recording.world > gpus) {
    throw input::Error("--cluster",
                       fmt::format("it has {}, and the recorded job has {} ranks; use more nodes, or shrink "
                                   "its data parallelism with --ranks all",
                                   counted(gpus, "GPU"), recording.world));
  }
  return recording.world > 0 ? recording.world : gpus;
}

// Fills in what `replayed` says of its compute.
traces::Trace trace_to_replay(Replayed& replayed, const cost_models::Platform& platform, Request& request) {
  const traces::Recording& recording = replayed.recording;
  if (!recording.capture) replayed.rescaled = planner::rescale(recording, platform);
  traces::Trace trace = to_trace(recording, replayed.ranks, request.warnings, replayed.rescaled.time_of);
  if (recording.capture) replayed.captured = planner::captured_figures(recording, trace, platform);
  return trace;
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

}  // namespace

std::vector<Flag> recording_flags() {
  return {{"trace", "FILE...", "Replay a recorded job or a captured script; see `hopcast trace --help`"},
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
  if (request.repeated.contains("incident"))
    throw input::Error("--incident", "this needs a model and a job, and cannot be added to a recording");
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  traces::Recording recording = load_recorded(request);
  const int ranks = ranks_to_replay(request, recording, cluster);
  Replayed replayed = {recording, summarise(recording, ranks), {}, ranks};
  const traces::Trace trace = trace_to_replay(replayed, platform, request);
  // Most of a long trace's memory.
  for (traces::RankRecord& rank : recording.ranks) rank.activities = {};
  replayed.prediction = replay_recording(recording, trace, platform, request.flags);
  warn_of_idle_keys(request, planner::cluster_key_effects(
                                 cluster, {.links = planner::kinds_of(replayed.prediction.links), .runs_steps = true}));
  export_trace(request, trace, platform);
  Answer answer = replay_answer(replayed, cluster);
  if (request.has_report && recording.has_compute) {
    const auto draw = [&](const planner::FinishedRun& run) { answer.pictures["timeline"] = recording_timeline(run); };
    replay(trace, platform, read_fidelity(request.flags), {.finished = draw});
  }
  return answer;
}

RecordedVariants::RecordedVariants(Request& request) {
  refuse_job_flags(request.flags);
  recording_ = load_recorded(request);
}

std::string RecordedVariants::heading() const { return trace_line(recording_) + assumption_list(recording_); }

Json RecordedVariants::figures(Request& variant) const {
  refuse_job_flags(variant.flags);
  const topology::Cluster cluster = load_cluster(variant);
  const cost_models::Profile profile = load_profile(variant);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(variant, platform);
  try {
    Replayed replayed = {.recording = recording_, .ranks = ranks_to_replay(variant, recording_, cluster)};
    const traces::Trace trace = trace_to_replay(replayed, platform, variant);
    replayed.prediction = replay_recording(recording_, trace, platform, variant.flags);
    return replay_row(replayed);
  } catch (const input::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace hopcast::tools
