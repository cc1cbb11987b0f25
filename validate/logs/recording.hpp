// What a benchmark measured, from the probe's file or another tool's log.
#pragma once

#include <map>
#include <optional>
#include <variant>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/cost_models/links/copy_route.hpp"
#include "hopcast/traces/kernel.hpp"

namespace hopcast::validate {

struct TimedCopy {
  cost_models::CopyRequest request;
  bool queued = false;  // timed on the GPU among others, so without the host's issue and wait
};

struct TimedCollective {
  traces::CollectiveOp op = traces::CollectiveOp::all_reduce;
  sim::Bytes size;
  cost_models::BenchmarkOptions options;
};

struct Measurement {
  std::string series;
  std::variant<TimedCopy, TimedCollective, traces::Kernel> what;
  sim::Duration time;
};

// What a log says in words of the machine and of the run. What it leaves unsaid is empty or zero.
struct Statements {
  bool has_debug_output = false;
  std::optional<bool> peer_channels;  // whether any of NCCL's channels within a node goes by P2P
  std::optional<bool> nvlink;         // whether NCCL's search for rings found NVLinks
  std::optional<bool> nvls;           // whether the NVSwitches can reduce
  bool crosses_network = false;
  bool is_one_node = false;
  bool on_rdma = false;
  std::optional<bool> gpudirect;                     // on every channel that receives from the network, or on none
  int nics_found = 0;                                // by NCCL, on the host that has most
  int nics_used = 0;                                 // by the channels that are shown, on the host that uses most
  double nic_gbps = 0;                               // the commonest rate
  std::vector<std::string> odd_hosts;                // "NCCL finds 7 NICs on b, and 8 on another host"
  std::vector<std::string> hosts_without_gpudirect;  // if others have it
  bool has_sockets_on_infiniband = false;
  int channels = 0;
  std::string nccl_failure;            // the first warning of one
  bool has_rdma_access_error = false;  // a NIC could not reach the memory that it was given
  bool has_no_rows = false;            // though nccl-tests began
  std::string tuner_plugin;
  std::string fabric_manager_failure;
  std::optional<bool> iommu;  // whether it translates devices' addresses
  int wrong_rows = 0;
  bool has_failed = false;         // nccl-tests ended with an error
  int communicators_per_node = 1;  // that ran side by side, each like the one that is recorded
};

// Of one machine. What a log does not say is empty or zero.
struct Recording {
  std::vector<std::string> gpu_names;  // by rank
  std::vector<std::string> hosts;      // in order of name
  int nodes = 0;
  int gpus = 0;
  std::optional<bool> p2p;
  std::string pcie;
  std::string network;      // as a cluster file names it
  bool on_sockets = false;  // NCCL says so
  std::string nccl_version;
  std::vector<Measurement> measurements;
  std::string early_end;                        // where the log stops, if it is cut short: "after the row of 32 KiB"
  std::optional<sim::Bytes> last_size;          // that was measured before then, if it is a sweep of sizes
  std::map<std::string, std::string> nccl_env;  // the modelled settings that were in force
  Statements stated = {};
};

// Of a copy, or of a collective's whole buffer.
sim::Bytes size_of(const Measurement& measurement);
bool has_collectives(const Recording& recording);

// What only the user can say of a log.
struct LogHints {
  std::optional<traces::CollectiveOp> op;
  int gpus = 0;
};

// In any spelling: "all_reduce", "AllReduce", "alltoall_perf". None if it is no operation that is modelled.
std::optional<traces::CollectiveOp> op_named(std::string name);
// From a command's --op.
std::optional<traces::CollectiveOp> op_in(const input::Object& flags);

// Tells the formats apart by their contents. Throws input::Error if the file is of none.
std::vector<Recording> read_recordings(const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings);
// The same for a file that has been read. None if it is of no such format. One with no measurement stands for a file
// that only states things, such as NCCL's debug output.
std::vector<Recording> recordings_in(const std::string& text, const std::string& path, const LogHints& hints,
                                     std::vector<std::string>& warnings);

// A log's lines, cleaned and cut into words. Each entry of NCCL's debug output has a line of its own, from its host on.
using Words = std::vector<std::string>;
using Lines = std::vector<Words>;
Lines words_of(const std::string& text);
// From word `first` on.
std::string joined(const Words& words, std::size_t first = 0);
// The word that follows `key`. Empty if none does.
std::string after(const Words& words, std::string_view key);

std::vector<Recording> read_nccl_tests(const Lines& lines, const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings);
std::vector<Recording> read_nccl_tests_json(const std::string& text, const std::string& path, const LogHints& hints,
                                            std::vector<std::string>& warnings);
Recording read_p2p_test(const Lines& lines);
Recording read_nvbandwidth(const Lines& lines);
Recording read_nvbandwidth(const input::Object& file);
Recording read_bandwidth_test(const Lines& lines);
Recording read_probe_file(const input::Object& file, std::vector<std::string>& warnings);

}  // namespace hopcast::validate
