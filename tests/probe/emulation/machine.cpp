#include "machine.hpp"

#include <algorithm>
#include <iostream>
#include <thread>
#include <utility>

namespace hopcast::emulation {
namespace {

constexpr std::size_t kQueueDepth = 1024;
// The host is slower to issue a short copy than the GPU is to make it.
constexpr double kIssueUs = 5;

bool all_finished(const std::vector<WorkPointer>& works) {
  return std::ranges::all_of(works, [](const WorkPointer& work) { return work->finished; });
}

}  // namespace

void fault(const std::string& cause) {
  constexpr int kFaultStatus = 4;
  std::cerr << "emulation: " << cause << std::endl;
  std::_Exit(kFaultStatus);
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

Machine& Machine::instance() {
  static Machine machine;
  return machine;
}

Machine::Access::Access() : machine_(instance()), lock_(machine_.mutex_) {}

Stream Machine::make_stream() {
  const int index = current_device();
  return {index, device(index).streams_made++ % settings_.hardware_queues};
}

WorkPointer Machine::issue(Stream& stream, Work work) {
  auto& queues = device(stream.device).hardware_queues;
  const int queue = stream.hardware_queue;
  wait_until("issuing " + work.name, [&] {
    const bool has_room = !queues.contains(queue) || queues[queue].size() < kQueueDepth;
    return has_room && device(stream.device).memory_calls == 0;
  });
  host_clock_us_ += kIssueUs;
  work.start_us = host_clock_us_;
  work.after.push_back(stream.last);
  std::erase(work.after, nullptr);
  const WorkPointer issued = stream.last = std::make_shared<Work>(std::move(work));
  queues[queue].push_back(issued);
  // The GPU falls behind the host, but may already have begun.
  if (random_below(2) == 0) step();
  return issued;
}

WorkPointer Machine::launch(Stream& stream, Work work, bool is_loaded_on_use) {
  const std::string name = work.name;
  if (is_loaded_on_use && device(stream.device).loaded_kernels.insert(name).second)
    wait_for_devices("loading " + name, {stream.device});
  const WorkPointer launched = issue(stream, std::move(work));
  if (settings_.launches_block) wait_for("a blocking launch of " + name, launched);
  return launched;
}

bool Machine::start_first_of(Device& device, int hardware_queue) {
  std::deque<WorkPointer>& queue = device.hardware_queues.at(hardware_queue);
  const WorkPointer work = queue.front();
  if (!all_finished(work->after)) return false;
  for (const WorkPointer& earlier : work->after) work->start_us = std::max(work->start_us, earlier->end_us);
  work->after.clear();
  device.resident.push_back(work);
  queue.pop_front();
  if (queue.empty()) device.hardware_queues.erase(hardware_queue);
  return true;
}

bool Machine::advance(Device& device, const WorkPointer& work) const {
  const Progress progress = work->advance();
  if (progress != Progress::finished) return progress == Progress::some;
  work->finished = true;
  work->advance = nullptr;
  work->end_us = std::max(work->start_us + work->duration_us, work->ends_with_host ? host_clock_us_ : 0);
  std::erase(device.resident, work);
  return true;
}

bool Machine::step() {
  // Either some resident work, or else the first of a hardware queue.
  struct Candidate {
    Device* device;
    WorkPointer resident;
    int hardware_queue;
  };
  std::vector<Candidate> candidates;
  for (Device& each : devices_) {
    for (const WorkPointer& work : each.resident) candidates.push_back({&each, work, 0});
    for (const auto& [queue, works] : each.hardware_queues) candidates.push_back({&each, nullptr, queue});
  }
  std::ranges::shuffle(candidates, random_);
  const bool has_moved = std::ranges::any_of(candidates, [&](const Candidate& each) {
    return each.resident ? advance(*each.device, each.resident) : start_first_of(*each.device, each.hardware_queue);
  });
  if (has_moved) ++steps_;
  return has_moved;
}

void Machine::wait_until(const std::string& call, const std::function<bool()>& is_over) {
  // Another process gives no signal, so the wait polls.
  constexpr std::chrono::milliseconds kPoll(1);
  if (is_over()) return;
  const auto waiting = waiting_calls_.insert(call + " on gpu" + std::to_string(current_device()));
  std::uint64_t steps_seen = steps_;
  int stalled_ms = 0;
  while (!is_over()) {
    if (step()) {
      moved_.notify_all();
      continue;
    }
    moved_.wait_for(mutex_, kPoll);
    stalled_ms = std::exchange(steps_seen, steps_) == steps_ ? stalled_ms + 1 : 0;
    if (settings_.stall_ms > 0 && stalled_ms > settings_.stall_ms) report_stall();
  }
  waiting_calls_.erase(waiting);
}

void Machine::wait_for(const std::string& call, const WorkPointer& work) {
  if (work == nullptr) return;
  // The caller's pointer may be a stream's last, which another thread can replace meanwhile.
  const std::shared_ptr<const Work> awaited = work;
  wait_until(call, [&] { return awaited->finished; });
  host_clock_us_ = std::max(host_clock_us_, awaited->end_us);
}

void Machine::wait_for_devices(const std::string& call, const std::set<int>& devices) {
  std::vector<WorkPointer> unfinished;
  for (const int index : devices) {
    std::ranges::copy(device(index).resident, std::back_inserter(unfinished));
    for (const auto& [queue, works] : device(index).hardware_queues)
      std::ranges::copy(works, std::back_inserter(unfinished));
  }
  for (const WorkPointer& work : unfinished) wait_for(call, work);
}

void Machine::sleep(std::chrono::microseconds time) {
  mutex_.unlock();
  std::this_thread::sleep_for(time);
  mutex_.lock();
}

void Machine::report_stall() const {
  std::string report = "stalled";
  for (const std::string& call : waiting_calls_) report += "\n  the host waits in " + call;
  for (std::size_t index = 0; index < devices_.size(); ++index) {
    const std::string gpu = "\n  gpu" + std::to_string(index);
    for (const WorkPointer& work : devices_[index].resident) report += gpu + " is running " + work->name;
    for (const auto& [queue, works] : devices_[index].hardware_queues)
      report += gpu + " has " + works.front()->name + " first in queue " + std::to_string(queue);
  }
  fault(report);
}

}  // namespace hopcast::emulation
