// NCCL. Each operation is a kernel that stays resident until every peer has done its part.
#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include <nccl.h>
#include <unistd.h>

#include "mailboxes.hpp"
#include "memory.hpp"

using namespace hopcast::emulation;

// NOLINTNEXTLINE(readability-identifier-naming): NCCL's handle points to this
struct ncclComm {
  std::shared_ptr<Mailboxes> mailboxes;
  int rank = 0;
  int size = 0;
  // NCCL orders a communicator's operations through a stream of its own, and has a second one for the host's work.
  // Both take their turn of the hardware queues.
  Stream device_stream;
  Stream host_stream;
};

namespace {

// What the ranks tell each other as a communicator is made.
struct Introduction {
  pid_t process = getpid();
  int device = current_device();
  int colour = 0;
  int key = 0;
  ncclUniqueId id = {};
};

// The sends and receives since ncclGroupStart.
struct OpenGroup {
  bool is_open = false;
  ncclComm_t comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Transfer> transfers;
};

OpenGroup& open_group() {
  thread_local OpenGroup group;
  return group;
}

char* bytes_at(const void* data, std::size_t offset = 0) {
  return static_cast<char*>(const_cast<void*>(data)) + offset;
}

// Blocks until every rank has called it.
std::vector<Introduction> introduce(Machine& machine, ncclComm& comm, Introduction own, const std::string& call) {
  machine.wait_for(call, comm.device_stream.last);
  std::vector<Introduction> all(comm.size);
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < comm.size; ++peer) {
    transfers.push_back({peer, true, bytes_at(&own), sizeof own});
    transfers.push_back({peer, false, bytes_at(&all[peer]), sizeof own});
  }
  machine.wait_until(call,
                     [&] { return comm.mailboxes->advance(comm.rank, transfers, sizeof own) == Progress::finished; });
  return all;
}

ncclResult_t join(Machine& machine, ncclComm_t* made, int size, const ncclUniqueId& id, int rank) {
  const std::shared_ptr<Mailboxes> mailboxes =
      Mailboxes::open(std::string(id.internal, strnlen(id.internal, sizeof id)));
  if (mailboxes == nullptr) return ncclSystemError;
  if (size > Mailboxes::kMostRanks) fault("a communicator has too many ranks for the emulation");
  machine.sleep(std::chrono::milliseconds(machine.settings().set_up_ms));
  wait_as_memory_call(machine, "making a communicator");
  *made = new ncclComm{mailboxes, rank, size, machine.make_stream(), machine.make_stream()};
  for (const Introduction& peer : introduce(machine, **made, {}, "making a communicator")) {
    // Within one process NCCL turns peer access on, and never off again.
    if (peer.process == getpid() && peer.device != current_device() && machine.settings().has_p2p)
      machine.device(current_device()).peers.insert(peer.device);
  }
  return ncclSuccess;
}

// NCCL runs without it, but more slowly than any prediction.
void require_alignment(const void* data, std::size_t bytes) {
  constexpr std::size_t kWidestLoad = 16;
  if (reinterpret_cast<std::uintptr_t>(data) % kWidestLoad != 0 || (bytes > kWidestLoad && bytes % kWidestLoad != 0))
    fault("a rank's part of " + std::to_string(bytes) + " bytes is not aligned to 16");
}

// A small message takes one SM, and a large one as many as between two GPUs on an NVSwitch.
int sms_for_message(std::size_t bytes) { return bytes <= 64 ? 1 : 16; }

ncclResult_t launch(
    const std::string& name, ncclComm_t comm, cudaStream_t stream, std::vector<Transfer> transfers,
    const std::function<void()>& finish = [] {}) {
  const Machine::Access machine;
  const int device = comm->device_stream.device;
  if (stream->device != device) return ncclInvalidUsage;
  for (const Transfer& transfer : transfers) {
    if (!transfer.sends) continue;
    require_on_device(device, transfer.data, transfer.bytes, "the input of " + name);
    require_alignment(transfer.data, transfer.bytes);
  }
  const bool only_receives = transfers.size() == 1 && !transfers[0].sends;
  Work work = {.name = name,
               .after = {comm->device_stream.last},
               .receive_sms = only_receives ? sms_for_message(transfers[0].bytes) : 0};
  work.advance = [=, mailboxes = comm->mailboxes, rank = comm->rank,
                  most = machine->settings().largest_moved]() mutable {
    const Progress progress = mailboxes->advance(rank, transfers, most);
    if (progress == Progress::finished) finish();
    return progress;
  };
  WorkPointer& previous = machine->device(device).last_communication;
  if (machine->settings().orders_communicators) work.after.push_back(previous);
  previous = machine->launch(*stream, std::move(work), machine->settings().loads_lazily);
  machine->issue(comm->device_stream, {.name = "NCCL's own wait for " + name, .after = {previous}});
  return ncclSuccess;
}

