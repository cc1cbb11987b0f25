// A deployment and a load, in words.
#pragma once

#include <string>
#include <vector>

#include "hopcast/serving/simulation/bottleneck.hpp"

namespace hopcast::tools {

// "2 x TP4 PP2", or "prefill 1 x TP8, decode 2 x DP8 EP8"
std::string layout_name(const serving::Deployment& deployment);
// What the abbreviations in that text stand for, as a paragraph. `more` follows them.
std::string layout_legend(std::string_view text, std::string_view more);

// "0.125", "47.3" or "1,250"
std::string rate_text(double requests_per_s);

// "Load     prompts of ...", and "Limits   ..." if it has any.
std::string load_lines(const serving::Load& load);
// "Engine   vLLM, with fp8 weights ..."
std::string engine_line(const serving::Deployment& deployment, const traces::Model& model);

// One sentence.
std::string what_binds(const serving::Outcome& outcome, const serving::Deployment& deployment);

// Whole sentences on what the answer took for granted.
std::vector<std::string> serving_assumptions(const serving::Service& service, const serving::Load& load);
std::string assumptions_text(const std::vector<std::string>& assumptions);

}  // namespace hopcast::tools
