// The expected jobs were worked out from the files of tests/frameworks/files, with each framework's own defaults.
#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

struct ReadFile {
  std::string name;
  std::string job;    // some of its keys
  std::string model;  // likewise
  std::string flags;
};

std::vector<ReadFile> read_files() {
  return {
      {"megatron.sbatch",
       R"({"tp": 2, "pp": 2, "virtual_stages": 2, "zero": 1, "precision": "fp8", "recompute": "full", "recompute_share": 0.5, "dropout": true})",
       R"({"layers": "8", "kv_heads": "4", "ffn_hidden": "2688"})"},
      {"megatron.log",
       R"({"cp": 2, "cp_mode": "all-to-all", "pp": 2, "virtual_stages": 2, "ep": 4, "reduce_dtype": "bf16", "recompute_modules": ["mlp", "moe"], "global_batch": 16})",
       R"({"vocab": "1000", "kv_heads": null, "experts": "8", "biases": "none"})"},
      {"titan.toml",
       R"({"framework": "fsdp2", "tp": 2, "global_batch": 16, "micro_batch": 2, "shard_group": 4, "zero": 3, "precision": "fp8", "recompute_share": 0.5, "compile": null})",
       R"({"layers": 32})"},
      {"titan.sh", R"({"tp": 4, "global_batch": 8, "recompute": "full", "recompute_share": null})",
       R"({"layers": 32})"},
      {"nemo.yaml",
       R"({"seq_len": 512, "tp": 2, "sequence_parallel": true, "precision": "fp16", "zero": 1, "recompute": "none", "overlap_gradients": false})",
       R"({"ffn_hidden": "2304", "kv_heads": "4", "gated_mlp": "true", "tied_embeddings": "true"})"},
      {"bridge.yaml",
       R"({"seq_len": 1024, "layer_split": [1, 3], "fp8_recipe": "tensorwise", "zero": 1, "overlap_gradients": false, "dropout": null})",
       R"({"vocab": "1024"})"},
      {"axolotl.yml",
       R"({"framework": "fsdp", "zero": 0, "global_batch": 96, "lora_rank": 16, "lora_targets": ["q", "v"], "base_weights": "fp4", "moment_dtype": "int8", "loss": "plain"})",
       R"({"layers": 16})"},
      {"llama_factory.yaml",
       R"({"framework": "deepspeed", "zero": 2, "offload_optimizer": true, "micro_batch": 8, "global_batch": 128, "recompute": "full", "loss": "chunked", "lora_rank": null})",
       R"({"layers": 28, "hidden": 1024})"},
      {"accelerate.yaml", R"({"framework": "fsdp2", "zero": 2, "recompute": "full"})", "{}",
       " --model gpt2 --seq-len 512 --global-batch 16"}};
}

nlohmann::json read_on_two_nodes(const std::string& path, const std::string& flags) {
  return json_of("simulate --cluster dgx-h100:2 --job " + path + flags);
}

TEST_CASE("Each kind of file reads as the job and the model that it describes", "[large]") {
  for (const auto& [name, job, model, flags] : read_files()) {
    const nlohmann::json answer = read_on_two_nodes("tests/frameworks/files/" + name, flags);
    for (const auto& [found, keys] : {std::pair(answer["job"], job), {answer["inputs"]["model"], model}}) {
      const nlohmann::json expected = nlohmann::json::parse(keys);
      for (const auto& [key, value] : expected.items()) {
        CAPTURE(name, key);
        CHECK(found.value(key, nlohmann::json()) == value);
      }
    }
  }
}

TEST_CASE("A file saved on Windows and under no telling name reads as the clean one does", "[large]") {
  const testing::TempFolder folder;
  for (const auto& [name, job, model, flags] : read_files()) {
    // These two name a file beside them.
    if (name == "titan.sh" || name == "llama_factory.yaml") continue;
    CAPTURE(name);
    const std::string path = "tests/frameworks/files/" + name;
    std::string saved = "\xEF\xBB\xBF";
    for (const char letter : input::read_file(path, sim::mebibytes(1)))
      saved += letter == '\n' ? "\r\n" : std::string(1, letter);
    CHECK(read_on_two_nodes(folder.write("pasted", saved), flags)["step_time_s"] ==
          read_on_two_nodes(path, flags)["step_time_s"]);
  }
}

TEST_CASE("The warning names only the ignored settings that could change speed or memory", "[large]") {
  const std::string err = hopcast("simulate --cluster dgx-h100:2 --job tests/frameworks/files/megatron.sbatch").err;
  CHECK_THAT(err, contains("ignored --deterministic-mode, which could change speed or memory, and 2 other settings"));
  CHECK_THAT(err, contains("as if it were started without $TP"));
  CHECK_THAT(hopcast("simulate --cluster dgx-h100:4 --job tests/frameworks/files/nemo.yaml").err,
             contains("written for 16 GPUs"));
}

TEST_CASE("A switch that a script leaves out is not said to have no effect") {
  const testing::TempFolder folder;
  // For so small a model, the answer is the same with --overlap-grad-reduce as without it.
  const std::string command =
      "simulate --cluster dgx-h100 --job " +
      folder.write("a.sh",
                   "torchrun pretrain_gpt.py --num-layers 2 --hidden-size 512 --num-attention-heads 8 --bf16 "
                   "--seq-length 512 --vocab-size 1024 --micro-batch-size 1 --tensor-model-parallel-size 4");
  CHECK(json_of(command)["warnings"].empty());
}

