// What sets the serving engines apart, as data. data/engines.json has the values.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/cost_models/collectives/mapped_kernels.hpp"
#include "hopcast/topology/gpu.hpp"

namespace hopcast::serving {

using Engine = cost_models::ServingEngine;

// What must fit in the KV cache for a request to start: its first chunk; its prompt, with a share of the output that
// the running requests have yet to write; or its prompt and all its output, so that it is never preempted.
enum class Admission { first_chunk, expected_output, whole_output };

// What `memory_fraction` limits: weights, buffers and cache together; the weights and the cache; or the cache alone,
// as a share of what the rest leave free.
enum class MemoryBudget { everything, weights_and_cache, free };

// Whether a pipeline's micro-batches share `max_batch`, each have an equal part of it, or each have all of it.
enum class PipelineBatch { shared, divided, each };

// The limits that an engine takes on GPUs of some size.
struct DefaultLimits {
  sim::Bytes from_memory;
  std::string except;  // a generation
  int max_batch = 0;
  int max_batch_tokens = 0;
  int max_graph_batch = 0;
  int wide_graph_batch = 0;  // the same, from a TP of four
  sim::Bytes kept_out;       // of the budget, where there is no default fraction
};

struct EngineRules {
  std::string title;
  bool mixes_prefill =
      true;  // prompts join a step of decodes; otherwise they have steps of their own, which come first
  bool chunks_prefill = true;
  Admission admission = Admission::first_chunk;
  PipelineBatch pipeline_batch = PipelineBatch::shared;
  int block_tokens = 1;
  int latent_block_tokens = 1;
  MemoryBudget memory_budget = MemoryBudget::everything;
  double memory_fraction = 0;
  bool piecewise_graphs = false;       // small steps with prompts have a CUDA graph between each two attentions
  bool overlaps_in_pipeline = false;   // it goes on scheduling beside the kernels under pipeline parallelism
  bool ranks_share_budget = false;     // attention-DP ranks divide the default token budget between them
  bool exchanges_over_nvlink = false;  // where NVLink joins all the ranks, tokens go only to their experts
  bool decode_reserves_first = false;  // so that prefill sends each chunk as it ends; otherwise decode fetches them all
  bool recomputes_last_token = false;  // of a prompt that another instance prefilled
  // What it can be launched with, which a search keeps to.
  bool pipelines_prefill = false;  // under disaggregation
  bool pipelines_decode = false;   // the same, whatever the stages of prefill
  bool speculates_in_pipeline = false;
  bool has_tp_under_attention_dp = true;
  std::vector<DefaultLimits> by_memory;

  const DefaultLimits& defaults_on(const topology::Gpu& gpu) const;
};

const EngineRules& rules_of(Engine engine);

// The batch of the smallest CUDA graph that holds so many tokens. All three engines capture about the same sizes.
double padded_to_graph(double tokens);

}  // namespace hopcast::serving
