

#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/recording.hpp"

namespace hopcast::tools {
namespace {

using traces::Recording;

Answer run_trace(Request& request) {
  const Recording recording = load_recorded(request);
  if (!recording.conflict.empty()) request.warnings.push_back(recording.conflict + "; waits are counted as transfer");
  return recording_answer(recording, summarise(recording));
}

}  // namespace

Command trace_command() {
  return {.name = "trace",
          .summary = "Summarise a recorded job: communication share, exposed time and message sizes",
          .examples = {"examples/ddp", "examples/workload.txt --json"},
          .flags = {kStepFlag},
          .files = "A capture, PyTorch profiler or Chakra traces, NCCL logs or a SimAI workload, or a folder",
          .takes_cluster = false,
          .run = run_trace};
}

}  // namespace hopcast::tools
