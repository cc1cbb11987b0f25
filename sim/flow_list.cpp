#include "hopcast/sim/flow_list.hpp"

#include <algorithm>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <utility>

#include "hopcast/sim/dominance.hpp"
#include "hopcast/sim/event_queue.hpp"
#include "hopcast/sim/sharing.hpp"
#include "hopcast/sim/watch.hpp"
#include "hopcast/sim/windows.hpp"

namespace hopcast::sim {
namespace {

// A window is planned at this share of the longest allowed, since its flows may be quicker than foreseen.
constexpr double kWindowMargin = 0.5;
// Events that cost fewer rates than this are cheap, and are always solved exactly.
constexpr double kLeastCoupling = 100;
// What a rate costs in an exact solve, in rates of a window.
constexpr double kExactCost = 3;
// What it costs to take up windows and leave them again, in solves of a window. They go on through a lull until they
// have wasted as much.
constexpr double kSwitchCost = 8;
// The coupling is measured again after so many.
constexpr int kMostWindows = 256;

// What an exact solve costs, in rates. Besides finding its rates, it reads the other flows on their resources.
class SolveCost {
 public:
  explicit SolveCost(std::size_t resources) : users_(resources) {}

  // By 1 for a start, and by -1 for a finish.
  void count(const Demand& demand, int change) {
    flows_ += change;
    for (const Use& use : demand.uses) {
      uses_ += change;
      neighbours_ += 2 * users_[use.resource] * change + 1;
      users_[use.resource] += change;
    }
  }

  std::size_t of(std::size_t rates) const {
    constexpr double kReadsPerRate = 16;
    const double reads = std::min<double>(uses_, 1.0 * rates * neighbours_ / std::max<std::int64_t>(flows_, 1));
    return rates + static_cast<std::size_t>(reads / kReadsPerRate);
  }

 private:
  std::vector<int> users_;  // by resource
  std::int64_t flows_ = 0;
  std::int64_t uses_ = 0;
  std::int64_t neighbours_ = 0;  // the sum of the squares of users_
};

class ListRun {
 public:
  ListRun(FlowList list, ListOptions options)
      : capacities_(std::move(list.capacities)),
        flows_(std::move(list.flows)),
        changes_(std::move(list.changes)),
        options_(std::move(options)),
        order_(flows_.size()),
        flow_of_(flows_.size()),
        cost_(capacities_.size()) {
    for (const double capacity : capacities_) sharing_.add_resource(capacity);
    for (const ListedFlow& flow : flows_) {
      if (!(flow.amount >= 0 && flow.amount < kUnlimited)) throw std::invalid_argument("an amount must be finite");
      if (flow.demand.priority != flows_.front().demand.priority) options_.tolerance = 0;
    }
    std::ranges::stable_sort(changes_, {}, &CapacityChange::time);
    finishes_.times.resize(flows_.size());
    std::iota(order_.begin(), order_.end(), 0);
    if (!std::ranges::is_sorted(flows_, {}, &ListedFlow::start))
      std::ranges::stable_sort(order_, {}, [&](std::uint32_t index) { return flows_[index].start; });
  }

  Finishes run() {
    while (finished_ < flows_.size()) {
      // Enough work to pay for a look at every flow.
      const double coupling = run_events(progress_.size() / 16);
      report();
      if (may_use_windows() && coupling >= kLeastCoupling && live() > 0) try_windows(coupling / live());
    }
    return std::move(finishes_);
  }

 private:
  struct Progress {
    std::uint32_t index = kNone;  // in the list
    double left = 0;              // at `since`
    double rate = 0;
    Duration since;
    Duration start;

    // In seconds, from its start to its finish, if it keeps its rate.
    double lifetime() const { return (since - start).seconds() + left / rate; }
  };

  bool may_use_windows() const { return options_.tolerance > 0; }
  std::size_t live() const { return started_ - finished_; }
  std::size_t events() const { return started_ + finished_; }
  Duration start_of(std::size_t place) const { return flows_[order_[place]].start; }

