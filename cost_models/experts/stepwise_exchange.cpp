#include "hopcast/cost_models/experts/stepwise_exchange.hpp"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

namespace hopcast::cost_models {

// Its pending callbacks own it, so it is freed with the engine if a replay is abandoned.
class StepwiseExchange::Run : public std::enable_shared_from_this<Run> {
 public:
  Run(const StepwiseExchange& plan, sim::Callback done)
      : plan_(plan), done_(std::move(done)), progress_(plan.streams_.size()), unfinished_(plan.streams_.size()) {}

  void start() {
    if (unfinished_ == 0) return finish();
    for (int index = 0; index < std::ssize(progress_); ++index) try_to_send(index);
  }

 private:
  struct Progress {
    int sent = 0;
    int arrived = 0;
    bool is_sending = false;
  };

  void try_to_send(int index) {
    const Stream& stream = plan_.streams_[index];
    Progress& own = progress_[index];
    const auto has_brought_it = [&](int input) { return progress_[input].arrived > own.sent; };
    if (own.is_sending || own.sent == stream.chunks || !std::ranges::all_of(stream.inputs, has_brought_it)) return;
    own.is_sending = true;
    sim::Callback on_leaving = [self = shared_from_this(), index] { self->leave(index); };
    if (stream.demand == sim::kNone) {
      plan_.engine_.set_timer({}, std::move(on_leaving));
    } else {
      plan_.engine_.start(stream.demand, stream.chunk_bytes, std::move(on_leaving));
    }
  }

  void leave(int index) {
    ++progress_[index].sent;
    progress_[index].is_sending = false;
    plan_.engine_.set_timer(plan_.streams_[index].latency, [self = shared_from_this(), index] { self->arrive(index); });
    try_to_send(index);
  }

  void arrive(int index) {
    const Stream& stream = plan_.streams_[index];
    ++progress_[index].arrived;
    for (const int output : stream.outputs) try_to_send(output);
    if (progress_[index].arrived == stream.chunks && --unfinished_ == 0) finish();
  }

  void finish() { plan_.engine_.set_timer(plan_.after_, std::move(done_)); }

  const StepwiseExchange& plan_;
  sim::Callback done_;
  std::vector<Progress> progress_;  // by stream
  std::size_t unfinished_;
};

StepwiseExchange::StepwiseExchange(const ChunkedExchange& exchange, const AggregateFlow& flow, int members,
                                   sim::Engine& engine, ResourceMap& resources)
    : engine_(engine), before_(flow.handshake + exchange.before), after_(exchange.after) {
  // Each member's SMs, channels or host thread are a resource that gives a second of work in each second.
  std::vector<sim::ResourceId> workers(members);
  std::vector<double> bytes_of_worker(members);
  for (sim::ResourceId& worker : workers) worker = engine.add_resource(1);
  for (const ChunkStream& stream : exchange.streams) {
    if (stream.worker) bytes_of_worker[*stream.worker] += stream.bytes;
  }
  const double seconds_per_byte = flow.least_seconds / std::max(1.0, std::ranges::max(bytes_of_worker));
  // On a link, a rank's streams together compete as its channels do.
  const double weight = std::max(1.0, 1.0 * flow.sms) / (members - 1);

  for (const ChunkStream& given : exchange.streams) {
    const int chunks = static_cast<int>(std::clamp<double>(std::ceil(given.chunks), 1, kMostChunks));
    Stream& stream = streams_.emplace_back(Stream{sim::kNone, given.bytes / chunks, chunks, given.latency});
    sim::Demand demand = resources.on_engine(demand_of(Path{.loads = given.loads}));
    demand.weight = weight;
    if (given.worker && seconds_per_byte > 0) demand.uses.push_back({workers[*given.worker], seconds_per_byte});
    if (!demand.uses.empty() && given.bytes > 0) stream.demand = engine.add_demand(std::move(demand));
  }
  for (const auto& [earlier, later] : exchange.feeds) {
    streams_[earlier].outputs.push_back(later);
    streams_[later].inputs.push_back(earlier);
  }
}

void StepwiseExchange::run(sim::Callback done) const {
  engine_.set_timer(before_, [run = std::make_shared<Run>(*this, std::move(done))] { run->start(); });
}

double StepwiseExchange::flow_count() const {
  double count = 0;
  for (const Stream& stream : streams_) count += stream.chunks;
  return count;
}

}  // namespace hopcast::cost_models
