#include <set>

#include <fmt/format.h>

#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/import/merge.hpp"
#include "hopcast/topology/import/node_writer.hpp"
#include "hopcast/topology/import/products.hpp"
#include "hopcast/topology/short_form.hpp"

namespace hopcast::topology {
namespace {

using Json = nlohmann::ordered_json;

input::Object object_of(const Json& value, const std::string& source) {
  return input::Object::parse(value.dump(-1, ' ', false, Json::error_handler_t::replace), source);
}

// The "gpu" of a cluster file, or null.
Json model_of(const Part& gpu) {
  const std::string name = catalogue_name(catalogue_name(gpu.pci_id).empty() ? gpu.product : gpu.pci_id);
  return name.empty() ? Json() : Json(name);
}

// One for each GPU, or for a node that no file shows, one in all.
std::vector<Json> models_of(const NodeSurvey& node, const std::string& given, Imported& imported) {
  std::vector<Json> models;
  std::vector<Json> named;
  std::string foreign;
  for (const int index : node.all(DeviceKind::gpu)) {
    const Part& gpu = node.parts[index];
    models.push_back(model_of(gpu));
    if (!models.back().is_null()) named.push_back(models.back());
    if (models.back().is_null() && foreign.empty()) foreign = gpu.product.empty() ? gpu.pci_id : gpu.product;
  }
  models.resize(std::max<std::size_t>(models.size(), 1));
  const Json commonest = commonest_of(named);
  if (!given.empty()) {
    const input::Object flag = input::Object().with("gpu", given, "--gpu");
    const Gpu gpu = read_gpu(gpu_entry(flag, gpu_catalogue()));
    if (node.is_amd && !is_amd(gpu.generation))
      throw input::Error(
          "--gpu", fmt::format("{} shows AMD's GPUs, and {} is not one", node.source, input::printable(gpu.name)));
    if (!named.empty() && commonest != gpu.name) {
      imported.warnings.push_back(fmt::format("{}: it names the GPU {}, but --gpu {} is used", node.source,
                                              commonest.get<std::string>(), input::printable(gpu.name)));
    }
    if (commonest != given) std::ranges::fill(models, Json::parse(flag.dump())["gpu"]);
    std::ranges::replace(models, Json(), commonest);
  } else if (named.empty() || !foreign.empty()) {
    imported.missing_model = foreign.empty()
                                 ? "no GPU model is named"
                                 : fmt::format("the GPU '{}' is not in the catalogue", input::printable(foreign));
    std::ranges::fill(models, Json{{"base", node.is_amd ? "mi300x" : "h100-pcie"}, {"name", "GPU"}, {"nvlinks", 256}});
  }
  std::ranges::replace(models, Json(), commonest);
  return models;
}

Usual usual_for(const NodeSurvey& node, const Json& model, bool is_known) {
  const int gpus = node.count(DeviceKind::gpu);
  if (gpus > kMostGpusPerNode)
    throw input::Error(node.source, fmt::format("it has {} GPUs; a node has at most {}", gpus, kMostGpusPerNode));
  Json keys = {{"gpu", model}};
  if (gpus > 0) keys["gpus_per_node"] = gpus;
  int generation = 0;
  for (const int gpu : node.all(DeviceKind::gpu))
    generation = std::max({generation, node.parts[gpu].uplink.generation, node.parts[gpu].uplink.best_generation});
  if (generation > 0 && generation <= std::ssize(kGigatransfers)) keys["pcie"] = to_string(Pcie{generation});
  const input::Object catalogue = gpu_catalogue();
  const input::Object machine = with_usual_machine(object_of(keys, node.source), catalogue);
  return {machine, read_gpu(gpu_entry(machine, catalogue)), is_known};
}

// The keys of the network. `gpus` are those of a node that are on an NVSwitch, if all are.
Json network_keys(const FabricSurvey& fabric, const Usual& usual, int gpus, std::vector<std::string>& notes) {
  Json keys = {{"format_version", input::kFormatVersion}, {"nodes", std::max(1, fabric.nodes)}};
  const int usual_domain = usual.machine.count("nvlink_domain", {0, 4096}, 0);
  const bool has_domains = usual_domain > 0 && gpus > 0;
  if (has_domains) {
    keys["nvlink_domain"] = fabric.nodes_per_block > 0 ? fabric.nodes_per_block * gpus : usual_domain;
    notes.push_back(fabric.nodes_per_block > 0
                        ? "Each block is an NVLink domain (nvlink_domain)."
                        : fmt::format("NVLink joins {} GPUs across nodes (nvlink_domain).", usual_domain));
  }
  if (fabric.nodes_per_leaf > 0) {
    keys["nodes_per_leaf"] = fabric.nodes_per_leaf;
  } else if (fabric.nodes_per_block > 0 && !has_domains) {
    keys["nodes_per_leaf"] = fabric.nodes_per_block;
    notes.emplace_back("Each block shares its leaf switches (nodes_per_leaf).");
  }
  if (fabric.nodes_per_pod > 0) keys["nodes_per_pod"] = fabric.nodes_per_pod;
  if (fabric.cabling) keys["fabric"] = name_of(*fabric.cabling);
  if (fabric.oversubscription > 0) keys["oversubscription"] = fabric.oversubscription;
  if (fabric.sharp) keys["sharp"] = true;
  if (fabric.nodes > 1 && fabric.oversubscription == 0)
    notes.emplace_back("The network is rail-optimised and not oversubscribed (fabric, oversubscription).");
  return keys;
}

void assemble_usual_node(Imported& imported, const FabricSurvey& fabric, const Usual& usual, const Json& model) {
  const int gpus = usual.machine.count("gpus_per_node", {1, kMostGpusPerNode});
  Json file = network_keys(fabric, usual, gpus, imported.assumptions);
  file["gpu"] = model;
  if (fabric.gbps > 0)
    file.update({{"network", "infiniband"}, {"nics_per_node", fabric.nics_per_node}, {"nic_gbps", fabric.gbps}});
  imported.sound = imported.file = object_of(file, fabric.source);
  imported.nics = imported.file.over(usual.machine).count("nics_per_node", {0, kMostGpusPerNode}, gpus);
  imported.numa_nodes = usual.machine.count("cpu_sockets", {1, 64});
  if (usual.is_known)
    imported.assumptions.emplace_back("Each node is this GPU's usual machine; nvidia-smi topo -m would show it.");
}

}  // namespace

Imported assemble(const Survey& given, const ImportOptions& options) {
  Survey survey = given;
  std::optional<NodeSurvey> shown = merged_node(survey);
  Imported imported = {.shows_node = shown.has_value(), .fabric = merged_fabric(survey), .survey = given};
  imported.assumptions = survey.assumptions;
  imported.warnings = survey.warnings;
  FabricSurvey fabric = imported.fabric.value_or(FabricSurvey());
  if (options.nodes > 0) fabric.nodes = options.nodes;
  NodeSurvey node = shown.value_or(NodeSurvey{fabric.source});
  const std::vector<Json> models = models_of(node, options.gpu, imported);
  const Usual usual = usual_for(node, commonest_of(models), imported.missing_model.empty());
  if (!shown) {
    assemble_usual_node(imported, fabric, usual, models[0]);
    return imported;
  }

  drop_idle_nics(node, imported.assumptions);
  const int listed_nics = node.count(DeviceKind::nic);
  complete_node(node, usual, fabric, imported.assumptions);
  imported.nics = std::max(listed_nics, node.count(DeviceKind::nic));
  std::set<int> numas;
  for (const Part& part : node.parts) numas.insert(part.numa);
  imported.numa_nodes = static_cast<int>(numas.size() - numas.count(-1));
  if (fabric.nics_per_node > 0 && fabric.nics_per_node != node.count(DeviceKind::nic)) {
    imported.assumptions.push_back(fmt::format("All {} NICs of a node are on this fabric, though it shows {} for each.",
                                               node.count(DeviceKind::nic), fabric.nics_per_node));
  }

  const auto file_of = [&](const NodeSurvey& state, std::vector<std::string>& notes) {
    const bool is_switched = state.nvlinks->to_switch.size() == models.size();
    Json file = network_keys(fabric, usual, is_switched ? static_cast<int>(models.size()) : 0, notes);
    file.update(long_form_of(state, usual, models, notes));
    return object_of(file, state.source);
  };
  std::vector<std::string> repeated;
  imported.file = file_of(node, imported.assumptions);
  imported.sound = file_of(repaired(node, usual), repeated);
  return imported;
}

void require_model(const Imported& imported) {
  if (imported.missing_model.empty()) return;
  throw input::Error(imported.file.source(), imported.missing_model + "; give it with --gpu (see `hopcast list gpus`)");
}

}  // namespace hopcast::topology