  Duration next_event() const {
    std::optional<Duration> next;
    const auto consider = [&](Duration time) { next = next ? std::min(*next, time) : time; };
    if (!ends_.empty()) consider(ends_.next_time());
    if (started_ < flows_.size()) consider(start_of(started_));
    if (changed_ < changes_.size()) consider(changes_[changed_].time);
    if (!next) throw std::invalid_argument("a flow waits for a capacity that never comes back");
    return *next;
  }

  bool changes_before(Duration end) const { return changed_ < changes_.size() && changes_[changed_].time <= end; }

  void change_next() {
    const CapacityChange& change = changes_[changed_++];
    closed_ += (change.capacity == 0 ? 1 : 0) - (capacities_[change.resource] == 0 ? 1 : 0);
    capacities_[change.resource] = change.capacity;
    sharing_.set_capacity(change.resource, change.capacity);
  }

  void report() const {
    check_in();
    if (options_.progress) options_.progress(static_cast<double>(finished_) / flows_.size());
  }

  void start_next() {
    const std::uint32_t index = order_[started_++];
    ListedFlow& listed = flows_[index];
    if (may_use_windows()) cost_.count(listed.demand, 1);
    if (spent_.empty()) {
      spent_.push_back(sharing_.add_demand(std::move(listed.demand)));
    } else {
      sharing_.replace_demand(spent_.back(), std::move(listed.demand));
    }
    const FlowId flow = sharing_.start(spent_.back());
    spent_.pop_back();
    if (flow >= progress_.size()) progress_.resize(flow + 1);
    progress_[flow] = {index, listed.amount, 0, listed.start, listed.start};
    flow_of_[index] = flow;
  }

  void finish(FlowId flow, Duration time) {
    finishes_.times[std::exchange(progress_[flow].index, kNone)] = time;
    spent_.push_back(sharing_.demand_of(flow));
    if (may_use_windows()) cost_.count(sharing_.demand(spent_.back()), -1);
    sharing_.stop(flow);
    ++finished_;
  }

  void catch_up(Progress& progress) const {
    progress.left = std::max(0.0, progress.left - progress.rate * (now_ - progress.since).seconds());
    progress.since = now_;
  }

  void take_exact_rate(FlowId flow) {
    Progress& progress = progress_[flow];
    catch_up(progress);
    progress.rate = sharing_.rate(flow);
    if (progress.rate > 0) {
      ends_.schedule(flow, now_ + seconds(progress.left / progress.rate));
    } else {
      ends_.remove(flow);
    }
  }

  // One instant after another, until they have cost more than `least_work` rates. Returns the coupling: what a start or
  // a finish cost, on average.
  double run_events(std::size_t least_work) {
    const std::size_t before = events();
    std::size_t work = 0;
    while (finished_ < flows_.size() && work <= least_work) {
      now_ = next_event();
      while (!ends_.empty() && ends_.next_time() == now_) finish(ends_.pop(), now_);
      while (started_ < flows_.size() && start_of(started_) == now_) start_next();
      while (changes_before(now_)) change_next();
      const std::span<const FlowId> changed = sharing_.update();
      for (const FlowId flow : changed) {
        if (progress_[flow].rate != sharing_.rate(flow)) take_exact_rate(flow);
      }
      work += may_use_windows() ? cost_.of(changed.size()) : changed.size();
    }
    return static_cast<double>(work) / std::max<std::size_t>(events() - before, 1);
  }

  Duration window_for(double lifetime) const {
    return lifetime < kUnlimited ? seconds(kWindowMargin * options_.tolerance * lifetime) : Duration();
  }

  // The flows that have not started, and will before then.
  std::span<const std::uint32_t> arrivals_before(Duration end) const {
    const auto first = order_.begin() + started_;
    return {first,
            std::partition_point(first, order_.end(), [&](std::uint32_t index) { return flows_[index].start < end; })};
  }

