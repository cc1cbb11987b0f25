// The ranks that hold one replica of the experts, and what each back end is asked to move among them.
#pragma once

#include <any>
#include <functional>
#include <mutex>

#include "hopcast/cost_models/collectives/communicator_layout.hpp"
#include "hopcast/cost_models/links/aggregate_flow.hpp"
#include "hopcast/traces/experts/exchange.hpp"
#include "hopcast/traces/experts/routing.hpp"

namespace hopcast::cost_models {

// Combine takes the same copies back that dispatch brought.
struct ExchangeRequest {
  traces::Phase phase = traces::kDispatch;
  double tokens = 0;  // of each rank
  sim::Bytes token;
  std::vector<double> to_rank;  // mean copies of a token
  std::vector<double> to_node;
  sim::Duration packing;  // over which the tokens become ready
  bool fused = false;     // with the experts' kernel

  // From each rank to each of these places.
  std::vector<double> bytes(const std::vector<double>& copies) const;
};

// Refers to `platform`, which must outlive it. Safe to share between threads.
class ExpertGroup {
 public:
  // At least two, in order.
  ExpertGroup(const Platform& platform, std::vector<Rank> ranks);

  const Platform& platform() const { return platform_; }
  const Machine& machine() const { return platform_.machine(); }
  const CommunicatorLayout& comm() const { return comm_; }
  int size() const { return comm_.size; }
  Rank rank(int member) const { return ranks_[member]; }
  // By member. A node is an NVLink domain, where there is one.
  const std::vector<int>& nodes() const { return nodes_; }
  const Domain& domain(int member) const { return comm_.domains[nodes_[member]]; }

  // A back end's paths, which depend on no request, are found once.
  template <class T>
  const T& remember(const std::string& key, const std::function<T()>& make) const {
    const std::scoped_lock lock(mutex_);
    std::any& kept = memory_[key];
    if (!kept.has_value()) kept = make();
    return std::any_cast<const T&>(kept);
  }

  // For each member, the paths that `connect(from, to)` gives between it and every other.
  const DestinationPaths& direct_paths(const std::string& key, traces::Phase phase,
                                       const std::function<Path(int, int)>& connect) const;

 private:
  const Platform& platform_;
  std::vector<Rank> ranks_;
  CommunicatorLayout comm_;
  std::vector<int> nodes_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, std::any> memory_;
};

}  // namespace hopcast::cost_models
