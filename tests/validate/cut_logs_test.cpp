#include <algorithm>

#include "hopcast/input/files.hpp"
#include "hopcast/validate/logs/recording.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::validate {
namespace {

using testing::contains;

constexpr const char* kSeedLogs = "tests/fuzz/seeds/";

std::string whole_log(const std::string& path) { return input::read_file(path, sim::mebibytes(1)); }

struct LogReading {
  std::vector<std::pair<std::string, sim::Duration>> times;  // with their series; none if the log is refused
  std::string warnings;
};

LogReading reading_of(const std::string& text) {
  LogReading reading;
  std::vector<std::string> warnings;
  try {
    for (const Recording& recording : recordings_in(text, "run.log", {}, warnings)) {
      for (const Measurement& each : recording.measurements) reading.times.emplace_back(each.series, each.time);
    }
  } catch (const input::Error&) {
    return {};
  }
  reading.warnings = joined(warnings);
  return reading;
}

bool begins_with(const LogReading& whole, const LogReading& part) {
  return part.times.size() <= whole.times.size() &&
         std::equal(part.times.begin(), part.times.end(), whole.times.begin());
}

TEST_CASE("An nccl-tests log cut at any byte gives only true times, and says that it stops early") {
  const std::string log = whole_log(
      GENERATE(as<std::string>(), "examples/all_reduce.log", kSeedLogs + std::string("nccl-tests/older.log")));
  const LogReading whole = reading_of(log);
  REQUIRE(whole.times.size() > 1);
  CHECK(whole.warnings.empty());
  for (std::size_t size = 0; size < log.size(); ++size) {
    const LogReading part = reading_of(log.substr(0, size));
    INFO(log.substr(0, size));
    REQUIRE(begins_with(whole, part));
    REQUIRE_THAT(part.warnings, !contains("wrong results"));
    if (!part.times.empty() && part.times.size() < whole.times.size())
      REQUIRE_THAT(part.warnings, contains("run.log: it stops early, after the row of"));
  }
}

TEST_CASE("An nccl-tests log stops early only if it falls short of what it promises") {
  const std::string log = whole_log("examples/all_reduce.log");
  const std::string halved = log.substr(0, log.rfind("  1073741824"));
  CHECK_THAT(reading_of(halved).warnings, contains("512 MiB, though its header promises sizes up to 1 GiB"));
  const std::size_t within_last_rate = log.rfind('.');
  const std::size_t before_last_time = log.rfind("-1 ") + 3;
  CHECK_THAT(reading_of(log.substr(0, within_last_rate)).warnings, contains("after the row of 512 MiB"));
  CHECK_THAT(reading_of(log + log.substr(0, log.find("#  Rank"))).warnings, contains("before the first measurement"));
  CHECK_THAT(reading_of(log.substr(log.find("#  Rank"), before_last_time - log.find("#  Rank"))).warnings,
             contains("in the middle of its last row, having reached 512 MiB"));

  CHECK(reading_of(log.substr(0, log.size() - 1)).warnings.empty());
  std::string reduced = halved;
  reduced.insert(reduced.find("#       size"), "# Reducing maxBytes to 1000000000 due to memory limitation\n");
  CHECK(reading_of(reduced).warnings.empty());
}

TEST_CASE("A log of matrices cut at any byte gives only true times, and says if a matrix lacks rows") {
  const auto [name, title] = GENERATE(
      table<std::string, std::string>({{"copy-logs/p2p.txt", "P2P="}, {"copy-logs/nvbandwidth.txt", "Running d"}}));
  const std::string log = whole_log(kSeedLogs + name);
  const LogReading whole = reading_of(log);
  REQUIRE(whole.times.size() > 1);
  CHECK(whole.warnings.empty());
  for (std::size_t size = 0; size < log.size(); ++size) {
    const std::string text = log.substr(0, size);
    const LogReading part = reading_of(text);
    INFO(text);
    REQUIRE(begins_with(whole, part));
    const std::size_t begun = text.rfind(title);
    if (part.times.empty() || begun == std::string::npos) continue;
    // Between two matrices, a cut looks like a paste of only some of them.
    const std::size_t last_row = log.find(name.ends_with("p2p.txt") ? "\n     1 " : "\n 1 ", begun);
    const bool lacks_rows = size < log.find('\n', last_row + 1);
    REQUIRE((part.warnings.find("it stops early, at row") != std::string::npos) == lacks_rows);
  }
}

TEST_CASE("A row of bandwidthTest that is cut is left out, with a warning") {
  const std::string log = whole_log(kSeedLogs + std::string("copy-logs/bandwidth_test.txt"));
  const LogReading part = reading_of(log.substr(0, log.rfind("000 bytes")));
  CHECK(part.times.size() == 1);
  CHECK_THAT(part.warnings, contains("it stops early, in the middle of its last row"));
  CHECK(reading_of(log).warnings.empty());
}

TEST_CASE("The doctor says up to which size its verdict on a cut log holds") {
  const testing::TempFolder folder;
  const std::string log = whole_log("examples/all_reduce.log");
  const std::string line = "doctor --cluster dgx-h100 " + folder.write("cut.log", log.substr(0, log.size() * 9 / 16));
  const tools::Outcome cut = tools::hopcast(line);
  CHECK_THAT(cut.out, contains("Verdict  healthy only up to 16 KiB, where a log stops early"));
  CHECK_THAT(cut.err, contains("cut.log: it stops early, after the row of 16 KiB"));
  CHECK(tools::json_of(line)["unchecked"].back() == "sizes over 16 KiB (a log stops early)");
  CHECK_THAT(tools::hopcast("doctor --cluster dgx-h100 examples/all_reduce.log").out, contains("UNHEALTHY"));
}

}  // namespace
}  // namespace hopcast::validate
