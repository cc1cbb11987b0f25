#include "hopcast/traces/recorded/rank_map.hpp"

#include <algorithm>

namespace hopcast::traces {

// The first few ranks of a job are repeated in turn, which keeps each one's place in its node. Ranks that were
// picked here and there, as from each stage of a pipeline, stand for those that follow them.
RankMap::RankMap(const Recording& recording, int ranks) : recording_(recording), copies_(recording.ranks.size()) {
  const auto count = static_cast<int>(recording.ranks.size());
  const bool are_first = recording.ranks.back().rank == count - 1;
  for (Rank rank = 0; rank < ranks; ++rank) {
    const Rank own = recording.world > 0 ? rank % recording.world : rank;
    const auto after = std::ranges::upper_bound(recording.ranks, own, {}, &RankRecord::rank);
    records_.push_back(are_first ? own % count : std::max(0, static_cast<int>(after - recording.ranks.begin()) - 1));
    ++copies_[records_.back()];
  }
}

int RankMap::copies(Rank recorded) const {
  const RankRecord* record = record_of(recording_, recorded);
  return record == nullptr ? 0 : copies_[record - recording_.ranks.data()];
}

std::vector<Rank> RankMap::members_of(const Group& group) const {
  int stride = group.stride;
  if (!group.ranks.empty()) {
    std::vector<Rank> ranks = group.ranks;
    std::ranges::sort(ranks);
    stride = recording_.world / static_cast<int>(ranks.size());
    const auto is_uneven = [&](Rank low, Rank high) { return high - low != stride; };
    const bool spans_job =
        recording_.world % ranks.size() == 0 && std::ranges::adjacent_find(ranks, is_uneven) == ranks.end();
    if (group.axis != Axis::dp || !spans_job || ranks.size() == 1) return ranks;
  }
  std::vector<Rank> ranks;
  for (Rank rank = 0; rank < static_cast<Rank>(records_.size()); rank += stride) ranks.push_back(rank);
  return ranks;
}

std::optional<Communicator> RankMap::communicator(const Group& group) const {
  std::vector<bool> is_member(recording_.ranks.size(), group.ranks.empty());
  for (const Rank rank : group.ranks) {
    if (const RankRecord* record = record_of(recording_, rank)) is_member[record - recording_.ranks.data()] = true;
  }
  std::vector<bool> is_free;
  for (const int record : records_) is_free.push_back(is_member[record]);

  // Each group is the recorded one, shifted.
  const std::vector<Rank> shape = members_of(group);
  Communicator communicator = {group.name, group.axis, static_cast<int>(shape.size())};
  for (std::size_t first = 0; first < is_free.size(); ++first) {
    if (!is_free[first]) continue;
    for (const Rank member : shape) {
      const std::size_t rank = first + member - shape[0];
      if (rank >= is_free.size() || !is_free[rank]) return std::nullopt;
      is_free[rank] = false;
      communicator.members.push_back(static_cast<Rank>(rank));
    }
  }
  return communicator;
}

}  // namespace hopcast::traces
