#include "hopcast/planner/tracing/captured.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "hopcast/cost_models/kernels.hpp"
#include "hopcast/planner/memory.hpp"
#include "hopcast/planner/replay/task_factory.hpp"

namespace hopcast::planner {
namespace {

// The ranks that play one record on one model of GPU.
struct Players {
  traces::Rank first = 0;
  double count = 0;
};

std::vector<Players> players_of(const traces::Trace& trace, const topology::Cluster& cluster) {
  std::vector<Players> players;
  std::map<std::pair<int, std::string>, std::size_t> places;
  for (traces::Rank rank = 0; rank < std::ssize(trace.program_of_rank); ++rank) {
    const auto [known, is_new] =
        places.try_emplace({trace.program_of_rank[rank], cluster.gpu(rank).name}, players.size());
    if (is_new) players.push_back({rank});
    ++players[known->second].count;
  }
  return players;
}

std::vector<OperatorTime> operator_times(const traces::Recording& recording, const std::vector<double>& seconds) {
  std::map<std::pair<std::string, bool>, double> by_name;
  double all = 0;
  for (int id = 0; id < recording.operators.size(); ++id) {
    const traces::Operator& call = recording.operators[id];
    if (seconds[id] > 0) by_name[{traces::short_name(call.name), arithmetic_of(call).empty()}] += seconds[id];
    all += seconds[id];
  }
  std::vector<OperatorTime> times;
  times.reserve(by_name.size());
  for (const auto& [kind, own] : by_name) times.push_back({kind.first, own / all, kind.second});
  std::ranges::stable_sort(times, std::greater(), &OperatorTime::share);
  return times;
}

}  // namespace

void require_precisions(const traces::Recording& recording, const topology::Gpu& gpu) {
  using traces::Precision;
  for (int id = 0; id < recording.operators.size(); ++id) {
    for (const traces::Kernel& kernel : arithmetic_of(recording.operators[id])) {
      const auto* gemm = std::get_if<traces::Gemm>(&kernel);
      if (gemm == nullptr) continue;
      if ((gemm->precision == Precision::bf16 && !gpu.has_bf16()) ||
          (gemm->precision == Precision::fp8 && gpu.fp8_flops == 0))
        throw input::Error("--cluster", fmt::format("the job multiplies in {}, for which the {} has no tensor cores",
                                                    name_of(gemm->precision), gpu.name));
    }
  }
}

CapturedFigures captured_figures(const traces::Recording& recording, const traces::Trace& trace,
                                 const cost_models::Platform& platform) {
  const cost_models::Profile& profile = platform.machine().profile();
  CapturedFigures figures;
  std::vector<CapturedFit> fits;
  std::vector<double> seconds(recording.operators.size());
  for (const Players& players : players_of(trace, platform.cluster())) {
    const traces::RankRecord& record = recording.ranks[trace.program_of_rank[players.first]];
    const topology::Gpu& gpu = platform.cluster().gpu(players.first);
    require_precisions(recording, gpu);
    const sim::Bytes reserve = memory_reserve(profile, record.memory.peak - record.memory.held);
    fits.push_back({players.first, record.memory, reserve, gpu.memory});
    figures.peak = std::max(figures.peak, record.memory.peak);

    std::map<int, double> calls;  // by operator
    for (const traces::Activity& activity : record.activities) {
      if (activity.call >= 0 && !recording.operators[activity.call].transfer) calls[activity.call] += players.count;
    }
    const cost_models::KernelModel kernels(gpu, profile, trace.framework);
    for (const auto& [id, count] : calls)
      seconds[id] += count * compute_time({kernels_of(recording.operators[id])}, kernels).seconds();
  }
  figures.fit = std::ranges::min(fits, {}, &CapturedFit::headroom);
  figures.operators = operator_times(recording, seconds);
  for (const OperatorTime& each : figures.operators) figures.by_bytes_share += each.is_by_bytes ? each.share : 0;
  return figures;
}

}  // namespace hopcast::planner
