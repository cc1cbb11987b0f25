// Plays a script of `hopcast validate`.
//
// A send needs its receive posted, and two stages may each send before they receive. So receives are posted ahead, on a
// stream for each sender. A waiting receive is a running kernel, and one for a large message would hold many SMs all
// through the step. So each message follows a small header, for which the receiver waits on one SM. GEMMs leave those
// SMs alone, and `with_message_headers` of validate/runs/ charges for them and for the headers.
#include <algorithm>
#include <deque>
#include <optional>

#include "ranks.hpp"
#include "script.hpp"

namespace hopcast::probe {
namespace {

using Kind = Operation::Kind;

constexpr std::size_t kHeaderBytes = 16;
// From Hopper on, a GEMM's blocks run in pairs, so one SM that is taken can idle another.
constexpr int kSmsForAnInbox = 2;

// What one rank must have ready before it plays.
struct Needs {
  std::size_t input_bytes = 0;
  std::size_t output_bytes = 0;
  std::size_t message_bytes = kHeaderBytes;
  std::size_t host_bytes = 0;
  std::set<GemmShape> gemms;
  std::map<int, int> longest_lag;  // for each stream that it uses
  std::set<int> inboxes;

  void add(const Operation& op, const Run& run) {
    const auto raise = [](auto& most, auto value) { most = std::max(most, value); };
    longest_lag.try_emplace(op.stream, 0);
    if (op.kind == Kind::join) raise(longest_lag[op.other], op.lag);
    if (op.kind == Kind::receive) inboxes.insert(op.group);
    if (op.kind == Kind::upload || op.kind == Kind::download) raise(host_bytes, op.bytes);
    if (op.kind == Kind::gemm) {
      gemms.insert(shape_of(op, run));
      raise(input_bytes, op.gemm.input_bytes());
      raise(output_bytes, op.gemm.output_bytes());
    } else if (op.kind == Kind::move) {
      raise(input_bytes, op.bytes);
      raise(output_bytes, op.bytes);
    } else {
      raise(message_bytes, in_place_bytes(op.name, op.bytes));
    }
  }

  static GemmShape shape_of(const Operation& op, const Run& run) {
    GemmShape shape = op.gemm;
    shape.spare_sms = kSmsForAnInbox * run.inboxes;
    return shape;
  }
};

Needs needs_of(const ValidationRun& validation, int rank) {
  Needs needs = {.longest_lag = {{0, 0}}};
  for (const Run& run : validation.runs) {
    std::set<std::size_t> blocks;
    for (const Call& call : run.program_of(rank)) blocks.insert(call.block);
    for (const std::size_t block : blocks) {
      for (const Operation& op : validation.blocks[block]) needs.add(op, run);
    }
  }
  return needs;
}

// A stream, with an event at the end of each of its last operations.
class MarkedStream {
 public:
  MarkedStream(int priority, std::size_t remembered) : stream_(make_stream(priority)), ends_(remembered) {
    std::ranges::generate(ends_, [] { return make_event(); });
  }

  const Stream& stream() const { return stream_; }

  void mark_end() {
    if (!ends_.empty()) record(ends_[marked_++ % ends_.size()], stream_);
  }

  // Has `waiter` wait for all that was marked but the last `lag`.
  void await_all_but(std::size_t lag, const Stream& waiter) const {
    if (lag < marked_) wait_for(ends_[(marked_ - 1 - lag) % ends_.size()], waiter);
  }

 private:
  Stream stream_;
  std::vector<Event> ends_;
  std::size_t marked_ = 0;
};

class Player {
 public:
  Player(const ValidationRun& validation, const Needs& needs, std::vector<Communicator> groups)
      : validation_(validation),
        groups_(std::move(groups)),
        messages_(needs.message_bytes),
        host_(pinned_buffer(needs.host_bytes)) {
    // Streams that are made one after another get different hardware queues.
    for (const auto& [stream, lag] : needs.longest_lag)
      streams_.try_emplace(stream, stream == 0 ? kComputePriority : kCommunicationPriority, lag > 0 ? lag + 1 : 0);
    for (const int group : needs.inboxes) inboxes_.try_emplace(group);
    const Stream& compute = streams_.at(0).stream();
    kernels_.emplace(needs.input_bytes, needs.output_bytes, compute);
    for (const GemmShape& shape : needs.gemms) kernels_->load(shape, compute);
  }

  // Microseconds, on the slowest rank.
  double time(const Run& run, const Rank& rank, Session& session) {
    const Program& program = run.program_of(rank.world().rank);
    for_each_operation(program, [&](const Operation& op) {
      if (op.kind == Kind::receive) inboxes_.at(op.group).expected.push_back(op.bytes);
    });
    for (auto& [group, inbox] : inboxes_) post_receives(group, inbox);
    rank.largest(0);
    session.mark_progress();
    return rank.largest(microseconds_of([&] {
      for_each_operation(program, [&](const Operation& op) {
        issue(op, run);
        session.mark_progress();
      });
      HOPCAST_CHECK(cudaDeviceSynchronize());
    }));
  }

 private:
  // As in frameworks, communication goes ahead of compute.
  static constexpr int kComputePriority = 0;
  static constexpr int kCommunicationPriority = -1;
  static constexpr std::size_t kPostedAhead = 32;

  struct Inbox {
    MarkedStream receives = {kCommunicationPriority, kPostedAhead};
    std::deque<std::size_t> expected;  // the sizes of those that are not posted yet
    std::size_t unclaimed = 0;         // that are posted, and that the program has not reached
  };

