// Puts a recording together with what other files say of it, and with its machine.
#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/validate/doctor/intake.hpp"
#include "hopcast/validate/logs/machine.hpp"

namespace hopcast::validate {

Recordings with_shared_statements(Recordings recordings) {
  for (const auto& [path, untimed] : recordings) {
    if (!untimed.measurements.empty()) continue;
    for (auto& [other_path, timed] : recordings) {
      if (timed.measurements.empty()) continue;
      if (!timed.stated.iommu) timed.stated.iommu = untimed.stated.iommu;
      if (!untimed.stated.has_debug_output || timed.stated.has_debug_output || !has_collectives(timed)) continue;
      const Statements own = std::exchange(timed.stated, untimed.stated);
      timed.stated.wrong_rows = own.wrong_rows;
      timed.stated.communicators_per_node = own.communicators_per_node;
      timed.stated.iommu = own.iommu;
      timed.network = untimed.network;
      timed.on_sockets = untimed.on_sockets;
      timed.nccl_env.insert(untimed.nccl_env.begin(), untimed.nccl_env.end());
      if (timed.nccl_version.empty()) timed.nccl_version = untimed.nccl_version;
    }
  }
  return recordings;
}

Log measured_log(const MachineFiles& files, const std::string& path, const Recording& recording,
                 const std::optional<input::Object>& file, std::vector<std::string>& warnings) {
  Recording described = recording;
  // That P2P is off is a symptom, and no standard to judge by.
  if (described.p2p == false) described.p2p.reset();
  if (!files.gpu.empty()) described.gpu_names = {files.gpu};
  const input::Object machine = machine_of(described, file, path);
  const input::Object description = files.edit ? files.edit(machine) : machine;
  topology::Cluster cluster = topology::read_cluster(with_own_nics(description, recording));
  const bool is_part = has_collectives(recording) && recording.gpus > 0 && recording.gpus < cluster.gpu_count();
  if (recording.gpus > cluster.gpu_count() || (is_part && cluster.spec().groups.size() > 1)) {
    throw input::Error(
        path, fmt::format("it was measured on {} GPUs, but the cluster has {}", recording.gpus, cluster.gpu_count()));
  }
  if (is_part) {
    const int gpus = recording.gpus / cluster.node_count();
    if (gpus == 0)
      throw input::Error(path, fmt::format("it was measured on {} GPUs, but the cluster has {} nodes", recording.gpus,
                                           cluster.node_count()));
    warnings.push_back(fmt::format("the logs with {} of a node's GPUs are taken to be of the lowest-numbered", gpus));
    cluster = with_first_gpus(cluster, gpus);
  }
  const bool knows_acs =
      std::ranges::any_of(files.survey.nodes, [](const topology::NodeSurvey& view) { return view.acs.has_value(); });
  return {path, recording, std::move(cluster), knows_acs, description, {}, !file};
}

}  // namespace hopcast::validate
