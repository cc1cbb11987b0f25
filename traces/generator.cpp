#include "hopcast/traces/generator.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include <fmt/core.h>

#include "hopcast/traces/block_builder.hpp"
#include "hopcast/traces/layers.hpp"
#include "hopcast/traces/schedule.hpp"

namespace hopcast::traces {
namespace {

using sim::Bytes;

enum Stream { kTensorStream = kComputeStream + 1, kDataStream, kForwardStream, kBackwardStream };

struct PartIds {
  int forward = 0;
  int backward = 0;
};

// An embedding, a layer or a loss, as one stage holds it.
struct Part {
  PartIds blocks;
  std::vector<double> tensors;
  std::vector<double> buckets;  // the parameters of those that are full once its backward pass is done
  std::vector<double> gathers;  // the parameters of those that its forward pass is the first to need
};

// The blocks that open and close a pass.
struct Edges {
  int open = 0;
  std::optional<int> close;
};

void append(std::vector<Call>& calls, int block) {
  if (!calls.empty() && calls.back().block == block) {
    ++calls.back().times;
  } else {
    calls.push_back({block});
  }
}

// Buckets hold whole tensors, in the order of the backward pass, and close once they reach `size` parameters.
void fill_buckets(std::vector<Part>& parts, double size) {
  double open = 0;
  Part* first_user = nullptr;
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    for (auto tensor = part->tensors.rbegin(); tensor != part->tensors.rend(); ++tensor) {
      open += *tensor;
      first_user = &*part;
      if (open < size) continue;
      part->gathers.push_back(open);
      part->buckets.push_back(std::exchange(open, 0));
    }
  }
  if (open == 0) return;
  first_user->gathers.push_back(open);
  first_user->buckets.push_back(open);
}

class Generator {
 public:
  Generator(const Model& model, const Job& job, int gpus)
      : model_(model), job_(job), gpus_(gpus), dp_(job.dp(gpus)), micro_batches_(job.micro_batches(gpus)) {
    trace_.framework = job.framework.name;
    trace_.streams = {"compute", "tp", "dp", "pp forward", "pp backward"};
    if (job.tp > 1) tensor_group_ = add_grid("tp", Axis::tp, job.tp, 1);
    if (dp_ > 1) data_group_ = add_grid("dp", Axis::dp, dp_, job.tp);
    if (model.tied_embeddings && job.pp > 1) tied_group_ = add_pairs("tied embeddings", 0, job.pp - 1);
    const TensorGroup group = {tensor_group_, kTensorStream};
    embedding_ = add_part(embedding_blocks(model, job, group));
    layer_ = add_part(layer_blocks(model, job, group));
    loss_ = add_part(loss_blocks(model, job, group));
  }

  Trace run() {
    for (int stage = 0; stage < job_.pp; ++stage) {
      trace_.programs.push_back(program(stage));
      trace_.program_of_rank.insert(trace_.program_of_rank.end(), gpus_ / job_.pp, stage);
    }
    return std::move(trace_);
  }

 private:
  int add_block(Block block) {
    trace_.blocks.push_back(std::move(block));
    return static_cast<int>(trace_.blocks.size()) - 1;
  }

  PartIds add_part(PartBlocks blocks) {
    return {add_block(std::move(blocks.forward)), add_block(std::move(blocks.backward))};
  }

  int add_communicator(Communicator communicator) {
    trace_.communicators.push_back(std::move(communicator));
    return static_cast<int>(trace_.communicators.size()) - 1;
  }

  // Groups of `size` ranks that lie `stride` apart.
  int add_grid(std::string name, Axis axis, int size, int stride) {
    std::vector<Rank> members;
    members.reserve(gpus_);
    for (Rank base = 0; base < gpus_; base += size * stride) {
      for (Rank first = base; first < base + stride; ++first) {
        for (int i = 0; i < size; ++i) members.push_back(first + i * stride);
      }
    }
    return add_communicator({std::move(name), axis, size, std::move(members)});
  }

