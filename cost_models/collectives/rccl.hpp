// AMD's fork of NCCL. It has NCCL's kernels and settings, and its own way of choosing among them.
#pragma once

#include "hopcast/cost_models/collectives/nccl.hpp"

namespace hopcast::cost_models {

class RcclLibrary : public NcclLibrary {
 public:
  RcclLibrary(const topology::Cluster& cluster, const Profile& profile);

  std::string_view name() const override { return "RCCL"; }
  bool queues_shots() const override { return true; }
  const NcclConstants& constants() const override { return constants_; }
  const TunerTables& tables() const override;
  std::unique_ptr<const Tuner> tuner(const Platform& platform, const CommunicatorLayout& comm) const override;

 private:
  NcclConstants constants_;
};

}  // namespace hopcast::cost_models
