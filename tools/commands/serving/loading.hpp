// A request's deployment and load, with the cluster and the model that they are for. --set may change any of the four.
#pragma once

#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

inline constexpr Flag kDeploymentFlag = {.name = "deployment",
                                         .value = "FILE",
                                         .help = "The serving engine, its formats, layout and limits",
                                         .group = "Serving"};
inline constexpr Flag kLoadFlag = {
    .name = "load", .value = "FILE", .help = "The requests: their lengths, and a rate or clients", .group = "Serving"};

inline constexpr Flag kEngineEmitFlag = {"emit", "NAME", "Print the commands that launch it: vllm, sglang or trtllm"};

// The load, the deployment, and the limits on latency.
std::vector<Flag> serving_flags();

// For a command that also plans training: whether it is asked about serving. Refuses flags of the other kind.
bool asks_about_serving(const Request& request, const input::Names& training_flags, const input::Names& own_flags);

topology::Cluster load_serving_cluster(Request& request);
traces::Model load_served_model(Request& request);
// Each is empty if its flag is not given.
input::Object deployment_file(const Request& request);
input::Object load_file(const Request& request);

serving::Scenario load_serving(Request& request);

}  // namespace hopcast::tools
