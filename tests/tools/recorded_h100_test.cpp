// Holds the models to what the probe measured on a real H100.
#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

constexpr const char* kH100Measurements = "validate/recorded/h100-sxm/measurements.json";

nlohmann::json measured_on_h100() {
  return nlohmann::json::parse(input::read_file(kH100Measurements, sim::mebibytes(1)));
}

// The fit takes no exchanges, and no copies on several streams.
std::string calibrated_on_h100(const testing::TempFolder& folder) {
  const std::string profile = folder.path() + "/profile.json";
  json_of(fmt::format("calibrate {} --output {}", kH100Measurements, profile));
  return " --profile " + profile;
}

TEST_CASE("Copies between an H100 and its host are predicted on any number of streams", "[large]") {
  const testing::TempFolder folder;
  const std::string profile = calibrated_on_h100(folder);
  int count = 0;
  const nlohmann::json measured = measured_on_h100();
  for (const nlohmann::json& copy : measured["copies"]) {
    if (copy.contains("queued") || copy.contains("pageable") || copy.contains("duplex") || copy.contains("engine"))
      continue;
    const double size = copy["size"];
    if (copy.value("chunk", size) < size && copy["chunk"] < 64 << 10) continue;
    std::string command = fmt::format("transfer --cluster dgx-h100 --from {} --to {} --size {}",
                                      copy["from"].get<std::string>(), copy["to"].get<std::string>(), size);
    if (copy.contains("chunk"))
      command += fmt::format(" --chunk {} --streams {}", copy["chunk"].dump(), copy["streams"].dump());
    CAPTURE(command);
    CHECK(json_of(command + profile)["time_us"] == testing::near(copy["time_us"].get<double>(), 0.1));
    ++count;
  }
  CHECK(count == 53);
}

TEST_CASE("Exchanges that one H100 bounced through its host are predicted, and so is their best threshold", "[large]") {
  const testing::TempFolder folder;
  const std::string profile = calibrated_on_h100(folder);
  const std::string model = folder.write("model.json", R"({"layers": 1, "hidden": 4096, "heads": 32, "vocab": 1024,
      "experts": 8, "top_k": 2, "expert_ffn_hidden": 1024})");
  // With a socket each, the four GPUs share nothing, like the one that stood in for them.
  const std::string cluster = folder.write("node.json", R"({"gpu": "h100-sxm", "gpus_per_node": 4, "cpu_sockets": 4})");
  std::map<double, int> by_measured;
  std::map<double, int> by_predicted;
  const nlohmann::json measured = measured_on_h100();
  for (const nlohmann::json& exchange : measured["exchanges"]) {
    const int threshold = exchange["threshold"];
    if (exchange["path"] != "host-bounce") continue;
    const nlohmann::json layer =
        json_of(fmt::format("moe --cluster {} --model {} --tokens 2048 --backend aggregated --path host-bounce "
                            "--concurrency 4 --aggregate-bytes {}{}",
                            cluster, model, threshold, profile));
    const double predicted = layer["dispatch_us"].get<double>() + layer["combine_us"].get<double>();
    by_measured[exchange["time_us"]] = threshold;
    by_predicted[predicted] = threshold;
    CAPTURE(threshold, predicted);
    if (threshold >= 512 << 10) CHECK(predicted == testing::near(exchange["time_us"].get<double>(), 0.1));
  }
  REQUIRE(by_measured.size() == 5);
  CHECK(by_predicted.begin()->second == by_measured.begin()->second);
}

}  // namespace
}  // namespace hopcast::tools
