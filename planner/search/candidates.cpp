#include "hopcast/planner/search/candidates.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include <nlohmann/json.hpp>

#include "hopcast/sim/watch.hpp"

namespace hopcast::planner {
namespace {

using traces::Backend;
using traces::Job;
using traces::Rule;
using traces::Schedule;

constexpr int kLargestMicroBatch = 1 << 16;  // that a job may have
// Shorter runs of tokens leave attention's kernel too little to hide the exchange behind.
constexpr int kLeastContextTokens = 2048;
constexpr int kMostExpertTp = 8;

std::vector<int> divisors(int number, int most) {
  std::vector<int> found = {1};
  for (int small = 1; small <= std::min(number / small, most); ++small) {
    if (number % small != 0) continue;
    if (small > 1) found.push_back(small);
    if (const int large = number / small; large > small && large <= most) found.push_back(large);
  }
  std::ranges::sort(found);
  return found;
}

class Lister {
 public:
  Lister(const traces::Model& model, const Job& base, const input::Object& held, int gpus, bool lossy,
         int gpus_per_node, bool keeps_to_framework)
      : model_(model), gpus_(gpus), gpus_per_node_(gpus_per_node), lossy_(lossy), base_(base), job_(base) {
    for (const std::string& key : held.keys()) {
      if (held.has(key)) held_keys_.push_back(key);
    }
    traces::RoutingSpec routing = *base.routing;
    routing.capacity_factor = 1;
    if (keeps_to_framework && !base.serves()) runs_ = base.framework.runs;
    // It never slows a step or takes more memory.
    if (base.framework.runs.compile && !base.serves() && !is_held("compile")) job_.options.software.compile = true;
    dropping_ = std::make_shared<traces::RoutingSpec>(std::move(routing));
  }

  Candidates list(std::function<void(const Job&)> take) {
    take_ = std::move(take);
    each("tp", &Job::tp, divisors(gpus_, model_.heads), [&] {
      each("cp", &Job::cp, divisors(std::max(1, gpus_ / job_.tp), base_.new_tokens() / kLeastContextTokens), [&] {
        each("pp", &Job::pp, divisors(std::max(1, gpus_ / job_.tp / job_.cp), model_.layers + 2),
             [&] { vary_experts(); });
      });
    });
    return std::move(result_);
  }

 private:
  bool is_held(std::string_view key) const { return std::ranges::find(held_keys_, key) != held_keys_.end(); }

  // Afterwards the member has its first value again, which is the plainest.
  template <class T, class Then>
  void each(std::string_view key, T Job::*member, const std::vector<T>& free, const Then& then) {
    if (is_held(key)) return then();
    for (const T value : free) {
      job_.*member = value;
      then();
    }
    if (!free.empty()) job_.*member = free[0];
  }

  // Those that the framework runs, or else the first such of `others`.
  template <class T>
  static std::vector<T> runnable(unsigned bits, std::vector<T> values, const std::vector<T>& others = {}) {
    const auto runs = [&](T value) { return (bits >> static_cast<int>(value) & 1) == 1; };
    std::erase_if(values, std::not_fn(runs));
    if (const auto other = std::ranges::find_if(others, runs); values.empty() && other != others.end()) return {*other};
    return values;
  }

  // Counts the job against the first rule that it breaks, of those up to `last`.
  bool keeps_rules(Rule last) {
    const std::optional<Rule> rule = broken_rule(model_, job_, gpus_);
    if (!rule || *rule > last) return true;
    if (result_.broken.empty() || *rule > result_.broken.rbegin()->first) result_.nearest = job_;
    ++result_.broken[*rule];
    return false;
  }

  // Gathering every rank's keys is tried only for a framework that lacks one of the other ways, which cost less.
  std::vector<traces::ContextMode> context_modes() const {
    using traces::ContextMode;
    if (job_.cp == 1) return {base_.cp_mode};
    std::vector modes = {ContextMode::ring, ContextMode::all_to_all};
    if (runnable(base_.framework.runs.cp_modes, modes).size() < modes.size() && !base_.serves())
      modes.push_back(ContextMode::all_gather);
    return runnable(runs_.cp_modes, modes);
  }

