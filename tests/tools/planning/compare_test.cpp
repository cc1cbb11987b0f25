#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

constexpr const char* kWhatIf = " --cluster dgx-a100:2 --model llama-3.2-1b --seq-len 1k --global-batch 32";

TEST_CASE("Each variant is what simulate says of it, and its causes add up to its difference") {
  const nlohmann::json variants =
      json_of(fmt::format("compare{} --tp 2 --vary nic_gbps=200,10 --vary micro-batch=1,2,3", kWhatIf))["variants"];
  REQUIRE(variants.size() == 6);
  CHECK_THAT(variants[2]["error"], contains("3 does not divide"));
  const nlohmann::json& slow = variants[4];
  CHECK(slow["step_time_s"] ==
        json_of(fmt::format("simulate{} --tp 2 --micro-batch 2 --set cluster.nic_gbps=10", kWhatIf))["step_time_s"]);
  double sum = variants[0]["step_time_s"];
  for (const double seconds : slow["difference_s"]) sum += seconds;
  CHECK(slow["step_time_s"] == testing::near(sum, 1e-6));
  CHECK(slow["cause"].get<std::string>().starts_with("DP traffic +"));
}

TEST_CASE("Without a strategy the baseline's plan is held, and planning afresh is never slower") {
  const std::string command = fmt::format("compare{} --framework megatron-core --vary nic_gbps=200,2", kWhatIf);
  const nlohmann::json held = json_of(command)["variants"];
  const nlohmann::json afresh = json_of(command + " --replan")["variants"];
  CHECK(held[1]["job"] == held[0]["job"]);
  CHECK(afresh[0]["job"] == held[0]["job"]);
  CHECK(afresh[1]["step_time_s"] < held[1]["step_time_s"]);
}

TEST_CASE("The shards of a recording's comparison merge too") {
  const testing::TempFolder folder;
  const std::string command = "compare --trace examples/ddp --cluster dgx-a100:2 --ranks all --vary nic_gbps=200,25";
  std::string parts;
  for (const std::string shard : {"1", "2"})
    parts += " " + folder.write(shard + ".json", hopcast(fmt::format("{} --json --shard {}/2", command, shard)).out);
  CHECK(hopcast("compare --merge" + parts).out == hopcast(command).out);
}

TEST_CASE("The shards of a grid merge into the whole, and a missing or foreign one is noticed") {
  const testing::TempFolder folder;
  const std::string command = fmt::format("compare{} --tp 1 --vary nic_gbps=200,50,10 --vary zero=0,1", kWhatIf);
  std::string parts;
  for (int shard = 0; shard < 4; ++shard) {
    if (shard == 3) CHECK_THAT(hopcast("compare --merge" + parts).err, contains("1 of the 6 variants are missing"));
    parts += " " + folder.write(fmt::format("{}.json", shard),
                                hopcast(fmt::format("{} --shard {}/4 --json", command, shard)).out);
  }
  CHECK(hopcast("compare --merge" + parts).out == hopcast(command).out);
  const std::string other = folder.write("other.json", hopcast(command + " --micro-batch 2 --json").out);
  CHECK_THAT(hopcast("compare --merge" + parts + " " + other).err, contains("another question"));
}

TEST_CASE("A damaged shard is refused by its name") {
  const testing::TempFolder folder;
  const nlohmann::json sound = json_of(fmt::format("compare{} --tp 1 --vary zero=0,1", kWhatIf));
  const auto with = [&](const char* pointer, const nlohmann::json& value) {
    nlohmann::json part = sound;
    part[nlohmann::json::json_pointer(pointer)] = value;
    return part.dump();
  };
  constexpr std::size_t kDeeperThanTheStack = 500'000;
  const std::string nested = std::string(kDeeperThanTheStack, '[') + std::string(kDeeperThanTheStack, ']');
  for (const std::string& text : {sound.dump().substr(0, 100), R"({"format_version": 1, "question": )" + nested + "}",
                                  with("/format_version", 99), with("/grid_size", 1e300),
                                  with("/variants/1/index", 1.5), with("/variants/1/gpus", "many")}) {
    INFO(text.substr(0, 200));
    const auto outcome = hopcast("compare --merge " + folder.write("damaged.json", text));
    CHECK(outcome.status == 2);
    CHECK_THAT(outcome.err, contains("damaged.json"));
  }
}

TEST_CASE("Users' text stays text in a comparison's CSV") {
  const testing::TempFolder folder;
  json_of(fmt::format(R"(compare{} --tp 1 --vary cluster.name==1+1,a"b --csv {}/out.csv)", kWhatIf, folder.path()));
  const std::string csv = input::read_file(folder.path() + "/out.csv", sim::mebibytes(1));
  CHECK_THAT(csv, contains("\n\"'=1+1\",16,") && contains("\n\"a\"\"b\",16,"));
}

TEST_CASE("Capacity counts tokens in powers of ten, and takes the cheaper cluster") {
  const std::string command =
      "capacity --cluster dgx-a100 --cluster dgx-h100 --model llama-3.2-1b --seq-len 2k --global-batch 128 "
      "--tp 1 --pp 1 --tokens 0.1T --days 5 --max-gpus 32 --price 1 --price ";
  const nlohmann::json answer = json_of(command + "1.5");
  CHECK(answer["cluster"] == "dgx-h100");
  CHECK(answer["days"] == testing::near(1e11 / (2048 * 128) * answer["step_time_s"].get<double>() / 86400));
  CHECK(answer["cost"] == testing::near(1.5 * 24 * answer["days"].get<double>() * answer["gpus"].get<double>()));
  CHECK(json_of(command + "9")["cluster"] == "dgx-a100");
  CHECK(hopcast(command + "9 --budget 10").status == 1);
}

}  // namespace
}  // namespace hopcast::tools
