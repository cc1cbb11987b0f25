// The GPUs of one process, emulated on the CPU so that a program can fail as it would on real ones.
//
// Work is queued and not done. It moves on in a seeded random order, a little as more is issued and the rest while some
// host thread waits. So only streams, events and the host's waits order it. Events read a clock of the emulation's own,
// on which each piece of work takes a known time.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "settings.hpp"

namespace hopcast::emulation {

enum class Progress { none, some, finished };

struct Work;
using WorkPointer = std::shared_ptr<Work>;

struct Work {
  std::string name;
  // It is called again and again once the work has started. Until it has finished, the work is resident.
  std::function<Progress()> advance = [] { return Progress::finished; };
  double duration_us = 0;
  std::vector<WorkPointer> after = {};  // besides the work before it on its stream
  int receive_sms = 0;                  // that it holds while it waits for a message
  bool ends_with_host = false;          // it waits for the host, so it ends no earlier than the host's clock

  bool finished = false;
  double start_us = 0;
  double end_us = 0;
};

struct Stream {
  int device = 0;
  int hardware_queue = 0;
  WorkPointer last;
};

struct Device {
  // Only the first of a queue can start, so it holds up the work of other streams that share the queue.
  std::map<int, std::deque<WorkPointer>> hardware_queues;
  std::vector<WorkPointer> resident;
  int streams_made = 0;
  bool has_context = false;
  int memory_calls = 0;  // that are waiting for it, and meanwhile let nothing be issued to it
  std::set<std::string> loaded_kernels;
  std::set<int> peers;  // whose memory it has access to
  WorkPointer last_communication;
};

// Ends the process with status 4, for what a real GPU would not forgive or a test could not otherwise see.
[[noreturn]] void fault(const std::string& cause);

// It is the calling thread's own.
int& current_device();

class Machine {
 public:
  // Holds the machine's lock for as long as it lives, but for the time that it spends waiting.
  class Access {
   public:
    Access();
    Machine* operator->() const { return &machine_; }
    Machine& operator*() const { return machine_; }

   private:
    Machine& machine_;
    std::scoped_lock<std::mutex> lock_;
  };

  const Settings& settings() const { return settings_; }
  Device& device(int index) { return devices_.at(index); }
  double host_clock_us() const { return host_clock_us_; }
  unsigned random_below(unsigned count) { return random_() % count; }

  // On the current device. Streams take the hardware queues in turn.
  Stream make_stream();
  // Blocks while the hardware queue is full, or a memory call has the device.
  WorkPointer issue(Stream& stream, Work work);
  // The same for a kernel, which the first launch may have to load. Loading waits until the device is idle.
  WorkPointer launch(Stream& stream, Work work, bool is_loaded_on_use);

  // `call` names what is waiting, in the report of a stall.
  void wait_until(const std::string& call, const std::function<bool()>& is_over);
  void wait_for(const std::string& call, const WorkPointer& work);
  // For all that has been issued to them so far.
  void wait_for_devices(const std::string& call, const std::set<int>& devices);
  // Lets other threads go on meanwhile.
  void sleep(std::chrono::microseconds time);

 private:
  Machine() = default;
  static Machine& instance();

  bool start_first_of(Device& device, int hardware_queue);
  bool advance(Device& device, const WorkPointer& work) const;
  // Returns whether anything moved.
  bool step();
  [[noreturn]] void report_stall() const;

  const Settings settings_;
  std::vector<Device> devices_ = std::vector<Device>(settings_.gpus);
  std::minstd_rand random_ = std::minstd_rand(settings_.seed);
  double host_clock_us_ = 0;
  std::uint64_t steps_ = 0;
  std::multiset<std::string> waiting_calls_;
  std::mutex mutex_;
  std::condition_variable_any moved_;
};

}  // namespace hopcast::emulation

// CUDA's handles point to these.
// NOLINTBEGIN(readability-identifier-naming)
struct CUstream_st : hopcast::emulation::Stream {};

struct CUevent_st {
  int device = 0;
  bool is_timed = false;
  hopcast::emulation::WorkPointer recorded;
};
// NOLINTEND(readability-identifier-naming)
