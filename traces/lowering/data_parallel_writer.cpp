#include "hopcast/traces/lowering/data_parallel_writer.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "hopcast/traces/lowering/update.hpp"

namespace hopcast::traces {
namespace {

struct Bucket {
  double parameters = 0;
  std::size_t part = 0;  // the first in forward order that it has any of
};

// In the order of the backward pass. A bucket closes once it has `size` parameters, at the end of a layer or a tensor,
// or for tiles at once.
std::vector<Bucket> buckets_of(const std::vector<const Weights*>& parts, double size, Grouping grouping) {
  std::vector<Bucket> buckets;
  Bucket open;
  for (std::size_t part = parts.size(); part-- > 0;) {
    const std::vector<double>& tensors = parts[part]->trained;
    for (auto tensor = tensors.rbegin(); tensor != tensors.rend(); ++tensor) {
      open = {open.parameters + *tensor, part};
      for (; grouping == Grouping::tile && open.parameters >= size; open.parameters -= size)
        buckets.push_back({size, part});
      if (open.parameters >= size && (grouping == Grouping::tensor || tensor + 1 == tensors.rend()))
        buckets.push_back(std::exchange(open, {}));
    }
  }
  if (open.parameters > 0) buckets.push_back(open);
  return buckets;
}

// Under sequence parallelism each rank's norm has seen only its own tokens. DTensor sums each one's gradient apart.
std::vector<int> norms_to_sum(const ShardedModel& model) {
  std::vector<int> norms(model.table_size());
  const Job& job = model.job();
  if (!job.uses_fsdp() || !job.framework.native_layers || !job.splits_sequence() || job.options.tuning.lora_rank > 0)
    return norms;
  for (int index = 0; index < model.table_size(); ++index) {
    if (!Part::at(index).frozen) norms[index] = count_norms(model.graph(Part::at(index)));
  }
  return norms;
}

}  // namespace

DataParallelWriter::DataParallelWriter(const ShardedModel& model, TraceBuilder& trace,
                                       std::vector<std::vector<Part>> chunks, int gpus_per_node, double deferred)
    : model_(model.model()),
      trace_(trace),
      job_(model.job()),
      chunks_(std::move(chunks)),
      weights_(model.weights()),
      norms_(norms_to_sum(model)),
      movers_{StateMover(job_, trace, kCommon, gpus_per_node, 1),
              StateMover(job_, trace, kRouted, gpus_per_node,
                         job_.options.sharding.active_experts_only ? model.load().active_in_step : 1)} {
  for (const std::vector<Part>& parts : chunks_) hooks_.emplace_back(parts.size());
  if (job_.overlap_gradients && !job_.uses_fsdp()) fill_buckets(deferred);
}

void DataParallelWriter::add_block(std::vector<int>& blocks, BlockBuilder& out) {
  if (Block block = out.take(); !block.ops.empty()) blocks.push_back(trace_.add(std::move(block)));
}

bool DataParallelWriter::overlaps_refresh(Family family) const {
  return overlaps_parameter_gather(job_) && movers_[family].shards(kParameterState) == 1 &&
         !movers_[family].offloads(kParameterState);
}

// The first forward pass waits at each part for what that needs. By buckets each wait starts the next gather; by
// deadline they all start at once, in the order of need.
void DataParallelWriter::fill_buckets(double deferred) {
  const GradientSync& sync = job_.options.sync;
  std::map<std::pair<std::size_t, std::size_t>, OpList> needs;  // by chunk and part
  // A chunk may have no parts, so the step's first part need not be in the first.
  const std::size_t first_chunk = std::ranges::find_if_not(chunks_, &std::vector<Part>::empty) - chunks_.begin();
  double owed = 0;
  for (std::size_t chunk = 0; chunk < chunks_.size(); ++chunk) {
    const bool starts_model = !chunks_[chunk].empty() && chunks_[chunk][0].kind == PartKind::embedding;
    for (const Family family : {kCommon, kRouted}) {
      std::vector<const Weights*> parts;
      for (const Part part : chunks_[chunk]) parts.push_back(&weights_[part.index()][family]);
      const bool is_one_bucket = job_.framework.buckets_first_chunk_only && !starts_model && !sync.by_deadline;
      const double size =
          is_one_bucket ? sim::kUnlimited : bucket_parameters(job_, job_.replicas(trace_.gpus(), family));
      for (const Bucket& bucket :
           buckets_of(parts, sync.grouping == Grouping::tile ? std::max(size, 0x1p18) : size, sync.grouping)) {
        const OpList reduction = movers_[family].finish(bucket.parameters);
        const bool is_needed_first = chunk == first_chunk && bucket.part == 0;
        owed += deferred;
        if (owed >= 1 && !is_needed_first) {
          --owed;
          needs[{chunk, bucket.part}].append(reduction);
        } else {
          hooks_[chunk][bucket.part].on_last_gradient.append(reduction);
        }
        if (overlaps_refresh(family)) needs[{chunk, bucket.part}].append(movers_[family].refresh(bucket.parameters));
      }
    }
  }
  std::erase_if(needs, [](const auto& need) { return need.second.ops.empty(); });
  int under_way = 0;
  auto next = needs.begin();
  const auto start_next = [&](BlockBuilder& out) {
    under_way += next == needs.end() ? 0 : (next++)->second.start(out, kForwardGatherStream);
  };
  if (needs.empty()) return;
  BlockBuilder first("encode gradients");
  do start_next(first);
  while (sync.by_deadline && next != needs.end());
  // Megatron's interleaved schedule starts its gathers while the pipeline fills. Elsewhere a layer's hook starts them.
  add_block(job_.virtual_stages > 1 ? opening_ : hooks_[first_chunk][0].on_first_forward, first);
  for (const auto& [place, op_list] : needs) {
    BlockBuilder out("encode gradients");
    out.join(kForwardGatherStream, under_way -= static_cast<int>(op_list.ops.size()));
    start_next(out);
    add_block(hooks_[place.first][place.second].on_first_forward, out);
  }
}

// The loss stays whole from its forward pass to its backward one. So does the embedding, except under FSDP.
//
// FSDP frees weights after a backward pass, and with ZeRO-3 after a forward pass too. In a pipeline it keeps them
// after a backward pass (PipelineStage, in torch/distributed/pipelining/stage.py).
bool DataParallelWriter::needs_fetch(Part part, bool forward, bool at_edge, bool follows_backward) const {
  if (!forward && part.frozen) return false;
  if (!job_.uses_fsdp()) return forward || (part.is_layer() && reshards_after_forward(job_));
  const bool is_freed_after_forward = reshards_after_forward(job_) && part.kind != PartKind::loss;
  if (job_.pp == 1) return forward || is_freed_after_forward;
  return (forward && at_edge) || (is_freed_after_forward && !follows_backward);
}

// Before a part runs, the fetches of the next `prefetch` parts are under way and its own is done.
void DataParallelWriter::add_fetches(std::vector<Step>& steps, int stream, const std::function<bool(Part)>& is_needed) {
  const auto fetch_of = [&](Part part) {
    OpList op_list;
    if (!is_needed(part)) return op_list;
    for (const Family family : {kCommon, kRouted}) {
      const double resident = family == kRouted ? 1 - job_.options.sharding.cold_experts : 1;
      op_list.append(movers_[family].fetch(weights_[part.index()][family].gathered * resident));
    }
    return op_list;
  };
  std::map<Part, OpList> op_lists;
  for (const Step& step : steps) {
    if (!op_lists.contains(step.part)) op_lists[step.part] = fetch_of(step.part);
  }
  const std::size_t ahead = job_.overlap_gradients ? job_.options.sharding.prefetch : 0;
  int under_way = 0;
  for (std::size_t index = 0, started = 0; index < steps.size(); ++index) {
    BlockBuilder out("");
    for (; started < steps.size() && started <= index + ahead; ++started)
      under_way += op_lists[steps[started].part].start(out, stream);
    if (const int own = static_cast<int>(op_lists[steps[index].part].ops.size()); own > 0)
      out.join(stream, under_way -= own);
    add_block(steps[index].before, out);
  }
}

// Returns how many operations it put on the stream. FSDP sums over all the replicas each time that it scatters.
int DataParallelWriter::start_reduction(BlockBuilder& out, Part part) {
  // A pipeline has accumulated them in fp32.
  const sim::Bytes norm(model_.hidden * (job_.pp > 1 ? job_.gradient_bytes() : kHalf));
  for (int count = 0; count < norms_[part.index()]; ++count)
    out.add("all_reduce", Collective{trace_.tensor_group(), CollectiveOp::all_reduce, norm});
  int started = 0;
  for (const Family family : {kCommon, kRouted}) {
    const double parameters = weights_[part.index()][family].trained_count();
    OpList reduction = movers_[family].scatter(parameters);
    if (job_.uses_fsdp()) reduction.append(movers_[family].finish(parameters));
    started += reduction.start(out, kGradientStream);
  }
  return started;
}

// In a pipeline FSDP2 keeps whole gradients, and reduces them all once the last backward pass is over.
void DataParallelWriter::add_last_scatters(std::vector<Step>& steps) {
  if (steps.empty()) return;
  BlockBuilder out("encode gradients");
  for (const Step& step : steps) start_reduction(out, step.part);
  add_block(steps.back().after, out);
}

// A part's whole gradient is held until it has been scattered, so only one other may be waiting.
void DataParallelWriter::add_scatters(std::vector<Step>& steps) {
  std::map<Part, std::vector<int>> blocks;
  for (Step& step : steps) {
    const auto [known, is_new] = blocks.try_emplace(step.part);
    if (is_new) {
      BlockBuilder out("encode gradients");
      const int started = start_reduction(out, step.part);
      if (started > 0) out.join(kGradientStream, job_.overlap_gradients ? 2 * started : 0);
      add_block(known->second, out);
    }
    step.after = known->second;
  }
}

std::vector<Step> DataParallelWriter::steps(int chunk, PassKind kind, bool at_edge, bool follows_backward) {
  const bool forward = kind == PassKind::forward;
  std::vector<Step> steps;
  for (std::size_t part = 0; part < chunks_[chunk].size(); ++part)
    steps.push_back(
        {forward && at_edge ? hooks_[chunk][part].on_first_forward : std::vector<int>(), chunks_[chunk][part]});
  if (!forward) std::ranges::reverse(steps);
  if (kind != PassKind::weights) {
    add_fetches(steps, forward ? kForwardGatherStream : kBackwardGatherStream,
                [&](Part part) { return needs_fetch(part, forward, at_edge, follows_backward); });
  }
  if (forward || kind == PassKind::inputs) return steps;
  if (!job_.uses_fsdp() || job_.pp == 1) {
    add_scatters(steps);
  } else if (at_edge) {
    add_last_scatters(steps);
  }
  for (std::size_t part = 0; part < steps.size() && at_edge; ++part) {
    BlockBuilder out("encode gradients");
    hooks_[chunk][part].on_last_gradient.start(out, kGradientStream);
    add_block(steps[steps.size() - 1 - part].after, out);
  }
  return steps;
}

Block DataParallelWriter::update(const Block& after_reduction) {
  ByFamily<double> trained = {};
  BlockBuilder out("optimizer");
  for (const Family family : {kCommon, kRouted}) {
    for (const std::vector<Part>& parts : chunks_) {
      for (const Part part : parts) trained[family] += weights_[part.index()][family].trained_count();
    }
    if (!job_.overlap_gradients && !job_.uses_fsdp())
      movers_[family].finish(trained[family]).start(out, kGradientStream);
  }
  out.join(kGradientStream);
  out.append(after_reduction);
  for (const Family family : {kCommon, kRouted}) {
    StateMover& mover = movers_[family];
    write_update(out, model_, job_, mover, family, trained[family]);
    if (overlaps_refresh(family)) continue;
    OpList op_list = mover.refresh(trained[family]);
    if (mover.offloads(kParameterState) && (!mover.offloads(kOptimizerState) || !op_list.ops.empty())) {
      op_list.append(mover.with_host(kParameterState, HostWork::upload,
                                     sim::Bytes(2 * trained[family] / mover.shards(kParameterState))));
    }
    if (op_list.start(out, kForwardGatherStream) > 0) out.join(kForwardGatherStream);
  }
  return in_role(out.take(), ComputeRole::optimizer);
}

}  // namespace hopcast::traces
