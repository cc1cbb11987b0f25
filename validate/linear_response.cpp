#include "hopcast/validate/linear_response.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::validate {
namespace {

struct Response {
  std::size_t index = 0;
  double value = 0;            // of the constant, where the response was found
  std::vector<double> shares;  // of each time, that is in proportion to it; negative for its inverse
};

// A queue magnifies a change, so a share may be over one. It is then a power, which keeps the time positive.
double factor_for(double share, double ratio) {
  const double stretch = share > 0 ? ratio : 1 / ratio;
  share = std::abs(share);
  return share > 1 ? std::pow(stretch, share) : 1 + share * (stretch - 1);
}

double share_behind(double factor, double ratio) {
  const bool lengthens = (factor > 1) == (ratio > 1);
  const double stretch = lengthens ? ratio : 1 / ratio;
  const double linear = (factor - 1) / (stretch - 1);
  return (lengthens ? 1 : -1) * (linear > 1 ? std::log(factor) / std::log(stretch) : linear);
}

}  // namespace

Observation linear_response(Observation observation, const cost_models::Profile& profile, const FitOptions& options) {
  // Wide enough to stand out from the chance order of a run's events.
  constexpr double kWideProbe = 1.25;
  const auto probe = observation.surrogate ? observation.surrogate : observation.predict;
  const std::vector<double> before = probe(profile);
  std::vector<Response> responses;
  observation.depends_on.emplace();
  for (std::size_t index = 0; index < profile.constants().size(); ++index) {
    const cost_models::Constant& constant = profile.constants()[index];
    if (!options.is_free(constant) || (observation.may_depend_on && !observation.may_depend_on(constant))) continue;
    const double ratio = constant.value * kWideProbe > constant.range.high ? 1 / kWideProbe : kWideProbe;
    cost_models::Profile moved = profile;
    moved.set(index, constant.value * ratio, constant.basis);
    const std::vector<double> after = probe(moved);
    if (after == before) continue;
    Response& response = responses.emplace_back(Response{index, constant.value});
    for (std::size_t point = 0; point < after.size(); ++point)
      response.shares.push_back(share_behind(after[point] / before[point], ratio));
    observation.depends_on->push_back(index);
  }
  const std::vector<double> here = observation.surrogate ? observation.predict(profile) : before;
  observation.surrogate = nullptr;
  observation.predict = [here, responses](const cost_models::Profile& trial) {
    std::vector<double> times = here;
    for (const Response& response : responses) {
      const double ratio = trial.constants()[response.index].value / response.value;
      for (std::size_t point = 0; point < times.size(); ++point)
        times[point] *= factor_for(response.shares[point], ratio);
    }
    return times;
  };
  return observation;
}

}  // namespace hopcast::validate
