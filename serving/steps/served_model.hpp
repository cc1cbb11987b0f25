// A model's layer graphs as one GPU of an instance runs them, with its weights in the formats that they are served in.
#pragma once

#include <optional>
#include <vector>

#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/topology/gpu.hpp"
#include "hopcast/traces/lowering/sharded_model.hpp"

namespace hopcast::serving {

// How a matrix is stored, and what it is multiplied in.
struct MatrixFormat {
  double bytes = 2;  // of a weight, with its share of the scales
  traces::Precision precision = traces::Precision::bf16;
};

// A format that the GPU has no tensor cores for is unpacked to 16 bits.
MatrixFormat matrix_format(Format format, const topology::Gpu& gpu);

// The format that a module is served in: the deployment's, or else the nearest to how the model stores it.
Format format_of(const traces::Model& model, const Deployment& deployment, traces::ops::Module module);

// The fp8 checkpoints of large mixtures of experts are scaled by the block, and those of most dense models by the
// tensor.
bool has_block_scales(const traces::Model& model, const Deployment& deployment);

// The layers of one type.
struct LayerKind {
  traces::LayerType type;
  int count = 0;

  bool has_experts() const { return type.feed_forward == traces::FeedForward::experts; }
};

// The layers from `first` up to `end`, by type.
std::vector<LayerKind> layer_kinds(const traces::Model& model, int first, int end);

// The first layer of a pipeline stage. The engines give the spare layers to the stages before the last.
int first_layer_of(int stage, int stages, int layers);

// Refers to the model.
class ServedModel {
 public:
  // `exchange` is the back end that takes tokens only to their experts' ranks, if there is one.
  ServedModel(const traces::Model& model, const Deployment& deployment, const Layout& layout, const topology::Gpu& gpu,
              std::optional<traces::Backend> exchange);

  const traces::Model& model() const { return model_; }
  const traces::Job& job() const { return job_; }
  const std::vector<LayerKind>& kinds() const { return kinds_; }
  const MatrixFormat& format(traces::ops::Module module) const { return formats_[static_cast<int>(module)]; }

  traces::LayerGraph layer(traces::LayerType type, const traces::Batch& batch, const traces::ExpertLoad& load) const;
  traces::LayerGraph embedding(const traces::Batch& batch) const;
  traces::LayerGraph logits(const traces::Batch& batch) const;

 private:
  traces::LayerGraph end_of_model(traces::LayerGraph graph, const traces::Batch& batch) const;
  void set_formats(traces::LayerGraph& graph) const;

  const traces::Model& model_;
  traces::Job job_;
  std::vector<LayerKind> kinds_;
  std::vector<MatrixFormat> formats_;  // by module
};

}  // namespace hopcast::serving
