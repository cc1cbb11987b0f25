#include "hopcast/validate/calibration/observations.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/core.h>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/planner/predict.hpp"
#include "hopcast/planner/search/bound.hpp"
#include "hopcast/topology/spans_network.hpp"

namespace hopcast::validate {
namespace {

using cost_models::Profile;

bool begins_with_any(const cost_models::Constant& constant, const input::Names& prefixes) {
  return std::ranges::any_of(prefixes, [&](std::string_view prefix) { return constant.name.starts_with(prefix); });
}

// Those that no traffic within a node depends on.
bool is_of_network(const cost_models::Constant& constant) {
  return begins_with_any(constant, {"network.", "nccl.own_network_", "nccl.network_", "nccl.proxy_us", "nccl.flush_us",
                                    "nccl.eager_bytes", "nccl.verbs_", "nccl.plugin_", "nccl.remote_peer_us",
                                    "nccl.nvls_tree_share", "pcie.gpu_reply_bytes", "pcie.gen5_gpu_reply_bytes"});
}

// NCCL may send through the NICs within a node too, so the network's are among these.
bool is_of_collectives(const cost_models::Constant& constant) {
  return begins_with_any(
      constant, {"nccl.", "rccl.", "network.", "nvlink.", "xgmi.", "c2c.", "pcie.", "host.memory_share", "host.socket_",
                 "host.kernel_socket_share", "host.turnaround", "host.nic_turnaround"});
}

// Without tensor cores for its type, a GEMM says nothing of them.
void require_tensor_cores(const traces::Kernel& kernel, const topology::Gpu& gpu) {
  const auto* gemm = std::get_if<traces::Gemm>(&kernel);
  if (gemm != nullptr && gemm->precision == traces::Precision::bf16 && !gpu.has_bf16())
    throw input::Error(gpu.name, "it has no bf16 tensor cores");
}

}  // namespace

std::vector<double> predict_all(const std::vector<Measurement>& series, const topology::Cluster& cluster,
                                const Profile& profile) {
  const cost_models::Platform platform(cluster, profile);
  std::optional<cost_models::CollectiveBenchmark> benchmark;
  std::vector<double> times;
  for (const Measurement& measurement : series) {
    if (const auto* copy = std::get_if<TimedCopy>(&measurement.what)) {
      cost_models::CopyRequest request = copy->request;
      request.queued = copy->queued;
      times.push_back(simulate_copy(platform.machine(), request).time.microseconds());
    } else if (const auto* collective = std::get_if<TimedCollective>(&measurement.what)) {
      if (!benchmark) benchmark.emplace(platform, collective->op);
      times.push_back(benchmark->run(collective->size, collective->options).time.microseconds());
    } else {
      const auto& kernel = std::get<traces::Kernel>(measurement.what);
      require_tensor_cores(kernel, cluster.gpu(0));
      times.push_back(cost_models::KernelModel(cluster.gpu(0), profile).time(kernel).microseconds());
    }
  }
  return times;
}

Observation as_sweep(Observation observation, traces::CollectiveOp op, const topology::Cluster& cluster) {
  observation.operation = name_of(op);
  observation.may_depend_on = spans_network(cluster) ? is_of_network : is_of_collectives;
  return observation;
}

std::vector<Observation> observations_of(const Recording& recording, const topology::Cluster& cluster,
                                         const Profile& profile, const std::string& path,
                                         std::vector<std::string>& warnings) {
  const auto machine = std::make_shared<topology::Cluster>(cluster);
  const std::string product = product_of(recording);
  const auto is_foreign = [&](cost_models::CopyEnd end) {
    return end && *end < std::ssize(recording.gpu_names) && recording.gpu_names[*end] != product;
  };
  std::map<std::string, std::vector<Measurement>> by_series;
  for (const Measurement& measurement : recording.measurements) {
    const auto* copy = std::get_if<TimedCopy>(&measurement.what);
    const int needed =
        copy != nullptr ? std::max(copy->request.from, copy->request.to).value_or(0) + 1 : recording.gpus;
    if (needed > cluster.gpu_count())
      throw input::Error(
          path, fmt::format("it was measured on {} GPUs, but the cluster has {}", recording.gpus, cluster.gpu_count()));
    if (copy == nullptr || !(is_foreign(copy->request.from) || is_foreign(copy->request.to)))
      by_series[measurement.series].push_back(measurement);
  }
  if (std::ranges::count(recording.gpu_names, product) < std::ssize(recording.gpu_names))
    warnings.push_back(
        fmt::format("{}: it mixes GPUs; only copies of the {} are used", path, input::printable(product)));

  std::vector<Observation> observations;
  for (const auto& [name, all] : by_series) {
    std::vector<double> predicted;
    try {
      predicted = predict_all(all, cluster, profile);
    } catch (const input::Error& error) {
      warnings.push_back(
          fmt::format("{}: '{}' is left out, since the cluster cannot run it ({})", path, name, error.what()));
      continue;
    }
    std::map<std::pair<float, std::size_t>, std::vector<Measurement>> alike;
    for (std::size_t index = 0; index < all.size(); ++index)
      alike[{predicted[index], std::holds_alternative<TimedCopy>(all[index].what) ? 0 : index}].push_back(all[index]);
    std::vector<Measurement> kept;
    std::vector<Point> points;
    for (auto& [key, group] : alike) {
      std::ranges::sort(group, {}, &Measurement::time);
      points.push_back(local_point(kept.emplace_back(group[group.size() / 2]).time.microseconds(), group.size()));
    }
    observations.push_back({name, std::filesystem::path(path).filename(), points,
                            [machine, kept](const Profile& trial) { return predict_all(kept, *machine, trial); }});
    if (const auto* call = std::get_if<TimedCollective>(&all[0].what))
      observations.back() = as_sweep(std::move(observations.back()), call->op, cluster);
  }
  return observations;
}

// The search's lower bound follows a replay closely at a hundredth of the cost, so it is the surrogate.
Observation step_observation(const planner::Scenario& given, const Profile& /*start*/, std::vector<Point> points) {
  const auto scenario = std::make_shared<const planner::Scenario>(given);
  const auto trace = std::make_shared<const traces::Trace>(trace_of(given));
  const std::size_t count = points.size();
  return {.id = "step time",
          .source = given.model.name,
          .points = std::move(points),
          .predict =
              [scenario, count](const Profile& profile) {
                const planner::Prediction prediction =
                    predict(*scenario, {scenario->cluster, profile}, scenario->job, planner::Fidelity::folded, false);
                return std::vector(count, prediction.step.time.seconds());
              },
          .surrogate =
              [scenario, trace, count](const Profile& profile) {
                const cost_models::Platform platform(scenario->cluster, profile);
                planner::PriceBook book(platform);
                return std::vector(count, planner::lower_bound(*trace, book).seconds());
              }};
}

traces::Trace trace_of(const planner::Scenario& scenario) {
  const topology::Cluster& cluster = scenario.cluster;
  return generate_trace(scenario.model, scenario.job, cluster.gpu_count(), {cluster.type({}).gpu_count()});
}

}  // namespace hopcast::validate
