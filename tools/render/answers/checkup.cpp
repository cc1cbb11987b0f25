#include "hopcast/tools/render/answers/checkup.hpp"

#include <algorithm>
#include <filesystem>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/validate/doctor/checkup.hpp"
#include "hopcast/validate/doctor/diagnosis.hpp"

namespace hopcast::tools {
namespace {

using validate::Checkup;
using validate::DoctorInput;
using validate::Symptom;

// "64 MiB, gpu0 to gpu3"
std::string point_name(const validate::Measurement& measurement) {
  const auto* copy = std::get_if<validate::TimedCopy>(&measurement.what);
  if (copy == nullptr) return to_string(std::get<validate::TimedCollective>(measurement.what).size);
  const auto end = [](cost_models::CopyEnd gpu) { return gpu ? fmt::format("gpu{}", *gpu) : "host"; };
  return fmt::format("{}, {} to {}", to_string(copy->request.size), end(copy->request.from), end(copy->request.to));
}

void add_symptoms(Answer& answer, const DoctorInput& machine, const validate::Diagnosis& diagnosis) {
  constexpr std::size_t kMostRows = 24;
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
                                     {"unexplained", symptom.is_unexplained}});
    const bool is_notable = symptom.is_slow || symptom.with_fault > symptom.expected * 1.02;
    if (diagnosis.symptoms.size() > kMostRows && (!is_notable || rows.size() > 2 * kMostRows)) {
      ++left_out;
      continue;
    }
    if (machine.logs.size() > 1 && std::exchange(shown, source) != source)
      rows.push_back({input::printable(std::filesystem::path(source).filename().string().substr(0, 34))});
    rows.push_back({(machine.logs.size() > 1 ? "  " : "") + input::printable(symptom.measured.series.substr(0, 32)),
                    point_name(symptom.measured), to_string(symptom.measured.time), to_string(symptom.expected),
                    fmt::format("{:.2f}{}", ratio, symptom.is_slow ? "!" : " "),
                    has_cause ? to_string(symptom.with_fault) : ""});
  }
  if (rows.size() > 1) answer.text += "\n" + table("<<>>>>", rows);
  if (left_out > 0) answer.text += fmt::format("{} more series are in --json.\n", left_out);
}

std::string slowdown_text(sim::Duration step, sim::Duration before) {
  return fmt::format("{} instead of {} ({:+.1f}%).", to_string(step), to_string(before), 100 * (step / before - 1));
}

void add_stated_cost(Answer& answer, const DoctorInput& machine, const validate::FaultCosts& costs) {
  answer.json["step_time_s"] = costs.sound.seconds();
  answer.json["shown_step_cost_s"] = (costs.found - costs.sound).seconds();
  answer.text +=
      "\n" + paragraph(machine.findings.empty()
                           ? fmt::format("Without a fault, a step of the job takes {}.", to_string(costs.sound))
                           : "With what the files show, a step takes " + slowdown_text(costs.found, costs.sound));
}

Json cause_json(validate::Cause cause, const std::string& what) {
  return {
      {"cause", name_of(cause)}, {"what", what}, {"check", remedy_for(cause).check}, {"fix", remedy_for(cause).fix}};
}

void add_findings(Answer& answer, const std::vector<validate::Finding>& findings) {
  if (!findings.empty()) answer.text += "\nThe files show\n";
  for (std::size_t index = 0; index < findings.size(); ++index) {
    const auto& [cause, what] = findings[index];
    answer.json["findings"].push_back(cause_json(cause, what));
    answer.text += paragraph(fmt::format("-  {}.", what), "   ");
    if (index + 1 == findings.size() || findings[index + 1].cause != cause)
      answer.text += paragraph(fmt::format("   Fix: {}", remedy_for(cause).fix), "   ");
  }
}

