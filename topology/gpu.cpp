#include "hopcast/topology/gpu.hpp"

namespace hopcast::topology {
namespace {

using input::KeyType;

constexpr auto kGpuKeysRows = std::to_array<input::FileKey>({
    {"name", KeyType::text, "The name that the output gives the GPU"},
    {"base", KeyType::text, "A name from `hopcast list gpus`, whose figures fill in the keys that are left out"},
    {"source", KeyType::text, "Where the GPU's figures come from"},
    {"unverified", KeyType::text, "The keys whose figures were not checked against `source`"},
    {"product", KeyType::text, "In the built-in catalogue, a regular expression for what drivers call the GPU"},
    {"geforce", KeyType::flag,
     "Whether it is a GeForce card, on which GPU-to-GPU copies over PCIe need a patched driver (default false)"},
    {"generation",
     KeyType::text,
     "The architecture, which decides the efficiency of its kernels (required without `base`)",
     {},
     kGenerationNames},
    {"sms", KeyType::count, "Streaming multiprocessors, or AMD's compute units (required without `base`)", {8, 4096}},
    {"fp16_tflops",
     KeyType::number,
     "Peak dense 16-bit TFLOP/s, with fp32 accumulation (required without `base`)",
     {1, 1e6}},
    {"fp8_tflops", KeyType::number, "Peak dense fp8 TFLOP/s (default 0, for no fp8 tensor cores)", {0, 1e6}},
    {"fp4_tflops", KeyType::number, "Peak dense fp4 TFLOP/s (default 0, for no fp4 tensor cores)", {0, 1e6}},
    {"watts", KeyType::number, "The GPU's power limit (required without `base`)", {10, 1e5}},
    {"server_watts",
     KeyType::number,
     "One GPU's share of its server's maximum power (default 1.8 times `watts`)",
     {10, 1e6}},
    {"memory",
     KeyType::size,
     R"(The GPU's memory as nvidia-smi reports it, such as `"81559MiB"` (required without `base`))",
     {1e9, 1e14}},
    {"memory_gb_s", KeyType::number, "GB/s of the GPU's memory (required without `base`)", {10, 1e6}},
    {"nvlinks", KeyType::count, "How many NVLinks the GPU has, or on AMD's how many xGMI links (default 0)", {0, 256}},
    {"nvlink_gb_s", KeyType::number, "GB/s of each NVLink or xGMI link, each way (default 25)", {1, 10000}},
    {"c2c_gb_s",
     KeyType::number,
     "GB/s each way between the GPU and its CPU, if NVLink-C2C joins them (default 0, for PCIe)",
     {0, 1e5}},
    {"machine", KeyType::nested,
     "The GPU's usual machine, as the cluster keys that a cluster of this GPU has by default"},
});
constexpr input::KeyTable kGpuKeys(kGpuKeysRows);

// The maximum power of a DGX H100 or B200, over that of its GPUs.
constexpr double kUsualServerFactor = 1.8;

}  // namespace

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
  entry.allow_only(kGpuKeys.names());
  const double watts = kGpuKeys.number(entry, "watts");
  return {
      .name = entry.text("name", "custom"),
      .generation = entry.choice<Generation>("generation", kGenerationNames),
      .sms = kGpuKeys.count(entry, "sms"),
      .fp16_flops = 1e12 * kGpuKeys.number(entry, "fp16_tflops"),
      .fp8_flops = 1e12 * kGpuKeys.number(entry, "fp8_tflops", 0),
      .watts = watts,
      .memory = kGpuKeys.size(entry, "memory"),
      .memory_rate = sim::gigabytes_per_second(kGpuKeys.number(entry, "memory_gb_s")),
      .nvlinks = kGpuKeys.count(entry, "nvlinks", 0),
      .nvlink_rate = sim::gigabytes_per_second(kGpuKeys.number(entry, "nvlink_gb_s", 25)),
      .c2c_rate = sim::gigabytes_per_second(kGpuKeys.number(entry, "c2c_gb_s", 0)),
      .fp4_flops = 1e12 * kGpuKeys.number(entry, "fp4_tflops", 0),
      .server_watts = kGpuKeys.number(entry, "server_watts", kUsualServerFactor * watts),
      .is_geforce = entry.flag("geforce", false),
  };
}

input::KeyTable gpu_key_table() { return kGpuKeys; }

}  // namespace hopcast::topology
