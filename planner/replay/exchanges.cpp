#include "hopcast/planner/replay/exchanges.hpp"

namespace hopcast::planner {

Exchanges exchanges_of(const traces::Trace& trace, const traces::Program& program) {
  std::vector<bool> called(trace.blocks.size());
  for (const traces::Call& call : program.calls) called[call.block] = true;
  Exchanges exchanges;
  for (std::size_t block = 0; block < called.size(); ++block) {
    if (!called[block]) continue;
    for (const traces::Op& op : trace.blocks[block].ops) {
      if (const auto use = use_of(op)) exchanges[use->communicator].insert(use->exchange);
    }
  }
  return exchanges;
}

}  // namespace hopcast::planner
