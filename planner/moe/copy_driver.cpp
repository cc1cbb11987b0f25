// The aggregated back end, flush by flush.
#include <algorithm>
#include <cmath>

#include "hopcast/cost_models/experts/aggregation.hpp"
#include "hopcast/planner/moe/exchange_driver.hpp"

namespace hopcast::planner {
namespace {

class CopyDriver : public ExchangeDriver {
 public:
  explicit CopyDriver(const DriverContext& context)
      : context_(context),
        engine_(context.engine),
        graph_(context.graph),
        machine_(context.groups[0].machine()),
        resources_(machine_, context.engine),
        ep_(context.groups[0].size()),
        marker_(graph_.define({"flush"})),
        completion_(sim::microseconds(machine_.profile().get("copy.wait_us"))),
        senders_(context.sms.size()) {}

  double start_share(const ExchangePhase& /*exchange_phase*/) const override { return 0; }

  std::vector<sim::TaskId> carry(const ExchangePhase& exchange_phase, const std::vector<Packing>& packings) override {
    const cost_models::ExchangeRequest& request = exchange_phase.shipment;
    std::vector<sim::TaskId> tasks;
    const std::size_t first_inbox = inboxes_.size();
    for (const Packing& packing : packings) {
      tasks.push_back(graph_.add(marker_));
      graph_.depend(tasks.back(), packing.ended);
      inboxes_.push_back({tasks.back()});
    }
    // Counts are whole tokens, so what rounding takes from one pair is given to the next.
    double owed = 0.5;
    for (int from = 0; from < static_cast<int>(packings.size()); ++from) {
      std::vector<Buffer*> buffers;
      for (int step = 1; step < ep_; ++step) {
        const int to = from / ep_ * ep_ + (from + step) % ep_;
        const int holder = (request.phase == traces::kDispatch ? to : from) % ep_;
        const double tokens = std::floor(owed += request.tokens * request.to_rank[holder]);
        owed -= tokens;
        if (tokens > 0)
          buffers.push_back(
              &add_buffer(request, from, to, holder, tokens, packings[from].length, inboxes_[first_inbox + to]));
      }
      const sim::TaskId start = graph_.add(marker_);
      graph_.depend(start, packings[from].started);
      graph_.on_finish(start, [this, buffers] {
        for (Buffer* buffer : buffers) {
          buffer->opened = engine_.now();
          await_flush(*buffer, 0);
        }
      });
      graph_.release(start);
    }
    for (std::size_t inbox = first_inbox; inbox < inboxes_.size(); ++inbox) {
      if (inboxes_[inbox].awaited == 0) graph_.release(inboxes_[inbox].task);
    }
    return tasks;
  }

  traces::ByPhase<Carried> carried(const sim::Timeline& /*timeline*/) override { return std::move(carried_); }

 private:
  struct Inbox {
    sim::TaskId task = 0;
    double awaited = 0;  // tokens
  };
  struct Leg {
    sim::Duration setup;  // with the path's latency
    sim::DemandId demand = 0;
    bool takes_turns = false;
  };
  struct Buffer {
    traces::Phase phase = traces::kDispatch;
    int slice = 0;
    int from = 0;
    int to = 0;
    Inbox* inbox = nullptr;
    sim::Bytes token;
    double tokens = 0;
    double gap = 0;  // seconds between tokens
    cost_models::Buffering rule;
    std::vector<Leg> legs;
    sim::Duration issue;
    sim::Duration opened;
  };
  struct Copy {
    const Buffer* buffer = nullptr;
    double first = 0;  // of the buffer's tokens
    double tokens = 0;
  };
  // The copies that wait for one of a GPU's engines, each with its leg. The first is running.
  using EngineQueue = std::deque<std::pair<Copy, std::size_t>>;
  struct Sender {
    sim::Duration host_free;
    traces::ByPhase<std::multimap<int, Copy>> flushed;  // an earlier slice goes first
    traces::ByPhase<int> under_way = {};
    EngineQueue uploads;
    EngineQueue downloads;
  };

  Buffer& add_buffer(const cost_models::ExchangeRequest& request, int from, int to, int holder, double tokens,
                     sim::Duration packing, Inbox& inbox) {
    Buffer& buffer = buffers_.emplace_back(Buffer{request.phase, static_cast<int>(inboxes_.size() / senders_.size()),
                                                  from, to, &inbox, request.token, tokens, packing.seconds() / tokens,
                                                  buffering(context_.exchange, request, holder, tokens, packing)});
    const double bytes = tokens * request.token.count();
    for (const cost_models::Leg& leg : legs_between(context_.groups[from / ep_], context_.exchange, from % ep_,
                                                    to % ep_, request.token * buffer.rule.batch)) {
      buffer.legs.push_back(
          {leg.setup + leg.path.latency, resources_.add_demand(demand_of(leg.path)), leg.takes_turns});
      for (const cost_models::Load& load : leg.path.loads)
        carried_[request.phase].tally.loads.push_back({load.resource, load.per_byte * bytes, load.payload * bytes});
    }
    buffer.issue = issue_time(machine_.profile(), context_.exchange, buffer.legs.size());
    inbox.awaited += tokens;
    if (request.phase == traces::kDispatch) undispatched_ += tokens;
    return buffer;
  }

