// Writes the operations of a sharded graph into a block, as kernels and traffic.
#pragma once

#include "hopcast/traces/graph/elementwise.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"

namespace hopcast::traces {

// From one section to another in forward order, both included. By default, all of them.
struct Sections {
  Section first = Section::mixer_inputs;
  Section last = Section::residual;

  bool has(const Operation& operation) const { return first <= operation.section && operation.section <= last; }
};
constexpr Sections only(Section section) { return {section, section}; }

// It refers to the writer and the batch, which must outlive it.
class GraphWriter {
 public:
  GraphWriter(LinearWriter& out, const Batch& batch) : out_(out), job_(out.job()), batch_(batch) {}

  void forward(const LayerGraph& graph, Sections sections = {});
  // In reverse, with what is recomputed on the way. It dispatches and combines gradients, as forward() does tokens.
  void backward(const LayerGraph& graph, Sections sections = {});
  void write(const LayerGraph& graph, const Operation& operation, bool backward);

  // From here on, CUDA graphs replay what they can of a layer, if the job has them for its layers.
  void use_cuda_graphs() { uses_graphs_ = job_.options.software.cuda_graphs == CudaGraphs::partial; }
  // From here on, exchanges run beside compute until they are awaited. `under_way` are those of the block before.
  void overlap_exchanges(bool overlaps, const std::vector<Phase>& under_way = {});
  // The exchanges that follow carry only this wave.
  void set_wave(Wave wave) { wave_ = wave; }
  // Waits for the last exchange of a phase, or the last but `later`.
  void await(Phase phase, int later = 0);
  // The block, if its exchanges run beside all of its compute.
  Block take_beside_exchanges();

 private:
  void walk(const LayerGraph& graph, Sections sections, bool backward);
  void rerun_for(const LayerGraph& graph, const Operation& operation);
  void write_linear(const LayerGraph& graph, const Operation& operation, bool backward);
  void write_elements(double elements, const ElementCost& cost, bool backward);
  void write_top_k(const LayerGraph& graph, const Operation& operation, bool backward);
  void write_lookup(const LayerGraph& graph, const Operation& operation, bool backward);
  void write_loss(const LayerGraph& graph, const Operation& operation, bool backward);
  void write_collective(const LayerGraph& graph, const ops::Collective& collective, bool backward);
  void exchange(const LayerGraph& graph, const Operation& operation, bool backward, bool starts_with_packing);
  int stream_of(Phase phase) const;

  LinearWriter& out_;
  const Job& job_;
  const Batch& batch_;
  bool overlaps_ = false;
  bool uses_graphs_ = false;
  Wave wave_;
  std::vector<Phase> started_;
};

// One phase of one wave, in communicator zero. `tokens` are all those that a rank routes.
ExpertExchange exchange_of(const Job& job, Phase phase, double tokens, Wave wave);

// The kernels of some sections' forward pass.
std::vector<Kernel> kernels_of(const LayerGraph& graph, Sections sections, const Job& job, const Batch& batch);

}  // namespace hopcast::traces
