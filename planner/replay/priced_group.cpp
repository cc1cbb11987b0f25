#include "hopcast/planner/replay/priced_group.hpp"

#include <algorithm>

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::planner {

using traces::CollectiveOp;

std::optional<CommunicatorUse> use_of(const traces::Op& op) {
  if (const auto* send = std::get_if<traces::Send>(&op.action)) {
    return CommunicatorUse{send->communicator, {CollectiveOp::send_recv, true, send->bytes}};
  }
  const auto* collective = std::get_if<traces::Collective>(&op.action);
  if (collective == nullptr) return std::nullopt;
  return CommunicatorUse{collective->communicator, {collective->op, false, collective->bytes}};
}

PricedGroup::PricedGroup(const cost_models::Nccl& nccl, std::span<const traces::Rank> members)
    : nccl_(nccl), sender_(members[0]), receiver_(members[1]), team_(form_team(nccl, members)), tuner_(nccl, team_) {}

const Price& PricedGroup::price(const Exchange& exchange) {
  if (const auto known = prices_.find(exchange); known != prices_.end()) return known->second;
  const cost_models::Choice choice = tuner_.choose(exchange.op, exchange.bytes);
  // A ring is wired alike for gathering and for scattering.
  const bool is_alike = choice.algorithm == cost_models::Algorithm::ring && cost_models::is_sharded(exchange.op);
  const CollectiveOp op = is_alike ? CollectiveOp::all_gather : exchange.op;
  const auto [wiring, is_new] = wiring_of_.try_emplace({choice.algorithm, op, exchange.one_way}, wirings_.size());
  if (is_new)
    wirings_.push_back(exchange.one_way ? wire_send(nccl_, sender_, receiver_)
                                        : wire(nccl_, team_, op, choice.algorithm));
  return prices_[exchange] = {wiring->second, time_collective(nccl_, team_, wirings_[wiring->second], exchange.op,
                                                              choice, exchange.bytes)};
}

double sm_share(const topology::Gpu& gpu, const cost_models::Choice& choice) {
  return std::min(0.9, static_cast<double>(choice.channels) / gpu.sms);
}

}  // namespace hopcast::planner
