// What each slot of a pipeline holds, and what that weighs on one rank.
#pragma once

#include <compare>

#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

// `prediction` is what multi-token prediction adds to its layer: a projection, and another loss.
enum class PartKind { embedding, dense_layer, sparse_layer, prediction, loss };
inline constexpr std::array<std::string_view, 5> kPartNames = {"embedding", "layer", "expert layer", "prediction head",
                                                               "loss"};

struct Part {
  PartKind kind = PartKind::dense_layer;
  bool frozen = false;  // nothing up to here is trained, so it has no backward pass

  auto operator<=>(const Part&) const = default;
  bool is_layer() const { return kind == PartKind::dense_layer || kind == PartKind::sparse_layer; }
  // For tables of every part.
  static constexpr int kCount = 2 * kPartNames.size();
  int index() const { return 2 * static_cast<int>(kind) + (frozen ? 1 : 0); }
  static Part at(int index) { return {static_cast<PartKind>(index / 2), index % 2 == 1}; }
};

// By slot; prediction layers count as the last layers. Unless the job gives a split, spare layers are dealt out
// backwards from the last slot but one: the last has the loss to compute, and the first hold activations longest.
std::vector<int> layer_split(const Model& model, const Job& job);

// By slot, in forward order.
std::vector<std::vector<Part>> parts_by_slot(const Model& model, const Job& job);

// Before any sharding over replicas.
struct Weights {
  std::vector<double> trained;  // parameters, tensor by tensor in forward order
  sim::Bytes stored;            // with those that are not

  double trained_count() const { return std::reduce(trained.begin(), trained.end()); }
};

// By Part::index(). Tied embeddings are held once if one stage has both ends, and otherwise at each end.
std::vector<ByFamily<Weights>> weights_by_part(const Model& model, const Job& job);

// In serving: the bytes of one weight of a layer, and what a rank caches of one token in one layer.
double served_bytes(const Model& model, const Job& job, Family family);
sim::Bytes kv_bytes(const Model& model, const Job& job);

// The experts of the busiest rank, which every rank waits for. Counts are for one micro-batch.
struct ExpertLoad {
  double held = 0;            // on the fullest rank
  double rows = 0;            // (token, expert) pairs, with those gathered over expert_tp
  double active = 0;          // experts that get any
  double active_in_step = 1;  // the share of all experts that get a token in a whole step
  double cold_fetched = 0;    // experts kept on the host that get one, on the mean rank
};

ExpertLoad expert_load(const Model& model, const Job& job);

}  // namespace hopcast::traces
