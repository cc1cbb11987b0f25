#include "hopcast/validate/doctor/checkup.hpp"

#include <algorithm>

#include "hopcast/planner/predict.hpp"

namespace hopcast::validate {
namespace {

// Of the logs that are cut short, the one that reaches the smallest size. Null if all are whole.
const Recording* soonest_cut(const std::vector<Log>& logs) {
  const auto reach = [](const Recording& recording) {
    return recording.last_size ? recording.last_size->count() : sim::kUnlimited;
  };
  const Recording* soonest = nullptr;
  for (const Log& log : logs) {
    if (!log.recording.early_end.empty() && (soonest == nullptr || reach(log.recording) < reach(*soonest)))
      soonest = &log.recording;
  }
  return soonest;
}

sim::Duration step_on(const topology::Cluster& cluster, const planner::Scenario& job) {
  // The scenario is made anew, since what the job can overlap depends on P2P.
  const planner::Scenario scenario = remade(job, cluster, job.job_file);
  return predict(scenario, {scenario.cluster, scenario.profile}, scenario.job, planner::Fidelity::folded,
                 /*samples_jitter=*/false)
      .step.time;
}

FaultCosts price_faults(const DoctorInput& machine, const Diagnosis& diagnosis, const planner::Scenario& job) {
  if (!machine.sound || !machine.found)
    throw input::Error("doctor", "no file says what the GPU is, so no job can be priced");
  const topology::Cluster& found = *machine.found;
  FaultCosts costs = {step_on(*machine.sound, job)};
  costs.found = machine.findings.empty() ? costs.sound : step_on(found, job);
  for (const auto& [fault, probability] : diagnosis.causes) {
    const bool is_within = std::max(fault.gpu, fault.peer).value_or(0) < found.type({}).gpu_count();
    costs.with_cause.push_back(is_within ? std::optional(step_on(with_fault(found, fault), job)) : std::nullopt);
  }
  return costs;
}

}  // namespace

Checkup check_up(const DoctorInput& machine, const cost_models::Profile& profile,
                 const std::optional<planner::Scenario>& job) {
  Checkup checkup;
  if (!machine.logs.empty()) checkup.diagnosis = diagnose(machine.logs, profile);
  checkup.is_healthy = machine.findings.empty() && checkup.diagnosis.is_healthy;
  if (const Recording* const cut = soonest_cut(machine.logs)) checkup.early_end = EarlyEnd{cut->last_size};
  if (job) checkup.costs = price_faults(machine, checkup.diagnosis, with_edits_stated(*job));
  return checkup;
}

}  // namespace hopcast::validate
