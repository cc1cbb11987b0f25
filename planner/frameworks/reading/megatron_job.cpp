// A job from Megatron's arguments.
#include <algorithm>
#include <regex>

#include <fmt/format.h>

#include "hopcast/planner/frameworks/dialects.hpp"
#include "hopcast/planner/frameworks/megatron_software.hpp"

namespace hopcast::planner {
namespace {

// A letter or a bracket may be repeated, as in "Et|(tt|)*30mL".
std::vector<int> read_layout(Settings& settings) {
  constexpr std::string_view kName = "--pipeline-model-parallel-layout";
  constexpr std::size_t kLongest = 20'000;
  std::string text = settings.take(kName).value_or("");
  std::erase(text, '\\');
  // Megatron-Bridge lists the layers of each chunk by name.
  for (const auto& [name, letter] : {std::pair(R"(\],\s*\[)", "|"),
                                     {"embedding", "E"},
                                     {"decoder", "t"},
                                     {"mtp", "m"},
                                     {"loss", "L"},
                                     {R"([\[\]"' ])", ""}})
    text = std::regex_replace(text.substr(0, kLongest), std::regex(name), letter);
  const std::regex repeated(R"((?:\(([^()]{0,999})\)|([EtmL]))\*(\d{1,4}))");
  for (std::smatch match; text.size() < kLongest && std::regex_search(text, match, repeated);) {
    std::string copies;
    for (int copy = std::stoi(match[3]); copy > 0; --copy) copies += match[1].str() + match[2].str();
    text = match.prefix().str() + copies + match.suffix().str();
  }
  if (text.size() >= kLongest || text.find_first_not_of("EtmL|,") != std::string::npos)
    settings.fail(kName, "expected a layout such as Et*7|t*9|t*9|t*7L");
  std::vector<int> split = {0};
  for (const char letter : text) {
    if (letter == '|') split.push_back(0);
    if (letter == 't' || letter == 'm') ++split.back();
  }
  return split;
}

// The layers in each chunk of the pipeline, or empty if they are split evenly. Also sets `chunks`, those of a stage.
std::vector<int> read_split(Settings& settings, const traces::Model& model, int pp, int& chunks) {
  if (settings.peek("--pipeline-model-parallel-layout")) {
    std::vector<int> split = read_layout(settings);
    chunks = std::max(1, static_cast<int>(split.size()) / pp);
    return split;
  }
  const int embedding = settings.take_flag("--account-for-embedding-in-pipeline-split") ? 1 : 0;
  const int loss = settings.take_flag("--account-for-loss-in-pipeline-split") ? 1 : 0;
  const int weight = model.layers + embedding + loss;
  const int per_chunk = settings.take_count("--num-layers-per-virtual-pipeline-stage", 0);
  chunks = std::clamp(
      settings.take_count("--num-virtual-stages-per-pipeline-rank", per_chunk > 0 ? weight / pp / per_chunk : 1), 1,
      4096);
  const int first = settings.take_count("--decoder-first-pipeline-num-layers", -1);
  const int last = settings.take_count("--decoder-last-pipeline-num-layers", -1);
  const int middle = pp - (first < 0 ? 0 : 1) - (last < 0 ? 0 : 1);
  if (pp == 1 || (middle == pp && embedding + loss + model.mtp_layers == 0)) return {};
  std::vector<int> stages(
      pp, static_cast<int>((0LL + weight - std::max(0, first) - std::max(0, last)) / std::max(1, middle)));
  if (first >= 0) stages.front() = first;
  if (last >= 0) stages.back() = last;
  std::vector<int> split;
  for (int slot = 0; slot < pp * chunks; ++slot) split.push_back(stages[slot % pp] / chunks);
  split.front() -= embedding;
  split.back() += model.mtp_layers - loss;
  return split;
}

void read_megatron_experts(Settings& settings, input::Object& job, int tp) {
  const auto set = [&](std::string_view name, std::string_view key, std::string_view value) {
    settings.derive(name, job, key, value);
  };
  settings.copy("--expert-model-parallel-size", job, "ep");
  set("--expert-tensor-parallel-size", "expert_tp",
      settings.take("--expert-tensor-parallel-size").value_or(std::to_string(tp)));
  settings.take("--moe-permute-fusion");
  if (!settings.take_flag("--moe-grouped-gemm"))
    settings.assumptions.push_back(
        {"", "its experts run one at a time, without --moe-grouped-gemm, and so more slowly than predicted"});
  constexpr std::string_view kType = "--moe-token-dispatcher-type";
  const std::string type = settings.take(kType).value_or("allgather");
  set(kType, "moe_backend",
      type == "allgather"            ? "all-gather"
      : type == "flex"               ? "deepep"
      : type.starts_with("alltoall") ? "all-to-all"
                                     : type);
  settings.take("--moe-flex-dispatcher-backend");
  settings.take("--moe-enable-deepep");
  settings.take("--moe-router-dtype");
  if (settings.take("--moe-deepep-num-sms") && type == "flex") settings.copy("--moe-deepep-num-sms", job, "sms");
  if (const std::optional<std::string> other = settings.peek("--moe-flex-dispatcher-backend");
      other != "deepep" && other && type == "flex")
    settings.assumptions.push_back(
        {"moe_backend", "its dispatcher " + input::printable(*other) + " is taken to be DeepEP"});
  if (settings.take_flag("--overlap-moe-expert-parallel-comm"))
    set("--overlap-moe-expert-parallel-comm", "overlap_ep", "true");
  settings.copy("--moe-expert-capacity-factor", job, "capacity_factor");
  if (settings.take_flag("--moe-pad-expert-input-to-capacity"))
    set("--moe-pad-expert-input-to-capacity", "pad_to_capacity", "true");
}

void read_megatron_state(Settings& settings, input::Object& job, int replicas) {
  const auto set = [&](std::string_view name, std::string_view key, std::string_view value) {
    settings.derive(name, job, key, value);
  };
  const bool is_distributed =
      settings.take_flag("--use-distributed-optimizer") || settings.peek("--optimizer") == "dist_muon";
  set("--use-distributed-optimizer", "zero", is_distributed ? "1" : "0");
  if (settings.take_flag("--use-torch-fsdp2")) set("--use-torch-fsdp2", "zero", "3");
  settings.copy("zero_optimization.stage", job, "zero");
  if (settings.peek("--deepspeed")) settings.copy("--zero-stage", job, "zero");
  settings.take("--zero-stage");
  for (const char* name :
       {"train_batch_size", "train_micro_batch_size_per_gpu", "--deepspeed-activation-checkpointing"})
    settings.take(name);
  if (settings.peek("--deepspeed") && settings.peek("--bf16") && job.text("zero") == "0") {
    set("--bf16", "zero", "1");
    settings.assumptions.push_back(
        {"zero", "DeepSpeed's bf16 optimizer shards its state even at stage 0, so ZeRO-1 is assumed"});
  }
  constexpr std::string_view kStrategy = "--data-parallel-sharding-strategy";
  settings.take(kStrategy);
  if (settings.take_flag("--use-megatron-fsdp")) {
    set("--use-megatron-fsdp", "zero", "3");
    if (!settings.peek(kStrategy))
      settings.assumptions.push_back(
          {"zero",
           "it names no strategy for Megatron-FSDP, which shards everything in current versions but not in 0.16"});
    const std::array<std::string_view, 4> strategies = {"no_shard", "optim", "optim_grads", "optim_grads_params"};
    for (int zero = 0; zero < 4; ++zero) {
      if (settings.take_if(kStrategy, strategies.at(zero))) set(kStrategy, "zero", std::to_string(zero));
    }
    for (const char* name : {"--ckpt-format", "--no-gradient-accumulation-fusion", "--init-model-with-meta-device"})
      settings.take(name);
  }
  if (const int instances = settings.take_count("--num-distributed-optimizer-instances", 0); instances > 0)
    set("--num-distributed-optimizer-instances", "shard_group", std::to_string(replicas / instances));
  set("--overlap-grad-reduce", "overlap_gradients", settings.take_flag("--overlap-grad-reduce") ? "true" : "false");
  if (!settings.take_flag("--overlap-param-gather") && job.flag("overlap_gradients") && job.text("zero") == "1")
    set("--overlap-param-gather", "overlap_parameter_gather", "false");
  // A job that asked for 16-bit compression is written with this, and says so in its note.
  const bool is_narrow =
      settings.take_flag("--grad-reduce-in-bf16") && !job.has("gradient_compression") && settings.peek("--bf16");
  if (is_narrow) set("--grad-reduce-in-bf16", "reduce_dtype", "bf16");
  const std::int64_t gradient_bytes = is_narrow || settings.peek("--fp16") ? 2 : 4;
  if (const int size = settings.take_count("--ddp-bucket-size", 0); size > 0)
    set("--ddp-bucket-size", "bucket_bytes", std::to_string(gradient_bytes * size));
  settings.take_if("--optimizer", "adam");
  if (settings.take_if("--optimizer", "muon") || settings.take_if("--optimizer", "dist_muon"))
    set("--optimizer", "optimizer", "muon");
  const bool deepspeed_offloads = settings.take_if("zero_optimization.offload_optimizer.device", "cpu");
  if (!settings.take_flag("--optimizer-cpu-offload") && !deepspeed_offloads) return;
  set("--optimizer-cpu-offload", "offload_optimizer", "true");
  settings.take("--use-precision-aware-optimizer");
}

void read_megatron_kernels(Settings& settings, input::Object& job) {
  const auto set = [&](std::string_view name, std::string_view key, std::string_view value) {
    settings.derive(name, job, key, value);
  };
  if (settings.take_flag("--bf16")) set("--bf16", "precision", "bf16");
  if (settings.take_flag("--fp16")) set("--fp16", "precision", "fp16");
  if (settings.take("--fp8-format")) set("--fp8-format", "precision", "fp8");
  if (settings.take("--fp4-format")) set("--fp4-format", "precision", "fp4");
  if (!job.has("precision")) assume_half_precision(settings);
  constexpr std::string_view kBackend = "--attention-backend";
  // Which FlashAttention that is depends on what is installed, so a note may say.
  const bool is_flash = settings.take_flag("--use-flash-attn") || settings.take_if(kBackend, "flash");
  if (is_flash && !job.has("attention")) set(kBackend, "attention", "flash2");
  if (settings.take_if(kBackend, "fused")) set(kBackend, "attention", "cudnn");
  if (settings.take_if(kBackend, "unfused") || settings.take_if(kBackend, "local"))
    set(kBackend, "attention", "unfused");
  settings.take_if(kBackend, "auto");
}

// Megatron-LM itself has no flags for LoRA, but its forks and NeMo have these.
void read_megatron_adapters(Settings& settings, input::Object& job) {
  const bool has_lora = settings.take("--peft-scheme").value_or("lora") == "lora";
  if (has_lora) settings.copy("--lora-rank", job, "lora_rank");
}

}  // namespace

void read_megatron(Settings& settings, const traces::Model& model, int gpus, input::Object& job) {
  const auto set = [&](std::string_view name, std::string_view key, std::string_view value) {
    settings.derive(name, job, key, value);
  };
  // Megatron-DeepSpeed was forked from the Megatron of that time.
  set("--deepspeed", "framework", settings.take_flag("--deepspeed") ? "megatron-2021" : "megatron-core");
  settings.copy("--seq-length", job, "seq_len");
  settings.copy("--global-batch-size", job, "global_batch");
  for (const auto& [name, key] : {std::pair("--micro-batch-size", "micro_batch"),
                                  {"--tensor-model-parallel-size", "tp"},
                                  {"--context-parallel-size", "cp"},
                                  {"--pipeline-model-parallel-size", "pp"}})
    set(name, key, settings.take(name).value_or("1"));
  const int tp = job.count("tp", {1, 4096});
  const int pp = job.count("pp", {1, 4096});
  // Without one, a step is one micro-batch on each replica.
  const int replicas = std::max(1, gpus / tp / pp / job.count("cp", {1, 4096}));
  if (!job.has("global_batch") && settings.peek("--micro-batch-size") && !settings.peek("--step-batch-size-schedule"))
    set("--global-batch-size", "global_batch", std::to_string(1LL * replicas * job.count("micro_batch", {1, 1 << 16})));
  const bool splits = settings.take_flag("--sequence-parallel");
  const bool overlaps = settings.take_flag("--tp-comm-overlap");
  if (tp > 1) set("--sequence-parallel", "sequence_parallel", splits ? "true" : "false");
  if (tp > 1 && splits) set("--tp-comm-overlap", "overlap_tp", overlaps ? "true" : "false");
  for (std::size_t mode = 0; mode < kMegatronContextTypes.size(); ++mode) {
    if (settings.take_if("--cp-comm-type", kMegatronContextTypes[mode]))
      set("--cp-comm-type", "cp_mode", traces::kContextModeNames[mode]);
  }
  // Megatron's help spells it so, though Transformer Engine does not take that.
  if (settings.take_if("--cp-comm-type", "allgather")) set("--cp-comm-type", "cp_mode", "all-gather");
  if (settings.take_flag("--use-tp-pp-dp-mapping")) set("--use-tp-pp-dp-mapping", "rank_order", "tp-cp-pp-dp");
  int chunks = 1;
  const std::vector<int> split = read_split(settings, model, pp, chunks);
  set("--num-virtual-stages-per-pipeline-rank", "virtual_stages", std::to_string(chunks));
  if (!split.empty()) set("the split of layers", "layer_split", fmt::format("{}", fmt::join(split, ",")));
  if (settings.take_flag("--no-overlap-p2p-communication"))
    set("--no-overlap-p2p-communication", "overlap_pp", "false");
  if (model.experts.count > 0) read_megatron_experts(settings, job, tp);
  read_megatron_state(settings, job, gpus / tp / pp);
  read_megatron_kernels(settings, job);
  read_megatron_adapters(settings, job);
  read_megatron_software(settings, model, pp * chunks, job);
}

}  // namespace hopcast::planner
