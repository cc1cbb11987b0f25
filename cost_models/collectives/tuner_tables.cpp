#include "hopcast/cost_models/collectives/tuner_tables.hpp"

#include <nlohmann/json.hpp>

namespace hopcast::cost_models {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(GpuTuning, least_capability, least_version, nvlink_gb_s, local_speeds,
                                                network_speeds, local_ll_gb_s, ring_ll128_gb_s, tree_ll128_gb_s,
                                                tree_gb_s, nvls_tree_gb_s, nvls_efficiency, nvls_board_channels,
                                                nvls_channels, ring_plateau, splits_many_channels, doubles_fast_rings,
                                                corrects_nvls_tree, symmetric_ll_us, symmetric_us, symmetric_gb_s)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CpuTuning, host_slowdown, socket_gb_s, gen5_socket_gb_s, network_ll_gb_s, proxy_us)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(StepLatencies, base, nvlink, pcie, network)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(SimpleLatencies, base, local, network)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TunerTables, gpus, cpus, ring_us, tree_us, nvls_us, nvls_tree_us,
                                                collnet_us, pat_us, tree_shares, least_channel_bytes,
                                                most_ring_channels, most_channels, socket_gb_s, nic_us)

const GpuTuning& TunerTables::for_capability(int capability, int version) const {
  const GpuTuning* reached = &gpus.at(0);
  for (const GpuTuning& row : gpus) {
    if (row.least_capability <= capability && row.least_version <= version) reached = &row;
  }
  return *reached;
}

TunerTables read_tuner_tables(std::string_view text) {
  nlohmann::json file = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  nlohmann::json so_far = nlohmann::json::object();
  for (nlohmann::json& row : file.at("gpus")) {
    so_far.update(row);
    row = so_far;
  }
  return file.get<TunerTables>();
}

}  // namespace hopcast::cost_models
