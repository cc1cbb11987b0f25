// What a recording says of itself, on no machine but its own.
#pragma once

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

// Where the starts are known, `compute`, `exposed`, `exposed_late` and `idle` add up to the step.
struct RankTimes {
  sim::Duration compute;        // with any compute kernel running; without starts, their sum
  sim::Duration communication;  // likewise
  sim::Duration late;           // the part of `communication` with every message waiting for other ranks
  sim::Duration exposed;        // transfers with no compute beside them
  sim::Duration exposed_late;   // waits with no compute beside them
  sim::Duration idle;

  void add(const RankTimes& other, double weight);
};

// What runs when on one GPU, in any order.
class Occupancy {
 public:
  void compute(sim::Duration start, sim::Duration end) { note(compute_, start, end); }
  // From `arrival` to `start` it waits for other ranks.
  void communicate(sim::Duration arrival, sim::Duration start, sim::Duration end);
  RankTimes times(sim::Duration span) const;

 private:
  using Intervals = std::vector<std::pair<sim::Duration, sim::Duration>>;
  static void note(Intervals& intervals, sim::Duration start, sim::Duration end);
  static sim::Duration covered(Intervals intervals, const Intervals& more = {});

  Intervals compute_;
  Intervals messages_;
  Intervals transfers_;
};

struct MessageKind {
  std::string op;
  std::optional<sim::Bytes> size;
  int ranks = 0;  // zero if unknown

  auto operator<=>(const MessageKind&) const = default;
};

// Over all steps and ranks.
struct MessageTimes {
  double calls = 0;
  double seconds = 0;  // not a Duration, which a whole cluster's sum would overflow
  double late_seconds = 0;
  sim::Duration fastest;

  void add(sim::Duration took, sim::Duration waited, double count = 1);
};

struct Summary {
  std::vector<RankTimes> ranks;  // in one step
  RankTimes mean;
  std::map<MessageKind, MessageTimes> messages;
  std::vector<Flops> flops = {};  // of each rank of a capture
};

// `world` stands in for the job's size where the recording leaves that open.
Summary summarise(const Recording& recording, int world = 0);

// The place in `ranks` of the one that the others most often wait for, if one stands out.
std::optional<std::size_t> late_record(const Summary& summary);

}  // namespace hopcast::traces