TEST_CASE("A list in a job file that has no effect is warned of, and not refused") {
  const testing::TempFolder folder;
  const Outcome outcome = hopcast("simulate --cluster dgx-h100 --model gpt2 --seq-len 128 --global-batch 32 --job " +
                                  folder.write("job.json", R"({"recompute_modules": ["mlp"]})"));
  CHECK(outcome.status == 0);
  CHECK_THAT(outcome.err, contains("recompute_modules has no effect without recompute selective"));
}

TEST_CASE("A flag stands in for a value that cannot be worked out, and nothing else does") {
  const testing::TempFolder folder;
  const std::string command =
      "simulate --cluster dgx-h100 --job " +
      folder.write(
          "a.sh",
          "torchrun pretrain_gpt.py --num-layers $1 --hidden-size 512 --num-attention-heads 8 --seq-length 512 --bf16 "
          "--micro-batch-size 1 --tensor-model-parallel-size $2 --use-megatron-fsdp --data-parallel-sharding-strategy "
          "${X}");
  CHECK_THAT(hopcast(command).err, contains("--num-layers (it is $1)") && contains("give --model, --tp, --zero"));
  const nlohmann::json answer = json_of(command + " --tp 2 --zero 2 --set model.layers=3");
  CHECK(answer["job"]["zero"] == 2);
  // Megatron's batch is one micro-batch on each replica.
  CHECK(answer["job"]["global_batch"] == 4);
  CHECK(answer["inputs"]["model"]["layers"] == 3);
}

TEST_CASE("A file in which no job is understood is refused") {
  const testing::TempFolder folder;
  const auto refusal = [&](const std::string& name, const std::string& text) {
    const Outcome outcome =
        hopcast("simulate --cluster dgx-h100 --seq-len 512 --global-batch 8 --job " + folder.write(name, text));
    CHECK(outcome.status == 2);
    return outcome.err;
  };
  CHECK_THAT(refusal("a.sh", "export NCCL_ALGO=Ring\naccelerate launch --num_processes 8 train.py --epochs 3\n"),
             contains("nothing in this file"));
  CHECK_THAT(refusal("b.yaml", "name: tests\non: [push]\n"), contains("nothing in this file"));
  CHECK_THAT(refusal("c.toml", "[project]\nname = 'a'\n"), contains("nothing in this file"));
  CHECK_THAT(refusal("d.toml", "[training]\nseq_len = \n"), contains("not valid TOML at line 2"));
  CHECK_THAT(refusal("e.yaml", "a: &a [*a]\n"), contains("levels"));
  CHECK_THAT(refusal("f.sh", "torchrun -m torchtitan.train --job.config_file absent.toml\n"),
             contains("absent.toml, which was not found"));
  CHECK_THAT(refusal("g.log", "---- arguments ----\n  hidden_size ..... 512\n"), contains("cut short"));
  CHECK_THAT(refusal("h.yml", "base_model: someone/own-7b\n"), contains("someone/own-7b is neither a preset"));
  CHECK_THAT(refusal("i.sh", "python pretrain_t5.py --num-layers 2 --hidden-size 64 --num-attention-heads 1"),
             contains("give --model"));
}

TEST_CASE("Making the changes that plan lists turns the user's file into the best plan", "[large]") {
  const testing::TempFolder folder;
  const std::string script =
      "--num-layers 8 --hidden-size 2048 --num-attention-heads 16 --vocab-size 32000 --use-rotary-position-embeddings "
      "--bf16\n"
      "--seq-length 1024\n--micro-batch-size 4\n--tensor-model-parallel-size 2\n--pipeline-model-parallel-size 2\n"
      "--num-layers-per-virtual-pipeline-stage 2\n--global-batch-size 32\n--recompute-granularity full\n";
  const std::string setting = " --cluster dgx-a100 --job ";
  const std::string path = folder.write("mine.sh", script);
  const nlohmann::json answer = json_of("plan --top 1" + setting + path);
  const nlohmann::json best = answer["plans"][0]["step_time_s"];
  CHECK(answer["present"]["step_time_s"] == json_of("simulate" + setting + path)["step_time_s"]);
  CHECK(answer["present"]["gain"] > 0.1);

  std::string changed = script;
  for (const nlohmann::json& change : answer["present"]["changes"]) {
    const std::string name = change["setting"];
    if (const std::size_t at = changed.find("\n" + name + " "); at != std::string::npos)
      changed.erase(at, changed.find('\n', at + 1) - at);
    if (!change["to"].is_null())
      changed += fmt::format("{}{}{}\n", name, name.starts_with("--") ? " " : "=",
                             change["to"] == "on" ? "" : change["to"].get<std::string>());
  }
  CAPTURE(changed);
  CHECK(json_of("simulate" + setting + folder.write("changed.sh", changed))["step_time_s"] == best);

  const std::string text = hopcast("plan --top 1" + setting + path).out;
  CHECK(json_of(text.substr(text.rfind("simulate")))["step_time_s"] == best);
  const nlohmann::json held = json_of("plan --top 1 --tp 4" + setting + path);
  CHECK(held["plans"][0]["job"]["tp"] == 4);
  CHECK(held["present"]["job"]["tp"] == 2);
  CHECK_THAT(json_of("plan --top 1 --zero 3" + setting + path)["present"]["changes"].dump(),
             contains(R"({"from":"1","setting":"CUDA_DEVICE_MAX_CONNECTIONS","to":"32"})"));
}

}  // namespace
}  // namespace hopcast::tools
