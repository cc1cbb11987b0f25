#include "hopcast/serving/simulation/cache_mover.hpp"

#include <algorithm>

#include "hopcast/cost_models/links/copy_route.hpp"

namespace hopcast::serving {
namespace {

// Heads and layers are resliced, so each GPU of the finer layout has a strand of its own.
cost_models::Path path_between(const cost_models::Machine& machine, CacheEnd from, CacheEnd to) {
  constexpr sim::Bytes kUsualPiece = sim::mebibytes(1);
  const Layout& source = (from.instance != nullptr ? from : to).instance->layout();
  const Layout& target = (to.instance != nullptr ? to : from).instance->layout();
  const int head_parts = std::max(source.tp, target.tp);
  const int layer_parts = std::max(source.pp, target.pp);
  const auto gpu_of = [&](CacheEnd end, int heads, int layers) -> cost_models::CopyEnd {
    if (end.instance == nullptr) return std::nullopt;
    const Layout& layout = end.instance->layout();
    return end.instance->gpu(end.rank, layers * layout.pp / layer_parts, heads * layout.tp / head_parts);
  };
  const double share = 1.0 * target.tp / head_parts / layer_parts;
  cost_models::Path path;
  for (int layers = 0; layers < layer_parts; ++layers) {
    for (int heads = 0; heads < head_parts; ++heads) {
      const cost_models::CopyRequest copy = {gpu_of(from, heads, layers), gpu_of(to, heads, layers), kUsualPiece};
      const std::uint64_t flow = (std::uint64_t{1} << 32) * copy.from.value_or(0) + copy.to.value_or(0);
      sim::Duration latency;
      for (const cost_models::Leg& leg : route_copy(machine, copy, flow).legs) {
        path.add_strand(leg.path, share);
        latency += leg.path.latency;
      }
      path.latency = std::max(path.latency, latency);
    }
  }
  return path;
}

}  // namespace

CacheMover::CacheMover(const RunContext& run) : run_(run) {
  const cost_models::Profile& profile = run.service.platform().machine().profile();
  rate_share_ = profile.get("serving.transfer_share");
  fixed_ = sim::microseconds(profile.get("serving.transfer_us", name_of(run.service.deployment().engine)));
}

// A transfer's weight is the rate that it has alone, as a step's is one. Then if a step is on a wire for a share c of
// its time, each is slowed by 1 + c, just as when the two share the wire equally during each of the step's bursts.
const CacheMover::Route& CacheMover::route(CacheEnd from, CacheEnd to) {
  const auto [known, is_new] = routes_.try_emplace({from, to});
  Route& route = known->second;
  if (!is_new) return route;
  const cost_models::Machine& machine = run_.service.platform().machine();
  const cost_models::Path path = path_between(machine, from, to);
  sim::Demand demand = demand_of(path);
  for (sim::Use& use : demand.uses) {
    use.per_unit /= rate_share_;
    demand.cap = std::min(demand.cap, machine.capacity(use.resource) / use.per_unit);
  }
  demand.weight = demand.cap;
  for (const sim::Use& use : demand.uses)
    route.shares.push_back({use.resource, demand.cap * use.per_unit / machine.capacity(use.resource)});
  for (Instance* instance : {from.instance, to.instance}) {
    if (instance != nullptr && instance->shares_wires(demand.uses)) route.rivals.push_back(instance);
  }
  route.latency = path.latency + fixed_;
  route.demand = run_.resources.add_demand(std::move(demand));
  return route;
}

void CacheMover::move(CacheEnd from, CacheEnd to, sim::Bytes bytes, sim::Callback done) {
  const bool is_from_host = from.instance == nullptr;
  Queue& queue = queues_[{is_from_host ? to : from, is_from_host, to.instance == nullptr}];
  queue.push_back({&route(from, to), bytes, std::move(done)});
  if (queue.size() == 1) start_first(queue);
}

void CacheMover::start_first(Queue& queue) {
  const Route& route = *queue.front().route;
  for (Instance* rival : route.rivals) rival->begin_transfer(route.shares);
  run_.engine.start(route.demand, queue.front().bytes.count(), [this, &queue] {
    Piece& piece = queue.front();
    for (Instance* rival : piece.route->rivals) rival->end_transfer(piece.route->shares);
    if (piece.done) run_.engine.set_timer(piece.route->latency, std::move(piece.done));
    queue.pop_front();
    if (!queue.empty()) start_first(queue);
  });
}

}  // namespace hopcast::serving
