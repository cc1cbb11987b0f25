// A trace in the making. Each communicator is made when it is first asked for.
#pragma once

#include <functional>
#include <map>

#include "hopcast/traces/job/layout.hpp"

namespace hopcast::traces {

// Those that follow the compute stream. Tensor- and context-parallel traffic share one.
enum Stream {
  kTensorStream = kComputeStream + 1,
  kExpertStream,
  kForwardGatherStream,
  kBackwardGatherStream,
  kGradientStream,
  kForwardStream,
  kBackwardStream,
  kInputStream,
  kCombineStream,  // only where combines_beside_dispatch(), or to keep the next two in their places
  kOffloadStream,  // only where activations are offloaded
  kReloadStream
};

// Whether one wave's or micro-batch's combine may run while another's dispatch does. Otherwise they take turns.
bool combines_beside_dispatch(const Job& job);

class TraceBuilder {
 public:
  // Refers to the job.
  TraceBuilder(const Job& job, int gpus);

  const Layout& layout() const { return layout_; }
  int gpus() const { return gpus_; }
  int add(Block block);
  const Block& block(int index) const { return trace_.blocks[index]; }
  // Without its programs.
  Trace take(const Model& model);

  int tensor_group();
  int context_group();
  int expert_group();
  int expert_tensor_group();
  // See Layout::data_groups. Groups of one are for a rank's dealings with its host.
  int data_group(Family family, int size, int stride, Axis axis = Axis::dp);
  int pairs(const std::string& cargo, int from_stage, int to_stage);
  // How many members of such a data group are in the first node, if that divides it; else 1.
  int in_first_node(Family family, int size, int stride, int gpus_per_node);

 private:
  int communicator(std::string name, Axis axis, int size, const std::function<std::vector<Rank>()>& members);

  const Job& job_;
  int gpus_;
  Layout layout_;
  Trace trace_;
  std::map<std::string, int> communicators_;
  std::map<std::tuple<Family, int, int, Axis>, int> data_groups_;  // asked for by every bucket
};

}  // namespace hopcast::traces
