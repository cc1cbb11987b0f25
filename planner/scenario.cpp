#include "hopcast/planner/scenario.hpp"

#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/topology/spans_network.hpp"
#include "hopcast/traces/job/job_check.hpp"
#include "hopcast/traces/lowering/serving.hpp"

namespace hopcast::planner {
namespace {

using traces::AttentionKernel;
using traces::Precision;

void suit_to(const topology::Gpu& gpu, traces::Job& job, const input::Object& file) {
  const std::string name = input::printable(gpu.name);
  if (job.precision == Precision::fp8 && gpu.fp8_flops == 0) {
    file.fail("precision", fmt::format("{} has no fp8 tensor cores; use {}", name, gpu.has_bf16() ? "bf16" : "fp16"));
  }
  if (job.precision == Precision::fp4 && gpu.fp4_flops == 0) {
    const char* narrowest = gpu.has_bf16() ? "bf16" : "fp16";
    file.fail("precision",
              fmt::format("{} has no fp4 tensor cores; use {}", name, gpu.fp8_flops > 0 ? "fp8" : narrowest));
  }
  if (gpu.has_bf16()) return;
  if (job.precision == Precision::bf16 && file.has("precision"))
    file.fail("precision", name + " has no bf16 tensor cores; use fp16");
  if (job.precision == Precision::bf16) job.precision = Precision::fp16;
  // FlashAttention-1 needs Turing, and the later kernels Ampere.
  const AttentionKernel newest =
      gpu.generation == topology::Generation::turing ? AttentionKernel::flash1 : AttentionKernel::unfused;
  if (job.attention == AttentionKernel::unfused || job.attention == newest) return;
  if (file.has("attention"))
    file.fail("attention", fmt::format("{} cannot run {}; use {}", name, name_of(job.attention), name_of(newest)));
  job.attention = newest;
}

// Fits the defaults to the machine and the model, and refuses the choices that they cannot run.
void settle(Scenario& scenario) {
  // The key would otherwise take a dense model's state out of FSDP's hands.
  if (scenario.model.experts.count == 0) scenario.job.options.sharding.cold_experts = 0;
  const topology::Cluster& cluster = scenario.cluster;
  const input::Object& job_file = scenario.job_file;
  traces::Model& model = scenario.model;
  traces::Job& job = scenario.job;
  for (const topology::NodeGroup& group : cluster.spec().groups) {
    for (int gpu = 0; gpu < group.type.gpu_count(); ++gpu) suit_to(group.type.gpu(gpu), job, job_file);
  }
  if (model.experts.count > 0)
    check_routing(*job.routing, model.experts,
                  job_file.has("ep") ? job.ep : std::min(model.experts.count, cluster.gpu_count()), job_file);
  if (job.options.sync.by_deadline && !job.overlap_gradients)
    job_file.fail("deadline_sync", "this needs overlap_gradients");
  if (job.serves()) {
    // A phase by itself has no speculative decoding.
    model.mtp_layers = 0;
    job.framework.dropout = false;
    const int replicas = std::max(1, job.dp(cluster.gpu_count()));
    if (!job_file.has("overlap_ep") && job.global_batch / replicas / job.micro_batch % 2 == 1) job.overlap_ep = false;
    if (!job_file.has("micro_batch")) job.micro_batch = served_micro_batch(job, cluster.gpu_count());
  }
  constexpr double kMostShareOfSms = 0.9;
  if (job.exchange.sms > kMostShareOfSms * cluster.gpu(0).sms)
    job_file.fail("sms", fmt::format("compute needs some of the GPU's {} SMs; use at most {}", cluster.gpu(0).sms,
                                     static_cast<int>(kMostShareOfSms * cluster.gpu(0).sms)));
  job = with_feasible_overlap(scenario, job);
  scenario.job_as_read = job;
}

}  // namespace

Scenario make_scenario(topology::Cluster cluster, cost_models::Profile profile, traces::Model model,
                       const input::Object& job_file) {
  Scenario scenario = {std::move(cluster), std::move(profile), std::move(model), traces::read_job(job_file), job_file};
  settle(scenario);
  return scenario;
}

void hold(Scenario& scenario, std::string_view key) {
  const nlohmann::ordered_json value = to_json(scenario.job).value(key, nlohmann::ordered_json());
  if (value.is_null()) throw input::Error(std::string(key), "the job has no such key to hold");
  scenario.job_file = scenario.job_file.with(key, value.dump(), fmt::format("job.{}", key));
}

Scenario with_edits_stated(Scenario scenario) {
  if (scenario.job_as_read == scenario.job) return scenario;
  // A scenario that was put together by hand holds whatever is the default neither of a Job nor of a job file.
  const traces::Job from_empty_file =
      traces::read_job(input::Object::parse(R"({"seq_len": 1, "global_batch": 1})", ""));
  const nlohmann::ordered_json before = to_json(scenario.job_as_read.value_or(from_empty_file));
  const nlohmann::ordered_json also_before = to_json(scenario.job_as_read.value_or(traces::Job()));
  const nlohmann::ordered_json now = to_json(scenario.job);
  for (const traces::Key& key : traces::job_keys()) {
    const auto value_in = [&](const nlohmann::ordered_json& keys) {
      return keys.value(key.name, nlohmann::ordered_json());
    };
    if (value_in(now) != value_in(before) && value_in(now) != value_in(also_before))
      scenario.job_file = scenario.job_file.with(key.name, value_in(now).dump(), fmt::format("job.{}", key.name));
  }
  // One that was put together by hand is taken as it is.
  if (scenario.job_as_read) settle(scenario);
  scenario.job_as_read = scenario.job;
  return scenario;
}

Scenario remade(const Scenario& scenario, topology::Cluster cluster, const input::Object& job_file) {
  Scenario made = make_scenario(std::move(cluster), scenario.profile, scenario.model, job_file);
  made.model_file = scenario.model_file;
  // No key says what a framework does, so a change to that has to be carried over.
  const traces::Framework& before = scenario.job.framework;
  if (made.job.framework.name == before.name && made.job.framework.version == before.version && !before.name.empty())
    made.job.framework = before;
  made.job_as_read = made.job;
  return made;
}

traces::Job with_feasible_overlap(const Scenario& scenario, traces::Job job) {
  if (scenario.job_file.has("overlap_tp") || job.tp == 1) return job;
  const topology::ClusterSpec& spec = scenario.cluster.spec();
  // Groups are runs of ranks, so they straddle a boundary unless every boundary is a multiple of tp.
  const bool is_one_domain = !spans_network(scenario.cluster);
  for (const auto& [type, count] : spec.groups) {
    const bool is_inside =
        is_one_domain || (job.rank_order[0] == traces::kTensor &&
                          (spec.nvlink_domain > 0 ? spec.nvlink_domain : type.gpu_count()) % job.tp == 0);
    const bool is_bridged =
        job.tp == 2 && type.gpu_count() > 1 && type.spec().nvlink_p2p && !type.nvlink_route(0, 1).hops.empty();
    job.overlap_tp = job.overlap_tp && is_inside && (type.has_pcie_p2p() || is_bridged);
  }
  return job;
}

void check_job(const Scenario& scenario, const traces::Job& job) {
  const int gpus = scenario.cluster.gpu_count();
  if (const std::optional<traces::Rule> rule = broken_rule(scenario.model, job, gpus)) {
    const traces::Complaint complaint = explain(*rule, scenario.model, job, gpus);
    scenario.job_file.fail(complaint.key, complaint.cause);
  }
}

}  // namespace hopcast::planner
