#include <fmt/core.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("A tuned copy takes what transfer says, and no longer than the plain one") {
  const std::string copy =
      " --cluster rtx-4090-x4 --from gpu0 --to gpu1 --size 16MiB --store-and-forward --engine copy";
  const nlohmann::json best = json_of("tune transfer" + copy)["best"];
  CHECK(best["time_us"] == json_of(fmt::format("transfer{} --chunk {} --streams {}", copy, best["chunk_bytes"].dump(),
                                               best["streams"].dump()))["time_us"]);
  // Chunks let the way up overlap the way down.
  CHECK(best["time_us"] < 0.8 * json_of("transfer" + copy)["time_us"].get<double>());
  CHECK_THAT(hopcast("tune transfer --tp 2" + copy).err, contains("a flag of `tune gradients`"));
}

TEST_CASE("Tuned gradients beat one huge bucket, and the command printed gives the same step") {
  const std::string job =
      " --cluster dgx-a100:2 --model llama-3.2-1b --seq-len 4k --global-batch 16 --set cluster.nics_per_node=1";
  const nlohmann::json answer = json_of("tune gradients" + job);
  CHECK(answer["best"]["step_time_s"] < json_of("simulate" + job + " --bucket-bytes 8GiB")["step_time_s"]);
  const std::string text = hopcast("tune gradients" + job).out;
  CHECK(json_of(text.substr(text.find("hopcast simulate") + 8))["step_time_s"] == answer["best"]["step_time_s"]);
}

}  // namespace
}  // namespace hopcast::tools
