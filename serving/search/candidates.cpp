#include "hopcast/serving/search/candidates.hpp"

#include <algorithm>
#include <cmath>

#include <tbb/parallel_for.h>

#include "hopcast/serving/search/layouts.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::serving {
namespace {

// What became of one layout.
struct Examined {
  std::vector<Estimate> estimates;  // for each role
  std::string obstacle;
};

// One that has room for the largest instance worth trying.
topology::Cluster cluster_to_estimate_on(const SearchContext& context) {
  constexpr int kLargestInstance = 64;
  const topology::Cluster& given = context.scenario.cluster;
  if (!context.grows_cluster || given.type({}).nic_count() == 0) return given;
  const int node_gpus = given.type({}).gpu_count();
  return with_node_count(given, (kLargestInstance + node_gpus - 1) / node_gpus);
}

Examined examine(const SearchContext& context, const cost_models::Platform& platform, const Pool& pool) {
  const Scenario& scenario = context.scenario;
  Deployment lone = scenario.deployment;
  lone.pools = {pool};
  lone.pools[0].replicas = 1;
  lone.pools[0].first_gpu.reset();
  // The search will give it a batch limit, and its graphs follow that.
  if (!pool.max_batch && !pool.max_graph_batch && !rules_of(lone.engine).piecewise_graphs)
    lone.pools[0].max_graph_batch = 1 << 20;
  const bool shares_clients = scenario.load.concurrency > 0 && !context.grows_cluster;
  const int replicas = scenario.cluster.gpu_count() / pool.layout.gpus();
  const double most_requests = shares_clients ? 1.0 * scenario.load.concurrency / replicas : sim::kUnlimited;
  try {
    const Service service(platform, scenario.model, lone, context.longest);
    if (!is_sure_to_start(service)) return {.obstacle = service.warnings().back()};
    Examined examined;
    for (const Role role : {Role::colocated, Role::prefill, Role::decode}) {
      Pool cast = pool;
      cast.role = role;
      const bool may_take_role = pool.role == role || pool.role == Role::colocated;
      if (may_take_role && is_launchable(scenario.deployment, cast))
        examined.estimates.push_back(estimate_of(service, cast, scenario.load, most_requests));
    }
    return examined;
  } catch (const input::Error& error) {
    return {.obstacle = error.what()};
  }
}

class Sizer {
 public:
  explicit Sizer(const SearchContext& context) : context_(context), scenario_(context.scenario) {}

  // From one estimate, or from those of prefill and decode.
  std::optional<Candidate> size(const std::vector<const Estimate*>& pools) const {
    Candidate candidate = {scenario_.deployment};
    candidate.deployment.pools.clear();
    for (const Estimate* estimate : pools) {
      candidate.deployment.pools.push_back(estimate->pool);
      candidate.stay += estimate->stay;
    }
    const std::optional<Deployment> sized =
        context_.grows_cluster ? for_load(candidate, pools) : for_cluster(candidate.deployment, pools);
    if (!sized) return std::nullopt;
    candidate.deployment = packed(*sized, scenario_.cluster);
    candidate.requests_per_s = rate_of(*sized, pools);
    return candidate;
  }

 private:
  bool holds_replicas(const Pool& pool) const { return is_held(scenario_.deployment, pool.role, "replicas"); }

  static double rate_of(const Deployment& deployment, const std::vector<const Estimate*>& pools) {
    return std::min(deployment.pools[0].replicas * pools[0]->requests_per_s,
                    deployment.pools.back().replicas * pools.back()->requests_per_s);
  }

  std::optional<Deployment> for_load(const Candidate& candidate, const std::vector<const Estimate*>& pools) const {
    const Load& load = scenario_.load;
    // Little's law gives the rate of a closed loop.
    const double rate = load.requests_per_s > 0 ? load.requests_per_s : load.concurrency / candidate.stay.seconds();
    Deployment deployment = candidate.deployment;
    for (std::size_t index = 0; index < pools.size(); ++index) {
      Pool& pool = deployment.pools[index];
      const double replicas = std::ceil(rate / pools[index]->requests_per_s);
      if (replicas * pool.layout.gpus() > topology::kMostGpus) return std::nullopt;
      if (!holds_replicas(pool)) pool.replicas = static_cast<int>(replicas);
    }
    return deployment;
  }

  std::optional<Deployment> for_cluster(Deployment deployment, const std::vector<const Estimate*>& pools) const {
    const topology::Cluster& cluster = scenario_.cluster;
    Pool& first = deployment.pools[0];
    const int most = cluster.gpu_count() / first.layout.gpus();
    if (!deployment.is_disaggregated()) {
      if (!holds_replicas(first)) first.replicas = most;
      return first.replicas <= most ? std::optional(deployment) : std::nullopt;
    }
    // The rates are equal between this count and the next.
    const double prefill_gpus = first.layout.gpus() / pools[0]->requests_per_s;
    const double decode_gpus = deployment.pools[1].layout.gpus() / pools[1]->requests_per_s;
    const int even = static_cast<int>(most * prefill_gpus / (prefill_gpus + decode_gpus));
    std::optional<Deployment> best;
    for (const int replicas :
         holds_replicas(first) ? std::vector{first.replicas} : std::vector{even, even + 1, most / 2, 1}) {
      const std::optional<Deployment> split = with_prefill_replicas(deployment, replicas, cluster);
      if (split && (!best || rate_of(*split, pools) > rate_of(*best, pools))) best = split;
    }
    return best;
  }

