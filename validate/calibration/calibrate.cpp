#include "hopcast/validate/calibration/calibrate.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace hopcast::validate {

using cost_models::Constant;
using cost_models::Profile;

double mean_error(const Profile& profile, const Observation& observation, std::size_t first, std::size_t stride) {
  const std::vector<double> predicted = observation.predict(profile);
  double sum = 0;
  double count = 0;
  for (std::size_t i = first; i < predicted.size(); i += stride, ++count)
    sum += std::abs(predicted[i] / observation.points[i].measured - 1);
  return sum / count;
}

Observation without_points(Observation observation, std::size_t first, std::size_t stride) {
  for (std::size_t i = first; i < observation.points.size(); i += stride) observation.points[i].weight = 0;
  return observation;
}

namespace {

constexpr int kIterations = 12;

std::vector<FittedConstant> fit_freely(Profile& profile, const std::vector<Observation>& observations) {
  return fit(profile, observations, {.is_free = [](const Constant&) { return true; }, .iterations = kIterations});
}

// What a lenient fit cannot explain of a series counts as its noise. Otherwise the fit would match part of a curve
// that the model cannot follow, and write off the rest. Neighbouring sizes err alike, so a long sweep is no surer.
std::vector<Observation> with_their_noise(Profile profile, std::vector<Observation> observations) {
  constexpr double kLenient = 0.15;
  constexpr double kMostIndependent = 16;
  std::vector<Observation> lenient = observations;
  for (Observation& observation : lenient) {
    for (Point& point : observation.points) point.noise = kLenient;
  }
  fit_freely(profile, lenient);
  for (Observation& observation : observations) {
    const std::vector<double> predicted = observation.predict(profile);
    std::vector<double> misses;
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      if (observation.points[i].weight > 0)
        misses.push_back(std::abs(std::log(predicted[i] / observation.points[i].measured)));
    }
    std::ranges::sort(misses);
    for (Point& point : observation.points) {
      // With few points the fit's pull towards its start is most of the miss.
      if (misses.size() > 4) point.noise = std::max(point.noise, misses[misses.size() * 4 / 5]);
      point.weight *= std::min(1.0, kMostIndependent / misses.size());
    }
  }
  return observations;
}

}  // namespace

// A trial fit shows which constants the data narrow down or clearly move. The fit is then made with those alone.
std::vector<FittedConstant> fit_determined(Profile& profile, const std::vector<Observation>& measured) {
  const std::vector<Observation> observations = with_their_noise(profile, measured);
  Profile trial = profile;
  std::set<std::string> determined;
  for (const FittedConstant& constant : fit_freely(trial, observations)) {
    const bool is_moved = std::abs(std::log(constant.after / constant.before)) > 0.25 * constant.uncertainty;
    if (constant.uncertainty < 0.7 * constant.prior || is_moved)
      determined.insert(profile.constants()[constant.index].name);
  }
  return fit(profile, observations,
             {.is_free = [&](const Constant& constant) { return determined.contains(constant.name); },
              .iterations = kIterations});
}

Calibration calibrate(const Profile& start, const std::vector<Observation>& observations) {
  constexpr std::size_t kStride = 3;
  const auto has_enough = [](const Observation& observation) { return observation.points.size() > kStride; };
  std::vector<Observation> thinned;
  thinned.reserve(observations.size());
  for (const Observation& observation : observations)
    thinned.push_back(has_enough(observation) ? without_points(observation, 1, kStride) : observation);
  Profile blind = start;
  if (std::ranges::any_of(observations, has_enough)) fit_determined(blind, thinned);

  Calibration result = {start};
  result.constants = fit_determined(result.profile, observations);
  for (const Observation& observation : observations) {
    result.errors.push_back({mean_error(start, observation), mean_error(result.profile, observation)});
    if (has_enough(observation)) result.errors.back().left_out = mean_error(blind, observation, 1, kStride);
  }
  return result;
}

}  // namespace hopcast::validate
