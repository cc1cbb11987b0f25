// No output replaces an input, and a command that fails changes no file.
#include <filesystem>
#include <map>
#include <set>

#include <fmt/core.h>
#include <unistd.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTinyCluster = R"({"gpu": "h100-sxm", "gpus_per_node": 2})";
constexpr const char* kTinyModel =
    R"({"layers": 2, "hidden": 256, "heads": 4, "vocab": 1000, "experts": 4, "top_k": 2, "expert_ffn_hidden": 256})";
constexpr const char* kTinyLoad = R"({"logical_count": [4, 3, 2, 1]})";

std::string text_in(const std::string& path) { return input::read_file(path, sim::mebibytes(16)); }

void check_refused(const std::string& line, const std::string& input) {
  INFO(line);
  const std::string before = text_in(input);
  const Outcome outcome = hopcast(line);
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.err, contains("would overwrite the input"));
  CHECK(text_in(input) == before);
}

TEST_CASE("Every flag that writes a file refuses to replace the cluster file") {
  const testing::TempFolder folder;
  const std::string cluster = folder.write("cluster.html", kTinyCluster);
  const nlohmann::json commands = nlohmann::json::parse(hopcast("--describe").out)["commands"];
  // Any other flag that names a file is taken to write it, so a new one must refuse or be listed here.
  const std::set<std::string> read = {"job",          "profile", "flows", "expert_load", "measured", "baseline",
                                      "measurements", "probe",   "files", "deployment",  "load",     "offers"};
  const std::string served = "--model gpt2 --load examples/serving/chat.json";
  const std::map<std::string, std::string> needs = {{"tune", "collective"},
                                                    {"capacity", served},
                                                    {"serving", served},
                                                    {"compare", "--vary nodes=1,2"},
                                                    {"calibrate", "examples/all_reduce.log"},
                                                    {"validate", "--model gpt2"}};
  int writers = 0;
  for (const auto& [command, entry] : commands.items()) {
    for (const auto& [flag, about] : entry["flags"].items()) {
      if (about["value"] != "FILE" || read.contains(flag)) continue;
      const std::string more = needs.contains(command) ? needs.at(command) : "";
      // A command without a cluster is given the file as its argument.
      const char* as_input = entry["flags"].contains("cluster") ? "--cluster" : "";
      check_refused(fmt::format("{} {} {} {} --{} {}", command, more, as_input, cluster, flag, cluster), cluster);
      ++writers;
    }
  }
  CHECK(writers >= 16);
}

TEST_CASE("An input is safe by any spelling of its path, and wherever it is named") {
  const testing::TempFolder folder;
  const fs::path root = folder.path();
  fs::create_directory(root / "model");
  const std::string cluster = folder.write("cluster.json", kTinyCluster);
  const std::string config = folder.write("model/config.json", kTinyModel);
  const std::string load = folder.write("load.json", kTinyLoad);
  const std::string profile = folder.write("profile.json", R"({"constants": {}})");
  const std::string job = folder.write(
      "job.json", fmt::format(R"({{"model": "model", "seq_len": 64, "global_batch": 2, "expert_load": "{}"}})", load));
  const std::string plan = fmt::format("plan --cluster {}:1 --job {} --profile {} --output ", cluster, job, profile);
  for (const std::string& input : {cluster, config, load, profile, job}) check_refused(plan + input, input);

  fs::create_symlink(cluster, root / "soft");
  fs::create_hard_link(cluster, root / "hard");
  fs::create_directory_symlink(root, root / "here");
  for (const fs::path& spelling : {root / "soft", root / "hard", root / "here/cluster.json",
                                   root / "model/.././cluster.json", fs::relative(cluster)})
    check_refused(plan + spelling.string(), cluster);

  const std::string other = folder.write("other.json", kTinyCluster);
  check_refused(fmt::format("compare --job {} --tp 1 --vary cluster={},{} --cluster {} --csv {}", job, cluster, other,
                            cluster, other),
                other);
  CHECK(hopcast(plan + (root / "plan.json").string()).status == 0);
  CHECK(nlohmann::json::parse(text_in(root / "plan.json"))["seq_len"] == 64);
}