  // Runs windows from the next event on, if the first would be cheaper than its events. Each of those costs
  // as much as `reach` of all the rates.
  void try_windows(double reach) {
    double shortest = kUnlimited;
    for (const Progress& progress : progress_) {
      if (progress.index != kNone) shortest = std::min(shortest, progress.lifetime());
    }
    const Duration window = window_for(shortest);
    const Duration end = next_event() + window;
    if (closed_ > 0 || changes_before(end)) return;
    const std::size_t ends = std::ranges::count_if(progress_, [&](const Progress& progress) {
      return progress.index != kNone && progress.left < progress.rate * (end - progress.since).seconds();
    });
    const double saving = (ends + arrivals_before(end).size()) * reach * kExactCost;
    if (saving <= kSwitchCost + capacities_.size() / (8.0 * live())) return;
    // An attempt that did not pay is not made again until exact work has dwarfed it.
    if (run_windows(window, reach) < kSwitchCost) run_events(kSwitchCost * live());
  }

  // Returns what they saved, in solves of a window.
  double run_windows(Duration window, double reach) {
    now_ = next_event();
    ends_ = {};
    Windows windows(capacities_);
    for (FlowId flow = 0; flow < progress_.size(); ++flow) {
      Progress& progress = progress_[flow];
      if (progress.index == kNone) continue;
      catch_up(progress);
      windows.add(sharing_.demand(sharing_.demand_of(flow)), {progress.index, progress.left, progress.rate},
                  (now_ - progress.start).seconds());
    }
    double saved = 0;
    double most_saved = 0;
    for (int count = 0; count < kMostWindows && most_saved - saved < kSwitchCost; ++count) {
      const std::size_t before = events();
      if (window == Duration() || changes_before(now_ + window) || !cross(windows, window)) break;
      saved += (events() - before) * reach * kExactCost - 1;
      most_saved = std::max(most_saved, saved);
      report();
      if (reach * live() < kLeastCoupling / 2) break;
      window = window_for(windows.shortest_lifetime());
    }
    sharing_.update();
    for (const Windows::Running& running : windows.running()) {
      const FlowId flow = flow_of_[running.id];
      progress_[flow].left = running.left;
      progress_[flow].since = now_;
      take_exact_rate(flow);
    }
    return saved;
  }

  // Returns false, having started nothing, if the window turns out too long for one of its flows.
  bool cross(Windows& windows, Duration window) {
    const std::span<const std::uint32_t> arrivals = arrivals_before(now_ + window);
    for (const std::uint32_t index : arrivals)
      windows.expect(flows_[index].demand, index, flows_[index].amount, (flows_[index].start - now_).seconds());
    if (!windows.solve(window.seconds(), window.seconds() / options_.tolerance)) return false;
    for (std::size_t i = 0; i < arrivals.size(); ++i) start_next();
    for (const Windows::End& end : windows.cross()) finish(flow_of_[end.id], now_ + seconds(end.time));
    finishes_.exact = false;
    now_ += window;
    return true;
  }

  std::vector<double> capacities_;
  std::vector<ListedFlow> flows_;
  std::vector<CapacityChange> changes_;  // in order of time
  ListOptions options_;
  std::vector<std::uint32_t> order_;  // of start
  std::vector<FlowId> flow_of_;       // by place in the list, while it runs
  SolveCost cost_;
  Finishes finishes_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
  std::size_t changed_ = 0;
  int closed_ = 0;  // resources that have no capacity just now
  Duration now_;
  std::vector<Progress> progress_;  // by flow
  Sharing sharing_;                 // is told of every start and finish, but solves only between windows
  std::vector<DemandId> spent_;     // of finished flows
  EventQueue ends_;                 // between windows
};

}  // namespace

Finishes finish_times(FlowList list, const ListOptions& options) {
  drop_dominated_uses(list);
  return ListRun(std::move(list), options).run();
}

}  // namespace hopcast::sim
