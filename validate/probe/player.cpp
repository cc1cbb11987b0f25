// Plays a script of `hopcast validate`: blocks of operations on streams, and runs that call them on each rank.
#include <algorithm>
#include <deque>

#include "gemm.hpp"
#include "ranks.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

// Read once, so that issuing it costs what a plain launch does.
struct Operation {
  explicit Operation(const Json& op)
      : kind(op.at("kind")),
        stream(op.at("stream")),
        group(op.value("group", 0)),
        other(op.value("other", 0)),
        lag(op.value("lag", 0)),
        bytes(op.value("bytes", std::size_t())) {
    if (kind == "gemm") gemm = {op.at("m"), op.at("n"), op.at("k"), op.at("batch"), op.at("fp8"), op.at("accumulates")};
  }

  std::string kind;
  int stream;
  int group;
  int other;  // the stream that a join waits for
  int lag;
  std::size_t bytes;
  GemmShape gemm;
};

using Blocks = std::vector<std::vector<Operation>>;

std::size_t largest_buffer(const Blocks& blocks, bool on_host) {
  std::size_t bytes = 16;
  for (const std::vector<Operation>& block : blocks) {
    for (const Operation& op : block) {
      if (!on_host || op.kind == "upload" || op.kind == "download")
        bytes = std::max({bytes, op.bytes, op.kind == "gemm" ? op.gemm.bytes() : 0});
    }
  }
  return bytes;
}

class Player {
 public:
  Player(const Json& script, const Blocks& blocks, Communicator world)
      : blocks_(blocks),
        world_(std::move(world)),
        gemms_(largest_buffer(blocks, false)),
        landing_(device_buffer(largest_buffer(blocks, false))),
        host_(pinned_buffer(largest_buffer(blocks, true))) {
    // As in frameworks, communication goes ahead of compute.
    for (int stream = 0; stream < script.at("streams"); ++stream)
      queues_.push_back({make_stream(stream == 0 ? 0 : -1)});
    for (const Json& groups : script.at("communicators")) join_group(groups);
  }

  // Microseconds, on the slowest rank.
  double time(const Json& calls, Session& session) {
    for (const Json& call : calls) {
      for (const Operation& op : blocks_.at(call[0])) {
        if (op.kind == "receive")
          inboxes_[op.group].expected.insert(inboxes_[op.group].expected.end(), call[1].get<std::size_t>(), op.bytes);
      }
    }
    slowest(0);
    return slowest(microseconds_of([&] {
      for (auto& [group, inbox] : inboxes_) post_receives(group, inbox);
      for (const Json& call : calls) {
        for (int times = call[1]; times > 0; --times, session.mark_progress()) {
          for (const Operation& op : blocks_[call[0]]) issue(op);
        }
      }
      HOPCAST_CHECK(cudaDeviceSynchronize());
    }));
  }

 private:
  struct Queue {
    Stream stream;
    std::deque<Event> ends;  // of its last operations, if it is a side stream
  };
  struct Inbox {
    Stream stream = make_stream(-1);
    std::deque<std::size_t> expected;
    std::deque<Event> posted;
  };

  double slowest(double time) {
    return world_.size > 1 ? largest_over(world_, time, landing_, queues_[0].stream) : time;
  }

