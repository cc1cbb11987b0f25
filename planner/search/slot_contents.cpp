#include "hopcast/planner/search/slot_contents.hpp"

#include <algorithm>

#include "hopcast/traces/job/schedule.hpp"
#include "hopcast/traces/lowering/parts.hpp"

namespace hopcast::planner {
namespace {

void count_unpaired(std::vector<SlotContents>& slots, const traces::Job& job) {
  // A pipeline is full after so many rounds, and pairs every pass until it drains.
  constexpr int kRounds = 3;
  for (int stage = 0; stage < job.stages(); ++stage) {
    bool has_partner = false;
    for (const traces::Pass& pass : passes_of(job, kRounds * job.pp, stage)) {
      const bool is_backward = pass.kind == traces::PassKind::backward || pass.kind == traces::PassKind::inputs;
      if (is_backward && !has_partner) ++slots[slot_of(job, stage, pass.chunk)].unpaired;
      has_partner = pass.paired;
    }
  }
}

}  // namespace

std::vector<SlotContents> slots_of(const traces::Model& model, const traces::Job& job) {
  using LayerVariant = traces::LayerParts::Variant;
  const std::vector<LayerVariant> types = layer_parts(model).variants;
  const traces::LayerParts parts = layer_parts(model, job);
  std::vector<SlotContents> slots;
  auto next = parts.layers.begin();
  for (const int count : layer_split(model, job)) {
    SlotContents slot = {stage_of(job, static_cast<int>(slots.size())), std::vector<int>(types.size()),
                         std::vector<int>(types.size())};
    for (int layer = 0; layer < count; ++layer) {
      const LayerVariant& variant = *std::ranges::find(parts.variants, *next++, &LayerVariant::part);
      const auto type = std::ranges::find(types, variant.type, &LayerVariant::type) - types.begin();
      ++(variant.is_spared ? slot.spared : slot.layers)[type];
    }
    slots.push_back(std::move(slot));
  }
  if (job.pairs_passes() && !job.serves()) count_unpaired(slots, job);
  return slots;
}

}  // namespace hopcast::planner
