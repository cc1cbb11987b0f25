// One run of the probe: its results, which are on disk after every series, and a watch for hangs.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include <nlohmann/json.hpp>

#include "device.hpp"

namespace hopcast::probe {

using Json = nlohmann::ordered_json;

// The exit status after a wrong result, a failed call or a hang.
constexpr int kFailed = 3;

struct Options {
  std::string output = "hopcast-probe.json";
  std::size_t largest = 256 << 20;  // bytes of a copy or a collective
  int repeats = 9;
  double timeout_s = 60;
  double settle_s = 1;  // that a large GEMM or a plan runs before it is timed
  // Of this process, under a launcher.
  int process = 0;
  int processes = 1;
  int local_process = 0;
};

// {"time_us": the median, "spread": the interquartile range over it, "samples": their count}
Json summary_of(std::vector<double> microseconds);
double microseconds_of(const std::function<void()>& work);

class Session {
 public:
  Session(Options options, Json machine);

  const Options& options() const { return options_; }
  int devices() const { return devices_; }

  // Runs it once to warm up, and then times it. `work` must wait for its own end.
  Json time(const std::function<void()>& work);
  // The summary of what `measure` gives each time, in microseconds.
  Json repeat(const std::function<double()>& measure);
  void add(const std::string& list, Json keys, const Json& timing);
  // What throws Unsupported is recorded as skipped.
  void series(const std::string& name, const std::function<void()>& work);
  void mark_progress() { ++progress_; }
  // For set-up that can be slow and shows no progress, such as making a context or a communicator. The watch allows
  // it several times as long. Any thread may call this.
  void patiently(const std::function<void()>& work);
  void set(const std::string& key, Json value);

 private:
  void save();
  void watch(const std::stop_token& stop);

  Options options_;
  int devices_;
  std::mutex mutex_;
  Json results_;
  std::string doing_;
  std::atomic<int> patient_threads_ = 0;
  std::atomic<std::uint64_t> progress_ = 0;
  std::jthread watcher_;
};

// From `least` up to the largest size, by `factor`.
std::vector<std::size_t> sizes_from(std::size_t least, std::size_t factor, const Options& options);

void measure_host_copies(Session& session);
void measure_peer_copies(Session& session);
void measure_compute(Session& session);
void measure_exchanges(Session& session);
// Times one exchange, given as in a script: ranks, tokens, hidden, experts, top_k, path, threshold, concurrency.
Json time_exchange(Session& session, const Json& spec);

}  // namespace hopcast::probe
