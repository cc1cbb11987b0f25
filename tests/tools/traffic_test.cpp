#include <fmt/format.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("Crowded traffic says that it is not exact, and each flow is within 1% of --exact") {
  testing::Random random(3);
  std::string flows = "src,dst,bytes,start_us\n";
  for (int pair = 0; pair < 32 * 32; ++pair)
    flows += fmt::format("{},{},{},0\n", pair / 32, pair % 32, random.integer(1'000'000, 1'500'000));
  const testing::TempFolder folder;
  const std::string line = "traffic --cluster dgx-h100:4 --flows " + folder.write("flows.csv", flows);
  const nlohmann::json quick = json_of(line);
  const nlohmann::json exact = json_of(line + " --exact");
  CHECK(quick["exact"] == false);
  CHECK(exact["exact"] == true);
  REQUIRE(exact["flow_finish_us"].size() == 1024);
  for (std::size_t flow = 0; flow < exact["flow_finish_us"].size(); ++flow) {
    REQUIRE(quick["flow_finish_us"][flow].get<double>() == testing::near(exact["flow_finish_us"][flow], 0.01));
  }
  CHECK_THAT(hopcast(line).out, contains("--exact"));
  CHECK_THAT(hopcast("traffic --cluster dgx-h100:2 --flows examples/incast.csv").out, !contains("--exact"));
}

}  // namespace
}  // namespace hopcast::tools
