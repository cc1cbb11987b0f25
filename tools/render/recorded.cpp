#include "hopcast/tools/render/recorded.hpp"

#include <cmath>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {

std::string trace_line(const traces::Recording& recording) {
  constexpr std::array kFormats = {"PyTorch profiler", "Chakra", "NCCL log", "SimAI workload"};
  const auto recorded = static_cast<int>(recording.ranks.size());
  const std::string kind = recording.capture ? "a script captured with " + recording.capture->made_with
                                             : kFormats[static_cast<int>(recording.format)];
  std::string text = fmt::format("Trace    {}: {}; ", recording.source, kind);
  if (recording.world == 0) {
    text += "one rank of any number";
  } else {
    text += (recorded < recording.world ? grouped(recorded) + " of " : "") + counted(recording.world, "rank");
  }
  if (!recording.ranks[0].gpu.empty()) text += " on " + recording.ranks[0].gpu;
  if (recording.steps > 1) text += "; the mean of " + counted(recording.steps, "step");
  return paragraph(text, "         ");
}

std::string assumption_list(const traces::Recording& recording) {
  if (!recording.capture || recording.capture->assumptions.empty()) return "";
  std::string text = "\nThe capture assumes that:\n";
  for (const std::string& assumption : recording.capture->assumptions) text += paragraph("- " + assumption, "  ");
  return text;
}

Json times_json(const traces::RankTimes& times, std::optional<sim::Duration> step) {
  const auto placed = [&](sim::Duration time) { return step ? Json(time.seconds()) : Json(); };
  return {{"step_time_s", placed(step.value_or(sim::Duration()))},
          {"compute_s", times.compute.seconds()},
          {"comm_s", times.communication.seconds()},
          {"comm_share", step > sim::Duration() ? Json(times.communication / *step) : Json()},
          {"late_s", placed(times.late)},
          {"exposed_comm_s", placed(times.exposed)},
          {"exposed_late_s", placed(times.exposed_late)},
          {"idle_s", placed(times.idle)}};
}

Json recorded_times_json(const traces::Recording& recording, const traces::RankTimes& times) {
  const sim::Duration step = times.compute + times.exposed + times.exposed_late + times.idle;
  Json json = times_json(times, recording.has_starts ? std::optional(step) : std::nullopt);
  if (!recording.has_compute || recording.capture) json["compute_s"] = nullptr;
  if (!recording.has_starts && times.communication == sim::Duration()) json["comm_s"] = nullptr;
  return json;
}

Json message_json(const traces::MessageKind& kind, const traces::MessageTimes& times, double share) {
  const auto timed = [&](double seconds) { return times.seconds > 0 ? Json(1e6 * seconds) : Json(); };
  return {{"op", kind.op},
          {"bytes", kind.size ? Json(std::llround(kind.size->count())) : Json()},
          {"ranks", kind.ranks > 0 ? Json(kind.ranks) : Json()},
          {"calls", std::llround(times.calls)},
          {"calls_per_step", times.calls * share},
          {"transfer_us", timed((times.seconds - times.late_seconds) / times.calls)},
          {"late_us", timed(times.late_seconds / times.calls)},
          {"fastest_us", timed(times.fastest.seconds())}};
}

std::string calls_text(double calls) {
  return calls >= 100 ? grouped(calls) : fmt::format("{:.3g}", std::round(100 * calls) / 100);
}

std::string seconds_text(double seconds) { return seconds > 0 ? to_string(sim::seconds(seconds)) : "-"; }

}  // namespace hopcast::tools
