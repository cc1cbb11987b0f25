#include "hopcast/serving/search/trial.hpp"

#include <algorithm>
#include <cmath>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/run.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::serving {
namespace {

// The fewest replicas that are enough to share a load as many do, with the pools in nearly their own ratio.
Deployment part_to_simulate(const SearchContext& context, const Deployment& whole) {
  constexpr int kEnoughGpus = 64;
  constexpr int kEnoughReplicas = 16;
  constexpr double kRatioError = 0.03;
  constexpr int kMostConfirmedWhole = 512;  // GPUs
  const topology::Cluster& cluster = context.scenario.cluster;
  // Each replica computes a prefix anew, so fewer of them would find more in their caches.
  const bool is_whole_needed = whole.gpus() <= kMostConfirmedWhole || context.scenario.load.shares_prefixes();
  if (cluster.flaws() != topology::Flaws() || (context.runs_long && is_whole_needed)) return whole;
  Deployment part = whole;
  for (int first = 1; first < whole.pools[0].replicas; ++first) {
    const double last = 1.0 * first * whole.pools.back().replicas / whole.pools[0].replicas;
    part.pools[0].replicas = first;
    part.pools.back().replicas = static_cast<int>(std::lround(last));
    const bool is_enough = part.gpus() >= kEnoughGpus || std::min(first, part.pools.back().replicas) >= kEnoughReplicas;
    if (is_enough && std::abs(part.pools.back().replicas / last - 1) <= kRatioError) return packed(part, cluster);
  }
  return whole;
}

topology::Cluster cluster_for(const SearchContext& context, const Deployment& deployment) {
  const topology::Cluster& given = context.scenario.cluster;
  return context.grows_cluster ? with_node_count(given, nodes_spanned(deployment, given)) : given;
}

// Many requests' lifetimes, so that filling up and draining are small parts of the run, and long enough for a slight
// overload to show.
int requests_to_try(double requests_per_s, sim::Duration stay, bool is_long) {
  struct Length {
    double stays;
    double seconds;
    double plenty;  // of requests, whatever their seconds
  };
  constexpr Length kShort = {8, 300, 10'000};
  constexpr Length kLong = {20, 1200, 40'000};
  constexpr double kFewest = 1000;
  constexpr double kMost = 200'000;
  const Length& length = is_long ? kLong : kShort;
  const double for_overload = std::clamp(length.seconds * requests_per_s, kFewest, length.plenty);
  return static_cast<int>(std::clamp(length.stays * stay.seconds() * requests_per_s, for_overload, kMost));
}

// To three figures, so that a user can type it.
double rounded_rate(double rate) {
  const double scale = std::pow(10, 2 - std::floor(std::log10(rate)));
  return std::round(rate * scale) / scale;
}

}  // namespace

Deployment packed(Deployment deployment, const topology::Cluster& cluster) {
  if (!deployment.is_disaggregated()) return deployment;
  Pool& decode = deployment.pools[1];
  const int unit = std::min(decode.layout.gpus(), cluster.type({}).gpu_count());
  decode.first_gpu = (deployment.pools[0].gpus() + unit - 1) / unit * unit;
  return deployment;
}

int nodes_spanned(const Deployment& deployment, const topology::Cluster& cluster) {
  const int node_gpus = cluster.type({}).gpu_count();
  const int end = deployment.pools.back().first_gpu.value_or(0) + deployment.pools.back().gpus();
  return (end + node_gpus - 1) / node_gpus;
}

bool is_sure_to_start(const Service& service) {
  for (int pool = 0; pool < std::ssize(service.deployment().pools); ++pool) {
    const PlacedInstance& instance = service.instances(pool)[0];
    if (instance.cache != instance.steps->memory().cache) return false;
  }
  return true;
}

Trial::Trial(const SearchContext& context, const Deployment& deployment, sim::Duration stay)
    : context_(context),
      deployment_(packed(deployment, context.scenario.cluster)),
      stay_(stay),
      part_(part_to_simulate(context, deployment_)),
      cluster_(cluster_for(context, part_)),
      platform_(cluster_, context.profile),
      service_(platform_, context.scenario.model, part_, context.longest) {
  if (!is_sure_to_start(service_)) throw DoesNotFit(deployment.file.source(), service_.warnings().back());
  for (std::size_t pool = 0; pool < part_.pools.size(); ++pool)
    share_ = std::max(share_, 1.0 * part_.pools[pool].replicas / deployment_.pools[pool].replicas);
}

ServingPlan Trial::run(const Load& load) const {
  ServingPlan plan = run_for(load, stay_);
  // Near saturation a request stays much longer than it was estimated to, so a run may prove too short.
  if (plan.outcome.is_too_short() && plan.outcome.meets(load.limits))
    plan = run_for(load, plan.outcome.end_to_end.mean);
  if (!context_.runs_long || !plan.outcome.meets(load.limits)) return plan;

  // A backlog fills the cache, and the preemptions then waste work. If what is left is less than the load, the first
  // large burst overloads the deployment for good, however long it ran well before.
  constexpr double kBacklogFactor = 1.3;
  ServingPlan pressed = run_for(at_rate(load, kBacklogFactor * load.requests_per_s), plan.outcome.end_to_end.mean);
  const bool recovers =
      !pressed.outcome.is_overloaded || pressed.outcome.saturated_requests_per_s >= load.requests_per_s;
  return recovers ? plan : pressed;
}

ServingPlan Trial::run_for(Load load, sim::Duration stay) const {
  const bool is_open = load.requests_per_s > 0;
  Load shared = load;
  shared.requests_per_s *= share_;
  shared.max_requests_per_s *= share_;
  shared.concurrency = static_cast<int>(std::ceil(load.concurrency * share_));
  const double count =
      is_open ? requests_to_try(shared.requests_per_s, stay, context_.runs_long) : std::ceil(load.requests * share_);
  if (!load.trace) {
    shared.requests = static_cast<int>(count);
    load.requests = static_cast<int>(std::min<double>(kMostRequests, count / share_));
  } else if (is_open) {
    const auto repeats_for = [&](double requests) {
      return static_cast<int>(
          std::clamp<double>(std::ceil(requests / load.trace->list.size()), 1, most_repeats(*load.trace)));
    };
    shared.trace_repeats = repeats_for(count);
    load.trace_repeats = repeats_for(count / share_);
  }
  Requests requests = draw_requests(shared);
  for (Request& request : requests.list) {
    request.input_tokens = std::min(request.input_tokens, context_.longest.prompt);
    request.output_tokens = std::min(request.output_tokens, context_.longest.request - request.input_tokens);
  }
  Outcome outcome = outcome_of(run_requests(service_, requests), requests, load.limits);
  const bool keeps_up = is_open && !outcome.is_overloaded;
  const double scale = keeps_up ? load.requests_per_s / outcome.requests_per_s : 1 / share_;
  for (double* rate : {&outcome.requests_per_s, &outcome.saturated_requests_per_s, &outcome.input_tokens_per_s,
                       &outcome.output_tokens_per_s})
    *rate *= scale;
  const double carried = outcome.requests_per_s;
  return {deployment_, std::move(load), std::move(outcome), share_ < 1, carried, context_.runs_long};
}

std::optional<ServingPlan> Trial::at_most_rate(double guess, double least) const {
  constexpr double kResolution = 1.045;
  constexpr double kFirstStride = 1.17;
  constexpr double kFastest = 100;
  const Load& load = context_.scenario.load;
  std::optional<ServingPlan> best;
  double too_high = sim::kUnlimited;
  least = rounded_rate(least);
  double rate = std::max(rounded_rate(guess), least);
  // The strides grow until one rate is known on each side, and then the gap is halved.
  for (double stride = kFirstStride; true; stride *= stride) {
    ServingPlan tried = run(at_rate(load, rate));
    if (tried.outcome.meets(load.limits) && rate < kFastest * guess) {
      best = std::move(tried);
    } else {
      too_high = rate;
    }
    if (!best && too_high <= least) return std::nullopt;
    const double met = best ? best->load.requests_per_s : 0;
    if (best && too_high <= met * kResolution) return best;
    if (!best) {
      rate = std::max(least, rounded_rate(rate / stride));
    } else {
      rate = rounded_rate(too_high == sim::kUnlimited ? met * stride : std::sqrt(met * too_high));
    }
  }
}

}  // namespace hopcast::serving
