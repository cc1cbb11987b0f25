#include "operations.hpp"

#include <algorithm>
#include <vector>

namespace hopcast::probe {
namespace {

constexpr int kVerifiedPart = 256;  // floats for each rank

bool is_pairwise(const std::string& op) { return op == "all_to_all" || op == "send_recv"; }

}  // namespace

void check(ncclResult_t status, const char* what) {
  if (status != ncclSuccess)
    throw std::runtime_error(std::string(what) + ": " + ncclGetErrorString(status) + "; NCCL_DEBUG=INFO says more");
}

std::size_t aligned_bytes(std::size_t bytes, int ranks) {
  const std::size_t unit = 16UL * ranks;
  return std::max(unit, bytes / unit * unit);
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
  if (!is_pairwise(op)) throw std::invalid_argument("no collective is called " + op);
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

std::size_t in_place_bytes(const std::string& op, std::size_t bytes) { return is_pairwise(op) ? 2 * bytes : bytes; }

void start_in_place(const std::string& op, const Communicator& group, char* buffer, std::size_t bytes,
                    const Stream& stream) {
  char* const own_part = buffer + bytes / group.size * group.rank;
  const char* const from = op == "all_gather" ? own_part : buffer;
  char* const to = op == "reduce_scatter" ? own_part : is_pairwise(op) ? buffer + bytes : buffer;
  start_collective(op, group, from, to, bytes, stream);
}

std::size_t verification_bytes(int ranks) { return 2 * sizeof(float) * kVerifiedPart * ranks; }

void verify_collective(const std::string& op, const Communicator& group, char* scratch, const Stream& stream) {
  const int count = kVerifiedPart * group.size;
  // Small whole numbers, whose sums are exact.
  const auto value = [](int rank, int i) { return static_cast<float>((rank * 31 + i * 7) % 101); };
  std::vector<float> values(count);
  for (int i = 0; i < count; ++i) values[i] = value(group.rank, i);
  const std::size_t bytes = count * sizeof(float);
  char* const from = scratch;
  char* const to = scratch + bytes;
  copy(from, values.data(), bytes, stream);
  start_collective(op, group, from, to, bytes, stream);
  await(stream);
  copy(values.data(), to, bytes, stream);
  await(stream);
  for (int i = 0; i < (op == "reduce_scatter" ? kVerifiedPart : count); ++i) {
    float expected = op == "all_gather"   ? value(i / kVerifiedPart, i % kVerifiedPart)
                     : op == "all_to_all" ? value(i / kVerifiedPart, group.rank * kVerifiedPart + i % kVerifiedPart)
                     : op == "send_recv"  ? value((group.rank + group.size - 1) % group.size, i)
                                          : 0;
    for (int rank = 0; rank < group.size && op.find("reduce") != std::string::npos; ++rank)
      expected += value(rank, op == "all_reduce" ? i : group.rank * kVerifiedPart + i);
    if (values[i] != expected) throw std::runtime_error(op + " gave a wrong result");
  }
}

}  // namespace hopcast::probe