void add_causes(Answer& answer, const validate::DoctorInput& machine, const Checkup& checkup) {
  const bool is_amd = machine.sound && topology::is_amd(machine.sound->gpu(0).generation);
  const validate::Diagnosis& diagnosis = checkup.diagnosis;
  const std::size_t count = diagnosis.causes.size();
  if (count > 0)
    answer.text += count == 1 ? "\nThe likely cause\n" : "\nThese causes all fit; their checks tell them apart\n";
  for (std::size_t index = 0; index < count; ++index) {
    const auto& [fault, probability] = diagnosis.causes[index];
    const std::string what = describe(fault, is_amd ? "xGMI links" : "NVLinks");
    Json entry = cause_json(fault.cause, what);
    entry["probability"] = probability;
    answer.text += paragraph(
        fmt::format("{}. {}{}.", index + 1, what, count > 1 ? fmt::format(" ({:.0f}% likely)", 100 * probability) : ""),
        "   ");
    if (const std::optional<sim::Duration> step = checkup.costs ? checkup.costs->with_cause[index] : std::nullopt) {
      entry["step_cost_s"] = (*step - checkup.costs->found).seconds();
      const bool is_bound = fault.cause == validate::Cause::slow_pair;
      answer.text += paragraph(fmt::format("   Cost: a step takes {}{}", is_bound ? "at most " : "",
                                           slowdown_text(*step, checkup.costs->found)),
                               "   ");
    }
    answer.text += paragraph(fmt::format("   Check: {}", remedy_for(fault.cause).check), "   ") +
                   paragraph(fmt::format("   Fix: {}", remedy_for(fault.cause).fix), "   ");
    answer.json["causes"].push_back(entry);
  }
  if (const std::optional<validate::Tiebreak>& tiebreak = diagnosis.tiebreak) {
    answer.json["tiebreak"] = {
        {"benchmark", tiebreak->benchmark},
        {"gb_s", {tiebreak->rates[0].gigabytes_per_second(), tiebreak->rates[1].gigabytes_per_second()}}};
    answer.text +=
        "\n" + paragraph(fmt::format("Or measure {}: 1 would give {}, and 2 would give {}.", tiebreak->benchmark,
                                     to_string(tiebreak->rates[0]), to_string(tiebreak->rates[1])));
  }
  if (const auto left = std::ranges::count_if(diagnosis.symptoms, &Symptom::is_unexplained); left > 0) {
    answer.text +=
        "\n" + paragraph(fmt::format("No single fault explains {} of the slow series. There may be several, or the "
                                     "machine may not be as described; its topology files would show that.",
                                     left));
  }
}

std::string verdict_text(const DoctorInput& machine, const Checkup& checkup, bool is_guessed) {
  if (!checkup.is_healthy) return is_guessed ? "UNHEALTHY, if that is the machine" : "UNHEALTHY";
  if (machine.logs.empty()) return "healthy, as far as these files show; benchmark logs would show more";
  if (!checkup.early_end) return "healthy, within what the model can tell";
  if (!checkup.early_end->last_size) return "healthy only in what was measured, as a log stops early";
  return fmt::format("healthy only up to {}, where a log stops early", to_string(*checkup.early_end->last_size));
}

}  // namespace

Answer checkup_answer(const validate::DoctorInput& machine, const validate::Checkup& checkup, bool is_guessed) {
  Answer answer = {.verdict = checkup.is_healthy};
  answer.json = {
      {"ok", answer.verdict}, {"findings", Json::array()}, {"causes", Json::array()}, {"series", Json::array()}};
  if (machine.sound) answer.text = cluster_line(*machine.sound);
  if (is_guessed)
    answer.text += "         This is the GPU's usual machine; give topology files or --cluster if yours differs.\n";
  answer.text += fmt::format("Verdict  {}\n", verdict_text(machine, checkup, is_guessed));
  answer.json["unchecked"] = machine.unchecked;
  if (checkup.early_end) {
    const std::optional<sim::Bytes> last = checkup.early_end->last_size;
    answer.json["unchecked"].push_back((last ? "sizes over " + to_string(*last) : "the rest") + " (a log stops early)");
  }
  if (machine.logs.empty() && !machine.unchecked.empty())
    answer.text += paragraph("         These files do not show " + listed(machine.unchecked, "or") + ".", "         ");
  add_findings(answer, machine.findings);
  if (checkup.costs) add_stated_cost(answer, machine, *checkup.costs);
  add_symptoms(answer, machine, checkup.diagnosis);
  add_causes(answer, machine, checkup);
  return answer;
}

}  // namespace hopcast::tools
