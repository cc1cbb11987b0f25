#include "hopcast/planner/questions/reliability.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::planner {

// Daly, "A higher order estimate of the optimum checkpoint interval for restart dumps" (2006). With failures every M on
// average, work t and a checkpoint C take M exp(R / M) (exp((t + C) / M) - 1), which is least near the t below.
Goodput goodput(const Reliability& reliability, int gpus) {
  if (reliability.failures_per_gpu_year == 0) return {};
  const double between = 365.25 * 86400 / (reliability.failures_per_gpu_year * gpus);
  const double checkpoint = reliability.checkpoint.seconds();
  const double ratio = checkpoint / (2 * between);
  const double work =
      ratio < 1 ? std::sqrt(2 * checkpoint * between) * (1 + std::sqrt(ratio) / 3 + ratio / 9) - checkpoint : between;
  const double wall =
      between * std::exp(reliability.restart.seconds() / between) * std::expm1((work + checkpoint) / between);
  return {std::max(work / wall, 1e-9), work / 3600, between / 3600};
}

}  // namespace hopcast::planner
