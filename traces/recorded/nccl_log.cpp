// A log names communicators by their address in each process. This works out the job's ranks and groups from them.
#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"
#include "hopcast/traces/recorded/log_lines.hpp"

namespace hopcast::traces {
namespace {

// The job's rank for each communicator: that of its GPU in the widest one, or else the GPUs in order.
std::vector<Rank> ranks_of_comms(const std::vector<LoggedComm>& comms, int& world) {
  using Gpu = std::tuple<std::size_t, std::string, int, std::uint64_t>;  // "node9" comes before "node10"
  const auto gpu_of = [](const LoggedComm& comm) {
    return Gpu(comm.host.size(), comm.host, comm.device, comm.process);
  };
  for (const LoggedComm& comm : comms) {
    world = std::max(world, comm.size);
    if (comm.rank >= 0 || !comm.device_varies) continue;
    throw input::Error(comm.where,
                       fmt::format("one thread drives several GPUs, so the log does not say whose "
                                   "communicator {} is; keep its beginning, with NCCL_DEBUG_SUBSYS=INIT,COLL",
                                   input::printable(comm.pointer)));
  }
  std::map<Gpu, Rank> gpus;
  std::set<Rank> named;
  for (const LoggedComm& comm : comms) {
    Rank& rank = gpus.try_emplace(gpu_of(comm), -1).first->second;
    if (rank < 0 && comm.size == world && comm.rank >= 0) named.insert(rank = comm.rank);
  }
  if (named.size() < gpus.size()) {
    Rank next = 0;
    for (auto& [gpu, rank] : gpus) rank = next++;
    // Groups of one size must fit a whole number of times.
    world *= (next + world - 1) / world;
  }
  std::vector<Rank> ranks;
  ranks.reserve(comms.size());
  for (const LoggedComm& comm : comms) ranks.push_back(gpus.at(gpu_of(comm)));
  return ranks;
}

// The group of each communicator. Its ranks are in the communicator's own order, by which peers are numbered.
std::vector<int> groups_of_comms(const std::vector<LoggedComm>& comms, const std::vector<Rank>& ranks,
                                 Recording& recording) {
  std::vector<std::string> keys;
  std::map<std::string, std::map<std::pair<int, Rank>, int>> members;  // by key; each with its communicator
  std::map<std::pair<Rank, int>, int> unnamed;                         // so far, by rank and size
  for (int index = 0; index < static_cast<int>(comms.size()); ++index) {
    const LoggedComm& comm = comms[index];
    std::string key =
        comm.parent < 0 ? comm.id : fmt::format("{} of {}", comm.id, std::hash<std::string>()(keys[comm.parent]));
    if (key.empty() && comm.size > 0)
      key = fmt::format("{} from rank {}", ++unnamed[{ranks[index], comm.size}], ranks[index] / comm.size * comm.size);
    keys.push_back(fmt::format("{}, of {} ranks", key, comm.size));
    if (comm.size > 0) members[keys.back()][{comm.rank, ranks[index]}] = index;
  }
  std::vector<int> groups(comms.size(), -1);
  bool is_assumed = false;
  for (const auto& [key, seen] : members) {
    const LoggedComm& comm = comms[seen.begin()->second];
    Group group = {key};
    if (static_cast<int>(seen.size()) == comm.size) {
      for (const auto& [place, index] : seen) group.ranks.push_back(place.second);
    } else if (comm.size < recording.world) {
      const Rank first = std::min(seen.begin()->first.second / comm.size * comm.size, recording.world - comm.size);
      for (int member = 0; member < comm.size; ++member) group.ranks.push_back(first + member);
    }
    const bool is_known = !comm.id.empty() && static_cast<int>(seen.size()) == comm.size;
    is_assumed = is_assumed || (!is_known && comm.size > 1 && comm.size < recording.world);
    const int id = recording.groups.add(group);
    for (const auto& [place, index] : seen) groups[index] = id;
  }
  if (is_assumed) {
    recording.warnings.emplace_back(
        "the log does not show who is in each communicator, so neighbouring ranks are "
        "assumed; keep every rank's beginning, with NCCL_DEBUG_SUBSYS=INIT,COLL");
  }
  return groups;
}

// Sends and receives that follow each other in one communicator were posted together, until one repeats.
class Batch {
 public:
  bool takes(const Message& message) const {
    return parts_.empty() || (message.role != Role::collective && message.group == parts_.begin()->second.group &&
                              !parts_.contains({message.role, message.peer}));
  }
  void add(const Message& message) { parts_[{message.role, message.peer}] = message; }

  // PyTorch writes an all-to-all as a send to every rank. Otherwise the sends go first, as they block nothing.
  std::vector<Message> take(const Recording& recording, Rank own) {
    std::vector<Message> messages;
    Message all = {Role::collective, CollectiveOp::all_to_all, sim::Bytes()};
    int others = 0;
    for (const auto& [key, message] : std::exchange(parts_, {})) {
      messages.push_back(message);
      if (message.role != Role::send) continue;
      all.group = message.group;
      *all.bytes += *message.bytes;
      others += message.peer == own ? recording.world : 1;
    }
    if (all.group < 0) return messages;
    // Two neighbours are all that a stage of a short pipeline has, so three ranks do not tell.
    const int size = size_of(recording.groups[all.group], recording.world);
    return others >= std::max(size - 1, std::min(3, recording.world)) && others > 1 ? std::vector{all} : messages;
  }

 private:
  std::map<std::pair<Role, Rank>, Message> parts_;
};

}  // namespace

Recording read_nccl_log(const Paths& files) {
  LogLines lines = read_log_lines(files);
  Recording recording = {.has_compute = false, .warnings = std::move(lines.warnings)};
  const std::vector<Rank> ranks = ranks_of_comms(lines.comms, recording.world);
  const std::vector<int> groups = groups_of_comms(lines.comms, ranks, recording);

  std::map<Rank, std::pair<RankRecord, Batch>> records;
  const auto issue = [&](RankRecord& record, const Message& message, std::uint32_t sequence) {
    record.activities.push_back({.name = recording.names.add(std::string(name_of(message))),
                                 .message = recording.messages.add(message),
                                 .sequence = sequence});
  };
  const auto flush = [&](RankRecord& record, Batch& batch) {
    for (const Message& message : batch.take(recording, record.rank)) issue(record, message, 0);
  };
  for (; !lines.calls.empty(); lines.calls.pop_front()) {
    const LoggedCall& call = lines.calls.front();
    auto& [record, batch] = records[ranks[call.comm]];
    if (record.census.events++ == 0) {
      record.rank = ranks[call.comm];
      record.file = files[lines.comms[call.comm].file];
      record.streams = {"calls"};
    }
    Message message = lines.messages[call.message];
    message.group = groups[call.comm];
    if (message.group < 0) throw input::Error(lines.comms[call.comm].where, "one GPU has this communicator twice");
    const std::vector<Rank>& members = recording.groups[message.group].ranks;
    if (message.peer >= 0 && !members.empty()) message.peer = members[message.peer];
    if (!batch.takes(message)) flush(record, batch);
    message.role == Role::collective ? issue(record, message, call.sequence) : batch.add(message);
  }
  recording.ranks.reserve(records.size());
  for (auto& [rank, entry] : records) {
    flush(entry.first, entry.second);
    recording.ranks.push_back(std::move(entry.first));
  }
  return recording;
}

}  // namespace hopcast::traces
