#include "hopcast/traces/lowering/generator.hpp"

#include <fmt/core.h>

#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/lowering/activation_offload.hpp"
#include "hopcast/traces/lowering/data_parallel_writer.hpp"
#include "hopcast/traces/lowering/end_of_step.hpp"
#include "hopcast/traces/lowering/layers.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"
#include "hopcast/traces/lowering/serving.hpp"
#include "hopcast/traces/lowering/serving_layers.hpp"

namespace hopcast::traces {
namespace {

using sim::Bytes;

// The blocks that open and close a pass.
struct Edges {
  int open = 0;
  std::optional<int> close;
};

void append(std::vector<Call>& calls, int block, int times = 1) {
  if (!calls.empty() && calls.back().block == block) {
    calls.back().times += times;
  } else {
    calls.push_back({block, times});
  }
}

void append(std::vector<Call>& calls, const std::vector<int>& blocks) {
  for (const int block : blocks) append(calls, block);
}

class Generator {
 public:
  Generator(const Model& model, const Job& job, int gpus, const Arrangement& arrangement)
      : model_(model),
        job_(job),
        arrangement_(arrangement),
        builder_(job, gpus),
        sharded_(model, job),
        parts_(parts_by_slot(model, job)) {}

  Trace run() {
    const Layout& layout = builder_.layout();
    std::vector<Program> programs;
    std::vector<int> program_of_rank(builder_.gpus());
    for (int stage = 0; stage < job_.stages(); ++stage) {
      std::vector<std::vector<Part>> chunks;
      for (int chunk = 0; chunk < job_.chunks(); ++chunk) chunks.push_back(parts_[slot_of(job_, stage, chunk)]);
      Stage current = {stage,
                       {sharded_, builder_, std::move(chunks), arrangement_.gpus_per_node, arrangement_.deferred}};
      std::map<int, int> by_count;
      for (const Rank rank : layout.ranks_of(stage)) {
        const int count = arrangement_.micro_batches.empty()
                              ? job_.micro_batches(builder_.gpus())
                              : arrangement_.micro_batches[layout.coordinate(rank, kData)];
        const auto [known, is_new] = by_count.try_emplace(count, programs.size());
        if (is_new) programs.push_back(program(current, count / job_.halves()));
        program_of_rank[rank] = known->second;
      }
    }
    Trace trace = builder_.take(model_);
    trace.programs = std::move(programs);
    trace.program_of_rank = std::move(program_of_rank);
    trace.staggered = is_staggered();
    return trace;
  }

 private:
  using PassKey = std::tuple<int, PassKind, bool, bool>;  // see DataParallelWriter::steps
  struct Stage {
    int index = 0;
    DataParallelWriter data_parallel;
    std::map<PassKey, std::vector<Step>> steps;
    std::map<std::pair<PassKey, std::optional<PassKey>>, std::vector<Call>> bodies;
  };

  bool is_staggered() const { return traits_of(job_.schedule).is_staggered && job_.pp > 1; }

  int block_of(Part part, PassKind kind) {
    const auto [known, is_new] = part_blocks_.try_emplace({part, kind});
    if (is_new) known->second = builder_.add(part_block(sharded_, builder_, part, kind));
    return known->second;
  }

  int paired_block_of(Part forward, Part backward) {
    const auto [known, is_new] = paired_blocks_.try_emplace({forward, backward});
    if (is_new) known->second = builder_.add(paired_layer_block(sharded_, builder_, forward, backward));
    return known->second;
  }

  void send(BlockBuilder& out, int from, int to, bool backward) {
    const bool is_sliced = job_.splits_sequence() || job_.framework.scatter_gather;
    const Bytes size = boundary() / (is_sliced ? job_.tp : 1);
    const std::string cargo = backward ? "gradient" : "activation";
    const int group = builder_.pairs(cargo, from, to);
    // Where DualPipe's halves cross, each sends to the other at once.
    const decltype(Op::action) action =
        from == to ? decltype(Op::action)(Collective{group, CollectiveOp::send_recv, size}) : Send{group, size};
    // Megatron overlaps these only when it interleaves. The later schedules are built on overlapping them.
    if (traits_of(job_.schedule).sends_beside_compute ||
        (job_.overlap_pp && (job_.virtual_stages > 1 || job_.pairs_passes()))) {
      out.fork(backward ? kBackwardStream : kForwardStream, "send " + cargo, action);
    } else {
      out.add("send " + cargo, action);
    }
  }

  Bytes boundary() const { return Bytes(kHalf * job_.tokens() * model_.hidden * model_.residual_streams); }