  // Experts are cut only where whole ones leave ranks over.
  void vary_experts() {
    const int width = std::max(1, gpus_ / job_.pp);
    const int experts = model_.experts.count + base_.routing->redundant_experts;
    if (!is_held("sequence_parallel")) job_.sequence_parallel = false;
    each("cp_mode", &Job::cp_mode, context_modes(), [&] {
      each("ep", &Job::ep, divisors(std::gcd(width, std::max(1, experts)), 1024), [&] {
        each("expert_tp", &Job::expert_tp,
             divisors(width / job_.ep, experts > 0 && (job_.ep == experts || is_held("ep")) ? kMostExpertTp : 1), [&] {
               if (keeps_rules(Rule::dp_divides_batch)) job_.serves() ? vary_serving() : vary_schedule();
             });
      });
    });
  }

  // Interleaved chunks are of equal size, with or without a slot each for the embedding and the loss.
  std::vector<std::pair<Schedule, int>> schedules() const {
    std::vector<std::pair<Schedule, int>> all;
    const int slots = model_.layers + model_.mtp_layers + 2;
    for (const traces::ScheduleTraits& schedule : traces::kScheduleTraits) {
      // Without a pipeline they are all the same.
      if (!schedule.is_searched || (job_.pp == 1 && schedule.value != Schedule::one_f_one_b)) continue;
      if (!schedule.interleaves) all.emplace_back(schedule.value, 1);
      for (int chunks = 2; schedule.interleaves && chunks * job_.pp <= slots; ++chunks) {
        if (slots % (chunks * job_.pp) <= 2) all.emplace_back(schedule.value, chunks);
      }
    }
    if (is_held("schedule") && (!traits_of(base_.schedule).interleaves || is_held("virtual_stages")))
      return {{base_.schedule, base_.virtual_stages}};
    if (is_held("virtual_stages") && base_.virtual_stages > 1) return {{base_.schedule, base_.virtual_stages}};
    std::erase_if(all, [&](const auto& each) {
      if (is_held("schedule")) return each.first != base_.schedule;
      return (is_held("virtual_stages") && each.second > 1) ||
             runnable(runs_.schedules, std::vector{each.first}).empty();
    });
    return all.empty() ? std::vector{std::pair(Schedule::interleaved, 2)} : all;
  }

  void vary_schedule() {
    for (const auto& [schedule, chunks] : schedules()) {
      job_.schedule = schedule;
      job_.virtual_stages = chunks;
      // A schedule that is held may leave no whole stage to vary.
      if (job_.stages() == 0 && !keeps_rules(Rule::dualpipe_needs_halves)) continue;
      each("micro_batch", &Job::micro_batch, divisors(job_.global_batch / job_.dp(gpus_), kLargestMicroBatch),
           [&] { vary_sharding(); });
    }
  }

  // The experts may have some where the other weights have none, if tp is larger than ep x expert_tp.
  bool has_replicas() const {
    return job_.replicas(gpus_) > 1 || (model_.experts.count > 0 && job_.replicas(gpus_, traces::kRouted) > 1);
  }

  // A switch that has no effect is left off. ZeRO-2 and -3 move a stage's state for every micro-batch, which defeats
  // a pipeline. Sequence parallelism moves no more than its absence, so only the plainest jobs are tried without.
  void vary_sharding() {
    const bool is_plain = job_.cp == 1 && traits_of(job_.schedule).fills_and_drains && model_.experts.count == 0;
    std::vector<int> zeros = {1};
    if (job_.pp == 1 || is_plain) zeros.push_back(0);
    if (job_.pp == 1) zeros.insert(zeros.end(), {2, 3});
    if (!has_replicas()) zeros = {0};
    const bool can_split = job_.seq_len % (job_.cp * job_.tp) == 0;
    std::vector<bool> splits;
    if (job_.tp == 1 || is_plain || !can_split) splits.push_back(false);
    if (job_.tp > 1) splits.push_back(true);
    each("zero", &Job::zero, runnable(runs_.zeros, zeros, {2}), [&] {
      each("sequence_parallel", &Job::sequence_parallel, splits, [&] {
        if (keeps_rules(Rule::v_has_micro_batches)) vary_shard_group();
      });
    });
  }

