// The operations that move one family's parameters and gradients among its replicas, and to and from the host.
//
// With its three kinds of state cut into P, G and O shards among D replicas, where each of those divides the next:
//   before a layer runs        all-gather of its parameters over P
//   after each backward pass   reduce-scatter of its gradients over G
//   after the last             reduce-scatter of that shard over O / G, and all-reduce of what is left over D / O
//   after the update           all-gather of the parameter shard over O / P
#pragma once

#include "hopcast/traces/lowering/block_builder.hpp"
#include "hopcast/traces/lowering/trace_builder.hpp"

namespace hopcast::traces {

// Work for a side stream, and any kernels that prepare it.
struct OpList {
  std::vector<Op> ops;
  sim::Bytes coding;  // memory traffic
  int kernels = 0;

  void append(const OpList& other);
  // Returns how many operations it put on the stream.
  int start(BlockBuilder& out, int stream) const;
};

// Counts of parameters are those of one replica, before sharding.
class StateMover {
 public:
  // `moving_share` of the gradients have anything in them. Refers to the job and the trace.
  StateMover(const Job& job, TraceBuilder& trace, Family family, int gpus_per_node, double moving_share);

  int shards(ModelState state) const { return shards_[state]; }
  bool offloads(ModelState state) const { return job_.options.sharding.planes[state].offload; }

  // The four steps at the top of this file, in their order.
  OpList fetch(sim::Bytes stored);
  OpList scatter(double parameters);
  OpList finish(double parameters);
  OpList refresh(double parameters);
  // A transfer or an update on the host, in `pieces`, or if that is zero, in the chunks of `state`.
  OpList with_host(ModelState state, HostWork work, sim::Bytes each_rank, int pieces = 0);
  // Muon needs whole matrices, so each one's shards go to one rank and back.
  OpList regroup(double parameters);

 private:
  void reduce(OpList& op_list, CollectiveOp op, int size, int stride, double elements);
  void transmit(OpList& op_list, ModelState state, CollectiveOp op, int size, int stride, double bytes);

  const Job& job_;
  TraceBuilder& trace_;
  Family family_;
  int gpus_per_node_;
  double moving_share_;
  int replicas_;
  std::array<int, kModelStateNames.size()> shards_ = {};
};

// Into how many a kind of state's chunk size cuts so many bytes.
int pieces_of(const Job& job, ModelState state, sim::Bytes size);

}  // namespace hopcast::traces
