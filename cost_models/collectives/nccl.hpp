// NVIDIA's collective library.
#pragma once

#include "hopcast/cost_models/collectives/library.hpp"

namespace hopcast::cost_models {

class NcclLibrary : public CollectiveLibrary {
 public:
  NcclLibrary(const topology::Cluster& cluster, const Profile& profile);

  const NcclSettings& settings() const override { return settings_; }
  const NcclConstants& constants() const override { return constants_; }
  const TunerTables& tables() const override;
  std::unique_ptr<const Tuner> tuner(const Platform& platform, const CommunicatorLayout& comm) const override;

 private:
  NcclSettings settings_;
  NcclConstants constants_;
};

}  // namespace hopcast::cost_models
