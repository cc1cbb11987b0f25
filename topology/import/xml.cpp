#include <fmt/format.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {

void XmlPaste::fail(std::ptrdiff_t offset, const std::string& cause) const {
  std::size_t line = first_line;
  while (line + 1 < paste.lines.size() && (offset -= std::ssize(paste.lines[line]) + 1) >= 0) ++line;
  paste.fail(line, cause);
}

double XmlPaste::number(pugi::xml_node element, const char* name, input::Range range, double fallback) const {
  const std::string_view text = element.attribute(name).value();
  if (text.empty()) return fallback;
  const std::optional<double> value = input::parse_number(text);
  if (!value || *value < range.low || *value > range.high) {
    fail(element, fmt::format("{} must be a number from {} to {}, not '{}'", name, range.low, range.high,
                              input::printable(text)));
  }
  return *value;
}

void XmlPaste::check_depth(pugi::xml_node element, int depth) const {
  constexpr int kDeepest = 64;
  if (depth > kDeepest) fail(element, fmt::format("nested more than {} levels deep", kDeepest));
}

void read_xml(Survey& survey, const Paste& paste) {
  const std::vector<std::string>& lines = paste.lines;
  const auto first = std::ranges::find_if(lines, [](const std::string& line) { return line.starts_with('<'); });
  if (std::none_of(first, lines.end(), [](const std::string& line) {
        return line.find("<system") != std::string::npos || line.find("<topology") != std::string::npos;
      })) {
    return;
  }
  // A prompt may follow it.
  std::string text = fmt::format("{}", fmt::join(first, lines.end(), "\n"));
  for (const std::string_view end : {"</system>", "</topology>"}) {
    if (const std::size_t at = text.rfind(end); at != std::string::npos) text.resize(at + end.size());
  }
  const XmlPaste xml = {paste, static_cast<std::size_t>(first - lines.begin())};
  pugi::xml_document document;
  const pugi::xml_parse_result result =
      document.load_buffer(text.data(), text.size(), pugi::parse_default, pugi::encoding_utf8);
  if (!result) xml.fail(result.offset, fmt::format("the XML is damaged or cut short ({})", result.description()));
  for (const pugi::xml_node system : document.children("system")) read_nccl_xml(survey, xml, system);
  for (const pugi::xml_node root : document.children("topology")) read_hwloc_xml(survey, xml, root);
}

}  // namespace hopcast::topology
