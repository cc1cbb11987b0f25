#include "tests/fixtures.hpp"

namespace hopcast::input {
namespace {

TEST_CASE("A list that is written as text may nest no deeper than any other") {
  constexpr std::size_t kDepth = 300'000;
  const Object file = testing::object(R"("split": ")" + std::string(kDepth, '[') + std::string(kDepth, ']') + '"');
  CHECK_THROWS_WITH(file.rows("split", {0, 1}), testing::contains("test.json: split: nested more than 32 levels"));
}

}  // namespace
}  // namespace hopcast::input
