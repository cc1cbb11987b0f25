#include "tests/fuzz/targets.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>

#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "tests/fuzz/command_readers.hpp"

namespace hopcast::fuzz {
namespace {

std::string text_at(const std::filesystem::path& path) {
  return input::read_file(HOPCAST_SOURCE_DIR / path, sim::mebibytes(1));
}

std::vector<std::string> texts_in(const std::string& folder) {
  std::vector<std::string> texts;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator(HOPCAST_SOURCE_DIR "/tests/fuzz/" + folder, absent))
    texts.push_back(text_at(entry.path()));
  std::ranges::sort(texts);
  return texts;
}

std::vector<std::string_view> parts_of(std::string_view text, std::string_view separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    parts.push_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  parts.push_back(text);
  return parts;
}

}  // namespace

std::vector<Target> targets() {
  const std::string node = "tests/topology/import/files/";
  const std::string launch = "tests/frameworks/files/";
  return {
      {"nvidia-smi",
       read_topology,
       {"topology/import/smi.cpp", "topology/import/products.cpp"},
       {"examples/topo.txt", node + "matrix.txt+" + node + "p2p.txt+" + node + "query.csv"}},
      {"rocm-smi", read_topology, {"topology/import/rocm_smi.cpp"}, {node + "rocm_smi.txt"}},
      {"lspci",
       read_topology,
       {"topology/import/lspci.cpp"},
       {node + "lspci.txt", node + "lspci.txt+" + node + "matrix.txt"}},
      {"slurm", read_topology, {"topology/import/slurm.cpp"}, {node + "topology.conf"}},
      {"ibnetdiscover", read_topology, {"topology/import/ibnetdiscover.cpp"}, {node + "ibnetdiscover.txt"}},
      {"xml",
       read_topology,
       {"topology/import/nccl_xml.cpp", "topology/import/hwloc_xml.cpp"},
       {node + "nccl.xml", node + "hwloc.xml", node + "nccl.xml+" + node + "hwloc.xml+" + node + "matrix.txt"}},
      {"kineto",
       read_trace,
       {"traces/kineto/events.cpp", "traces/kineto/messages.cpp", "traces/kineto/ordering.cpp"},
       {"examples/ddp/rank0.json", "examples/ddp/rank0.json+examples/ddp/rank1.json"},
       "json"},
      {"chakra", read_trace, {"traces/chakra/nodes.cpp", "traces/chakra/reader.cpp"}, {}, "pb"},
      {"nccl-debug", read_trace, {"traces/recorded/log_lines.cpp", "traces/recorded/nccl_log.cpp"}, {}},
      {"simai", read_trace, {"traces/recorded/simai.cpp"}, {"examples/workload.txt"}},
      {"nccl-tests",
       read_benchmark_log,
       {"validate/logs/nccl_debug.cpp", "validate/logs/test_command.cpp", "validate/logs/test_json.cpp",
        "validate/logs/test_text.cpp"},
       {"examples/all_reduce.log"}},
      {"copy-logs",
       read_benchmark_log,
       {"validate/logs/copy_logs.cpp", "validate/logs/probe_file.cpp", "validate/logs/nccl_env.cpp"},
       {}},
      {"launch",
       read_job_file,
       {"planner/frameworks/reading/megatron_job.cpp", "planner/frameworks/megatron_model.cpp",
        "planner/frameworks/deepspeed.cpp", "planner/frameworks/torchtitan.cpp",
        "planner/frameworks/reading/shell_walk.cpp", "planner/frameworks/reading/trainer.cpp",
        "cost_models/collectives/settings.cpp"},
       {launch + "megatron.sbatch", launch + "megatron.log", launch + "titan.toml", launch + "nemo.yaml",
        launch + "bridge.yaml", launch + "axolotl.yml", launch + "accelerate.yaml"}},
      {"cluster",
       read_cluster_file,
       {"topology/cluster_file.cpp", "topology/short_form.cpp", "topology/long_form.cpp", "topology/gpu.cpp",
        "topology/pcie.cpp", "cost_models/collectives/settings.cpp"},
       {"examples/shared-fabric.json"}},
      {"model",
       read_model_file,
       {"traces/model/model_file.cpp", "traces/model/layer_pattern.cpp", "traces/model/hugging_face.cpp",
        "traces/model/config_layers.cpp", "traces/model/quantization.cpp", "traces/data/config_keys.json"},
       {}},
      {"job",
       read_job_file,
       {"traces/job/key_table.cpp", "traces/job/job.hpp", "traces/job/schedule_traits.hpp",
        "traces/job/job_options.hpp"},
       {"examples/tenant-a.json"}},
      {"profile", read_profile_file, {"cost_models/profile.cpp", "cost_models/data/fitted.json"}, {}},
      {"expert-load", read_expert_load, {"input/object.cpp"}, {}},
      {"tuner", read_tuner_table, {"tools/tuner/plugin.cpp"}, {}},
      {"flows", read_flows_table, {"input/quantity.cpp"}, {"examples/incast.csv"}},
      {"deployment",
       read_deployment_file,
       {"serving/description/deployment.cpp", "serving/description/deployment.hpp", "traces/experts/exchange.hpp"},
       {}},
      {"load", read_load_file, {"serving/description/load.cpp", "serving/description/load.hpp"}, {}},
      {"request-trace", read_requests, {"serving/description/request_trace.cpp"}, {}},
      {"offers", read_offers, {"planner/questions/offers_file.cpp", "input/money.cpp"}, {"examples/offers.csv"}, "csv"},
      {"shards", read_shards, {"tools/commands/support/shards.cpp", "tools/render/answers/comparison.cpp"}, {}},
      {"flags", read_flag_values, {"tools/commands/support/grid.cpp", "input/quantity.cpp"}, {}},
  };
}

std::vector<std::string> seeds_of(const Target& target) {
  std::vector<std::string> seeds = texts_in("seeds/" + target.name);
  for (const std::string& example : target.examples) {
    std::vector<std::string> texts;
    for (const std::string_view path : parts_of(example, "+")) texts.push_back(text_at(path));
    seeds.push_back(fmt::format("{}", fmt::join(texts, kNextFile)));
  }
  return seeds;
}

std::vector<std::string> past_findings_of(const Target& target) { return texts_in("found/" + target.name); }

std::vector<std::string> words_of(const Target& target) {
  // Longer literals are messages.
  constexpr std::size_t kLongestWord = 48;
  std::vector<std::string> words;
  for (const std::string& source : target.sources) {
    const std::string text = text_at(source);
    for (const std::string_view line : parts_of(text, "\n")) {
      const std::vector<std::string_view> parts = parts_of(line, "\"");
      for (std::size_t quoted = 1; quoted < parts.size() && !line.starts_with('#'); quoted += 2) {
        if (parts[quoted].size() <= kLongestWord && parts[quoted].find("{}") == std::string_view::npos)
          words.emplace_back(parts[quoted]);
      }
    }
  }
  return words;
}

std::string refusal_of(const Target& target, std::string_view input, const std::string& folder) {
  Files files;
  for (const std::string_view bytes : parts_of(input, kNextFile)) {
    // Chakra takes a file's rank from its name.
    files.push_back(fmt::format("{}/input.{}.{}", folder, files.size(), target.extension));
    // Some file systems write to the disk at once when a file is truncated.
    std::filesystem::remove(files.back());
    std::ofstream(files.back(), std::ios::binary) << bytes;
  }
  try {
    target.read(files);
  } catch (const input::Error& error) {
    return error.what();
  } catch (const sim::ClockOverflow& error) {
    return error.what();
  }
  return "";
}

}  // namespace hopcast::fuzz
