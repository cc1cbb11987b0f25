#include "hopcast/sim/dominance.hpp"

#include <algorithm>

namespace hopcast::sim {

void drop_dominated_uses(FlowList& list) {
  // A flow with very many uses would make this quadratic, so only the first few are tried.
  constexpr std::size_t kMostTried = 32;
  const std::size_t count = list.capacities.size();
  const auto share = [&](const Use& use) { return use.per_unit / list.capacities.at(use.resource); };
  std::vector<bool> seen(count);
  std::vector<std::vector<ResourceId>> dominators(count);
  for (ListedFlow& flow : list.flows) {
    flow.demand.uses = merged(std::move(flow.demand.uses));
    const std::vector<Use>& uses = flow.demand.uses;
    for (const Use& use : uses) {
      std::vector<ResourceId>& others = dominators.at(use.resource);
      if (!seen[use.resource]) {
        seen[use.resource] = true;
        for (const Use& other : uses) {
          if (&other != &use && others.size() < kMostTried) others.push_back(other.resource);
        }
      }
      std::erase_if(others, [&](ResourceId id) {
        const auto other = std::ranges::lower_bound(uses, id, {}, &Use::resource);
        return other == uses.end() || other->resource != id || share(*other) < share(use);
      });
    }
  }

  for (const CapacityChange& change : list.changes) dominators.at(change.resource).clear();

  // Of resources that dominate each other, the last stays.
  std::vector<char> dropped(count);
  for (std::size_t id = 0; id < count; ++id)
    dropped[id] = std::ranges::any_of(dominators[id], [&](ResourceId other) { return !dropped[other]; });
  for (ListedFlow& flow : list.flows)
    std::erase_if(flow.demand.uses, [&](const Use& use) { return dropped[use.resource]; });
}

}  // namespace hopcast::sim