  // ZeRO-2 and -3 cross their group for every micro-batch, so one node is tried, and then four times as many each time.
  void vary_shard_group() {
    constexpr int kGrowth = 4;
    vary_exchange();
    if (job_.zero < 2 || job_.pp > 1 || gpus_per_node_ == 0 || is_held("shard_group")) return;
    const int replicas = job_.replicas(gpus_);
    int& group = job_.options.sharding.group;
    for (int ranks = gpus_per_node_; ranks / job_.tp < replicas; ranks *= kGrowth) {
      group = ranks / job_.tp;
      if (group > 1 && !broken_rule(model_, job_, gpus_)) vary_exchange();
    }
    group = base_.options.sharding.group;
  }

  std::vector<Backend> backends() const {
    if (job_.ep == 1 || is_held("moe_backend")) return {base_.exchange.backend};
    std::vector all = {Backend::all_to_all, Backend::deepep};
    if (job_.phase == traces::Workload::decode) all.push_back(Backend::deepep_low_latency);
    // With few ranks a token goes to most of them anyway.
    if (job_.ep <= 2 * model_.experts.top_k) {
      all.push_back(Backend::all_gather);
      all.push_back(Backend::thunderep);
    }
    return runnable(runs_.backends, all);
  }

  void vary_exchange() {
    const traces::Pairing pairing = job_.ep > 1 ? traits_of(job_.schedule).pairing : traces::Pairing::never;
    std::vector<bool> pairings;
    if (pairing != traces::Pairing::by_default) pairings.push_back(false);
    if (pairing != traces::Pairing::never) pairings.push_back(true);
    each("overlap_ep", &Job::overlap_ep, runnable(runs_.overlap_ep, pairings, {false}), [&] { add_each_backend(); });
  }

  // Pairs and waves are alternatives.
  void vary_serving() {
    const bool can_pair = job_.ep > 1 && base_.expert_waves == 1;
    each("overlap_ep", &Job::overlap_ep, can_pair ? std::vector{false, true} : std::vector{false}, [&] {
      each("expert_waves", &Job::expert_waves, job_.ep > 1 && !job_.overlap_ep ? std::vector{1, 4} : std::vector{1},
           [&] { vary_served_batch(); });
    });
  }

  void vary_served_batch() {
    const int requests = std::max(1, job_.global_batch / job_.dp(gpus_) / (job_.pairs_passes() ? 2 : 1));
    const bool can_split = job_.tp > 1 && job_.new_tokens() % (job_.cp * job_.tp) == 0;
    each("micro_batch", &Job::micro_batch, divisors(requests, kLargestMicroBatch), [&] {
      each("sequence_parallel", &Job::sequence_parallel, can_split ? std::vector{false, true} : std::vector{false},
           [&] {
             if (keeps_rules(Rule::v_has_micro_batches)) add_each_backend();
           });
    });
  }

  void add_each_backend() {
    for (const Backend backend : backends()) {
      job_.exchange.backend = backend;
      add();
    }
  }

  void add() {
    sim::check_in();
    if (!lossy_) return take_(job_);
    std::vector<Job> jobs = {job_};
    if (job_.replicas(gpus_) > 1 && !is_held("gradient_compression") && !job_.serves())
      jobs.emplace_back(job_).options.sync.compression = traces::Compression::bits8;
    for (const Job& job : jobs) take_(job);
    if (job_.ep == 1 || base_.routing->skew == traces::Skew::balanced || is_held("capacity_factor")) return;
    for (Job& job : jobs) {
      job.routing = dropping_;
      take_(job);
    }
  }

