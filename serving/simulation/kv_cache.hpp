// The KV cache of one attention-DP rank: what running requests hold, and what finished ones have left that later ones
// can reuse, on the GPU and on the host.
//
// What is freed joins the back of a queue, and leaves it when it is reused. Room is made by overwriting the front, so
// what was used least recently goes first. The host's copies have a queue of their own.
#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <unordered_map>

#include "hopcast/serving/description/requests.hpp"

namespace hopcast::serving {

// In bytes, of one GPU.
class KvCache {
 public:
  // The places of some freed bytes in the two queues.
  struct Expiry {
    std::int64_t on_gpu = -1;
    std::int64_t on_host = -1;
    double bytes = 0;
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
    on_gpu_.cut_to(free());
  }
  Expiry give_back(double bytes);
  // What is left of so many tokens that were given back.
  Hit left_of(double tokens, Expiry expiry) const;
  // Takes them out of the queues, so that taking their room again overwrites nothing else.
  void reclaim(Expiry expiry);

  // Of the first `tokens` of a prompt that begins with these blocks.
  Hit look_up(std::span<const BlockId> blocks, double tokens) const;
  void hold(std::span<const BlockId> blocks, double tokens);
  // Only the first `computed` tokens are worth keeping.
  void release(std::span<const BlockId> blocks, double computed);

 private:
  class FreedQueue {
   public:
    std::int64_t push(double bytes);
    void remove(std::int64_t place);
    void cut_to(double room) {
      if (total_ > room) overwrite(total_ - room);
    }
    // Negative if it has left the front.
    double bytes_at(std::int64_t place) const { return place < first_ ? -1 : pieces_[place - first_]; }

   private:
    void overwrite(double bytes);

    std::deque<double> pieces_;
    std::int64_t first_ = 0;  // the place of the front
    double total_ = 0;
  };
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
  FreedQueue on_gpu_;
  FreedQueue on_host_;
  std::unordered_map<BlockId, Block> blocks_;
};

}  // namespace hopcast::serving
