#include "hopcast/serving/simulation/kv_cache.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace hopcast::serving {

std::int64_t KvCache::FreedQueue::push(double bytes) {
  pieces_.push_back(bytes);
  total_ += bytes;
  return first_ + std::ssize(pieces_) - 1;
}

void KvCache::FreedQueue::remove(std::int64_t place) {
  if (place >= first_) total_ -= std::exchange(pieces_[place - first_], 0);
}

void KvCache::FreedQueue::overwrite(double bytes) {
  total_ -= bytes;
  for (; !pieces_.empty() && pieces_.front() <= bytes; ++first_) {
    bytes -= pieces_.front();
    pieces_.pop_front();
  }
  if (pieces_.empty()) {
    total_ = 0;
  } else {
    pieces_.front() -= bytes;
  }
}

KvCache::Expiry KvCache::give_back(double bytes) {
  used_ -= bytes;
  Expiry expiry = {.on_gpu = on_gpu_.push(bytes), .bytes = bytes};
  if (host_capacity_ > 0) {
    expiry.on_host = on_host_.push(bytes);
    on_host_.cut_to(host_capacity_);
  }
  return expiry;
}

// The last tokens are overwritten first.
KvCache::Hit KvCache::left_of(double tokens, Expiry expiry) const {
  const auto left = [&](double bytes) {
    if (bytes == expiry.bytes) return tokens;
    return bytes > 0 && token_bytes_ > 0 ? std::max(0.0, tokens - (expiry.bytes - bytes) / token_bytes_) : 0;
  };
  const double on_gpu = left(on_gpu_.bytes_at(expiry.on_gpu));
  return {on_gpu, std::max(on_gpu, left(on_host_.bytes_at(expiry.on_host)))};
}

void KvCache::reclaim(Expiry expiry) {
  on_gpu_.remove(expiry.on_gpu);
  on_host_.remove(expiry.on_host);
}

KvCache::Hit KvCache::look_up(std::span<const BlockId> blocks, double tokens) const {
  Hit hit;
  double before = 0;
  for (const BlockId id : blocks) {
    const auto found = blocks_.find(id);
    if (found == blocks_.end() || before >= tokens) break;
    const Block& block = found->second;
    const Hit left =
        block.users > 0 ? Hit{block.tokens, block.tokens, block.tokens} : left_of(block.tokens, block.expiry);
    // A hit is a run from the prompt's start, which the first gap ends.
    if (hit.on_gpu == before) hit.on_gpu += std::min(left.on_gpu, tokens - before);
    if (hit.on_host == before) hit.on_host += std::min(left.on_host, tokens - before);
    hit.in_use += std::min(left.in_use, tokens - before);
    before += block_tokens_;
  }
  return hit;
}

void KvCache::hold(std::span<const BlockId> blocks, double tokens) {
  double added = 0;
  for (const BlockId id : blocks) {
    Block& block = blocks_[id];
    if (block.users++ == 0) {
      reclaim(block.expiry);
      block.tokens = 0;
    }
    // The prompts that hold it already may end inside it.
    const double size = std::clamp<double>(tokens, block.tokens, block_tokens_);
    added += size - std::exchange(block.tokens, size);
    tokens -= block_tokens_;
  }
  take(added * token_bytes_);
}

// The last block first, so that it is the first to be overwritten.
void KvCache::release(std::span<const BlockId> blocks, double computed) {
  double before = 1.0 * blocks.size() * block_tokens_;
  for (const BlockId id : std::views::reverse(blocks)) {
    before -= block_tokens_;
    Block& block = blocks_.at(id);
    if (--block.users > 0) continue;
    const double kept = std::clamp(computed - before, 0.0, block.tokens);
    used_ -= (std::exchange(block.tokens, kept) - kept) * token_bytes_;
    block.expiry = give_back(kept * token_bytes_);
  }
}

}  // namespace hopcast::serving
