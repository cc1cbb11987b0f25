#include "hopcast/planner/search/strategy.hpp"

namespace hopcast::planner {

template <class Self, class AnyJob, class Visit>
void Strategy::pair_members(Self& self, AnyJob& job, const Visit& visit) {
  visit(self.routing_, job.routing);
  visit(self.recompute_share_, job.options.software.recompute_share);
  visit(self.tp_, job.tp);
  visit(self.cp_, job.cp);
  visit(self.pp_, job.pp);
  visit(self.ep_, job.ep);
  visit(self.expert_tp_, job.expert_tp);
  visit(self.virtual_stages_, job.virtual_stages);
  visit(self.micro_batch_, job.micro_batch);
  visit(self.zero_, job.zero);
  visit(self.shard_group_, job.options.sharding.group);
  visit(self.expert_waves_, job.expert_waves);
  visit(self.schedule_, job.schedule);
  visit(self.cp_mode_, job.cp_mode);
  visit(self.recompute_, job.recompute);
  visit(self.backend_, job.exchange.backend);
  visit(self.compression_, job.options.sync.compression);
  visit(self.sequence_parallel_, job.sequence_parallel);
  visit(self.overlap_ep_, job.overlap_ep);
  visit(self.overlap_tp_, job.overlap_tp);
}

Strategy::Strategy(const traces::Job& job) {
  pair_members(*this, job, []<class Own>(Own& own, const auto& of_job) { own = static_cast<Own>(of_job); });
}

traces::Job Strategy::applied_to(traces::Job other) const {
  pair_members(*this, other, []<class OfJob>(const auto& own, OfJob& of_job) { of_job = static_cast<OfJob>(own); });
  return other;
}

}  // namespace hopcast::planner
