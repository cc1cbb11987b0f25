// The table of `tune collective`, and the plugin that applies it.
#include <cstdlib>
#include <optional>

#include <dlfcn.h>
#include <fmt/core.h>

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

struct PluginQuestion {
  int version = 5;
  std::size_t nodes = 4;
  std::size_t ranks = 32;
  int operation = 4;  // all-reduce
  std::size_t bytes = 8;
  int unavailable = -1;  // a cell that NCCL has marked
};

struct Picked {
  int cell = -1;
  int channels = 0;
};

// Loads the plugin and calls it as NCCL does. The signatures are written out from NCCL's headers, and not taken from
// the plugin's own. Empty if it refuses its table.
std::optional<Picked> ask_plugin(const std::string& table, const PluginQuestion& asked) {
  using OlderInit = int (*)(std::size_t ranks, std::size_t nodes, void* log, void** context);
  using Init = int (*)(void** context, std::uint64_t id, std::size_t ranks, std::size_t nodes, void* log, void*, void*);
  using OlderChoose = int (*)(void* context, int, std::size_t bytes, int, float* costs, int, int, int* channels);
  using Choose = int (*)(void* context, int, std::size_t bytes, int, float* costs, int, int, int, int* channels);
  using Finalize = int (*)(void* context);
  void* library = dlopen(HOPCAST_TUNER_PLUGIN, RTLD_NOW | RTLD_LOCAL);
  REQUIRE(library != nullptr);
  void** members = static_cast<void**>(dlsym(library, fmt::format("ncclTunerPlugin_v{}", asked.version).c_str()));
  REQUIRE(members != nullptr);
  if (asked.version == 6) CHECK(members[4] == nullptr);
  const auto finalize = reinterpret_cast<Finalize>(members[3]);

  setenv("NCCL_TUNER_CONFIG_FILE", table.c_str(), 1);
  // NCCL need not have cleared it.
  void* context = library;
  const int status =
      asked.version < 5
          ? reinterpret_cast<OlderInit>(members[1])(asked.ranks, asked.nodes, nullptr, &context)
          : reinterpret_cast<Init>(members[1])(&context, 1, asked.ranks, asked.nodes, nullptr, nullptr, nullptr);
  unsetenv("NCCL_TUNER_CONFIG_FILE");
  if (status != 0) {
    CHECK(finalize(context) == 0);
    return std::nullopt;
  }
  // NCCL 2.22 has no PAT.
  const int algorithms = asked.version == 3 ? 6 : 7;
  std::vector<float> costs(3UL * algorithms, 10);
  if (asked.unavailable >= 0) costs.at(asked.unavailable) = -1;
  Picked picked;
  const int choice = asked.version == 3
                         ? reinterpret_cast<OlderChoose>(members[2])(context, asked.operation, asked.bytes, 1,
                                                                     costs.data(), algorithms, 3, &picked.channels)
                         : reinterpret_cast<Choose>(members[2])(context, asked.operation, asked.bytes, 1, costs.data(),
                                                                algorithms, 3, 0, &picked.channels);
  CHECK(choice == 0);
  CHECK(finalize(context) == 0);
  for (int cell = 0; cell < std::ssize(costs); ++cell) picked.cell = costs[cell] == 0 ? cell : picked.cell;
  return picked;
}

std::vector<nlohmann::json> overruled_points(const std::string& flags) {
  std::vector<nlohmann::json> points = json_of("tune collective " + flags)["points"];
  std::erase_if(points, [](const nlohmann::json& point) { return !point["overruled"]; });
  return points;
}

TEST_CASE("The tuner plugin makes the choices that tune collective found, and no others") {
  const int version = GENERATE(3, 4, 5, 6);
  CAPTURE(version);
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
    const Picked picked = ask_plugin(table, {.version = version, .bytes = point["bytes"]}).value_or(Picked{-2});
    CHECK(picked.cell == (point["overruled"] ? cell_of(best) : -1));
    CHECK(picked.channels == (point["overruled"] ? best["channels"].get<int>() : 0));
    if (!point["overruled"]) continue;
    ++overruled;
    CHECK(ask_plugin(table, {.version = version, .bytes = point["bytes"], .unavailable = cell_of(best)})
              .value_or(Picked{-2})
              .cell == -1);
    CHECK(ask_plugin(table, {.version = version, .nodes = 2, .ranks = 16, .bytes = point["bytes"]})
              .value_or(Picked{-2})
              .cell == -1);
    CHECK(best["time_us"] ==
          json_of(fmt::format("collective --cluster dgx-a100:4 --sizes {} --algorithm {} --protocol {} --channels {}",
                              point["bytes"].dump(), best["algorithm"].get<std::string>(),
                              best["protocol"].get<std::string>(), best["channels"].dump()))["points"][0]["time_us"]);
  }
  CHECK(overruled > 0);
  CHECK(ask_plugin(folder.write("edited.csv", "\xEF\xBB\xBF# mine\r\n\r\nallreduce, 0, 99, ring, ll128, 0, -1, -1\r\n"),
                   {.version = version, .bytes = 99})
            .value_or(Picked())
            .cell == 4);
  CHECK(!ask_plugin(folder.write("typo.csv", "allreduce,0,99,rnig,ll,0,-1,-1\n"), {.version = version}));
  CHECK(!ask_plugin(folder.path() + "/absent.csv", {.version = version}));
}

