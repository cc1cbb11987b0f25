// The experts of the rank that all the others wait for in a step. Which rank that is changes from layer to layer and
// from step to step, so this is the mean of a maximum. docs/models/serving.md has the equations.
#pragma once

#include "hopcast/traces/experts/load.hpp"

namespace hopcast::serving {

// How far routing is from even. The constants serving.routing_spread and serving.load_spread give their meanings.
struct RoutingSpreads {
  double popularity = 0;
  double rows = 0;
};

// `tokens` are those of the whole group. The copies that travel are one for each rank that a token has an expert on.
traces::ExpertLoad busiest_experts(const traces::Experts& experts, int ep, double tokens, RoutingSpreads spreads);

}  // namespace hopcast::serving
