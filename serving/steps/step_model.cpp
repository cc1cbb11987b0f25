#include "hopcast/serving/steps/step_model.hpp"

#include <algorithm>

#include "hopcast/cost_models/roofline.hpp"

namespace hopcast::serving {
namespace {

double slowdown_of(const topology::Cluster& cluster, topology::Rank first, int gpus) {
  double slowest = 1;
  for (const auto& [rank, speed] : cluster.flaws().gpu_speeds) {
    if (rank >= first && rank < first + gpus) slowest = std::min(slowest, speed);
  }
  return 1 / slowest;
}

// A grid begins at one, and a chunk may have no tokens before it. A chunk of one token has the kernel of a decode.
traces::Sequences chunks_of(double count, double new_tokens, double cached_and_one) {
  return {count, new_tokens, cached_and_one - 1};
}

}  // namespace

StepModel::StepModel(const cost_models::Platform& platform, const traces::Model& model, const Deployment& deployment,
                     const Layout& layout, const Settings& settings, topology::Rank first, bool is_exact)
    : layout_(layout),
      settings_(settings),
      drafts_(deployment.speculative_tokens),
      has_piecewise_graphs_(rules_of(deployment.engine).piecewise_graphs),
      slowdown_(slowdown_of(platform.cluster(), first, layout.gpus())),
      served_(model, deployment, layout, platform.cluster().gpu(first), settings.exchange()),
      kernels_(served_, layout, platform.cluster().gpu(first), platform.machine().profile()),
      traffic_(platform, served_, deployment.engine, layout, settings, first),
      memory_(gpu_memory(served_, deployment, layout, settings, platform.cluster().gpu(first),
                         platform.machine().profile())),
      dense_([this](double tokens) { return kernels_.dense(tokens); }, is_exact),
      experts_([this](double tokens) { return kernels_.experts(tokens); }, is_exact),
      sampling_([this](double count) { return kernels_.sampling(count) + traffic_.logits(count); }, is_exact),
      within_rank_([this](double tokens) { return traffic_.reductions(tokens) + traffic_.handovers(tokens); },
                   is_exact),
      exchanges_([this](double tokens) { return traffic_.exchanges(tokens); }, is_exact),
      decoding_(
          [this](double count, double held) {
            return kernels_.mixers({count, 1 + drafts_, held, true});
          },
          is_exact),
      lone_chunk_([this](double added, double cached) { return kernels_.mixers(chunks_of(1, added, cached)); },
                  is_exact),
      // A step's chunks share one kernel, so each further one adds what it takes among many.
      added_chunk_(
          [this](double added, double cached) {
            constexpr double kMany = 64;
            return kernels_.mixers(chunks_of(kMany, added, cached)) / kMany;
          },
          is_exact) {
  const cost_models::Profile& profile = platform.machine().profile();
  const auto of_engine = [&](std::string_view name) { return profile.get(name, name_of(deployment.engine)); };
  host_ = {.step = 1e-6 * of_engine("serving.step_us"),
           .sequence = 1e-6 * of_engine("serving.sequence_us"),
           .exposed_share = of_engine("serving.exposed_share"),
           .lockstep = layout.attention_dp > 1 ? 1e-6 * of_engine("serving.lockstep_us") : 0,
           .stage = layout.pp > 1 ? 1e-6 * of_engine("serving.stage_us") : 0,
           .launches = 1e-6 * of_engine("serving.launch_us") * (kernels_.kernel_count() + traffic_.collective_count()),
           .piecewise_share = profile.get("serving.piecewise_share")};
  for (int stage = 0; stage < layout.pp; ++stage) {
    const int layers =
        first_layer_of(stage + 1, layout.pp, model.layers) - first_layer_of(stage, layout.pp, model.layers);
    stage_shares_.push_back(1.0 * layers / model.layers);
  }
}

double StepModel::attention_seconds(const RankWork& work) {
  double seconds = work.decodes > 0 ? decoding_(work.decodes, work.context / work.decodes) : 0;
  double most_lost_alone = 0;
  for (const Chunk& chunk : work.chunks) {
    const double among_many = added_chunk_(chunk.new_tokens, chunk.cached_tokens + 1);
    seconds += among_many;
    most_lost_alone = std::max(most_lost_alone, lone_chunk_(chunk.new_tokens, chunk.cached_tokens + 1) - among_many);
  }
  return seconds + most_lost_alone;
}

StepModel::Totals StepModel::add_up(std::span<const RankWork> ranks) {
  Totals totals;
  for (const RankWork& work : ranks) {
    const double verified = work.decodes * (1 + drafts_);
    double tokens = verified;
    for (const Chunk& chunk : work.chunks) tokens += chunk.new_tokens;
    totals.most_tokens = std::max(totals.most_tokens, tokens);
    totals.all_tokens += tokens;
    totals.most_decodes = std::max<double>(totals.most_decodes, work.decodes);
    totals.most_sequences = std::max<double>(totals.most_sequences, work.decodes + work.chunks.size());
    totals.most_sampled = std::max(totals.most_sampled, verified + work.chunks.size());
    totals.attention = std::max(totals.attention, attention_seconds(work));
    totals.has_prompts |= !work.chunks.empty();
  }
  return totals;
}

bool StepModel::is_one_graph(const Totals& totals) const {
  return !totals.has_prompts && totals.most_decodes <= settings_.max_graph_batch;
}

double StepModel::launching_seconds(const Totals& totals) const {
  if (is_one_graph(totals)) return 0;
  const bool is_in_pieces = has_piecewise_graphs_ && totals.most_tokens <= settings_.max_graph_batch;
  return is_in_pieces ? host_.piecewise_share * host_.launches : host_.launches;
}

// Attention is left out. An exchange lasts as long as its busiest sender, whereas a gather moves the mean.
PartSeconds StepModel::layers_seconds(double most_tokens, double all_tokens) {
  PartSeconds parts = {};
  parts[kDensePart] = dense_(most_tokens) * slowdown_;
  parts[kExpertsPart] = experts_(all_tokens) * slowdown_;
  if (layout_.gpus() > 1) parts[kCommunicationPart] = within_rank_(most_tokens);
  if (settings_.moe_backend)
    parts[kCommunicationPart] += exchanges_(settings_.exchange() ? most_tokens : all_tokens / layout_.attention_dp);
  return parts;
}

void StepModel::add_host(StepTime& step, const Totals& totals) const {
  const double on_gpu = step.seconds();
  const double launching = launching_seconds(totals);
  const double launched = launching > 0 ? cost_models::overlapped(on_gpu, launching) : on_gpu;
  const double scheduling = host_.step + host_.sequence * totals.most_sequences;
  const double hidden = settings_.overlaps ? (1 - host_.exposed_share) * std::min(launched, scheduling) : 0;
  step.scheduling_seconds = scheduling;
  step.parts[kHostPart] = launched - on_gpu + scheduling - hidden + host_.lockstep + host_.stage * layout_.pp;
}

StepTime StepModel::time(std::span<const RankWork> ranks) {
  Totals totals = add_up(ranks);
  if (is_one_graph(totals)) {
    // A graph has a fixed batch, which all the ranks must share.
    const double padded = std::min<double>(padded_to_graph(totals.most_decodes), settings_.max_graph_batch);
    totals.most_tokens = padded * (1 + drafts_);
    if (!settings_.exchange()) totals.all_tokens = totals.most_tokens * layout_.attention_dp;
  }
  StepTime step = {.parts = layers_seconds(totals.most_tokens, totals.all_tokens),
                   .tokens = totals.all_tokens / layout_.attention_dp,
                   .has_prompts = totals.has_prompts};
  step.parts[kAttentionPart] = totals.attention * slowdown_;
  const double in_layers = step.seconds();
  step.parts[kDensePart] += sampling_(totals.most_sampled) * slowdown_;
  if (drafts_ > 0) {
    // The drafter is one layer. Its first pass takes all the step's tokens, and each later one a token of each request.
    const double layers = served_.model().layers;
    const double sequences = totals.most_sequences;
    PartSeconds later = layers_seconds(sequences, sequences * layout_.attention_dp);
    later[kAttentionPart] = step.parts[kAttentionPart] / (1 + drafts_);
    for (std::size_t part = 0; part < later.size(); ++part)
      step.parts[part] += (step.parts[part] + (drafts_ - 1) * later[part]) / layers;
    step.parts[kDensePart] += drafts_ * sampling_(sequences) * slowdown_;
  }
  step.last_stage_seconds = step.seconds() - in_layers;
  add_host(step, totals);
  return step;
}

double StepModel::stage_seconds(const StepTime& step, int stage) const {
  const double shared_out = step.seconds() - step.last_stage_seconds;
  return stage_shares_[stage] * shared_out + (stage + 1 == layout_.pp ? step.last_stage_seconds : 0);
}

}  // namespace hopcast::serving
