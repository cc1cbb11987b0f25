#include "hopcast/sim/windows.hpp"

#include <algorithm>
#include <utility>

namespace hopcast::sim {
namespace {

// Numbering the flows anew costs about a solve, and pays for as long as most keep their bottlenecks.
constexpr int kWindowsPerNumbering = 16;

}  // namespace

void Windows::expect(const Demand& demand, std::uint32_t id, double amount, double delay) {
  arrivals_.emplace_back(flows_.size(), demand.weight);
  add(demand, {id, amount}, -delay);
}

void Windows::add(const Demand& demand, Running flow, double age) {
  solver_.add(demand);
  double cap = demand.cap;
  for (const Use& use : demand.uses) cap = std::min(cap, capacities_[use.resource] / use.per_unit);
  flows_.push_back(
      {flow.left, static_cast<float>(flow.rate), static_cast<float>(age), static_cast<float>(cap), flow.id});
}

bool Windows::solve(double length, double least_lifetime) {
  length_ = length;
  rates_.resize(flows_.size());
  const double per_second = 1 / length;
  for (const auto& [id, weight] : arrivals_) solver_.set_weight(id, share(flows_[id]) * weight);
  float youngest = least_lifetime;
  for (std::uint32_t id = 0; id < flows_.size(); ++id) {
    const Flow& flow = flows_[id];
    youngest = std::min(youngest, flow.age);
    rates_[id] = std::min(share(flow) * flow.cap, flow.left * per_second);
  }
  solver_.solve(rates_);
  if (youngest >= static_cast<float>(least_lifetime)) return true;
  for (std::uint32_t id = 0; id < flows_.size(); ++id) {
    const Flow& flow = flows_[id];
    const double too_soon = least_lifetime - std::max(flow.age, 0.0F);
    if (too_soon > 0 && flow.cap > 0 && flow.left * share(flow) <= rates_[id] * too_soon) return false;
  }
  return true;
}

std::vector<Windows::End> Windows::cross() {
  const double length = length_;
  const double per_second = 1 / length;
  for (const auto& [id, weight] : std::exchange(arrivals_, {})) solver_.set_weight(id, weight);
  std::vector<End> ends;
  double shortest = kUnlimited;
  for (std::uint32_t id = 0; id < flows_.size(); ++id) {
    Flow& flow = flows_[id];
    const float rate = rates_[id];
    if (flow.cap == 0) continue;
    if (rate >= static_cast<float>(flow.left * per_second)) {
      // The window does not say when; the flow is taken to keep the rate that it had before.
      ends.push_back({flow.id, std::min(length, flow.left / flow.rate)});
      solver_.remove(id);
      flow.cap = 0;
      continue;
    }
    flow.left = std::max(0.0, flow.left - rate * length);
    flow.rate = flow.age < 0 ? rate / share(flow) : rate;
    flow.age += length;
    if (flow.left < (shortest - flow.age) * flow.rate) shortest = flow.age + flow.left / flow.rate;
  }
  shortest_lifetime_ = shortest;
  if (crossed_++ % kWindowsPerNumbering == 0) renumber();
  return ends;
}

void Windows::renumber() {
  const std::vector<std::uint32_t> order = solver_.renumber();
  std::vector<Flow> flows;
  flows.reserve(order.size());
  for (const std::uint32_t old : order) flows.push_back(flows_[old]);
  flows_ = std::move(flows);
}

std::vector<Windows::Running> Windows::running() const {
  std::vector<Running> running;
  for (const Flow& flow : std::span(flows_).first(flows_.size() - arrivals_.size())) {
    if (flow.cap > 0) running.push_back({flow.id, flow.left, flow.rate});
  }
  return running;
}

}  // namespace hopcast::sim