  // Token i is ready after i + 1 gaps. The end of the packing flushes what is left.
  void await_flush(const Buffer& buffer, double first) {
    const sim::Duration due =
        buffer.opened + sim::seconds(std::min(first + 1 + buffer.rule.flush_after, buffer.tokens) * buffer.gap);
    engine_.set_timer(due - engine_.now(), [this, &buffer, first] {
      const double tokens = std::min(buffer.rule.batch, buffer.tokens - first);
      senders_[buffer.from].flushed[buffer.phase].emplace(buffer.slice, Copy{&buffer, first, tokens});
      send_next(senders_[buffer.from], buffer.phase);
      if (first + tokens < buffer.tokens) await_flush(buffer, first + tokens);
    });
  }

  void send_next(Sender& sender, traces::Phase phase) {
    if (phase == traces::kCombine && context_.exchange.phase_lock && undispatched_ > 0) return;
    for (auto& queue = sender.flushed[phase]; !queue.empty() && sender.under_way[phase] < context_.exchange.concurrency;
         queue.erase(queue.begin())) {
      ++sender.under_way[phase];
      sender.host_free = std::max(sender.host_free, engine_.now()) + queue.begin()->second.buffer->issue;
      engine_.set_timer(sender.host_free - engine_.now(), [this, copy = queue.begin()->second] { travel(copy, 0); });
    }
  }

  void travel(Copy copy, std::size_t leg) {
    const Buffer& buffer = *copy.buffer;
    if (leg == buffer.legs.size()) {
      engine_.set_timer(completion_, [this, copy] { arrive(copy); });
      return;
    }
    if (!buffer.legs[leg].takes_turns) return cross(copy, leg, {});
    EngineQueue& queue = leg == 0 ? senders_[buffer.from].uploads : senders_[buffer.to].downloads;
    queue.emplace_back(copy, leg);
    if (queue.size() == 1) serve(queue);
  }

  void serve(EngineQueue& queue) {
    const auto [copy, leg] = queue.front();
    cross(copy, leg, [this, &queue] {
      queue.pop_front();
      if (!queue.empty()) serve(queue);
    });
  }

  void cross(Copy copy, std::size_t leg, sim::Callback then) {
    const Leg& part = copy.buffer->legs[leg];
    engine_.set_timer(part.setup, [this, copy, leg, demand = part.demand, then = std::move(then)] {
      engine_.start(demand, copy.tokens * copy.buffer->token.count(), [this, copy, leg, then] {
        travel(copy, leg + 1);
        if (then) then();
      });
    });
  }

  void arrive(Copy copy) {
    const Buffer& buffer = *copy.buffer;
    const double oldest = (engine_.now() - buffer.opened).seconds() - (copy.first + 1) * buffer.gap;
    carried_[buffer.phase].latencies.push_back({oldest - (copy.tokens - 1) * buffer.gap, oldest, copy.tokens});
    ++carried_[buffer.phase].tally.messages[buffer.token * copy.tokens];
    if ((buffer.inbox->awaited -= copy.tokens) == 0) graph_.release(buffer.inbox->task);
    --senders_[buffer.from].under_way[buffer.phase];
    send_next(senders_[buffer.from], buffer.phase);
    if (buffer.phase == traces::kCombine) return;
    undispatched_ -= copy.tokens;
    if (undispatched_ > 0) return;
    for (Sender& sender : senders_) send_next(sender, traces::kCombine);
  }

  const DriverContext& context_;
  sim::Engine& engine_;
  sim::TaskGraph& graph_;
  const cost_models::Machine& machine_;
  cost_models::ResourceMap resources_;
  int ep_;
  sim::WorkId marker_;
  sim::Duration completion_;
  std::vector<Sender> senders_;
  std::deque<Inbox> inboxes_;
  std::deque<Buffer> buffers_;
  double undispatched_ = 0;  // tokens
  traces::ByPhase<Carried> carried_;
};

}  // namespace

std::unique_ptr<ExchangeDriver> copy_driver(const DriverContext& context) {
  return std::make_unique<CopyDriver>(context);
}

}  // namespace hopcast::planner
