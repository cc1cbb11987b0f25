#include "hopcast/traces/job/schedule.hpp"

#include <algorithm>
#include <deque>

namespace hopcast::traces {
namespace {

// Forward passes before the first backward one, less one. A pair needs both its inputs when it starts and gives
// both outputs when it ends, so each stage must be two micro-batches ahead of the next.
int warm_up(const Job& job, int total, int stage) {
  const int later_stages = job.pp - stage - 1;
  if (job.schedule == Schedule::gpipe) return total;
  if (job.virtual_stages == 1 && !job.pairs_passes()) return std::min(total, later_stages);
  return std::min(total, 2 * later_stages + (job.virtual_stages - 1) * job.pp + (job.pairs_passes() ? 1 : 0));
}

// megatron/core/pipeline_parallel/schedules.py
std::vector<Pass> megatron_order(const Job& job, int micro_batches, int stage) {
  const int chunks = job.virtual_stages;
  const int total = micro_batches * chunks;
  // Micro-batches go through each chunk in groups of pp, and backward passes take the chunks in reverse.
  const auto nth = [&](int index, PassKind kind, bool paired) {
    const int chunk = index / job.pp % chunks;
    return Pass{index / (job.pp * chunks) * job.pp + index % job.pp,
                kind == PassKind::forward ? chunk : chunks - 1 - chunk, kind, paired};
  };
  const int lead = warm_up(job, total, stage);
  std::vector<Pass> passes;
  passes.reserve(2 * static_cast<std::size_t>(total));
  for (int index = 0; index < total + lead; ++index) {
    if (index < total) passes.push_back(nth(index, PassKind::forward, job.pairs_passes() && index >= lead));
    if (index >= lead) passes.push_back(nth(index - lead, PassKind::backward, false));
  }
  return passes;
}

// ZB-H1 and ZB-H2 of arXiv:2401.10241. A later stage has less in flight, and spends that memory on putting off its
// weight gradients, which then fill the end of the step.
std::vector<Pass> zero_bubble_order(const Job& job, int micro_batches, int stage, int depth) {
  const int lead = std::min(micro_batches, depth * (job.pp - stage - 1));
  const int delay = depth * stage;
  std::vector<Pass> passes;
  passes.reserve(3 * static_cast<std::size_t>(micro_batches));
  for (int index = 0; index < micro_batches + lead + delay; ++index) {
    const auto add = [&](int micro_batch, PassKind kind) {
      if (micro_batch >= 0 && micro_batch < micro_batches) passes.push_back({micro_batch, 0, kind});
    };
    add(index, PassKind::forward);
    add(index - lead, PassKind::inputs);
    add(index - lead - delay, PassKind::weights);
  }
  return passes;
}

// The eight phases of github.com/deepseek-ai/DualPipe. Chunk 0 is on the way down the V, and chunk 1 on the way up.
std::vector<Pass> v_shaped_order(const Job& job, int micro_batches, int stage) {
  std::vector<Pass> passes;
  // Each of the two chunks has up to three passes for a micro-batch.
  passes.reserve(6 * static_cast<std::size_t>(micro_batches));
  std::array<int, 2> forwards = {};
  std::array<int, 2> backwards = {};
  std::deque<Pass> put_off;
  const auto forward = [&](int chunk, bool paired = false) {
    passes.push_back({forwards[chunk]++, chunk, PassKind::forward, paired});
  };
  const auto backward = [&](int chunk, bool split = false) {
    if (split) put_off.push_back({backwards[chunk], chunk, PassKind::weights});
    passes.push_back({backwards[chunk]++, chunk, split ? PassKind::inputs : PassKind::backward});
  };
  const auto weights = [&] {
    passes.push_back(put_off.front());
    put_off.pop_front();
  };
  const auto pair = [&](int chunk, bool together = true) {
    forward(chunk, together);
    backward(1 - chunk);
  };
  const int below = job.stages() - stage - 1;
  for (int i = 0; i < 2 * below; ++i) forward(0);
  for (int i = 0; i < 2 * (stage + 1); ++i) forward(i % 2);
  for (int i = 0; i < below; ++i) {
    backward(1, true);
    weights();
    forward(1);
  }
  for (int i = 0; i < micro_batches - 2 * job.stages() + stage + 1; ++i) {
    pair(0, i > 0 || below > 0);
    pair(1);
  }
  for (int i = 0; i < below; ++i) {
    backward(1);
    pair(1);
  }
  for (int i = 0; i < 2 * (stage + 1); ++i) backward(1 - i % 2, i > stage);
  for (int i = 0; i < below; ++i) {
    weights();
    backward(0, true);
  }
  while (!put_off.empty()) weights();
  return passes;
}

}  // namespace

int slot_of(const Job& job, int stage, int chunk) {
  return job.is_v_shaped() && chunk == 1 ? job.slots() - 1 - stage : chunk * job.stages() + stage;
}

int stage_of(const Job& job, int slot) {
  return job.is_v_shaped() ? std::min(slot, job.slots() - 1 - slot) : slot % job.stages();
}

std::vector<Pass> passes_of(const Job& job, int micro_batches, int stage) {
  switch (job.schedule) {
    case Schedule::gpipe:
    case Schedule::one_f_one_b:
    case Schedule::interleaved:
      break;
    case Schedule::zb1p:
      return zero_bubble_order(job, micro_batches, stage, 1);
    case Schedule::zb2p:
      return zero_bubble_order(job, micro_batches, stage, 2);
    case Schedule::dualpipe:
    case Schedule::dualpipev:
      return v_shaped_order(job, micro_batches, stage);
  }
  return megatron_order(job, micro_batches, stage);
}

}  // namespace hopcast::traces
