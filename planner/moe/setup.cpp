#include "hopcast/planner/moe/setup.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::planner {
namespace {

using traces::Backend;

constexpr int kMostExpertRanks = 1024;

traces::Model read_shape(const input::Object& keys, input::Object file, std::vector<std::string>& warnings) {
  const bool is_bare = file.keys().empty();
  for (const std::string_view key : {"hidden", "experts", "top_k"}) {
    if (is_bare && !keys.has(key)) keys.fail(key, "this is required, unless --model is given");
  }
  if (is_bare) {
    const int heads = (keys.count("hidden", {1, 1 << 18}) + 127) / 128;
    file = input::Object::parse(
        fmt::format(R"({{"layers": 1, "heads": {}, "head_dim": 128, "vocab": 1, "expert_ffn_hidden": 2048}})", heads),
        "one layer");
    if (!keys.has("expert_ffn_hidden"))
      warnings.emplace_back("the layer's time assumes experts 2048 wide; --expert-ffn-hidden sets that");
  }
  for (const std::string_view key :
       {"hidden", "experts", "top_k", "expert_ffn_hidden", "shared_experts", "node_limit", "expert_weights"}) {
    if (keys.has(key)) file = file.with_text(key, keys.text(key), keys.where(key));
  }
  if (keys.has("shared_experts")) file = file.with("shared_ffn_hidden", "null", keys.where("shared_experts"));
  if (keys.has("expert_weights")) file = file.without({"expert_bits"});
  if (file.count("experts", {0, 4096}, 0) < 2)
    file.fail("experts", "a layer needs 2 or more; for a dense model see `hopcast simulate`");
  traces::Model model = traces::read_model(file);
  if (model.experts.count == 0) file.fail("feed_forwards", "no layer has experts; see `hopcast simulate`");
  for (std::string& note : approximations(model)) warnings.push_back(std::move(note));
  return model;
}

int read_ep(const input::Object& keys, int gpus, int experts) {
  if (gpus < 2) throw input::Error("--cluster", "expert parallelism needs at least 2 GPUs");
  int ep = std::min({gpus, experts, kMostExpertRanks});
  while (ep > 2 && gpus % ep != 0) --ep;
  ep = keys.count("ep", {2, kMostExpertRanks}, ep);
  if (ep > gpus)
    keys.fail("ep", fmt::format("the cluster has {} GPUs; use at most that, or more nodes as in --cluster NAME:{}",
                                gpus, (ep + 7) / 8));
  return ep;
}

// A key that belongs to one back end implies it.
Backend read_backend(const input::Object& keys, std::vector<std::string>& warnings) {
  std::optional<Backend> backend;
  if (keys.has("backend")) backend = keys.choice<Backend>("backend", traces::kBackendNames);
  for (const traces::Key& key : traces::exchange_keys()) {
    if (!keys.has(key.name) || key.name.ends_with("_dtype")) continue;
    const Backend owner = key.name == "sms" ? Backend::deepep : Backend::aggregated;
    if (!backend) backend = owner;
    if (*backend != owner)
      warnings.push_back(fmt::format("{} has no effect on {}", keys.where(key.name), name_of(*backend)));
  }
  return backend.value_or(Backend::all_to_all);
}

}  // namespace

std::vector<traces::Key> layer_keys() {
  return {
      {"tokens", "N", "Tokens on each rank (4096)"},
      {"ep", "N", "Ranks that share the experts (as many as there can be)"},
      {"backend", "NAME", "all-to-all (the default), all-gather, deepep,\ndeepep-low-latency, thunderep or aggregated"},
      {"overlap", "NAME", "none, early, two-batch or waves"},
      {"waves", "N", "Waves of experts (the fastest of 2, 4, 8 and 16)"},
      {"lead_us", "X", "early: other work that dispatch runs beside"},
      {"hidden", "N", "These give the shape, or change the model's"},
      {"experts", "N", "Routed experts"},
      {"top_k", "N", "Experts that a token picks"},
      {"expert_ffn_hidden", "N", "Width of an expert"},
      {"shared_experts", "N", "Experts that every token passes"},
      {"node_limit", "N", "Most nodes that a token goes to; 0 for any"},
      {"expert_weights", "NAME", "bf16, fp8 or fp4"},
      {"exact", "", "aggregated: simulate every copy, however many"},
  };
}

LayerSetup read_layer_setup(const input::Object& keys, const input::Object& model_file,
                            const topology::Cluster& cluster, std::vector<std::string>& warnings) {
  LayerSetup setup = {.model = read_shape(keys, model_file, warnings), .routing = traces::read_routing(keys)};
  const traces::Experts& experts = setup.model.experts;
  setup.ep = read_ep(keys, cluster.gpu_count(), experts.count + setup.routing.redundant_experts);
  check_routing(setup.routing, experts, setup.ep, keys);
  setup.tokens = keys.count("tokens", {1, 1 << 24}, 4096);
  setup.exact = keys.flag("exact", false);
  if (keys.has("lead_us")) setup.lead = sim::microseconds(keys.number("lead_us", {0, 1e9}));

  const topology::Gpu& gpu = cluster.gpu(0);
  const bool is_narrow = experts.weights != traces::WeightFormat::bf16 && gpu.fp8_flops > 0;
  LayerSetting& setting = setup.setting;
  setting.exchange =
      read_exchange(keys, read_backend(keys, warnings), is_narrow ? traces::Payload::fp8 : traces::Payload::bf16);
  if (setting.exchange.sms >= gpu.sms) keys.fail("sms", fmt::format("the GPU has {} SMs; use fewer", gpu.sms));
  setting.waves = keys.count("waves", {1, 64}, 0);
  setting.overlap = keys.choice<Overlap>("overlap", kOverlapNames,
                                         setting.waves > 0 ? Overlap::waves
                                         : setup.lead      ? Overlap::early
                                                           : Overlap::none);
  if (setting.waves > 0 && setting.overlap != Overlap::waves) keys.fail("waves", "this needs --overlap waves");
  if (setup.lead && setting.overlap != Overlap::early) keys.fail("lead_us", "this needs --overlap early");
  if (setup.routing.capacity_factor > 0)
    warnings.emplace_back("dropping tokens changes what the model computes, and that effect is not modelled");
  return setup;
}

}  // namespace hopcast::planner