  const traces::Model& model_;
  std::vector<std::string> held_keys_;
  int gpus_;
  int gpus_per_node_;
  bool lossy_;
  traces::SupportedOptions runs_;
  const Job& base_;
  Job job_;
  std::shared_ptr<const traces::RoutingSpec> dropping_;
  std::function<void(const Job&)> take_;
  Candidates result_;
};

// PyTorch's stacks recompute every n-th layer. The others take a count of the layers of each chunk, here in eighths.
std::vector<double> shares_to_recompute(const traces::Model& model, const Job& job) {
  if (job.framework.native_layers) return {1.0 / 8, 1.0 / 4, 1.0 / 3, 1.0 / 2};
  constexpr int kSteps = 8;
  const int layers = (model.layers + job.slots() - 1) / job.slots();
  std::vector<double> shares;
  for (int step = 1; step < kSteps; ++step) {
    const double share = std::ceil(1.0 * layers * step / kSteps) / layers;
    if (share < 1 && (shares.empty() || share > shares.back())) shares.push_back(share);
  }
  return shares;
}

}  // namespace

input::Names searched_keys() {
  return {"tp",
          "cp",
          "cp_mode",
          "pp",
          "ep",
          "expert_tp",
          "schedule",
          "virtual_stages",
          "micro_batch",
          "zero",
          "sequence_parallel",
          "recompute",
          "moe_backend",
          "overlap_ep",
          "expert_waves",
          "shard_group",
          "recompute_share",
          "compile"};
}

Candidates list_candidates(const traces::Model& model, const Job& base, const input::Object& held, int gpus, bool lossy,
                           int gpus_per_node, bool keeps_to_framework) {
  std::vector<Job> jobs;
  Candidates candidates = list_candidates(model, base, held, gpus, lossy, gpus_per_node, keeps_to_framework,
                                          [&](const Job& job) { jobs.push_back(job); });
  candidates.jobs = std::move(jobs);
  return candidates;
}

Candidates list_candidates(const traces::Model& model, const Job& base, const input::Object& held, int gpus, bool lossy,
                           int gpus_per_node, bool keeps_to_framework, const std::function<void(const Job&)>& take) {
  return Lister(model, base, held, gpus, lossy, gpus_per_node, keeps_to_framework).list(take);
}

bool any_recompute(const traces::Model& model, Job job, const input::Object& held,
                   const std::function<bool(const Job&)>& accepts) {
  if (accepts(job)) return true;
  if (held.has("recompute") || job.serves()) return false;
  const double own_share = job.options.software.recompute_share;
  const auto accepts_with = [&](traces::Recompute recompute, double share) {
    job.recompute = recompute;
    job.options.software.recompute_share = share;
    return accepts(job);
  };
  const bool has_per_op = job.framework.runs.per_op;
  // A fused attention kernel keeps no scores, so a plain model has nothing selective to save unless it is told what.
  job.recompute = traces::Recompute::selective;
  const bool is_light = recomputes_lightly(model, job);
  const bool saves_any = is_light || job.attention == traces::AttentionKernel::unfused || held.has("recompute_modules");
  if (!has_per_op && saves_any && accepts_with(traces::Recompute::selective, own_share)) return true;
  for (const double share : held.has("recompute_share") ? std::vector<double>() : shares_to_recompute(model, job)) {
    // Recomputation per op takes about as long as that of every second layer, and saves more.
    if (has_per_op && share == 1.0 / 2 && accepts_with(traces::Recompute::per_op, own_share)) return true;
    if (accepts_with(traces::Recompute::full, share)) return true;
  }
  return accepts_with(traces::Recompute::full, own_share);
}

std::vector<Job> with_each_recompute(const traces::Model& model, const Job& job, const input::Object& held) {
  constexpr std::size_t kMostAmounts = 10;
  std::vector<Job> jobs;
  jobs.reserve(kMostAmounts);
  any_recompute(model, job, held, [&](const Job& each) {
    jobs.push_back(each);
    return false;
  });
  return jobs;
}

input::Names chosen_keys(const traces::Job& job) {
  const nlohmann::ordered_json json = to_json(job);
  input::Names keys = searched_keys();
  keys.insert(keys.end(), {"gradient_compression", "capacity_factor", "cuda_graphs"});
  for (const char* key : {"bucket_bytes", "sms", "aggregate_bytes"}) {
    if (json.value(key, 0LL) > 0) keys.emplace_back(key);
  }
  std::erase_if(keys, [&](std::string_view key) {
    const auto is = [&](const input::Names& names) { return std::ranges::count(names, key) > 0; };
    return !json.contains(key) || (job.cp == 1 && key.starts_with("cp")) ||
           (job.ep == 1 && is({"ep", "moe_backend", "overlap_ep", "expert_waves"})) ||
           (job.expert_tp == 1 && key == "expert_tp") || (job.virtual_stages == 1 && key == "virtual_stages") ||
           (job.tp == 1 && job.sequence_parallel && key == "sequence_parallel") ||
           (job.serves() && is({"schedule", "zero", "recompute"}));
  });
  return keys;
}

}  // namespace hopcast::planner
