#include "hopcast/tools/compat/sublayers.hpp"

#include <algorithm>

#include "hopcast/traces/lowering/graph_writer.hpp"
#include "hopcast/traces/lowering/layers.hpp"

namespace hopcast::traces {

struct Sublayers::Graphs {
  Batch batch;
  LayerGraph layer;

  void forward(LinearWriter& out, Sections sections) const { GraphWriter(out, batch).forward(layer, sections); }
  void backward(LinearWriter& out, Sections sections) const { GraphWriter(out, batch).backward(layer, sections); }

  // The first operation that is such an action.
  template <class Action>
  void write_first(LinearWriter& out, bool is_backward) const {
    const auto is_one = [](const Operation& each) { return each.as<Action>() != nullptr; };
    GraphWriter(out, batch).write(layer, *std::ranges::find_if(layer.operations, is_one), is_backward);
  }

  // `width` is that of a rank's part.
  static Graphs of_mlp(Model model, const Job& job, double width) {
    model.ffn_hidden = static_cast<int>(width * job.tp);
    return {batch_of(job), sharded_layer(model, {Mixer::none, FeedForward::dense}, job, batch_of(job), {})};
  }
};

Sublayers::Sublayers(std::string name, const PartContext& context, PassKind kind, bool frozen)
    : LinearWriter(std::move(name), context.job, context.trace, kind, frozen), model_(context.model) {
  const Batch batch = batch_of(job());
  const LayerType type = layer_parts(model_).commonest().type;
  graphs_ = std::make_shared<Graphs>(batch, sharded_layer(model_, type, job(), batch, context.load));
}

void Sublayers::norm(bool backward) { graphs_->write_first<ops::Elementwise>(*this, backward); }

void Sublayers::residual(bool backward) { graphs_->write_first<ops::Residual>(*this, backward); }

void Sublayers::attention_forward() { graphs_->forward(*this, {Section::mixer_inputs, Section::mixer_outputs}); }

void Sublayers::attention_inputs() { graphs_->forward(*this, only(Section::mixer_inputs)); }

void Sublayers::attention_outputs() { graphs_->forward(*this, only(Section::mixer_outputs)); }

void Sublayers::attention_backward() { graphs_->backward(*this, {Section::mixer_inputs, Section::mixer_outputs}); }

void Sublayers::mlp_forward(double width) { Graphs::of_mlp(model_, job(), width).forward(*this, only(Section::mlp)); }

void Sublayers::mlp_backward(double width) { Graphs::of_mlp(model_, job(), width).backward(*this, only(Section::mlp)); }

void Sublayers::route_forward() { graphs_->forward(*this, {Section::norm, Section::pack}); }

void Sublayers::gate_forward() {
  graphs_->forward(*this, {Section::norm, Section::router});
  graphs_->forward(*this, only(Section::pack));
}

void Sublayers::shared_forward() { graphs_->forward(*this, only(Section::shared_experts)); }

void Sublayers::experts_forward(double share) {
  Graphs part = *graphs_;
  const RowCounts& rows = part.layer.rows;
  set_wave(part.layer, {rows[Rows::received] * share,
                        {rows[Rows::expert] * share, std::max(1.0, part.layer.active_experts * share)}});
  part.forward(*this, {Section::unpack, Section::gather});
}

void Sublayers::sum() { graphs_->forward(*this, {Section::sum, Section::residual}); }

void Sublayers::experts_backward() { graphs_->backward(*this, {Section::unpack, Section::gather}); }

void Sublayers::route_backward() { graphs_->backward(*this, {Section::norm, Section::pack}); }

void Sublayers::exchange(Phase phase, bool beside_compute) {
  if (job().ep == 1 || is_muted()) return;
  ExpertExchange action = exchange_of(job(), phase, job().routed_tokens(), {});
  action.communicator = trace().expert_group();
  const std::string name(kPhaseNames[phase]);
  beside_compute ? out().fork(kExpertStream, name, action) : out().add(name, action);
}

Block Sublayers::take_beside_exchanges() { return GraphWriter(*this, graphs_->batch).take_beside_exchanges(); }

Block part_block(const PartContext& context, Part part, PassKind kind) {
  return part_block(ShardedModel(context.model, context.job), context.trace, part, kind);
}

Block paired_layer_block(const PartContext& context) {
  const Part layer = layer_parts(context.model).commonest().part;
  return paired_layer_block(ShardedModel(context.model, context.job), context.trace, layer, layer);
}

DataPlane::DataPlane(const PartContext& context, std::vector<std::vector<Part>> chunks, int gpus_per_node,
                     double deferred)
    : DataParallelWriter(ShardedModel(context.model, context.job), context.trace, std::move(chunks), gpus_per_node,
                         deferred) {}

}  // namespace hopcast::traces
