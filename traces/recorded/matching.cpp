#include "hopcast/traces/recorded/matching.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"

namespace hopcast::traces {
namespace {

using sim::Duration;

// One rank's calls in a group, or at one end of a channel.
struct Party {
  int record = 0;
  std::deque<Activity*> calls;
};
struct Meeting {
  std::vector<Party> parties;
  bool is_whole = false;  // every member was recorded
};

class Matcher {
 public:
  explicit Matcher(Recording& recording) : recording_(recording) {
    for (int record = 0; record < static_cast<int>(recording.ranks.size()); ++record) {
      for (Activity& activity : recording.ranks[record].activities) {
        if (activity.message >= 0) file(record, activity);
      }
    }
  }

  void match() {
    std::size_t unmatched = 0;
    for (auto& [key, meeting] : meetings_) {
      unmatched += trim(meeting);
      for (std::size_t call = 0; call < meeting.parties[0].calls.size(); ++call) agree(meeting, call);
    }
    if (!recording_.conflict.empty()) return forget_matches();
    if (unmatched > 0) {
      recording_.warnings.push_back(
          fmt::format("{} of the calls are missing from another rank's record, and {}", unmatched,
                      recording_.has_compute ? "keep their recorded time" : "are left out of a replay"));
    }
    if (!recording_.has_starts) return;
    find_waits();
    align_clocks();
  }

 private:
  // A group, and for messages their sender, receiver and tag.
  using Key = std::tuple<int, Rank, Rank, int>;

  void forget_matches() {
    for (RankRecord& rank : recording_.ranks) {
      for (Activity& activity : rank.activities) activity.agreed = -1;
    }
  }

  void file(int record, Activity& activity) {
    const Message& message = recording_.messages[activity.message];
    if (message.role == Role::other || message.group < 0) return;
    const Rank own = recording_.ranks[record].rank;
    Key key = {message.group, -1, -1, 0};
    if (message.role != Role::collective) {
      if (message.peer == own || record_of(recording_, message.peer) == nullptr) return;
      const bool sends = message.role == Role::send;
      key = {message.group, sends ? own : message.peer, sends ? message.peer : own, message.tag};
    }
    const auto [entry, is_new] = meetings_.try_emplace(key);
    Meeting& meeting = entry->second;
    if (is_new) meeting = convene(key);
    const auto party = std::ranges::lower_bound(meeting.parties, record, {}, &Party::record);
    if (party == meeting.parties.end() || party->record != record) {
      throw input::Error(recording_.ranks[record].file,
                         fmt::format("rank {} calls {} in the group '{}', of which it is not a member", own,
                                     name_of(message), input::printable(recording_.groups[message.group].name)));
    }
    party->calls.push_back(&activity);
  }

  Meeting convene(const Key& key) const {
    const auto [id, sender, receiver, tag] = key;
    const Group& group = recording_.groups[id];
    std::vector<Rank> members = sender < 0 ? group.ranks : std::vector{sender, receiver};
    std::ranges::sort(members);
    Meeting meeting;
    for (int record = 0; record < static_cast<int>(recording_.ranks.size()); ++record) {
      if (members.empty() || std::ranges::binary_search(members, recording_.ranks[record].rank))
        meeting.parties.push_back({record});
    }
    meeting.is_whole = static_cast<int>(meeting.parties.size()) == (sender < 0 ? size_of(group, recording_.world) : 2);
    return meeting;
  }

  // Leaves the calls that every party has. Returns how many others there were.
  static std::size_t trim(Meeting& meeting) {
    std::size_t dropped = 0;
    std::uint32_t first = 0;
    for (const Party& party : meeting.parties) {
      dropped += party.calls.size();
      if (!party.calls.empty()) first = std::max(first, party.calls[0]->sequence);
    }
    // In an excerpt of a log the ranks begin at different calls.
    const auto is_first = [&](const Activity* call) { return call->sequence == first; };
    const bool is_numbered = std::ranges::all_of(
        meeting.parties, [&](const Party& party) { return std::ranges::any_of(party.calls, is_first); });
    std::size_t common = dropped;
    for (Party& party : meeting.parties) {
      if (is_numbered) party.calls.erase(party.calls.begin(), std::ranges::find_if(party.calls, is_first));
      common = std::min(common, party.calls.size());
    }
    for (Party& party : meeting.parties) party.calls.resize(common);
    return dropped - common * meeting.parties.size();
  }

  std::string described(const Party& party, const Message& message) const {
    return fmt::format("{}{} on rank {}", name_of(message),
                       message.bytes ? fmt::format(" of {:.0f} bytes", message.bytes->count()) : "",
                       recording_.ranks[party.record].rank);
  }

  // Where the parts are uneven, the largest sets the time.
  void agree(Meeting& meeting, std::size_t call) {
    const Message& first = recording_.messages[meeting.parties[0].calls[call]->message];
    const bool may_differ = first.role != Role::collective || first.is_shard || first.op == CollectiveOp::all_to_all;
    std::optional<sim::Bytes> bytes;
    for (const Party& party : meeting.parties) {
      const Message& own = recording_.messages[party.calls[call]->message];
      const bool differs = own.op != first.op || (!may_differ && own.bytes && first.bytes && own.bytes != first.bytes);
      if (differs && recording_.conflict.empty()) {
        recording_.conflict = fmt::format("the ranks disagree: call {} in the group '{}' is {}, but {}", call + 1,
                                          input::printable(recording_.groups[first.group].name),
                                          described(meeting.parties[0], first), described(party, own));
      }
      bytes = std::max(bytes, own.bytes);
    }
    if (!bytes) return;
    for (const Party& party : meeting.parties) {
      Activity& activity = *party.calls[call];
      Message message = recording_.messages[activity.message];
      const bool is_own = std::exchange(message.bytes, bytes) == bytes;
      activity.agreed = is_own ? activity.message : recording_.messages.add(message);
    }
  }

