#include "hopcast/planner/frameworks/settings.hpp"
#include "tests/testing.hpp"

namespace hopcast::planner {
namespace {

TEST_CASE("A script's flags are found in nested variables, to a limit") {
  CHECK(read_shell_settings(R"(ALL="MODEL='--num-layers 8'")", "run.sh").peek("--num-layers") == "8");
  constexpr int kDepth = 30'000;
  std::string script;
  for (int level = 0; level < kDepth; ++level) script += "A=";
  CHECK_THROWS_WITH(read_shell_settings(script + "--bf16", "run.sh"),
                    testing::contains("run.sh: variables are nested more than 16 levels deep"));
}

}  // namespace
}  // namespace hopcast::planner
