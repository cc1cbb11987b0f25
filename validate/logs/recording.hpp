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

// Of one machine. What a log does not say is empty or zero.
struct Recording {
  std::vector<std::string> gpu_names;  // by rank
  std::vector<std::string> hosts;      // in order of name
  int nodes = 0;
  int gpus = 0;
  std::optional<bool> p2p;
  std::string pcie;
  std::string network;      // as a cluster file names it, if NCCL names a plugin of its own
  bool on_sockets = false;  // NCCL says so
  std::string nccl_version;
  std::vector<Measurement> measurements;
  std::string early_end;                        // where the log stops, if it is cut short: "after the row of 32 KiB"
  std::optional<sim::Bytes> last_size;          // that was measured before then, if it is a sweep of sizes
  std::map<std::string, std::string> nccl_env;  // the modelled settings that were in force
};

// What only the user can say of a log.
struct LogHints {
  std::optional<traces::CollectiveOp> op;
  int gpus = 0;
};

// Tells the formats apart by their contents. Throws input::Error if the file has no measurement.
std::vector<Recording> read_recordings(const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings);
// The same for a file that has been read. None if it is of no such format.
std::vector<Recording> recordings_in(const std::string& text, const std::string& path, const LogHints& hints,
                                     std::vector<std::string>& warnings);

// A log's lines, each cut into words, without the tags that launchers put in them.
using Lines = std::vector<std::vector<std::string>>;
Lines words_of(const std::string& text);
// From word `first` on.
std::string joined(const std::vector<std::string>& words, std::size_t first = 0);

std::vector<Recording> read_nccl_tests(const Lines& lines, const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings);
Recording read_p2p_test(const Lines& lines);
Recording read_nvbandwidth(const Lines& lines);
Recording read_nvbandwidth(const input::Object& file);
Recording read_bandwidth_test(const Lines& lines);
Recording read_probe_file(const input::Object& file, std::vector<std::string>& warnings);

}  // namespace hopcast::validate
