#include "hopcast/traces/lowering/serving.hpp"

#include <fmt/format.h>

#include "hopcast/traces/lowering/end_of_step.hpp"
#include "hopcast/traces/lowering/linear_writer.hpp"
#include "hopcast/traces/lowering/serving_layers.hpp"

namespace hopcast::traces {

int served_micro_batch(const Job& job, int gpus) {
  constexpr int kMostPrefillTokens = 16384;
  const int requests = job.global_batch / std::max(1, job.dp(gpus)) / (job.pairs_passes() ? 2 : 1);
  int size = std::min(requests / job.pp, job.phase == Workload::prefill ? kMostPrefillTokens / job.seq_len : 1 << 16);
  while (size > 1 && requests % size != 0) --size;
  return std::max(1, size);
}

int serving_rounds(const Job& job, int gpus) { return job.micro_batches(gpus) / (job.pairs_passes() ? 2 : 1); }

Trace serving_trace(const Model& model, const Job& job, int gpus) {
  TraceBuilder builder(job, gpus);
  const ShardedModel sharded(model, job);
  const std::vector<std::vector<Part>> parts = parts_by_slot(model, job);
  const sim::Bytes boundary(kHalf * job.local_tokens() * model.hidden * model.residual_streams *
                            (job.pairs_passes() ? 2 : 1));
  // A request's next token waits for its last, so only enough rounds keep every stage busy.
  const bool is_staggered = job.pp > 1 && (job.phase == Workload::prefill || serving_rounds(job, gpus) >= job.pp);
  std::map<Part, int> blocks;
  std::vector<Program> programs;
  std::vector<int> program_of_rank(gpus);
  for (int stage = 0; stage < job.pp; ++stage) {
    BlockBuilder open("");
    if (stage > 0) open.add("receive activation", Receive{builder.pairs("activation", stage - 1, stage)});
    open.add("start of pass", Synchronize{.starts_pass = true});
    std::vector<Call> round = {{builder.add(open.take())}};
    for (const Part part : parts[stage]) {
      if (!blocks.contains(part)) blocks[part] = builder.add(serving_block(sharded, builder, part));
      if (round.back().block != blocks[part]) round.push_back({blocks[part], 0});
      ++round.back().times;
    }
    if (stage + 1 < job.pp) {
      BlockBuilder close("");
      await_exchanges(close, job);
      close.fork(kForwardStream, "send activation", Send{builder.pairs("activation", stage, stage + 1), boundary});
      round.push_back({builder.add(close.take())});
    }
    std::vector<Call>& calls = programs.emplace_back(Program{fmt::format("stage {}", stage)}).calls;
    for (int index = 0; index < serving_rounds(job, gpus); ++index)
      calls.insert(calls.end(), round.begin(), round.end());
    if (is_staggered) calls.push_back({builder.add(end_of_step())});
    for (const Rank rank : builder.layout().ranks_of(stage)) program_of_rank[rank] = stage;
  }
  Trace trace = builder.take(model);
  trace.programs = std::move(programs);
  trace.program_of_rank = std::move(program_of_rank);
  trace.graphed = job.phase == Workload::decode;
  trace.staggered = is_staggered;
  return trace;
}

}  // namespace hopcast::traces
