// What-if and costing, as a C++ caller asks for them.
#include "hopcast/planner/questions/what_if.hpp"

#include "hopcast/planner/questions/costing.hpp"
#include "tests/planner/scenarios.hpp"

namespace hopcast::planner {
namespace {

using sim::seconds;

Scenario tiny_job(const std::string& gpu, const std::string& keys = R"("global_batch": 16)") {
  return testing::scenario(fmt::format(R"("gpu": "{}", "gpus_per_node": 2)", gpu),
                           R"("layers": 2, "hidden": 2048, "ffn_hidden": 8192, "heads": 8, "vocab": 8000)",
                           R"("seq_len": 2048, )" + keys);
}

TEST_CASE("A difference names the parts that changed most, and follows a wait to the critical path") {
  using enum StepPart;
  const StepTimes before = {seconds(10), {{compute, seconds(8)}, {dp, seconds(2)}}, {{compute, seconds(10)}}};
  // The change in compute is under 15% of the largest.
  const StepTimes after = {
      seconds(13.25), {{compute, seconds(8.25)}, {dp, seconds(1)}, {bubble, seconds(4)}}, {{compute, seconds(13.25)}}};
  const Difference found = difference(before, after, true);
  CHECK(found.change == testing::near(0.325, 1e-12));
  REQUIRE(found.causes.size() == 2);
  CHECK((found.causes[0].part == bubble && found.causes[0].change == seconds(4)));
  CHECK((found.causes[1].part == dp && found.causes[1].change == seconds(-1)));
  CHECK(found.on_critical_path.value_or(found.causes).at(0).change == seconds(3.25));
  CHECK(!difference(before, after, false).on_critical_path);
  CHECK(!difference(before, {after.step, after.mean}, true).on_critical_path);
  CHECK(difference(before, before, true).causes.empty());
}

TEST_CASE("A variant keeps the baseline's plan, unless it states a strategy or the plan cannot carry over") {
  const Scenario baseline = tiny_job("h100-sxm");
  const traces::Job planned = search(baseline, {baseline.cluster, baseline.profile}, {.top = 1}).plans.at(0).job;
  const WhatIf what_if(baseline, {});
  const Outcome held = what_if.run(tiny_job("rtx-4090"));
  CHECK(!held.was_planned);
  CHECK(std::tie(held.prediction.job.tp, held.prediction.job.pp, held.prediction.job.micro_batch) ==
        std::tie(planned.tp, planned.pp, planned.micro_batch));
  CHECK(what_if.run(with_nodes(baseline, 2)).was_planned);
  CHECK(WhatIf(baseline, {.replans = true}).run(baseline).was_planned);

  Scenario stated = baseline;
  stated.job.pp = 2;
  CHECK(what_if.run(stated).prediction.step.time == testing::predicted(stated).step.time);
}

TEST_CASE("The cheaper offer wins, and the winner changes at the price where the two cost the same") {
  std::vector<Offer> offers = {{"fast", tiny_job("h100-sxm"), 3}, {"slow", tiny_job("a100-sxm-80gb"), 1}};
  const TrainingGoal goal = {.tokens = 1e9, .days = 100, .most_gpus = 2};
  const TrainingQuote quote = quote_training(offers, goal, {}, {});
  const TrainingSize& fast = quote.frontiers[0].sizes.at(0);
  const TrainingSize& slow = quote.frontiers[1].sizes.at(0);
  const double steps = 1e9 / (16 * 2048);
  CHECK(cost_of(fast, offers[0]).value_or(0) ==
        testing::near(steps * fast.plan.step.time.seconds() / 3600 * 2 * 3, 1e-9));

  const double even_price = 3 * (fast.plan.step.time / slow.plan.step.time);
  for (const auto& [factor, winner] : {std::pair(0.99, 1U), {1.01, 0U}}) {
    offers[1].price = even_price * factor;
    CHECK(quote_training(offers, goal, {}, {}).winner == winner);
  }
  // With only a budget the fastest wins, though it is dearer, and none does if the budget is too small.
  offers[1].price = even_price / 2;
  const TrainingGoal open_ended = {.tokens = 1e9, .most_gpus = 2};
  CHECK(quote_training(offers, open_ended, 1e6, {}).winner == 0U);
  CHECK(quote_training(offers, open_ended, 1e-3, {}).best() == nullptr);
  offers[1].price.reset();
  CHECK_THROWS_WITH(quote_training(offers, goal, {}, {}), testing::contains("for every offer"));
  offers[0].price.reset();
  CHECK_THROWS_WITH(quote_training(offers, open_ended, 1e6, {}), testing::contains("needs the price"));
}

TEST_CASE("A million tokens cost what the whole fleet does while they are asked for") {
  const Fleet fleet = {.instance_gpus = 8, .instances = 3};
  const Offer offer = {"any", tiny_job("h100-sxm"), 2};
  // 24 GPUs cost 48 an hour, in which 36 million tokens are asked for.
  CHECK(cost_per_million_tokens(fleet, offer, {.tokens_per_s = 10'000}).value_or(0) == testing::near(48.0 / 36, 1e-12));
}

}  // namespace
}  // namespace hopcast::planner
