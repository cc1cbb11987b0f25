// One plan of a script of `hopcast validate`: blocks of operations on streams, and runs that call them on each rank.
// It is read once, so that issuing an operation costs what a plain launch does.
#pragma once

#include <set>

#include "compute_kernels.hpp"
#include "session.hpp"

namespace hopcast::probe {

struct Operation {
  enum class Kind { gemm, move, join, synchronize, upload, download, send, receive, collective };

  Kind kind = Kind::collective;
  std::string name;
  int stream = 0;
  int group = 0;  // the communicator's number
  int other = 0;  // the stream that a join waits for
  int lag = 0;    // the last operations of that stream that it does not wait for
  std::size_t bytes = 0;
  GemmShape gemm;
};

struct Call {
  std::size_t block = 0;
  int times = 0;
};

using Program = std::vector<Call>;

struct Run {
  int repeats = 0;
  std::vector<Program> programs;
  std::vector<std::size_t> program_of_rank;
  // The most communicators that any rank receives on.
  int inboxes = 0;

  // It is empty for a rank that has no part in the plan.
  const Program& program_of(int rank) const;
};

struct CommunicatorUse {
  std::vector<std::vector<int>> groups;
  // What must be connected. Messages count as send_recv.
  std::set<std::string> collectives;
};

struct ValidationRun {
  std::vector<std::vector<Operation>> blocks;
  std::vector<CommunicatorUse> communicators;
  std::vector<Run> runs;
};

ValidationRun read_validation(const Json& json);

}  // namespace hopcast::probe
