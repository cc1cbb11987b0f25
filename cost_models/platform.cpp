#include "hopcast/cost_models/platform.hpp"

#include "hopcast/cost_models/collectives/rccl.hpp"

namespace hopcast::cost_models {
namespace {

std::unique_ptr<const CollectiveLibrary> library_of(const topology::Cluster& cluster, const Profile& profile) {
  const bool runs_rccl = is_amd(cluster.gpu(0).generation);
  for (const topology::NodeGroup& group : cluster.spec().groups) {
    for (int gpu = 0; gpu < group.type.gpu_count(); ++gpu) {
      if (is_amd(group.type.gpu(gpu).generation) != runs_rccl)
        throw input::Error(cluster.spec().file.source(),
                           "it has both AMD's and NVIDIA's GPUs, which share no collective library");
    }
  }
  if (runs_rccl) return std::make_unique<RcclLibrary>(cluster, profile);
  return std::make_unique<NcclLibrary>(cluster, profile);
}

}  // namespace

Platform::Platform(const topology::Cluster& cluster, const Profile& profile)
    : Platform(cluster, profile, library_of(cluster, profile)) {}

Platform::Platform(const topology::Cluster& cluster, const Profile& profile,
                   std::unique_ptr<const CollectiveLibrary> library)
    : library_(std::move(library)), machine_(cluster, profile, network_in_use(cluster, library_->settings())) {}

const Rings& Platform::rings(const LinkCounts& links) const {
  const std::scoped_lock lock(mutex_);
  const auto [known, is_new] = rings_.try_emplace(links);
  if (is_new) known->second = pack_rings(links);
  return known->second;
}

}  // namespace hopcast::cost_models
