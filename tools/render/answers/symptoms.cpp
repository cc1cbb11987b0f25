#include "hopcast/tools/render/answers/symptoms.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using validate::DoctorInput;
using validate::Symptom;

// "64 MiB, gpu0 to gpu3"
std::string point_name(const validate::Measurement& measurement) {
  const std::string place = place_of(measurement);
  return to_string(size_of(measurement)) + (place.empty() ? "" : ", " + place);
}

// The measurement that would split what is left into smaller parts.
std::string_view next_check(const Symptom& symptom, const validate::Log& log) {
  if (std::holds_alternative<validate::TimedCopy>(symptom.measured.what))
    return "give `nvidia-smi topo -m` and `sudo lspci -vv`, which show each GPU's path and link";
  if (symptom.is_latency) return remedy_for(validate::Cause::latency).check;
  if (!log.recording.stated.has_debug_output)
    return "run it again with NCCL_DEBUG=INFO, whose output shows the paths that NCCL took, "
           "and give `nvidia-smi topo -m`";
  if (log.cluster.node_count() > 1)
    return "run it on one node and on pairs of nodes, and measure each NIC with `ib_write_bw --use_cuda`";
  return "give the output of p2pBandwidthLatencyTest or nvbandwidth, which time each pair of GPUs";
}

}  // namespace

void add_symptoms(Answer& answer, const DoctorInput& machine, const validate::Diagnosis& diagnosis) {
  constexpr std::size_t kMostRows = 24;
  // Where hosts are compared, the table only shows what the times are like.
  const std::size_t most_shown = machine.hosts.culprits.empty() ? 2 * kMostRows : kMostRows;
  const bool has_cause = !diagnosis.causes.empty();
  std::vector<Row> rows = {
      {"Slowest of each series", "at", "measured", "expected", "ratio", has_cause ? "with 1." : ""}};
  std::string shown;
  int left_out = 0;
  for (const Symptom& symptom : diagnosis.symptoms) {
    const std::string& source = machine.logs[symptom.log].source;
    const double ratio = symptom.measured.time / symptom.expected;
    answer.json["series"].push_back({{"source", source},
                                     {"name", symptom.measured.series},
                                     {"at", point_name(symptom.measured)},
                                     {"measured_us", symptom.measured.time.microseconds()},
                                     {"expected_us", symptom.expected.microseconds()},
                                     {"slow", symptom.is_slow},
                                     {"unexplained", symptom.is_unexplained},
                                     {"too_fast", symptom.is_too_fast}});
    const bool is_notable = symptom.is_slow || symptom.is_too_fast || symptom.with_fault > symptom.expected * 1.02;
    if (diagnosis.symptoms.size() > kMostRows && (!is_notable || rows.size() > most_shown)) {
      ++left_out;
      continue;
    }
    if (machine.logs.size() > 1 && std::exchange(shown, source) != source)
      rows.push_back({input::printable(std::filesystem::path(source).filename().string().substr(0, 34))});
    rows.push_back({(machine.logs.size() > 1 ? "  " : "") + input::printable(symptom.measured.series.substr(0, 32)),
                    point_name(symptom.measured), to_string(symptom.measured.time), to_string(symptom.expected),
                    fmt::format("{:.2f}{}", ratio, symptom.is_slow || symptom.is_too_fast ? "!" : " "),
                    has_cause && !machine.logs[symptom.log].is_accounted_for ? to_string(symptom.with_fault) : ""});
  }
  if (rows.size() > 1) {
    answer.text += "\n" + table("<<>>>>", rows);
    answer.text += paragraph(fmt::format("ratio: measured over expected; ! marks one that is far off.{}",
                                         has_cause ? " with 1.: the time that the first cause below would give." : ""));
    if (left_out > 0) answer.text += fmt::format("{} more series are in --json.\n", left_out);
  } else if (left_out > 0) {
    answer.text += fmt::format("\nNone of the {} series is far from the model. --json lists them.\n", left_out);
  }
}

void add_unexplained(Answer& answer, const DoctorInput& machine, const validate::Diagnosis& diagnosis) {
  const auto first = std::ranges::find_if(diagnosis.symptoms, &Symptom::is_unexplained);
  if (first == diagnosis.symptoms.end()) return;
  std::string check(machine.logs_state_slow_path ? "mend what the files show, and measure again"
                                                 : next_check(*first, machine.logs[first->log]));
  if (!check.ends_with('.')) check += '.';
  answer.json["next_check"] = check;
  const auto count = std::ranges::count_if(diagnosis.symptoms, &Symptom::is_unexplained);
  answer.text += "\n" + paragraph(fmt::format(
                            "Unexplained: {} slow in a way that no one cause accounts for. There may be several, or "
                            "the machine may not be as described.",
                            count == 1 ? fmt::format("'{}' is", input::printable(first->measured.series))
                                       : fmt::format("{} series are", count)));
  answer.text += paragraph("Next check: " + check);
}

void add_host_runs(Answer& answer, const validate::HostComparison& hosts) {
  if (hosts.runs.empty()) return;
  answer.json["hosts"] = hosts.hosts;
  Json runs = Json::array();
  for (const validate::HostRun& run : hosts.runs)
    runs.push_back({{"source", run.source}, {"hosts", run.hosts}, {"ratio", run.ratio}, {"slow", run.is_slow}});
  answer.json["runs"] = std::move(runs);
}

}  // namespace hopcast::tools
