// Runs a command as a shell would, within the test's own process.
#pragma once

#include <iomanip>
#include <sstream>

#include <nlohmann/json.hpp>

#include "hopcast/tools/cli/command_line.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::tools {

using testing::contains;

struct Outcome {
  int status = 0;
  std::string out;
  std::string err;
};

inline Outcome hopcast(const std::string& line, const std::function<bool()>& interrupted = {}) {
  std::istringstream words(line);
  std::vector<std::string> arguments;
  for (std::string word; words >> std::quoted(word, '\'');) {
    if (word != "\\") arguments.push_back(word);
  }
  std::ostringstream out;
  std::ostringstream err;
  const int status = run_command_line(arguments, {out, err, false, interrupted});
  return {status, out.str(), err.str()};
}

inline nlohmann::json json_of(const std::string& line) {
  const Outcome outcome = hopcast(line + " --json");
  INFO(outcome.err);
  REQUIRE(outcome.status == 0);
  return nlohmann::json::parse(outcome.out);
}

}  // namespace hopcast::tools
