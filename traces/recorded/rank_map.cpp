#include "hopcast/traces/recorded/rank_map.hpp"

#include <algorithm>

namespace hopcast::traces {

namespace {

// How far apart the recorded ranks are, if they are one of each stage of a pipeline whose stages tile the job.
std::optional<int> stage_stride(const Recording& recording) {
  const auto count = static_cast<int>(recording.ranks.size());
  const int stride = count > 1 ? recording.ranks[1].rank : 0;
  if (stride == 0 || recording.world % (stride * count) != 0) return std::nullopt;
  for (int stage = 0; stage < count; ++stage) {
    if (recording.ranks[stage].rank != stage * stride) return std::nullopt;
  }
  bool has_messages = false;
  for (int id = 0; id < recording.messages.size(); ++id) {
    const Rank peer = recording.messages[id].peer;
    if (peer >= 0 && record_of(recording, peer) == nullptr) return std::nullopt;
    has_messages = has_messages || peer >= 0;
  }
  return has_messages ? std::optional(stride) : std::nullopt;
}

}  // namespace

// The first few ranks of a job are repeated in turn, which keeps each one's place in its node. One of each stage of a
// pipeline stands for its stage. Ranks that were picked here and there stand for those that follow them.
RankMap::RankMap(const Recording& recording, int ranks) : recording_(recording), copies_(recording.ranks.size()) {
  const auto count = static_cast<int>(recording.ranks.size());
  const bool are_first = recording.ranks.back().rank == count - 1;
  const std::optional<int> stride = are_first ? 1 : stage_stride(recording);
  for (Rank rank = 0; rank < ranks; ++rank) {
    const Rank own = recording.world > 0 ? rank % recording.world : rank;
    const auto after = std::ranges::upper_bound(recording.ranks, own, {}, &RankRecord::rank);
    records_.push_back(stride ? own / *stride % count
                              : std::max(0, static_cast<int>(after - recording.ranks.begin()) - 1));
    ++copies_[records_.back()];
  }
}

std::vector<Rank> RankMap::pairs(Rank sender, Rank receiver) const {
  if (copies(sender) == 0 || copies(sender) != copies(receiver)) return {};
  const auto record_index = [&](Rank rank) { return record_of(recording_, rank) - recording_.ranks.data(); };
  std::vector<Rank> ends;
  for (Rank rank = 0; rank < std::ssize(records_); ++rank) {
    if (records_[rank] != record_index(sender)) continue;
    const Rank peer = rank + receiver - sender;
    if (peer < 0 || peer >= std::ssize(records_) || records_[peer] != record_index(receiver)) return {};
    ends.insert(ends.end(), {rank, peer});
  }
  return ends;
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
