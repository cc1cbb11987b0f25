#include "hopcast/planner/memory.hpp"

#include <algorithm>

#include "hopcast/planner/native_memory.hpp"
#include "hopcast/planner/part_sizes.hpp"
#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/job/layout.hpp"
#include "hopcast/traces/job/schedule.hpp"
#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/activation_offload.hpp"
#include "hopcast/traces/lowering/mixer_kernels.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"
#include "hopcast/traces/lowering/update.hpp"

namespace hopcast::planner {
namespace {

using sim::Bytes;
using traces::Job;
using traces::Model;
using traces::Part;
using traces::PassKind;

// The activations of one chunk, for one micro-batch.
struct ChunkSizes {
  double layers = 0;
  Footprint loss;
  double layer_working = 0;
  double embedding_working = 0;
};

class StageSizer {
 public:
  StageSizer(const Model& model, const Job& job, int gpus, const PartSizes& sizes, const PartsBySlot& parts)
      : model_(model),
        job_(job),
        gpus_(gpus),
        parts_(parts),
        sizes_(sizes),
        weights_(sizes.weights),
        footprints_(sizes.footprints),
        caches_(sizes.caches) {}

  StageMemory of(int stage) const {
    StageMemory memory =
        job_.has_native_state() ? native_stage_memory(model_, job_, gpus_, parts_, sizes_, stage) : in_buffers(stage);
    if (job_.options.software.offload_activations > 0) add_offloading(memory);
    return memory;
  }

 private:
  // Where the state has buffers that last the whole step.
  StageMemory in_buffers(int stage) const {
    StageMemory memory = {.stage = stage};
    std::vector<int> counts(weights_.size());
    for (int chunk = 0; chunk < job_.chunks(); ++chunk) {
      for (const Part part : parts_[slot_of(job_, stage, chunk)]) ++counts[part.index()];
    }
    if (job_.serves()) {
      add_requests(memory, counts);
    } else {
      add_activations(memory);
    }
    for (const traces::Family family : {traces::kCommon, traces::kRouted}) add_state(memory, counts, family);
    return memory;
  }

  // Enough of the stage's passes to reach the moment when the most is held.
  std::vector<traces::Pass> passes_to_peak(int stage) const {
    int micro_batches = job_.micro_batches(gpus_) / job_.halves();
    if (const int rounds = traits_of(job_.schedule).rounds_to_peak; rounds > 0)
      micro_batches = std::min(micro_batches, rounds * job_.stages());
    return passes_of(job_, micro_batches, stage);
  }

  // What is offloaded is still on the GPU while it is copied up, while it is copied down, and while it is used.
  void add_offloading(StageMemory& memory) const {
    constexpr double kUsesOnGpu = 3;
    double offloaded = 0;
    double most = 0;
    double largest_layer = 0;
    for (const traces::Pass& pass : passes_to_peak(memory.stage)) {
      if (pass.kind == PassKind::inputs) continue;
      for (const Part part : parts_[slot_of(job_, memory.stage, pass.chunk)]) {
        const double layer = footprints_[part.index()].offloaded;
        offloaded += pass.kind == PassKind::forward ? layer : -layer;
        largest_layer = std::max(largest_layer, layer);
      }
      most = std::max(most, offloaded);
    }
    memory.host += Bytes(most);
    memory.activations += Bytes(std::min(most, kUsesOnGpu * offload_lag(model_, job_) * largest_layer));
  }

  ChunkSizes sizes_of(int slot) const {
    // The output that a stage has sent on stays until its gradient comes back.
    ChunkSizes sizes = {slot + 1 < job_.slots() ? 2 * job_.local_tokens() * model_.hidden * model_.residual_streams
                                                : 0};
    for (const Part part : parts_[slot]) {
      const Footprint& size = footprints_[part.index()];
      if (part.is_layer()) {
        sizes.layers += size.kept;
        sizes.layer_working = std::max(sizes.layer_working, size.working);
      } else if (part.kind == traces::PartKind::embedding) {
        sizes.embedding_working = size.working;
      } else {
        sizes.loss = {sizes.loss.kept + size.kept, size.working};
      }
    }
    return sizes;
  }

  // Serving keeps every request's keys and values, and one layer's tensors for each micro-batch under way.
  void add_requests(StageMemory& memory, const std::vector<int>& counts) const {
    const double under_way = job_.pairs_passes() ? 2 : 1;
    const double requests = 1.0 * job_.global_batch / job_.dp(gpus_) / job_.cp;
    for (int index = 0; index < std::ssize(counts); ++index) {
      const Part part = Part::at(index);
      if (counts[index] == 0) continue;
      if (part.kind == traces::PartKind::loss)
        memory.logits = Bytes(under_way * job_.micro_batch * model_.vocab * (traces::kHalf + sizeof(float)));
      if (!part.is_layer()) continue;
      const traces::RequestCache& cache = caches_[index];
      memory.kv_cache += Bytes(counts[index] * requests * cache.elements * cache_bytes(job_));
      memory.recurrent_state += cache.state * (counts[index] * requests);
      memory.activations = std::max(memory.activations, Bytes(under_way * footprints_[index].kept));
    }
  }

