#include "hopcast/tools/render/serving/wording.hpp"

#include <fmt/format.h>

#include "hopcast/serving/simulation/usual_errors.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using serving::Role;

constexpr std::string_view kUnderLabel = "         ";

std::string pool_name(const serving::Pool& pool) {
  const serving::Layout& layout = pool.layout;
  std::string name = fmt::format("{} x", pool.replicas);
  if (layout.tp > 1 || layout.gpus() == 1) name += fmt::format(" TP{}", layout.tp);
  const char* experts = pool.moe_backend && is_deepep(*pool.moe_backend) ? "DeepEP" : "EP";
  for (const auto& [letters, degree] :
       {std::pair("DP", layout.attention_dp), {experts, layout.ep}, {"PP", layout.pp}}) {
    if (degree > 1) name += fmt::format(" {}{}", letters, degree);
  }
  return name;
}

std::string arrivals_text(const serving::Load& load) {
  if (load.requests_per_s > 0) {
    const char* spacing = load.trace ? "" : load.arrivals == serving::Arrivals::poisson ? " at random" : " evenly";
    const std::string cap =
        load.concurrency > 0 ? fmt::format(", and at most {} under way", grouped(load.concurrency)) : "";
    return fmt::format("; {} requests/s{}{}", rate_text(load.requests_per_s), spacing, cap);
  }
  return load.concurrency > 0 ? "; " + counted(load.concurrency, "client") : "";
}

// "TTFT 500 ms and TPOT 50.0 ms"
std::string limits_text(const serving::LatencyLimits& limits) {
  std::vector<std::string> parts;
  if (limits.ttft) parts.push_back("TTFT " + to_string(*limits.ttft));
  if (limits.tpot) parts.push_back("TPOT " + to_string(*limits.tpot));
  return listed(parts, "and");
}

std::string_view step_part_name(serving::StepPart part) {
  constexpr std::array<std::string_view, serving::kStepPartNames.size()> kWords = {
      "the dense layers", "attention", "the experts", "communication between GPUs", "waiting for the host"};
  return kWords[part];
}

std::string expert_assumption(const serving::Service& service) {
  const serving::Settings& settings =
      service.instances(service.deployment().is_disaggregated() ? 1 : 0)[0].steps->settings();
  return fmt::format(
      "Some experts are more popular than others, as in published runs, and none is duplicated{}.",
      settings.moe_backend ? fmt::format("; tokens reach them by {}", name_of(*settings.moe_backend)) : "");
}

std::string accuracy_note() {
  const serving::UsualErrors errors = serving::usual_errors();
  return fmt::format(
      "It is as quick as in published runs; other people's runs typically differ by {:.0f}% in throughput, {:.0f}% in "
      "TPOT and {:.0f}% in TTFT, and `hopcast calibrate` fits yours.",
      100 * errors.throughput, 100 * errors.tpot, 100 * errors.ttft);
}

std::string weights_text(const serving::Deployment& deployment, const traces::Model& model) {
  using traces::ops::Module;
  const serving::Format attention = format_of(model, deployment, Module::mixer);
  const serving::Format rest =
      format_of(model, deployment, model.experts.count > 0 ? Module::routed_experts : Module::mlp);
  return fmt::format("{} weights{}", name_of(rest),
                     attention == rest ? "" : fmt::format(" ({} in attention)", name_of(attention)));
}

}  // namespace

std::string layout_name(const serving::Deployment& deployment) {
  if (!deployment.is_disaggregated()) return pool_name(deployment.pools[0]);
  return fmt::format("prefill {}, decode {}", pool_name(deployment.pools[0]), pool_name(deployment.pools[1]));
}

std::string layout_legend(std::string_view text, std::string_view more) {
  std::string legend = "TTFT: time to the first token. TPOT: time of each later one. N x: replicas.";
  if (text.find("prefill ") != std::string_view::npos)
    legend += " prefill, decode: GPUs that only read prompts, and GPUs that only write answers.";
  for (const auto& [letters, meaning] : {std::pair(" TP", "tensor parallelism"),
                                         {" DP", "attention data parallelism"},
                                         {" EP", "expert parallelism"},
                                         {" DeepEP", "expert parallelism through DeepEP"},
                                         {" PP", "pipeline stages"}}) {
    if (text.find(letters) != std::string_view::npos) legend += fmt::format("{}: {}.", letters, meaning);
  }
  return paragraph(more.empty() ? legend : fmt::format("{} {}", legend, more));
}

std::string rate_text(double requests_per_s) {
  return requests_per_s >= 100 ? grouped(requests_per_s) : fmt::format("{:.3g}", requests_per_s);
}

