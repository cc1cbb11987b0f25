#include "hopcast/validate/calibration/serving_fit.hpp"

#include <algorithm>
#include <cmath>
#include <memory>

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/validate/linear_response.hpp"

namespace hopcast::validate {
namespace {

// The start of a load, which responds to the constants much as the whole does.
serving::Load first_requests(serving::Load load) {
  constexpr int kRoundsOfClients = 3;
  constexpr int kOpenRequests = 300;
  load.requests =
      std::min(request_count(load), load.concurrency > 0 ? kRoundsOfClients * load.concurrency : kOpenRequests);
  if (!load.trace) return load;
  auto trace = std::make_shared<serving::Requests>(*load.trace);
  trace->list.resize(load.requests);
  load.trace = std::move(trace);
  return load;
}

decltype(Observation::predict) served_times(const serving::Scenario& scenario, const ServingResult& result) {
  return [shared = std::make_shared<serving::Scenario>(scenario), has_tpot = result.tpot_ms.has_value(),
          has_ttft = result.ttft_ms.has_value()](const cost_models::Profile& profile) {
    const serving::Outcome outcome = simulate(*shared, profile);
    std::vector<double> times = {1000 / outcome.output_tokens_per_s};
    if (has_tpot) times.push_back(1000 * outcome.tpot.value_or(outcome.ttft).mean.seconds());
    if (has_ttft) times.push_back(1000 * outcome.ttft.mean.seconds());
    return times;
  };
}

// Those that all engines or all GPUs share are held, so that the profile changes nothing for the others.
decltype(Observation::may_depend_on) own_constants(const serving::Scenario& scenario) {
  std::vector<std::string> endings = {fmt::format("/{}", name_of(scenario.deployment.engine))};
  for (const topology::Rank first : first_ranks(scenario.deployment, scenario.cluster))
    endings.push_back(fmt::format("/{}", name_of(scenario.cluster.gpu(first).generation)));
  return [endings](const cost_models::Constant& constant) {
    return constant.name.starts_with("serving.") &&
           std::ranges::any_of(endings, [&](const std::string& ending) { return constant.name.ends_with(ending); });
  };
}

std::string load_name(const serving::Load& load) {
  const std::string traffic = load.concurrency > 0 ? fmt::format("{} at once", load.concurrency)
                                                   : fmt::format("{:.3g} a second", load.requests_per_s);
  return fmt::format("{:g} in, {:g} out, {}", load.input_tokens, load.output_tokens, traffic);
}

using RunTimes = std::vector<std::vector<double>>;

RunTimes simulate_runs(const std::vector<Observation>& runs, const cost_models::Profile& profile) {
  RunTimes times(runs.size());
  tbb::parallel_for(std::size_t(), runs.size(), [&](std::size_t run) { times[run] = runs[run].predict(profile); });
  return times;
}

// The fitter's own measure of the misses.
double misfit(const std::vector<Observation>& runs, const RunTimes& times) {
  double sum = 0;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    for (std::size_t index = 0; const Point& point : runs[run].points)
      sum += point.weight * std::log1p(std::pow(std::log(times[run][index++] / point.measured) / point.noise, 2));
  }
  return sum;
}

// A line is a run's linear response. Each is moved to go through the simulated times at `profile`, with the slopes that
// it had.
std::vector<Observation> moved_through(std::vector<Observation> lines, const cost_models::Profile& profile,
                                       const RunTimes& times) {
  for (std::size_t run = 0; run < lines.size(); ++run) {
    // While this is known, the fitter frees every constant in it, whether or not the data determine that one.
    lines[run].depends_on.reset();
    std::vector<double> scales = lines[run].predict(profile);
    std::ranges::transform(times[run], scales, scales.begin(), std::divides());
    lines[run].predict = [scales, line = lines[run].predict](const cost_models::Profile& trial) {
      std::vector<double> scaled = line(trial);
      std::ranges::transform(scaled, scales, scaled.begin(), std::multiplies());
      return scaled;
    };
  }
  return lines;
}

// The fit is made on the lines, and each round corrects them by a simulation where it ended. A queue can respond
// sharply, so the round that the simulation finds best is kept.
Calibration fit_on_lines(const cost_models::Profile& start, const std::vector<Observation>& runs,
                         const std::vector<Observation>& lines) {
  constexpr int kRounds = 4;
  constexpr double kLeastGain = 0.1;  // for each run
  Calibration best = {start};
  RunTimes times = simulate_runs(lines, start);
  double least = misfit(runs, times);
  cost_models::Profile last = start;
  for (int round = 0; round < kRounds; ++round) {
    const std::vector<Observation> corrected = moved_through(lines, last, times);
    last = start;
    std::vector<FittedConstant> constants = fit_determined(last, corrected);
    times = simulate_runs(runs, last);
    const double gain = least - misfit(runs, times);
    if (gain > 0) {
      least -= gain;
      best = {last, std::move(constants)};
    }
    if (std::abs(gain) < kLeastGain * runs.size()) break;
  }
  return best;
}

}  // namespace

Observation serving_observation(serving::Scenario scenario, const ServingResult& result) {
  // A time to the first token is mostly queueing, which differs from one draw of the requests to the next.
  constexpr double kSteadyNoise = 0.025;
  constexpr double kQueueNoise = 0.08;
  Observation observation = {.id = load_name(result.load),
                             .source = result.source,
                             .points = {{1000 / result.output_tokens_per_s, kSteadyNoise}},
                             .may_depend_on = own_constants(scenario)};
  if (result.tpot_ms) observation.points.push_back({*result.tpot_ms, kSteadyNoise});
  if (result.ttft_ms) observation.points.push_back({*result.ttft_ms, kQueueNoise});
  scenario.load = result.load;
  observation.predict = served_times(scenario, result);
  scenario.load = first_requests(result.load);
  observation.surrogate = served_times(scenario, result);
  return observation;
}

Calibration calibrate_serving(const cost_models::Profile& start, const std::vector<Observation>& runs) {
  constexpr std::size_t kStride = 3;
  const FitOptions options = {
      .is_free = [](const cost_models::Constant& constant) { return constant.basis != cost_models::Basis::published; }};
  std::vector<Observation> lines(runs.size());
  tbb::parallel_for(std::size_t(), runs.size(),
                    [&](std::size_t run) { lines[run] = linear_response(runs[run], start, options); });

  Calibration result = fit_on_lines(start, runs, lines);
  for (std::size_t run = 0; run < runs.size(); ++run)
    result.errors.push_back({mean_error(start, lines[run]), mean_error(result.profile, runs[run])});
  if (runs.size() < kStride) return result;

  std::vector<Observation> seen_runs;
  std::vector<Observation> seen_lines;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    if (run % kStride == 1) continue;
    seen_runs.push_back(runs[run]);
    seen_lines.push_back(lines[run]);
  }
  const cost_models::Profile blind = fit_on_lines(start, seen_runs, seen_lines).profile;
  for (std::size_t run = 1; run < runs.size(); run += kStride)
    result.errors[run].left_out = mean_error(blind, runs[run]);
  return result;
}

}  // namespace hopcast::validate
