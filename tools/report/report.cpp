#include "hopcast/tools/report/report.hpp"

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include <fmt/core.h>
#include <unistd.h>

#include "hopcast/input/files.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/report/page/page.hpp"

namespace hopcast::tools {

bool has_report(std::string_view command) {
  constexpr std::array<std::string_view, 6> kCommands = {"plan",       "simulate",  "tune",
                                                         "collective", "calibrate", "validate"};
  return std::ranges::find(kCommands, command) != kCommands.end();
}

std::string take_report_path(Request& request) {
  if (!request.flags.has("report")) return "";
  const std::filesystem::path path = request.flags.text("report");
  // No input ends so, so a slip of the hand cannot replace one.
  if (path.extension() != ".html" && path.extension() != ".htm")
    request.flags.fail("report", "expected the name of a page, such as report.html");
  if (access((path.parent_path() / ".").c_str(), W_OK) != 0)
    throw input::Error(path, "cannot be written: " + std::generic_category().message(errno));
  request.flags = request.flags.with("report", "null", "--report");
  return path;
}

void write_report(const std::string& path, const std::vector<std::string>& arguments, const Request& request,
                  const Answer& answer) {
  Json extras = Json::object();
  if (request.flags.has("max_latency_us")) extras["max_latency_us"] = request.flags.number("max_latency_us", {0, 1e9});
  std::string line = "$ hopcast";
  for (const std::string& argument : arguments) line += " " + shell_word(argument);
  const Json data = {{"format_version", input::kFormatVersion},
                     {"version", HOPCAST_VERSION},
                     {"command", arguments.at(0)},
                     {"verdict", answer.verdict},
                     {"warnings", request.warnings},
                     {"answer", answer.json},
                     {"extras", extras}};
  input::replace_file(path, page_html(data.dump(-1, ' ', false, Json::error_handler_t::replace), line, answer.text));
}

}  // namespace hopcast::tools
