#include <array>
#include <cstdlib>
#include <optional>

#include <dlfcn.h>
#include <fmt/core.h>

#include "tests/tools/running.hpp"
#include "tools/tuner/interface.hpp"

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

struct Picked {
  int cell = -1;
  int channels = 0;
};

// Loads the plugin and calls it as NCCL does. Empty if it refuses its table.
std::optional<Picked> ask_plugin(const std::string& table, std::size_t nodes, std::size_t bytes, int unavailable = -1) {
  void* library = dlopen(HOPCAST_TUNER_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library != nullptr);
  const auto* plugin = static_cast<const tuner::Interface*>(dlsym(library, "ncclTunerPlugin_v5"));
  REQUIRE(plugin != nullptr);
  setenv("NCCL_TUNER_CONFIG_FILE", table.c_str(), 1);
  void* context = nullptr;
  if (plugin->init(&context, 1, 8 * nodes, nodes, nullptr, nullptr, nullptr) != tuner::kSuccess) return std::nullopt;
  std::array<float, 21> costs = {};
  costs.fill(10);
  if (unavailable >= 0) costs.at(unavailable) = -1;
  Picked picked;
  CHECK(plugin->choose(context, 4, bytes, 1, reinterpret_cast<float**>(costs.data()), 7, 3, 0, &picked.channels) ==
        tuner::kSuccess);
  CHECK(plugin->finalize(context) == tuner::kSuccess);
  for (int cell = 0; cell < 21; ++cell) picked.cell = costs.at(cell) == 0 ? cell : picked.cell;
  return picked;
}

TEST_CASE("The tuner plugin makes the choices that tune collective found, and no others") {
  const testing::TempFolder folder;
  const std::string table = folder.path() + "/table.csv";
  const nlohmann::json points =
      json_of("tune collective --cluster dgx-a100:4 --op all_reduce --sizes 4K:256M --output " + table)["points"];
  const auto cell_of = [](const nlohmann::json& choice) {
    const nlohmann::json ids = {{"tree", 0}, {"ring", 1}, {"ll", 0}, {"ll128", 1}, {"simple", 2}};
    return 3 * ids.at(choice["algorithm"].get<std::string>()).get<int>() +
           ids.at(choice["protocol"].get<std::string>()).get<int>();
  };
  int overruled = 0;
  for (const nlohmann::json& point : points) {
    const nlohmann::json& best = point["best"];
    const Picked picked = ask_plugin(table, 4, point["bytes"]).value_or(Picked{-2});
    CHECK(picked.cell == (point["overruled"] ? cell_of(best) : -1));
    CHECK(picked.channels == (point["overruled"] ? best["channels"].get<int>() : 0));
    if (!point["overruled"]) continue;
    ++overruled;
    CHECK(ask_plugin(table, 4, point["bytes"], cell_of(best)).value_or(Picked{-2}).cell == -1);
    CHECK(ask_plugin(table, 2, point["bytes"]).value_or(Picked{-2}).cell == -1);
    CHECK(best["time_us"] ==
          json_of(fmt::format("collective --cluster dgx-a100:4 --sizes {} --algorithm {} --protocol {} --channels {}",
                              point["bytes"].dump(), best["algorithm"].get<std::string>(),
                              best["protocol"].get<std::string>(), best["channels"].dump()))["points"][0]["time_us"]);
  }
  CHECK(overruled > 0);
  CHECK(ask_plugin(folder.write("edited.csv", "\xEF\xBB\xBF# mine\r\n\r\nallreduce, 0, 99, ring, ll128, 0, -1, -1\r\n"),
                   4, 99)
            .value_or(Picked())
            .cell == 4);
  CHECK(!ask_plugin(folder.write("typo.csv", "allreduce,0,99,rnig,ll,0,-1,-1\n"), 4, 8));
  CHECK(!ask_plugin(folder.path() + "/absent.csv", 4, 8));
}

}  // namespace
}  // namespace hopcast::tools
