#include "hopcast/validate/calibration/calibrate.hpp"

#include <algorithm>
#include <cmath>
#include <map>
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
// What a sweep's times scatter by on a quiet machine, and what is assumed of one with too few points to show it.
constexpr double kQuietRoughness = 0.025;
constexpr double kUnknownRoughness = 0.05;

bool is_of_one_operation(const Constant& constant) { return constant.name.starts_with("nccl.own_"); }

template <class Predicate>
std::vector<Observation> without_constants(std::vector<Observation> observations, const Profile& profile,
                                           Predicate is_held) {
  for (Observation& observation : observations)
    std::erase_if(observation.depends_on.value(),
                  [&](std::size_t index) { return is_held(profile.constants()[index]); });
  return observations;
}

// For each observation, the miss that four fifths of its points are within, after a lenient fit of the shared
// constants. None if it has few points, since the fit's pull towards its start is then most of the miss.
std::vector<std::optional<double>> roughnesses_of(Profile profile, const std::vector<Observation>& observations) {
  constexpr double kLenient = 0.15;
  std::vector<Observation> lenient = without_constants(observations, profile, is_of_one_operation);
  for (Observation& observation : lenient) {
    for (Point& point : observation.points) point.noise = kLenient;
  }
  fit(profile, lenient, {.iterations = kIterations});
  std::vector<std::optional<double>> roughnesses;
  for (const Observation& observation : observations) {
    const std::vector<double> predicted = observation.predict(profile);
    std::vector<double> misses;
    for (std::size_t i = 0; i < predicted.size(); ++i) {
      if (observation.points[i].weight > 0)
        misses.push_back(std::abs(std::log(predicted[i] / observation.points[i].measured)));
    }
    std::ranges::sort(misses);
    roughnesses.push_back(misses.size() > 4 ? std::optional(misses[misses.size() * 4 / 5]) : std::nullopt);
  }
  return roughnesses;
}

// A series' roughness counts as its noise. Otherwise the fit would match part of a curve that the model cannot follow,
// and write off the rest. Neighbouring sizes err alike, so a long sweep is no surer.
void set_noise(Observation& observation, std::optional<double> roughness) {
  constexpr double kMostIndependent = 16;
  const auto count = std::ranges::count_if(observation.points, [](const Point& point) { return point.weight > 0; });
  for (Point& point : observation.points) {
    point.noise = std::max(point.noise, roughness.value_or(0));
    point.weight *= std::min(1.0, kMostIndependent / count);
  }
}

// Where the model follows a sweep closely, what it has wrong is a constant, and that holds for the other operations
// too. Where it cannot, something is at work that it lacks, and that says little of them. So the rougher the sweep, the
// less the shared constants move, and the more goes to the operation's own.
double spread_given(const Constant& constant, double usual, double roughness) {
  constexpr double kLeastOwnSpread = 0.02;
  constexpr double kOwnSpreadPerRoughness = 3;
  if (!is_of_one_operation(constant)) return usual * std::min(1.0, kQuietRoughness / roughness);
  if (constant.name.find("latency") != std::string::npos) return usual;
  return std::min(usual, kLeastOwnSpread + kOwnSpreadPerRoughness * std::max(0.0, roughness - kQuietRoughness));
}

// The rates of LL and LL128 show only at a few middle sizes, where a log does not say which protocol NCCL chose. One
// operation is too little to set them by.
std::vector<Observation> with_protocols_held(std::vector<Observation> observations, const Profile& profile) {
  std::set<std::string> operations;
  for (const Observation& observation : observations) {
    if (!observation.operation.empty()) operations.insert(observation.operation);
  }
  if (operations.size() != 1) return observations;
  return without_constants(std::move(observations), profile, [](const Constant& constant) {
    return constant.name.find("channel_gb_s/ll") != std::string::npos;
  });
}

}  // namespace

// A trial fit shows which constants the data narrow down or clearly move. The fit is then made with those alone.
std::vector<FittedConstant> fit_determined(Profile& profile, const std::vector<Observation>& measured) {
  constexpr double kLeastMove = 0.25;           // of a constant's uncertainty
  constexpr double kMostUncertaintyLeft = 0.7;  // of what it was without the data
  std::vector<Observation> observations = measured;
  find_dependencies(profile, observations, {.is_free = [](const Constant&) { return true; }});
  const std::vector<std::optional<double>> roughnesses = roughnesses_of(profile, observations);
  std::map<std::size_t, double> least_roughness;  // of the observations that move each constant
  for (std::size_t i = 0; i < observations.size(); ++i) {
    set_noise(observations[i], roughnesses[i]);
    const double roughness = observations[i].operation.empty() ? 0 : roughnesses[i].value_or(kUnknownRoughness);
    for (const std::size_t index : observations[i].depends_on.value()) {
      double& least = least_roughness.try_emplace(index, roughness).first->second;
      least = std::min(least, roughness);
    }
  }
  observations = with_protocols_held(std::move(observations), profile);
  const FitOptions options = {.iterations = kIterations, .spread_of = [&](std::size_t index, double usual) {
                                return spread_given(profile.constants()[index], usual,
                                                    std::max(least_roughness.at(index), kQuietRoughness));
                              }};

  Profile trial = profile;
  std::set<std::string> determined;
  for (const FittedConstant& constant : fit(trial, observations, options)) {
    const bool is_moved = std::abs(std::log(constant.after / constant.before)) > kLeastMove * constant.uncertainty;
    if (constant.uncertainty < kMostUncertaintyLeft * constant.prior || is_moved)
      determined.insert(profile.constants()[constant.index].name);
  }
  const auto is_undetermined = [&](const Constant& constant) { return !determined.contains(constant.name); };
  return fit(profile, without_constants(observations, profile, is_undetermined), options);
}

Calibration calibrate(const Profile& start, const std::vector<Observation>& measured) {
  std::vector<Observation> observations = measured;
  find_dependencies(start, observations, {.is_free = [](const Constant&) { return true; }});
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
