// The files of a PyTorch profiler trace, one to a rank, and the steps that they share.
#include <algorithm>

#include <fmt/format.h>

#include "hopcast/input/error.hpp"
#include "hopcast/traces/kineto/ordering.hpp"
#include "hopcast/traces/recorded/readers.hpp"

namespace hopcast::traces {
namespace {

void keep_busiest_gpu(KinetoFile& file, std::vector<std::string>& warnings) {
  if (file.gpu_events.empty()) {
    throw input::Error(file.path, fmt::format("none of its {} events is a GPU kernel, so it has no messages to replay; "
                                              "record with the PyTorch profiler and ProfilerActivity.CUDA",
                                              file.census.events));
  }
  std::map<int, double> busy;
  for (const GpuEvent& event : file.gpu_events) busy[event.device] += event.time;
  if (busy.size() == 1) return;
  const int device = std::ranges::max_element(busy, {}, [](const auto& entry) { return entry.second; })->first;
  std::erase_if(file.gpu_events, [&](const GpuEvent& event) { return event.device != device; });
  warnings.push_back(fmt::format("{}: it has kernels of {} GPUs, and only those of device {} are read", file.path,
                                 busy.size(), device));
}

// Empty if no file has any.
std::vector<int> shared_steps(const std::deque<KinetoFile>& files, std::optional<int> wanted) {
  std::vector<int> steps;
  for (const auto& [number, interval] : files[0].steps) steps.push_back(number);
  for (const KinetoFile& file : files) {
    std::erase_if(steps, [&](int number) { return !file.steps.contains(number); });
    if (steps.empty() && !(file.steps.empty() && files[0].steps.empty()))
      throw input::Error(file.path, "it shares no ProfilerStep with the files before it; give those of one recording");
  }
  if (!wanted) return steps;
  if (std::ranges::find(steps, *wanted) != steps.end()) return {*wanted};
  throw input::Error("--step", steps.empty()
                                   ? "this trace marks no ProfilerStep"
                                   : fmt::format("the trace has the steps from {} to {}", steps[0], steps.back()));
}

std::pair<double, double> whole_run(const KinetoFile& file) {
  std::pair<double, double> run = {file.gpu_events[0].start, file.gpu_events[0].end()};
  for (const GpuEvent& event : file.gpu_events)
    run = {std::min(run.first, event.start), std::max(run.second, event.end())};
  for (const HostCall& call : file.host_calls) {
    if (issues_work(call.kind)) run.first = std::min(run.first, call.start);
  }
  return run;
}

}  // namespace

Recording read_kineto(const Paths& paths, std::optional<int> step) {
  Recording recording = {.has_starts = true};
  std::deque<KinetoFile> files;
  std::size_t events = 0;
  for (const std::string& path : paths) {
    KinetoFile& file = files.emplace_back(read_kineto_file(path, recording.names));
    check_activities(events += file.gpu_events.size(), path);
    keep_busiest_gpu(file, recording.warnings);
    if (!file.rank && paths.size() > 1) throw input::Error(path, "it has no distributedInfo to say which rank it is");
    if (file.world != files[0].world) {
      throw input::Error(path, fmt::format("it is from a job of {} ranks, and {} from one of {}", file.world, paths[0],
                                           files[0].world));
    }
  }
  recording.world = files[0].world;
  if (recording.world == 0 && paths.size() == 1) {
    for (int detail = 0; detail < files[0].details.size(); ++detail)
      recording.world = std::clamp(files[0].details[detail].group_size.value_or(0), recording.world, kMostRanks);
  }
  const std::vector<int> steps = shared_steps(files, step);
  recording.steps = steps.empty() ? 1 : steps.back() - steps[0] + 1;
  if (recording.steps > std::max<int>(1, steps.size()))
    throw input::Error(paths[0], "its steps are not consecutive; choose one with --step");
  recording.ranks.reserve(files.size());
  for (; !files.empty(); files.pop_front()) {
    KinetoFile& file = files.front();
    const auto [begin, end] =
        steps.empty() ? whole_run(file) : std::pair(file.steps[steps[0]].first, file.steps[steps.back()].second);
    recording.ranks.push_back(order_events(std::move(file), begin, end, recording));
  }
  return recording;
}

}  // namespace hopcast::traces
