// A layer's activation memory, from when each of its tensors is made and when it is last used.
//
// For a plain transformer layer, what is kept is the figure of arXiv:2205.05198, section 4.
#pragma once

#include "hopcast/traces/graph/layer_graph.hpp"

namespace hopcast::traces {

// What an operation keeps from its forward pass for its backward one.
struct KeptTensor {
  enum class Form {
    itself,    // kept once, however many operations need it
    fp8_copy,  // the same, for the GEMMs that read it
    own        // something of the tensor's shape that only this operation has, such as a mask
  };

  TensorId tensor = 0;
  Form form = Form::itself;
  double bytes = 0;  // of an element
};
boost::container::small_vector<KeptTensor, 8> kept_by(const LayerGraph& graph, const Operation& operation);

struct TrainingMemory {
  sim::Bytes kept;     // from the forward pass to the backward one
  sim::Bytes working;  // the most that the backward pass holds beyond that
};
// Gradients of a layer's weights are left out, since what is held of them depends on how they are reduced.
TrainingMemory training_memory(const LayerGraph& graph, bool trains_ends);

// What is kept beyond that under autocast. The residual stream is then in fp32, and each matrix that reads a norm's
// output keeps a 16-bit copy of its own.
sim::Bytes autocast_memory(const LayerGraph& graph);

// The most that is alive at once in a forward pass that keeps nothing.
sim::Bytes inference_memory(const LayerGraph& graph);

}  // namespace hopcast::traces
