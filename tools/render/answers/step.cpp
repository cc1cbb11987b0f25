#include "hopcast/tools/render/answers/step.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/planner/search/limits.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/notes.hpp"
#include "hopcast/tools/render/prediction.hpp"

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
  add("arithmetic", step.arithmetic());
  add("memory-bound", step.memory_bound());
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
  return table("<>>>><<", rows) +
         paragraph(
             fmt::format("arithmetic, memory-bound: compute, in kernels that the GPU's FLOP/s limit and in those that "
                         "its memory bandwidth does. {} busy: all the time that such traffic runs, hidden or not. "
                         "bubble: waiting for other ranks. host launch: waiting for the CPU to issue kernels.",
                         kExposedLegend));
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
  return table("<>>>>>>>>>", rows) +
         paragraph("Each row is one GPU of a pipeline stage. reserve: CUDA's own needs, and fragmentation.");
}

std::string verdict(const Prediction& prediction, const planner::Scenario& scenario) {
  const planner::StageMemory& tightest = prediction.memory.tightest();
  const std::string rate = !prediction.job.serves()
                               ? fmt::format("MFU {} of the 16-bit peak", percent(prediction.mfu))
                               : fmt::format("or {} a GPU at a latency of {}",
                                             grouped(prediction.tokens_per_s / scenario.cluster.gpu_count()),
                                             to_string(prediction.latency()));
  std::string text = fmt::format(
      "A step takes {} (likely {}): {} tokens/s, {}, with {} of it exposed communication. It is limited by {}.",
      to_string(prediction.step.time), likely_range(prediction, scenario), grouped(prediction.tokens_per_s), rate,
      percent(prediction.step.split.communication() / prediction.step.time), what_limits(prediction));
  if (prediction.memory.fits()) return paragraph(text);
  return paragraph(text) + fmt::format("It does NOT fit: stage {} needs {} more than the GPU's {}.\n", tightest.stage,
                                       to_string(sim::Bytes() - tightest.headroom()), to_string(tightest.capacity));
}

std::string critical_table(const planner::Replay& step) {
  std::vector<std::pair<sim::Duration, std::string>> causes;
  sim::Duration whole;
  for (const auto& [part, time] : planner::breakdown_of(step.critical_path)) {
    if (time > sim::Duration()) causes.emplace_back(time, part_name(part));
    whole += time;
  }
  std::ranges::sort(causes, std::greater());
  std::vector<Row> rows = {{"Critical path", "time", "share"}};
  for (const auto& [time, name] : causes) rows.push_back({name, to_string(time), percent(time / whole)});
  return table("<>>", rows) + "The critical path is the chain of work that the end of the step waits for.\n";
}

}  // namespace

Answer step_answer(const planner::Prediction& prediction, const planner::Scenario& scenario) {
  std::vector<std::string> links;
  for (const planner::LinkUse& link : prediction.step.links)
    links.push_back(fmt::format("{} {}", link.kind, percent(link.utilisation)));
  std::string notes;
  for (const std::string& note : notes_on(prediction, scenario)) notes += paragraph(note);
  if (planner::assumes_balanced_routing(scenario) && prediction.job.ep > 1)
    notes += paragraph("This assumes balanced routing; --routing learned gives a real router's usual imbalance.");
  return {to_json(prediction, scenario),
          scenario_lines(scenario) + strategy_line(scenario.job, scenario.cluster.gpu_count()) + "\n" +
              verdict(prediction, scenario) + notes + "\n" + time_table(prediction.step) + "\n" +
              memory_table(prediction.memory, scenario.job.serves()) +
              (links.empty() ? ""
                             : "\n" + paragraph(fmt::format("Load on the busiest link of each kind: {}.",
                                                            listed(links, "and"))))};
}

void add_upgrades(Answer& answer, const planner::Prediction& prediction,
                  const std::vector<planner::Upgrade>& upgrades) {
  const sim::Duration present = prediction.step.time;
  std::vector<Row> rows = {{"With twice the", "step", "saves", "share"}};
  for (const auto& [resource, step] : upgrades) {
    const double share = 1 - step / present;
    const bool is_nothing = std::abs(share) < 0.0005;
    answer.json["upgrades"].push_back({{"resource", resource},
                                       {"step_time_s", step.seconds()},
                                       {"saves_s", (present - step).seconds()},
                                       {"share", share}});
    rows.push_back(
        {resource, to_string(step), is_nothing ? "-" : to_string(present - step), is_nothing ? "-" : percent(share)});
  }
  answer.text += "\n" + critical_table(prediction.step) + "\n" + table("<>>>", rows) + "\n" +
                 paragraph(
                     "Each is changed alone and the strategy is held, so the savings do not add up; `hopcast compare "
                     "--replan` shows what another strategy would make of one.");
}

void add_batch_table(Answer& answer, const std::vector<planner::Prediction>& curve, const traces::Job& job, int gpus) {
  std::vector<Row> rows = {{"Batch", "latency", "tokens/s a GPU", "KV cache GiB", "peak GiB"}};
  for (const planner::Prediction& point : curve) {
    const planner::StageMemory& memory = point.memory.fullest();
    answer.json["batch_curve"].push_back({{"global_batch", point.job.global_batch},
                                          {"latency_s", point.latency().seconds()},
                                          {"tokens_per_s_per_gpu", point.tokens_per_s / gpus},
                                          {"kv_cache_gib", memory.kv_cache.gibibytes()},
                                          {"fits", point.memory.fits()}});
    rows.push_back({grouped(point.job.global_batch), to_string(point.latency()), grouped(point.tokens_per_s / gpus),
                    fmt::format("{:.1f}", memory.kv_cache.gibibytes()),
                    fmt::format("{:.1f}", memory.allocated().gibibytes()),
                    !point.memory.fits()                         ? "does not fit"
                    : point.job.global_batch == job.global_batch ? "this batch"
                                                                 : ""});
  }
  answer.text += "\n" + table(">>>>><", rows);
}

}  // namespace hopcast::tools
