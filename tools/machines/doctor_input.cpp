#include "hopcast/tools/machines/doctor_input.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/import/products.hpp"
#include "hopcast/validate/calibration/observations.hpp"

namespace hopcast::tools {
namespace {

using topology::Cluster;
using validate::Cause;
using validate::Recording;

struct InputFiles {
  std::optional<input::Object> given;  // a cluster file or a preset, which says what the machine should be
  topology::Survey survey;
  int nodes = 0;  // if the user says
  std::vector<std::pair<std::string, Recording>> recordings;

  bool has_survey() const { return !survey.nodes.empty() || !survey.fabrics.empty(); }
};

void add_input_file(InputFiles& files, Request& request, const std::string& path, const validate::LogHints& hints) {
  const std::string text = input::read_file(path, topology::kLargestTopologyFile);
  std::vector<Recording> recordings = validate::recordings_in(text, path, hints, request.warnings);
  if (!add_to_survey(files.survey, text, path) && recordings.empty())
    topology::refuse_format(path, "a log of nccl-tests, nvbandwidth, p2pBandwidthLatencyTest or hopcast-probe");
  for (Recording& recording : recordings) {
    std::erase_if(recording.measurements,
                  [](const validate::Measurement& each) { return std::holds_alternative<traces::Kernel>(each.what); });
    if (recording.measurements.empty()) throw input::Error(path, "it times no copy and no collective");
    files.recordings.emplace_back(path, std::move(recording));
  }
}

InputFiles read_input_files(Request& request) {
  const input::Object& flags = request.flags;
  InputFiles files = {.nodes = flags.count("nodes", {1, topology::kMostGpus}, 0)};
  validate::LogHints hints;
  if (flags.has("op")) hints.op = flags.choice<traces::CollectiveOp>("op", traces::kCollectiveOpNames);
  if (flags.has("cluster")) {
    const std::string count = files.nodes > 0 ? fmt::format(":{}", files.nodes) : "";
    const topology::OpenedCluster opened =
        topology::open_or_import(flags.text("cluster") + count, flags.text("gpu", ""));
    const Cluster cluster = topology::read_cluster(with_cluster_sets(opened.file, request));
    hints.gpus = cluster.gpu_count();
    if (cluster.node_count() > 1) files.nodes = cluster.node_count();
    if (opened.imported) files.survey = opened.imported->survey;
    if (!opened.imported) files.given = opened.file;
  }
  for (const std::string& path : request.files) add_input_file(files, request, path, hints);
  if (request.files.empty() && !files.has_survey()) files.survey = topology::survey_this_machine();
  return files;
}

// The GPU and the node count that the topology files lack may be in the others.
topology::ImportOptions import_options(const InputFiles& files, const Request& request) {
  topology::ImportOptions options = {request.flags.text("gpu", ""), files.nodes};
  for (const auto& [path, recording] : files.recordings) {
    if (files.nodes == 0 && files.survey.fabrics.empty()) options.nodes = std::max(options.nodes, recording.nodes);
  }
  if (!options.gpu.empty() || assemble(files.survey, options).missing_model.empty()) return options;
  if (files.given && files.given->has("gpu")) options.gpu = Json::parse(files.given->dump())["gpu"].dump();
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
  if (node.gpu_count() > 1) {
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
input::Object add_topology(DoctorInput& doctor_input, const InputFiles& files, Request& request) {
  const topology::Imported imported = assemble(files.survey, import_options(files, request));
  request.warnings.insert(request.warnings.end(), imported.warnings.begin(), imported.warnings.end());
  if (!files.recordings.empty() || request.flags.has("model")) require_model(imported);
  const bool is_given = files.given && !imported.shows_node;
  input::Object file = is_given ? *files.given : imported.file;
  Cluster found = topology::read_cluster(with_cluster_sets(file, request));
  Cluster sound = topology::read_cluster(with_cluster_sets(files.given.value_or(imported.sound), request));
  if (const int gpus = found.type({}).gpu_count(); gpus != sound.type({}).gpu_count()) {
    throw input::Error(file.source(), fmt::format("it shows {} GPUs, but a node of --cluster has {}", gpus,
                                                  sound.type({}).gpu_count()));
  }
  doctor_input.has_topology = true;
  doctor_input.findings = validate::inspect(found, sound);
  doctor_input.unchecked = unchecked_in(files.survey, sound);
  for (const topology::SlowPort& port : imported.fabric.value_or(topology::FabricSurvey()).slow_ports) {
    doctor_input.findings.push_back(
        {Cause::slow_node, fmt::format("the link of '{}' runs at {:g} Gb/s, not {:g}", input::printable(port.adapter),
                                       port.gbps, imported.fabric->gbps)});
  }
  if (imported.missing_model.empty()) {
    doctor_input.found = std::move(found);
    doctor_input.sound = std::move(sound);
  } else if (imported.shows_node) {
    request.warnings.push_back(imported.missing_model + ", so the GPUs are compared only with each other; give --gpu");
  }
  return file;
}

// The part of the machine that a log was measured on.
Cluster cluster_of(Recording recording, const std::optional<input::Object>& file, const std::string& path,
                   Request& request) {
  // What the log says of these is a symptom, not a standard.
  recording.p2p.reset();
  recording.pcie.clear();
  if (request.flags.has("gpu")) recording.gpu_names = {request.flags.text("gpu")};
  const input::Object machine = validate::machine_of(recording, file, path);
  Cluster cluster = topology::read_cluster(with_cluster_sets(machine, request));
  const bool has_collectives = std::ranges::any_of(recording.measurements, [](const validate::Measurement& each) {
    return std::holds_alternative<validate::TimedCollective>(each.what);
  });
  const bool is_part = has_collectives && recording.gpus > 0 && recording.gpus < cluster.gpu_count();
  if (recording.gpus > cluster.gpu_count() || (is_part && cluster.spec().groups.size() > 1)) {
    throw input::Error(
        path, fmt::format("it was measured on {} GPUs, but the cluster has {}", recording.gpus, cluster.gpu_count()));
  }
  if (!is_part) return cluster;
  const int gpus = recording.gpus / recording.nodes;
  const std::string warning = fmt::format("the logs with {} of a node's GPUs are taken to be of its first", gpus);
  if (std::ranges::count(request.warnings, warning) == 0) request.warnings.push_back(warning);
  return validate::with_first_gpus(cluster, gpus);
}

// The faults that a log states in words.
std::vector<Cause> stated_faults(const Recording& recording, const Cluster& cluster) {
  const topology::NodeType& node = cluster.type({});
  const bool has_p2p =
      node.gpu_count() > 1 && (node.spec().p2p || (node.spec().nvlink_p2p && !node.nvlink_route(0, 1).hops.empty()));
  std::vector<Cause> causes;
  if (has_p2p && !recording.p2p.value_or(true)) causes.push_back(Cause::p2p_off);
  if (recording.on_sockets && cluster.domain(cluster.place(cluster.gpu_count() - 1)) > 0 &&
      cluster.spec().fabric.network != topology::Network::tcp) {
    causes.push_back(Cause::tcp);
  }
  return causes;
}

}  // namespace

DoctorInput read_doctor_input(Request& request) {
  const InputFiles files = read_input_files(request);
  DoctorInput doctor_input;
  std::optional<input::Object> file = files.given;
  if (files.has_survey()) {
    file = add_topology(doctor_input, files, request);
  } else if (file) {
    doctor_input.found = doctor_input.sound = topology::read_cluster(with_cluster_sets(*file, request));
  } else if (files.nodes > 0) {
    request.flags.fail("nodes", "this needs --cluster or a topology file");
  }
  const bool knows_acs =
      std::ranges::any_of(files.survey.nodes, [](const topology::NodeSurvey& view) { return view.acs.has_value(); });
  for (const auto& [path, recording] : files.recordings) {
    Cluster cluster = cluster_of(recording, file, path, request);
    if (!file && (!doctor_input.found || cluster.gpu_count() > doctor_input.found->gpu_count()))
      doctor_input.found = doctor_input.sound = cluster;
    doctor_input.logs.push_back({path, recording, std::move(cluster), knows_acs});
  }
  for (validate::Log& log : doctor_input.logs) {
    for (const Cause cause : stated_faults(log.recording, log.cluster)) {
      log.cluster = with_fault(log.cluster, validate::Fault{cause});
      // Sockets are too little known for anything else to show through them.
      if (cause == Cause::tcp) log.recording.measurements.clear();
      if (std::ranges::count(doctor_input.findings, cause, &validate::Finding::cause) > 0) continue;
      doctor_input.findings.push_back({cause, describe(validate::Fault{cause})});
      doctor_input.found = with_fault(*doctor_input.found, validate::Fault{cause});
    }
  }
  std::erase_if(doctor_input.logs, [](const validate::Log& log) { return log.recording.measurements.empty(); });
  return doctor_input;
}

}  // namespace hopcast::tools
