#include "hopcast/validate/doctor/diagnosis.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "hopcast/validate/doctor/suspects.hpp"

namespace hopcast::validate {
namespace {

constexpr double kUnevenOdds = 100;  // at which one place is held to be slower than its peers
constexpr double kRivalOdds = 20;    // within which another cause is named too
constexpr std::size_t kMostCauses = 4;

struct Trial {
  Suspect suspect;
  Fit fit;

  double log_odds() const { return std::log(suspect.prior) - fit.cost; }
};

// Only the faults that fit better than none.
std::vector<Trial> try_all(const Evidence& evidence, const Fit& sound, const std::vector<Suspect>& suspects) {
  std::vector<Trial> trials(suspects.size());
  tbb::parallel_for(std::size_t(), suspects.size(), [&](std::size_t index) {
    try {
      trials[index] = {suspects[index], evidence.fit(&suspects[index].fault)};
    } catch (const input::Error&) {
      // With this fault the benchmark could not have run at all.
      trials[index] = {suspects[index], sound};
    }
  });
  std::erase_if(trials, [&](const Trial& trial) { return trial.fit.cost > sound.cost - 1; });
  std::ranges::stable_sort(trials, std::greater(), &Trial::log_odds);
  return trials;
}

bool is_slow(const Evidence& evidence, const Fit& fit, std::size_t cell) {
  return evidence.cells()[cell].is_judged && fit.readings[cell].residual > fit.readings[cell].tolerance;
}

// A cause has the odds of all its degrees and places together, and is shown by the likeliest.
std::vector<Explanation> explanations_of(const std::vector<Trial>& trials) {
  std::vector<Explanation> causes;
  double total = 0;
  for (const Trial& trial : trials) {
    auto known =
        std::ranges::find(causes, trial.suspect.fault.cause, [](const Explanation& each) { return each.fault.cause; });
    if (known == causes.end()) known = causes.insert(known, {trial.suspect.fault});
    const double odds = std::exp(trial.log_odds() - trials[0].log_odds());
    known->probability += odds;
    total += odds;
  }
  std::ranges::stable_sort(causes, std::greater(), &Explanation::probability);
  for (Explanation& cause : causes) cause.probability /= total;
  while (causes.size() > kMostCauses ||
         (!causes.empty() && causes.back().probability * kRivalOdds < causes[0].probability))
    causes.pop_back();
  return causes;
}

std::vector<Symptom> symptoms_of(const Evidence& evidence, const Fit& sound, const Fit& faulty) {
  std::map<std::pair<int, std::string>, std::vector<std::size_t>> series;
  for (std::size_t index = 0; index < evidence.cells().size(); ++index) {
    const Cell& cell = evidence.cells()[index];
    if (cell.is_judged) series[{cell.log, evidence.first_of(cell).series}].push_back(index);
  }
  std::vector<Symptom> symptoms;
  for (const auto& [key, cells] : series) {
    const std::size_t worst = std::ranges::max(
        cells, {}, [&](std::size_t cell) { return sound.readings[cell].residual / sound.readings[cell].tolerance; });
    const Reading& reading = sound.readings[worst];
    const Measurement& measured = evidence.logs()[key.first].recording.measurements[reading.measurement];
    symptoms.push_back({key.first, measured, sim::microseconds(reading.predicted_us),
                        measured.time * std::exp(-faulty.readings[worst].residual), is_slow(evidence, sound, worst),
                        std::ranges::any_of(cells, [&](std::size_t cell) { return is_slow(evidence, faulty, cell); })});
  }
  return symptoms;
}

std::optional<Tiebreak> tiebreak_of(const Log& measured, const cost_models::Profile& profile, const Fault& first,
                                    const Fault& second) {
  constexpr double kTellingRatio = 1.4;
  constexpr int kMostPairwiseGpus = 256;
  const sim::Bytes size = sim::gibibytes(1);
  Log log = {.cluster = measured.cluster};
  std::vector<Measurement>& benchmarks = log.recording.measurements;
  const int gpu = first.gpu.value_or(second.gpu.value_or(0));
  const int gpus = log.cluster.type({}).gpu_count();
  if (gpu >= gpus) return std::nullopt;
  benchmarks.push_back({"nvbandwidth's host_to_device_memcpy_ce, on the slowest GPU", TimedCopy{{{}, gpu, size}}});
  if (gpus > 1) {
    const int peer = first.peer.value_or(second.peer.value_or((gpu + 1) % gpus));
    if (peer != gpu && peer < gpus) {
      benchmarks.push_back({"p2pBandwidthLatencyTest both ways, each way of the slowest pair",
                            TimedCopy{{.from = gpu, .to = peer, .size = size, .duplex = true}}});
    }
  }
  for (const auto& [program, op] : {std::pair("all_reduce_perf", traces::CollectiveOp::all_reduce),
                                    {"alltoall_perf", traces::CollectiveOp::all_to_all},
                                    {"sendrecv_perf", traces::CollectiveOp::send_recv}}) {
    if (log.cluster.gpu_count() > 1 && log.cluster.gpu_count() <= kMostPairwiseGpus)
      benchmarks.push_back({fmt::format("{} at 1 GiB, as algbw", program), TimedCollective{op, size}});
  }
  std::erase_if(benchmarks, [&](const Measurement& benchmark) {
    return std::ranges::any_of(measured.recording.measurements, [&](const Measurement& done) {
      const auto* a = std::get_if<TimedCollective>(&benchmark.what);
      const auto* b = std::get_if<TimedCollective>(&done.what);
      return a != nullptr && b != nullptr && a->op == b->op && b->size >= size;
    });
  });
  log.recording.hosts = measured.recording.hosts;
  const std::vector<double> a = predict_log(log, profile, &first);
  const std::vector<double> b = predict_log(log, profile, &second);
  std::optional<Tiebreak> best;
  double widest = kTellingRatio;
  for (std::size_t index = 0; index < benchmarks.size(); ++index) {
    const double ratio = std::max(a[index] / b[index], b[index] / a[index]);
    if (ratio <= widest) continue;
    widest = ratio;
    best = {benchmarks[index].series, {size / sim::microseconds(a[index]), size / sim::microseconds(b[index])}};
  }
  return best;
}

}  // namespace

Diagnosis diagnose(const std::vector<Log>& logs, const cost_models::Profile& profile) {
  const Evidence evidence(logs, profile);
  const Fit sound = evidence.fit(nullptr);
  Diagnosis diagnosis = {.symptoms = symptoms_of(evidence, sound, sound)};
  const bool is_too_slow = std::ranges::any_of(diagnosis.symptoms, &Symptom::is_slow);
  if (!is_too_slow && sound.scatter_cost < std::log(kUnevenOdds)) return diagnosis;

  const std::vector<Trial> trials = try_all(evidence, sound, suspects_of(evidence, sound));
  const bool is_uneven = std::ranges::any_of(trials, [&](const Trial& trial) {
    const Fault& fault = trial.suspect.fault;
    const double gain = std::min(sound.scatter_cost - trial.fit.scatter_cost, sound.cost - trial.fit.cost);
    return (fault.is_located || !fault.hosts.empty()) && gain + std::log(trial.suspect.prior) > std::log(kUnevenOdds);
  });
  diagnosis.is_healthy = !is_too_slow && !is_uneven;
  if (diagnosis.is_healthy || trials.empty()) return diagnosis;

  diagnosis.causes = explanations_of(trials);
  const Fault& likeliest = diagnosis.causes[0].fault;
  diagnosis.symptoms = symptoms_of(evidence, sound, evidence.fit(&likeliest));
  const auto is_explained = [](const Symptom& each) { return each.is_slow && each.with_fault > each.expected * 1.1; };
  if (!is_uneven && std::ranges::none_of(diagnosis.symptoms, is_explained)) diagnosis.causes.clear();
  if (diagnosis.causes.size() > 1) {
    const Symptom worst = std::ranges::max(diagnosis.symptoms, {},
                                           [](const Symptom& each) { return each.measured.time / each.expected; });
    diagnosis.tiebreak = tiebreak_of(logs[worst.log], profile, likeliest, diagnosis.causes[1].fault);
  }
  return diagnosis;
}

}  // namespace hopcast::validate
