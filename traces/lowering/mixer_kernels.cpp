#include "hopcast/traces/lowering/mixer_kernels.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include "hopcast/traces/graph/counts.hpp"

namespace hopcast::traces {
namespace {

constexpr double kFloat = sizeof(float);

// Ulysses (arXiv:2309.14509) trades the split by tokens for one by heads, with a reordering copy on each side.
void trade_heads(LinearWriter& out, double elements) {
  out.elementwise(elements, 4 * kHalf, 2);
  out.blocking(out.trace().context_group(), CollectiveOp::all_to_all, elements * kHalf);
}

// Runs `core` on whole sequences and a share of the heads.
template <class Core>
void with_traded_heads(LinearWriter& out, const MixerCall& call, const Core& core) {
  const double inputs = call.graph.elements(call.operation.inputs);
  const double result = call.graph.elements(call.operation.outputs[0]);
  trade_heads(out, call.backward ? result : inputs);
  core();
  trade_heads(out, call.backward ? inputs : result);
}

class AttentionWriter {
 public:
  AttentionWriter(LinearWriter& out, const MixerCall& call)
      : out_(out), job_(out.job()), call_(call), core_(*call.operation.as<ops::Attention>()) {}

  void write() {
    if (job_.serves() && !core_.shares_cache) out_.elementwise(call_.graph.rows[Rows::all], 2 * key_bytes());
    if (job_.cp == 1) {
      for (const Sequences& group : call_.batch.groups) {
        if (group.decodes()) {
          attend_to_cache(group);
        } else {
          attend(group, 1, 1);
        }
      }
    } else if (core_.trades_heads) {
      with_traded_heads(out_, call_, [&] {
        for (const Sequences& group : call_.batch.groups) attend(group, 1, job_.cp);
      });
    } else if (core_.gathered_ranks > 0) {
      gather_keys();
    } else {
      go_round_ring();
    }
  }

 private:
  double key_bytes() const { return cached_width(call_.graph, call_.operation) * cache_bytes(job_); }

  // Each sequence is cut into `token_parts`, and the heads into `head_parts`. This is one part of each.
  void attend(const Sequences& group, double token_parts, double head_parts) {
    const double heads = core_.heads / head_parts;
    const double dim = (core_.key_dim + core_.value_dim) / 2;
    const double queries = group.new_tokens / token_parts;
    if (core_.kernel != AttentionKernel::unfused) {
      // A causal query meets half of its sequence on average, so these cost as much as sequences of another length.
      const double stretch = 2 * mean_keys(core_.span, group) / group.new_tokens;
      // Checks, layout changes and the autograd node cost the host about as much as four plain calls.
      constexpr double kLaunches = 4;
      const double kv_heads = std::max(1.0, core_.kv_heads / head_parts);
      FusedAttention kernel = {group.count / stretch, queries * stretch, heads, kv_heads, dim,
                               core_.kernel,          call_.backward};
      // A chunk that is short beside the tokens before it meets about as many keys with each query.
      if (group.cached_tokens > group.new_tokens) {
        kernel.batch = group.count;
        kernel.seq_len = queries;
        kernel.causal = false;
        kernel.keys = mean_keys(core_.span, group) / token_parts;
      }
      kernel.precision = core_.precision;
      return out_.run(kernel, kLaunches);
    }
    const double keys = (group.cached_tokens + group.new_tokens) / token_parts;
    const double products = group.count * heads;
    out_.run(Gemm{queries, keys, dim, Precision::bf16, products});
    for (int i = 0; i < (call_.backward ? 3 : 1); ++i) out_.run(Gemm{queries, dim, keys, Precision::bf16, products});
    // The causal softmax reads only the lower triangle of the scores.
    const double scores = products * queries * keys;
    out_.elementwise(scores, (call_.backward ? 2 : 1.5) * kHalf);
    if (core_.dropout) out_.elementwise(scores, 2 * kHalf + 1);
    out_.elementwise(products * queries * core_.value_dim, 2 * kHalf);
  }