  // Walks the stage's passes for the moment when the most is held. Activations stay until their weight gradients.
  void add_activations(StageMemory& memory) const {
    std::vector<ChunkSizes> chunks;
    chunks.reserve(job_.chunks());
    for (int chunk = 0; chunk < job_.chunks(); ++chunk) chunks.push_back(sizes_of(slot_of(job_, memory.stage, chunk)));
    double layers = 0;
    double logits = 0;
    const auto consider = [&](double with_logits, double buffers) {
      if (Bytes(layers + with_logits + buffers) <= memory.activations + memory.logits + memory.buffers) return;
      memory.activations = Bytes(layers);
      memory.logits = Bytes(with_logits);
      memory.buffers = Bytes(buffers);
    };
    for (const traces::Pass& pass : passes_to_peak(memory.stage)) {
      const ChunkSizes& chunk = chunks[pass.chunk];
      if (pass.kind == PassKind::forward) {
        layers += chunk.layers;
        logits += chunk.loss.kept;
        continue;
      }
      consider(logits + chunk.loss.working, 0);
      consider(logits - chunk.loss.kept, chunk.layer_working);
      if (pass.kind == PassKind::inputs) continue;
      layers -= chunk.layers;
      logits -= chunk.loss.kept;
      consider(logits, chunk.embedding_working);
    }
  }

  void add_state(StageMemory& memory, const std::vector<int>& counts, traces::Family family) const {
    const traces::Sharding& sharding = job_.options.sharding;
    double trained = 0;
    Bytes stored;
    Bytes layers_gathered;
    Bytes ends;  // the embedding and the loss
    const traces::Weights* layer = nullptr;
    for (int index = 0; index < std::ssize(counts); ++index) {
      const traces::Weights& weights = weights_[index][family];
      trained += counts[index] * weights.trained_count();
      stored += weights.stored * counts[index];
      if (!Part::at(index).is_layer()) ends += weights.gathered * counts[index];
      if (Part::at(index).is_layer()) layers_gathered += weights.gathered * counts[index];
      if (Part::at(index).is_layer() && counts[index] > 0 && (layer == nullptr || weights.stored > layer->stored))
        layer = &weights;
    }
    const Bytes cold = stored * (family == traces::kRouted ? sharding.cold_experts : 0);
    const double gradient = job_.gradient_bytes();
    // Returns whether a kind of state's whole parts must be brought together to be used.
    const auto place = [&](traces::ModelState state, Bytes& on_gpu, Bytes whole) {
      Bytes& home = sharding.planes[state].offload ? memory.host : on_gpu;
      home += whole / job_.shards(state, gpus_, family);
      return sharding.planes[state].offload || job_.shards(state, gpus_, family) > 1;
    };
    const bool gathers = place(traces::kParameterState, memory.weights, stored - cold);
    const bool scatters = place(traces::kGradientState, memory.gradients, Bytes(trained * gradient));
    place(traces::kOptimizerState, memory.optimizer, Bytes(trained * optimizer_bytes(job_)));
    memory.host += cold;
    // Sparsification carries what it left out into the next step.
    if (job_.options.sync.is_sparse())
      memory.gradients += Bytes(trained * gradient / job_.shards(traces::kGradientState, gpus_, family));
    if (gathers) memory.buffers += ends;
    if (layer == nullptr) return;
    if (gathers)
      memory.buffers += reshards_after_forward(job_) ? layer->gathered * (1 + sharding.prefetch) : layers_gathered;
    if (cold > Bytes()) memory.buffers += layer->stored * sharding.cold_experts;
    // A chunk is sent as soon as it is whole, so with chunks no second layer's gradient waits.
    const Bytes whole(layer->trained_count() * gradient);
    if (scatters)
      memory.buffers += whole + (sharding.chunk(traces::kGradientState) > Bytes()
                                     ? std::min(whole, sharding.chunk(traces::kGradientState))
                                     : whole);
    // Transformer Engine keeps one stand-in gradient for each shape of weight; otherwise one real one is alive.
    if (!layer->trained.empty())
      memory.buffers +=
          Bytes(2 * (job_.framework.fused_accumulation ? layer->trained_count() : std::ranges::max(layer->trained)));
  }

