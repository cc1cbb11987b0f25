#include "hopcast/planner/tracing/perfetto.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/object.hpp"
#include "hopcast/planner/replay/incidents.hpp"

namespace hopcast::planner {
namespace {

constexpr std::size_t kMostSlices = 2'000'000;
constexpr std::size_t kMostLoadChanges = 20'000'000;
constexpr int kCountersOfAKind = 8;

[[noreturn]] void refuse_timeline(std::size_t limit, std::string_view what) {
  throw input::Error("--timeline", fmt::format("it is over the limit of {} {}; show fewer micro-batches or steps, "
                                               "and leave out --no-fold and --exact",
                                               limit, what));
}

std::string json_text(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

// Viewers keep nanoseconds. Ends are rounded, not lengths, so that slices which touch never overlap.
std::int64_t nanoseconds(sim::Duration time) { return (time.picoseconds() + 500) / 1000; }
std::string stamp(std::int64_t nanos) { return fmt::format("{}.{:03}", nanos / 1000, nanos % 1000); }

// What each of the engine's resources carries, as a staircase in time.
class LoadHistory {
 public:
  using Steps = std::vector<std::pair<std::int64_t, double>>;

  void change(sim::Duration now, sim::FlowId flow, const sim::Demand& demand, double rate) {
    if (flow >= rates_.size()) rates_.resize(flow + 1);
    const double change = rate - std::exchange(rates_[flow], rate);
    for (const sim::Use& use : demand.uses) {
      if (use.resource >= steps_.size()) steps_.resize(use.resource + 1);
      Steps& steps = steps_[use.resource];
      if (steps.empty() || steps.back().first != nanoseconds(now)) {
        if (++count_ > kMostLoadChanges) refuse_timeline(kMostLoadChanges, "changes of load");
        steps.emplace_back(nanoseconds(now), steps.empty() ? 0 : steps.back().second);
      }
      steps.back().second += change * use.per_unit;
    }
  }
  const Steps& of(sim::ResourceId resource) const { return steps_.at(resource); }

 private:
  std::vector<double> rates_;  // by flow
  std::vector<Steps> steps_;
  std::size_t count_ = 0;
};

class TimelineWriter {
 public:
  explicit TimelineWriter(const FinishedRun& run)
      : run_(run), homes_(run.timeline.spans.size()), is_critical_(run.timeline.spans.size()) {
    std::size_t slices = 0;
    for (const std::vector<sim::TaskId>& tasks : run.timeline.streams) slices += tasks.size();
    if (slices > kMostSlices) refuse_timeline(kMostSlices, "operations");
    for (const sim::TaskId task : critical_path(run.timeline)) is_critical_[task] = true;
    text_ = fmt::format(R"({{"hopcast":{{"format_version":{}}},"schemaVersion":1,"displayTimeUnit":"ms",)"
                        R"("distributedInfo":{{"rank":0,"world_size":{}}},"traceEvents":[)",
                        input::kFormatVersion, run.trace.program_of_rank.size());
    for (int id = classes(); id-- > 0;) claim_tasks(id);
    for (int id = 0; id < classes(); ++id) add_rank(id);
  }

  void add_counters(const LoadHistory& history, const cost_models::Machine& machine) {
    const auto process = static_cast<int>(run_.trace.program_of_rank.size());
    name_track("process", process, 0, "links, % of capacity");
    std::map<std::string_view, int> shown;  // by kind
    for (const cost_models::ResourceLoad& load : run_.works.resources().loads(sim::seconds(1))) {
      if (++shown[machine.kind(load.resource)] > kCountersOfAKind) continue;
      const std::string name = json_text(machine.name(load.resource) + alike(run_.folding.links.at(load.resource)));
      std::int64_t last = -1;
      for (const auto& [time, rate] : history.of(run_.works.resources().in_engine(load.resource))) {
        const std::int64_t hundredths = std::llround(1e4 * rate / machine.capacity(load.resource));
        if (std::exchange(last, hundredths) == hundredths) continue;
        event(R"("ph":"C","name":{},"pid":{},"tid":0,"ts":{},"args":{{"busy":{}}})", name, process, stamp(time),
              hundredths / 100.0);
      }
    }
  }

  std::string finish() {
    text_.back() = '\n';
    return std::move(text_ += "]}\n");
  }

 private:
  // Where a task is drawn. A collective is drawn once for each class of its members.
  struct Home {
    traces::Rank rank = -1;  // none if it is too short to draw
    int stream = 0;
    std::int64_t start = 0;
    std::int64_t end = 0;

    // An arrow binds to the slice that encloses its time.
    std::int64_t inset() const { return std::min<std::int64_t>((end - start) / 2, 10); }
  };

  int classes() const { return static_cast<int>(run_.folding.ranks.size()); }
  static std::string alike(int count) { return count > 1 ? fmt::format(" (and {} alike)", count - 1) : ""; }

  template <class... Values>
  void event(fmt::format_string<Values...> members, Values&&... values) {
    text_ += "\n{";
    fmt::format_to(std::back_inserter(text_), members, std::forward<Values>(values)...);
    text_ += "},";
  }

  void name_track(std::string_view kind, int process, int thread, std::string_view name) {
    event(R"("ph":"M","name":"{}_name","pid":{},"tid":{},"args":{{"name":{}}})", kind, process, thread,
          json_text(name));
  }

  // Thread 0 is the host's in the profiler's traces.
  static int track_of(const traces::Op& op) { return op.stream + 1; }

  void claim_tasks(int rank_class) {
    run_.walk(rank_class, [&](const BoundOp& bound, sim::TaskId task) {
      if (task == sim::kNone) return;
      const Home home = {run_.folding.ranks[rank_class].first, track_of(*bound.op),
                         nanoseconds(run_.start_of(*bound.op, task)), nanoseconds(run_.timeline.end_of(task))};
      if (home.end > home.start) homes_[task] = home;
    });
  }

  // The members of a slice that all the tasks of an operation share, up to its open "args". Tools for the profiler's
  // traces know communication by the name of NCCL's kernel.
  std::string description(const BoundOp& bound) const {
    const traces::Op& op = *bound.op;
    const Price* price = run_.price_of(bound);
    if (price == nullptr) return fmt::format(R"("cat":"kernel","name":{},"args":{{)", json_text(op.name));
    const traces::Communicator& group = run_.trace.communicators[run_.folding.groups[bound.group].communicator];
    const auto* experts = std::get_if<traces::ExpertExchange>(&op.action);
    const bool is_copy = std::holds_alternative<traces::HostTransfer>(op.action);
    const bool is_nccl = !is_copy && (experts == nullptr || experts->backend == traces::Backend::all_to_all ||
                                      experts->backend == traces::Backend::all_gather);
    std::string_view prefix = is_nccl ? "ncclKernel " : "";
    if (is_copy) prefix = "Memcpy ";
    const std::string name = op.recorded ? op.name : fmt::format("{}{} {}", prefix, name_of(group.axis), op.name);
    return fmt::format(R"("cat":"{}","name":{},"args":{{"op":"{}","bytes":{:.0f},"group":{},"ranks":{},)"
                       R"("algorithm":"{}","limit":{},"alone_us":{},)",
                       is_copy ? "gpu_memcpy" : "kernel", json_text(name), price->op, price->size.count(),
                       json_text(group.name), group.group_size, price->way, json_text(price->limit),
                       stamp(nanoseconds(price->timing.alone)));
  }

  void add_arrow(sim::TaskId task) {
    sim::TaskId cause = run_.timeline.spans[task].cause;
    while (cause != sim::kNone && homes_[cause].rank < 0) cause = run_.timeline.spans[cause].cause;
    if (cause == sim::kNone) return;
    const Home& from = homes_[cause];
    const Home& to = homes_[task];
    if (from.rank == to.rank && from.stream == to.stream) return;
    constexpr auto kArrow = R"("ph":"{}","cat":"dependency","name":"waits for","id":{},"pid":{},"tid":{},"ts":{}{})";
    event(kArrow, 's', ++arrows_, from.rank, from.stream, stamp(from.end - from.inset()), "");
    event(kArrow, 'f', arrows_, to.rank, to.stream, stamp(to.start + to.inset()), R"(,"bp":"e")");
  }

  void add_rank(int rank_class) {
    const RankClass& ranks = run_.folding.ranks[rank_class];
    const traces::Trace& trace = run_.trace;
    name_track("process", ranks.first, 0,
               fmt::format("rank {}{}: {}", ranks.first, alike(ranks.size),
                           trace.programs[trace.program_of_rank[ranks.first]].name));
    claim_tasks(rank_class);
    std::vector<bool> is_named(trace.streams.size());
    run_.walk(rank_class, [&](const BoundOp& bound, sim::TaskId task) {
      if (task == sim::kNone || homes_[task].rank < 0) return;
      const Home& home = homes_[task];
      if (!is_named[bound.op->stream]) name_track("thread", home.rank, home.stream, trace.streams[bound.op->stream]);
      is_named[bound.op->stream] = true;
      event(R"("ph":"X","pid":{0},"tid":{1},"ts":{2},"dur":{3},{4}"device":{0},"stream":{1},"critical":{5}}})",
            home.rank, home.stream, stamp(home.start), stamp(home.end - home.start), description(bound),
            static_cast<bool>(is_critical_[task]));
      add_arrow(task);
    });
  }

  const FinishedRun& run_;
  std::vector<Home> homes_;  // by task
  std::vector<bool> is_critical_;
  std::size_t arrows_ = 0;
  std::string text_;
};

}  // namespace

std::string timeline_json(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity) {
  return timeline_json(trace, platform, fidelity, {});
}

std::string timeline_json(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
                          const topology::SpeedChanges& changes) {
  LoadHistory history;
  std::string text;
  const auto note = [&](sim::Duration now, sim::FlowId flow, const sim::Demand& demand, double rate) {
    history.change(now, flow, demand, rate);
  };
  const auto write = [&](const FinishedRun& run) {
    TimelineWriter writer(run);
    writer.add_counters(history, platform.machine());
    text = writer.finish();
  };
  const Observer observer = {note, write};
  replay(trace, platform, fidelity, changes, &observer);
  return text;
}

}  // namespace hopcast::planner
