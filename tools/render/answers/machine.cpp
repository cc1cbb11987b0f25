#include "hopcast/tools/render/answers/machine.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/drawing/drawing.hpp"

namespace hopcast::tools {

void add_fabric(Answer& answer, const topology::FabricSurvey& fabric) {
  std::vector<std::string> parts;
  Json& json = answer.json["fabric"];
  const auto add = [&](const char* key, int count, std::string_view words) {
    json[key] = count;
    if (count > 0) parts.push_back(fmt::format(fmt::runtime(words), grouped(count)));
  };
  add("nodes", fabric.nodes, "nodes {}");
  add("switches", fabric.switches, "switches {}");
  add("leaves", fabric.leaves, "leaves {}");
  add("levels", fabric.levels, "levels {}");
  add("blocks", fabric.blocks, "blocks {}");
  add("adapters", fabric.adapters, "adapters {}");
  add("unnamed_adapters", fabric.unnamed_adapters, "of no named host {}");
  if (fabric.gbps > 0) json["gbps"] = fabric.gbps;
  if (fabric.gbps > 0) parts.push_back(fmt::format("ports at {:g} Gb/s", fabric.gbps));
  answer.text += paragraph("Network  " + listed(parts, "and"), "         ");
}

std::string path_matrix(const topology::NodeType& node, const Json& paths) {
  constexpr int kColumns = 8;
  const auto name = [&](topology::DeviceId id) { return input::printable(node.spec().devices[id].name); };
  const auto cell = [](const Json& path) {
    const std::string kind = path["path"];
    return path.contains("gb_s") ? fmt::format("{} {:3.0f}", kind, path["gb_s"].get<double>()) : kind;
  };
  const bool has_rates = paths[0]["to_host"].contains("gb_s");
  std::string text = has_rates ? "\nPaths, and GB/s of a large copy from each column's GPU\n" : "\nPaths\n";
  for (int first = 0; first < node.gpu_count(); first += kColumns) {
    std::vector<Row> rows = {{""}};
    for (int to = 0; to < node.gpu_count(); ++to) rows.push_back({name(node.gpu_device(to))});
    if (has_rates) rows.push_back({"host"});
    if (node.nic_count() > 0) rows.push_back({"NIC"});
    for (int from = first; from < std::min(first + kColumns, node.gpu_count()); ++from) {
      auto row = rows.begin();
      (row++)->push_back(name(node.gpu_device(from)));
      for (const Json& path : paths[from]["to_gpus"]) (row++)->push_back(cell(path));
      if (has_rates) (row++)->push_back(cell(paths[from]["to_host"]));
      if (node.nic_count() == 0) continue;
      const std::vector<int>& nearest = node.nearest_nics(from);
      const int nic = nearest[from % nearest.size()];
      row->push_back(path_to_nic(node, from, nic) + " " + name(node.nic_device(nic)));
    }
    text += (first > 0 ? "\n" : "") + table("<" + std::string(kColumns, '>'), rows);
  }
  return text;
}

std::string cluster_text(const Json& file) {
  std::string text;
  for (const auto& [key, value] : file.items()) {
    text += fmt::format("{}\n  {}: ", text.empty() ? "{" : ",", Json(key).dump());
    const bool is_list = value.is_array() && !value.empty();
    for (std::size_t index = 0; is_list && index < value.size(); ++index)
      text += (index == 0 ? "[\n    " : ",\n    ") + value[index].dump();
    text += is_list ? "\n  ]" : value.dump();
  }
  return text + "\n}\n";
}

}  // namespace hopcast::tools
