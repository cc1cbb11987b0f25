// The shape of a dense decoder-only transformer.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace hopcast::traces {

enum class Biases { none, qkv, all };
inline constexpr std::array<std::string_view, 3> kBiasesNames = {"none", "qkv", "all"};

enum class Norm { rms, layer };
inline constexpr std::array<std::string_view, 2> kNormNames = {"rms", "layer"};

struct Model {
  std::string name;
  int layers = 0;
  int hidden = 0;
  int ffn_hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int vocab = 0;
  bool gated_mlp = true;
  bool tied_embeddings = false;
  Biases biases = Biases::none;
  Norm norm = Norm::rms;
  bool qk_norm = false;
  int learned_positions = 0;  // zero for rotary embeddings

  bool operator==(const Model&) const = default;
};

// What one of `tp` tensor-parallel ranks holds. Widths are in elements.
struct Shard {
  double heads = 0;
  double kv_heads = 0;  // copied when there are fewer than ranks
  double query = 0;
  double qkv = 0;
  double ffn = 0;
  double ffn_in = 0;  // twice ffn if gated
  double vocab = 0;   // padded

  // Parameters. A layer's are in forward order: qkv, projection, MLP in, MLP out, each with its biases and norm.
  std::array<double, 4> layer_tensors = {};
  double embedding = 0;
  double output = 0;
  double final_norm = 0;

  double layer() const { return layer_tensors[0] + layer_tensors[1] + layer_tensors[2] + layer_tensors[3]; }
};

Shard shard_of(const Model& model, int tp);

std::int64_t parameter_count(const Model& model);

// Forward and backward, with causal attention and without recomputation: the numerator of MFU.
double training_flops_per_token(const Model& model, int seq_len);

}  // namespace hopcast::traces
