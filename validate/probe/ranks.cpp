#include "ranks.hpp"

#include <algorithm>
#include <iostream>
#include <optional>

#include "meeting.hpp"

namespace hopcast::probe {
namespace {

// Every rank throws this at the same point, so none is left waiting.
struct SkippedByAll : Unsupported {
  SkippedByAll(const std::string& reason, bool is_own) : Unsupported(reason), is_own_reason(is_own) {}
  bool is_own_reason;
};

std::shared_ptr<ncclComm> join_by_id(const ncclUniqueId& id, int rank, int ranks) {
  ncclComm_t handle = nullptr;
  HOPCAST_CHECK(ncclCommInitRank(&handle, ranks, id, rank));
  return {handle, ncclCommDestroy};
}

std::shared_ptr<ncclComm> split_off(const std::shared_ptr<ncclComm>& whole, int colour, int rank) {
  ncclComm_t handle = nullptr;
  HOPCAST_CHECK(ncclCommSplit(whole.get(), colour, rank, &handle, nullptr));
  return handle == nullptr ? nullptr : std::shared_ptr<ncclComm>(handle, ncclCommDestroy);
}

// A rank's failure is not caught, since that would unwind its stack, and freeing its memory would wait for kernels that
// wait for it. It ends the process from where it was thrown.
[[noreturn]] void exit_with_failure() {
  try {
    if (std::current_exception()) throw;
  } catch (const std::exception& error) {
    std::cerr << std::string("error: ") + error.what() + "\n";
  }
  std::_Exit(kFailed);
}

}  // namespace

Rank::Rank(Session& session, const std::function<Communicator()>& join, int ranks, std::barrier<>& threads)
    : session_(session),
      threads_(threads),
      stream_(make_stream()),
      scratch_(device_buffer(verification_bytes(ranks))),
      world_(join()) {
  threads_.arrive_and_wait();
}

void Rank::set_up(const std::function<void()>& work) {
  session_.patiently([&] {
    std::optional<std::string> failure;
    threads_.arrive_and_wait();
    try {
      work();
    } catch (const Unsupported& reason) {
      failure = reason.what();
    }
    threads_.arrive_and_wait();
    const int last_to_fail = static_cast<int>(largest(failure ? world_.rank : -1));
    if (last_to_fail < 0) return;
    const std::string reason = failure ? "rank " + std::to_string(world_.rank) + ": " + *failure
                                       : "rank " + std::to_string(last_to_fail) + " could not set it up";
    if (failure && session_.options().process != 0) std::cerr << reason + "\n";
    throw SkippedByAll(reason, failure.has_value());
  });
}

Communicator Rank::split(const std::vector<std::vector<int>>& groups) {
  Communicator own;
  int colour = NCCL_SPLIT_NOCOLOR;
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const std::vector<int>& members = groups[index];
    const auto place = std::ranges::find(members, world_.rank);
    if (place == members.end()) continue;
    colour = static_cast<int>(index);
    own = {nullptr, static_cast<int>(place - members.begin()), static_cast<int>(members.size())};
  }
  set_up([&] { own.handle = split_off(world_.handle, colour, own.rank); });
  return own;
}

void Rank::verify(const std::string& op, const Communicator& group) const {
  session_.patiently([&] { verify_collective(op, group, scratch_.get(), stream_); });
}

double Rank::largest(double value) const {
  if (world_.size == 1) return value;
  auto each = static_cast<float>(value);
  copy(scratch_.get(), &each, sizeof each, stream_);
  HOPCAST_CHECK(
      ncclAllReduce(scratch_.get(), scratch_.get(), 1, ncclFloat, ncclMax, world_.handle.get(), stream_.get()));
  await(stream_);
  copy(&each, scratch_.get(), sizeof each, stream_);
  await(stream_);
  return each;
}

Ranks::Ranks(Session& session) : session_(session) {
  if (session.options().processes > 1) meet();
}

int Ranks::count() const { return processes_ ? session_.options().processes : session_.devices(); }

int Ranks::own_device() const { return session_.options().local_process % session_.devices(); }

void Ranks::meet() {
  const Options& options = session_.options();
  const std::filesystem::path folder = std::filesystem::absolute(options.output + ".meeting");
  session_.series("meeting the other processes in " + folder.string(), [&] {
    session_.patiently([&] {
      use(own_device());
      ncclUniqueId id = {};
      std::optional<MeetingHost> host;
      if (options.process == 0) {
        HOPCAST_CHECK(ncclGetUniqueId(&id));
        host.emplace(folder, id);
      } else {
        id = ask_for_id(folder);
      }
      processes_ = join_by_id(id, options.process, options.processes);
    });
  });
  if (!processes_) throw std::runtime_error("the processes could not meet");
}

void Ranks::run(int ranks, const std::function<void(Rank&)>& body) {
  const int size = processes_ ? count() : ranks;
  ncclUniqueId id = {};
  if (!processes_ && size > 1) session_.patiently([&] { HOPCAST_CHECK(ncclGetUniqueId(&id)); });
  const auto join = [&](int thread) -> Communicator {
    const int rank = processes_ ? session_.options().process : thread;
    if (size == 1) return {nullptr, rank, size};
    return {processes_ ? split_off(processes_, 0, rank) : join_by_id(id, rank, size), rank, size};
  };
  const int thread_count = processes_ ? 1 : size;
  std::barrier<> barrier(thread_count);
  std::vector<std::optional<SkippedByAll>> skips(thread_count);
  const auto run_rank = [&](int thread) {
    std::optional<Rank> rank;
    session_.patiently([&] {
      use(processes_ ? own_device() : thread);
      rank.emplace(
          session_, [&] { return join(thread); }, size, barrier);
    });
    try {
      body(*rank);
    } catch (const SkippedByAll& skipped) {
      skips[thread] = skipped;
    }
  };
  std::set_terminate(exit_with_failure);
  std::vector<std::thread> threads;
  for (int thread = 0; thread < thread_count; ++thread) threads.emplace_back(run_rank, thread);
  for (std::thread& thread : threads) thread.join();

  if (!skips[0]) return;
  const auto at_fault = std::ranges::find_if(skips, [](const auto& skip) { return skip->is_own_reason; });
  throw Unsupported((at_fault != skips.end() ? *at_fault : skips[0])->what());
}

}  // namespace hopcast::probe
