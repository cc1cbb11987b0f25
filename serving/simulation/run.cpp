#include "hopcast/serving/simulation/run.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "hopcast/serving/simulation/cache_mover.hpp"
#include "hopcast/serving/simulation/prefix_routing.hpp"

namespace hopcast::serving {
namespace {

constexpr int kRouterProcesses = 4;  // of an uncoordinated router

class ServingRun {
 public:
  ServingRun(const Service& service, const Requests& requests)
      : resources_(service.platform().machine(), engine_),
        context_{service, requests, engine_, resources_},
        deployment_(service.deployment()),
        requests_(requests),
        mover_(context_),
        pools_(deployment_.pools.size()),
        reserves_first_(rules_of(deployment_.engine).decode_reserves_first),
        record_{std::vector<RequestTimes>(requests.list.size()), std::vector<PoolActivity>(pools_.size())} {
    const cost_models::Profile& profile = service.platform().machine().profile();
    const auto of_engine = [&](std::string_view name) { return profile.get(name, name_of(deployment_.engine)); };
    const double proxy_ms = deployment_.is_disaggregated() ? of_engine("serving.proxy_ms") : 0;
    delay_ = sim::microseconds(1000 * (of_engine("serving.request_ms") + proxy_ms));
    intake_us_ = of_engine("serving.intake_us");
    tokenize_us_ = profile.get("serving.tokenize_us");
    for (std::size_t pool = 0; pool < pools_.size(); ++pool) {
      for (const PlacedInstance& place : service.instances(static_cast<int>(pool))) {
        pools_[pool].instances.emplace_back(context_, deployment_.pools[pool], place, record_.pools[pool],
                                            std::bind_front(&ServingRun::on_event, this));
      }
      const int count = static_cast<int>(pools_[pool].instances.size());
      const int processes = deployment_.router == Router::uncoordinated ? kRouterProcesses : 1;
      pools_[pool].assigned.resize(count);
      for (int process = 0; process < processes; ++process) pools_[pool].turns.push_back(process * count / processes);
    }
    front_ends_free_.resize(pools_[0].instances.size());
    journeys_.resize(requests.list.size());
  }

  RunRecord run() && {
    send_due_requests();
    engine_.run();
    if (next_ < std::ssize(requests_.list) || in_flight_ > 0) throw std::logic_error("a request was never finished");
    return std::move(record_);
  }

 private:
  struct RunningPool {
    std::deque<Instance> instances;
    std::vector<int> assigned;  // requests that the router has given each, and that it has not finished
    std::vector<int> turns;     // the next instance of each of the router's processes
  };
  // A request's place in the first pool and in the last. They differ only under disaggregation.
  struct Stop {
    int instance = 0;
    int rank = 0;
    SequenceId sequence = 0;
  };
  struct Journey {
    std::array<Stop, 2> stops;
    sim::Duration queued_at;
    int pieces_under_way = 0;
    bool is_prefilled = false;
  };
  enum PoolIndex { kPrefill, kDecode };

  void send_due_requests() {
    const int limit = requests_.concurrency;
    while (!is_timer_set_ && next_ < std::ssize(requests_.list) && (limit == 0 || in_flight_ < limit)) {
      const sim::Duration wait = requests_.list[next_].earliest - engine_.now();
      if (wait <= sim::Duration()) {
        send(next_++);
        continue;
      }
      is_timer_set_ = true;
      engine_.set_timer(wait, [this] {
        is_timer_set_ = false;
        send_due_requests();
      });
    }
  }

  // The first block of a prompt is often a system prompt that all share, so the second tells them apart.
  std::optional<std::size_t> prefix_of(int request) const {
    const std::span<const BlockId> blocks = requests_.blocks_of(requests_.list[request]);
    const double share = 1.0 * blocks.size() * requests_.block_tokens / requests_.list[request].input_tokens;
    if (deployment_.router != Router::prefix || share < kLeastPrefixShare) return std::nullopt;
    return blocks[std::min<std::size_t>(1, blocks.size() - 1)];
  }

  int route(RunningPool& pool, std::optional<std::size_t> prefix) {
    const int count = static_cast<int>(pool.instances.size());
    int& next = pool.turns[random_() % pool.turns.size()];
    int chosen = next;
    if (deployment_.router == Router::random) {
      chosen = static_cast<int>(random_() % count);
    } else if (deployment_.router == Router::least_loaded || deployment_.router == Router::prefix) {
      for (int offset = 1; offset < count; ++offset) {
        const int other = (next + offset) % count;
        if (pool.assigned[other] < pool.assigned[chosen]) chosen = other;
      }
    }
    if (prefix) {
      // Ids are given out in order, so they are scattered first, by Knuth's multiplicative hash.
      constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
      const int home = static_cast<int>((*prefix * kGoldenRatio >> 32) % count);
      if (!is_too_crowded(pool.assigned[home], pool.assigned[chosen])) chosen = home;
    }
    next = (chosen + 1) % count;
    ++pool.assigned[chosen];
    return chosen;
  }

