// `--trace`: a recorded job in the place of a model and a strategy.
#pragma once

#include "hopcast/planner/tracing/recorded.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

std::vector<Flag> recording_flags();
// For a request without --trace.
void refuse_recording_flags(const Request& request);

Answer simulate_recording(Request& request);

// One recording, read once, on each cluster of a comparison.
class RecordedVariants {
 public:
  explicit RecordedVariants(Request& request);

  std::string heading() const;
  // A variant's row, with an "error" if the job cannot run on its cluster. Safe to call from several threads.
  Json figures(Request& variant) const;

 private:
  traces::Recording recording_;
};

}  // namespace hopcast::tools
