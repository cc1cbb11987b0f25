// The published times of serving engines' kernels, as observations to fit on.
#include <algorithm>
#include <memory>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/serving/steps/step_kernels.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/validate/reference.hpp"
#include "hopcast/validate/reference_cases.hpp"

namespace hopcast::validate {
namespace {

// A model of one layer, in which only the timed kernel matters.
struct TimedLayer {
  nlohmann::json model;
  nlohmann::json deployment;
  std::function<double(const serving::StepKernels&)> seconds;
  double microseconds = 0;
};

// By GPU, engine and kind of kernel.
using TimedLayers = std::map<std::array<std::string, 3>, std::vector<TimedLayer>>;

nlohmann::json one_layer(double hidden, const nlohmann::json& keys) {
  nlohmann::json model = {{"layers", 1},   {"hidden", hidden}, {"ffn_hidden", 1024},
                          {"vocab", 1024}, {"heads", 64},      {"head_dim", 128}};
  model.update(keys);
  return model;
}

void add_decode_attention(TimedLayers& tables, const std::string& folder) {
  const auto add_row = [&](int /*line*/, const auto& cells) {
    const auto number = [&](int column) { return input::parse_number(cells[column]).value(); };
    nlohmann::json keys = {{"heads", number(4)}, {"kv_heads", number(5)}, {"head_dim", number(6)}};
    if (cells[2] == "mla") {
      keys = {{"heads", number(4)},      {"attention", "mla"},     {"kv_lora_rank", 512}, {"q_lora_rank", 1536},
              {"qk_nope_head_dim", 128}, {"qk_rope_head_dim", 64}, {"v_head_dim", 128},   {"head_dim", nullptr}};
    }
    const traces::Sequences decodes = {number(7), 1, number(8), true};
    tables[{std::string(cells[0]), std::string(cells[1]), "attention"}].push_back(
        {one_layer(4096, keys),
         {{"engine", cells[1]}, {"kv_dtype", cells[3]}},
         [decodes](const serving::StepKernels& kernels) { return kernels.mixers(decodes); },
         number(9)});
  };
  input::read_csv(
      folder + "/decode_attention.csv",
      {"gpu", "engine", "attention", "kv_cache", "heads", "kv_heads", "head_dim", "batch", "context", "time_us"},
      kLargestReferenceFile, add_row);
}

// Only under balanced routing is it known how many rows each expert had.
void add_experts(TimedLayers& tables, const std::string& folder) {
  const std::map<std::string_view, const char*> formats = {{"bf16", "bf16"},     {"fp8", "fp8"},
                                                           {"fp8_block", "fp8"}, {"nvfp4", "fp4"},
                                                           {"int4_wo", "int4"},  {"w4a16_mxfp4", "int4"}};
  const auto add_row = [&](int /*line*/, const auto& cells) {
    const auto number = [&](int column) { return input::parse_number(cells[column]).value(); };
    const auto format = formats.find(cells[2]);
    if (format == formats.end() || cells[3] != "balanced") return;
    const double tokens = number(10);
    const double held = number(6) / number(9);
    const double rows = tokens * number(7) / number(9);
    // With fewer rows than experts, it is not known which ranks had them.
    if (number(9) > 1 && rows < held) return;
    const traces::ExpertLoad load = {
        .held = held, .rows = rows, .active = std::min(held, rows), .sent = tokens, .received = tokens};
    tables[{std::string(cells[0]), std::string(cells[1]), "experts"}].push_back(
        {one_layer(number(4), {{"expert_ffn_hidden", number(5)}, {"experts", number(6)}, {"top_k", number(7)}}),
         {{"engine", cells[1]},
          {"weights", format->second},
          {"block_scales", cells[2] == "fp8_block"},
          {"tp", number(8)},
          {"attention_dp", number(9)},
          {"ep", number(9)}},
         [tokens, load](const serving::StepKernels& kernels) { return kernels.experts(tokens, load); },
         number(11)});
  };
  input::read_csv(folder + "/moe_kernels.csv",
                  {"gpu", "engine", "weights", "routing", "hidden", "expert_ffn_hidden", "experts", "top_k",
                   "expert_tp", "ep", "tokens", "time_us"},
                  kLargestReferenceFile, add_row);
}

std::function<double(const cost_models::Profile&)> timer_of(const TimedLayer& layer, const topology::Gpu& gpu) {
  const auto file = [](const nlohmann::json& keys) { return input::Object::parse(keys.dump(), "a timed layer"); };
  const auto model = std::make_shared<traces::Model>(traces::read_model(file(layer.model)));
  const serving::Deployment deployment = serving::read_deployment(file(layer.deployment));
  const serving::Layout layout = deployment.pools[0].layout;
  const auto served = std::make_shared<serving::ServedModel>(*model, deployment, layout, gpu, std::nullopt);
  return [model, served, layout, gpu, seconds = layer.seconds](const cost_models::Profile& profile) {
    return 1e6 * seconds(serving::StepKernels(*served, layout, gpu, profile));
  };
}

}  // namespace

std::vector<Observation> served_kernel_observations(const std::string& folder) {
  // A kernel that is timed alone may not be the one that the engine picks, so a whole table counts as a few runs.
  constexpr double kWeightOfTable = 3;
  constexpr double kNoise = 0.15;
  constexpr std::size_t kMostRows = 150;
  TimedLayers tables;
  add_decode_attention(tables, folder);
  add_experts(tables, folder);
  std::vector<Observation> observations;
  for (const auto& [key, layers] : tables) {
    const topology::Gpu gpu = topology::read_gpu(topology::gpu_catalogue().object(key[0]));
    Observation observation = {.id = fmt::format("{} {} {}", key[0], key[1], key[2])};
    std::vector<std::function<double(const cost_models::Profile&)>> timers;
    const std::size_t rows = std::min(layers.size(), kMostRows);
    for (std::size_t row = 0; row < rows; ++row) {
      const TimedLayer& layer = layers[row * layers.size() / rows];
      timers.push_back(timer_of(layer, gpu));
      observation.points.push_back({layer.microseconds, kNoise, kWeightOfTable / rows});
    }
    observation.predict = [timers](const cost_models::Profile& profile) {
      std::vector<double> times;
      times.reserve(timers.size());
      for (const auto& timer : timers) times.push_back(timer(profile));
      return times;
    };
    observations.push_back(std::move(observation));
  }
  return observations;
}

}  // namespace hopcast::validate
