// Flaws that begin and end during a run.
#include <fmt/core.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

std::string short_step() { return "simulate --model llama-3.2-1b --seq-len 4k --global-batch 32 "; }

double cost_of(const std::string& line) { return json_of(line)["incidents"]["cost_s"]; }

TEST_CASE("A link that flaps delays its flow by the time that it is down, and no other flow") {
  const testing::TempFolder folder;
  const std::string flows = folder.write("flows.csv", "src,dst,bytes,start_us\n0,8,10GB,0\n1,9,10GB,0\n");
  const std::string line = "traffic --cluster dgx-h100:2 --flows " + flows;
  const nlohmann::json usual = json_of(line);
  const nlohmann::json flapping =
      json_of(line + " --incident link=node1/nic0,speed=0,start_s=0.01,for_s=0.02,every_s=0.05,times=3");
  CHECK(flapping["incidents"]["cost_s"] == testing::near(0.06, 1e-6));
  CHECK(flapping["incidents"]["delayed_flows"] == 1);
  CHECK(flapping["flow_finish_us"][0].get<double>() - usual["flow_finish_us"][0].get<double>() ==
        testing::near(6e4, 1e-6));
  CHECK(flapping["flow_finish_us"][1] == testing::near(usual["flow_finish_us"][1], 1e-9));

  // Half the speed loses half of 0.04 s. The other loses 0.75 of 0.04 s, and takes the place of the first for 0.02 s.
  CHECK(cost_of(line + " --incident link=nic0,speed=0.5,start_s=0.01,for_s=0.04"
                       " --incident link=nic0,speed=0.25,start_s=0.03,for_s=0.04") == testing::near(0.04, 1e-6));
}

TEST_CASE("A GPU that stops for a while makes the step so much longer") {
  // Its host works on meanwhile, which wins back a little.
  for (const char* layout : {"--tp 1", "--tp 4"}) {
    CHECK(cost_of(short_step() + "--cluster dgx-h100:2 --incident gpu=11,speed=0,start_s=0.05,for_s=3 " + layout) ==
          testing::near(3, 0.005));
  }
}

TEST_CASE("An incident that never ends costs what the same flaw in the cluster does") {
  const auto [incident, flaw, tolerance] = GENERATE(Catch::Generators::table<std::string, std::string, double>({
      {"gpu=5,speed=0.6", "slow_gpus.gpu5=0.6", 1e-6},
      // A link that is slow from the start also changes a collective's latency.
      {"link=node1/nic2,speed=0.1", "degraded_links.node1/nic2=0.1", 0.02},
      {"link=gpu3/nvswitch,speed=0.2", "degraded_links.gpu3/nvswitch=0.2", 0.02},
  }));
  for (const char* layout : {"--tp 2 --pp 2", "--zero 3"}) {
    CAPTURE(incident, layout);
    const std::string line = short_step() + "--cluster dgx-h100:2 --no-shortcuts " + layout;
    const nlohmann::json with = json_of(fmt::format("{} --incident {}", line, incident))["incidents"];
    CHECK(with["with_s"] ==
          testing::near(json_of(fmt::format("{} --set cluster.{}", line, flaw))["step_time_s"], tolerance));
    CHECK(with["without_s"] == json_of(line)["step_time_s"]);
  }
}

TEST_CASE("Folding changes nothing of what incidents cost") {
  testing::Random random(7);
  int costly = 0;
  for (int trial = 0; trial < 6; ++trial) {
    std::string line = short_step() + "--cluster dgx-h100:2 " + random.pick({"--tp 2 --pp 2", "--tp 4", "--zero 3"});
    for (int count = random.integer(1, 3); count > 0; --count) {
      const std::string subject =
          random.pick({fmt::format("gpu={}", random.integer(0, 15)),
                       fmt::format("link=node{}/nic{}", random.integer(0, 1), random.integer(0, 7)),
                       fmt::format("link=node{}/gpu{}/nvswitch", random.integer(0, 1), random.integer(0, 7))});
      line += fmt::format(" --incident {},speed={},start_s={},for_s=0.02,every_s=0.05,times=9", subject,
                          random.pick({0.0, 0.3}), random.real(0, 0.1));
    }
    CAPTURE(line);
    const nlohmann::json folded = json_of(line)["incidents"];
    CHECK(folded["with_s"] == testing::near(json_of(line + " --no-fold")["incidents"]["with_s"], 1e-6));
    if (folded["cost_s"] > 0.01) ++costly;
  }
  CHECK(costly >= 3);
}

