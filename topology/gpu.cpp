#include "hopcast/topology/gpu.hpp"

namespace hopcast::topology {

input::Object gpu_catalogue() {
  static const input::Object catalogue = input::Object::parse(
#include "gpus.json.inc"
      , "GPU catalogue");
  return catalogue;
}

input::Object gpu_entry(const input::Object& owner, const input::Object& catalogue) {
  const auto named = [&](const input::Object& holder, std::string_view key) {
    const std::string name = holder.text(key);
    return input::look_up(catalogue, name, "GPU", holder.where(key)).with_text("name", name, holder.where(key));
  };
  if (!owner.has_object("gpu")) return named(owner, "gpu");
  const input::Object entry = owner.object("gpu");
  return entry.has("base") ? entry.over(named(entry, "base")) : entry;
}

Gpu read_gpu(const input::Object& entry) {
  entry.allow_only({"name", "base", "source", "product", "generation", "sms", "fp16_tflops", "fp8_tflops", "watts",
                    "memory", "memory_gb_s", "nvlinks", "nvlink_gb_s", "c2c_gb_s", "machine"});
  return {
      .name = entry.text("name", "custom"),
      .generation = entry.choice<Generation>("generation", kGenerationNames),
      .sms = entry.count("sms", {8, 4096}),
      .fp16_flops = 1e12 * entry.number("fp16_tflops", {1, 1e6}),
      .fp8_flops = 1e12 * entry.number("fp8_tflops", {0, 1e6}, 0),
      .watts = entry.number("watts", {10, 1e5}),
      .memory = entry.size("memory", {1e9, 1e14}),
      .memory_rate = sim::gigabytes_per_second(entry.number("memory_gb_s", {10, 1e6})),
      .nvlinks = entry.count("nvlinks", {0, 256}, 0),
      .nvlink_rate = sim::gigabytes_per_second(entry.number("nvlink_gb_s", {1, 1e4}, 25)),
      .c2c_rate = sim::gigabytes_per_second(entry.number("c2c_gb_s", {0, 1e5}, 0)),
  };
}

}  // namespace hopcast::topology
