#include "hopcast/cost_models/links/copy.hpp"

#include <algorithm>
#include <cmath>
#include <deque>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/sim/task_graph.hpp"

namespace hopcast::cost_models {
namespace {

using sim::Bytes;
using sim::Duration;

constexpr double kMostPieces = 2e6;
constexpr std::size_t kBuffers = 2;  // between two legs, so that one fills while the other drains

constexpr input::Range kSizes = {1, 1e12};

CopyEnd read_end(const input::Object& flags, std::string_view key, int gpus) {
  const std::string text = flags.text(key);
  if (text == "host") return std::nullopt;
  const bool is_gpu =
      text.size() > 3 && text.starts_with("gpu") && text.find_first_not_of("0123456789", 3) == std::string::npos;
  const double index = is_gpu ? input::parse_number(text.substr(3)).value_or(gpus) : gpus;
  if (index >= gpus)
    flags.fail(key, fmt::format("expected host, or gpu0 to gpu{}, not '{}'", gpus - 1, input::printable(text)));
  return static_cast<Rank>(index);
}

// One direction of a copy, as tasks.
class Direction {
 public:
  Direction(CopyRoute route, Bytes piece, int streams, sim::TaskGraph& graph, ResourceMap& resources)
      : route_(std::move(route)),
        piece_(piece),
        graph_(graph),
        last_(streams, sim::kNone),
        last_on_leg_(route_.legs.size(), sim::kNone) {
    for (const Leg& leg : route_.legs) demands_.push_back(resources.add_demand(demand_of(leg.path)));
  }

  // A chunk follows the last on its stream. Its pieces follow each other through the legs, each as soon as the one
  // two ahead has left the buffer.
  void issue(Bytes size, std::size_t index, Duration issued) {
    sim::TaskId& last = last_[index % last_.size()];
    std::deque<std::vector<sim::TaskId>> recent;
    for (Bytes left = size; left > Bytes(); left = left - piece_) {
      std::vector<sim::TaskId> tasks;
      for (std::size_t leg = 0; leg < demands_.size(); ++leg) {
        const sim::TaskId task = graph_.add(work(leg, std::min(left, piece_)));
        graph_.depend(task, recent.empty() ? last : recent.back()[leg]);
        if (leg > 0) graph_.depend(task, tasks.back());
        if (route_.legs[leg].takes_turns) graph_.depend(task, std::exchange(last_on_leg_[leg], task));
        if (leg + 1 < demands_.size() && recent.size() == kBuffers) graph_.depend(task, recent.front()[leg + 1]);
        graph_.release(task, issued);
        tasks.push_back(task);
      }
      recent.push_back(std::move(tasks));
      if (recent.size() > kBuffers) recent.pop_front();
    }
    last = recent.back().back();
  }

  const CopyRoute& route() const { return route_; }

 private:
  sim::WorkId work(std::size_t leg, Bytes size) {
    const auto [known, is_new] = works_.try_emplace({leg, size});
    const Leg& part = route_.legs[leg];
    if (is_new) known->second = graph_.define({"copy", part.setup + part.path.latency, demands_[leg], size.count()});
    return known->second;
  }

  CopyRoute route_;
  Bytes piece_;
  sim::TaskGraph& graph_;
  std::vector<sim::DemandId> demands_;
  std::vector<sim::TaskId> last_;  // by stream
  std::vector<sim::TaskId> last_on_leg_;
  std::map<std::pair<std::size_t, Bytes>, sim::WorkId> works_;
};

// The resource that is busy longest, unless more of the time goes on fixed costs than on it.
void find_limit(CopyResult& result, const Machine& machine, const CopyRequest& request,
                const std::vector<Direction>& directions, bool host_bound) {
  std::map<ResourceId, double> busy;
  double longest = 0;
  const auto consider = [&](double seconds, const auto& name) {
    if (seconds <= longest * (1 + 1e-9)) return;
    longest = seconds;
    result.limit = name();
  };
  for (const Direction& direction : directions) {
    for (const Leg& leg : direction.route().legs) {
      for (const Load& load : leg.path.loads) {
        busy[load.resource] += request.size.count() * load.per_byte / machine.capacity(load.resource);
        consider(busy[load.resource], [&] { return machine.name(load.resource); });
      }
      consider(request.size.count() / leg.path.cap / request.streams, [&]() -> std::string {
        if (direction.route().name == "pageable" && leg.path.loads.size() == 1)
          return "the CPU's copy of pageable memory";
        return leg.setup > Duration() ? "reads in flight" : "the rate of one connection";
      });
    }
  }
  consider(result.time.seconds() - longest,
           [&] { return host_bound ? "the host's cost of issuing each copy" : "the fixed cost of each copy"; });
  result.limit_share = std::min(1.0, longest / result.time.seconds());
}

}  // namespace

CopyRequest read_copy_request(const input::Object& flags, int gpus) {
  return {
      .from = read_end(flags, "from", gpus),
      .to = read_end(flags, "to", gpus),
      .size = flags.size("size", kSizes),
      .path = flags.choice<PathChoice>("path", kPathChoiceNames, PathChoice::automatic),
      .engine = flags.choice<Mover>("engine", std::array<std::string_view, 2>{"copy", "kernel"}, Mover::copy_engine),
      .duplex = flags.flag("duplex", false),
      .chunk = flags.size("chunk", kSizes, sim::Bytes()),
      .streams = flags.count("streams", {1, 1024}, 1),
      .pageable = flags.flag("pageable", false),
      .store_and_forward = flags.flag("store_and_forward", false)};
}

CopyResult simulate_copy(const Machine& machine, const CopyRequest& request) {
  const Profile& profile = machine.profile();
  const Bytes chunk = request.chunk > Bytes() ? std::min(request.chunk, request.size) : request.size;
  sim::Engine engine;
  sim::TaskGraph graph(engine);
  ResourceMap resources(machine, engine);

  std::vector<Direction> directions;
  CopyRequest leaving = request;
  for (int side = 0; side < (request.duplex ? 2 : 1); ++side) {
    CopyRoute route = route_copy(machine, leaving);
    const bool pipelines = route.legs.size() > 1 && !request.store_and_forward;
    const Bytes piece =
        pipelines ? std::min(chunk, sim::kibibytes(std::round(profile.get("copy.staging_kib")))) : chunk;
    if (const double pieces = request.size / piece; pieces > kMostPieces) {
      throw input::Error(
          piece == chunk ? "--chunk" : "--size",
          fmt::format("this makes {:.0f} pieces of {}; the limit is {:.0f}", pieces, to_string(piece), kMostPieces));
    }
    directions.emplace_back(std::move(route), piece, request.streams, graph, resources);
    std::swap(leaving.from, leaving.to);
  }

  // One host thread issues every chunk.
  const Duration issue = request.queued ? Duration() : sim::microseconds(profile.get("copy.issue_us"));
  const Duration wait = request.queued ? Duration() : sim::microseconds(profile.get("copy.wait_us"));
  Duration issued;
  std::size_t index = 0;
  for (Bytes left = request.size; left > Bytes(); left = left - chunk, ++index) {
    for (Direction& direction : directions) direction.issue(std::min(left, chunk), index, issued += issue);
  }

  const Duration end = graph.run().end();
  CopyResult result = {.time = end + wait, .route = directions[0].route()};
  result.loads = resources.loads(result.time);
  find_limit(result, machine, request, directions, issued / end > 0.9);
  return result;
}

}  // namespace hopcast::cost_models
