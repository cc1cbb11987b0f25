// The requests of one run, in the order in which they are sent.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "hopcast/sim/units.hpp"

namespace hopcast::serving {

inline constexpr int kMostRequests = 5'000'000;
inline constexpr int kLongestRequest = 1 << 24;  // tokens

// Names a run of tokens together with all those before it, so that prompts share exactly the blocks that they both
// have.
using BlockId = std::uint32_t;

struct Request {
  sim::Duration earliest;  // at which it may be sent
  int input_tokens = 1;
  int output_tokens = 1;
  std::uint32_t first_block = 0;  // in Requests::blocks
  std::uint32_t block_count = 0;
};

struct Requests {
  std::vector<Request> list;
  int concurrency = 0;          // the most that are in flight; zero for any number
  bool is_open = false;         // each is due at its earliest time, and not just when a client is free
  std::vector<BlockId> blocks;  // with which each prompt begins, numbered from zero
  int block_tokens = 0;         // in each, but that a prompt's last may be cut short

  std::span<const BlockId> blocks_of(const Request& request) const {
    return std::span(blocks).subspan(request.first_block, request.block_count);
  }
};

}  // namespace hopcast::serving
