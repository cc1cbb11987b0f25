#pragma once

#include "hopcast/traces/lowering/state_mover.hpp"

namespace hopcast::traces {

// Bytes of optimizer state for each parameter. Muon keeps one moment where AdamW keeps two.
double optimizer_bytes(const Job& job);

// The optimizer's step on a stage's `trained` parameters of one family, once their gradients are summed.
void write_update(BlockBuilder& out, const Model& model, const Job& job, StateMover& mover, Family family,
                  double trained);

}  // namespace hopcast::traces
