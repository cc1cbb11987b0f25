// What tells one of a search's candidates from another. A search holds hundreds of thousands, and a whole job is many
// times this size.
#pragma once

#include "hopcast/traces/job/job.hpp"

namespace hopcast::planner {

// Variants that differ only in their switches share a row of the ranking.
using Row = std::array<int, 8>;

class Strategy {
 public:
  explicit Strategy(const traces::Job& job);

  // `other` is any job of the same search.
  traces::Job applied_to(traces::Job other) const;

  Row row() const { return {tp_, cp_, pp_, ep_, expert_tp_, schedule_, virtual_stages_, micro_batch_}; }

 private:
  // Calls `visit` with each member and the job's member that it stands for.
  template <class Self, class AnyJob, class Visit>
  static void pair_members(Self& self, AnyJob& job, const Visit& visit);

  std::shared_ptr<const traces::RoutingSpec> routing_;
  double recompute_share_ = 0;
  int tp_ = 1;
  int cp_ = 1;
  int pp_ = 1;
  int ep_ = 1;
  int expert_tp_ = 1;
  int virtual_stages_ = 1;
  int micro_batch_ = 1;
  int shard_group_ = 0;
  int expert_waves_ = 1;
  std::uint8_t zero_ = 0;
  // These five are enumerations.
  std::uint8_t schedule_ = 0;
  std::uint8_t cp_mode_ = 0;
  std::uint8_t recompute_ = 0;
  std::uint8_t backend_ = 0;
  std::uint8_t compression_ = 0;
  bool sequence_parallel_ = false;
  bool overlap_ep_ = false;
  bool overlap_tp_ = false;
};

}  // namespace hopcast::planner
