// A job as some of its ranks recorded it, whatever the format of the files.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/traces/operators/operator.hpp"
#include "hopcast/traces/trace.hpp"

namespace hopcast::traces {

inline constexpr std::size_t kMostActivities = 10'000'000;
inline constexpr int kMostRanks = 1 << 20;
inline constexpr int kMostStreams = 4096;
inline constexpr double kLargestMessage = 0x1p46;

enum class Format { kineto, chakra, nccl_log, simai };
constexpr std::string_view name_of(Format value) {
  return std::array{"kineto", "chakra", "nccl-log", "simai"}[static_cast<int>(value)];
}

// Numbers its values in order of first appearance.
template <class T>
class Table {
 public:
  int add(const T& value) {
    const auto [known, is_new] = ids_.try_emplace(value, values_.size());
    if (is_new) values_.push_back(value);
    return known->second;
  }
  const T& operator[](int id) const { return values_[id]; }
  int size() const { return static_cast<int>(values_.size()); }

 private:
  std::map<T, int> ids_;
  std::deque<T> values_;
};

struct Group {
  std::string name;
  std::vector<Rank> ranks;  // empty for every `stride`-th rank of the job, however many it has
  int stride = 1;
  Axis axis = Axis::dp;

  auto operator<=>(const Group&) const = default;
};

// The kind of parallelism that a description such as "TENSOR_MODEL_PARALLEL_GROUP" or "mesh_tp" names.
Axis axis_described(std::string_view description);

// `other` is communication that no cost model can be asked about.
enum class Role { collective, send, receive, other };

struct Message {
  Role role = Role::other;
  CollectiveOp op = CollectiveOp::all_reduce;
  std::optional<sim::Bytes> bytes;
  bool is_shard = false;  // `bytes` is one member's part of the buffer
  int group = -1;
  Rank peer = -1;
  int tag = 0;
  std::string label;  // what `other` is: "dispatch", "SendRecv"

  auto operator<=>(const Message&) const = default;
};

// "all_reduce", "send"
std::string_view name_of(const Message& message);
// A collective from its name in any spelling: "AllReduce", "_allgather_base". Otherwise `other`.
Message message_named(std::string_view name);

// Something that a rank's host issued to a stream, or with kHost, waited for.
struct Activity {
  static constexpr std::int16_t kHost = -1;

  sim::Duration start;  // from the rank's origin
  sim::Duration time;
  sim::Duration gap;    // of the host, since it issued the one before
  sim::Duration delay;  // before it started: from its issue, or if it was queued, from what it waited for
  sim::Duration late;   // the part of `time` that it waited for other ranks
  int name = 0;
  int message = -1;
  int agreed = -1;             // the message as all its parties have it, if it can be predicted
  std::uint32_t sequence = 0;  // NCCL's opCount, in a log
  std::int16_t stream = 0;
  bool queued = false;  // it waited for the GPU, and not for its launch
  int call = -1;        // the operator that launched it, if its shapes are known

  sim::Duration end() const { return start + time; }
};

// Between activities of one rank, beyond the order of each stream. The awaited one comes first.
struct Wait {
  std::uint32_t waiter = 0;
  std::uint32_t awaited = 0;

  auto operator<=>(const Wait&) const = default;
};

// What the file holds, whether or not it falls in a step.
struct Census {
  std::int64_t events = 0;
  std::int64_t kernels = 0;
  std::map<std::string, std::int64_t> nccl_kernels;  // by the operation in their name
  sim::Duration nccl_time;
  std::vector<sim::Duration> steps;
};

// What the allocator had handed out, in a capture.
struct CapturedMemory {
  sim::Bytes held;  // between steps
  sim::Bytes peak;  // of the step
  sim::Bytes most;  // at any time, the script's set-up included
};

// A script that ran with no GPU, so its activities have shapes and no times.
struct Capture {
  std::string made_with;  // "PyTorch 2.11.0"
  std::vector<std::string> assumptions;
};

struct RankRecord {
  Rank rank = 0;
  std::string file;
  std::string gpu;
  Census census;
  std::vector<std::string> streams;  // the first is the compute stream
  std::deque<Activity> activities;   // in order of issue
  std::vector<Wait> waits;           // in order of waiter
  sim::Duration tail;                // of the host, after the last activity
  sim::Duration span;                // from the origin to the end, if the starts are known
  sim::Duration origin;              // after that of the earliest rank
  CapturedMemory memory = {};
};

struct Recording {
  Format format = Format::kineto;
  std::string source;  // as messages name it
  int world = 0;       // ranks of the job; zero if the files do not say
  int steps = 1;
  bool has_starts = false;
  bool has_compute = true;
  std::vector<RankRecord> ranks;  // in order of rank
  Table<std::string> names;
  Table<Group> groups;
  Table<Message> messages;
  std::vector<std::string> warnings;
  std::string conflict;  // between ranks, which rules out a replay
  Table<Operator> operators = {};
  std::optional<Capture> capture = {};
};

// In a job of `world` ranks; zero if that is needed and unknown.
int size_of(const Group& group, int world);
// As nccl-tests counts it.
std::optional<sim::Bytes> whole_size(const Message& message, int group_size);
const RankRecord* record_of(const Recording& recording, Rank rank);
// Of all its steps, from the earliest origin to the latest end.
std::optional<sim::Duration> recorded_span(const Recording& recording);

// A kernel's name without its return type, template arguments and parameters.
std::string short_name(std::string_view name);
// Throws input::Error past the limit.
void check_activities(std::size_t count, const std::string& file);

}  // namespace hopcast::traces
