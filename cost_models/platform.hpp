// What a job runs on: a machine, and the collective library that drives its links.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "hopcast/cost_models/collectives/library.hpp"
#include "hopcast/cost_models/collectives/ring_search.hpp"
#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::cost_models {

// Refers to the cluster and the profile, which must outlive it. Safe to share between threads.
class Platform {
 public:
  // The library is NCCL, or RCCL on AMD's GPUs.
  Platform(const topology::Cluster& cluster, const Profile& profile);
  Platform(const topology::Cluster& cluster, const Profile& profile, std::unique_ptr<const CollectiveLibrary> library);

  const Machine& machine() const { return machine_; }
  const topology::Cluster& cluster() const { return machine_.cluster(); }
  const CollectiveLibrary& library() const { return *library_; }

  // pack_rings, remembered, since every node of a type asks the same.
  const Rings& rings(const LinkCounts& links) const;

 private:
  std::unique_ptr<const CollectiveLibrary> library_;
  Machine machine_;
  mutable std::mutex mutex_;
  mutable std::map<LinkCounts, Rings> rings_;
};

}  // namespace hopcast::cost_models
