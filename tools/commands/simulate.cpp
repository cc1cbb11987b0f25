#include <fmt/core.h>

#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Prediction;

std::string strategy_line(const traces::Job& job, int gpus) {
  const std::string schedule = job.virtual_stages > 1 ? fmt::format(" (interleaved x{})", job.virtual_stages)
                               : job.pp > 1
                                   ? fmt::format(" ({})", job.schedule == traces::Schedule::gpipe ? "gpipe" : "1f1b")
                                   : "";
  return paragraph(fmt::format("Layout   tp {}{}, pp {}{}, dp {}{}; {} x {} a replica; recompute {}", job.tp,
                               job.splits_sequence() ? " (sequence parallel)" : "", job.pp, schedule, job.dp(gpus),
                               job.zero > 0 && job.dp(gpus) > 1 ? " (ZeRO-1)" : "", grouped(job.micro_batches(gpus)),
                               counted(job.micro_batch, "sequence"), name_of(job.recompute)),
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
    const bool is_send = traffic.op == traces::CollectiveOp::send_recv;
    rows.back().insert(
        rows.back().end(),
        {to_string(traffic.busy), to_string(traffic.sent),
         fmt::format("{} {}", to_string(traffic.size),
                     is_send ? "send" : fmt::format("{} {}", name_of(traffic.choice.algorithm), name_of(traffic.op))),
         traffic.limit});
  }
  add("bubble", step.split.bubble);
  add("host launch", step.split.host);
  return table("<>>>><<", rows);
}

std::string memory_table(const planner::Memory& memory) {
  constexpr std::size_t kMostStages = 8;
  std::vector<Row> rows = {
      {"Memory, GiB", "weights", "gradients", "optimizer", "activations", "workspace", "peak", "reserve", "free"}};
  for (const planner::StageMemory& use : memory.stages) {
    const bool is_notable = &use == &memory.stages.front() || &use == &memory.stages.back() ||
                            &use == &memory.tightest() || &use == &memory.fullest();
    if (memory.stages.size() > kMostStages && !is_notable) continue;
    rows.push_back({fmt::format("stage {}", use.stage)});
    for (const sim::Bytes part : {use.weights, use.gradients, use.optimizer, use.activations, use.workspace,
                                  use.allocated(), use.reserve, use.headroom()}) {
      rows.back().push_back(fmt::format("{:.1f}", part.gibibytes()));
    }
  }
  return table("<>>>>>>>>", rows);
}

std::string verdict(const Prediction& prediction) {
  const planner::StageMemory& tightest = prediction.memory.tightest();
  std::string text =
      fmt::format("A step takes {}: {} tokens/s, MFU {}, with {} of it exposed communication. It is limited by {}.",
                  to_string(prediction.step.time), grouped(prediction.tokens_per_s), percent(prediction.mfu),
                  percent(prediction.step.split.communication() / prediction.step.time), what_limits(prediction));
  if (prediction.memory.fits()) return paragraph(text);
  return paragraph(text) + fmt::format("It does NOT fit: stage {} needs {} more than the GPU's {}.\n", tightest.stage,
                                       to_string(sim::Bytes() - tightest.headroom()), to_string(tightest.capacity));
}

Answer run_simulate(Request& request) {
  const planner::Scenario scenario = load_scenario(request);
  const cost_models::Nccl nccl(scenario.cluster, scenario.profile);
  add_warnings(request, nccl);
  const Prediction prediction = predict(scenario, nccl, scenario.job, read_fidelity(request.flags));

  std::vector<std::string> links;
  for (const planner::LinkUse& link : prediction.step.links)
    links.push_back(fmt::format("{} {}", link.kind, percent(link.utilisation)));
  return {to_json(prediction, scenario),
          scenario_lines(scenario) + strategy_line(scenario.job, scenario.cluster.gpu_count()) + "\n" +
              verdict(prediction) + "\n" + time_table(prediction.step) + "\n" + memory_table(prediction.memory) +
              (links.empty() ? ""
                             : "\n" + paragraph(fmt::format("Load on the busiest link of each kind: {}.",
                                                            listed(links, "and"))))};
}

}  // namespace

Command simulate_command() {
  return {
      .name = "simulate",
      .summary = "Predict one strategy's step time, communication and memory",
      .examples = {"--cluster dgx-h100:8 --model llama-3.1-70b --seq-len 8192 --global-batch 256 --tp 8 --pp 4",
                   "--cluster dgx-a100:2 --model llama-2-7b --seq-len 4k --global-batch 64 --set cluster.nic_gbps=100"},
      .flags = fidelity_flags(),
      .takes_job = true,
      .run = run_simulate};
}

}  // namespace hopcast::tools
