#include "hopcast/traces/lowering/serving_layers.hpp"

#include "hopcast/traces/lowering/graph_writer.hpp"

namespace hopcast::traces {
namespace {

constexpr Sections kUpToRouter = {Section::mixer_inputs, Section::router};
constexpr Sections kSending = {Section::pack, Section::dispatch};
constexpr Sections kExpertsAndBack = {Section::unpack, Section::combine};
constexpr Sections kSumming = {Section::sum, Section::residual};

// The shared experts run beside the dispatch.
void serve_experts(GraphWriter& out, const LayerGraph& layer) {
  out.forward(layer, kUpToRouter);
  out.overlap_exchanges(true);
  out.forward(layer, kSending);
  out.forward(layer, only(Section::shared_experts));
  out.await(kDispatch);
  out.overlap_exchanges(false);
  out.forward(layer, {Section::unpack, Section::residual});
}

// Each wave's experts run once their tokens are there, while later waves arrive and earlier ones return.
void serve_in_waves(GraphWriter& out, const LayerGraph& layer, const std::vector<WaveLoad>& loads) {
  const int waves = static_cast<int>(loads.size());
  out.forward(layer, kUpToRouter);
  out.overlap_exchanges(true);
  for (int wave = 0; wave < waves; ++wave) {
    out.set_wave({wave, waves});
    out.forward(layer, wave == 0 ? kSending : only(Section::dispatch));
  }
  out.forward(layer, only(Section::shared_experts));
  LayerGraph of_wave = layer;
  for (int wave = 0; wave < waves; ++wave) {
    set_wave(of_wave, loads[wave]);
    out.set_wave({wave, waves});
    out.await(kDispatch, waves - 1 - wave);
    out.forward(of_wave, kExpertsAndBack);
  }
  out.await(kCombine);
  out.forward(layer, kSumming);
}

// This order and the next are those of github.com/deepseek-ai/profile-data. Each begins with the last exchanges of the
// layer before still under way.
void prefill_pair(GraphWriter& out, const LayerGraph& layer) {
  out.overlap_exchanges(true, {kCombine, kCombine});
  for (const int later : {1, 0}) {
    out.await(kCombine, later);
    out.forward(layer, kSumming);
    out.forward(layer, kUpToRouter);
    out.forward(layer, kSending);
  }
  for (const int later : {1, 0}) {
    out.forward(layer, only(Section::shared_experts));
    out.await(kDispatch, later);
    out.forward(layer, kExpertsAndBack);
  }
}

// In decode the experts are too brief to hide anything, so each half of one's attention hides an exchange of the other.
void decode_pair(GraphWriter& out, const LayerGraph& layer) {
  out.overlap_exchanges(true, {kDispatch});
  for (int micro_batch = 0; micro_batch < 2; ++micro_batch) {
    out.forward(layer, only(Section::shared_experts));
    out.forward(layer, only(Section::mixer_inputs));
    out.await(kDispatch);
    out.forward(layer, kExpertsAndBack);
    out.forward(layer, {Section::mixer_outputs, Section::router});
    out.await(kCombine);
    out.forward(layer, kSumming);
    out.forward(layer, kSending);
  }
}

// A part without experts needs each micro-batch's tokens back from the expert layer before it.
void serve_each_of_pair(GraphWriter& out, const LayerGraph& part, Workload phase) {
  const Phase last = phase == Workload::decode ? kDispatch : kCombine;
  out.overlap_exchanges(false, {last, last});
  for (const int later : {1, 0}) {
    out.await(last, later);
    out.forward(part);
  }
}

}  // namespace

Block serving_block(const ShardedModel& model, TraceBuilder& trace, Part part) {
  const Job& job = model.job();
  const LayerGraph& graph = model.graph(part);
  LinearWriter block(std::string(kPartNames[static_cast<int>(part.kind)]), job, trace, PassKind::forward, false,
                     graph.rows[Rows::all]);
  GraphWriter out(block, model.batch());
  if (part.kind != PartKind::sparse_layer) {
    if (part.kind == PartKind::loss) await_exchanges(block.out(), job);
    job.pairs_passes() ? serve_each_of_pair(out, graph, job.phase) : out.forward(graph);
  } else if (job.pairs_passes()) {
    job.phase == Workload::decode ? decode_pair(out, graph) : prefill_pair(out, graph);
    return out.take_beside_exchanges();
  } else if (model.load().waves.empty()) {
    serve_experts(out, graph);
  } else {
    serve_in_waves(out, graph, model.load().waves);
  }
  return block.out().take();
}

void await_exchanges(BlockBuilder& out, const Job& job) {
  out.join(kExpertStream);
  if (combines_beside_dispatch(job)) out.join(kCombineStream);
}

}  // namespace hopcast::traces