  template <class Visit>
  void for_each_operation(const Program& program, const Visit& visit) const {
    for (const Call& call : program) {
      for (int done = 0; done < call.times; ++done) std::ranges::for_each(validation_.blocks[call.block], visit);
    }
  }

  // In a pair, the sender is rank 0.
  void post_receives(int group, Inbox& inbox) {
    for (; !inbox.expected.empty() && inbox.unclaimed < kPostedAhead; inbox.expected.pop_front(), ++inbox.unclaimed) {
      for (const std::size_t bytes : {kHeaderBytes, inbox.expected.front()}) {
        HOPCAST_CHECK(ncclRecv(messages_.next(bytes), bytes / sizeof(float), ncclFloat, 0, groups_[group].handle.get(),
                               inbox.receives.stream().get()));
      }
      inbox.receives.mark_end();
    }
  }

  void send(const Operation& op, const Stream& stream) {
    for (const std::size_t bytes : {kHeaderBytes, op.bytes}) {
      HOPCAST_CHECK(ncclSend(messages_.next(bytes), bytes / sizeof(float), ncclFloat, 1, groups_[op.group].handle.get(),
                             stream.get()));
    }
  }

  void receive(const Operation& op, const Stream& stream) {
    Inbox& inbox = inboxes_.at(op.group);
    inbox.receives.await_all_but(--inbox.unclaimed, stream);
    post_receives(op.group, inbox);
  }

  void join(const Operation& op, const Stream& stream) const {
    const MarkedStream& other = streams_.at(op.other);
    if (op.lag > 0) return other.await_all_but(op.lag, stream);
    record(joined_, other.stream());
    wait_for(joined_, stream);
  }

  void issue(const Operation& op, const Run& run) {
    MarkedStream& marked = streams_.at(op.stream);
    const Stream& stream = marked.stream();
    switch (op.kind) {
      case Kind::join:
        return join(op, stream);
      case Kind::gemm:
        kernels_->gemm(Needs::shape_of(op, run), stream);
        break;
      case Kind::move:
        kernels_->move(op.bytes, stream);
        break;
      case Kind::synchronize:
        await(stream);
        break;
      case Kind::upload:
        copy(host_.get(), messages_.next(op.bytes), op.bytes, stream);
        break;
      case Kind::download:
        copy(messages_.next(op.bytes), host_.get(), op.bytes, stream);
        break;
      case Kind::send:
        send(op, stream);
        break;
      case Kind::receive:
        receive(op, stream);
        break;
      case Kind::collective:
        start_in_place(op.name, groups_[op.group], messages_.next(in_place_bytes(op.name, op.bytes)), op.bytes, stream);
        break;
    }
    marked.mark_end();
  }

  const ValidationRun& validation_;
  std::vector<Communicator> groups_;
  // Operations on different streams may overlap in it, since nothing reads what they deliver.
  RotatingBuffer messages_;
  Buffer host_;
  Event joined_ = make_event();
  std::map<int, MarkedStream> streams_;
  std::map<int, Inbox> inboxes_;
  std::optional<ComputeKernels> kernels_;
};

// Each is checked with the operations that the script asks of it. That also makes NCCL's connections, which it would
// otherwise make in the middle of a run.
std::vector<Communicator> join_groups(const ValidationRun& validation, Rank& rank) {
  std::vector<Communicator> groups;
  for (const CommunicatorUse& use : validation.communicators) {
    const Communicator& own = groups.emplace_back(use.collectives.empty() ? Communicator() : rank.split(use.groups));
    if (!own.handle) continue;
    for (const std::string& op : use.collectives) rank.verify(op, own);
  }
  return groups;
}

void play_runs(Session& session, const ValidationRun& validation, Rank& rank) {
  const std::vector<Communicator> groups = join_groups(validation, rank);
  std::optional<Player> player;
  rank.set_up([&] { player.emplace(validation, needs_of(validation, rank.world().rank), groups); });
  for (const Run& run : validation.runs) {
    const auto time = [&] { return player->time(run, rank, session); };
    // The last run is the plan itself, which warms up until the GPU has settled at its power limit.
    const double settle_us = &run == &validation.runs.back() ? 1e6 * session.options().settle_s : 0;
    double warm_us = time();
    while (warm_us < settle_us) warm_us += time();
    std::vector<double> times(run.repeats);
    std::ranges::generate(times, time);
    if (rank.world().rank == 0) session.add("runs", Json::object(), summary_of(times));
  }
}

// A plan that is skipped must leave no runs.
void play_exchanges(Session& session, const Json& specs) {
  if (session.options().processes > 1) throw Unsupported("an exchange runs in one process");
  std::vector<Json> timings;
  for (const Json& spec : specs) timings.push_back(time_exchange(session, spec));
  for (const Json& timing : timings) session.add("runs", Json::object(), timing);
}

}  // namespace

void play(Session& session, Ranks& ranks, const Json& script) {
  session.set("script", script.at("digest"));
  int index = 0;
  for (const Json& part : script.at("rehearsals")) {
    const int needed = part.at("ranks");
    if (needed > ranks.count())
      throw std::invalid_argument("the script needs " + std::to_string(needed) + " GPUs and there are " +
                                  std::to_string(ranks.count()) + "; write it again with --gpus");
    session.series("plan " + std::to_string(++index), [&] {
      if (part.contains("exchanges")) return play_exchanges(session, part["exchanges"]);
      const ValidationRun validation = read_validation(part);
      ranks.run(needed, [&](Rank& rank) { play_runs(session, validation, rank); });
    });
  }
}

}  // namespace hopcast::probe
