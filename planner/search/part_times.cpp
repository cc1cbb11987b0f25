#include "hopcast/planner/search/part_times.hpp"

#include <algorithm>
#include <numeric>

#include "hopcast/planner/search/bound.hpp"
#include "hopcast/traces/lowering/layers.hpp"
#include "hopcast/traces/lowering/serving_layers.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::planner {
namespace {

using traces::Part;

// Where a part's blocks are in the trace.
struct PartBlocks {
  int forward = 0;
  int backward = 0;
  std::vector<int> paired = {};  // its backward pass, beside the forward pass of each expert layer
};

PassTimes times_of(const PartBlocks& blocks, const std::vector<BlockBound>& bounds) {
  const BlockBound& forward = bounds[blocks.forward];
  const BlockBound& backward = bounds[blocks.backward];
  PassTimes times = {forward.gpu.seconds(), backward.gpu.seconds(), (forward.gpu + backward.gpu).seconds(),
                     (forward.host + backward.host).seconds()};
  for (const int pair : blocks.paired) {
    times.both = std::min(times.both, bounds[pair].gpu.seconds());
    times.host = std::min(times.host, bounds[pair].host.seconds());
  }
  return times;
}

// A pair is counted with its backward pass, so it is not known whose forward passes are left to run alone.
void take_quickest_forward(std::vector<PartBlocks>& layers, const std::vector<BlockBound>& bounds) {
  for (PartBlocks& layer : layers) {
    for (const PartBlocks& other : layers) {
      const bool both_pair = !layer.paired.empty() && !other.paired.empty();
      if (both_pair && bounds[other.forward].gpu < bounds[layer.forward].gpu) layer.forward = other.forward;
    }
  }
}

class PartTimer {
 public:
  PartTimer(const traces::Model& model, const traces::Job& job, PriceBook& book, traces::Rank rank, double speed)
      : model_(model),
        job_(job),
        book_(book),
        rank_(rank),
        speed_(speed),
        builder_(job, gpus_to_lay_out()),
        sharded_(model, job) {}

  PartTimes in_serving() {
    for (const traces::LayerParts::Variant& layer : variants_)
      builder_.add(serving_block(sharded_, builder_, layer.part));
    PartTimes times;
    // Serving's steps overlap, so its host may be at the next.
    for (const BlockBound& bound : bound_blocks()) times.layers.push_back({.both = bound.gpu.seconds()});
    return times;
  }

  PartTimes in_training() {
    std::vector<PartBlocks> layers;
    for (const traces::LayerParts::Variant& layer : variants_) layers.push_back(add_blocks(layer.part));
    const PartBlocks embedding = add_blocks(parts_by_slot(model_, job_).front().front());
    const PartBlocks loss = add_blocks({traces::PartKind::loss});
    std::optional<PartBlocks> prediction;
    if (model_.mtp_layers > 0) prediction = add_blocks({traces::PartKind::prediction});

    const std::vector<BlockBound> bounds = bound_blocks();
    take_quickest_forward(layers, bounds);
    PartTimes times = {.first = times_of(embedding, bounds), .last = times_of(loss, bounds)};
    for (const PartBlocks& layer : layers) times.layers.push_back(times_of(layer, bounds));
    if (prediction) times.last.add(times_of(*prediction, bounds), model_.mtp_layers);
    return times;
  }

 private:
  // In the usual order of ranks, the groups and the nodes repeat, so one of the first few lies as any rank does.
  int gpus_to_lay_out() const {
    const topology::Cluster& cluster = book_.platform().cluster();
    if (!has_usual_order(job_)) return cluster.gpu_count();
    const int of_groups = std::lcm(job_.tp * job_.cp, job_.ep * job_.expert_tp);
    return rank_ == 0 ? of_groups : std::lcm(of_groups, cluster.type({}).gpu_count());
  }

  PartBlocks add_blocks(Part part) {
    const auto pairs = [&](Part each) { return job_.pairs_passes() && each.kind == traces::PartKind::sparse_layer; };
    PartBlocks blocks = {builder_.add(part_block(sharded_, builder_, part, traces::PassKind::forward)),
                         builder_.add(part_block(sharded_, builder_, part, traces::PassKind::backward))};
    for (const traces::LayerParts::Variant& partner : variants_) {
      if (pairs(part) && pairs(partner.part))
        blocks.paired.push_back(builder_.add(paired_layer_block(sharded_, builder_, partner.part, part)));
    }
    return blocks;
  }

  std::vector<BlockBound> bound_blocks() {
    traces::Trace trace = builder_.take(model_);
    trace.programs = {{.ranks_in_step = job_.serves() ? 1 : book_.platform().cluster().gpu_count()}};
    const traces::Rank alike = rank_ % gpus_to_lay_out();
    trace.program_of_rank.resize(alike + 1);
    return block_bounds(trace, book_, alike, speed_);
  }

  const traces::Model& model_;
  const traces::Job& job_;
  PriceBook& book_;
  traces::Rank rank_;
  double speed_;
  traces::TraceBuilder builder_;
  traces::ShardedModel sharded_;
  std::vector<traces::LayerParts::Variant> variants_ = layer_parts(model_).variants;
};

}  // namespace

void PassTimes::add(const PassTimes& other, double times) {
  forward += other.forward * times;
  backward += other.backward * times;
  both += other.both * times;
  host += other.host * times;
}

PartTimes time_parts(const traces::Model& model, const traces::Job& job, PriceBook& book, traces::Rank rank,
                     double speed) {
  PartTimer timer(model, job, book, rank, speed);
  return job.serves() ? timer.in_serving() : timer.in_training();
}

bool has_usual_order(const traces::Job& job) {
  return job.rank_order == traces::RankOrder{traces::kTensor, traces::kContext, traces::kData, traces::kPipeline};
}

}  // namespace hopcast::planner
