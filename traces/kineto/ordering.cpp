#include "hopcast/traces/kineto/ordering.hpp"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"
#include "hopcast/traces/kineto/messages.hpp"
#include "hopcast/traces/kineto/operators.hpp"

namespace hopcast::traces {
namespace {

using sim::Duration;
using sim::microseconds;

// An idle GPU starts a kernel about this long after the call, and a stream passes an event on about as fast.
constexpr Duration kHandOver = microseconds(15);
// Older traces round their times to this.
constexpr Duration kRounding = microseconds(1);
// A launch that takes this long, of a kernel that then stays queued for this long, was blocked by a full queue.
constexpr Duration kSlowLaunch = microseconds(50);
constexpr Duration kLongQueue = microseconds(1000);

// The host launching an event, or making a call that waits.
struct Moment {
  double time = 0;
  const GpuEvent* event = nullptr;
  const HostCall* call = nullptr;
};

// In the host's order, which on each stream is also the GPU's. An event with no call joins the queue of the next.
std::vector<Moment> launches_of(KinetoFile& file) {
  std::ranges::sort(file.host_calls, {}, [](const HostCall& call) { return std::pair(call.correlation, call.start); });
  std::ranges::sort(file.gpu_events, {}, [](const GpuEvent& event) {
    return std::tuple(event.start, event.time, event.correlation, event.stream);
  });
  std::vector<Moment> moments(file.gpu_events.size());
  std::map<int, double> next_launch;  // by stream
  for (std::size_t index = moments.size(); index-- > 0;) {
    const GpuEvent& event = file.gpu_events[index];
    const auto call = std::ranges::lower_bound(file.host_calls, event.correlation, {}, &HostCall::correlation);
    const bool is_found =
        event.correlation >= 0 && call != file.host_calls.end() && call->correlation == event.correlation;
    double& time = next_launch.try_emplace(event.stream, event.start).first->second;
    time = std::min({time, event.start, is_found ? call->start : time});
    moments[index] = {time, &event, is_found ? &*call : nullptr};
  }
  return moments;
}

class Orderer {
 public:
  Orderer(KinetoFile& file, double begin, double end, Recording& recording)
      : file_(file),
        begin_(begin),
        end_(end),
        recording_(recording),
        messages_(file, recording),
        operators_(file, recording) {}

  RankRecord order() {
    std::vector<Moment> moments = launches_of(file_);
    keep_window(moments);
    name_streams(moments);
    add_waiting_calls(moments);
    std::ranges::stable_sort(moments, {}, &Moment::time);
    for (const Moment& moment : moments) {
      if (moment.event != nullptr) {
        launch(moment);
      } else if (moment.call->kind == CallKind::stream_wait) {
        note_wait(*moment.call);
      } else {
        synchronize(*moment.call);
      }
    }
    record_.span = at(end_);
    record_.tail = std::max(record_.span, host_) - host_;
    // A host that runs ahead leaves the step before its GPU does.
    for (const Activity& each : record_.activities) record_.span = std::max(record_.span, each.end() - backlog_);
    messages_.add_warnings();
    return std::move(record_);
  }

 private:
  using Index = std::uint32_t;
  struct Lane {
    std::vector<Index> activities;
    std::vector<std::int64_t> correlations;
    std::vector<Index> awaited;  // by its next activity
  };
  struct Thread {
    std::optional<Index> last_compute;
    int waits = 0;  // calls of cudaStreamWaitEvent since its last launch
  };

  Duration at(double time) const { return microseconds(time - begin_); }
  const Activity& activity(Index index) const { return record_.activities[index]; }
  bool ended_by(Index index, Duration time) const { return activity(index).end() <= time + kRounding; }

  // What runs before the first known launch is left over from before the profiler started.
  void keep_window(std::vector<Moment>& moments) {
    const auto first = std::ranges::find_if(
        moments, [&](const Moment& moment) { return moment.call != nullptr && moment.time >= begin_; });
    const double first_start = first == moments.end() ? begin_ : first->event->start;
    std::erase_if(moments, [&](const Moment& moment) {
      const bool is_earlier = moment.time < begin_ || (moment.call == nullptr && moment.event->start < first_start);
      if (is_earlier && moment.event->end() > begin_) backlog_ = std::max(backlog_, at(moment.event->end()));
      return is_earlier || moment.time > end_;
    });
    if (moments.empty()) throw input::Error(file_.path, "no kernel was launched during its steps");
  }

