#include "hopcast/topology/gpu.hpp"

namespace hopcast::topology {
namespace {

using input::KeyType;

constexpr auto kGpuKeysRows = std::to_array<input::FileKey>({
    {"name", KeyType::text, "What answers call it"},
    {"base", KeyType::text, "A known GPU, which gives the keys left out"},
    {"source", KeyType::text, "Where its figures come from"},
    {"unverified", KeyType::text, "The keys whose figures were not checked against that source"},
    {"product", KeyType::text, "In the catalogue: what drivers call it, as a regular expression"},
    {"geforce", KeyType::flag, "Whether P2P over PCIe needs a patched driver"},
    {"generation", KeyType::text, "Whose efficiencies it has", {}, kGenerationNames},
    {"sms", KeyType::count, "Streaming multiprocessors, or compute units", {8, 4096}},
    {"fp16_tflops", KeyType::number, "Dense, with fp32 accumulation", {1, 1e6}},
    {"fp8_tflops", KeyType::number, "Dense; 0 if it has no fp8 tensor cores", {0, 1e6}},
    {"fp4_tflops", KeyType::number, "Dense; 0 if it has no fp4 tensor cores", {0, 1e6}},
    {"watts", KeyType::number, "Power limit", {10, 1e5}},
    {"server_watts", KeyType::number, "Its share of a server's maximum power; by default 1.8 times its own", {10, 1e6}},
    {"memory", KeyType::size, R"(As nvidia-smi reports it, such as "81559MiB")", {1e9, 1e14}},
    {"memory_gb_s", KeyType::number, "Memory bandwidth", {10, 1e6}},
    {"nvlinks", KeyType::count, "NVLinks or xGMI links that it has", {0, 256}},
    {"nvlink_gb_s", KeyType::number, "Of each link, each way", {1, 10000}},
    {"c2c_gb_s", KeyType::number, "To its CPU, each way, if they are joined by NVLink-C2C", {0, 1e5}},
    {"machine", KeyType::nested, "The defaults of a cluster of it"},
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
