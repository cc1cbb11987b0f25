// What an answer says of its framework's rules.
#pragma once

#include "hopcast/planner/search/search_tables.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/render/answers/assumptions.hpp"

namespace hopcast::tools {

inline constexpr std::string_view kNoLimitsFlag = "no_framework_limits";
Flag no_limits_flag();
bool keeps_to_framework(const Request& request);

// The names and sentences of the rules that the job breaks.
Json broken_rules_json(const planner::Scenario& scenario, const traces::Job& job);
void warn_of_broken_rules(Request& request, const planner::Scenario& scenario, const traces::Job& job);

// Searches again without the framework's limits, and says what that gains over `best`, which is null if nothing fits.
void add_gain_without_limits(Answer& answer, planner::SearchTables& tables, const planner::Prediction* best,
                             planner::SearchOptions options);

}  // namespace hopcast::tools
