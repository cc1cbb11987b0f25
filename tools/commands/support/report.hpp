// `--report FILE.html`: a command's answer as one page that needs nothing else.
#pragma once

#include <string>
#include <string_view>

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

inline constexpr Flag kReportFlag = output_flag("report", "Also write the answer as one HTML page, with charts");

bool has_report(std::string_view command);

// Takes the flag out of the request; empty if it is not there. Throws input::Error for a file that could not be
// written, so that no search is run in vain.
std::string take_report_path(Request& request);

// `arguments` are those of the whole command line, from the command's name on.
void write_report(const std::string& path, const std::vector<std::string>& arguments, const Request& request,
                  const Answer& answer);

}  // namespace hopcast::tools