  // Checking every operation also makes NCCL's connections, which it would otherwise do in the middle of a run.
  void join_group(const Json& groups) {
    Communicator& own = groups_.emplace_back();
    int colour = NCCL_SPLIT_NOCOLOR;
    for (std::size_t index = 0; index < groups.size(); ++index) {
      const std::vector<int> members = groups[index];
      const auto place = std::ranges::find(members, world_.rank);
      if (place == members.end()) continue;
      colour = static_cast<int>(index);
      own = {nullptr, static_cast<int>(place - members.begin()), static_cast<int>(members.size())};
    }
    if (groups.empty()) return;
    ncclComm_t handle = nullptr;
    HOPCAST_CHECK(ncclCommSplit(world_.handle.get(), colour, own.rank, &handle, nullptr));
    if (handle == nullptr) return;
    own.handle.reset(handle, ncclCommDestroy);
    for (const char* op : {"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "send_recv"})
      verify_collective(op, own);
  }

  Event mark(const Stream& stream) {
    constexpr std::size_t kEvents = 8192;
    if (events_.size() < kEvents) events_.push_back(make_event());
    Event event = events_[marks_++ % kEvents];
    HOPCAST_CHECK(cudaEventRecord(event.get(), stream.get()));
    return event;
  }

  // A send needs its receive posted, and two stages may each send before they receive. So receives are posted ahead.
  void post_receives(int group, Inbox& inbox) {
    constexpr std::size_t kAhead = 32;
    for (; !inbox.expected.empty() && inbox.posted.size() < kAhead; inbox.expected.pop_front()) {
      HOPCAST_CHECK(ncclRecv(landing_.get(), inbox.expected.front() / sizeof(float), ncclFloat, 0,
                             groups_.at(group).handle.get(), inbox.stream.get()));
      inbox.posted.push_back(make_event());
      HOPCAST_CHECK(cudaEventRecord(inbox.posted.back().get(), inbox.stream.get()));
    }
  }

  void issue(const Operation& op) {
    Queue& queue = queues_.at(op.stream);
    const Stream& stream = queue.stream;
    const auto wait_for = [&](const Event& event) { HOPCAST_CHECK(cudaStreamWaitEvent(stream.get(), event.get(), 0)); };
    if (op.kind == "join") {
      const Queue& other = queues_.at(op.other);
      if (op.lag == 0) wait_for(mark(other.stream));
      if (op.lag > 0 && std::ssize(other.ends) > op.lag) wait_for(other.ends.end()[-1 - op.lag]);
      return;
    }
    if (op.kind == "gemm") {
      gemms_.run(op.gemm, stream);
    } else if (op.kind == "move") {
      launch(Move{reinterpret_cast<Word*>(gemms_.output()), reinterpret_cast<Word*>(gemms_.input())},
             op.bytes / sizeof(Word), stream.get());
    } else if (op.kind == "synchronize") {
      await(stream);
    } else if (op.kind == "upload" || op.kind == "download") {
      op.kind == "upload" ? copy(host_.get(), gemms_.input(), op.bytes, stream)
                          : copy(landing_.get(), host_.get(), op.bytes, stream);
    } else if (op.kind == "send") {
      HOPCAST_CHECK(ncclSend(gemms_.input(), op.bytes / sizeof(float), ncclFloat, 1, groups_.at(op.group).handle.get(),
                             stream.get()));
    } else if (op.kind == "receive") {
      Inbox& inbox = inboxes_.at(op.group);
      wait_for(inbox.posted.front());
      inbox.posted.pop_front();
      post_receives(op.group, inbox);
    } else {
      start_collective(op.kind, groups_.at(op.group), gemms_.input(), landing_.get(), op.bytes, stream);
    }
    if (op.stream != 0) queue.ends.push_back(mark(stream));
  }

  const Blocks& blocks_;
  Communicator world_;
  Gemms gemms_;
  Buffer landing_;
  Buffer host_;
  std::vector<Queue> queues_;
  std::vector<Communicator> groups_;
  std::map<int, Inbox> inboxes_;
  std::vector<Event> events_;
  std::size_t marks_ = 0;
};

void play_runs(Session& session, const Json& script, const Blocks& blocks, const Communicator& world) {
  Player player(script, blocks, world);
  for (const Json& run : script.at("runs")) {
    std::vector<double> times;
    for (int repeat = 0; repeat <= run.at("repeats"); ++repeat)
      times.push_back(
          player.time(run.at("programs").at(run.at("program_of_rank").at(world.rank).get<std::size_t>()), session));
    if (world.rank == 0) session.add("runs", Json::object(), summary_of({times.begin() + 1, times.end()}));
  }
}

}  // namespace

void play(Session& session, const Json& script) {
  session.set("script", script.at("digest"));
  const int gpus = session.options().processes > 1 ? session.options().processes : session.devices();
  int index = 0;
  for (const Json& part : script.at("rehearsals")) {
    const int ranks = part.at("ranks");
    if (ranks > gpus)
      throw std::invalid_argument("the script needs " + std::to_string(ranks) + " GPUs and there are " +
                                  std::to_string(gpus) + "; write it again with --gpus");
    session.series("plan " + std::to_string(++index), [&] {
      if (part.contains("exchanges")) {
        if (session.options().processes > 1) throw Unsupported("an exchange runs in one process");
        for (const Json& spec : part["exchanges"]) session.add("runs", Json::object(), time_exchange(session, spec));
        return;
      }
      Blocks blocks;
      for (const Json& block : part.at("blocks")) blocks.emplace_back(block.begin(), block.end());
      if (ranks > 1)
        return on_each_rank(session, ranks,
                            [&](const Communicator& world) { play_runs(session, part, blocks, world); });
      use(0);
      if (session.options().process == 0) play_runs(session, part, blocks, {nullptr, 0, 1});
    });
  }
}

}  // namespace hopcast::probe