  // Each rank of one stage with its counterpart in another.
  int add_pairs(std::string name, int from, int to) {
    const int width = gpus_ / job_.pp;
    std::vector<Rank> members;
    for (int offset = 0; offset < width; ++offset)
      members.insert(members.end(), {from * width + offset, to * width + offset});
    return add_communicator({std::move(name), Axis::pp, 2, std::move(members)});
  }

  // The communicator on which `stage` sends activations on, or gradients back.
  int link(int stage, bool backward) {
    stage = (stage + job_.pp) % job_.pp;
    const auto [known, is_new] = links_.try_emplace({stage, backward});
    if (is_new) {
      const int next = (stage + job_.pp + (backward ? -1 : 1)) % job_.pp;
      known->second = add_pairs(fmt::format("stage {} to {}", stage, next), stage, next);
    }
    return known->second;
  }

  Edges edges(int stage, bool backward, bool receives, bool sends) {
    const auto [known, is_new] = edges_.try_emplace({stage, backward, receives, sends});
    if (!is_new) return known->second;
    const Bytes whole(2 * job_.tokens() * model_.hidden);
    const bool regathers = job_.framework.scatter_gather && job_.tp > 1 && !job_.splits_sequence();
    const std::string cargo = backward ? "gradient" : "activation";

    BlockBuilder open("");
    if (receives) open.add("receive " + cargo, Receive{link(stage + (backward ? 1 : -1), backward)});
    open.add("start of pass", Synchronize());
    if (receives && regathers) open.add("tp all_gather", Collective{tensor_group_, CollectiveOp::all_gather, whole});
    known->second.open = add_block(open.take());
    if (!sends) return known->second;

    BlockBuilder close("");
    const Send send = {link(stage, backward), whole / (regathers || job_.splits_sequence() ? job_.tp : 1)};
    // Megatron overlaps these only when it interleaves.
    if (job_.overlap_pp && job_.virtual_stages > 1) {
      close.fork(backward ? kBackwardStream : kForwardStream, "send " + cargo, send);
    } else {
      close.add("send " + cargo, send);
    }
    known->second.close = add_block(close.take());
    return known->second;
  }

  // Starts a collective on the data stream for each bucket, after waiting for the earlier ones if `waits`.
  int data_block(CollectiveOp op, const std::vector<double>& buckets, bool waits) {
    const auto [known, is_new] = data_blocks_.try_emplace({op, buckets, waits});
    if (!is_new) return known->second;
    BlockBuilder out("");
    if (waits) out.join(kDataStream);
    const double bytes = op == CollectiveOp::all_gather ? 2 : job_.framework.gradient_bytes;
    for (const double parameters : buckets) {
      out.fork(kDataStream, "dp " + std::string(name_of(op)), Collective{data_group_, op, Bytes(parameters * bytes)});
    }
    return known->second = add_block(out.take());
  }

  int gather(const std::vector<double>& buckets, bool waits) {
    return data_block(CollectiveOp::all_gather, buckets, waits);
  }
  int reduce(const std::vector<double>& buckets) {
    return data_block(job_.zero > 0 ? CollectiveOp::reduce_scatter : CollectiveOp::all_reduce, buckets, false);
  }
  int wait_for_data() { return gather({}, true); }

  bool overlaps_gradients() const { return dp_ > 1 && job_.overlap_gradients; }

  std::vector<Part> parts_of(const Chunk& chunk) const {
    const ChunkTensors tensors = tensors_of(model_, job_, chunk);
    std::vector<Part> parts;
    if (chunk.has_embedding) parts.push_back({embedding_, tensors.embedding});
    parts.insert(parts.end(), chunk.layers, {layer_, tensors.layer});
    if (chunk.has_loss) parts.push_back({loss_, tensors.loss});
    // Megatron's rule keeps each rank's share of a bucket large enough to fill the links.
    const double given = job_.bucket_bytes.count() / job_.framework.gradient_bytes;
    if (overlaps_gradients()) fill_buckets(parts, given > 0 ? given : std::max(40e6, 1e6 * dp_));
    return parts;
  }

