// Small recordings, written as their makers' tools would write them.
#pragma once

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {

using testing::near;
using testing::TempFolder;

inline constexpr const char* kTwoOnPcie =
    " --cluster dgx-a100-40gb --set cluster.gpus_per_node=2 --set cluster.intra_node=pcie --set cluster.pcie=gen3x16"
    " --set cluster.gpus_per_switch=2 --set cluster.cpu_sockets=1";
inline constexpr const char* kTwoOnNvlink = " --cluster dgx-a100-40gb --set cluster.gpus_per_node=2";

inline std::string text_of(const std::string& path) { return input::read_file(path, sim::mebibytes(64)); }

inline std::string replaced(std::string text, const std::string& old, const std::string& with) {
  REQUIRE(text.find(old) != std::string::npos);
  for (std::size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += with.size())
    text.replace(at, old.size(), with);
  return text;
}

inline double figure(const nlohmann::json& json, const char* key) { return json.at(key).get<double>(); }

inline nlohmann::json message_in(const nlohmann::json& answer, const std::string& op, std::int64_t bytes) {
  for (const nlohmann::json& message : answer["messages"]) {
    if (message["op"] == op && message["bytes"] == bytes) return message;
  }
  FAIL("no " << op << " of " << bytes << " bytes in " << answer["messages"].dump());
  return {};
}

inline std::string refusal(const std::string& line) {
  const Outcome outcome = hopcast(line);
  INFO(line << "\n" << outcome.err);
  REQUIRE(outcome.status == 2);
  return outcome.err;
}

// PyTorch's profiler. Times are in microseconds, and a launch's time serves as its correlation.
class Profiled {
 public:
  Profiled(int rank, int world) : rank_(rank), world_(world) {}

  Profiled& range(const std::string& category, const std::string& name, int start, int time,
                  const std::string& args = "") {
    events_ += fmt::format(R"({}{{"ph":"X","cat":"{}","name":"{}","pid":1,"tid":1,"ts":{},"dur":{},"args":{{{}}}}})",
                           events_.empty() ? "" : ",\n", category, name, start, time, args);
    return *this;
  }
  Profiled& step(int number, int start, int time) {
    return range("user_annotation", fmt::format("ProfilerStep#{}", number), start, time);
  }
  Profiled& call(const std::string& name, int start, int time) {
    return range("cuda_runtime", name, start, time, fmt::format(R"("correlation":{})", start));
  }
  Profiled& kernel(const std::string& name, int stream, int launch, int start, int time, const std::string& args = "") {
    return call("cudaLaunchKernel", launch, 1)
        .range("kernel", name, start, time,
               fmt::format(R"("stream":{},"correlation":{}{}{})", stream, launch, args.empty() ? "" : ",", args));
  }

  Profiled& on(const std::string& gpu) {
    devices_ = fmt::format(R"("deviceProperties":[{{"id":0,"name":"{}"}}],)", gpu);
    return *this;
  }

  std::string text() const {
    return fmt::format("{{{}\"distributedInfo\":{{\"rank\":{},\"world_size\":{}}},\n\"traceEvents\":[\n{}\n]}}\n",
                       devices_, rank_, world_, events_);
  }
  std::string save(const TempFolder& folder) const { return folder.write(fmt::format("rank{}.json", rank_), text()); }

 private:
  int rank_;
  int world_;
  std::string devices_;
  std::string events_;
};

inline std::string kernel_args(const std::string& name, int elements, const std::string& type, int ranks) {
  return fmt::format(R"("Collective name":"{}","In msg nelems":{},"dtype":"{}","Group size":{})", name, elements, type,
                     ranks);
}

// Protocol buffers by hand, so that the reader is not tested against the project's own writer alone.
namespace wire {

inline std::string varint(std::uint64_t value) {
  return value < 128 ? std::string(1, static_cast<char>(value))
                     : static_cast<char>(value % 128 + 128) + varint(value / 128);
}
inline std::string sized(const std::string& bytes) { return varint(bytes.size()) + bytes; }
inline std::string field(int number, std::uint64_t value) { return varint(8ULL * number) + varint(value); }
inline std::string field(int number, const std::string& bytes) { return varint(8ULL * number + 2) + sized(bytes); }

inline std::string header() { return sized(field(1, "0.0.4")); }
inline std::string attribute(const std::string& name, std::uint64_t value) {
  return field(10, field(1, name) + field(9, value));
}
inline std::string after(int id) { return field(5, varint(id)); }
inline std::string node(int id, int type, const std::string& rest) {
  return sized(field(1, id) + field(2, fmt::format("node {}", id)) + field(3, type) + rest);
}
inline std::string compute(int id, int microseconds, const std::string& rest = "") {
  return node(id, 4, field(7, microseconds) + rest);
}
inline std::string collective(int id, int type, int bytes, const std::string& rest = "") {
  return node(id, 7, attribute("comm_type", type) + attribute("comm_size", bytes) + rest);
}

// 1 ms of compute; an all-gather of 1 MiB from each rank beside 5 ms more; then 2 ms that need both.
inline std::string gathering() {
  return header() + compute(1, 1000) + collective(2, 2, 1 << 20, after(1)) + compute(3, 5000, after(1)) +
         compute(4, 2000, after(2) + after(3));
}

}  // namespace wire

// NCCL_DEBUG=INFO, with one process to a GPU. `comm` tells a process's communicators apart.
inline std::string log_prefix(int rank) { return fmt::format("node:{0}:{0} [{1}] NCCL INFO ", 100 + rank, rank); }
inline std::string log_creation(int gpu, int comm, int rank, int ranks, int id) {
  return log_prefix(gpu) +
         fmt::format("ncclCommInitRank comm 0x{} rank {} nranks {} cudaDev {} commId 0x{} - Init COMPLETE\n", comm,
                     rank, ranks, gpu, id);
}
inline std::string log_call(int gpu, int comm, int ranks, const std::string& name, int sequence, std::int64_t count,
                            int type = 7, int root = 0) {
  return log_prefix(gpu) + fmt::format(
                               "{}: opCount {:x} sendbuff 0x1 recvbuff 0x2 count {} datatype {} op 0 root {} "
                               "comm 0x{} [nranks={}] stream 0x3\n",
                               name, sequence, count, type, root, comm, ranks);
}

// Two ranks: an all-reduce of 2^20 floats, then an all-gather of 2^20 bfloat16 from each.
inline std::string two_rank_log() {
  std::string log;
  for (int rank = 0; rank < 2; ++rank) {
    log += log_creation(rank, 1, rank, 2, 77) + log_call(rank, 1, 2, "AllReduce", 0, 1 << 20) +
           log_call(rank, 1, 2, "AllGather", 1, 1 << 20, 9);
  }
  return log;
}

}  // namespace hopcast::tools
