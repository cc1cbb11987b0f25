#include "ranks.hpp"

#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>

namespace hopcast::probe {
namespace {

// The first process leaves NCCL's id in a file beside the output, and removes it once all have joined.
ncclUniqueId agree_on_id(const Options& options, const std::string& path) {
  ncclUniqueId id = {};
  if (options.process == 0) HOPCAST_CHECK(ncclGetUniqueId(&id));
  if (options.processes == 1) return id;
  if (options.process == 0) {
    std::ofstream(path + ".partial", std::ios::binary).write(id.internal, sizeof id.internal);
    std::filesystem::rename(path + ".partial", path);
    return id;
  }
  while (!std::ifstream(path, std::ios::binary).read(id.internal, sizeof id.internal))
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  return id;
}

// A file left by an earlier launch must not be taken for this one's.
std::string launch_name() {
  std::string name;
  for (const char* key : {"SLURM_JOB_ID", "SLURM_STEP_ID", "TORCHELASTIC_RUN_ID", "PMIX_NAMESPACE", "MASTER_PORT"}) {
    if (const char* value = std::getenv(key)) name += value;
  }
  return std::to_string(std::hash<std::string>()(name));
}

}  // namespace

void check(ncclResult_t status, const char* what) {
  if (status != ncclSuccess)
    throw std::runtime_error(std::string(what) + ": " + ncclGetErrorString(status) + "; NCCL_DEBUG=INFO says more");
}

void on_each_rank(Session& session, int ranks, const std::function<void(const Communicator&)>& body) {
  const Options& options = session.options();
  const std::string path = options.output + "." + launch_name() + "." + std::to_string(session.next_meeting()) + ".id";
  if (options.process >= ranks) return;
  const ncclUniqueId id = agree_on_id(options, path);
  const auto run = [&](int rank, int device) {
    try {
      use(device);
      ncclComm_t handle = nullptr;
      HOPCAST_CHECK(ncclCommInitRank(&handle, ranks, id, rank));
      const Communicator world = {{handle, ncclCommDestroy}, rank, ranks};
      if (rank == 0) std::filesystem::remove(path);
      body(world);
    } catch (const std::exception& error) {
      std::cerr << "error: rank " << rank << ": " << error.what() << std::endl;
      std::_Exit(3);
    }
  };
  if (options.processes > 1) return run(options.process, options.local_process % session.devices());
  std::vector<std::jthread> threads;
  threads.reserve(ranks);
  for (int rank = 0; rank < ranks; ++rank) threads.emplace_back(run, rank, rank);
}

void start_collective(const std::string& op, const Communicator& group, const char* from, char* to, std::size_t bytes,
                      const Stream& stream) {
  ncclComm_t comm = group.handle.get();
  const std::size_t count = bytes / sizeof(float);
  const std::size_t part = count / group.size;
  if (op == "all_reduce") return HOPCAST_CHECK(ncclAllReduce(from, to, count, ncclFloat, ncclSum, comm, stream.get()));
  if (op == "all_gather") return HOPCAST_CHECK(ncclAllGather(from, to, part, ncclFloat, comm, stream.get()));
  if (op == "reduce_scatter")
    return HOPCAST_CHECK(ncclReduceScatter(from, to, part, ncclFloat, ncclSum, comm, stream.get()));
  if (op != "all_to_all" && op != "send_recv") throw std::invalid_argument("no collective is called " + op);
  const bool to_all = op == "all_to_all";
  HOPCAST_CHECK(ncclGroupStart());
  for (int step = to_all ? 0 : 1; step < (to_all ? group.size : 2); ++step) {
    const int target = (group.rank + step) % group.size;
    const int source = (group.rank + group.size - step) % group.size;
    const std::size_t stride = to_all ? part * sizeof(float) : 0;
    HOPCAST_CHECK(ncclSend(from + target * stride, to_all ? part : count, ncclFloat, target, comm, stream.get()));
    HOPCAST_CHECK(ncclRecv(to + source * stride, to_all ? part : count, ncclFloat, source, comm, stream.get()));
  }
  HOPCAST_CHECK(ncclGroupEnd());
}

void verify_collective(const std::string& op, const Communicator& group) {
  constexpr int kPart = 256;
  const int count = kPart * group.size;
  // Small whole numbers, whose sums are exact.
  const auto value = [](int rank, int i) { return static_cast<float>((rank * 31 + i * 7) % 101); };
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(group.rank, i);
  const std::size_t bytes = count * sizeof(float);
  const Buffer from = device_buffer(bytes);
  const Buffer to = device_buffer(bytes);
  const Stream stream = make_stream();
  copy(from.get(), values.data(), bytes, stream);
  start_collective(op, group, from.get(), to.get(), bytes, stream);
  await(stream);
  copy(values.data(), to.get(), bytes, stream);
  await(stream);
  for (int i = 0; i < (op == "reduce_scatter" ? kPart : count); ++i) {
    float expected = op == "all_gather"   ? value(i / kPart, i % kPart)
                     : op == "all_to_all" ? value(i / kPart, group.rank * kPart + i % kPart)
                     : op == "send_recv"  ? value((group.rank + group.size - 1) % group.size, i)
                                          : 0;
    for (int rank = 0; rank < group.size && op.find("reduce") != std::string::npos; ++rank)
      expected += value(rank, op == "all_reduce" ? i : group.rank * kPart + i);
    if (values[i] != expected) throw std::runtime_error(op + " gave a wrong result");
  }
}

double largest_over(const Communicator& group, double value, const Buffer& scratch, const Stream& stream) {
  auto each = static_cast<float>(value);
  copy(scratch.get(), &each, sizeof each, stream);
  HOPCAST_CHECK(ncclAllReduce(scratch.get(), scratch.get(), 1, ncclFloat, ncclMax, group.handle.get(), stream.get()));
  await(stream);
  copy(&each, scratch.get(), sizeof each, stream);
  await(stream);
  return each;
}

}  // namespace hopcast::probe