  const SearchContext& context_;
  const Scenario& scenario_;
};

// Pairs that differ only on the side that does not bind are estimated alike, so the one with more to spare goes first.
void rank(std::vector<std::pair<Candidate, double>> sized, bool fewest_gpus, std::vector<Candidate>& ranked) {
  std::ranges::stable_sort(sized, {}, [&](const auto& each) {
    return std::tuple(fewest_gpus ? each.first.deployment.gpus() : 0, -each.first.requests_per_s, -each.second);
  });
  for (auto& [candidate, spare] : sized) ranked.push_back(std::move(candidate));
}

void size_all(const SearchContext& context, const std::array<std::vector<Estimate>, kRoleNames.size()>& by_role,
              Candidates& found) {
  const auto& [colocated, prefills, decodes] = by_role;
  const Sizer sizer(context);
  std::vector<std::pair<Candidate, double>> sized;
  const auto add = [&](const std::vector<const Estimate*>& pools) {
    std::optional<Candidate> candidate = sizer.size(pools);
    if (!candidate) return;
    double both_rates = 0;
    for (std::size_t pool = 0; pool < pools.size(); ++pool)
      both_rates += candidate->deployment.pools[pool].replicas * pools[pool]->requests_per_s;
    sized.emplace_back(std::move(*candidate), both_rates);
  };
  for (const Estimate& estimate : colocated) add({&estimate});
  rank(std::exchange(sized, {}), context.grows_cluster, found.colocated);
  for (const Estimate& prefill : prefills) {
    for (const Estimate& decode : decodes) add({&prefill, &decode});
  }
  rank(std::move(sized), context.grows_cluster, found.disaggregated);
}

}  // namespace

std::optional<Deployment> with_prefill_replicas(Deployment deployment, int replicas, const topology::Cluster& cluster) {
  deployment.pools[0].replicas = replicas;
  deployment = packed(deployment, cluster);
  Pool& decode = deployment.pools[1];
  const int most = (cluster.gpu_count() - decode.first_gpu.value_or(0)) / decode.layout.gpus();
  if (!is_held(deployment, Role::decode, "replicas")) decode.replicas = most;
  return replicas > 0 && most > 0 && decode.replicas <= most ? std::optional(deployment) : std::nullopt;
}

Candidates find_candidates(const SearchContext& context) {
  const Scenario& scenario = context.scenario;
  const topology::Cluster cluster = cluster_to_estimate_on(context);
  const cost_models::Platform platform(cluster, context.profile);
  std::vector<Pool> pools;
  for (const Pool& given : scenario.deployment.pools) {
    const std::vector<Pool> tried = pools_to_try(scenario.deployment, given, scenario.model, cluster);
    if (tried.empty()) {
      const auto [key, cause] = fault_of(given.layout, scenario.model)
                                    .value_or(std::pair("tp", "no layout with these keys fits the cluster"));
      scenario.deployment.fail(given, key, cause);
    }
    pools.insert(pools.end(), tried.begin(), tried.end());
  }
  std::ranges::stable_sort(pools, {}, [](const Pool& pool) { return pool.layout.gpus(); });
  std::vector<Examined> examined(pools.size());
  tbb::parallel_for(std::size_t(), pools.size(),
                    [&](std::size_t index) { examined[index] = examine(context, platform, pools[index]); });

  Candidates found;
  std::array<std::vector<Estimate>, kRoleNames.size()> by_role;
  const auto lower = [](sim::Duration& least, sim::Duration time) {
    if (time > sim::Duration() && (least == sim::Duration() || time < least)) least = time;
  };
  for (std::size_t index = 0; index < pools.size(); ++index) {
    const bool is_own_backend = pools[index].moe_backend == scenario.deployment.pools[0].moe_backend;
    if (!examined[index].obstacle.empty() && (is_own_backend || found.obstacle.empty()))
      found.obstacle = examined[index].obstacle;
    if (!examined[index].estimates.empty()) ++found.layouts;
    for (const Estimate& estimate : examined[index].estimates) {
      lower(found.least_ttft, estimate.least_ttft);
      lower(found.least_tpot, estimate.least_tpot);
      if (estimate.requests_per_s > 0) by_role[static_cast<int>(estimate.pool.role)].push_back(estimate);
    }
  }
  size_all(context, by_role, found);
  return found;
}

}  // namespace hopcast::serving
