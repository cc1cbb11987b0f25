#include "hopcast/validate/doctor/job_slowdown.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/planner/predict.hpp"
#include "hopcast/planner/tracing/recorded.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/spans_network.hpp"
#include "hopcast/traces/recorded/to_trace.hpp"
#include "hopcast/validate/doctor/medians.hpp"

namespace hopcast::validate {
namespace {

// The links that a series crosses, slowed until its largest call takes as much longer as was measured. A call is not
// all bandwidth, so their share is found by bisection.
std::optional<Fault> fault_like(const Regression& regression, const std::vector<Log>& logs,
                                const cost_models::Profile& profile) {
  constexpr int kBisections = 12;
  for (const Log& log : logs) {
    Log one = {.cluster = log.cluster};
    std::vector<Measurement>& calls = one.recording.measurements;
    for (const Measurement& each : log.recording.measurements) {
      const bool is_of_series = each.series == regression.series.name && log.recording.gpus == regression.series.gpus;
      if (is_of_series && (calls.empty() || size_of(each) > size_of(calls[0]))) calls = {each};
    }
    if (calls.empty()) continue;
    const double wanted_us = regression.ratio * predict_log(one, profile, nullptr)[0];
    Fault fault = {.cause = Cause::regression, .is_of_network = spans_network(log.cluster)};
    double low = 0.1 / regression.ratio;
    double high = 1;
    for (int step = 0; step < kBisections; ++step) {
      fault.share = std::sqrt(low * high);
      (predict_log(one, profile, &fault)[0] > wanted_us ? low : high) = fault.share;
    }
    return fault;
  }
  return std::nullopt;
}

// A regression takes in whatever caused it. Without one, the links are as the files state, with the slowest culprit
// and the likeliest cause.
std::vector<Fault> faults_of_links(const DoctorInput& machine, const Checkup& checkup,
                                   const cost_models::Profile& profile) {
  std::map<bool, Fault> regressions;  // within the nodes and between them
  for (const Regression& regression : machine.regressions) {
    const std::optional<Fault> fault =
        regression.is_of_bandwidth ? fault_like(regression, machine.logs, profile) : std::nullopt;
    if (!fault) continue;
    Fault& worst = regressions.try_emplace(fault->is_of_network, *fault).first->second;
    if (fault->share < worst.share) worst = *fault;
  }
  std::vector<Fault> faults;
  for (const auto& [is_of_network, fault] : regressions) faults.push_back(fault);
  if (!faults.empty()) return faults;
  if (!checkup.diagnosis.causes.empty()) faults.push_back(checkup.diagnosis.causes[0].fault);
  if (const std::vector<Culprit>& culprits = machine.hosts.culprits; !culprits.empty())
    faults.push_back(std::ranges::min(culprits, {}, [](const Culprit& each) { return each.fault.share; }).fault);
  return faults;
}

// The late rank is the one that the others wait for, and so the one that waits least.
std::optional<LateRank> late_rank_of(const traces::Recording& trace, const traces::Summary& summary) {
  const std::optional<std::size_t> late = traces::late_record(summary);
  if (!late) return std::nullopt;
  const auto excess = [&](sim::Duration traces::RankTimes::*part) {
    std::vector<double> others;
    for (std::size_t record = 0; record < summary.ranks.size(); ++record) {
      if (record != *late) others.push_back((summary.ranks[record].*part).microseconds());
    }
    return summary.ranks[*late].*part - sim::microseconds(median(others));
  };
  return LateRank{trace.ranks[*late].rank, sim::Duration() - excess(&traces::RankTimes::exposed_late),
                  excess(&traces::RankTimes::compute), excess(&traces::RankTimes::idle)};
}

}  // namespace

sim::Duration step_on(const topology::Cluster& cluster, const planner::Scenario& job) {
  // The scenario is made anew, since what the job can overlap depends on P2P.
  const planner::Scenario scenario = remade(job, cluster, job.job_file);
  return predict(scenario, {scenario.cluster, scenario.profile}, scenario.job, planner::Fidelity::folded,
                 /*samples_jitter=*/false)
      .step.time;
}

JobSlowdown explain_slowdown(const DoctorInput& machine, const Checkup& checkup, const MeasuredJob& measured,
                             const cost_models::Profile& profile, std::vector<std::string>& warnings) {
  if (!machine.sound || !machine.found)
    throw input::Error("doctor", "no file says what the GPU is, so no job can be priced");
  topology::Cluster sound = checkup.rebuilt.value_or(*machine.sound);
  topology::Cluster slowed = checkup.rebuilt.value_or(*machine.found);
  const traces::Recording* const trace = measured.trace;
  const int ranks = trace != nullptr && trace->world > 0 ? trace->world : sound.gpu_count();
  if (ranks > sound.gpu_count()) {
    const int nodes = (ranks - 1) / sound.type({}).gpu_count() + 1;
    sound = with_node_count(sound, nodes);
    slowed = with_node_count(slowed, nodes);
  }
  for (const Fault& fault : faults_of_links(machine, checkup, profile)) {
    if (std::max(fault.gpu, fault.peer).value_or(0) < slowed.type({}).gpu_count()) slowed = with_fault(slowed, fault);
  }

  JobSlowdown slowdown = {.is_before_measured = measured.earlier_step.has_value(), .is_traced = trace != nullptr};
  if (trace == nullptr) {
    const planner::Scenario job = with_edits_stated(measured.job.value());
    slowdown.step = measured.step.value();
    slowdown.before = step_on(sound, job);
    slowdown.links = step_on(slowed, job) - slowdown.before;
  } else {
    if (!trace->has_starts)
      throw input::Error(trace->source, "it does not say when its kernels ran; give a trace of PyTorch's profiler");
    const traces::Summary summary = summarise(*trace, ranks);
    const traces::Trace replayed = to_trace(*trace, ranks, warnings);
    const auto replay_on = [&](const topology::Cluster& cluster) {
      return predict_recorded(replayed, trace->steps, {cluster, profile}, planner::Fidelity::folded).step;
    };
    const traces::RankTimes& mean = summary.mean;
    slowdown.step = measured.step.value_or(mean.compute + mean.exposed + mean.exposed_late + mean.idle);
    // The links cannot have cost more than the time that the trace shows them holding the job up.
    slowdown.links = std::min(replay_on(slowed) - replay_on(sound), mean.exposed);
    slowdown.late = late_rank_of(*trace, summary);
    slowdown.shows_ranks = trace->ranks.size() > 1;
    slowdown.before = slowdown.step - slowdown.links - (slowdown.late ? slowdown.late->others_wait : sim::Duration());
  }
  slowdown.links = std::max(slowdown.links, sim::Duration());
  slowdown.before = measured.earlier_step.value_or(slowdown.before);
  return slowdown;
}

}  // namespace hopcast::validate
