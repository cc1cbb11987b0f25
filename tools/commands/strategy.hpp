// A job's parallel strategy in a few words, and as the flags that simulate it.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// "tp4 pp4x5 dp4 mb1 sp z1"
std::string strategy_name(const traces::Job& job, int gpus);

// A paragraph that explains the abbreviations in `shown`, and ends with `more`.
std::string strategy_legend(const std::string& shown, std::string_view more = "");

// The keys of a job that a search chose or tuned, but for those that have no bearing on it.
input::Names chosen_keys(const traces::Job& job);

// The user's own flags, and then the strategy's.
std::string simulate_line(const Request& request, const traces::Job& job);

}  // namespace hopcast::tools
