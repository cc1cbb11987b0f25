// One training step as the operations that each rank issues, free of any hardware.
//
// The model is CUDA's. A rank's host thread issues operations in order, each to a stream. A stream runs its own
// in order, and one stream can be made to wait for another. Layers and micro-batches call shared blocks, so a
// trace stays small however long the step is.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "hopcast/traces/experts/traffic.hpp"
#include "hopcast/traces/job/job_options.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::traces {

using Rank = int;

enum class CollectiveOp { all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, send_recv };
inline constexpr std::array<std::string_view, 7> kCollectiveOpNames = {
    "all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv"};
constexpr std::string_view name_of(CollectiveOp value) { return kCollectiveOpNames[static_cast<int>(value)]; }

// Which kind of parallelism a communicator serves. The last two are a rank's dealings with its host.
enum class Axis { tp, pp, dp, cp, ep, offload, input };
inline constexpr std::array<std::string_view, 7> kAxisNames = {"tp", "pp", "dp", "cp", "ep", "offload", "input"};
constexpr std::string_view name_of(Axis value) { return kAxisNames[static_cast<int>(value)]; }

// Disjoint groups of equal size, such as all the tensor-parallel groups. An operation runs in the group of the rank
// that issues it, matched with the other members' by order of issue. For messages a group is {sender, receiver}.
struct Communicator {
  std::string name;
  Axis axis = Axis::tp;
  int group_size = 0;
  std::vector<Rank> members;  // group after group

  int group_count() const { return static_cast<int>(members.size()) / group_size; }
  std::span<const Rank> group(int index) const {
    return std::span(members).subspan(static_cast<std::size_t>(index) * group_size, group_size);
  }
};

// What a schedule may run apart from a layer's pass.
enum class ComputeRole { pass, weight_gradients, optimizer };

struct Compute {
  std::vector<Kernel> kernels;
  double launches = 0;  // calls that the host makes for them
  int routings = 0;     // times that it also does the bookkeeping of an expert layer
  int spare_sms = 0;    // that they are launched without, for communication kernels to have
  ComputeRole role = ComputeRole::pass;
  double python_calls = 0;  // that a captured script makes before them
};

enum class Pattern { automatic, ring, tree };

struct Collective {
  int communicator = 0;
  CollectiveOp op = CollectiveOp::all_reduce;
  sim::Bytes bytes;  // of the whole buffer, as nccl-tests counts it
  Pattern pattern = Pattern::automatic;

  auto operator<=>(const Collective&) const = default;
};

struct ExpertExchange {
  int communicator = 0;
  Backend backend = Backend::all_to_all;
  Phase phase = kDispatch;
  double tokens = 0;  // of each rank
  Wave wave;
  const ExpertTraffic* traffic = nullptr;  // if not the trace's own
  // For a back end whose buffers leave as they fill: the kernel that fills them, and whether it starts with this.
  MemoryBound packing = {sim::Bytes(), 0};
  bool starts_with_packing = false;

  auto operator<=>(const ExpertExchange&) const = default;
};

// `update` is the CPU's step of the optimizer. `read` takes samples from storage, and `steal` from another replica.
enum class HostWork { upload, download, update, read, steal };
constexpr std::string_view name_of(HostWork value) {
  return std::array{"upload", "download", "host update", "read", "steal"}[static_cast<int>(value)];
}

// The members of a group share the work in proportion to the rates of their links to the host.
struct HostTransfer {
  int communicator = 0;
  HostWork work = HostWork::upload;
  sim::Bytes bytes;  // the mean of a member
  int samples = 0;

  auto operator<=>(const HostTransfer&) const = default;
};
// The receiver's buffer is taken to be posted in time, so a message leaves when the sender's stream reaches it.
struct Send {
  int communicator = 0;
  sim::Bytes bytes;

  auto operator<=>(const Send&) const = default;
};
// The stream waits for the communicator's next message.
struct Receive {
  int communicator = 0;
};
// The stream waits for everything issued to `stream` so far, but for its last `lag` operations.
struct Join {
  int stream = 0;
  int lag = 0;
};
// What a training framework does with an expert layer's counts of tokens, once its host has read them. For NCCL it
// works out in Python where each token goes, whereas DeepEP only sizes its buffers.
enum class CountsUse { none, nccl, deepep };
// The host waits until the stream is idle.
struct Synchronize {
  bool starts_pass = false;
  CountsUse counts = CountsUse::none;
};

// Times from a recording, which take the place of the cost models'.
struct RecordedTimes {
  sim::Duration gap;    // of the host, since the operation before
  sim::Duration delay;  // from its issue until it can start
  // Of a Compute, whatever runs beside it.
  sim::Duration pause;  // of its stream, before it
  sim::Duration work;
  bool communicates = false;  // it is a message that cannot be predicted
  sim::Duration late;         // the part of `work` that such a message waited for other ranks
};

struct Op {
  std::string name;
  int stream = 0;
  std::variant<Compute, Collective, ExpertExchange, HostTransfer, Send, Receive, Join, Synchronize> action;
  std::optional<RecordedTimes> recorded;
  bool is_graphed = false;  // a CUDA graph issues it, at no cost to the host
};

struct Block {
  std::vector<Op> ops;
};

struct Call {
  int block = 0;
  int times = 1;
};

struct Program {
  std::string name;
  std::vector<Call> calls;
  std::string framework = {};  // if not the trace's own
  int ranks_in_step = 1;       // with whose slowest its compute must keep pace
};

// The stream on which exposed time is measured.
inline constexpr int kComputeStream = 0;

struct Trace {
  std::string framework;  // selects the host's costs in the profile
  std::vector<std::string> streams;
  std::vector<Communicator> communicators;
  std::vector<Block> blocks;
  std::vector<Program> programs;
  std::vector<int> program_of_rank;
  std::shared_ptr<const ExpertTraffic> experts;
  InputPipeline input;
  // No rank waits for the others at the end, so a step lasts as long as the busiest stream or link is in use.
  bool staggered = false;
  bool graphed = false;         // each pass is one CUDA graph, so the host pays for nothing within it
  bool has_job_delays = false;  // its traffic waits for late ranks and behind other traffic, as a benchmark's does not
  // In an expert exchange, each link is taken to carry as much as the busiest that does the same job.
  bool loads_links_alike = false;
};

}  // namespace hopcast::traces
