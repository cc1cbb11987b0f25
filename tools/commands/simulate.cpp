#include <fmt/core.h>

#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/leaving_out.hpp"
#include "hopcast/tools/commands/notes.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/planning/emit.hpp"
#include "hopcast/tools/planning/explain.hpp"
#include "hopcast/tools/tracing/exports.hpp"
#include "hopcast/tools/tracing/replaying.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;

std::string strategy_line(const traces::Job& job, int gpus) {
  std::string text = fmt::format("Layout   tp {}{}", job.tp, job.splits_sequence() ? " (sequence parallel)" : "");
  if (job.cp > 1) text += fmt::format(", cp {} ({})", job.cp, name_of(job.cp_mode));
  text += fmt::format(", pp {}", job.pp);
  if (job.virtual_stages > 1) text += fmt::format(" (interleaved x{})", job.virtual_stages);
  if (job.virtual_stages == 1 && job.pp > 1 && !job.serves())
    text += fmt::format(" ({})", job.schedule == traces::Schedule::interleaved ? "1f1b" : name_of(job.schedule));
  text += fmt::format(", dp {}", job.dp(gpus));
  if (const std::string sharding = sharding_name(job, gpus); !sharding.empty()) text += fmt::format(" ({})", sharding);
  if (job.ep > 1)
    text +=
        fmt::format(", ep {} ({}{})", job.ep, name_of(job.exchange.backend), job.pairs_passes() ? ", overlapped" : "");
  if (job.expert_tp > 1) text += fmt::format(", expert tp {}", job.expert_tp);
  if (job.ep > 1 && job.expert_waves > 1) text += ", " + counted(job.expert_waves, "wave");
  return paragraph(fmt::format("{}; {} x {} a replica; {} {}", text, grouped(job.micro_batches(gpus)),
                               counted(job.micro_batch, "sequence"), job.serves() ? "KV cache in" : "recompute",
                               job.serves() ? name_of(job.kv_dtype) : name_of(job.recompute)),
                   "         ");
}

std::string time_table(const planner::Replay& step) {
  std::vector<Row> rows = {{"Mean GPU", "time", "share", "busy", "sent", "mostly", "limit"}};
  const auto add = [&](const std::string& name, sim::Duration time) {
    rows.push_back({name, to_string(time), percent(time / step.time)});
  };
  add("compute", step.split.compute);
  for (std::size_t axis = 0; axis < step.traffic.size(); ++axis) {
    const planner::AxisTraffic& traffic = step.traffic[axis];
    if (traffic.limit.empty()) continue;
    add(fmt::format("exposed {}", traces::kAxisNames[axis]), step.split.exposed[axis]);
    const std::string way = traffic.way.empty() || traffic.way == "direct" ? "" : std::string(traffic.way) + " ";
    rows.back().insert(rows.back().end(),
                       {to_string(traffic.busy), to_string(traffic.sent),
                        fmt::format("{} {}{}", to_string(traffic.size), way, traffic.op), traffic.limit});
  }
  add("bubble", step.split.bubble);
  add("host launch", step.split.host);
  return table("<>>>><<", rows);
}

std::string memory_table(const planner::Memory& memory, bool serves) {
  using planner::StageMemory;
  constexpr std::size_t kMostStages = 8;
  std::vector<std::pair<std::string, sim::Bytes StageMemory::*>> parts = {{"weights", &StageMemory::weights}};
  if (serves) {
    parts.emplace_back("KV cache", &StageMemory::kv_cache);
  } else {
    parts.insert(parts.end(), {{"gradients", &StageMemory::gradients}, {"optimizer", &StageMemory::optimizer}});
  }
  if (std::ranges::any_of(memory.stages, [](const StageMemory& use) { return use.recurrent_state > sim::Bytes(); }))
    parts.emplace_back("state", &StageMemory::recurrent_state);
  parts.insert(parts.end(), {{"activations", &StageMemory::activations},
                             {"logits", &StageMemory::logits},
                             {"buffers", &StageMemory::buffers}});

  std::vector<Row> rows = {{"Memory, GiB"}};
  for (const auto& [title, part] : parts) rows[0].push_back(title);
  rows[0].insert(rows[0].end(), {"peak", "reserve", "free"});
  for (const StageMemory& use : memory.stages) {
    const bool is_notable = &use == &memory.stages.front() || &use == &memory.stages.back() ||
                            &use == &memory.tightest() || &use == &memory.fullest();
    if (memory.stages.size() > kMostStages && !is_notable) continue;
    Row& row = rows.emplace_back(Row{fmt::format("stage {}", use.stage)});
    const auto add = [&](sim::Bytes size) { row.push_back(fmt::format("{:.1f}", size.gibibytes())); };
    for (const auto& [title, part] : parts) add(use.*part);
    for (const sim::Bytes total : {use.allocated(), use.reserve, use.headroom()}) add(total);
  }
  return table("<>>>>>>>>>", rows);
}

