#include "hopcast/serving/search/sizing.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/serving/search/layouts.hpp"
#include "hopcast/serving/simulation/scheduler.hpp"

namespace hopcast::serving {
namespace {

// The pool that most needs more replicas.
int short_pool(const ServingPlan& plan) {
  if (!plan.deployment.is_disaggregated()) return 0;
  const Outcome& outcome = plan.outcome;
  const LatencyLimits& limits = plan.load.limits;
  const auto waited = [&](int pool) {
    return outcome.pools[pool].waited[kCacheHoldup] + outcome.pools[pool].waited[kBatchHoldup];
  };
  // Prefill's cache fills up too when decode has no room for what it holds.
  const double before_decode = waited(1) / outcome.requests;
  constexpr double kNotable = 0.1;
  if (before_decode > kNotable * outcome.ttft.mean.seconds()) return 1;
  if (outcome.is_overloaded) return 0;
  const double ttft_use = limits.ttft ? outcome.ttft.p90 / *limits.ttft : 0;
  const double tpot_use = limits.tpot && outcome.tpot ? outcome.tpot->p90 / *limits.tpot : 0;
  return ttft_use > tpot_use ? 0 : 1;
}

class ReplicaSearch {
 public:
  ReplicaSearch(const SearchContext& context, const Candidate& candidate)
      : context_(context), stay_(candidate.stay), plan_(run(candidate.deployment)) {}

  std::optional<ServingPlan> find(int most_gpus) && {
    constexpr int kMostGrowths = 12;
    constexpr double kFirstGrowth = 0.1;
    constexpr double kFasterGrowth = 1.4;
    double growth = kFirstGrowth;
    for (int round = 0; !meets(plan_); ++round, growth *= kFasterGrowth) {
      Deployment larger = plan_.deployment;
      Pool& pool = larger.pools[short_pool(plan_)];
      const int room = (most_gpus - larger.gpus()) / pool.layout.gpus();
      if (room <= 0 || round == kMostGrowths || is_fixed(pool)) return std::nullopt;
      pool.replicas += std::min(room, static_cast<int>(std::ceil(growth * pool.replicas)));
      plan_ = run(larger);
    }
    for (int pool = static_cast<int>(plan_.deployment.pools.size()) - 1; pool >= 0; --pool) shrink(pool);
    return plan_.deployment.gpus() <= most_gpus ? std::optional(std::move(plan_)) : std::nullopt;
  }

 private:
  ServingPlan run(const Deployment& deployment) const {
    return Trial(context_, deployment, stay_).run(context_.scenario.load);
  }
  bool meets(const ServingPlan& plan) const { return plan.outcome.meets(context_.scenario.load.limits); }
  bool is_fixed(const Pool& pool) const { return is_held(context_.scenario.deployment, pool.role, "replicas"); }

  // By strides that double until one is too long, and then halve. Large counts are found to 1%.
  void shrink(int pool) {
    constexpr int kFinestPart = 100;
    if (is_fixed(plan_.deployment.pools[pool])) return;
    const auto replicas = [&] { return plan_.deployment.pools[pool].replicas; };
    const int finest = std::max(1, replicas() / kFinestPart);
    int too_few = 0;
    for (int stride = finest; replicas() - too_few > finest; stride *= 2) {
      Deployment smaller = plan_.deployment;
      const int count = smaller.pools[pool].replicas = std::max(replicas() - stride, (replicas() + too_few) / 2);
      ServingPlan tried = run(smaller);
      if (meets(tried)) {
        plan_ = std::move(tried);
      } else {
        too_few = count;
      }
    }
  }

  const SearchContext& context_;
  sim::Duration stay_;
  ServingPlan plan_;
};

}  // namespace

std::optional<ServingPlan> with_fewest_replicas(const SearchContext& context, const Candidate& candidate,
                                                int most_gpus) {
  return ReplicaSearch(context, candidate).find(most_gpus);
}

}  // namespace hopcast::serving
