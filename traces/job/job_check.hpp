// Whether a job's keys suit each other, the model and the number of GPUs.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

// In the order in which they are checked.
enum class Rule {
  tp_divides_model,
  tp_divides_gpus,
  cp_divides_gpus,
  cp_divides_heads,
  pp_divides_gpus,
  pp_has_layers,
  experts_divide_model,
  experts_divide_stage,
  tp_divides_sequence,
  dp_divides_batch,
  micro_batch_divides_batch,
  chunks_need_interleaving,
  chunks_need_pipeline,
  dualpipe_needs_halves,
  chunks_have_layers,
  split_fits_slots,
  frozen_layers_exist,
  shards_divide_replicas,
  pp_divides_micro_batches,
  pairs_have_micro_batches,
  v_has_micro_batches,
};

std::optional<Rule> broken_rule(const Model& model, const Job& job, int gpus);

struct Complaint {
  std::string_view key;
  std::string cause;  // with the nearest valid values
};

Complaint explain(Rule rule, const Model& model, const Job& job, int gpus);

}  // namespace hopcast::traces