  // The last rank to arrive waits for none, so its time is the transfer's. If that rank may not have been recorded,
  // the fastest call of the same operation, and of that size or a larger one, stands in for it.
  void find_waits() {
    for (auto& [key, meeting] : meetings_) {
      std::vector<Duration> shortest;
      std::map<std::pair<CollectiveOp, sim::Bytes>, Duration, std::greater<>> fastest;
      const std::deque<Activity*>& firsts = meeting.parties[0].calls;
      const auto kind_of = [&](std::size_t call) {
        const Message& message = recording_.messages[firsts[call]->agreed];
        return std::pair(message.op, *message.bytes);
      };
      for (std::size_t call = 0; call < firsts.size(); ++call) {
        Duration& time = shortest.emplace_back(firsts[call]->time);
        for (const Party& party : meeting.parties) time = std::min(time, party.calls[call]->time);
        if (firsts[call]->agreed < 0) continue;
        Duration& best = fastest.try_emplace(kind_of(call), time).first->second;
        best = std::min(best, time);
      }
      std::map<CollectiveOp, Duration> of_larger;
      for (auto& [kind, time] : fastest) {
        Duration& best = of_larger.try_emplace(kind.first, time).first->second;
        time = best = std::min(best, time);
      }
      for (std::size_t call = 0; call < firsts.size(); ++call) {
        const bool is_seen = meeting.is_whole || firsts[call]->agreed < 0;
        const Duration transfer = is_seen ? shortest[call] : fastest[kind_of(call)];
        for (const Party& party : meeting.parties) party.calls[call]->late = party.calls[call]->time - transfer;
      }
    }
  }

  // How much later than `known` the origin of `other` is, if their calls end together.
  static Duration lag_of(const Party& other, const Party& known) {
    std::vector<Duration> lags;
    for (std::size_t call = 0; call < known.calls.size(); ++call)
      lags.push_back(known.calls[call]->end() - other.calls[call]->end());
    std::ranges::sort(lags);
    return lags[lags.size() / 2];
  }

  // Hosts' clocks differ by more than a small collective takes, so the ranks are lined up by the ends of their calls.
  void align_clocks() {
    std::vector<bool> aligned(recording_.ranks.size());
    for (std::size_t root = 0; root < aligned.size(); ++root) {
      if (aligned[root]) continue;
      aligned[root] = true;
      std::vector<std::size_t> joined = {root};
      for (std::size_t before = 0; before < joined.size();) {
        before = joined.size();
        for (const auto& [key, meeting] : meetings_) {
          const auto known =
              std::ranges::find_if(meeting.parties, [&](const Party& party) { return aligned[party.record]; });
          if (known == meeting.parties.end() || known->calls.empty()) continue;
          for (const Party& party : meeting.parties) {
            if (aligned[party.record]) continue;
            aligned[party.record] = true;
            joined.push_back(party.record);
            recording_.ranks[party.record].origin = recording_.ranks[known->record].origin + lag_of(party, *known);
          }
        }
      }
      Duration earliest;
      for (const std::size_t record : joined) earliest = std::min(earliest, recording_.ranks[record].origin);
      for (const std::size_t record : joined)
        recording_.ranks[record].origin = recording_.ranks[record].origin - earliest;
    }
  }

  Recording& recording_;
  std::map<Key, Meeting> meetings_;
};

void check_ranks(const Recording& recording) {
  const auto twice = std::ranges::adjacent_find(recording.ranks, {}, &RankRecord::rank);
  if (twice != recording.ranks.end()) {
    throw input::Error(twice[1].file, fmt::format("it is rank {}, and so is {}; give one file for each rank",
                                                  twice->rank, twice->file));
  }
  const RankRecord& last = recording.ranks.back();
  if (recording.world > 0 && last.rank >= recording.world)
    throw input::Error(last.file, fmt::format("it is rank {} of a job of only {}", last.rank, recording.world));
  for (int id = 0; id < recording.groups.size(); ++id) {
    std::vector<Rank> ranks = recording.groups[id].ranks;
    std::ranges::sort(ranks);
    const bool is_within = ranks.empty() || recording.world == 0 || ranks.back() < recording.world;
    if (is_within && std::ranges::adjacent_find(ranks) == ranks.end()) continue;
    throw input::Error(recording.source, fmt::format("the group '{}' has a rank twice, or one beyond the job's {}",
                                                     input::printable(recording.groups[id].name), recording.world));
  }
}

}  // namespace

void match_ranks(Recording& recording) {
  std::ranges::sort(recording.ranks, {}, [](const RankRecord& rank) { return std::tie(rank.rank, rank.file); });
  check_ranks(recording);
  Matcher(recording).match();
}

}  // namespace hopcast::traces
