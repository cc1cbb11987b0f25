#include "hopcast/traces/experts/load.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::traces {
namespace {

// A token's choices are taken to be independent here, which is near enough for the sizes of buffers. What crosses the
// links is counted on a sample of tokens instead.
Fanout expected_fanout(const Placement& placement, Wave wave) {
  Fanout fanout;
  for (std::vector<double>* means : {&fanout.rows, &fanout.pairs, &fanout.to_rank})
    means->resize(placement.ranks.size());
  for (std::size_t rank = 0; rank < placement.ranks.size(); ++rank) {
    const std::vector<Slot>& slots = placement.ranks[rank];
    double misses_all = 1;
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      const double share = wave.count == 1 ? 1 : wave.share_of(slot, slots.size());
      fanout.rows[rank] += slots[slot].rows * share;
      fanout.pairs[rank] += slots[slot].kept * share;
      misses_all *= 1 - std::min(1.0, slots[slot].kept * share);
    }
    fanout.to_rank[rank] = 1 - misses_all;
  }
  return fanout;
}

std::vector<double> expected_copies(const Placement& placement, const Job& job, Wave wave) {
  const Backend backend = job.exchange.backend;
  return copies_of(backend, expected_fanout(placement, wave), fuses_with_experts(backend, job.expert_waves));
}

// How likely each expert is to be idle, which matters where only the active ones are moved.
void add_activity(ExpertLoad& load, const Placement& placement, const Job& job, double group_tokens) {
  std::vector<double> chances;
  for (const std::vector<Slot>& slots : placement.ranks) {
    for (const Slot& slot : slots) chances.push_back(std::min(1.0, slot.kept));
  }
  std::ranges::sort(chances);
  const auto gets_any = [](double chance, double tokens) { return 1 - std::pow(1 - chance, tokens); };
  const double cold_count = job.options.sharding.cold_experts * chances.size();
  load.active_in_step = 0;
  for (std::size_t place = 0; place < chances.size(); ++place) {
    load.active_in_step += gets_any(chances[place], 1.0 * job.global_batch * job.seq_len) / chances.size();
    const double cold_share = std::clamp(cold_count - place, 0.0, 1.0);
    load.cold_fetched += cold_share * gets_any(chances[place], group_tokens) / job.ep;
  }
}

}  // namespace

ExpertWork work_of(const std::vector<Slot>& slots, Wave wave, double tokens) {
  ExpertWork work;
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    const double share = wave.share_of(slot, slots.size());
    if (share == 0) continue;
    work.rows += slots[slot].rows * tokens * share;
    work.experts += 1 - std::pow(1 - std::min(1.0, slots[slot].rows * share), tokens);
  }
  if (work.experts == 0) return {};
  return work;
}

std::vector<double> copies_of(Backend backend, const Fanout& fanout, bool fused) {
  if (is_broadcast(backend)) return std::vector(fanout.to_rank.size(), 1.0);
  if (backend == Backend::all_to_all) return fanout.rows;
  const bool has_copy_for_each_expert = fused || backend == Backend::deepep_low_latency;
  return has_copy_for_each_expert ? fanout.pairs : fanout.to_rank;
}

std::vector<WaveLoad> wave_loads(const Placement& placement, const Job& job, double tokens, Wave wave) {
  // A back end that sends every token everywhere can only be cut by tokens.
  if (is_broadcast(job.exchange.backend) && wave.count > 1) return wave_loads(placement, job, tokens / wave.count, {});
  const double group_tokens = tokens * job.ep * job.expert_tp;
  const std::vector<double> copies = expected_copies(placement, job, wave);
  std::vector<WaveLoad> loads;
  for (std::size_t rank = 0; rank < copies.size(); ++rank)
    loads.push_back({copies[rank] * group_tokens, work_of(placement.ranks[rank], wave, group_tokens)});
  return loads;
}

ExpertLoad expert_load(const Model& model, const Job& job, const Placement& placement, double tokens) {
  const double group_tokens = tokens * job.ep * job.expert_tp;
  const int busiest = placement.busiest_rank();
  const ExpertWork work = work_of(placement.ranks[busiest], {}, group_tokens);
  const std::vector<double> copies = expected_copies(placement, job, {});
  ExpertLoad load = {.held = std::ceil((model.experts.count + job.routing->redundant_experts) / (1.0 * job.ep)),
                     .rows = work.rows,
                     .active = work.experts,
                     .sent = tokens * std::reduce(copies.begin(), copies.end()),
                     .received = group_tokens * copies[busiest]};
  if (job.ep > 1 && job.expert_waves > 1) {
    // A token is sent once for each wave that it has an expert in.
    load.sent = 0;
    for (int index = 0; index < job.expert_waves; ++index) {
      const std::vector<WaveLoad> loads = wave_loads(placement, job, tokens, {index, job.expert_waves});
      for (const WaveLoad& each : loads) load.sent += each.received / job.ep / job.expert_tp;
      load.waves.push_back(std::ranges::max(loads, {}, [](const WaveLoad& each) { return each.work.rows; }));
    }
  }
  const Sharding& sharding = job.options.sharding;
  if (sharding.active_experts_only || sharding.cold_experts > 0) add_activity(load, placement, job, group_tokens);
  return load;
}

ExpertLoad expert_load(const Model& model, const Job& job) {
  if (model.experts.count == 0) return {};
  const double tokens = job.routed_tokens();
  return expert_load(model, job, place_experts(*job.routing, model.experts, job.ep, tokens), tokens);
}

}  // namespace hopcast::traces
