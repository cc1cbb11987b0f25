#include "hopcast/tools/render/page/page.hpp"

#include <fmt/core.h>

// Chart.js is longer than the standard promises that a literal may be.
#pragma GCC diagnostic ignored "-Woverlength-strings"

namespace hopcast::tools {
namespace {

constexpr const char* kTemplate =
#include "page.html.inc"
    ;
constexpr const char* kStyle =
#include "style.css.inc"
    ;
constexpr const char* kLibrary =
#include "chart.min.js.inc"
    ;
// The first has what the others use, and the last runs them.
constexpr const char* kScripts =
#include "parts.js.inc"
    "\n"
#include "capacity.js.inc"
#include "checks.js.inc"
#include "collective.js.inc"
#include "compare.js.inc"
#include "doctor.js.inc"
#include "machine.js.inc"
#include "offers.js.inc"
#include "recordings.js.inc"
#include "serving.js.inc"
#include "steps.js.inc"
#include "timeline.js.inc"
#include "tuning.js.inc"
    "\n"
#include "main.js.inc"
    ;

std::string as_html_text(std::string_view text) {
  std::string escaped;
  for (const char letter : text) escaped += letter == '<' ? "&lt;" : letter == '&' ? "&amp;" : std::string(1, letter);
  return escaped;
}

// JSON has '<' only within strings, where its escape means the same and cannot end the script element.
std::string as_script_text(std::string_view json) {
  std::string escaped;
  for (const char letter : json) escaped += letter == '<' ? "\\u003c" : std::string(1, letter);
  return escaped;
}

}  // namespace

std::string page_html(std::string_view json, std::string_view command_line, std::string_view printed) {
  return fmt::format(fmt::runtime(kTemplate), fmt::arg("style", kStyle), fmt::arg("library", kLibrary),
                     fmt::arg("scripts", kScripts), fmt::arg("data", as_script_text(json)),
                     fmt::arg("command_line", as_html_text(command_line)), fmt::arg("printed", as_html_text(printed)));
}

}  // namespace hopcast::tools
