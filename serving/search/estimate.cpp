#include "hopcast/serving/search/estimate.hpp"

#include <algorithm>
#include <cmath>

namespace hopcast::serving {
namespace {

class SteadyState {
 public:
  SteadyState(const Service& service, const Pool& pool, const Load& load)
      : instance_(service.instances(0)[0]),
        layout_(pool.layout),
        load_(load),
        gained_(service.deployment().tokens_gained()),
        cached_(service.deployment().prefix_caching ? std::min<double>(load.shared_prefix_tokens, load.input_tokens - 1)
                                                    : 0),
        prompt_(load.input_tokens - cached_),
        budget_(instance_.steps->settings().max_batch_tokens),
        is_reserved_whole_(rules_of(service.deployment().engine).admission == Admission::whole_output) {}

  // Each rank decodes so many requests, and the first `prefilling` ranks also take so many tokens of prompts.
  double step_seconds(int decodes, int prefilling, double tokens) const {
    std::vector<RankWork> ranks(layout_.attention_dp,
                                {decodes, decodes * (load_.input_tokens + load_.output_tokens / 2)});
    const double piece = std::min(tokens, prompt_);
    const auto pieces = static_cast<std::size_t>(std::lround(tokens / piece));
    for (int rank = 0; rank < prefilling; ++rank)
      ranks[rank].chunks.assign(pieces, {tokens / pieces, cached_ + (prompt_ - piece) / 2});
    return instance_.steps->time(ranks).seconds();
  }

  double chunk() const { return std::min(prompt_, budget_); }

  // A prompt's chunks follow each other through the pipeline.
  double lone_prompt_seconds() const {
    const double chunks = std::ceil(prompt_ / budget_);
    return step_seconds(0, 1, prompt_ / chunks) * (1 + (chunks - 1) / layout_.pp);
  }

  double prompts_per_s() const {
    return layout_.attention_dp * layout_.pp * budget_ / prompt_ / step_seconds(0, layout_.attention_dp, budget_);
  }

  // With the prompts that replace the requests that end. One rank's prompt holds up all the ranks.
  double mean_mixed_seconds(int decodes) const {
    const double tokens = decodes * gained_ * prompt_ / load_.output_tokens;
    if (tokens > budget_) return sim::kUnlimited;
    const double chance = std::min(1.0, tokens / chunk());
    const double chance_of_any = 1 - std::pow(1 - chance, layout_.attention_dp);
    const int prefilling = std::max(1, static_cast<int>(std::lround(layout_.attention_dp * chance / chance_of_any)));
    return std::lerp(step_seconds(decodes, 0, 1), step_seconds(decodes, prefilling, std::max(chunk(), tokens)),
                     chance_of_any);
  }

  // In one micro-batch of one rank.
  double cached_requests() const {
    const double tokens = prompt_ + load_.output_tokens * (is_reserved_whole_ ? 1 : 0.5);
    return instance_.cache.count() / std::max(1.0, instance_.steps->memory().shape.bytes(tokens)) / layout_.pp;
  }

 private:
  const PlacedInstance& instance_;
  Layout layout_;
  const Load& load_;
  double gained_;
  double cached_;  // tokens of a prompt
  double prompt_;  // the rest
  double budget_;
  bool is_reserved_whole_;
};

// With random arrivals at a share u of the time, nine in ten wait less than about 1.15 u / (1 - u) steps.
double usable_share(sim::Duration step, const LatencyLimits& limits) {
  constexpr double kStepsWaited = 1.15;
  if (!limits.ttft) return 1;
  const sim::Duration slack = *limits.ttft - step;
  return slack / (slack + step * kStepsWaited);
}

// Not so tight that every chance crowd has to wait.
int batch_limit_for(int requests) {
  constexpr double kSlack = 1.25;
  return static_cast<int>(padded_to_graph(std::ceil(kSlack * requests)));
}

}  // namespace

Estimate estimate_of(const Service& service, Pool pool, const Load& load, double most_requests) {
  constexpr int kLargestBatch = 1024;
  const SteadyState steady(service, pool, load);
  const Settings& settings = service.instances(0)[0].steps->settings();
  const LatencyLimits& limits = load.limits;
  const double gained = service.deployment().tokens_gained();
  Estimate found = {.pool = pool};
  if (pool.role != Role::decode) found.least_ttft = sim::seconds(steady.lone_prompt_seconds());
  if (pool.role != Role::prefill) found.least_tpot = sim::seconds(steady.step_seconds(1, 0, 1) / gained);
  if ((limits.ttft && found.least_ttft >= *limits.ttft) || (limits.tpot && found.least_tpot >= *limits.tpot))
    return found;

  const double most_prompts_per_s =
      pool.role == Role::decode ? sim::kUnlimited : steady.prompts_per_s() * usable_share(found.least_ttft, limits);
  if (pool.role == Role::prefill) {
    found.requests_per_s = most_prompts_per_s;
    found.stay = found.least_ttft;
    return found;
  }
  const int micro_batches = pool.layout.attention_dp * pool.layout.pp;
  const auto token_seconds = [&](int decodes) {
    return (pool.role == Role::decode ? steady.step_seconds(decodes, 0, 1) : steady.mean_mixed_seconds(decodes)) /
           gained;
  };
  const double batch_limit = pool.max_batch ? 1.0 * settings.max_batch / pool.layout.pp : kLargestBatch;
  const double longest_token = limits.tpot ? limits.tpot->seconds() : sim::kUnlimited;
  int batch = 1;
  int too_many =
      1 + static_cast<int>(std::min({batch_limit, steady.cached_requests(), std::ceil(most_requests / micro_batches)}));
  while (too_many - batch > 1) {
    const int middle = std::midpoint(batch, too_many);
    (token_seconds(middle) < longest_token ? batch : too_many) = middle;
  }
  const double step = std::min(token_seconds(batch), found.least_tpot.seconds() + found.least_ttft.seconds() * batch);
  found.stay = found.least_ttft + sim::seconds(step * load.output_tokens);
  found.requests_per_s =
      std::min({most_prompts_per_s, std::min<double>(most_requests, micro_batches * batch) / found.stay.seconds()});
  const bool is_limit_of_each = rules_of(service.deployment().engine).pipeline_batch == PipelineBatch::each;
  if (!pool.max_batch) found.pool.max_batch = batch_limit_for(batch * (is_limit_of_each ? 1 : pool.layout.pp));
  return found;
}

}  // namespace hopcast::serving
