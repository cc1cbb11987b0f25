// A GPU's data-sheet figures, and the built-in catalogue of them.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "hopcast/input/key_table.hpp"
#include "hopcast/input/object.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::topology {

enum class Generation { volta, turing, ampere, ampere_rtx, ada, hopper, blackwell, blackwell_rtx, cdna3, cdna4 };
inline constexpr std::array<std::string_view, 10> kGenerationNames = {
    "volta", "turing", "ampere", "ampere-rtx", "ada", "hopper", "blackwell", "blackwell-rtx", "cdna3", "cdna4"};
constexpr std::string_view name_of(Generation value) { return kGenerationNames[static_cast<int>(value)]; }

// 90 stands for 9.0. HIP reports 9.4 for gfx942, and 9.5 for gfx950.
constexpr int compute_capability(Generation generation) {
  return std::array{70, 75, 80, 86, 89, 90, 100, 120, 94, 95}[static_cast<int>(generation)];
}

constexpr bool is_amd(Generation generation) {
  return generation == Generation::cdna3 || generation == Generation::cdna4;
}

// What the maker calls the links between its GPUs. The code and the files call them all NVLinks.
constexpr std::string_view peer_link_name(Generation generation) { return is_amd(generation) ? "xGMI" : "NVLink"; }

struct Gpu {
  std::string name;
  Generation generation = Generation::hopper;
  int sms = 0;
  double fp16_flops = 0;  // per second: dense, with fp32 accumulation
  double fp8_flops = 0;   // zero without fp8 tensor cores
  double watts = 0;
  sim::Bytes memory;
  sim::Bandwidth memory_rate;
  int nvlinks = 0;
  sim::Bandwidth nvlink_rate;  // of each link
  sim::Bandwidth c2c_rate;     // to a Grace CPU; zero for a GPU on PCIe
  double fp4_flops = 0;        // zero without fp4 tensor cores
  double server_watts = 0;     // its share of a whole server's maximum
  bool is_geforce = false;     // so that it has P2P over PCIe only with a patched driver, and only with its own model

  bool operator==(const Gpu&) const = default;
  bool has_bf16() const { return compute_capability(generation) >= 80; }
};

input::Object gpu_catalogue();

// The "gpu" key of `owner`, a catalogue name or an object, with what it takes from its "base" filled in.
input::Object gpu_entry(const input::Object& owner, const input::Object& catalogue);
Gpu read_gpu(const input::Object& entry);

input::KeyTable gpu_key_table();

}  // namespace hopcast::topology