void require_output(ncclComm_t comm, void* to, std::size_t bytes) {
  const Machine::Access machine;
  require_on_device(comm->device_stream.device, to, bytes, "the output of an NCCL call");
}

// Each rank sends `count` floats to each peer, from `stride` floats further on for each, and reduces what it receives.
ncclResult_t reduce(const std::string& name, const void* from, std::size_t stride, void* to, std::size_t count,
                    ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  const std::size_t bytes = count * sizeof(float);
  require_output(comm, to, bytes);
  const std::size_t reduced = bytes > Machine::Access()->settings().largest_moved ? 0 : count;
  const auto parts = std::make_shared<std::vector<std::vector<float>>>(comm->size, std::vector<float>(reduced));
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < comm->size; ++peer) {
    transfers.push_back({peer, true, bytes_at(from, peer * stride * sizeof(float)), bytes});
    transfers.push_back({peer, false, bytes_at(parts->at(peer).data()), bytes});
  }
  return launch(name, comm, stream, transfers, [=] {
    for (std::size_t i = 0; i < reduced; ++i) {
      float result = op == ncclMax ? parts->front()[i] : 0;
      for (const std::vector<float>& part : *parts)
        result = op == ncclMax ? std::max(result, part[i]) : result + part[i];
      static_cast<float*>(to)[i] = result;
    }
  });
}

ncclResult_t send_or_receive(const Transfer& transfer, ncclComm_t comm, cudaStream_t stream) {
  if (transfer.peer < 0 || transfer.peer >= comm->size) return ncclInvalidArgument;
  OpenGroup& group = open_group();
  if (!group.is_open) return launch(transfer.sends ? "ncclSend" : "ncclRecv", comm, stream, {transfer});
  group.comm = comm;
  group.stream = stream;
  group.transfers.push_back(transfer);
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclSystemError ? "the root of this id cannot be reached" : "emulated failure";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  Mailboxes::create().copy(id->internal, sizeof id->internal);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  const Machine::Access machine;
  return join(*machine, comm, size, id, rank);
}

// The probe's keys are the new ranks.
ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t* part, ncclConfig_t* /*config*/) {
  if (comm == nullptr) return ncclInvalidArgument;
  const Machine::Access machine;
  Introduction own = {.colour = colour, .key = key};
  if (colour != NCCL_SPLIT_NOCOLOR && key == 0) ncclGetUniqueId(&own.id);
  std::vector<Introduction> members = introduce(*machine, *comm, own, "ncclCommSplit");
  *part = nullptr;
  if (colour == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  std::erase_if(members, [&](const Introduction& other) { return other.colour != colour; });
  return join(*machine, part, static_cast<int>(members.size()), std::ranges::min(members, {}, &Introduction::key).id,
              key);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const Machine::Access machine;
  wait_as_memory_call(*machine, "ncclCommDestroy");
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t /*type*/, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return reduce("ncclAllReduce", from, 0, to, count, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t /*type*/, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return reduce("ncclReduceScatter", from, count, to, count, op, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t /*type*/, ncclComm_t comm,
                           cudaStream_t stream) {
  const std::size_t bytes = count * sizeof(float);
  require_output(comm, to, bytes * comm->size);
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < comm->size; ++peer) {
    transfers.push_back({peer, true, bytes_at(from), bytes});
    transfers.push_back({peer, false, bytes_at(to, peer * bytes), bytes});
  }
  return launch("ncclAllGather", comm, stream, transfers);
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return send_or_receive({peer, true, bytes_at(from), count * sizeof(float)}, comm, stream);
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t /*type*/, int peer, ncclComm_t comm, cudaStream_t stream) {
  require_output(comm, to, count * sizeof(float));
  return send_or_receive({peer, false, bytes_at(to), count * sizeof(float)}, comm, stream);
}

ncclResult_t ncclGroupStart() {
  open_group().is_open = true;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const OpenGroup group = std::exchange(open_group(), {});
  return launch("a group of sends and receives", group.comm, group.stream, group.transfers);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
