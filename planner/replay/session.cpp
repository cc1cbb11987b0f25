#include "hopcast/planner/replay/session.hpp"

#include <algorithm>
#include <deque>
#include <functional>
#include <stdexcept>
#include <utility>

#include "hopcast/planner/replay/hosts.hpp"

namespace hopcast::planner {
namespace {

// With its ranks as the cluster numbers them. The GPUs between them are idle.
traces::Trace placed_on(traces::Trace trace, const std::vector<traces::Rank>& gpus) {
  std::vector<int> program_of_gpu(gpus.back() + 1, static_cast<int>(trace.programs.size()));
  trace.programs.push_back({"idle"});
  for (std::size_t rank = 0; rank < gpus.size(); ++rank) program_of_gpu[gpus[rank]] = trace.program_of_rank[rank];
  trace.program_of_rank = std::move(program_of_gpu);
  for (traces::Communicator& communicator : trace.communicators) {
    for (traces::Rank& member : communicator.members) member = gpus[member];
  }
  return trace;
}

// A class for each of the GPUs, and none for those that are idle.
Folding unfolded(const traces::Trace& placed, PriceBook& book, const std::vector<traces::Rank>& gpus) {
  Folding folding = fold(placed, book, /*merge=*/false);
  const std::vector<RankClass> all = std::exchange(folding.ranks, {});
  for (const traces::Rank gpu : gpus) {
    folding.class_of_rank[gpu] = static_cast<int>(folding.ranks.size());
    folding.ranks.push_back(all[gpu]);
  }
  for (GroupClass& group : folding.groups) {
    for (int& member : group.members) member = folding.class_of_rank[member];
  }
  return folding;
}

}  // namespace

struct Session::State {
  const cost_models::Platform& platform;
  sim::Engine engine;
  sim::TaskGraph graph{engine};
  std::shared_ptr<SharedResources> resources = std::make_shared<SharedResources>(platform.machine(), engine);
  sim::WorkId end_of_trace = graph.define({"end of trace"});
  std::vector<std::unique_ptr<Loaded>> traces;
  bool has_started = false;
  bool has_ended = false;

  void refuse_if_ended() const {
    if (has_ended) throw std::logic_error("the session has ended; add work before run(), or from a callback");
  }
};

class Session::Loaded {
 public:
  Loaded(State& state, const traces::Trace& trace, const std::vector<traces::Rank>& gpus)
      : state_(state),
        trace_(placed_on(trace, gpus)),
        book_(state.platform),
        folding_(unfolded(trace_, book_, gpus)),
        factory_(trace_, state.platform, folding_, /*stepwise=*/false, state.engine, state.graph, state.resources),
        hosts_(trace_, folding_, factory_, state.engine, state.graph) {
    for (int id = 0; id < std::ssize(folding_.ranks); ++id) {
      const traces::Program& program = trace_.programs[trace_.program_of_rank[folding_.ranks[id].first]];
      for (const traces::Call& call : program.calls) factory_.block(id, call.block);
    }
  }

  void submit(sim::Callback done) {
    submitted_.push_back(std::move(done));
    if (submitted_.size() == 1) start();
  }

 private:
  void start() {
    hosts_.start([this] {
      sim::TaskGraph& graph = state_.graph;
      const sim::TaskId end = graph.add(state_.end_of_trace);
      for (const sim::TaskId last : hosts_.last_tasks()) graph.depend(end, last);
      graph.on_finish(end, [this] { finish(); });
      graph.release(end);
    });
  }

  void finish() {
    const sim::Callback done = std::move(submitted_.front());
    submitted_.pop_front();
    if (!submitted_.empty()) start();
    if (done) done();
  }

  State& state_;
  traces::Trace trace_;
  PriceBook book_;
  Folding folding_;
  TaskFactory factory_;
  Hosts hosts_;
  std::deque<sim::Callback> submitted_;  // the first is running
};

Session::Session(const cost_models::Platform& platform) : state_(new State{platform}) {}

Session::~Session() = default;

Session::TraceId Session::load(const traces::Trace& trace, const std::vector<traces::Rank>& gpus) {
  state_->refuse_if_ended();
  if (gpus.empty() || gpus.size() != trace.program_of_rank.size())
    throw std::invalid_argument("a trace needs one GPU for each of its ranks");
  const bool are_rising = std::ranges::adjacent_find(gpus, std::greater_equal()) == gpus.end();
  if (!are_rising || gpus.front() < 0 || gpus.back() >= state_->platform.cluster().gpu_count())
    throw std::invalid_argument("a trace's GPUs must be those of the cluster, in rising order");
  state_->traces.push_back(std::make_unique<Loaded>(*state_, trace, gpus));
  return static_cast<TraceId>(state_->traces.size() - 1);
}

void Session::submit(TraceId trace, sim::Callback done) {
  state_->refuse_if_ended();
  state_->traces.at(static_cast<std::size_t>(trace))->submit(std::move(done));
}

void Session::at(sim::Duration time, sim::Callback callback) {
  state_->refuse_if_ended();
  state_->engine.set_timer(std::max(time - now(), sim::Duration()), std::move(callback));
}

sim::Duration Session::now() const { return state_->engine.now(); }

void Session::run() {
  if (std::exchange(state_->has_started, true)) throw std::logic_error("a session runs once");
  state_->graph.run();
  state_->has_ended = true;
}

std::vector<cost_models::ResourceLoad> Session::link_loads() const { return state_->resources->links().loads(now()); }

}  // namespace hopcast::planner
