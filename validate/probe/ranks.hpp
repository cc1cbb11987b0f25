// NCCL ranks: a thread for each GPU of this machine, or this process's one under a launcher.
#pragma once

#include <nccl.h>

#include "session.hpp"

namespace hopcast::probe {

void check(ncclResult_t status, const char* what);

struct Communicator {
  std::shared_ptr<ncclComm> handle;
  int rank = 0;
  int size = 0;
};

// Runs `body` on each of the first `ranks`, with its device current. A rank that fails ends the process, since the
// others would wait for it for ever.
void on_each_rank(Session& session, int ranks, const std::function<void(const Communicator&)>& body);

// `bytes` as nccl-tests counts them, of floats. The operations are named as in `hopcast collective`.
void start_collective(const std::string& op, const Communicator& group, const char* from, char* to, std::size_t bytes,
                      const Stream& stream);

// Throws if that operation gives a wrong result.
void verify_collective(const std::string& op, const Communicator& group);

// Also a barrier.
double largest_over(const Communicator& group, double value, const Buffer& scratch, const Stream& stream);

}  // namespace hopcast::probe
