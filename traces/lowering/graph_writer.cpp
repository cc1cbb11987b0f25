#include "hopcast/traces/lowering/graph_writer.hpp"

#include <algorithm>
#include <utility>

#include "hopcast/traces/graph/counts.hpp"
#include "hopcast/traces/lowering/mixer_kernels.hpp"

namespace hopcast::traces {
namespace {

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

// The aggregated back end sends each buffer as soon as it is full, while the rest are still being packed.
bool sends_while_packing(const Job& job) { return job.exchange.backend == Backend::aggregated; }

// A CUDA graph needs fixed shapes. From the packing of tokens until their sum, the router decides the shapes unless the
// tokens are padded.
bool has_fixed_shapes(const Operation& operation, const Job& job) {
  return job.routing->pad_to_capacity || operation.section < Section::pack || operation.section > Section::sum;
}

}  // namespace

void GraphWriter::forward(const LayerGraph& graph, Sections sections) { walk(graph, sections, false); }

void GraphWriter::backward(const LayerGraph& graph, Sections sections) { walk(graph, sections, true); }

void GraphWriter::walk(const LayerGraph& graph, Sections sections, bool backward) {
  const int count = static_cast<int>(graph.operations.size());
  const auto nth = [&](int step) -> const Operation& { return graph.operations[backward ? count - 1 - step : step]; };
  for (int step = 0; step < count; ++step) {
    const Operation& operation = nth(step);
    if (!sections.has(operation)) continue;
    if (backward) rerun_for(graph, operation);
    const bool packs_for_exchange = operation.as<ops::Permute>() != nullptr && sections.has(nth(step + 1)) &&
                                    nth(step + 1).as<ops::Exchange>() != nullptr;
    if (packs_for_exchange && sends_while_packing(job_) && !out_.is_muted()) {
      exchange(graph, nth(++step), backward, true);
    } else {
      write(graph, operation, backward);
    }
  }
}

// The backward pass waits for all that runs again, exchanges included.
void GraphWriter::rerun_for(const LayerGraph& graph, const Operation& operation) {
  const bool overlapped = std::exchange(overlaps_, false);
  for (const int rerun : operation.reruns) write(graph, graph.operations[rerun], false);
  overlaps_ = overlapped;
}

void GraphWriter::write(const LayerGraph& graph, const Operation& operation, bool backward) {
  // A pass of weight gradients alone has only the matrices' backward work.
  if (out_.is_muted() && !(backward && operation.as<ops::Linear>() != nullptr)) return;
  if (uses_graphs_) out_.out().set_graphed(has_fixed_shapes(operation, job_));
  const MixerCall call = {graph, operation, batch_, backward};
  std::visit(Overloaded{
                 [&](const ops::Linear&) { write_linear(graph, operation, backward); },
                 [&](const ops::Elementwise& action) {
                   write_elements(graph.elements(operation.outputs), cost_of(action), backward);
                 },
                 [&](const ops::Residual& action) {
                   write_elements(graph.elements(operation.inputs[1]), cost_of(action), backward);
                 },
                 [&](const ops::Attention&) { write_attention(out_, call); },
                 [&](const ops::Index&) { write_index(out_, call); },
                 [&](const ops::Scan&) { write_scan(out_, call); },
                 [&](const ops::TopK&) { write_top_k(graph, operation, backward); },
                 [&](const ops::Permute&) {
                   const MemoryBound kernel = permute_kernel(graph, operation);
                   out_.run(kernel, kernel.kernels);
                 },
                 [&](const ops::Exchange&) { exchange(graph, operation, backward, false); },
                 [&](const ops::Collective& action) { write_collective(graph, action, backward); },
                 [&](const ops::FetchExperts& action) {
                   if (action.in_backward != backward) return;
                   const int host = out_.trace().data_group(kCommon, 1, 1, Axis::offload);
                   out_.out().add("cold experts", HostTransfer{host, HostWork::download, action.bytes});
                 },
                 [&](const ops::Lookup&) { write_lookup(graph, operation, backward); },
                 [&](const ops::Loss&) { write_loss(graph, operation, backward); },
                 [](const ops::View&) {},
             },
             operation.action);
}

void GraphWriter::write_linear(const LayerGraph& graph, const Operation& operation, bool backward) {
  const ops::Linear& action = *operation.as<ops::Linear>();
  // Experts are one grouped GEMM, in which each has the mean number of rows.
  const double matrices = is_routed(operation) ? graph.active_experts : 1;
  if (matrices == 0) return;
  const Adapters adapters = adapters_of(graph, operation);
  const bool is_served_expert = job_.framework.is_engine && is_routed(operation);
  const Linear linear = {.rows = rows_through(graph, operation) / matrices,
                         .in = graph.width(operation.inputs),
                         .out = graph.width(operation.outputs) / action.groups,
                         .precision = action.precision,
                         .matrices = matrices,
                         .in_layer = action.is_in_layer(),
                         .weight_bytes = action.stored_bytes,
                         .input_is_cast = action.input_is_cast,
                         .continues = action.is_persistent,
                         .adapters = adapters.count,
                         .adapted_out = adapters.width,
                         .is_grouped = job_.serves() ? is_served_expert : matrices > 1};
  // The collectives of experts that are split are operations of their own.
  switch (is_routed(operation) ? ops::Split::none : action.split) {
    case ops::Split::none:
      return backward ? out_.plain_backward(linear) : out_.plain_forward(linear);
    case ops::Split::column:
      return backward ? out_.column_backward(linear) : out_.column_forward(linear);
    case ops::Split::row:
      return backward ? out_.row_backward(linear) : out_.row_forward(linear);
  }
}

void GraphWriter::write_elements(double elements, const ElementCost& cost, bool backward) {
  const ElementCost::Pass& pass = backward ? cost.backward : cost.forward;
  if (pass.bytes > 0 && elements > 0) out_.elementwise(elements, pass.bytes, pass.kernels);
}

void GraphWriter::write_top_k(const LayerGraph& graph, const Operation& operation, bool backward) {
  const ops::TopK& action = *operation.as<ops::TopK>();
  write_elements(graph.elements(operation.inputs), cost_of(action), backward);
  // Only a training framework does the bookkeeping of an expert layer on the host.
  if (!job_.serves()) out_.out().route();
  if (!action.host_reads_counts || backward) return;
  const CountsUse use = job_.ep > 1 && is_deepep(job_.exchange.backend) ? CountsUse::deepep : CountsUse::nccl;
  out_.out().add("token counts", Synchronize{.counts = job_.serves() ? CountsUse::none : use});
}

void GraphWriter::write_lookup(const LayerGraph& graph, const Operation& operation, bool backward) {
  const double width = graph.width(operation.outputs);
  const double elements = graph.rows[Rows::all] * width;
  if (!backward) {
    // A training framework masks out the tokens whose rows other ranks hold.
    out_.elementwise(elements, 2 * kHalf, job_.tp > 1 && !job_.serves() ? 4 : 1);
    return out_.sum_over_ranks(width);
  }
  // The gradient of the table is dense, however few rows a micro-batch touches.
  const double table = weights_of(graph, operation);
  out_.gather_sequence(width);
  out_.elementwise(table + 2 * elements, kHalf, 3);
  out_.accumulate(table);
}

void GraphWriter::write_loss(const LayerGraph& graph, const Operation& operation, bool backward) {
  const double logits = graph.elements(operation.inputs);
  const ops::Loss& loss = *operation.as<ops::Loss>();
  if (job_.serves()) {
    // The whole vocabulary is brought together, and sampled in fp32.
    if (job_.tp > 1) out_.blocking(out_.trace().tensor_group(), CollectiveOp::all_gather, logits * job_.tp * kHalf);
    return out_.elementwise(logits * job_.tp, kHalf + 3 * sizeof(float), 3);
  }
  // The forward pass writes each copy of the logits once and reads it about twice: for the maximum, and for the sum.
  // Any copies beyond two in fp32 are gradients, which only the backward pass has.
  const double logit_bytes = loss.is_fused ? kHalf : std::min<double>(loss.logit_bytes, 2 * sizeof(float));
  const int slices = static_cast<int>(loss.slices);
  const int passes = backward ? 2 : 3;
  const int kernels = (backward ? 3 : 6) * slices;
  const sim::Bytes traffic(passes * logits * logit_bytes);
  // An eager loss in slices is a trainer's own code, whose passes are no better known than those of its layers.
  const bool is_library_kernel = loss.is_fused || slices == 1;
  out_.run(MemoryBound{.traffic = traffic, .kernels = kernels, .is_streaming = is_library_kernel}, kernels);
  if (backward) return;
  // The ranks agree on each token's maximum, its target's logit and its sum.
  for (int i = 0; i < 3 && job_.tp > 1; ++i)
    out_.blocking(out_.trace().tensor_group(), CollectiveOp::all_reduce, sizeof(float) * graph.rows[Rows::predicted]);
}

void GraphWriter::write_collective(const LayerGraph& graph, const ops::Collective& collective, bool backward) {
  const bool is_of_experts = collective.group == ops::Collective::Group::expert_tensor;
  out_.blocking(is_of_experts ? out_.trace().expert_tensor_group() : out_.trace().tensor_group(),
                backward ? collective.backward : collective.forward, graph.elements(collective.sized_as) * kHalf);
}

int GraphWriter::stream_of(Phase phase) const {
  return phase == kCombine && combines_beside_dispatch(job_) ? kCombineStream : kExpertStream;
}

void GraphWriter::exchange(const LayerGraph& graph, const Operation& operation, bool backward,
                           bool starts_with_packing) {
  const bool goes_to_experts = (operation.as<ops::Exchange>()->phase == kDispatch) != backward;
  const Phase phase = goes_to_experts ? kDispatch : kCombine;
  ExpertExchange action = exchange_of(job_, phase, graph.rows[Rows::routed], wave_);
  action.communicator = out_.trace().expert_group();
  const Operation& before = backward ? *std::next(&operation) : *std::prev(&operation);
  if (sends_while_packing(job_) && before.as<ops::Permute>() != nullptr) action.packing = permute_kernel(graph, before);
  action.starts_with_packing = starts_with_packing;

  const std::string name(kPhaseNames[phase]);
  if (!overlaps_ && !starts_with_packing) return out_.out().add(name, action);
  out_.out().fork(stream_of(phase), name, action);
  started_.push_back(phase);
  if (starts_with_packing) out_.run(action.packing, action.packing.kernels);
  if (!overlaps_) await(phase);
}

void GraphWriter::overlap_exchanges(bool overlaps, const std::vector<Phase>& under_way) {
  overlaps_ = overlaps;
  started_.insert(started_.end(), under_way.begin(), under_way.end());
}

void GraphWriter::await(Phase phase, int later) {
  int behind_it = 0;  // on its stream
  for (auto started = started_.rbegin(); started != started_.rend(); ++started) {
    if (*started == phase && later == 0) return out_.out().join(stream_of(phase), behind_it);
    if (*started == phase) --later;
    if (stream_of(*started) == stream_of(phase)) ++behind_it;
  }
}

// DeepEP's kernel cannot start on SMs that a persistent GEMM holds, so they are set aside for as long as it may run.
Block GraphWriter::take_beside_exchanges() {
  Block block = out_.out().take();
  const ExchangeSpec& spec = job_.exchange;
  for (Op& op : block.ops) {
    auto* compute = std::get_if<Compute>(&op.action);
    if (compute != nullptr && spec.backend == Backend::deepep)
      compute->spare_sms = spec.sms > 0 ? spec.sms : kUsualDeepEpSms;
  }
  return block;
}

ExpertExchange exchange_of(const Job& job, Phase phase, double tokens, Wave wave) {
  // A back end that sends every token everywhere can only be cut by tokens.
  if (is_broadcast(job.exchange.backend)) return {0, job.exchange.backend, phase, tokens / wave.count};
  return {0, job.exchange.backend, phase, tokens, wave};
}

std::vector<Kernel> kernels_of(const LayerGraph& graph, Sections sections, const Job& job, const Batch& batch) {
  TraceBuilder trace(job, job.tp * job.cp * job.pp * job.ep * job.expert_tp);
  LinearWriter out("", job, trace, PassKind::forward, false, graph.rows[Rows::all]);
  GraphWriter(out, batch).forward(graph, sections);
  std::vector<Kernel> kernels;
  for (const Op& op : out.out().take().ops) {
    if (const auto* compute = std::get_if<Compute>(&op.action))
      kernels.insert(kernels.end(), compute->kernels.begin(), compute->kernels.end());
  }
  return kernels;
}

}  // namespace hopcast::traces
