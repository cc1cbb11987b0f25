#include "hopcast/planner/search/candidates.hpp"

#include <algorithm>

namespace hopcast::planner {
namespace {

using traces::Job;
using traces::Rule;
using traces::Schedule;

constexpr int kLargestMicroBatch = 256;

std::vector<int> divisors(int number, int most) {
  std::vector<int> found;
  for (int each = 1; each <= std::min(number, most); ++each) {
    if (number % each == 0) found.push_back(each);
  }
  return found;
}

class Lister {
 public:
  Lister(const traces::Model& model, const Job& base, const input::Object& held, int gpus)
      : model_(model), held_(held), gpus_(gpus), base_(base), job_(base) {}

  Candidates list() {
    for (const int tp : choices("tp", base_.tp, divisors(gpus_, model_.heads))) {
      for (const int pp : choices("pp", base_.pp, divisors(std::max(1, gpus_ / tp), model_.layers + 2))) {
        job_ = base_;
        job_.tp = tp;
        job_.pp = pp;
        if (!held_.has("sequence_parallel")) job_.sequence_parallel = false;
        if (keeps_rules(Rule::dp_divides_batch)) vary_schedule();
      }
    }
    return std::move(result_);
  }

 private:
  std::vector<int> choices(std::string_view key, int given, std::vector<int> free) const {
    return held_.has(key) ? std::vector{given} : std::move(free);
  }

  // Counts the job against the first rule that it breaks, of those up to `last`.
  bool keeps_rules(Rule last) {
    const std::optional<Rule> rule = broken_rule(model_, job_, gpus_);
    if (!rule || *rule > last) return true;
    if (result_.broken.empty() || *rule > result_.broken.rbegin()->first) result_.nearest = job_;
    ++result_.broken[*rule];
    return false;
  }

  // Chunks of equal size, with or without a slot each for the embedding and the loss, as Megatron can run them.
  std::vector<int> chunk_counts() const {
    const bool is_fixed = held_.has("schedule");
    if (is_fixed && base_.schedule != Schedule::interleaved) return {1};
    std::vector<int> counts;
    if (!is_fixed) counts.push_back(1);
    for (int chunks = 2; job_.pp > 1 && chunks * job_.pp <= model_.layers + 2; ++chunks) {
      if ((model_.layers + 2) % (chunks * job_.pp) <= 2) counts.push_back(chunks);
    }
    return counts.empty() ? std::vector{2} : counts;
  }

  void vary_schedule() {
    const std::vector<int> sizes = divisors(job_.global_batch / job_.dp(gpus_), kLargestMicroBatch);
    for (const int micro_batch : choices("micro_batch", base_.micro_batch, sizes)) {
      for (const int chunks : choices("virtual_stages", base_.virtual_stages, chunk_counts())) {
        job_.micro_batch = micro_batch;
        job_.virtual_stages = chunks;
        if (!held_.has("schedule")) job_.schedule = chunks > 1 ? Schedule::interleaved : Schedule::one_f_one_b;
        vary_sharding();
      }
    }
  }

  // A switch that has no effect is left off.
  void vary_sharding() {
    for (const int zero : choices("zero", base_.zero, job_.dp(gpus_) > 1 ? std::vector{1, 0} : std::vector{0})) {
      for (const int split : choices("sequence_parallel", base_.sequence_parallel ? 1 : 0,
                                     job_.tp > 1 ? std::vector{1, 0} : std::vector{0})) {
        job_.zero = zero;
        job_.sequence_parallel = split == 1;
        if (keeps_rules(Rule::pp_divides_micro_batches)) result_.jobs.push_back(job_);
      }
    }
  }

  const traces::Model& model_;
  const input::Object& held_;
  int gpus_;
  const Job& base_;
  Job job_;
  Candidates result_;
};

}  // namespace

Candidates list_candidates(const traces::Model& model, const Job& base, const input::Object& held, int gpus) {
  return Lister(model, base, held, gpus).list();
}

std::vector<Job> with_each_recompute(const Job& job, const input::Object& held) {
  std::vector<Job> jobs = {job};
  if (held.has("recompute")) return jobs;
  // A fused attention kernel keeps no scores, so there is nothing selective to save.
  if (job.attention == traces::AttentionKernel::unfused)
    jobs.emplace_back(job).recompute = traces::Recompute::selective;
  jobs.emplace_back(job).recompute = traces::Recompute::full;
  return jobs;
}

}  // namespace hopcast::planner
