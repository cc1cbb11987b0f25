#include "hopcast/planner/questions/ranking.hpp"

#include "tests/fixtures.hpp"

namespace hopcast::planner {
namespace {

// Its 8,000 GPU-hours are within 25% either way.
Bid bid_on(const std::string& preset, Pricing pricing) {
  return {.listing = {preset, std::move(pricing)},
          .cluster = testing::preset(preset),
          .meets_goal = true,
          .gpus = within(8),
          .hours = within(1000, 0.25)};
}

TEST_CASE("A bought GPU costs its price over its working hours, and its power") {
  // An H100 may draw 700 W, and has 1,275 W of a DGX's 10.2 kW.
  const Bid bid =
      bid_on("dgx-h100", {.purchase = 35'064, .years = 4, .utilisation = 0.5, .power_price = 0.1, .pue = 1.2});
  CHECK(bid.kilowatts().low == testing::near(8 * 0.7 * 1.2));
  CHECK(bid.kilowatts().high == testing::near(10.2 * 1.2));
  CHECK(bid.kilowatt_hours().likely == testing::near(7.9 * 1.2 * 1000));
  // Four years have 35,064 hours, and half of them are worked, so the hardware is 2 an hour.
  const Estimate cost = bid.cost().value_or(Estimate());
  CHECK(cost.likely == testing::near(16'000 + 948));
  CHECK(cost.low == testing::near(0.8 * (16'000 + 672)));
  CHECK(cost.high == testing::near(1.25 * (16'000 + 1224)));
  CHECK(bid.purchase_cost() == 8 * 35'064);
}

TEST_CASE("An offer comes first just below its winning price, and not just above it") {
  for (const Pricing& pricing : {Pricing{.rent = 5, .power_price = 0.2},
                                 Pricing{.purchase = 90'000, .years = 3, .utilisation = 0.8, .power_price = 0.2}}) {
    std::vector<Bid> bids = {bid_on("dgx-h100", {.rent = 2}), bid_on("dgx-b200", pricing)};
    const double winning = rank_bids(bids, Merit::cost, 0.1).at(1).winning_price.value_or(0);
    for (const auto& [factor, first] : {std::pair(0.999, 1U), {1.001, 0U}}) {
      Pricing& changed = bids[1].listing.pricing;
      (changed.rent ? changed.rent : changed.purchase) = factor * winning;
      CHECK(rank_bids(bids, Merit::cost, 0.1)[0].bid == first);
    }
  }
  const Bid power_hungry = bid_on("dgx-b200", {.purchase = 1, .power_price = 2});
  CHECK(!rank_bids({bid_on("dgx-h100", {.rent = 2}), power_hungry}, Merit::cost, 0.1)[1].winning_price);
}

TEST_CASE("The more two clusters differ, the wider is the gap that is too close to call") {
  const auto is_close = [](const std::string& preset, double rent) {
    return rank_bids({bid_on("dgx-h100", {.rent = 1}), bid_on(preset, {.rent = rent})}, Merit::cost, 0.1)[1]
        .is_too_close_to_call;
  };
  CHECK(!is_close("dgx-h100", 1.01));
  CHECK(is_close("dgx-h200", 1.09));
  CHECK(!is_close("dgx-h200", 1.11));
  CHECK(is_close("dgx-b200", 1.24));
  CHECK(!is_close("dgx-b200", 1.26));
}

TEST_CASE("A fleet's range is of whole GPUs or nodes, and room to spare narrows it") {
  const auto ends = [](const FleetUse& fleet) { return std::pair(gpus_needed(fleet).low, gpus_needed(fleet).high); };
  CHECK(ends({.gpus = 22, .error = 0.25}) == std::pair(18.0, 28.0));
  CHECK(ends({.gpus = 22, .error = 0.25, .unit = 8}) == std::pair(24.0, 32.0));
  CHECK(ends({.gpus = 4, .use = 0.1, .error = 0.25, .least = 4}) == std::pair(4.0, 4.0));
}

TEST_CASE("An offer that misses the goal comes last, and by time the quickest comes first") {
  std::vector<Bid> bids = {
      {.cluster = testing::preset("dgx-a100")}, bid_on("dgx-h100", {.rent = 1}), bid_on("dgx-b200", {.rent = 9})};
  bids[2].hours = within(400);
  const auto order = [&](Merit merit) {
    std::vector<std::size_t> indices;
    for (const Standing& standing : rank_bids(bids, merit, 0.1)) indices.push_back(standing.bid);
    return indices;
  };
  CHECK(order(Merit::cost) == std::vector<std::size_t>{1, 2, 0});
  CHECK(order(Merit::time) == std::vector<std::size_t>{2, 1, 0});
}

}  // namespace
}  // namespace hopcast::planner
