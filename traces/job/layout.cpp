#include "hopcast/traces/job/layout.hpp"

#include <algorithm>
#include <utility>

namespace hopcast::traces {
namespace {

// Cuts 0..count-1 into groups of `size` that lie `stride` apart, and appends the rank of each.
template <class RankOf>
void add_grid(std::vector<Rank>& members, int count, int size, int stride, const RankOf& rank_of) {
  std::size_t next = members.size();
  members.resize(next + count);
  for (int base = 0; base < count; base += size * stride) {
    for (int first = base; first < base + stride; ++first) {
      for (int i = 0; i < size; ++i) members.at(next++) = rank_of(first + i * stride);
    }
  }
}

}  // namespace

Layout::Layout(const Job& job, int gpus)
    : sizes_{job.tp, job.cp, job.dp(gpus), job.pp},
      width_(gpus / job.pp),
      halves_(job.halves()),
      expert_ranks_(job.ep * job.expert_tp) {
  int stride = 1;
  for (const Dimension dimension : job.rank_order)
    strides_[dimension] = std::exchange(stride, stride * sizes_[dimension]);
}

Rank Layout::nth_at(int position, int index) const {
  const int below = strides_[kPipeline];
  if (below == width_) return index + below * position;
  return index % below + below * (position + index / below * sizes_[kPipeline]);
}

int Layout::stage(Rank rank) const {
  const int at = coordinate(rank, kPipeline);
  return halves_ == 1 ? at : std::min(at, position(at, 1));
}

std::vector<Rank> Layout::ranks_of(int stage) const {
  std::vector<Rank> ranks;
  for (int half = 0; half < halves_; ++half)
    add_grid(ranks, width_, 1, 1, [&](int index) { return nth_at(position(stage, half), index); });
  return ranks;
}

std::vector<Rank> Layout::groups_along(Dimension dimension) const {
  std::vector<Rank> members;
  add_grid(members, width_ * sizes_[kPipeline], sizes_[dimension], strides_[dimension], [](int rank) { return rank; });
  return members;
}

std::vector<Rank> Layout::expert_groups(int size, int stride) const {
  std::vector<Rank> members;
  for (int at = 0; at < sizes_[kPipeline]; ++at)
    add_grid(members, width_, size, stride, [&](int index) { return nth_at(at, index); });
  return members;
}

std::vector<Rank> Layout::data_groups(Family family, int size, int stride) const {
  const int shards = family == kCommon ? sizes_[kTensor] : expert_ranks_;
  const int each_half = width_ / shards;
  // Nearer replicas come first, so that a small group stays within a node.
  const auto [inner, outer] =
      strides_[kContext] <= strides_[kData] ? std::pair(kContext, kData) : std::pair(kData, kContext);
  std::vector<Rank> members;
  for (int stage = 0; stage < sizes_[kPipeline] / halves_; ++stage) {
    for (int shard = 0; shard < shards; ++shard) {
      add_grid(members, each_half * halves_, size, stride, [&, inner = inner, outer = outer](int replica) {
        const int at = position(stage, replica / each_half);
        replica %= each_half;
        if (family == kRouted) return nth_at(at, shard + replica * shards);
        return at * strides_[kPipeline] + shard * strides_[kTensor] + replica % sizes_[inner] * strides_[inner] +
               replica / sizes_[inner] * strides_[outer];
      });
    }
  }
  return members;
}

std::vector<Rank> Layout::pairs(int from, int to) const {
  std::vector<Rank> members;
  for (int half = 0; half < (from == to ? 1 : halves_); ++half) {
    for (int index = 0; index < width_; ++index)
      members.insert(members.end(),
                     {nth_at(position(from, half), index), nth_at(position(to, from == to ? 1 : half), index)});
  }
  return members;
}

}  // namespace hopcast::traces
