// What an operation of a layer's graph can do. Its sizes are those of its tensors.
#pragma once

#include <variant>

#include "hopcast/traces/graph/key_span.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces::ops {

// Megatron's split of a matrix (arXiv:1909.08053): by its outputs, or by its inputs.
enum class Split { none, column, row };

// The part of the model that a matrix belongs to, which decides how it is stored and whether it takes an adapter.
enum class Module { mixer, mlp, router, shared_experts, routed_experts, embedding, output };

// A product with a matrix of weights. Several outputs are one fused matrix.
struct Linear {
  Module module = Module::mixer;
  Split split = Split::none;
  double groups = 1;  // of a block-diagonal matrix
  Precision precision = Precision::bf16;
  double stored_bytes = 0;      // of a weight, in serving
  bool input_is_cast = false;   // the kernel before it already wrote its input in `precision`
  bool is_persistent = false;   // it is a part of one long kernel
  bool keeps_gathered = false;  // under sequence parallelism it keeps its whole input, and not only the rank's slice
  bool is_frozen = false;       // only an adapter beside it may be trained
  bool shares_adapter = false;  // fused matrices have one between them

  bool is_in_layer() const {
    return module != Module::router && module != Module::embedding && module != Module::output;
  }
};

// An operation whose time is its memory traffic. elementwise.cpp has the cost of each.
struct Elementwise {
  enum class Kind { norm, split_heads, head_norm, latent_norm, rotary, activation, gated_activation, convolution };

  Kind kind = Kind::norm;
  bool is_fused = false;
  int history = 0;  // earlier tokens that it reads, and that a request must therefore keep
};

// Adds a branch to the residual stream. Its inputs are the stream and the branch.
struct Residual {
  int streams = 1;
  bool dropout = false;
  bool is_in_norm = false;  // the kernel of the next norm does it
};

// Its inputs are the queries, the keys and any separate values. Its outputs are the result, and the softmax's
// statistics, which the backward pass needs.
struct Attention {
  double heads = 0;
  double kv_heads = 0;
  double key_dim = 0;
  double value_dim = 0;
  KeySpan span;
  int latent = 0;             // the width of the latent that all heads decode from; zero if each has its keys
  int latent_rope = 0;        // and that of the keys' positional part, which is cached beside it
  bool shares_cache = false;  // it reads an earlier layer's
  AttentionKernel kernel = AttentionKernel::cudnn;
  bool dropout = false;
  bool trades_heads = false;  // context parallelism by all-to-all, rather than by ring
  int gathered_ranks = 0;     // whose keys and values it holds at once, under context parallelism by all-gather
  Precision precision = Precision::bf16;
};

// Scores the earlier tokens for each query, and picks the best. Every tensor-parallel rank does all of it.
struct Index {
  double heads = 0;
  double dim = 0;
  int compression = 1;
};

// Carries each head's state of key_dim x value_dim along the sequence.
struct Scan {
  enum class Rule { selective, decay, delta };  // Mamba's; Mamba-2's and lightning attention's; DeltaNet's

  Rule rule = Rule::decay;
  double heads = 0;
  double key_dim = 0;
  double value_dim = 0;
};

// Picks each token's experts from the router's logits.
struct TopK {
  bool is_fused = false;
  bool host_reads_counts = false;
};

// Copies rows into the order that the next step needs, or sums them on the way back.
struct Permute {
  enum class Kind { pack, unpack, gather, sum };

  Kind kind = Kind::pack;
  bool is_fused = false;  // it reads each row once, and casts it on the way
};

struct Exchange {
  Phase phase = kDispatch;
};

// Around the experts. It has no tensors of its own. The collectives of a split matrix follow from its Split instead.
struct Collective {
  enum class Group { tensor, expert_tensor };

  Group group = Group::tensor;
  CollectiveOp forward = CollectiveOp::all_gather;
  CollectiveOp backward = CollectiveOp::reduce_scatter;
  int sized_as = 0;  // a tensor
};
struct FetchExperts {
  sim::Bytes bytes;
  bool in_backward = false;
};

// Takes the rows of an embedding table.
struct Lookup {
  double table_rows = 0;
};

// The cross entropy in training, and the choice of a token in serving.
struct Loss {
  double logit_bytes = 2;  // in all the copies that it holds at once
  double slices = 1;       // of the tokens, of which one at a time has logits
  bool is_fused = false;   // it reads and writes only 16-bit logits
};

// Regroups tensors at no cost.
struct View {};

using Action = std::variant<Linear, Elementwise, Residual, Attention, Index, Scan, TopK, Permute, Exchange, Collective,
                            FetchExperts, Lookup, Loss, View>;

}  // namespace hopcast::traces::ops
