#include "hopcast/tools/render/answers/catalogues.hpp"

#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/host.hpp"
#include "hopcast/topology/import/paste.hpp"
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
  std::vector<Row> rows = {{"GPUs", "generation", "fp16", "fp8", "fp4", "memory", "bandwidth", "to peers", "W"}};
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
                    {"source", entry.text("source")},
                    {"fp4_tflops", gpu.fp4_flops / 1e12},
                    {"watts", gpu.watts},
                    {"server_watts", gpu.server_watts},
                    {"unverified", topology::split_words(entry.text("unverified"))}});
    const auto rate = [](double flops) { return flops > 0 ? grouped(flops / 1e12) : "-"; };
    rows.push_back({name, std::string(name_of(gpu.generation)), rate(gpu.fp16_flops), rate(gpu.fp8_flops),
                    rate(gpu.fp4_flops), to_string(gpu.memory), to_string(gpu.memory_rate),
                    gpu.nvlinks > 0 ? to_string(nvlink) : "-", grouped(gpu.watts)});
  }
  constexpr std::string_view kLegend =
      "fp16, fp8 and fp4 are dense TFLOP/s. \"to peers\" is NVLink or xGMI, each way. "
      "--json gives each GPU's source, and names the figures that were not checked against it.";
  return table("<<>>>>>>>", rows) + paragraph(kLegend);
}

std::string list_cpus(Json& json) {
  const input::Object catalogue = topology::host_catalogue();
  std::vector<Row> rows = {{"CPUs", "vendor", "memory", "socket link", "host bridge"}};
  for (const std::string& name : catalogue.keys()) {
    const input::Object host = catalogue.object(name);
    const auto number = [&](const char* key) { return host.number(key, {0, 1e5}); };
    const double memory = number("memory_channels") * number("memory_channel_gb_s");
    json.push_back({{"name", name},
                    {"vendor", host.text("cpu_vendor")},
                    {"memory_gb_s", memory},
                    {"socket_link_gb_s", number("socket_link_gb_s")},
                    {"host_bridge_gb_s", number("host_bridge_gb_s")}});
    const auto rate = [](double gb_s) { return to_string(sim::gigabytes_per_second(gb_s)); };
    rows.push_back({name, host.text("cpu_vendor"), rate(memory), rate(number("socket_link_gb_s")),
                    rate(number("host_bridge_gb_s"))});
  }
  return table("<<>>>", rows);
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
