#include "hopcast/planner/predict.hpp"

#include <fmt/core.h>

#include "hopcast/traces/generator.hpp"

namespace hopcast::planner {

void check_size(const traces::Model& model, const traces::Job& job, int gpus) {
  // A floor: each pass has an operation for every layer, and at least one to open it.
  const double operations =
      2.0 * job.micro_batches(gpus) * (model.layers * (job.tp > 1 ? 4 : 1) + job.pp * job.virtual_stages);
  if (operations <= kMostOperations) return;
  throw TooLarge("global_batch",
                 fmt::format("{} micro-batches of {} layers are over the limit of {:.0f} operations in a step; "
                             "use a smaller global_batch or a larger micro_batch",
                             job.micro_batches(gpus), model.layers, kMostOperations));
}

Prediction predict(const Scenario& scenario, const cost_models::Nccl& nccl, const traces::Job& job, Fidelity fidelity) {
  const topology::Cluster& cluster = scenario.cluster;
  check_job(scenario, job);
  check_size(scenario.model, job, cluster.gpu_count());
  Prediction prediction = {job, replay(generate_trace(scenario.model, job, cluster.gpu_count()), nccl, fidelity),
                           estimate_memory(scenario.model, job, scenario.profile, cluster)};
  double peak = 0;
  for (const auto& [type, count] : cluster.spec().groups) {
    for (int gpu = 0; gpu < type.gpu_count(); ++gpu) peak += count * type.gpu(gpu).fp16_flops;
  }
  prediction.tokens_per_s = static_cast<double>(job.global_batch) * job.seq_len / prediction.step.time.seconds();
  prediction.mfu = prediction.tokens_per_s * training_flops_per_token(scenario.model, job.seq_len) / peak;
  return prediction;
}

}  // namespace hopcast::planner
