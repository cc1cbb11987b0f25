// NCCL's operations, by the names that `hopcast collective` gives them.
#pragma once

#include <string>

#include <nccl.h>

#include "device.hpp"

namespace hopcast::probe {

void check(ncclResult_t status, const char* what);

struct Communicator {
  std::shared_ptr<ncclComm> handle;
  int rank = 0;
  int size = 0;
};

// `bytes` as nccl-tests counts them, rounded as it does, so that each rank's part is a multiple of the 16 bytes that
// NCCL loads at once.
std::size_t aligned_bytes(std::size_t bytes, int ranks);

// `bytes` must be aligned, and are floats.
void start_collective(const std::string& op, const Communicator& group, const char* from, char* to, std::size_t bytes,
                      const Stream& stream);

// As frameworks call it: in place, unless it is made of sends and receives. in_place_bytes sizes the buffer.
std::size_t in_place_bytes(const std::string& op, std::size_t bytes);
void start_in_place(const std::string& op, const Communicator& group, char* buffer, std::size_t bytes,
                    const Stream& stream);

// Throws if that operation gives a wrong result. verification_bytes gives the size of `scratch`.
std::size_t verification_bytes(int ranks);
void verify_collective(const std::string& op, const Communicator& group, char* scratch, const Stream& stream);

}  // namespace hopcast::probe
