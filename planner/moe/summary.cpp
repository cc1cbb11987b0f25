#include "hopcast/planner/moe/summary.hpp"

#include <algorithm>

namespace hopcast::planner {
namespace {

TokenLatency latency_of(const std::vector<LatencyRange>& ranges) {
  return {quantile(ranges, 0.5), quantile(ranges, 0.99)};
}

double tokens_in(const std::vector<LatencyRange>& ranges) {
  double tokens = 0;
  for (const LatencyRange& range : ranges) tokens += range.tokens;
  return tokens;
}

}  // namespace

sim::Duration quantile(const std::vector<LatencyRange>& ranges, double share) {
  if (ranges.empty()) return {};
  const double wanted = share * tokens_in(ranges);
  double low = 0;
  double high = std::ranges::max(ranges, {}, &LatencyRange::high).high;
  for (int halving = 0; halving < 24; ++halving) {
    const double middle = (low + high) / 2;
    double below = 0;
    for (const LatencyRange& range : ranges) {
      if (middle > range.low)
        below += range.tokens * (middle >= range.high ? 1 : (middle - range.low) / (range.high - range.low));
    }
    if (below < wanted) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return sim::seconds(high);
}

void summarise(LayerResult& result, const traces::ByPhase<Carried>& carried, const MoeLayer& layer) {
  const cost_models::Machine& machine = layer.groups()[0].machine();
  const LayerSetup& setup = layer.setup();
  const double ranks = 1.0 * layer.groups().size() * setup.ep;
  std::map<cost_models::ResourceId, cost_models::Load> wires;
  std::vector<LatencyRange> both;
  for (const traces::Phase phase : {traces::kDispatch, traces::kCombine}) {
    const auto& [tally, latencies] = carried[phase];
    PhaseResult& summary = result.phases[phase];
    summary.latency = latency_of(latencies);
    const double tokens = tokens_in(latencies);
    for (const LatencyRange& range : latencies) both.push_back({range.low, range.high, range.tokens / tokens});
    for (const auto& [size, count] : tally.messages) {
      if (size > sim::Bytes() && count > 0) summary.messages[size] = count / ranks;
    }
    const sim::Bytes own =
        token_bytes(result.setting.exchange, phase, setup.model.routed_width(), setup.model.experts.top_k) *
        setup.tokens * ranks;
    for (const cost_models::Load& load : tally.loads) {
      if (load.resource >= machine.cluster().wire_count()) continue;
      cost_models::Load& sum = wires.try_emplace(load.resource, cost_models::Load{load.resource, 0, 0}).first->second;
      sum.per_byte += load.per_byte;
      sum.payload += load.payload;
      if (machine.cluster().wire(load.resource).kind == topology::LinkKind::pcie)
        summary.pcie_crossings += load.payload / own.count();
    }
  }
  result.latency = latency_of(both);
  for (const auto& [resource, load] : wires) {
    auto kind = std::ranges::find(result.links, machine.kind(resource), &LinkClass::kind);
    if (kind == result.links.end()) kind = result.links.insert(kind, {std::string(machine.kind(resource))});
    kind->payload += sim::Bytes(load.payload / ranks);
    kind->wire += sim::Bytes(load.per_byte / ranks);
    kind->utilisation = std::max(kind->utilisation, load.per_byte / machine.capacity(resource) / result.time.seconds());
  }
  std::ranges::stable_sort(result.links, {}, [](const LinkClass& kind) { return -kind.utilisation; });
}

}  // namespace hopcast::planner