  // The query heads that share a key-value head are the rows of a product with its whole cache, which is read once.
  // Latent attention works on the latents themselves (arXiv:2405.04434, section 2.1.2), so all its heads share them.
  void attend_to_cache(const Sequences& group) {
    const bool is_latent = core_.latent > 0;
    const double caches = is_latent ? 1 : core_.kv_heads;
    const double key_dim = is_latent ? core_.latent + core_.latent_rope : core_.key_dim;
    const double value_dim = is_latent ? core_.latent : core_.value_dim;
    out_.run(Gemm{.m = group.new_tokens * core_.heads / caches,
                  .n = mean_keys(core_.span, group),
                  .k = key_dim + value_dim,
                  .batch = group.count * caches,
                  .output_bytes = 0,
                  .weight_bytes = key_bytes() / caches / (key_dim + value_dim),
                  .reads_cache = true});
    // Keys are split over the SMs, and the parts merged.
    out_.elementwise(group.count * group.new_tokens * core_.heads * value_dim, 2 * kFloat + kHalf);
  }

  // A rank attends to its own keys while the others' arrive, and then to those. Their gradients are scattered back.
  void gather_keys() {
    const LayerGraph& graph = call_.graph;
    const double inputs = graph.elements(call_.operation.inputs);
    const sim::Bytes whole((inputs - graph.elements(call_.operation.inputs[0])) * kHalf * job_.cp);
    const int group_index = out_.trace().context_group();
    out_.out().fork(kTensorStream, "keys and values", Collective{group_index, CollectiveOp::all_gather, whole});
    for (int step = 0; step < job_.cp; ++step) {
      if (step == 1) out_.out().join(kTensorStream);
      for (const Sequences& group : call_.batch.groups) attend_to_one_rank(group);
      merge_results();
    }
    if (call_.backward) out_.blocking(group_index, CollectiveOp::reduce_scatter, whole.count());
  }

  // A window's queries meet as many keys however the sequence is cut.
  void attend_to_one_rank(Sequences group) {
    if (!runs_in_window()) return attend(group, job_.cp, 1);
    group.count /= job_.cp * job_.cp;
    attend(group, 1, 1);
  }

  void merge_results() {
    const Operation& operation = call_.operation;
    const double elements =
        call_.backward ? call_.graph.elements(operation.inputs) : call_.graph.elements(operation.outputs[0]);
    out_.elementwise(elements, 3 * kHalf, 3);
  }

  // The runs of tokens before its own that a query's window reaches into. It is empty if there is no such limit.
  std::optional<double> runs_in_window() const {
    if (core_.span.reaches_far() || core_.kernel == AttentionKernel::unfused) return std::nullopt;
    const double shortest = std::ranges::min(call_.batch.groups, {}, &Sequences::new_tokens).new_tokens;
    const double runs = core_.span.window / (shortest / job_.cp / 2);
    return std::ceil(runs) + 1 < job_.cp ? std::optional(runs) : std::nullopt;
  }

  // Keys and values go round the ring, with their gradients in the backward pass. Each rank holds an early and a late
  // run of tokens, so every step has the same work. With a window, they go only as far as it reaches.
  void go_round_ring() {
    const LayerGraph& graph = call_.graph;
    const std::optional<double> runs = runs_in_window();
    const int steps = runs ? static_cast<int>(std::ceil(*runs)) + 1 : job_.cp;
    const double inputs = graph.elements(call_.operation.inputs);
    const double keys_and_values = inputs - graph.elements(call_.operation.inputs[0]);
    const double sent = keys_and_values * std::min(1.0, runs.value_or(1));
    const Collective pass_on = {out_.trace().context_group(), CollectiveOp::send_recv,
                                sim::Bytes(sent * kHalf * (call_.backward ? 2 : 1))};
    for (int step = 0; step < steps; ++step) {
      const bool sends = call_.backward || step + 1 < steps;
      if (sends) out_.out().fork(kTensorStream, "keys and values", pass_on);
      for (Sequences group : call_.batch.groups) {
        // A window's queries meet as many keys however the sequence is cut.
        if (runs) group.count /= job_.cp * steps;
        attend(group, runs ? 1 : job_.cp, 1);
      }
      merge_results();
      if (sends) out_.out().join(kTensorStream);
    }
  }

