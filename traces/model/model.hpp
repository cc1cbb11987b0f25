// The shape of a decoder-only transformer, dense or with experts.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace hopcast::traces {

enum class Biases { none, qkv, all };
inline constexpr std::array<std::string_view, 3> kBiasesNames = {"none", "qkv", "all"};
enum class Norm { rms, layer };
inline constexpr std::array<std::string_view, 2> kNormNames = {"rms", "layer"};

enum class WeightFormat { bf16, fp8, fp4 };
inline constexpr std::array<std::string_view, 3> kWeightFormatNames = {"bf16", "fp8", "fp4"};
constexpr std::string_view name_of(WeightFormat value) { return kWeightFormatNames[static_cast<int>(value)]; }
// Four-bit formats keep a byte of scale for every 32 weights.
constexpr double weight_bytes(WeightFormat format) { return std::array{2.0, 1.0, 17.0 / 32}[static_cast<int>(format)]; }

// The MLPs of a mixture of experts. A dense model has a count of zero.
struct Experts {
  int count = 0;
  int top_k = 0;
  int ffn_hidden = 0;
  int shared_ffn_hidden = 0;                  // of all the shared experts together
  int dense_layers = 0;                       // the first ones
  int node_limit = 0;                         // the most nodes that a token goes to; zero for any number
  WeightFormat weights = WeightFormat::bf16;  // as they are served

  bool operator==(const Experts&) const = default;
};

// Low-rank projections around attention. A rank of zero means that there is none.
struct Latents {
  int q_rank = 0;
  int kv_rank = 0;   // multi-head latent attention
  int rope_dim = 0;  // the part of head_dim whose keys all heads share, with kv_rank
  int v_dim = 0;     // with kv_rank
  // DeepSeek-V4, whose keys are also its values.
  int o_rank = 0;
  int o_groups = 1;
  int compressor_width = 0;  // of the projections that compress and index the keys: the mean over the layers
  int span = 0;              // the most keys that a query meets: the mean over the layers; zero for all

  bool operator==(const Latents&) const = default;
};

struct Model {
  std::string name;
  int layers = 0;
  int hidden = 0;
  int ffn_hidden = 0;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;  // of queries and keys
  int vocab = 0;
  bool gated_mlp = true;
  bool tied_embeddings = false;
  Biases biases = Biases::none;
  Norm norm = Norm::rms;
  bool qk_norm = false;
  int learned_positions = 0;  // zero for rotary embeddings
  Experts experts;
  Latents latents;
  int residual_streams = 1;  // hyper-connections carry several, each `hidden` wide
  int mtp_layers = 0;        // multi-token prediction: each is one more layer and loss

  bool operator==(const Model&) const = default;
  int dense_layers() const { return experts.count > 0 ? experts.dense_layers : layers; }
  int sparse_layers() const { return layers - dense_layers(); }
  // An MLP's first projection is this many times its width.
  int gates() const { return gated_mlp ? 2 : 1; }
  double expert_parameters() const { return (gates() + 1.0) * hidden * experts.ffn_hidden; }
};

// A matrix of weights.
struct Projection {
  double in = 0;
  double out = 0;
};

// What one of `tp` tensor-parallel ranks holds, apart from routed experts. Widths are in elements.
struct Shard {
  double heads = 0;
  double kv_heads = 0;  // copied when there are fewer than ranks
  double v_dim = 0;
  double qkv = 0;      // queries, keys and values together
  double context = 0;  // attention's output
  double latent = 0;   // the projection ahead of `to_heads`, which every rank holds whole
  std::vector<Projection> to_heads;
  std::vector<Projection> from_heads;
  double ffn = 0;
  double shared_ffn = 0;
  double vocab = 0;  // padded

  // Parameters, tensor by tensor in forward order, each with its biases and norm.
  std::vector<double> dense_layer;
  std::vector<double> sparse_layer;  // attention, the router and the shared experts
  double embedding = 0;
  double output = 0;
  double final_norm = 0;
};
Shard shard_of(const Model& model, int tp);

// Both leave out the multi-token prediction layers, as publishers do. A token uses both embedding tables.
std::int64_t parameter_count(const Model& model);
std::int64_t active_parameter_count(const Model& model);

// The mean number of keys that a query meets.
double keys_per_query(const Model& model, int seq_len);

// Forward and backward, with causal attention and without recomputation: the numerator of MFU.
double training_flops_per_token(const Model& model, int seq_len);

}  // namespace hopcast::traces
