// Offers side by side: what each would cost and draw to meet one goal, and how sure the order is.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/planner/questions/pricing.hpp"
#include "hopcast/topology/cluster.hpp"

namespace hopcast::planner {

// A fleet that serves is costed for this long.
inline constexpr double kHoursInMonth = kHoursInYear / 12;

struct FleetUse {
  double gpus = 0;
  double use = 1;    // the load, as a share of the most that they carry
  double error = 0;  // of that most, as a likely range
  double least = 1;  // GPUs, without which it cannot run at all
  double unit = 1;   // GPUs come in multiples of this
};

// The GPUs that the load may really take. With room to spare, a slower fleet needs no more of them.
Estimate gpus_needed(const FleetUse& fleet);

// One offer's best way of meeting the goal. In training the hours are uncertain, and in serving the GPUs are.
struct Bid {
  std::string name;
  Listing listing;
  topology::Cluster cluster;  // of any number of its nodes
  bool meets_goal = false;    // the figures are zero otherwise
  std::int64_t nodes = 0;
  Estimate gpus;  // that are paid for
  Estimate hours;
  bool is_guess = false;  // the constants of its GPU's speed are guessed, and not fitted

  const topology::Gpu& gpu() const { return cluster.gpu(0); }
  Estimate gpu_hours() const { return gpus * hours; }
  Estimate kilowatts() const { return gpus * kilowatts_a_gpu(gpu(), listing.pricing); }
  Estimate kilowatt_hours() const { return kilowatts() * hours; }
  // Each is empty if the offer has no such price.
  std::optional<Estimate> cost() const;
  std::optional<double> purchase_cost() const;
};

// By what an offer wins. Offers without prices are compared by their GPU-hours.
enum class Merit { cost, time };

struct Standing {
  std::size_t bid = 0;  // its index
  // The rest are of a bid that meets the goal, against the first.
  double behind = 0;  // as a share of the first's cost or time
  bool is_too_close_to_call = false;
  std::optional<double> winning_price = {};  // the rent or purchase price below which it would come first
};

// The index of the best bid, if any meets the goal. Of two that take the same time, that is the cheaper.
std::optional<std::size_t> winner_of(const std::vector<Bid>& bids, Merit merit);

// The best first, and those that miss the goal last.
//
// Two offers of the same cluster share the model's error, so they are too close to call only if they are equal. Others
// are if the likely range of either holds the other. Those of one GPU generation share much of the error, so they must
// also be within `alike_error`.
std::vector<Standing> rank_bids(const std::vector<Bid>& bids, Merit merit, double alike_error);

}  // namespace hopcast::planner