  // Under ZeRO-1 the first forward pass gathers the updated weights. Each wait starts the next gather.
  struct Prefetch {
    std::vector<const std::vector<double>*> gathers;
    std::size_t started = 0;
  };

  void write_forward(std::vector<Call>& calls, const std::vector<Part>& parts, Prefetch* prefetch) {
    for (const Part& part : parts) {
      if (prefetch != nullptr && !part.gathers.empty()) {
        const bool more = prefetch->started < prefetch->gathers.size();
        append(calls, more ? gather(*prefetch->gathers[prefetch->started++], true) : wait_for_data());
      }
      append(calls, part.blocks.forward);
    }
  }

  void write_backward(std::vector<Call>& calls, const std::vector<Part>& parts, bool reduces) {
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      append(calls, part->blocks.backward);
      if (reduces && !part->buckets.empty()) append(calls, reduce(part->buckets));
    }
  }

  void write_update(std::vector<Call>& calls, int stage) {
    const double held = stage_parameters(model_, job_, stage);
    if (dp_ > 1 && !job_.overlap_gradients) append(calls, reduce({held}));
    if (dp_ > 1) append(calls, wait_for_data());
    if (model_.tied_embeddings && job_.pp > 1 && (stage == 0 || stage == job_.pp - 1)) {
      BlockBuilder out("");
      const Bytes table(shard_of(model_, job_.tp).output * job_.framework.gradient_bytes);
      out.add("embedding all_reduce", Collective{tied_group_, CollectiveOp::all_reduce, table});
      append(calls, add_block(out.take()));
    }
    append(calls, add_block(optimizer_block(job_, held, held / (job_.zero > 0 ? dp_ : 1))));
    if (dp_ > 1 && job_.zero > 0 && !job_.overlap_gradients) {
      append(calls, gather({held}, false));
      append(calls, wait_for_data());
    }
  }

  Program program(int stage) {
    std::vector<std::vector<Part>> parts;
    std::vector<std::array<Edges, 2>> chunk_edges;
    for (const Chunk& chunk : chunks_of(model_, job_, stage)) {
      parts.push_back(parts_of(chunk));
      chunk_edges.push_back({edges(stage, false, !chunk.has_embedding, !chunk.has_loss),
                             edges(stage, true, !chunk.has_loss, !chunk.has_embedding)});
    }

    std::vector<Call> calls;
    Prefetch prefetch;
    for (const std::vector<Part>& chunk : parts) {
      for (const Part& part : chunk) {
        if (job_.zero > 0 && !part.gathers.empty()) prefetch.gathers.push_back(&part.gathers);
      }
    }
    const bool gathers = !prefetch.gathers.empty();
    if (gathers) append(calls, gather(*prefetch.gathers[prefetch.started++], false));

    for (const Pass& pass : passes_of(job_, micro_batches_, stage)) {
      const Edges& around = chunk_edges[pass.chunk][pass.backward ? 1 : 0];
      append(calls, around.open);
      if (pass.backward) {
        write_backward(calls, parts[pass.chunk], pass.micro_batch == micro_batches_ - 1);
      } else {
        write_forward(calls, parts[pass.chunk], gathers && pass.micro_batch == 0 ? &prefetch : nullptr);
      }
      if (around.close) append(calls, *around.close);
    }
    write_update(calls, stage);
    return {fmt::format("stage {}", stage), std::move(calls)};
  }

  const Model& model_;
  const Job& job_;
  int gpus_;
  int dp_;
  int micro_batches_;
  Trace trace_;
  int tensor_group_ = 0;
  int data_group_ = 0;
  int tied_group_ = 0;
  PartIds embedding_;
  PartIds layer_;
  PartIds loss_;
  std::map<std::pair<int, bool>, int> links_;
  std::map<std::tuple<int, bool, bool, bool>, Edges> edges_;
  std::map<std::tuple<CollectiveOp, std::vector<double>, bool>, int> data_blocks_;
};

}  // namespace

Trace generate_trace(const Model& model, const Job& job, int gpus) { return Generator(model, job, gpus).run(); }

}  // namespace hopcast::traces
