#include "hopcast/validate/doctor/baseline.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "hopcast/validate/doctor/file_name.hpp"
#include "hopcast/validate/doctor/statements.hpp"
#include "hopcast/validate/logs/machine.hpp"

namespace hopcast::validate {
namespace {

// "run.log", or "run 2 of run.log"
std::string run_name(const Recordings& recordings, std::size_t index) {
  const auto is_of_file = [&](const auto& each) { return each.first == recordings[index].first; };
  std::string name = file_name(recordings[index].first);
  if (std::ranges::count_if(recordings, is_of_file) == 1) return name;
  return fmt::format("run {} of {}", std::count_if(recordings.begin(), recordings.begin() + index, is_of_file) + 1,
                     name);
}

Timings timings_of(const Recording& recording) {
  Timings timings;
  add_timings(timings, recording);
  return timings;
}

Timings predicted_timings(const std::vector<Log>& logs, const cost_models::Profile& profile) {
  Timings timings;
  for (const Log& log : logs) {
    Recording predicted = log.recording;
    const std::vector<double> times = predict_log(log, profile, nullptr);
    for (std::size_t index = 0; index < times.size(); ++index)
      predicted.measurements[index].time = sim::microseconds(times[index]);
    add_timings(timings, predicted);
  }
  return timings;
}

std::set<std::string> facts_of(const Recordings& recordings) {
  std::set<std::string> facts;
  for (const auto& [path, recording] : recordings) {
    for (std::string& fact : stated_facts(recording)) facts.insert(std::move(fact));
  }
  return facts;
}

// What only one of the two states is where to look first.
void note_what_changed(DoctorInput& taken, const Recordings& now, const Recordings& before) {
  const auto note_only = [&](const Recordings& some, const Recordings& others, std::string_view subject) {
    std::vector<std::string> only;
    std::ranges::set_difference(facts_of(some), facts_of(others), std::back_inserter(only));
    if (!only.empty()) taken.notes.push_back(fmt::format("Only {}: {}.", subject, fmt::join(only, "; ")));
  };
  if (before.empty()) return;
  note_only(before, now, "the baseline states");
  note_only(now, before, "the new logs state");
}

void add_all(DoctorInput& taken, const TimingComparison& comparison, const std::string& against) {
  for (const Regression& regression : comparison.regressions) {
    taken.regressions.push_back(regression);
    taken.findings.push_back(
        {Cause::regression, fmt::format("{} takes {:.0f}% longer {}, {}; noise would explain {:.0f}%",
                                        input::printable(regression.series.name), 100 * (regression.ratio - 1), against,
                                        regression.where, 100 * (regression.least - 1))});
  }
}

// Among many runs one is slower by chance, so a slow-down counts only from this share.
constexpr double kDoubtOfMany = 0.05;

void refuse_other_gpu(const Baseline& baseline, const Recordings& recordings) {
  const auto product_in = [](const Recordings& some) {
    const auto named = std::ranges::find_if(some, [](const auto& each) { return !each.second.gpu_names.empty(); });
    return named == some.end() ? "" : gpu_of(named->second);
  };
  const std::string now = product_in(recordings);
  const std::string before = product_in(baseline.recordings);
  if (!now.empty() && !before.empty() && now != before)
    throw input::Error(baseline.source, fmt::format("it is of {}, but the logs are of {}", before, now));
}

struct ComparedRun {
  std::size_t recording = 0;
  TimingComparison comparison;
};

// Each against the baseline's runs on the same hosts, or else against them all.
std::vector<ComparedRun> compare_runs(const Recordings& recordings, const Baseline& baseline) {
  constexpr std::size_t kFewRuns = 4;
  std::map<std::vector<std::string>, Timings> by_hosts;
  for (const auto& [path, recording] : baseline.recordings) add_timings(by_hosts[recording.hosts], recording);
  std::vector<ComparedRun> runs;
  for (std::size_t index = 0; index < recordings.size(); ++index) {
    const Recording& recording = recordings[index].second;
    const Timings own = timings_of(recording);
    const double doubt = recordings.size() > kFewRuns ? kDoubtOfMany : 0;
    TimingComparison comparison = compare_timings(own, by_hosts[recording.hosts], doubt);
    if (comparison.points == 0) comparison = compare_timings(own, baseline.timings, doubt);
    runs.push_back({index, std::move(comparison)});
  }
  return runs;
}

// One finding for them all, which names a host that they have in common.
void add_many(DoctorInput& taken, const std::vector<ComparedRun>& slower, const Recordings& recordings,
              const std::string& name) {
  std::vector<std::string> common = recordings[slower[0].recording].second.hosts;
  const ComparedRun* worst = slower.data();
  for (const ComparedRun& run : slower) {
    const std::vector<std::string>& hosts = recordings[run.recording].second.hosts;
    std::erase_if(common, [&](const std::string& host) { return std::ranges::count(hosts, host) == 0; });
    if (run.comparison.regressions[0].ratio > worst->comparison.regressions[0].ratio) worst = &run;
  }
  const Regression& regression = taken.regressions.emplace_back(worst->comparison.regressions[0]);
  taken.findings.push_back(
      {Cause::regression,
       fmt::format("{} of {} runs take longer than in {}, by up to {:.0f}% in {}{}", slower.size(), recordings.size(),
                   name, 100 * (regression.ratio - 1), run_name(recordings, worst->recording),
                   common.size() == 1 ? "; each has " + input::printable(common[0]) : "")});
}

void compare_with_baseline(DoctorInput& taken, const Baseline& baseline, const Recordings& recordings) {
  // A profile that keeps no timings may not have been calibrated on this test at all.
  constexpr double kDoubtOfConstants = 0.1;
  constexpr std::size_t kMostListed = 3;
  refuse_other_gpu(baseline, recordings);
  const std::string name = file_name(baseline.source);
  Timings now;
  for (const auto& [path, recording] : recordings) add_timings(now, recording);
  const TimingComparison together =
      baseline.profile ? compare_timings(now, predicted_timings(taken.logs, *baseline.profile), kDoubtOfConstants)
                       : compare_timings(now, baseline.timings);
  taken.compared_points = together.points;
  if (together.points == 0) {
    throw input::Error(baseline.source,
                       "it has no measurement in common with the logs; a baseline must be of the same "
                       "test, on as many GPUs and nodes, at some of the same sizes");
  }
  std::vector<ComparedRun> slower;
  if (!baseline.profile && recordings.size() > 1) slower = compare_runs(recordings, baseline);
  std::erase_if(slower, [](const ComparedRun& run) { return run.comparison.regressions.empty(); });
  if (slower.size() > kMostListed) {
    add_many(taken, slower, recordings, name);
  } else if (slower.empty()) {
    add_all(taken, together, baseline.profile ? fmt::format("than {} predicts", name) : "than in " + name);
  } else {
    for (const ComparedRun& run : slower)
      add_all(taken, run.comparison, fmt::format("in {} than in {}", run_name(recordings, run.recording), name));
  }
  if (!taken.regressions.empty()) note_what_changed(taken, recordings, baseline.recordings);
}

// Nothing says which of them is the earlier, so the two that differ most are reported.
void compare_with_each_other(DoctorInput& taken, const Recordings& recordings) {
  constexpr std::size_t kMostCompared = 64;
  if (!taken.hosts.runs.empty() || recordings.size() > kMostCompared) return;
  std::vector<Timings> timings;
  for (const auto& [path, recording] : recordings) timings.push_back(timings_of(recording));
  // The slowest is held against the fastest, which doubles what chance can do.
  const double doubt = recordings.size() > 2 ? 2 * kDoubtOfMany : 0;
  const auto ratio_of = [](const TimingComparison& each) {
    return each.regressions.empty() ? 0 : each.regressions[0].ratio;
  };
  TimingComparison worst;
  std::string names;
  for (std::size_t slow = 0; slow < recordings.size(); ++slow) {
    for (std::size_t fast = 0; fast < recordings.size(); ++fast) {
      const auto setup = [&](std::size_t index) {
        const Recording& each = recordings[index].second;
        return std::tie(each.hosts, each.gpu_names, each.nccl_env);
      };
      if (slow == fast || setup(slow) != setup(fast)) continue;
      TimingComparison comparison = compare_timings(timings[slow], timings[fast], doubt);
      taken.compared_points += comparison.points;
      if (ratio_of(comparison) <= ratio_of(worst)) continue;
      worst = std::move(comparison);
      names = fmt::format("in {} than in {}", run_name(recordings, slow), run_name(recordings, fast));
    }
  }
  add_all(taken, worst, names);
  if (!taken.regressions.empty())
    taken.notes.emplace_back(
        "If the slower log is the earlier one, the machine has improved; give that one as --baseline.");
}

}  // namespace

void add_regressions(DoctorInput& taken, const std::optional<Baseline>& baseline, const Recordings& recordings) {
  if (baseline) return compare_with_baseline(taken, *baseline, recordings);
  compare_with_each_other(taken, recordings);
}

}  // namespace hopcast::validate
