#include "hopcast/validate/runs/verdict.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/sim/symmetry.hpp"

namespace hopcast::validate {
namespace {

std::map<std::size_t, std::string> skipped_plans(const input::Object& results, std::size_t plans) {
  std::map<std::size_t, std::string> reasons;
  for (const input::Object& skip : results.has("skipped") ? results.objects("skipped") : std::vector<input::Object>()) {
    const std::string reason = skip.text("reason");
    std::size_t place = 0;
    while (place < plans && skip.text("what", "") != fmt::format("plan {}", place + 1)) ++place;
    reasons[place] = reason;
    if (place == plans || reasons.size() == plans)
      results.fail("skipped", "the probe could not play it: " + input::printable(reason));
  }
  return reasons;
}

}  // namespace

nlohmann::ordered_json script_for(const std::vector<ValidationRun>& validations) {
  nlohmann::ordered_json script = {{"format_version", input::kFormatVersion}};
  for (const ValidationRun& validation : validations) script["rehearsals"].push_back(validation.script);
  sim::Colour digest = 0;
  for (const unsigned char byte : script.dump()) digest = sim::blend(digest, byte);
  script["digest"] = fmt::format("x{:016x}", digest);
  return script;
}

Verdict judge(const std::vector<ValidationRun>& validations, const input::Object& results, double tolerance) {
  // Plans that differ by less than this, or than their own spread, are level.
  constexpr double kLevel = 0.01;
  if (results.text("script", "") != script_for(validations)["digest"].get<std::string>())
    results.fail("script", "these are the results of another script; give the same plans, --top and --gpus");
  Verdict verdict = {.skipped = skipped_plans(results, validations.size())};
  if (!results.flag("complete", false)) results.fail("complete", "the probe did not finish");
  const std::vector<input::Object> runs = results.objects("runs");
  std::vector<double> spreads;
  auto next = runs.begin();
  for (const ValidationRun& validation : validations) {
    const bool is_skipped = verdict.skipped.contains(verdict.plans.size());
    std::vector<Comparison>& kinds = verdict.plans.emplace_back();
    double& spread = spreads.emplace_back();
    if (is_skipped) continue;
    if (runs.end() - next < std::ssize(validation.runs)) results.fail("runs", "some are missing");
    for (const Expectation& run : validation.runs) {
      auto kind = std::ranges::find(kinds, run.kind, &Comparison::kind);
      if (kind == kinds.end()) kind = kinds.insert(kind, {run.kind});
      kind->predicted += run.predicted * run.count;
      kind->measured += sim::microseconds((next++)->number("time_us", {1e-3, 1e12})) * run.count;
    }
    spread = next[-1].number("spread", {0, 1e9}, 0);
    verdict.within_tolerance = verdict.within_tolerance && std::abs(kinds.back().error()) <= tolerance;
  }
  for (std::size_t a = 0; a < spreads.size() && !verdict.inversion; ++a) {
    for (std::size_t b = 0; b < spreads.size() && !verdict.inversion; ++b) {
      if (verdict.skipped.contains(a) || verdict.skipped.contains(b)) continue;
      const Comparison& first = verdict.plans[a].back();
      const Comparison& second = verdict.plans[b].back();
      if (first.predicted < second.predicted &&
          first.measured > second.measured * (1 + std::max({kLevel, spreads[a], spreads[b]})))
        verdict.inversion = {a, b};
    }
  }
  return verdict;
}

}  // namespace hopcast::validate
