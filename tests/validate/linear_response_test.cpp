#include "hopcast/validate/linear_response.hpp"

#include "tests/fixtures.hpp"

namespace hopcast::validate {
namespace {

TEST_CASE("A linear response is exact for a delay and for an amount over a rate, however far the constant moves") {
  const cost_models::Profile start = testing::ideal_profile();
  const auto times = [](const cost_models::Profile& profile) {
    return std::vector{500 + 3 * profile.get("serving.step_us", "vllm"),
                       7 + 20 / profile.get("serving.transfer_share")};
  };
  const Observation quick = linear_response({.points = {{}, {}}, .predict = times}, start,
                                            {.is_free = [](const cost_models::Constant&) { return true; }});
  CHECK(quick.depends_on.value_or(std::vector<std::size_t>()).size() == 2);

  cost_models::Profile moved = start;
  testing::set_all(moved, "serving.step_us", 9000);
  testing::set_all(moved, "serving.transfer_share", 0.3);
  CHECK(quick.predict(moved)[0] == testing::near(500 + 27'000, 1e-9));
  CHECK(quick.predict(moved)[1] == testing::near(7 + 20 / 0.3, 1e-9));
}

}  // namespace
}  // namespace hopcast::validate
