// What a replay needs of one PyTorch profiler trace, as libkineto's output_json.cpp writes it.
// Times are the file's own: microseconds, from an origin too distant for the clock.
#pragma once

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

// The arguments of a collective. Any may be absent.
struct CallDetail {
  std::string name;
  std::optional<double> in_elements;
  std::optional<double> out_elements;
  std::string type;
  std::optional<int> group_size;
  std::string group_name;
  std::string group_description;
  std::string group_ranks;
  std::optional<int> source;
  std::optional<int> target;

  auto operator<=>(const CallDetail&) const = default;
};

// A kernel, a copy or a memset.
struct GpuEvent {
  double start = 0;
  double time = 0;
  std::int64_t correlation = -1;
  int name = 0;
  int device = 0;
  int stream = 0;
  int detail = -1;                // for communication
  std::int64_t operator_id = -1;  // of the innermost one that launched it, if it stays within the GPU
  bool uses_tf32 = false;

  double end() const { return start + time; }
};

enum class CallKind : std::uint8_t { launch, copy, device_sync, stream_sync, event_sync, stream_wait };
// The other kinds of call wait for work.
constexpr bool issues_work(CallKind kind) { return kind == CallKind::launch || kind == CallKind::copy; }

// Of CUDA's runtime or driver.
struct HostCall {
  double start = 0;
  double end = 0;
  std::int64_t correlation = -1;
  int thread = 0;
  CallKind kind = CallKind::launch;
};

// A `record_param_comms` or `nccl:*` range on a host thread.
struct CollectiveCall {
  double start = 0;
  double end = 0;
  int thread = 0;
  int detail = 0;
};

// A matrix product, a convolution or attention on a host thread.
struct ArithmeticCall {
  double start = 0;
  double end = 0;
  int thread = 0;
  int call = 0;
};

// What a cudaStreamWaitEvent was for. Only traces made with enable_cuda_sync_events have these.
struct StreamWait {
  int stream = 0;
  int awaited_stream = 0;
  std::int64_t recorded_at = 0;  // the correlation of the cudaEventRecord
};

struct ProcessGroup {
  std::string description;
  std::vector<Rank> ranks;
};

struct KinetoFile {
  std::string path;
  std::optional<Rank> rank;
  int world = 0;
  std::map<std::string, ProcessGroup> groups;
  std::map<int, std::string> gpus;                 // by device
  std::map<int, std::pair<double, double>> steps;  // start and end, by number
  Census census;
  std::deque<GpuEvent> gpu_events;
  std::deque<HostCall> host_calls;
  std::vector<CollectiveCall> collective_calls;
  std::map<std::int64_t, StreamWait> stream_waits;  // by correlation
  Table<CallDetail> details;
  // These are of operators whose shapes were recorded.
  Table<Operator> operators = {};
  std::vector<ArithmeticCall> arithmetic_calls = {};
  std::vector<std::int64_t> memory_bound_ids = {};
};

// Streams the file. The events' names are added to `names`.
KinetoFile read_kineto_file(const std::string& path, Table<std::string>& names);

// "AllReduce" of "ncclDevKernel_AllReduce_Sum_f32_RING_LL"; empty for any other kernel.
std::string_view nccl_operation(std::string_view kernel);

}  // namespace hopcast::traces
