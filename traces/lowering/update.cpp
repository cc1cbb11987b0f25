#include "hopcast/traces/lowering/update.hpp"

#include <algorithm>

#include "hopcast/traces/job/software_in_use.hpp"

namespace hopcast::traces {
namespace {

using sim::Bytes;

void run_now(BlockBuilder& out, const OpList& op_list) {
  for (const Op& op : op_list.ops) out.add(op.name, op.action);
}

// Five Newton-Schulz iterations on each m x n matrix (arXiv:2502.16982), taken as the shape of the MLP's.
void orthogonalise(BlockBuilder& out, const Model& model, Family family, double parameters) {
  const double width = family == kRouted || model.ffn_hidden == 0 ? model.experts.ffn_hidden : model.ffn_hidden;
  const double m = std::min<double>(model.hidden, width);
  const double n = std::max<double>(model.hidden, width);
  const double matrices = std::max(1.0, parameters / (m * n));
  for (int iteration = 0; iteration < 5; ++iteration) {
    for (const Gemm& gemm : {Gemm{m, m, n}, Gemm{m, m, m}, Gemm{m, n, m}})
      out.run(Gemm{gemm.m, gemm.n, gemm.k, Precision::bf16, matrices});
  }
}

// Chunk by chunk, gradients go to the host, the CPU updates, and the new weights come back.
void update_on_host(BlockBuilder& out, const Job& job, StateMover& mover, double owned, bool has_gradients) {
  const double gradient = job.gradient_bytes();
  const int pieces = pieces_of(job, kOptimizerState, Bytes(owned * optimizer_bytes(job)));
  const auto step = [&](HostWork work, double bytes) {
    return mover.with_host(kOptimizerState, work, Bytes(owned * bytes / pieces), 1);
  };
  // The gradient is widened, read for its norm, scaled, and read by Adam. The new weights are read again to be cast.
  constexpr double kWide = sizeof(float);
  const double cpu_traffic = gradient + 5 * kWide + 2 * optimizer_bytes(job) + kWide + 2;
  const std::array op_lists = {
      step(HostWork::upload, has_gradients ? 0 : gradient), step(HostWork::update, cpu_traffic),
      step(HostWork::download,
           mover.offloads(kParameterState) && mover.shards(kParameterState) == mover.shards(kOptimizerState) ? 0 : 2)};
  const std::array<int, 3> streams = {kGradientStream, kBackwardGatherStream, kForwardGatherStream};
  for (int piece = 0; piece < pieces; ++piece) {
    for (std::size_t stage = 0; stage < op_lists.size(); ++stage) {
      if (stage > 0) out.order(streams[stage], streams[stage - 1]);
      op_lists[stage].start(out, streams[stage]);
    }
  }
  out.join(streams.back());
}

}  // namespace

double optimizer_bytes(const Job& job) { return optimizer_formats(job).total(); }

void write_update(BlockBuilder& out, const Model& model, const Job& job, StateMover& mover, Family family,
                  double trained) {
  if (trained == 0) return;
  const double owned = trained / mover.shards(kOptimizerState);
  const double gradient = job.gradient_bytes();
  const bool gradients_on_host = mover.offloads(kGradientState) && mover.finish(trained).ops.empty();
  if (job.options.optimizer == Optimizer::muon) {
    run_now(out, mover.regroup(trained));
    orthogonalise(out, model, family, owned);
    run_now(out, mover.regroup(trained));
  }
  if (mover.offloads(kOptimizerState)) {
    update_on_host(out, job, mover, owned, gradients_on_host);
  } else {
    if (gradients_on_host) run_now(out, mover.with_host(kGradientState, HostWork::download, Bytes(owned * gradient)));
    // Gradients are read for their norm, scaled, and read by Adam; the state is read and written; weights are cast.
    out.run(MemoryBound{Bytes(owned * (4 * gradient + 2 * optimizer_bytes(job) + 4 + 2)), 3}, 3);
  }
  // Gradients are cleared, and narrow weights cast again.
  out.run(MemoryBound{Bytes(trained * gradient / mover.shards(kGradientState) +
                            (is_narrow(job.precision) ? 4 * trained / mover.shards(kParameterState) : 0)),
                      2},
          2);
}

}  // namespace hopcast::traces
