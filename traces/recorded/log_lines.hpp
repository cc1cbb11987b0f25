// The lines that NCCL_DEBUG=INFO prints for each call and each new communicator (NCCL's enqueue.cc and init.cc).
#pragma once

#include "hopcast/traces/recorded/readers.hpp"

namespace hopcast::traces {

// A communicator as one of its members holds it.
struct LoggedComm {
  std::string host;
  std::uint64_t process = 0;
  std::string pointer;
  std::string where;  // it first appears
  int file = 0;
  int size = 0;
  int device = 0;
  bool device_varies = false;  // the [device] tag is that of the calling thread, not of the communicator
  // From the line of its creation, if the log has that.
  int rank = -1;
  std::string id;
  int parent = -1;  // of a split, whose `id` is unique only among its parent's
};

struct LoggedCall {
  int comm = 0;
  int message = 0;  // with no group, and its peer numbered within the communicator
  std::uint32_t sequence = 0;
};

struct LogLines {
  std::vector<LoggedComm> comms;
  std::deque<LoggedCall> calls;
  Table<Message> messages;
  std::vector<std::string> warnings;
};

LogLines read_log_lines(const Paths& files);

}  // namespace hopcast::traces