TEST_CASE("A recording's files are safe from its replay's exports") {
  const testing::TempFolder folder;
  fs::copy("examples/ddp", folder.path());
  const std::string replay = "simulate --cluster dgx-h100 --trace ";
  const std::string first = folder.path() + "/rank0.json";
  check_refused(fmt::format("{}{} --timeline {}", replay, folder.path(), first), first);
  // A report in the folder is no trace, so it may be written again.
  for (int run = 0; run < 2; ++run)
    CHECK(hopcast(fmt::format("{0}{1} --report {1}/report.html", replay, folder.path())).status == 0);

  const std::string prefix = folder.path() + "/chakra/job";
  REQUIRE(hopcast(fmt::format("{}{} --chakra {}", replay, folder.path(), prefix)).status == 0);
  check_refused(fmt::format("{0}{1} --chakra {1}", replay, prefix), prefix + ".1.et");
}

TEST_CASE("Outputs are written together or not at all") {
  const testing::TempFolder folder;
  const std::string timeline = folder.write("t.0.et", "old");
  const std::string line =
      "simulate --cluster rtx-4090-x4 --model gpt2 --seq-len 64 --global-batch 4 --timeline " + timeline;
  CHECK_THAT(hopcast(line + " --chakra " + folder.path() + "/t").err, contains("two outputs"));
  CHECK_THAT(hopcast(line + " --chakra " + timeline + "/t").err, contains("cannot be written"));
  CHECK_THAT(hopcast(line + " --pp 2 --emit deepspeed").err, contains("cannot express"));
  CHECK_THAT(hopcast(fmt::format("topology --cluster dgx-1 --output {0} --graphviz {0}", timeline)).err,
             contains("writes that file too"));
  CHECK(text_in(timeline) == "old");
  CHECK(std::distance(fs::directory_iterator(folder.path()), {}) == 1);
}

// What a shell's <(...) gives.
class PipedText {
 public:
  explicit PipedText(const std::string& text) {
    REQUIRE(pipe(ends_.data()) == 0);
    REQUIRE(write(ends_[1], text.data(), text.size()) == std::ssize(text));
    close(ends_[1]);
  }
  PipedText(const PipedText&) = delete;
  ~PipedText() { close(ends_[0]); }

  std::string path() const { return fmt::format("/dev/fd/{}", ends_[0]); }

 private:
  std::array<int, 2> ends_ = {};
};

TEST_CASE("Commands that open their inputs many times read pipes as they do files", "[threads]") {
  const testing::TempFolder folder;
  const std::string job_text = R"({"seq_len": 64, "global_batch": 8, "ep": 2})";
  const std::vector<std::pair<std::string, std::string>> questions = {
      {"compare --vary zero=0,1,2", "/variants/2/step_time_s"}, {"capacity --tokens 1B --max-gpus 4", "/days"}};
  for (const auto& [command, figure] : questions) {
    const auto answer = [&command = command, &figure = figure](const auto&... paths) {
      return json_of(fmt::format("{} --cluster {} --model {} --expert-load {} --job {}", command, paths...))
          .at(nlohmann::json::json_pointer(figure));
    };
    const nlohmann::json from_files = answer(folder.write("c.json", kTinyCluster), folder.write("m.json", kTinyModel),
                                             folder.write("l.json", kTinyLoad), folder.write("j.json", job_text));
    CHECK(from_files > 0);
    CHECK(answer(PipedText(kTinyCluster).path(), PipedText(kTinyModel).path(), PipedText(kTinyLoad).path(),
                 PipedText(job_text).path()) == from_files);
  }
}

}  // namespace
}  // namespace hopcast::tools
