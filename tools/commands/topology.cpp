#include <cmath>

#include <fmt/core.h>

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/render/answers/machine.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/drawing/drawing.hpp"
#include "hopcast/topology/import/import.hpp"

namespace hopcast::tools {
namespace {

using topology::NodeType;

topology::OpenedCluster machine_to_show(const Request& request) {
  const input::Object& flags = request.flags;
  const topology::ImportOptions options = {flags.text("gpu", ""), flags.count("nodes", {1, topology::kMostGpus}, 0)};
  if (flags.has("cluster") && !request.files.empty()) flags.fail("cluster", "give either this or files");
  if (flags.has("cluster") || (request.files.size() == 1 && request.files[0].ends_with(".json"))) {
    const std::string name = flags.has("cluster") ? flags.text("cluster") : request.files[0];
    return topology::open_or_import(options.nodes > 0 ? fmt::format("{}:{}", name, options.nodes) : name, options.gpu);
  }
  topology::Survey survey = request.files.empty() ? topology::survey_this_machine() : topology::Survey();
  for (const std::string& path : request.files) {
    if (!add_to_survey(survey, input::read_file(path, topology::kLargestTopologyFile), path))
      topology::refuse_format(path, "a cluster file alone");
  }
  const topology::Imported imported = assemble(survey, options);
  return {imported.file, imported};
}

// `machine` is null if the GPU is not known, and then there are no rates.
Json paths_of(const NodeType& node, const cost_models::Machine* machine) {
  const auto path = [&](std::string name, int from, cost_models::CopyEnd to) {
    Json cell = {{"path", std::move(name)}};
    const cost_models::CopyRequest copy = {from, to, sim::mebibytes(256)};
    if (machine != nullptr) cell["gb_s"] = (copy.size / simulate_copy(*machine, copy).time).gigabytes_per_second();
    return cell;
  };
  Json gpus = Json::array();
  for (int from = 0; from < node.gpu_count(); ++from) {
    Json gpu = {{"to_gpus", Json::array()}, {"to_host", path("", from, {})}, {"to_nics", Json::array()}};
    for (int to = 0; to < node.gpu_count(); ++to)
      gpu["to_gpus"].push_back(to == from ? Json{{"path", "X"}} : path(path_between(node, from, to), from, to));
    for (int nic = 0; nic < node.nic_count(); ++nic) gpu["to_nics"].push_back(path_to_nic(node, from, nic));
    gpus.push_back(gpu);
  }
  return gpus;
}

void write_output(Answer& answer, const Request& request, const char* flag, const std::string& text) {
  if (!request.flags.has(flag)) return;
  const std::string path = request.flags.text(flag);
  input::replace_file(path, text);
  answer.text += fmt::format("\nWrote {}\n", shell_word(path));
}

Answer run_topology(Request& request) {
  const topology::OpenedCluster opened = machine_to_show(request);
  const topology::Imported imported = opened.imported.value_or(topology::Imported{.shows_node = true});
  if (request.flags.has("output") || (request.flags.has("graphviz") && !imported.shows_node)) require_model(imported);
  request.warnings = imported.warnings;
  const input::Object file = with_cluster_sets(opened.file, request);
  const topology::Cluster cluster = topology::read_cluster(file);
  const NodeType& node = cluster.type({});
  const bool is_known = imported.missing_model.empty();
  const bool has_node = is_known || imported.shows_node;
  const auto sockets = std::ranges::count(node.spec().devices, topology::DeviceKind::socket, &topology::Device::kind);
  const int nics = opened.imported ? imported.nics : node.nic_count();
  const int numa_nodes = opened.imported ? imported.numa_nodes : static_cast<int>(sockets);

  Answer answer;
  const auto if_shown = [&](std::int64_t count) { return has_node ? Json(count) : Json(); };
  answer.json = {{"gpus", if_shown(node.gpu_count())}, {"nics", if_shown(nics)},
                 {"numa_nodes", if_shown(numa_nodes)}, {"sockets", if_shown(sockets)},
                 {"nodes", cluster.node_count()},      {"assumptions", imported.assumptions}};
  if (is_known) answer.text = cluster_line(cluster);
  if (imported.fabric) add_fabric(answer, *imported.fabric);
  topology::DrawingOptions options = {.with_rates = is_known, .peer_link = peer_link_name(node.gpu(0).generation)};
  for (const input::Object& device : file.has("devices") ? file.objects("devices") : std::vector<input::Object>()) {
    if (device.has("description")) options.descriptions[device.text("name")] = device.text("description");
  }
  if (has_node) {
    const cost_models::Profile profile = load_profile(request);
    const cost_models::Machine machine(cluster, profile);
    answer.json["paths"] = paths_of(node, is_known ? &machine : nullptr);
    answer.text += fmt::format("Node     {}, {}, {}, {}\n\n", counted(node.gpu_count(), "GPU"), counted(nics, "NIC"),
                               counted(numa_nodes, "NUMA node"), counted(sockets, "socket")) +
                   tree_of(node, options) + path_matrix(node, answer.json["paths"]);
  }
  if (!imported.assumptions.empty()) answer.text += "\nAssumed\n";
  for (const std::string& assumption : imported.assumptions) answer.text += paragraph("- " + assumption, "  ");
  if (!is_known) {
    answer.text +=
        "\n" + paragraph(fmt::format("Rates and a cluster file need --gpu, since {}.", imported.missing_model));
  }

  Json written = {{"format_version", input::kFormatVersion}};
  written.update(Json::parse(file.dump()));
  answer.json["cluster"] = is_known ? written : Json();
  write_output(answer, request, "output", cluster_text(written));
  write_output(answer, request, "graphviz", graphviz_of(node, options));
  return answer;
}

}  // namespace

Command topology_command() {
  return {.name = "topology",
          .summary = "Make a cluster file from this machine or from other tools' output, and draw it",
          .examples = {"examples/topo.txt --gpu a100-pcie-80gb",
                       "examples/topo.txt --gpu a100-pcie-80gb --nodes 4 --json", "--cluster dgx-1"},
          .flags = {{"nodes", "N", "How many such nodes there are"},
                    output_flag("output", "Write the cluster file here, for --cluster"),
                    output_flag("graphviz", "Write the node as a Graphviz graph")},
          .files =
              "Of nvidia-smi topo -m or -p2p r, rocm-smi --showtopo, lspci -vv, "
              "ibnetdiscover; NCCL's or hwloc's XML; Slurm's topology.conf. "
              "With none, it reads this machine",
          .run = run_topology};
}

}  // namespace hopcast::tools
