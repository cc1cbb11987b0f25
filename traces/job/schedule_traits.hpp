// The pipeline schedules, and all that the rest of hopcast may assume of each. schedule.cpp orders their passes.
#pragma once

#include "hopcast/input/enum_table.hpp"

namespace hopcast::traces {

enum class Schedule { gpipe, one_f_one_b, interleaved, zb1p, zb2p, dualpipe, dualpipev };

// Which stage holds each run of layers: round-robin, down the stages and up again, or two such that mirror each other.
enum class ChunkPlacement { round_robin, v, mirrored_v };

// Whether one micro-batch's forward pass is paired with another's backward pass, as `overlap_ep` asks.
enum class Pairing { never, on_request, by_default };

// Every default is the one that assumes the least, so a new schedule has no shortcut until its row claims it.
struct ScheduleTraits {
  Schedule value = Schedule::one_f_one_b;
  std::string_view name;
  ChunkPlacement placement = ChunkPlacement::round_robin;
  Pairing pairing = Pairing::never;
  bool interleaves = false;           // it takes `virtual_stages`
  bool sends_beside_compute = false;  // whatever `overlap_pp` says
  bool is_staggered = false;          // no stage waits for another at the end of a step
  int least_rounds = 0;               // the micro-batches that it needs, over `pp`
  bool is_searched = true;
  // A stage starts once a forward pass has reached it, and its last backward pass must still go all the way back. The
  // search's floor counts on that.
  bool fills_and_drains = false;
  // Its peak of memory comes within so many rounds of the pipeline. With zero, every pass is looked at.
  int rounds_to_peak = 0;
};

inline constexpr auto kScheduleTraits = std::to_array<ScheduleTraits>({
    {.value = Schedule::gpipe, .name = "gpipe", .is_searched = false, .fills_and_drains = true},
    {.value = Schedule::one_f_one_b,
     .name = "1f1b",
     .pairing = Pairing::on_request,
     .fills_and_drains = true,
     .rounds_to_peak = 3},
    {.value = Schedule::interleaved,
     .name = "interleaved",
     .pairing = Pairing::on_request,
     .interleaves = true,
     .fills_and_drains = true,
     .rounds_to_peak = 3},
    {.value = Schedule::zb1p, .name = "zb1p", .sends_beside_compute = true, .rounds_to_peak = 3},
    {.value = Schedule::zb2p, .name = "zb2p", .sends_beside_compute = true, .is_staggered = true, .rounds_to_peak = 3},
    {.value = Schedule::dualpipe,
     .name = "dualpipe",
     .placement = ChunkPlacement::mirrored_v,
     .pairing = Pairing::by_default,
     .sends_beside_compute = true,
     .least_rounds = 2,
     .rounds_to_peak = 3},
    {.value = Schedule::dualpipev,
     .name = "dualpipev",
     .placement = ChunkPlacement::v,
     .pairing = Pairing::by_default,
     .sends_beside_compute = true,
     .least_rounds = 2,
     .rounds_to_peak = 3},
});
inline constexpr auto kScheduleNames = input::names_in(kScheduleTraits);

constexpr const ScheduleTraits& traits_of(Schedule value) { return kScheduleTraits.at(static_cast<int>(value)); }
constexpr std::string_view name_of(Schedule value) { return traits_of(value).name; }

}  // namespace hopcast::traces
