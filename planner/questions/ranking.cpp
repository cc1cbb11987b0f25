#include "hopcast/planner/questions/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace hopcast::planner {
namespace {

Estimate burden_of(const Bid& bid, Merit merit) {
  return merit == Merit::time ? bid.hours : bid.cost().value_or(bid.gpu_hours());
}

bool is_same_cluster(const topology::Cluster& a, const topology::Cluster& b) {
  const auto hardware = [](const topology::Cluster& cluster) {
    return cluster.spec().file.without({"name", "description", "nodes"}).dump();
  };
  return hardware(a) == hardware(b);
}

bool is_too_close(const Bid& first, const Bid& other, Merit merit, double alike_error) {
  const Estimate least = burden_of(first, merit);
  const Estimate burden = burden_of(other, merit);
  if (is_same_cluster(first.cluster, other.cluster)) return burden.likely == least.likely;
  if (first.gpu().generation == other.gpu().generation && burden.likely > least.likely * (1 + alike_error))
    return false;
  return burden.likely <= least.high || burden.low <= least.likely;
}

}  // namespace

Estimate gpus_needed(const FleetUse& fleet) {
  const auto whole = [&](double gpus) { return fleet.unit * std::ceil(std::max(gpus, fleet.least) / fleet.unit); };
  const Estimate busy = within(fleet.gpus * std::min(1.0, fleet.use), fleet.error);
  const double likely = whole(fleet.gpus);
  return {likely, whole(busy.low), std::max(likely, whole(busy.high))};
}

std::optional<Estimate> Bid::cost() const {
  const std::optional<Estimate> price = price_of_gpu_hour(gpu(), listing.pricing);
  if (!price) return std::nullopt;
  return gpu_hours() * *price;
}

std::optional<double> Bid::purchase_cost() const {
  if (!listing.pricing.purchase) return std::nullopt;
  return gpus.likely * *listing.pricing.purchase;
}

std::vector<Standing> rank_bids(const std::vector<Bid>& bids, Merit merit, double alike_error) {
  std::vector<Standing> standings(bids.size());
  for (std::size_t index = 0; index < bids.size(); ++index) standings[index].bid = index;
  std::ranges::stable_sort(standings, {}, [&](const Standing& standing) {
    const Bid& bid = bids[standing.bid];
    return std::tuple(!bid.meets_goal, burden_of(bid, merit).likely, burden_of(bid, Merit::cost).likely);
  });
  for (std::size_t place = 1; place < standings.size() && bids[standings[place].bid].meets_goal; ++place) {
    Standing& standing = standings[place];
    const Bid& first = bids[standings[0].bid];
    const Bid& bid = bids[standing.bid];
    const double least = burden_of(first, merit).likely;
    standing.behind = burden_of(bid, merit).likely / least - 1;
    standing.is_too_close_to_call = is_too_close(first, bid, merit, alike_error);
    if (merit == Merit::cost && bid.cost())
      standing.winning_price = price_that_gives(least / bid.gpu_hours().likely, bid.gpu(), bid.listing.pricing);
  }
  return standings;
}

std::optional<std::size_t> winner_of(const std::vector<Bid>& bids, Merit merit) {
  const std::vector<Standing> standings = rank_bids(bids, merit, 0);
  if (standings.empty() || !bids[standings[0].bid].meets_goal) return std::nullopt;
  return standings[0].bid;
}

}  // namespace hopcast::planner
