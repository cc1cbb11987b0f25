// The KV cache of one attention-DP rank: what running requests hold, and what finished ones have left that later ones
// can reuse, on the GPU and on the host.
//
// Freed blocks join the back of a queue, and new ones are taken from its front. So what is freed behind F free bytes lasts
// until F more have been taken, and no list of blocks need be kept. The host's copy of everything ages in the same way.
#pragma once

#include <span>
#include <unordered_map>

#include "hopcast/serving/description/requests.hpp"

namespace hopcast::serving {

// In bytes, of one GPU.
class KvCache {
 public:
  // The amounts that will have been taken when the end of some freed tokens is overwritten.
  struct Expiry {
    double on_gpu = -sim::kUnlimited;
    double on_host = -sim::kUnlimited;
  };
  // Leading tokens of a prompt that need not be computed.
  struct Hit {
    double on_gpu = 0;
    double on_host = 0;  // those too, if the host has more
    double in_use = 0;   // that a running request holds, so that they take no more room
  };

  KvCache(double capacity, double host_capacity, double token_bytes, int block_tokens)
      : capacity_(capacity), host_capacity_(host_capacity), token_bytes_(token_bytes), block_tokens_(block_tokens) {}

  double capacity() const { return capacity_; }
  double used() const { return used_; }
  double free() const { return capacity_ - used_; }

  void take(double bytes) {
    used_ += bytes;
    taken_ += bytes;
  }
  Expiry give_back(double bytes);
  // What is left of so many tokens that were given back.
  Hit left_of(double tokens, Expiry expiry) const;

  // Of the first `tokens` of a prompt that begins with these blocks.
  Hit look_up(std::span<const BlockId> blocks, double tokens) const;
  void hold(std::span<const BlockId> blocks, double tokens);
  void release(std::span<const BlockId> blocks);

 private:
  struct Block {
    int users = 0;
    double tokens = 0;
    Expiry expiry;
  };

  double capacity_;
  double host_capacity_;
  double token_bytes_;
  int block_tokens_;
  double used_ = 0;
  double taken_ = 0;  // ever
  std::unordered_map<BlockId, Block> blocks_;
};

}  // namespace hopcast::serving
