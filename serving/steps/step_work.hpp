// What a scheduler puts into one step, and where that step's time goes.
#pragma once

#include <array>
#include <numeric>
#include <string_view>
#include <vector>

namespace hopcast::serving {

// A piece of a prompt.
struct Chunk {
  double new_tokens = 0;
  double cached_tokens = 0;

  bool operator==(const Chunk&) const = default;
};

// On one attention-DP rank.
struct RankWork {
  int decodes = 0;
  double context = 0;  // the tokens that those hold between them
  std::vector<Chunk> chunks;

  bool is_empty() const { return decodes == 0 && chunks.empty(); }
};

// The host's part is only the time for which the GPUs wait for it.
enum StepPart { kDensePart, kAttentionPart, kExpertsPart, kCommunicationPart, kHostPart };
inline constexpr std::array<std::string_view, 5> kStepPartNames = {"dense", "attention", "experts", "communication",
                                                                   "host"};
using PartSeconds = std::array<double, kStepPartNames.size()>;

struct StepTime {
  PartSeconds parts = {};
  double tokens = 0;              // on the mean rank
  double scheduling_seconds = 0;  // of the host, hidden or not
  double last_stage_seconds = 0;  // of sampling and drafting, which only a pipeline's last stage has
  bool has_prompts = false;

  double seconds() const { return std::reduce(parts.begin(), parts.end()); }
};

}  // namespace hopcast::serving
