#include <algorithm>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/choice.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/commands/tune/subjects.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

struct Subject {
  std::string_view name;
  std::string_view group;
  std::vector<Flag> flags;
  Answer (*run)(Request&) = nullptr;
};

// Those that every command with a job has.
std::vector<Flag> job_flags() {
  std::vector<Flag> flags = {{"model"}, {"job"}};
  for (const traces::Key& key : traces::job_keys()) flags.push_back({key.name});
  return flags;
}

std::string nccl_algorithms() {
  std::vector<std::string> names;
  for (const cost_models::AlgorithmTraits& algorithm : cost_models::kAlgorithmTraits) {
    if (is_of_nccl(algorithm.value)) names.emplace_back(algorithm.name);
  }
  return listed(names, "or");
}

std::vector<Subject> subjects() {
  static const std::string kNcclAlgorithms = nccl_algorithms();
  std::vector<Flag> of_layer = layer_flags();
  of_layer.push_back({"max_latency_us", "X", "Most time within which 99% of tokens must arrive"});
  std::vector<Flag> of_collective = collective_command().flags;
  std::erase_if(of_collective, [](const Flag& flag) { return flag.name == "exact"; });
  for (Flag& flag : of_collective) {
    if (flag.name == "op") flag.help = "all_reduce, all_gather, reduce_scatter, broadcast or reduce (the first three)";
    if (flag.name == "sizes") flag.help = "A,B,... or MIN:MAX, doubling (1K:8G)";
    if (flag.name == "algorithm") flag.help = kNcclAlgorithms;
  }
  of_collective.push_back(output_flag("output", "Write the table for the NCCL tuner plugin here"));
  return {{"moe", "tune moe, with --model and the routing and exchange flags of Experts", of_layer, tune_moe},
          {"gradients", "", job_flags(), tune_gradients},
          {"transfer", "tune transfer, with --path", transfer_command().flags, tune_transfer},
          {"collective", "tune collective", of_collective, tune_collective}};
}

bool has_flag(const std::vector<Flag>& flags, std::string_view name) {
  return std::ranges::count(flags, name, &Flag::name) > 0;
}

Answer run_tune(Request& request) {
  const input::Object& flags = request.flags;
  if (!flags.has("what")) flags.fail("what", "say what to tune: moe, gradients, transfer or collective");
  const std::vector<Subject> all = subjects();
  const Subject& subject = all[flags.index_in("what", {"moe", "gradients", "transfer", "collective"})];
  for (const Subject& other : all) {
    for (const Flag& flag : other.flags) {
      if (flags.has(flag.name) && !has_flag(subject.flags, flag.name))
        flags.fail(flag.name, fmt::format("this is a flag of `tune {}`, not of `tune {}`", other.name, subject.name));
    }
  }
  Answer answer = subject.run(request);
  answer.json["what"] = subject.name;
  return answer;
}

}  // namespace

Command tune_command() {
  const std::vector<Flag> of_job = job_flags();
  std::vector<Flag> flags = {{"what", "NAME", "moe, gradients (which takes a job), transfer or collective", true}};
  for (const Subject& subject : subjects()) {
    for (const Flag& flag : subject.flags) {
      if (!has_flag(of_job, flag.name) && !has_flag(flags, flag.name)) flags.emplace_back(flag).group = subject.group;
    }
  }
  return {.name = "tune",
          .summary = "Find the best thresholds for MoE, gradients, a copy or collectives; those given are held",
          .examples = {"moe --cluster rtx-4090-x4 --model mixtral-8x7b --tokens 4096",
                       "moe --cluster rtx-5090-x4 --model qwen3-30b-a3b --tokens 256 --backend aggregated \\\n    "
                       "--max-latency-us 500",
                       "gradients --cluster dgx-a100:4 --model llama-2-7b --seq-len 2k --global-batch 32 \\\n    --set "
                       "cluster.nics_per_node=1",
                       "transfer --cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 64MiB",
                       "collective --cluster dgx-a100:4 --op all_reduce"},
          .flags = flags,
          .takes_job = true,
          .run = run_tune};
}

}  // namespace hopcast::tools
