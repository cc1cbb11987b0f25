#include "hopcast/sim/demand.hpp"

#include <algorithm>
#include <functional>

namespace hopcast::sim {

std::vector<Use> merged(std::vector<Use> uses) {
  if (std::ranges::adjacent_find(uses, std::greater_equal(), &Use::resource) == uses.end()) return uses;
  // Ordering equal resources by amount makes each sum independent of the order given.
  std::sort(uses.begin(), uses.end(), [](const Use& a, const Use& b) {
    return a.resource != b.resource ? a.resource < b.resource : a.per_unit < b.per_unit;
  });
  std::size_t kept = 0;
  for (const Use& use : uses) {
    if (kept > 0 && uses[kept - 1].resource == use.resource) {
      uses[kept - 1].per_unit += use.per_unit;
    } else {
      uses[kept++] = use;
    }
  }
  uses.resize(kept);
  return uses;
}

}  // namespace hopcast::sim