TEST_CASE("The table is applied on NVL72, which NCCL counts as one node") {
  const testing::TempFolder folder;
  const std::string table = folder.path() + "/table.csv";
  const std::vector<nlohmann::json> points = overruled_points("--cluster gb200-nvl72 --output " + table);
  REQUIRE(!points.empty());
  const std::map<std::string, int> operations = {{"all_gather", 2}, {"reduce_scatter", 3}, {"all_reduce", 4}};
  for (const nlohmann::json& point : points) {
    const PluginQuestion asked = {
        .nodes = 1, .ranks = 72, .operation = operations.at(point["op"]), .bytes = point["bytes"]};
    CHECK(ask_plugin(table, asked).value_or(Picked()).channels == point["best"]["channels"]);
    // NCCL_MAX_NVLS_ARITY is 32.
    CHECK((point["op"] == "all_reduce" || point["best"]["algorithm"] != "nvls"));
  }
}

TEST_CASE("No row asks for more channels than NCCL's scheduler would use") {
  const std::string cluster = GENERATE(as<std::string>(), "dgx-h100:1", "dgx-a100:4");
  // The least traffic of a channel, and what a byte of LL counts for, from each version's src/enqueue.cc.
  const auto [version, least, ll_weight] =
      GENERATE(table<std::string, double, double>({{"2.25.1", 16384, 1}, {"2.28.9", 16384, 4}, {"2.29.2", 32768, 4}}));
  const std::vector<nlohmann::json> points =
      overruled_points(fmt::format("--cluster {} --sizes 1K:16M --set cluster.nccl_version={}", cluster, version));
  REQUIRE(!points.empty());
  for (const nlohmann::json& point : points) {
    INFO(version << " " << point.dump());
    const double traffic = point["bytes"].get<double>() * (point["op"] == "all_reduce" ? 2 : 1) *
                           (point["best"]["protocol"] == "ll" ? ll_weight : 1);
    CHECK(point["best"]["channels"] <= std::ceil(traffic / least));
  }
}

TEST_CASE("No row asks for what NCCL's version or settings rule out") {
  const auto table_for = [](const std::string& flags) {
    return json_of("tune collective --sizes 64K:1G --cluster " + flags)["table"].get<std::string>();
  };
  const std::string with_sharp = "dgx-a100:64 --op all_reduce --set cluster.sharp=true";
  CHECK_THAT(table_for(with_sharp + " --set cluster.nccl_env.NCCL_COLLNET_ENABLE=1"), contains(",collnet_chain,"));
  CHECK_THAT(table_for(with_sharp), !contains("collnet"));
  // NVLS and PAT would be the fastest in these.
  CHECK_THAT(table_for("dgx-h100:1 --set cluster.nccl_env.NCCL_NVLS_ENABLE=0"), !contains("nvls"));
  const std::string one_a_node =
      "dgx-h100:16 --set cluster.gpus_per_node=1 --op all_gather --set cluster.nccl_version=";
  CHECK_THAT(table_for(one_a_node + "2.22.3"), !contains("pat"));
  // LL128 is unsafe over PCIe.
  const Outcome unsafe = hopcast("tune collective --cluster l40s-x8 --protocol ll128");
  CHECK_THAT(unsafe.out, contains("NCCL's own choice"));
  CHECK_THAT(unsafe.err, contains("NCCL would not let a tuner run all_reduce by ring with ll128"));
}

TEST_CASE("Where the plugin cannot serve, or would displace another, the answer says so") {
  const testing::TempFolder folder;
  const std::string tune =
      "tune collective --cluster dgx-a100:4 --sizes 4K:256M --output " + folder.path() + "/table.csv";
  const Outcome too_old = hopcast(tune + " --set cluster.nccl_version=2.21.5");
  CHECK_THAT(too_old.err, contains("before 2.22"));
  CHECK_THAT(too_old.out, !contains("NCCL_TUNER_PLUGIN"));
  const Outcome oldest = hopcast(tune + " --set cluster.nccl_version=2.22.3");
  CHECK(oldest.err.empty());
  CHECK_THAT(oldest.out, contains("NCCL_TUNER_PLUGIN"));
  CHECK_THAT(hopcast(tune + " --set cluster.network=efa").err, contains("AWS's network plugin"));
}

}  // namespace
}  // namespace hopcast::tools
