// The graph of each part of a model, as one rank of a job runs it for one micro-batch.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"
#include "hopcast/traces/lowering/parts.hpp"

namespace hopcast::traces {

// A micro-batch of the job's own, in which all sequences are alike.
Batch batch_of(const Job& job);

// Builds a layer's graph, and takes it through every pass.
LayerGraph sharded_layer(const Model& model, LayerType type, const Job& job, const Batch& batch,
                         const ExpertLoad& load);

// Of a part that is trained in full. A tensor of weights is a matrix with the biases and norms that come before it.
// With `splits_matrices`, those that the graph has fused count apart.
ByFamily<Weights> trained_weights(const LayerGraph& graph, bool splits_matrices = false);

// Gives the graph of an expert layer the rows of one wave, on one rank.
void set_wave(LayerGraph& graph, const WaveLoad& load);

// Leaves only the matrices that follow the core of the layer's mixer.
void keep_output_projections(LayerGraph& graph);

// Refers to the model and the job.
class ShardedModel {
 public:
  ShardedModel(const Model& model, const Job& job) : ShardedModel(model, job, batch_of(job)) {}
  ShardedModel(const Model& model, const Job& job, Batch batch);

  const Model& model() const { return model_; }
  const Job& job() const { return job_; }
  const Batch& batch() const { return batch_; }
  const ExpertLoad& load() const { return load_; }
  // A part that the model does not have has no operations.
  const LayerGraph& graph(Part part) const { return graphs_[part.index() / 2]; }
  // Of a table by Part::index().
  int table_size() const { return 2 * static_cast<int>(graphs_.size()); }

  std::vector<ByFamily<Weights>> weights() const;

 private:
  void keep(Part part, LayerGraph graph);

  const Model& model_;
  const Job& job_;
  Batch batch_;
  ExpertLoad load_;
  std::vector<LayerGraph> graphs_;  // a part has the same one whether or not it is frozen
};

}  // namespace hopcast::traces
