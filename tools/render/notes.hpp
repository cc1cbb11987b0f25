// What a user should know of a prediction beyond its figures.
#pragma once

#include "hopcast/planner/predict.hpp"

namespace hopcast::tools {

// "EP traffic"
std::string traffic_name(traces::Axis axis);
// "ring with simple on 16 channels"
std::string choice_text(const cost_models::Choice& choice);
// "ZeRO-3 over 8, optimizer on the host"; empty if nothing is sharded or offloaded.
std::string sharding_name(const traces::Job& job, int gpus);

// Whole sentences.
std::vector<std::string> notes_on(const planner::Prediction& prediction, const planner::Scenario& scenario);

}  // namespace hopcast::tools
