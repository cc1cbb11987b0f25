// Holds the generator to captures of real FSDP2 and DDP code. tools/capture-oracle rewrites their figures.
#include <fstream>
#include <map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/planner/memory.hpp"
#include "hopcast/traces/lowering/generator.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/traces/operators/operator.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::planner {
namespace {

struct CapturedLlama {
  nlohmann::json figures;
  traces::Model model;
  traces::Job job;
  int gpus = 0;
};

std::vector<CapturedLlama> captured_llamas() {
  std::vector<CapturedLlama> cases;
  std::ifstream file("tests/traces/data/captured_llamas.jsonl");
  for (std::string line; std::getline(file, line);) {
    const nlohmann::json figures = nlohmann::json::parse(line);
    nlohmann::json job = figures["job"];
    job["framework"] = "fsdp2";
    cases.push_back({figures, traces::read_model(input::Object::parse(figures["model"].dump(), "model")),
                     traces::read_job(input::Object::parse(job.dump(), "job")), figures["gpus"]});
  }
  REQUIRE(cases.size() == 18);
  return cases;
}

template <class Visit>
void for_each_op(const traces::Trace& trace, const traces::Program& program, const Visit& visit) {
  for (const traces::Call& call : program.calls) {
    for (const traces::Op& op : trace.blocks[call.block].ops) visit(op, call.times);
  }
}

// The size of every call, by its operation and the ranks of its group.
using CallSizes = std::map<std::pair<std::string, int>, std::vector<double>>;

void add_calls(CallSizes& calls, std::string_view op, int ranks, double bytes, int count) {
  std::vector<double>& sizes = calls[{std::string(op), ranks}];
  sizes.insert(std::ranges::upper_bound(sizes, bytes), count, bytes);
}

TEST_CASE("The generator makes the calls that real FSDP2 and DDP code makes") {
  for (const CapturedLlama& captured : captured_llamas()) {
    CAPTURE(captured.figures["job"].dump(), captured.model.hidden);
    CallSizes real;
    for (const nlohmann::json& each : captured.figures["messages"]) {
      if (each[0] != "receive") add_calls(real, each[0].get<std::string>(), each[1], each[2], each[3]);
    }
    const traces::Trace trace = generate_trace(captured.model, captured.job, captured.gpus);
    CallSizes generated;
    for (const traces::Program& program : trace.programs) {
      for_each_op(trace, program, [&](const traces::Op& op, int times) {
        if (const auto* call = std::get_if<traces::Collective>(&op.action))
          add_calls(generated, name_of(call->op), trace.communicators[call->communicator].group_size,
                    call->bytes.count(), times);
        if (const auto* send = std::get_if<traces::Send>(&op.action))
          add_calls(generated, "send", 2, send->bytes.count(), times);
      });
    }
    CHECK(generated.size() == real.size());
    for (const auto& [kind, sizes] : real) {
      CAPTURE(kind.first, kind.second);
      REQUIRE(generated[kind].size() == sizes.size());
      // A norm's weights may fall into the bucket before or after.
      for (std::size_t call = 0; call < sizes.size(); ++call)
        CHECK(generated[kind][call] == testing::near(sizes[call], 1e-3));
    }
  }
}

TEST_CASE("The generator has the GEMM FLOPs of real FSDP2 and DDP code, stage by stage") {
  for (const CapturedLlama& captured : captured_llamas()) {
    CAPTURE(captured.figures["job"].dump(), captured.model.hidden);
    const traces::Trace trace = generate_trace(captured.model, captured.job, captured.gpus);
    REQUIRE(trace.programs.size() == captured.figures["gemm_flops"].size());
    for (std::size_t stage = 0; stage < trace.programs.size(); ++stage) {
      double flops = 0;
      for_each_op(trace, trace.programs[stage], [&](const traces::Op& op, int times) {
        const auto* compute = std::get_if<traces::Compute>(&op.action);
        if (compute == nullptr) return;
        for (const traces::Kernel& kernel : compute->kernels) flops += times * flops_of(kernel).gemm;
      });
      CHECK(flops == testing::near(captured.figures["gemm_flops"][stage].get<double>(), 1e-9));
    }
  }
}

TEST_CASE("Each stage's peak is within 5% of that of real FSDP2 and DDP code") {
  for (const CapturedLlama& captured : captured_llamas()) {
    CAPTURE(captured.figures["job"].dump(), captured.model.hidden);
    const Memory memory = estimate_memory(captured.model, captured.job, cost_models::Profile::defaults(), captured.gpus,
                                          sim::gibibytes(80));
    for (const StageMemory& stage : memory.stages) {
      CAPTURE(stage.stage);
      CHECK(stage.allocated().gibibytes() ==
            testing::near(captured.figures["peak_gib"][stage.stage].get<double>(), 0.05));
    }
  }
}

TEST_CASE("A pipeline keeps whole fp32 gradients under either FSDP, and both can be written for torchtitan") {
  for (const std::string framework : {"fsdp", "fsdp2"}) {
    const std::string line =
        "simulate --cluster dgx-h100:8 --model llama-3.1-8b --seq-len 2k --global-batch 256 --pp 2 "
        "--zero 2 --framework " +
        framework;
    constexpr double kStageParameters = 8.03e9 / 2;
    const nlohmann::json stage = tools::json_of(line)["memory"][0];
    CHECK(stage["gradients_gib"] == testing::near(4 * kStageParameters / (1 << 30), 0.01));
    CHECK(tools::hopcast(line + " --emit torchtitan").status == 0);
  }
}

}  // namespace
}  // namespace hopcast::planner
