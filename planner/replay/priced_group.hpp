#pragma once

#include <compare>
#include <deque>
#include <map>
#include <optional>
#include <span>

#include "hopcast/cost_models/collectives/timing.hpp"
#include "hopcast/cost_models/collectives/tuner.hpp"

namespace hopcast::planner {

// A collective or a message, apart from who issues it.
struct Exchange {
  traces::CollectiveOp op = traces::CollectiveOp::all_reduce;
  bool one_way = false;  // from the group's first member to its second
  sim::Bytes bytes;

  auto operator<=>(const Exchange&) const = default;
};

struct CommunicatorUse {
  int communicator = 0;
  Exchange exchange;
};

// Empty unless the operation is a collective or a send.
std::optional<CommunicatorUse> use_of(const traces::Op& op);

struct Price {
  std::size_t wiring = 0;  // among the group's
  cost_models::Timing timing;
};

// One group of a communicator on the machine, run as NCCL would choose to. Refers to `nccl`, which must outlive it.
class PricedGroup {
 public:
  PricedGroup(const cost_models::Nccl& nccl, std::span<const traces::Rank> members);
  PricedGroup(const PricedGroup&) = delete;

  const Price& price(const Exchange& exchange);
  const std::deque<cost_models::Wiring>& wirings() const { return wirings_; }

 private:
  const cost_models::Nccl& nccl_;
  traces::Rank sender_;
  traces::Rank receiver_;
  cost_models::Team team_;
  cost_models::Tuner tuner_;
  std::deque<cost_models::Wiring> wirings_;
  std::map<std::tuple<cost_models::Algorithm, traces::CollectiveOp, bool>, std::size_t> wiring_of_;
  std::map<Exchange, Price> prices_;
};

// The share of a GPU's SMs that a communication kernel takes. It leaves compute at least a tenth.
double sm_share(const topology::Gpu& gpu, const cost_models::Choice& choice);

}  // namespace hopcast::planner