  void name_streams(const std::vector<Moment>& moments) {
    std::map<int, double> busy;
    for (const Moment& moment : moments)
      busy[moment.event->stream] += moment.event->detail < 0 ? moment.event->time : 0;
    if (busy.size() > kMostStreams)
      throw input::Error(file_.path, fmt::format("it is over the limit of {} streams", kMostStreams));
    streams_.add(std::ranges::max_element(busy, {}, [](const auto& entry) { return entry.second; })->first);
    for (const auto& [stream, time] : busy) streams_.add(stream);
    for (int stream = 0; stream < streams_.size(); ++stream)
      record_.streams.push_back(fmt::format("stream {}", streams_[stream]));
    lanes_.resize(streams_.size());
  }

  // Those of threads that launch nothing, such as NCCL's watchdog, hold nothing up. Nor do the waits with which
  // a collective orders its own streams.
  void add_waiting_calls(std::vector<Moment>& moments) {
    std::set<const CollectiveCall*> launching;
    for (const Moment& moment : moments) {
      if (moment.call == nullptr) continue;
      threads_.try_emplace(moment.call->thread);
      if (moment.event->detail >= 0) launching.insert(messages_.call_around(*moment.call));
    }
    launching.erase(nullptr);
    for (const HostCall& call : file_.host_calls) {
      if (issues_work(call.kind) || call.start < begin_ || call.start > end_ || !threads_.contains(call.thread))
        continue;
      if (call.kind != CallKind::stream_wait) {
        moments.push_back({std::max(call.start, call.end - kRounding.microseconds()), nullptr, &call});
      } else if (!file_.stream_waits.empty() || !launching.contains(messages_.call_around(call))) {
        moments.push_back({call.start, nullptr, &call});
      }
    }
  }

  void note_wait(const HostCall& call) {
    if (file_.stream_waits.empty()) {
      ++threads_[call.thread].waits;
      return;
    }
    const auto known = file_.stream_waits.find(call.correlation);
    if (known == file_.stream_waits.end()) return;
    const StreamWait& wait = known->second;
    // Both may be streams that only pass events on.
    if (streams_.size() >= kMostStreams - 1) return;
    const int waiter = streams_.add(wait.stream);
    const int awaited = streams_.add(wait.awaited_stream);
    lanes_.resize(streams_.size());
    const Lane& other = lanes_[awaited];
    const auto count =
        std::ranges::partition_point(other.correlations, [&](std::int64_t id) { return id < wait.recorded_at; }) -
        other.correlations.begin();
    if (count > 0) lanes_[waiter].awaited.push_back(other.activities[count - 1]);
  }

  // The last activity of a stream to have ended by then.
  std::optional<Index> last_ended(const Lane& lane, Duration time) const {
    const auto after =
        std::ranges::partition_point(lane.activities, [&](Index index) { return ended_by(index, time); });
    return after == lane.activities.begin() ? std::nullopt : std::optional(after[-1]);
  }

  std::optional<Index> last_ended(Duration time) const {
    std::optional<Index> last;
    for (const Lane& lane : lanes_) {
      const std::optional<Index> own = last_ended(lane, time);
      if (own && (!last || activity(*own).end() > activity(*last).end())) last = own;
    }
    return last;
  }

  // PyTorch makes a collective wait for its caller's stream, and later makes that wait for the collective.
  void infer_waits(const Activity& next, Thread& thread, std::vector<Index>& awaited) {
    if (next.message >= 0 && thread.last_compute) awaited.push_back(*thread.last_compute);
    if (next.message >= 0) return;
    for (int waits = std::exchange(thread.waits, 0); waits > 0; --waits) {
      auto oldest = unawaited_.end();
      for (auto lane = unawaited_.begin(); lane != unawaited_.end(); ++lane) {
        if (lane->second.empty() || !ended_by(lane->second.front(), next.start)) continue;
        if (oldest == unawaited_.end() || lane->second.front() < oldest->second.front()) oldest = lane;
      }
      if (oldest == unawaited_.end()) return;
      awaited.push_back(oldest->second.front());
      oldest->second.pop_front();
    }
  }

  // Keeps the last of each stream, among those that the recording bears out. Returns when they had all ended.
  Duration wait_for(std::vector<Index> awaited, Duration by, std::int16_t own_stream) {
    std::ranges::sort(awaited, std::greater());
    std::set<std::int16_t> streams = {own_stream};
    Duration ready;
    for (const Index index : awaited) {
      if (!ended_by(index, by) || !streams.insert(activity(index).stream).second) continue;
      record_.waits.push_back({static_cast<Index>(record_.activities.size()), index});
      ready = std::max(ready, activity(index).end());
    }
    return ready;
  }