  LinearWriter& out_;
  const Job& job_;
  const MixerCall& call_;
  const ops::Attention& core_;
};

// The chunked form of arXiv:2405.21060, section 6: attention within each chunk, and a state between chunks. The delta
// rule first solves for what each token really writes (arXiv:2406.06484, section 3.2).
void scan_in_chunks(LinearWriter& out, const ops::Scan& scan, double heads, double tokens) {
  constexpr double kChunk = 64;
  const double chunks = heads * std::ceil(tokens / kChunk);
  const auto multiply = [&](double m, double n, double k) { out.run(Gemm{m, n, k, Precision::bf16, chunks}); };
  if (scan.rule == ops::Scan::Rule::delta) {
    multiply(kChunk, kChunk, scan.key_dim);
    multiply(kChunk, scan.key_dim + scan.value_dim, kChunk);
    multiply(kChunk, scan.value_dim, scan.key_dim);
  }
  multiply(kChunk, kChunk, scan.key_dim);
  multiply(scan.key_dim, scan.value_dim, kChunk);
  // The result is the chunk's own part and the earlier state's, in one product.
  multiply(kChunk, scan.value_dim, kChunk + scan.key_dim);
}

void scan_sequences(LinearWriter& out, const MixerCall& call, const Sequences& group) {
  const ops::Scan& scan = *call.operation.as<ops::Scan>();
  const double share = group.count / out.job().cp;
  if (group.decodes()) return out.elementwise(share * scan.heads * scan.key_dim * scan.value_dim, 2 * kFloat);
  // The backward pass works the states out again, and then has two products for each of the forward pass's.
  for (int repeat = 0; repeat < (call.backward ? 3 : 1); ++repeat) {
    if (scan.rule == ops::Scan::Rule::selective) {
      // Mamba's kernel keeps the state on the chip, and so moves only its inputs and its result.
      const double width = call.graph.width(call.operation.inputs) + call.graph.width(call.operation.outputs);
      out.elementwise(share * group.new_tokens * width, kHalf);
    } else {
      scan_in_chunks(out, scan, share * scan.heads, group.new_tokens);
    }
  }
}

}  // namespace

void write_attention(LinearWriter& out, const MixerCall& call) { AttentionWriter(out, call).write(); }

// The choice of keys has no gradient.
void write_index(LinearWriter& out, const MixerCall& call) {
  if (call.backward) return;
  const ops::Index& index = *call.operation.as<ops::Index>();
  const Job& job = out.job();
  for (const Sequences& group : call.batch.groups) {
    const double queries = group.new_tokens / job.cp;
    const double keys = mean_keys({.compression = index.compression}, group);
    // The kernel adds up the heads' scores, and writes one for each key.
    out.run(Gemm{.m = queries * index.heads,
                 .n = keys,
                 .k = index.dim,
                 .precision = job.precision,
                 .batch = group.count,
                 .output_bytes = kFloat / index.heads,
                 .weight_bytes = job.serves() ? cache_bytes(job) : 0});
    out.elementwise(group.count * queries * keys, kFloat);
  }
}

// A state cannot go round a ring beside compute, so context parallelism always trades heads here.
void write_scan(LinearWriter& out, const MixerCall& call) {
  const auto scan_all = [&] {
    for (const Sequences& group : call.batch.groups) scan_sequences(out, call, group);
  };
  if (out.job().cp > 1) {
    with_traded_heads(out, call, scan_all);
  } else {
    scan_all();
  }
}

double cache_bytes(const Job& job) { return operand_bytes(job.kv_dtype); }

}  // namespace hopcast::traces