  // An instance has a front end for each attention-DP rank, which together take requests in order.
  void send(int request) {
    ++in_flight_;
    const sim::Duration now = record_.requests[request].sent = engine_.now();
    const int index = journeys_[request].stops[kPrefill].instance = route(pools_[0], prefix_of(request));
    const sim::Duration intake = sim::microseconds(intake_us_ + tokenize_us_ * requests_.list[request].input_tokens);
    const sim::Duration begun = std::max(now, front_ends_free_[index]);
    record_.front_end += begun - now;
    front_ends_free_[index] = begun + intake * (1.0 / deployment_.pools[0].layout.attention_dp);
    engine_.set_timer(begun + intake + delay_ - now, [this, request] {
      deployment_.is_disaggregated() && reserves_first_ ? queue_for_decode(request) : queue_for_prefill(request);
    });
  }

  Instance& instance_of(int request, PoolIndex pool) {
    return pools_[pool].instances[journeys_[request].stops[pool].instance];
  }
  CacheEnd end_of(int request, PoolIndex pool) {
    return {&instance_of(request, pool), journeys_[request].stops[pool].rank};
  }

  void queue_for_prefill(int request) {
    journeys_[request].queued_at = engine_.now();
    Instance& instance = instance_of(request, kPrefill);
    const std::optional<std::size_t> prefix = prefix_of(request);
    instance.add(request, prefix ? std::optional<int>(*prefix % instance.layout().attention_dp) : std::nullopt);
  }

  void queue_for_decode(int request) {
    journeys_[request].stops[kDecode].instance = route(pools_[kDecode], std::nullopt);
    journeys_[request].queued_at = engine_.now();
    instance_of(request, kDecode).add(request);
  }

  // What does not grow with the prompt goes with its last piece.
  void transfer(int request, double tokens, bool is_last) {
    const CacheShape& shape = instance_of(request, kDecode).cache_shape();
    const double bounded = is_last ? shape.bounded(requests_.list[request].input_tokens) : 0;
    if (journeys_[request].pieces_under_way++ == 0)
      record_.requests[request].transfer += sim::Duration() - engine_.now();
    mover_.move(end_of(request, kPrefill), end_of(request, kDecode), sim::Bytes(shape.per_token * tokens + bounded),
                [this, request] { end_transfer(request); });
  }

  void end_transfer(int request) {
    Journey& journey = journeys_[request];
    if (--journey.pieces_under_way > 0) return;
    record_.requests[request].transfer += engine_.now();
    if (!journey.is_prefilled) return;
    instance_of(request, kPrefill).release(journey.stops[kPrefill].rank, journey.stops[kPrefill].sequence);
    instance_of(request, kDecode).receive(journey.stops[kDecode].rank, journey.stops[kDecode].sequence);
  }

  void on_event(Instance& instance, int rank, const SchedulerEvent& event) {
    using Event = SchedulerEvent::Kind;
    const int request = event.request;
    RequestTimes& times = record_.requests[request];
    Journey& journey = journeys_[request];
    const bool is_first_pool = &instance == &instance_of(request, kPrefill);
    const bool pushes = deployment_.is_disaggregated() && reserves_first_ && is_first_pool;
    const sim::Bytes bytes(instance.cache_shape().per_token * event.tokens);
    switch (event.kind) {
      case Event::started:
        times.queued += engine_.now() - journey.queued_at;
        record_.cached_tokens += event.tokens;
        journey.stops[kPrefill] = {journey.stops[kPrefill].instance, rank, event.sequence};
        if (pushes && event.tokens > 0) transfer(request, event.tokens, false);
        return;
      case Event::reserved:
        times.queued += engine_.now() - journey.queued_at;
        journey.stops[kDecode] = {journey.stops[kDecode].instance, rank, event.sequence};
        return reserves_first_ ? queue_for_prefill(request)
                               : transfer(request, requests_.list[request].input_tokens, true);
      case Event::fetching:
        record_.fetched_tokens += event.tokens;
        return mover_.move({}, {&instance, rank}, bytes,
                           [&instance, rank, sequence = event.sequence] { instance.receive(rank, sequence); });
      case Event::prefilled:
        if (deployment_.host_cache > sim::Bytes() && is_first_pool) mover_.move({&instance, rank}, {}, bytes, {});
        if (pushes) transfer(request, event.tokens, false);
        return;
      case Event::handed_over:
        journey.is_prefilled = true;
        --pools_[kPrefill].assigned[journey.stops[kPrefill].instance];
        return pushes ? transfer(request, 0, true) : queue_for_decode(request);
      case Event::first_token:
        times.first_token = engine_.now();
        return;
      case Event::finished:
        times.finished = engine_.now();
        --pools_.back().assigned[journey.stops[pools_.size() - 1].instance];
        --in_flight_;
        return send_due_requests();
      case Event::preempted:
        return;
    }
  }

  sim::Engine engine_;
  cost_models::ResourceMap resources_;
  RunContext context_;
  const Deployment& deployment_;
  const Requests& requests_;
  CacheMover mover_;
  std::vector<RunningPool> pools_;
  bool reserves_first_;
  RunRecord record_;
  std::vector<Journey> journeys_;
  std::vector<sim::Duration> front_ends_free_;  // by instance of the first pool
  sim::Duration delay_;
  double intake_us_ = 0;
  double tokenize_us_ = 0;
  std::mt19937_64 random_;
  int next_ = 0;
  int in_flight_ = 0;
  bool is_timer_set_ = false;
};

}  // namespace

RunRecord run_requests(const Service& service, const Requests& requests) { return ServingRun(service, requests).run(); }

}  // namespace hopcast::serving