  // -1 if the slot is beyond the model, or on the same rank as `stage`.
  int stage_across(int stage, int slot) const {
    if (slot < 0 || slot >= job_.slots() || (stage_of(job_, slot) == stage && job_.halves() == 1)) return -1;
    return stage_of(job_, slot);
  }

  HostTransfer input(HostWork work) {
    const Bytes sample = job_.options.input.sample > Bytes() ? job_.options.input.sample : Bytes(4.0 * job_.seq_len);
    return {builder_.data_group(kCommon, 1, 1, Axis::input), work, sample * job_.micro_batch / (job_.tp * job_.cp),
            job_.micro_batch};
  }

  Edges edges(int slot, bool backward) {
    const int stage = stage_of(job_, slot);
    const int source = stage_across(stage, slot + (backward ? 1 : -1));
    const int target = stage_across(stage, slot + (backward ? -1 : 1));
    const bool reads = slot == 0 && !backward && job_.options.input.storage != Storage::memory;
    const auto [known, is_new] = edges_.try_emplace({stage, source, target, backward, reads});
    if (!is_new) return known->second;

    BlockBuilder open("");
    if (reads) {
      open.fork(kInputStream, "read samples", input(HostWork::read));
      open.join(kInputStream, job_.options.input.prefetch);
    }
    if (source == stage) open.join(backward ? kBackwardStream : kForwardStream);
    const std::string cargo = backward ? "gradient" : "activation";
    if (source >= 0 && source != stage) open.add("receive " + cargo, Receive{builder_.pairs(cargo, source, stage)});
    open.add("start of pass", Synchronize{.starts_pass = true});
    if (source >= 0 && job_.framework.scatter_gather && job_.tp > 1 && !job_.splits_sequence())
      open.add("all_gather", Collective{builder_.tensor_group(), CollectiveOp::all_gather, boundary()});
    known->second.open = builder_.add(open.take());
    if (target < 0) return known->second;
    BlockBuilder close("");
    send(close, stage, target, backward);
    known->second.close = builder_.add(close.take());
    return known->second;
  }

  const std::vector<Step>& steps_of(Stage& stage, PassKey key) {
    const auto [known, is_new] = stage.steps.try_emplace(key);
    const auto [chunk, kind, at_edge, follows_backward] = key;
    if (!is_new) return known->second;
    known->second = stage.data_parallel.steps(chunk, kind, at_edge, follows_backward);
    add_activation_offload(known->second, kind, sharded_, builder_);
    return known->second;
  }

  // A pass, or a forward pass and a backward one. Their expert layers run two by two, and the rest alone.
  std::vector<Call> body(Stage& stage, PassKey key, std::optional<PassKey> partner) {
    const std::vector<Step> none;
    const std::vector<Step>& first = steps_of(stage, key);
    const std::vector<Step>& second = partner ? steps_of(stage, *partner) : none;
    const auto pairs = [&](const Step& step) {
      return job_.pairs_passes() && step.part.kind == PartKind::sparse_layer && !step.part.frozen;
    };
    std::vector<Call> calls;
    const auto alone = [&](const Step& step, PassKind kind) {
      append(calls, step.before);
      if (const int block = block_of(step.part, kind); !builder_.block(block).ops.empty()) append(calls, block);
      append(calls, step.after);
    };
    for (auto a = first.begin(), b = second.begin(); a != first.end() || b != second.end();) {
      if (a != first.end() && (b == second.end() || !pairs(*a))) {
        alone(*a++, std::get<1>(key));
      } else if (a == first.end() || !pairs(*b)) {
        alone(*b++, PassKind::backward);
      } else {
        append(calls, b->before);
        append(calls, a->before);
        append(calls, paired_block_of(a->part, b->part));
        append(calls, a->after);
        append(calls, b->after);
        ++a;
        ++b;
      }
    }
    return calls;
  }

  // Under a staggered schedule no stage waits for another at the end of a step.
  Block tied_gradients(int stage) {
    BlockBuilder out("");
    const int last = stage_of(job_, job_.slots() - 1);
    if (!model_.tied_embeddings || last == 0 || (stage != 0 && stage != last) || parts_[0][0].frozen) return {};
    const LayerGraph& embedding = sharded_.graph({PartKind::embedding});
    const double table = matrix_weights(embedding, embedding.operations[0]);
    const Collective sum = {builder_.pairs("tied embeddings", 0, last), CollectiveOp::all_reduce,
                            Bytes(table * job_.gradient_bytes())};
    is_staggered() ? out.fork(kInputStream, "embedding all_reduce", sum) : out.add("embedding all_reduce", sum);
    return out.take();
  }

