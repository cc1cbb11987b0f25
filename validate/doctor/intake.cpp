#include "hopcast/validate/doctor/intake.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/import/products.hpp"
#include "hopcast/validate/calibration/observations.hpp"

namespace hopcast::validate {
namespace {

using topology::Cluster;

Cluster edited_cluster(const MachineFiles& files, const input::Object& file) {
  return topology::read_cluster(files.edit ? files.edit(file) : file);
}

// The GPU and the node count that the topology files lack may be in the others.
topology::ImportOptions import_options(const MachineFiles& files) {
  topology::ImportOptions options = {files.gpu, files.nodes};
  for (const auto& [path, recording] : files.recordings) {
    if (files.nodes == 0 && files.survey.fabrics.empty()) options.nodes = std::max(options.nodes, recording.nodes);
  }
  if (!options.gpu.empty() || assemble(files.survey, options).missing_model.empty()) return options;
  if (files.given && files.given->has("gpu"))
    options.gpu = nlohmann::ordered_json::parse(files.given->dump())["gpu"].dump();
  for (const auto& [path, recording] : files.recordings) {
    if (options.gpu.empty() && !recording.gpu_names.empty())
      options.gpu = topology::catalogue_name(recording.gpu_names[0]);
  }
  return options;
}

std::vector<std::string> unchecked_in(const topology::Survey& survey, const Cluster& cluster) {
  using topology::NodeSurvey;
  std::vector<std::string> unchecked;
  const auto add_unless = [&](auto shows, const char* what) {
    if (std::ranges::none_of(survey.nodes, shows)) unchecked.emplace_back(what);
  };
  const topology::NodeType& node = cluster.type({});
  if (node.gpu_count() > 1 && is_amd(node.gpu(0).generation)) {
    add_unless([](const NodeSurvey& view) { return view.nvlinks.has_value(); }, "xGMI links (rocm-smi --showtopo)");
  } else if (node.gpu_count() > 1) {
    if (cluster.gpu(0).nvlinks > 0)
      add_unless([](const NodeSurvey& view) { return view.nvlinks.has_value(); }, "NVLinks (nvidia-smi topo -m)");
    add_unless([](const NodeSurvey& view) { return !view.peer_access.empty(); }, "P2P (nvidia-smi topo -p2p r)");
  }
  add_unless([](const NodeSurvey& view) { return view.format == topology::Format::lspci; },
             "link widths and ACS (sudo lspci -vv)");
  if (node.nic_count() > 0) {
    add_unless([](const NodeSurvey& view) { return view.gpudirect.has_value() || view.on_sockets; },
               "GPUDirect (NCCL_TOPO_DUMP_FILE)");
  }
  return unchecked;
}

// Returns the cluster file of the machine as it was found.
input::Object add_topology(DoctorInput& taken, const MachineFiles& files, std::vector<std::string>& warnings) {
  const topology::Imported imported = assemble(files.survey, import_options(files));
  warnings.insert(warnings.end(), imported.warnings.begin(), imported.warnings.end());
  if (!files.recordings.empty() || files.needs_gpu) require_model(imported);
  const bool is_given = files.given && !imported.shows_node;
  input::Object file = is_given ? *files.given : imported.file;
  Cluster found = edited_cluster(files, file);
  Cluster sound = edited_cluster(files, files.given.value_or(imported.sound));
  if (const int gpus = found.type({}).gpu_count(); gpus != sound.type({}).gpu_count()) {
    throw input::Error(file.source(), fmt::format("it shows {} GPUs, but a node of --cluster has {}", gpus,
                                                  sound.type({}).gpu_count()));
  }
  taken.has_topology = true;
  taken.findings = inspect(found, sound);
  taken.unchecked = unchecked_in(files.survey, sound);
  for (const topology::SlowPort& port : imported.fabric.value_or(topology::FabricSurvey()).slow_ports) {
    taken.findings.push_back(
        {Cause::slow_node, fmt::format("the link of '{}' runs at {:g} Gb/s, not {:g}", input::printable(port.adapter),
                                       port.gbps, imported.fabric->gbps)});
  }
  if (imported.missing_model.empty()) {
    taken.found = std::move(found);
    taken.sound = std::move(sound);
  } else if (imported.shows_node) {
    warnings.push_back(imported.missing_model + ", so the GPUs are compared only with each other; give --gpu");
  }
  return file;
}

// The part of the machine that a log was measured on.
Cluster measured_part(const MachineFiles& files, Recording recording, const std::optional<input::Object>& file,
                      const std::string& path, std::vector<std::string>& warnings) {
  // What the log says of these is a symptom, not a standard.
  recording.p2p.reset();
  recording.pcie.clear();
  if (!files.gpu.empty()) recording.gpu_names = {files.gpu};
  const input::Object machine = machine_of(recording, file, path);
  Cluster cluster = edited_cluster(files, machine);
  const bool has_collectives = std::ranges::any_of(recording.measurements, [](const Measurement& each) {
    return std::holds_alternative<TimedCollective>(each.what);
  });
  const bool is_part = has_collectives && recording.gpus > 0 && recording.gpus < cluster.gpu_count();
  if (recording.gpus > cluster.gpu_count() || (is_part && cluster.spec().groups.size() > 1)) {
    throw input::Error(
        path, fmt::format("it was measured on {} GPUs, but the cluster has {}", recording.gpus, cluster.gpu_count()));
  }
  if (!is_part) return cluster;
  const int gpus = recording.gpus / recording.nodes;
  const std::string warning = fmt::format("the logs with {} of a node's GPUs are taken to be of its first", gpus);
  if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  return with_first_gpus(cluster, gpus);
}

// The faults that a log states in words.
std::vector<Cause> stated_faults(const Recording& recording, const Cluster& cluster) {
  const topology::NodeType& node = cluster.type({});
  const bool has_p2p = node.gpu_count() > 1 &&
                       (node.has_pcie_p2p() || (node.spec().nvlink_p2p && !node.nvlink_route(0, 1).hops.empty()));
  std::vector<Cause> causes;
  if (has_p2p && !recording.p2p.value_or(true)) causes.push_back(Cause::p2p_off);
  if (recording.on_sockets && cluster.domain(cluster.place(cluster.gpu_count() - 1)) > 0 &&
      cluster.spec().fabric.network != topology::Network::tcp) {
    causes.push_back(Cause::tcp);
  }
  return causes;
}

}  // namespace

void add_machine_file(MachineFiles& files, const std::string& path, const LogHints& hints,
                      std::vector<std::string>& warnings) {
  const std::string text = input::read_file(path, topology::kLargestTopologyFile);
  std::vector<Recording> recordings = recordings_in(text, path, hints, warnings);
  if (!add_to_survey(files.survey, text, path) && recordings.empty())
    topology::refuse_format(path, "a log of nccl-tests, nvbandwidth, p2pBandwidthLatencyTest or hopcast-probe");
  for (Recording& recording : recordings) {
    std::erase_if(recording.measurements,
                  [](const Measurement& each) { return std::holds_alternative<traces::Kernel>(each.what); });
    if (recording.measurements.empty()) throw input::Error(path, "it times no copy and no collective");
    files.recordings.emplace_back(path, std::move(recording));
  }
}

DoctorInput take_in(const MachineFiles& files, std::vector<std::string>& warnings) {
  DoctorInput taken;
  std::optional<input::Object> file = files.given;
  if (files.has_survey()) {
    file = add_topology(taken, files, warnings);
  } else if (file) {
    taken.found = taken.sound = edited_cluster(files, *file);
  }
  const bool knows_acs =
      std::ranges::any_of(files.survey.nodes, [](const topology::NodeSurvey& view) { return view.acs.has_value(); });
  for (const auto& [path, recording] : files.recordings) {
    Cluster cluster = measured_part(files, recording, file, path, warnings);
    if (!file && (!taken.found || cluster.gpu_count() > taken.found->gpu_count())) taken.found = taken.sound = cluster;
    taken.logs.push_back({path, recording, std::move(cluster), knows_acs});
  }
  for (Log& log : taken.logs) {
    for (const Cause cause : stated_faults(log.recording, log.cluster)) {
      log.cluster = with_fault(log.cluster, Fault{cause});
      // Sockets are too little known for anything else to show through them.
      if (cause == Cause::tcp) log.recording.measurements.clear();
      if (std::ranges::count(taken.findings, cause, &Finding::cause) > 0) continue;
      taken.findings.push_back({cause, describe(Fault{cause})});
      taken.found = with_fault(*taken.found, Fault{cause});
    }
  }
  std::erase_if(taken.logs, [](const Log& log) { return log.recording.measurements.empty(); });
  return taken;
}

}  // namespace hopcast::validate
