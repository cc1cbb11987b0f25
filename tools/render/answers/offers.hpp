// How every answer of `capacity` opens: which offer wins, by how much, and a row for each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/questions/ranking.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

struct Contest {
  std::vector<planner::Bid> bids;
  std::vector<std::string> shortfalls;  // by bid: a sentence on why it misses the goal, or empty
  bool serves = false;                  // its bids are for a month, and not for a run
  planner::Merit merit = planner::Merit::cost;
  double alike_error = 0;       // as rank_bids takes it
  bool is_interrupted = false;  // so a bid that misses the goal may not have been tried
  std::optional<double> budget = {};
  std::optional<double> deadline_days = {};
  std::string safer_choice = {};          // a sentence for when the winner could miss that
  std::vector<std::string> remarks = {};  // on the winner; if there is none, they are the whole conclusion
};

// Adds `ok`, `summary`, `conclusion`, `offers` and the winner's cost and power to the JSON. Returns the same as text.
std::string add_contest(Json& json, const Contest& contest);

}  // namespace hopcast::tools
