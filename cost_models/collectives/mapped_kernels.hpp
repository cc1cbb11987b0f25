// The choice of kernels that work on mapped peer memory: by NCCL for symmetric buffers, and by serving engines.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "hopcast/cost_models/collectives/tuner.hpp"

namespace hopcast::cost_models {

enum class ServingEngine { vllm, sglang, trtllm };
inline constexpr std::array<std::string_view, 3> kServingEngineNames = {"vllm", "sglang", "trtllm"};
constexpr std::string_view name_of(ServingEngine value) { return kServingEngineNames[static_cast<int>(value)]; }

// Each is empty where the call goes to the library's usual algorithms.
std::optional<Choice> symmetric_choice(const Platform& platform, const CommunicatorLayout& comm, const Tuner& tuner,
                                       CollectiveOp op, sim::Bytes size);
std::optional<Choice> engine_all_reduce(const Platform& platform, const CommunicatorLayout& comm, ServingEngine engine,
                                        sim::Bytes size);

// An engine's own kernel for one of the algorithms that map their peers.
Choice engine_kernel(Algorithm algorithm);

}  // namespace hopcast::cost_models
