#include "hopcast/tools/machines/patient.hpp"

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

struct Papers {
  std::optional<input::Object> given;  // a cluster file or a preset, which says what the machine should be
  topology::Survey survey;
  int nodes = 0;  // if the user says
  std::vector<std::pair<std::string, Recording>> recordings;

  bool has_survey() const { return !survey.nodes.empty() || !survey.fabrics.empty(); }
};

void add_paper(Papers& papers, Request& request, const std::string& path, const validate::LogHints& hints) {
  const std::string text = input::read_file(path, topology::kLargestTopologyFile);
  std::vector<Recording> recordings = validate::recordings_in(text, path, hints, request.warnings);
  if (!add_to_survey(papers.survey, text, path) && recordings.empty())
    topology::refuse_format(path, "a log of nccl-tests, nvbandwidth, p2pBandwidthLatencyTest or hopcast-probe");
  for (Recording& recording : recordings) {
    std::erase_if(recording.measurements,
                  [](const validate::Measurement& each) { return std::holds_alternative<traces::Kernel>(each.what); });
    if (recording.measurements.empty()) throw input::Error(path, "it times no copy and no collective");
    papers.recordings.emplace_back(path, std::move(recording));
  }
}

Papers read_papers(Request& request) {
  const input::Object& flags = request.flags;
  Papers papers = {.nodes = flags.count("nodes", {1, topology::kMostGpus}, 0)};
  validate::LogHints hints;
  if (flags.has("op")) hints.op = flags.choice<traces::CollectiveOp>("op", traces::kCollectiveOpNames);
  if (flags.has("cluster")) {
    const std::string count = papers.nodes > 0 ? fmt::format(":{}", papers.nodes) : "";
    const topology::OpenedCluster opened =
        topology::open_or_import(flags.text("cluster") + count, flags.text("gpu", ""));
    const Cluster cluster = topology::read_cluster(with_cluster_sets(opened.file, request));
    hints.gpus = cluster.gpu_count();
    if (cluster.node_count() > 1) papers.nodes = cluster.node_count();
    if (opened.imported) papers.survey = opened.imported->survey;
    if (!opened.imported) papers.given = opened.file;
  }
  for (const std::string& path : request.files) add_paper(papers, request, path, hints);
  if (request.files.empty() && !papers.has_survey()) papers.survey = topology::survey_this_machine();
  return papers;
}

// The GPU and the node count that the topology files lack may be in the others.
topology::ImportOptions import_options(const Papers& papers, const Request& request) {
  topology::ImportOptions options = {request.flags.text("gpu", ""), papers.nodes};
  for (const auto& [path, recording] : papers.recordings) {
    if (papers.nodes == 0 && papers.survey.fabrics.empty()) options.nodes = std::max(options.nodes, recording.nodes);
  }
  if (!options.gpu.empty() || assemble(papers.survey, options).missing_model.empty()) return options;
  if (papers.given && papers.given->has("gpu")) options.gpu = Json::parse(papers.given->dump())["gpu"].dump();
  for (const auto& [path, recording] : papers.recordings) {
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
input::Object add_topology(Patient& patient, const Papers& papers, Request& request) {
  const topology::Imported imported = assemble(papers.survey, import_options(papers, request));
  request.warnings.insert(request.warnings.end(), imported.warnings.begin(), imported.warnings.end());
  if (!papers.recordings.empty() || request.flags.has("model")) require_model(imported);
  const bool is_given = papers.given && !imported.shows_node;
  input::Object file = is_given ? *papers.given : imported.file;
  Cluster found = topology::read_cluster(with_cluster_sets(file, request));
  Cluster sound = topology::read_cluster(with_cluster_sets(papers.given.value_or(imported.sound), request));
  if (const int gpus = found.type({}).gpu_count(); gpus != sound.type({}).gpu_count()) {
    throw input::Error(file.source(), fmt::format("it shows {} GPUs, but a node of --cluster has {}", gpus,
                                                  sound.type({}).gpu_count()));
  }
  patient.has_topology = true;
  patient.findings = validate::inspect(found, sound);
  patient.unchecked = unchecked_in(papers.survey, sound);
  for (const topology::SlowPort& port : imported.fabric.value_or(topology::FabricSurvey()).slow_ports) {
    patient.findings.push_back(
        {Cause::slow_node, fmt::format("the link of '{}' runs at {:g} Gb/s, not {:g}", input::printable(port.adapter),
                                       port.gbps, imported.fabric->gbps)});
  }
  if (imported.missing_model.empty()) {
    patient.found = std::move(found);
    patient.sound = std::move(sound);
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

Patient read_patient(Request& request) {
  const Papers papers = read_papers(request);
  Patient patient;
  std::optional<input::Object> file = papers.given;
  if (papers.has_survey()) {
    file = add_topology(patient, papers, request);
  } else if (file) {
    patient.found = patient.sound = topology::read_cluster(with_cluster_sets(*file, request));
  } else if (papers.nodes > 0) {
    request.flags.fail("nodes", "this needs --cluster or a topology file");
  }
  const bool knows_acs =
      std::ranges::any_of(papers.survey.nodes, [](const topology::NodeSurvey& view) { return view.acs.has_value(); });
  for (const auto& [path, recording] : papers.recordings) {
    Cluster cluster = cluster_of(recording, file, path, request);
    if (!file && (!patient.found || cluster.gpu_count() > patient.found->gpu_count()))
      patient.found = patient.sound = cluster;
    patient.logs.push_back({path, recording, std::move(cluster), knows_acs});
  }
  for (validate::Log& log : patient.logs) {
    for (const Cause cause : stated_faults(log.recording, log.cluster)) {
      log.cluster = with_fault(log.cluster, validate::Fault{cause});
      // Sockets are too little known for anything else to show through them.
      if (cause == Cause::tcp) log.recording.measurements.clear();
      if (std::ranges::count(patient.findings, cause, &validate::Finding::cause) > 0) continue;
      patient.findings.push_back({cause, describe(validate::Fault{cause})});
      patient.found = with_fault(*patient.found, validate::Fault{cause});
    }
  }
  std::erase_if(patient.logs, [](const validate::Log& log) { return log.recording.measurements.empty(); });
  return patient;
}

}  // namespace hopcast::tools
