#include "hopcast/tools/render/answers/catalogues.hpp"

#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {

std::string list_clusters(Json& json) {
  const input::Object presets = topology::cluster_presets();
  std::vector<Row> rows = {{"Clusters", "add :N for N nodes"}};
  for (const std::string& name : presets.keys()) {
    const topology::Cluster cluster = topology::read_cluster(presets.object(name));
    const topology::NodeType& type = cluster.spec().groups[0].type;
    const double gbps = 8 * type.nic_rate(0).gigabytes_per_second();
    const std::string_view network = name_of(cluster.spec().fabric.network);
    json.push_back({{"name", name},
                    {"gpu", type.gpu(0).name},
                    {"nodes", cluster.node_count()},
                    {"gpus_per_node", type.gpu_count()},
                    {"network", network},
                    {"nics_per_node", type.nic_count()},
                    {"nic_gbps", gbps}});
    rows.push_back({name, fmt::format("{}, {} x {:g} Gb/s {}", describe(cluster), type.nic_count(), gbps, network)});
  }
  return table("<<", rows);
}

std::string list_models(Json& json) {
  const input::Object presets = traces::model_presets();
  std::vector<Row> rows = {{"Models", "parameters", "active", "layers", "hidden", "heads", "vocab"}};
  for (const std::string& name : presets.keys()) {
    const traces::Model model = traces::read_model(presets.object(name));
    json.push_back({{"name", name},
                    {"parameters", parameter_count(model)},
                    {"active_parameters", active_parameter_count(model)},
                    {"layers", model.layers},
                    {"hidden", model.hidden},
                    {"heads", model.heads},
                    {"vocab", model.vocab}});
    rows.push_back({name, abbreviated(parameter_count(model)),
                    model.experts.count > 0 ? abbreviated(active_parameter_count(model)) : "", grouped(model.layers),
                    grouped(model.hidden), grouped(model.heads), grouped(model.vocab)});
  }
  return table("<>>>>>>", rows);
}

std::string list_gpus(Json& json) {
  const input::Object catalogue = topology::gpu_catalogue();
  std::vector<Row> rows = {{"GPUs", "generation", "fp16 TFLOP/s", "fp8", "memory", "bandwidth", "NVLink, each way"}};
  for (const std::string& name : catalogue.keys()) {
    const input::Object entry = catalogue.object(name);
    const topology::Gpu gpu = topology::read_gpu(entry);
    const sim::Bandwidth nvlink = gpu.nvlink_rate * gpu.nvlinks;
    json.push_back({{"name", name},
                    {"generation", name_of(gpu.generation)},
                    {"sms", gpu.sms},
                    {"fp16_tflops", gpu.fp16_flops / 1e12},
                    {"fp8_tflops", gpu.fp8_flops / 1e12},
                    {"memory_gib", gpu.memory.gibibytes()},
                    {"memory_gb_s", gpu.memory_rate.gigabytes_per_second()},
                    {"nvlinks", gpu.nvlinks},
                    {"nvlink_gb_s", gpu.nvlink_rate.gigabytes_per_second()},
                    {"source", entry.text("source")}});
    rows.push_back({name, std::string(name_of(gpu.generation)), grouped(gpu.fp16_flops / 1e12),
                    gpu.fp8_flops > 0 ? grouped(gpu.fp8_flops / 1e12) : "-", to_string(gpu.memory),
                    to_string(gpu.memory_rate), gpu.nvlinks > 0 ? to_string(nvlink) : "-"});
  }
  return table("<<>>>>>", rows);
}

std::string list_constants(Json& json, const cost_models::Profile& profile) {
  std::string text;
  std::string_view meaning;
  for (const cost_models::Constant& constant : profile.constants()) {
    json.push_back({{"name", constant.name},
                    {"value", constant.value},
                    {"low", constant.range.low},
                    {"high", constant.range.high},
                    {"basis", name_of(constant.basis)},
                    {"meaning", constant.meaning}});
    if (std::exchange(meaning, constant.meaning) != constant.meaning) {
      text += paragraph(fmt::format("{} ({:g} to {:g})", meaning, constant.range.low, constant.range.high));
    }
    text += fmt::format("  {:44} {:>8.4g}  {}\n", constant.name, constant.value, name_of(constant.basis));
  }
  return text;
}

}  // namespace hopcast::tools
