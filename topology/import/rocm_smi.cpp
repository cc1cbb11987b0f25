// What `rocm-smi --showtopo` prints, and the names that `--showproductname` adds.
#include <regex>

#include <boost/algorithm/string/case_conv.hpp>
#include <fmt/core.h>

#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

constexpr std::string_view kLinkTypeTitle = "Link Type between two GPUs";

// The next line that is not blank, which `at` is moved to.
std::vector<std::string> next_words(const Paste& paste, std::size_t& at, const std::string& wanted) {
  while (++at < paste.lines.size()) {
    if (!paste.lines[at].empty()) return split_words(paste.lines[at]);
  }
  paste.fail(at - 1, "the matrix is cut short before " + wanted);
}

void read_link_types(NodeSurvey& node, const Paste& paste, std::size_t at) {
  const std::vector<std::string> labels = next_words(paste, at, "its header");
  const auto count = static_cast<int>(labels.size());
  Nvlinks& links = node.nvlinks.emplace();
  for (int gpu = 0; gpu < count; ++gpu) {
    if (labels[gpu] != fmt::format("GPU{}", gpu))
      paste.fail(at, fmt::format("expected GPU{}, not '{}'", gpu, input::printable(labels[gpu])));
    node.add({DeviceKind::gpu});
  }
  for (int from = 0; from < count; ++from) {
    const std::vector<std::string> row = next_words(paste, at, "the row of " + labels[from]);
    if (row.empty() || row[0] != labels[from] || std::ssize(row) != count + 1)
      paste.fail(at, fmt::format("expected the row of {}, with {} cells; it is missing, cut short or wrapped",
                                 labels[from], count));
    for (int to = 0; to < count; ++to) {
      const std::string& cell = row[to + 1];
      if (to == from ? cell != "0" : cell != "XGMI" && cell != "PCIE")
        paste.fail(at,
                   fmt::format("'{}' is not a link from {} to {}", input::printable(cell), labels[from], labels[to]));
      if (to > from && cell == "XGMI") links.pairs[{from, to}] = 1;
      if (to < from && links.pairs.contains({to, from}) != (cell == "XGMI"))
        paste.fail(at, fmt::format("{} to {} is {}, but the way back is not", labels[from], labels[to], cell));
    }
  }
}

// Such as "GPU[3] : (Topology) Numa Node: 1".
void read_properties(NodeSurvey& node, const Paste& paste) {
  static const std::regex property(R"(GPU[\[ ](\d{1,3})\]?\s*:.*?(Numa Node|Card series|Card model):\s*(.*))",
                                   std::regex::icase);
  for (std::size_t at = 0; at < paste.lines.size(); ++at) {
    std::smatch match;
    if (paste.lines[at].size() > kLongestRecord || !std::regex_match(paste.lines[at], match, property)) continue;
    const int gpu = std::stoi(match[1]);
    if (gpu >= std::ssize(node.parts)) paste.fail(at, fmt::format("GPU{} is not in the matrix of link types", gpu));
    const std::string key = boost::to_lower_copy(match[2].str());
    const std::string value = match[3];
    Part& part = node.parts[gpu];
    if (key == "numa node") part.numa = leading_number(value);
    if (key == "card series" && value != "N/A") part.product = value;
    if (key == "card model" && value.starts_with("0x")) part.pci_id = "1002:" + value.substr(2);
  }
}

}  // namespace

bool is_of_rocm_smi(const Paste& paste) {
  return std::ranges::any_of(
      paste.lines, [](const std::string& line) { return line.find("between two GPUs") != std::string::npos; });
}

void read_rocm_smi(Survey& survey, const Paste& paste) {
  if (!is_of_rocm_smi(paste)) return;
  const auto title = std::ranges::find_if(
      paste.lines, [](const std::string& line) { return line.find(kLinkTypeTitle) != std::string::npos; });
  if (title == paste.lines.end())
    throw input::Error(paste.source, fmt::format("it lacks the table '{}'; give all the output of rocm-smi --showtopo",
                                                 kLinkTypeTitle));
  NodeSurvey node = {.source = paste.source, .format = Format::path_matrix, .is_amd = true};
  read_link_types(node, paste, title - paste.lines.begin());
  read_properties(node, paste);
  survey.nodes.push_back(node);
}

}  // namespace hopcast::topology
