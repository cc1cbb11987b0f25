#include "hopcast/serving/simulation/kv_cache.hpp"

#include <algorithm>
#include <ranges>

namespace hopcast::serving {

KvCache::Expiry KvCache::give_back(double bytes) {
  Expiry expiry = {.on_gpu = taken_ + free()};
  if (host_capacity_ > 0) expiry.on_host = taken_ + host_capacity_ - bytes;
  used_ -= bytes;
  return expiry;
}

KvCache::Hit KvCache::left_of(double tokens, Expiry expiry) const {
  const auto left = [&](double expires_at) {
    if (taken_ <= expires_at) return tokens;
    return token_bytes_ > 0 ? std::max(0.0, tokens - (taken_ - expires_at) / token_bytes_) : 0;
  };
  return {left(expiry.on_gpu), std::max(left(expiry.on_gpu), left(expiry.on_host))};
}

KvCache::Hit KvCache::look_up(std::span<const BlockId> blocks, double tokens) const {
  Hit hit;
  double before = 0;
  for (const BlockId id : blocks) {
    const auto found = blocks_.find(id);
    if (found == blocks_.end() || before >= tokens) break;
    const Block& block = found->second;
    const double size = std::min(block.tokens, tokens - before);
    const Hit left = block.users > 0 ? Hit{size, size, size} : left_of(size, block.expiry);
    // A hit is a run from the prompt's start, which the first gap ends.
    if (hit.on_gpu == before) hit.on_gpu += left.on_gpu;
    if (hit.on_host == before) hit.on_host += left.on_host;
    hit.in_use += left.in_use;
    before += block_tokens_;
  }
  return hit;
}

void KvCache::hold(std::span<const BlockId> blocks, double tokens) {
  for (const BlockId id : blocks) {
    Block& block = blocks_[id];
    const double size = std::clamp<double>(tokens, 0, block_tokens_);
    tokens -= block_tokens_;
    if (block.users++ > 0) continue;
    // What is still there leaves the queue from its own place, and overwrites nothing.
    const double kept = left_of(std::min(size, block.tokens), block.expiry).on_gpu;
    used_ += kept * token_bytes_;
    take((size - kept) * token_bytes_);
    block.tokens = size;
  }
}

// The last block first, so that it is the first to be overwritten.
void KvCache::release(std::span<const BlockId> blocks) {
  for (const BlockId id : std::views::reverse(blocks)) {
    Block& block = blocks_.at(id);
    if (--block.users == 0) block.expiry = give_back(block.tokens * token_bytes_);
  }
}

}  // namespace hopcast::serving