TEST_CASE("A timeline shows the incident, and the answer says if one cannot act or goes on") {
  const testing::TempFolder folder;
  const std::string line = short_step() + "--cluster dgx-h100 --incident ";
  const std::string path = folder.write("step.json", "");
  REQUIRE(hopcast(line + "gpu=0,speed=0,start_s=0.1,for_s=5 --timeline " + path).status == 0);
  double longest_us = 0;
  const nlohmann::json timeline = nlohmann::json::parse(std::ifstream(path));
  for (const nlohmann::json& event : timeline["traceEvents"])
    longest_us = std::max(longest_us, event.value("dur", 0.0));
  CHECK(longest_us == testing::near(5e6, 0.01));

  CHECK_THAT(hopcast(line + "gpu=0,speed=0.5,start_s=100").err, contains("has no effect here: it starts at 100 s"));
  CHECK_THAT(hopcast(line + "link=nic0,speed=0.5").err, contains("has no effect here: the link carries nothing"));
  CHECK_THAT(hopcast(line + "link=gpu7/nvswitch,speed=0.5").err, !contains("no effect"));
  CHECK_THAT(hopcast(line + "gpu=0,speed=0.5 --emit megatron").err, contains("--incident has no effect"));
  CHECK_THAT(hopcast(line + "gpu=0,speed=0.5").out, contains("outlasts"));
  CHECK_THAT(hopcast(line + "gpu=0,speed=0.5,for_s=0.01").out, !contains("outlasts"));
}

TEST_CASE("An incident that makes no sense is refused, with the cause") {
  const auto [incident, cause] = GENERATE(Catch::Generators::table<std::string, std::string>({
      {"gpu5", "expected KEY=VALUE"},
      {"speed=0.5", "give either this or link"},
      {"gpu=1,link=nic0,speed=0.5", "give either this or link"},
      {"gpu=8,speed=0.5", "expected gpu0 to gpu7"},
      {"link=nic9,speed=0.5", "no such link"},
      {"gpu=1", "speed"},
      {"gpu=1,speed=50", "speed"},
      {"gpu=1,speed=0.5,speed=0.6", "given twice"},
      {"gpu=1,speed=0", "would never end"},
      {"gpu=1,speed=0.5,start=1", "start_s"},
      {"gpu=1,speed=0.5,for_s=1,every_s=2", "needs for_s, every_s and times"},
      {"gpu=1,speed=0.5,for_s=2,every_s=1,times=3", "longer than for_s"},
  }));
  const Outcome outcome = hopcast(short_step() + "--cluster dgx-h100 --incident " + incident);
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, contains("--incident") && contains(cause));
}

TEST_CASE("An incident is refused where it could not act") {
  CHECK_THAT(hopcast("traffic --cluster dgx-h100:2 --flows examples/incast.csv --incident gpu=1,speed=0.5").err,
             contains("name a link"));
  CHECK_THAT(hopcast("simulate --cluster dgx-h100:2 --trace examples/workload.txt --incident gpu=1,speed=0.5").err,
             contains("cannot be added to a recording"));
  CHECK_THAT(hopcast(short_step() + "--cluster dgx-h100 --pp 2 --schedule zb2p --incident gpu=1,speed=0.5").err,
             contains("steps overlap"));
}

}  // namespace
}  // namespace hopcast::tools