  Duration advance_host(Duration time) { return std::max(time, host_) - std::exchange(host_, std::max(time, host_)); }

  void launch(const Moment& moment) {
    const GpuEvent& event = *moment.event;
    const auto own = static_cast<Index>(record_.activities.size());
    Activity next = {.start = at(event.start), .time = microseconds(event.time), .name = event.name};
    next.stream = static_cast<std::int16_t>(streams_.add(event.stream));
    if (event.detail >= 0) next.message = messages_.message_of(event, moment.call);
    next.call = operators_.operator_of(event, moment.call);
    Lane& lane = lanes_[next.stream];
    std::vector<Index> awaited = std::exchange(lane.awaited, {});
    if (moment.call != nullptr) {
      next.gap = advance_host(at(moment.time));
      Thread& thread = threads_[moment.call->thread];
      if (file_.stream_waits.empty()) infer_waits(next, thread, awaited);
      if (next.message < 0) thread.last_compute = own;
    }
    Duration ready = lane.activities.empty() ? Duration() : activity(lane.activities.back()).end();
    // A start that nothing else explains is put down to whatever ended just before it.
    if (next.start > std::max(ready, host_) + kHandOver) {
      const std::optional<Index> last = last_ended(next.start);
      if (last && activity(*last).end() + kHandOver >= next.start) awaited.push_back(*last);
    }
    ready = std::max(ready, wait_for(std::move(awaited), next.start, next.stream));
    const Duration held = std::max(ready, std::min(backlog_, next.start));
    next.queued = moment.call == nullptr || held > host_ + kHandOver;
    next.delay = std::max(Duration(), next.start - (next.queued ? held : host_));
    record_.activities.push_back(next);
    lane.activities.push_back(own);
    lane.correlations.push_back(event.correlation);
    if (next.message >= 0 && next.stream != kComputeStream) unawaited_[next.stream].push_back(own);
    if (moment.call == nullptr) return;

    // A copy to pageable memory returns only when it is done.
    const Duration returned = at(moment.call->end);
    if (moment.call->kind == CallKind::copy && ended_by(own, returned) && next.queued) block({own}, host_, returned);
    if (returned > host_ + kSlowLaunch && next.start > returned + kLongQueue) host_ = returned - kHandOver;
  }

  // The trace does not say which stream or event, but a call that blocked ends just after what it waited for.
  void synchronize(const HostCall& call) {
    const Duration returned = at(call.end);
    std::vector<Index> awaited;
    if (call.kind == CallKind::device_sync) {
      for (const Lane& lane : lanes_) {
        if (const std::optional<Index> last = last_ended(lane, returned)) awaited.push_back(*last);
      }
    } else if (const std::optional<Index> last = last_ended(returned); last && activity(*last).end() > at(call.start)) {
      awaited.push_back(*last);
    }
    const std::optional<Index>& own = threads_[call.thread].last_compute;
    if (call.kind == CallKind::stream_sync && own) awaited.push_back(*own);
    block(std::move(awaited), at(call.start), returned);
  }

  void block(std::vector<Index> awaited, Duration called, Duration returned) {
    const std::size_t before = record_.waits.size();
    const Duration ready = wait_for(std::move(awaited), returned, Activity::kHost);
    if (record_.waits.size() == before) return;
    record_.activities.push_back(
        {.gap = advance_host(called), .name = recording_.names.add("synchronize"), .stream = Activity::kHost});
    advance_host(ready);
  }

  KinetoFile& file_;
  double begin_;
  double end_;
  Recording& recording_;
  KernelMessages messages_;
  KernelOperators operators_;
  RankRecord record_;
  Table<int> streams_;
  std::vector<Lane> lanes_;  // by stream
  std::map<int, Thread> threads_;
  std::map<std::int16_t, std::deque<Index>> unawaited_;  // collectives, by stream
  Duration host_;                                        // how far its time is accounted for
  Duration backlog_;                                     // when the work of earlier steps ended
};

}  // namespace

RankRecord order_events(KinetoFile file, double begin, double end, Recording& recording) {
  RankRecord record = Orderer(file, begin, end, recording).order();
  record.rank = file.rank.value_or(0);
  record.file = file.path;
  record.gpu = file.gpus[file.gpu_events[0].device];
  record.census = std::move(file.census);
  for (const auto& [number, step] : file.steps) record.census.steps.push_back(microseconds(step.second - step.first));
  return record;
}

}  // namespace hopcast::traces
