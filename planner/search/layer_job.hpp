#pragma once

#include <unordered_map>

#include "hopcast/planner/search/memo.hpp"
#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::planner {

// The job without what no layer can tell: how the pipeline is cut and ordered, and how gradients are reduced. Jobs for
// which this is the same have the same layers. Any key that is not named here keeps them apart.
inline traces::Job job_of_layers(traces::Job job) {
  // The type of the gradients may follow from what is about to be left out.
  job.options.software.reduce_dtype =
      job.gradient_bytes() > 2 ? traces::GradientType::fp32 : traces::GradientType::bf16;
  job.pp = 1;
  job.virtual_stages = 1;
  job.schedule = traces::Schedule::one_f_one_b;
  job.layer_split.clear();
  job.zero = 0;
  job.options.sharding.group = 0;
  job.options.sync = {};
  return job;
}

// Of the keys in which a search's layers differ.
struct HashOfLayers {
  std::size_t operator()(const traces::Job& job) const {
    const int share = static_cast<int>(1000 * job.options.software.recompute_share);
    std::size_t hash = 0;
    for (const int key :
         {job.tp, job.cp, job.pp, job.ep, job.expert_tp, job.micro_batch, job.expert_waves, share,
          static_cast<int>(job.cp_mode), static_cast<int>(job.recompute), static_cast<int>(job.exchange.backend),
          job.overlap_ep ? 1 : 0, job.sequence_parallel ? 1 : 0})
      hash = 1009 * hash + key;
    return hash;
  }
};

template <class Value>
using MemoByLayers = Memo<traces::Job, Value, std::unordered_map<traces::Job, Value, HashOfLayers>>;

// All that decides which layers each stage holds, and the order of its passes.
inline auto pipeline_of(const traces::Job& job) {
  const double share = recomputes_some_layers(job) ? job.options.software.recompute_share : 1;
  return std::tuple(job.pp, job.virtual_stages, job.schedule, job.pairs_passes() && !job.serves(), share,
                    job.framework.balances_layers, job.layer_split);
}
using Pipeline = decltype(pipeline_of(traces::Job()));

}  // namespace hopcast::planner