std::string verdict(const Prediction& prediction, const planner::Scenario& scenario) {
  const planner::StageMemory& tightest = prediction.memory.tightest();
  const std::string rate = !prediction.job.serves()
                               ? "MFU " + percent(prediction.mfu)
                               : fmt::format("or {} a GPU at a latency of {}",
                                             grouped(prediction.tokens_per_s / scenario.cluster.gpu_count()),
                                             to_string(prediction.latency()));
  std::string text = fmt::format(
      "A step takes {} (likely {}): {} tokens/s, {}, with {} of it exposed communication. It is limited by {}.",
      to_string(prediction.step.time), likely_range(prediction.step.time, scenario), grouped(prediction.tokens_per_s),
      rate, percent(prediction.step.split.communication() / prediction.step.time), what_limits(prediction));
  if (prediction.memory.fits()) return paragraph(text);
  return paragraph(text) + fmt::format("It does NOT fit: stage {} needs {} more than the GPU's {}.\n", tightest.stage,
                                       to_string(sim::Bytes() - tightest.headroom()), to_string(tightest.capacity));
}

// About a tenth of a second.
bool is_quick(const planner::Scenario& scenario, const Prediction& prediction, planner::Fidelity fidelity) {
  constexpr double kMostLayerPasses = 20'000;
  const traces::Job& job = prediction.job;
  const int gpus = scenario.cluster.gpu_count();
  const double steps = prediction.spread ? job.options.balancing.jitter_steps : 1;
  const double passes =
      steps * prediction.step.simulated_ranks * job.micro_batches(gpus) * scenario.model.layers / job.stages();
  return fidelity == planner::Fidelity::folded && gpus <= kMostQuickGpus && passes <= kMostLayerPasses;
}

Examined examine_job(Request& request) {
  const planner::Scenario scenario = load_scenario(request);
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  add_warnings(request, platform);
  const Prediction prediction = predict(scenario, platform, scenario.job, read_fidelity(request.flags));

  std::vector<std::string> links;
  for (const planner::LinkUse& link : prediction.step.links)
    links.push_back(fmt::format("{} {}", link.kind, percent(link.utilisation)));
  std::string notes;
  for (const std::string& note : notes_on(prediction, scenario)) notes += paragraph(note);
  Answer answer = {to_json(prediction, scenario),
                   scenario_lines(scenario) + strategy_line(scenario.job, scenario.cluster.gpu_count()) + "\n" +
                       verdict(prediction, scenario) + notes + "\n" + time_table(prediction.step) + "\n" +
                       memory_table(prediction.memory, scenario.job.serves()) +
                       (links.empty() ? ""
                                      : "\n" + paragraph(fmt::format("Load on the busiest link of each kind: {}.",
                                                                     listed(links, "and"))))};
  add_batch_curve(answer, scenario, platform, scenario.job);
  if (request.flags.flag("explain", false)) add_explanation(answer, scenario, prediction, read_fidelity(request.flags));
  add_settings(answer, request, scenario, prediction);
  export_job(request, scenario, platform, prediction.course);
  return {std::move(answer),
          {scenario.cluster, scenario.model, to_json(scenario.job)},
          key_effects(scenario, prediction),
          is_quick(scenario, prediction, read_fidelity(request.flags))};
}

Answer run_simulate(Request& request) {
  if (request.flags.has("trace")) return simulate_recording(request);
  refuse_recording_flags(request);
  return answer_and_warn(request, examine_job);
}

}  // namespace

Command simulate_command() {
  std::vector<Flag> flags = {{"explain", "", "Show the critical path, and what doubling each resource would save"},
                             emit_flag()};
  for (const std::vector<Flag>& more : {recording_flags(), export_flags(), fidelity_flags()})
    flags.insert(flags.end(), more.begin(), more.end());
  return {
      .name = "simulate",
      .summary = "Predict one strategy's step time, communication and memory",
      .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256 --tp 8 --pp 4",
                   "--cluster dgx-a100:2 --model llama-2-7b --seq-len 4k --global-batch 64 --set cluster.nic_gbps=100",
                   "--cluster hgx-h800:256 --model deepseek-v3 --job examples/deepseek-v3.json",
                   "--cluster rtx-4090-x4 --model llama-3.1-70b --job examples/qlora.json",
                   "--cluster dgx-h100:2 --trace examples/workload.txt",
                   "--cluster dgx-h100 --model llama-3.1-70b --phase decode --seq-len 4k --global-batch 64 --tp 8"},
      .flags = flags,
      .takes_job = true,
      .run = run_simulate};
}

}  // namespace hopcast::tools
