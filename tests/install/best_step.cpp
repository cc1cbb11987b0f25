// Prints the seconds that a step of the best plan takes.
#include <fmt/core.h>

#include "hopcast/planner/search/search.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

int main() {
  using namespace hopcast;
  std::vector<std::string> warnings;
  const planner::Scenario scenario = planner::make_scenario(
      topology::read_cluster(topology::open_cluster("dgx-h100:8")), cost_models::Profile::defaults(),
      traces::read_model(traces::open_model("llama-3.1-70b", warnings)),
      input::Object::parse(R"({"seq_len": 8192, "global_batch": 256})", "job"));
  const cost_models::Platform platform(scenario.cluster, scenario.profile);
  fmt::print("{}\n", planner::search(scenario, platform, {.top = 1}).plans.front().step.time.seconds());
}
