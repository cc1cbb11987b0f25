// What release 0.1 told of a served layer. Of a model whose layers differ, it describes those with full attention.
#pragma once

#include "hopcast/tools/compat/deprecated.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

// The bytes of one weight of a layer, and what a rank caches of one token in one layer.
HOPCAST_DEPRECATED("use weights_by_part") double served_bytes(const Model& model, const Job& job, Family family);
HOPCAST_DEPRECATED("use estimate_memory") sim::Bytes kv_bytes(const Model& model, const Job& job);

}  // namespace hopcast::traces