  Program program(Stage& stage, int micro_batches) {
    std::vector<std::array<Edges, 2>> chunk_edges;
    for (int chunk = 0; chunk < job_.chunks(); ++chunk)
      chunk_edges.push_back(
          {edges(slot_of(job_, stage.index, chunk), false), edges(slot_of(job_, stage.index, chunk), true)});
    std::vector<bool> follows_backward(job_.chunks());
    // It must see each pass once, in order.
    const auto next_key = [&](const Pass& pass) {
      const bool forward = pass.kind == PassKind::forward;
      const PassKey key(pass.chunk, pass.kind, pass.micro_batch == (forward ? 0 : micro_batches - 1),
                        follows_backward[pass.chunk]);
      if (job_.uses_fsdp() && pass.kind != PassKind::weights) follows_backward[pass.chunk] = !forward;
      return key;
    };
    const int own = job_.micro_batches(builder_.gpus()) / job_.halves();
    BlockBuilder steal("");
    const bool steals = arrangement_.stolen && stage.index == 0 && micro_batches > own;
    if (steals) steal.add("steal samples", input(HostWork::steal));
    const int steal_block = steals ? builder_.add(steal.take()) : -1;

    std::vector<Call> calls;
    append(calls, stage.data_parallel.opening());
    const std::vector<Pass> passes = passes_of(job_, micro_batches, stage.index);
    for (std::size_t index = 0; index < passes.size();) {
      const std::span<const Pass> group(&passes[index], passes[index].paired ? 2 : 1);
      index += group.size();
      if (steals && group[0].kind == PassKind::forward && group[0].chunk == 0 && group[0].micro_batch >= own)
        append(calls, steal_block);
      for (const Pass& pass : group) {
        if (pass.kind != PassKind::weights)
          append(calls, chunk_edges[pass.chunk][pass.kind == PassKind::forward ? 0 : 1].open);
      }
      const PassKey key = next_key(group[0]);
      const std::optional<PassKey> partner = group.size() > 1 ? std::optional(next_key(group[1])) : std::nullopt;
      const auto [known, is_new] = stage.bodies.try_emplace({key, partner});
      if (is_new) known->second = body(stage, key, partner);
      for (const Call& call : known->second) append(calls, call.block, call.times);
      for (const Pass& pass : group) {
        const std::optional<int>& close = chunk_edges[pass.chunk][pass.kind == PassKind::forward ? 0 : 1].close;
        if (pass.kind != PassKind::weights && close) append(calls, *close);
      }
    }
    append(calls, builder_.add(stage.data_parallel.update(tied_gradients(stage.index))));
    if (is_staggered()) append(calls, builder_.add(end_of_step()));
    return {fmt::format("stage {}", stage.index), std::move(calls), "", builder_.gpus()};
  }

  const Model& model_;
  const Job& job_;
  const Arrangement& arrangement_;
  TraceBuilder builder_;
  ShardedModel sharded_;
  std::vector<std::vector<Part>> parts_;  // by slot
  std::map<std::pair<Part, PassKind>, int> part_blocks_;
  std::map<std::pair<Part, Part>, int> paired_blocks_;
  std::map<std::tuple<int, int, int, bool, bool>, Edges> edges_;
};

}  // namespace

Trace generate_trace(const Model& model, const Job& job, int gpus, const Arrangement& arrangement) {
  return job.serves() ? serving_trace(model, job, gpus) : Generator(model, job, gpus, arrangement).run();
}

Trace layer_trace(const Model& model, const Job& job, int gpus) {
  const Part layer = layer_parts(model).commonest().part;
  TraceBuilder builder(job, gpus);
  const ShardedModel sharded(model, job);
  Program program;
  const auto call = [&](Block block) { program.calls.push_back({builder.add(std::move(block))}); };
  if (job.serves()) {
    call(serving_block(sharded, builder, layer));
  } else if (job.pairs_passes() && layer.kind == PartKind::sparse_layer) {
    call(paired_layer_block(sharded, builder, layer, layer));
  } else {
    for (const PassKind kind : {PassKind::forward, PassKind::backward}) call(part_block(sharded, builder, layer, kind));
  }
  Trace trace = builder.take(model);
  trace.staggered = job.serves();
  trace.programs = {program};
  trace.program_of_rank = {0};
  return trace;
}

}  // namespace hopcast::traces