  const Model& model_;
  const Job& job_;
  int gpus_;
  const PartsBySlot& parts_;
  const PartSizes& sizes_;
  const std::vector<traces::ByFamily<traces::Weights>>& weights_;
  const std::vector<Footprint>& footprints_;
  const std::vector<traces::RequestCache>& caches_;
};

// The least and the most.
std::pair<Bytes, Bytes> memory_range(const topology::Cluster& cluster) {
  std::pair range(cluster.gpu(0).memory, cluster.gpu(0).memory);
  for (const auto& [type, count] : cluster.spec().groups) {
    for (int gpu = 0; gpu < type.gpu_count(); ++gpu)
      range = {std::min(range.first, type.gpu(gpu).memory), std::max(range.second, type.gpu(gpu).memory)};
  }
  return range;
}

StageMemory within(Bytes capacity, StageMemory use, const Job& job, const cost_models::Profile& profile) {
  use.capacity = capacity;
  use.reserve = memory_reserve(profile, use.transient());
  // CUDA graphs keep a pool of their own, in which the rest of the step cannot put its temporaries.
  if (job.options.software.cuda_graphs != traces::CudaGraphs::none) use.reserve += use.buffers;
  const Bytes room = capacity - memory_reserve(profile, {});
  use.reserved = std::max(use.allocated(), std::min(reserved_with_room(profile, use), room));
  return use;
}

Memory memory_within(const Model& model, const Job& job, const cost_models::Profile& profile, int gpus, Bytes capacity,
                     const PartSizes& sizes) {
  const PartsBySlot parts = parts_by_slot(model, job);
  const StageSizer sizer(model, job, gpus, sizes, parts);
  Memory memory;
  for (int stage = 0; stage < job.stages(); ++stage)
    memory.stages.push_back(within(capacity, sizer.of(stage), job, profile));
  return memory;
}

}  // namespace

const StageMemory& Memory::fullest() const { return *std::ranges::max_element(stages, {}, &StageMemory::allocated); }

const StageMemory& Memory::tightest() const { return *std::ranges::min_element(stages, {}, &StageMemory::headroom); }

PartSizes part_sizes(const Model& model, const Job& job) {
  const traces::ShardedModel sharded(model, job);
  PartSizes sizes = {sharded.weights(), footprints(sharded)};
  for (int index = 0; index < sharded.table_size(); ++index)
    sizes.caches.push_back(request_cache(sharded.graph(Part::at(index)), job.seq_len));
  return sizes;
}

Memory estimate_memory(const Model& model, const Job& job, const cost_models::Profile& profile, int gpus,
                       Bytes capacity) {
  return memory_within(model, job, profile, gpus, capacity, part_sizes(model, job));
}

Memory estimate_memory(const Model& model, const Job& job, const cost_models::Profile& profile,
                       const topology::Cluster& cluster) {
  return estimate_memory(model, job, profile, cluster, part_sizes(model, job));
}

Memory estimate_memory(const Model& model, const Job& job, const cost_models::Profile& profile,
                       const topology::Cluster& cluster, const PartSizes& sizes) {
  const auto [least, most] = memory_range(cluster);
  Memory memory = memory_within(model, job, profile, cluster.gpu_count(), most, sizes);
  const traces::Layout layout(job, cluster.gpu_count());
  for (topology::Rank rank = 0; rank < cluster.gpu_count() && least < most; ++rank) {
    Bytes& capacity = memory.stages[layout.stage(rank)].capacity;
    capacity = std::min(capacity, cluster.gpu(rank).memory);
  }
  return memory;
}

bool fits_in_memory(const Model& model, const Job& job, const cost_models::Profile& profile,
                    const topology::Cluster& cluster, const PartSizes& sizes, const PartsBySlot& parts) {
  const auto [least, most] = memory_range(cluster);
  if (least < most) return estimate_memory(model, job, profile, cluster, sizes).fits();
  const StageSizer sizer(model, job, cluster.gpu_count(), sizes, parts);
  for (int stage = 0; stage < job.stages(); ++stage) {
    if (within(most, sizer.of(stage), job, profile).headroom() < Bytes()) return false;
  }
  return true;
}

Bytes memory_reserve(const cost_models::Profile& profile, Bytes transient) {
  return sim::gibibytes(profile.get("memory.reserve_gib")) + transient * profile.get("memory.fragmentation");
}

Bytes reserved_with_room(const cost_models::Profile& profile, const StageMemory& use) {
  return use.allocated() + use.transient() * profile.get("memory.cached_share");
}

Bytes smallest_memory(const topology::Cluster& cluster) { return memory_range(cluster).first; }

}  // namespace hopcast::planner
