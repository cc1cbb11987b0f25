// Who plays each rank of a replay, and in which groups. A rank that was not recorded copies one that was.
#pragma once

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

class RankMap {
 public:
  // Refers to the recording. With more `ranks` or fewer than it had, its data-parallel groups grow or shrink.
  RankMap(const Recording& recording, int ranks);

  // By rank: the index of the record that it plays.
  const std::vector<int>& records() const { return records_; }
  // How many ranks play it.
  int copies(Rank recorded) const;

  // The groups that stand for this one, if the ranks that play its members can be divided into such.
  std::optional<Communicator> communicator(const Group& group) const;
  // The same for a message: each sender and then its receiver. Empty if they cannot be paired.
  std::vector<Rank> pairs(Rank sender, Rank receiver) const;

 private:
  std::vector<Rank> members_of(const Group& group) const;

  const Recording& recording_;
  std::vector<int> records_;
  std::vector<int> copies_;  // by record
};

}  // namespace hopcast::traces