std::string load_lines(const serving::Load& load) {
  std::string line =
      fmt::format("Load     {}prompts of {} tokens and answers of {}", load.trace ? "a trace, with " : "",
                  grouped(load.input_tokens), grouped(load.output_tokens));
  if (load.trace || load.natural_lengths) line += " on average";
  if (load.length_spread > 0) line += fmt::format(", give or take {:.0f}%", 100 * load.length_spread);
  if (load.shared_prefix_tokens > 0)
    line += fmt::format(", with {} shared", counted(load.shared_prefix_tokens, "token"));
  line = paragraph(line + arrivals_text(load), kUnderLabel);
  if (!load.limits.any()) return line;
  return line + fmt::format("Limits   {}, for {:g}% of the requests\n", limits_text(load.limits),
                            100 * load.limits.attainment);
}

std::string engine_line(const serving::Deployment& deployment, const traces::Model& model) {
  std::string line =
      fmt::format("Engine   {}, with {} and its KV cache in {}", serving::rules_of(deployment.engine).title,
                  weights_text(deployment, model), name_of(deployment.kv_dtype));
  if (deployment.speculative_tokens > 0) line += "; it drafts " + counted(deployment.speculative_tokens, "token");
  return paragraph(line, kUnderLabel);
}

std::string what_binds(const serving::Outcome& outcome, const serving::Deployment& deployment) {
  using serving::Limit;
  const serving::Bottleneck found = bottleneck_of(outcome, deployment);
  const serving::PoolActivity& activity = outcome.pools[found.pool];
  const Role role = deployment.pools[found.pool].role;
  const std::string whose = role == Role::colocated ? "" : fmt::format(" of {}", name_of(role));
  const std::string wait = to_string(found.wait);
  switch (found.limit) {
    case Limit::kv_cache:
      return fmt::format("The KV cache{} binds: the mean request waits {} for room in it.", whose, wait);
    case Limit::max_batch:
      return fmt::format("The batch limit{} binds: the mean request waits {} for a place.", whose, wait);
    case Limit::prefill:
      return fmt::format("Prefill binds: the mean request waits {} behind other prompts.", wait);
    case Limit::kv_transfer:
      return fmt::format("The KV transfer binds: the mean request waits {} for it.", wait);
    case Limit::front_end:
      return fmt::format("The engine's front end binds: the mean request waits {} to be tokenised.", wait);
    case Limit::step_time:
      break;
  }
  return fmt::format("Requests wait little, so the time of a step{} binds, and {} of that is {}.", whose,
                     percent(activity.parts[found.part] / activity.stepping), step_part_name(found.part));
}

std::vector<std::string> serving_assumptions(const serving::Service& service, const serving::Load& load) {
  const serving::Deployment& deployment = service.deployment();
  const cost_models::Profile& profile = service.platform().machine().profile();
  const auto basis_of = [&](std::string_view name, std::string_view key) {
    return profile.constants()[profile.index_of(name, key)].basis;
  };
  std::vector<std::string> notes = {fmt::format("{} is warmed up, and has its defaults where the deployment is silent.",
                                                serving::rules_of(deployment.engine).title)};
  if (basis_of("serving.step_us", name_of(deployment.engine)) != cost_models::Basis::calibrated)
    notes.push_back(accuracy_note());
  for (std::size_t pool = 0; pool < deployment.pools.size(); ++pool) {
    const topology::Gpu& gpu = service.platform().cluster().gpu(service.instances(static_cast<int>(pool))[0].first);
    const std::string note =
        fmt::format("No published serving run is on the generation of the {}, so its times are less sure.",
                    input::printable(gpu.name));
    if (serving::is_guessed(gpu, profile) && note != notes.back()) notes.push_back(note);
  }
  if (!load.shares_prefixes()) notes.emplace_back("No two prompts begin alike.");
  if (!load.trace && !load.natural_lengths && load.length_spread == 0)
    notes.emplace_back("All requests are equally long; natural_lengths would lengthen the tails.");
  if (std::ranges::any_of(deployment.pools, [](const serving::Pool& pool) { return pool.replicas > 1; }))
    notes.push_back(fmt::format("The router is {}.", name_of(deployment.router)));
  if (format_of(service.model(), deployment, traces::ops::Module::mlp) == serving::Format::fp8 &&
      !deployment.block_scales)
    notes.push_back(fmt::format("The weights are scaled by the {}.",
                                has_block_scales(service.model(), deployment) ? "block" : "tensor"));
  if (service.model().experts.count > 0) notes.push_back(expert_assumption(service));
  if (deployment.speculative_tokens > 0)
    notes.push_back(
        fmt::format("The drafter is one layer, and {} of its tokens are accepted.", percent(deployment.acceptance)));
  return notes;
}

std::string assumptions_text(const std::vector<std::string>& assumptions) {
  return paragraph(fmt::format("Assumed  {}", fmt::join(assumptions, " ")), kUnderLabel);
}

}  // namespace hopcast::tools
