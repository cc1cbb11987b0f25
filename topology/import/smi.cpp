// What nvidia-smi prints for `topo -m`, `topo -p2p` and `--query-gpu`.
#include <numeric>
#include <set>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <fmt/format.h>

#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

using Words = std::vector<std::string>;

constexpr std::size_t kMostColumns = 256;

// Nearest first. SOC is the old name of SYS.
constexpr std::array<std::string_view, 6> kPaths = {"PIX", "PXB", "PHB", "NODE", "SYS", "SOC"};
enum Distance { kOneSwitch, kSwitches, kHostBridge, kNumaNode, kFarthest };
constexpr std::array<std::string_view, 7> kPeerStates = {"OK", "CNS", "GNS", "TNS", "NS", "DR", "U"};

bool is_numbered(std::string_view word, std::string_view prefix) {
  return word.starts_with(prefix) && word.size() > prefix.size() && word.size() <= prefix.size() + 3 &&
         word.find_first_not_of("0123456789", prefix.size()) == std::string_view::npos;
}

int nvlinks_in(const std::string& cell) { return is_numbered(cell, "NV") ? leading_number(cell.substr(2)) : 0; }
bool is_peer_state(const std::string& cell) { return std::ranges::count(kPeerStates, cell) > 0; }
int distance_in(const std::string& cell) { return static_cast<int>(std::ranges::find(kPaths, cell) - kPaths.begin()); }

Words cells_of(const std::string& line, const char* separator) {
  Words cells;
  boost::split(cells, line, boost::is_any_of(separator));
  for (std::string& cell : cells) boost::trim(cell);
  return cells;
}

// A Markdown table may have the affinities first; `moved` cells go to the end, where nvidia-smi has them.
Words words_in_row(const std::string& line, std::size_t moved) {
  if (line.find('|') == std::string::npos) return split_words(line);
  if (line.find_first_not_of("|-: \t") == std::string::npos) return {};
  Words cells = cells_of(line, "|");
  std::rotate(cells.begin(), cells.begin() + std::min(moved, cells.size()), cells.end());
  return split_words(fmt::format("{}", fmt::join(cells, " ")));
}

struct Matrix {
  Words labels;
  std::vector<Words> cells;
  std::vector<Words> affinities;  // of each GPU: its CPUs, then its NUMA nodes
  bool has_numa = false;
  std::size_t end = 0;  // the line after it

  int gpus() const { return static_cast<int>(affinities.size()); }
  bool is_p2p() const { return labels.size() > 1 && is_peer_state(cells[0][1]); }
};

void add_row(Matrix& matrix, const Paste& paste, std::size_t at, const Words& words) {
  const std::size_t row = matrix.cells.size();
  const std::size_t count = matrix.labels.size();
  const std::string label = input::printable(matrix.labels[row]);
  if (words[0] != matrix.labels[row])
    paste.fail(at, fmt::format("expected the row of {}, not '{}'", label, input::printable(words[0])));
  if (words.size() <= count) {
    paste.fail(at, fmt::format("the row of {} has {} of its {} cells; it is cut short or wrapped", label,
                               words.size() - 1, count));
  }
  const Words& cells = matrix.cells.emplace_back(words.begin() + 1, words.begin() + 1 + count);
  for (std::size_t column = 0; column < count; ++column) {
    const std::string& cell = cells[column];
    const bool is_valid = column == row     ? cell == "X"
                          : matrix.is_p2p() ? is_peer_state(cell)
                                            : nvlinks_in(cell) > 0 || distance_in(cell) < std::ssize(kPaths);
    const std::string pair = fmt::format("{} to {}", label, input::printable(matrix.labels[column]));
    if (!is_valid) paste.fail(at, fmt::format("'{}' is not a path from {}", input::printable(cell), pair));
    if (column < row && !matrix.is_p2p() && cell != matrix.cells[column][row])
      paste.fail(at, fmt::format("{} is {}, but the way back is {}", pair, cell, matrix.cells[column][row]));
  }
  if (!is_numbered(words[0], "GPU")) return;
  if (words[0] != fmt::format("GPU{}", row)) paste.fail(at, fmt::format("expected GPU{} before {}", row, label));
  const Words affinity(words.begin() + 1 + count, words.end());
  const std::string text = fmt::format("{}", fmt::join(affinity, " "));
  const bool is_clipped = std::ranges::any_of(matrix.affinities, [&](const Words& other) {
    const std::string whole = fmt::format("{}", fmt::join(other, " "));
    return affinity.size() < std::min<std::size_t>(other.size(), 2) || (whole != text && whole.starts_with(text));
  });
  if (is_clipped && paste.is_open_end(at)) paste.fail(at, fmt::format("the affinity of {} is cut short", label));
  matrix.affinities.push_back(affinity);
}

Matrix read_matrix(Survey& survey, const Paste& paste, std::size_t at, const Words& header, std::size_t moved) {
  const auto end =
      std::ranges::find_if(header, [](const std::string& word) { return word == "CPU" || word == "NUMA"; });
  Matrix matrix = {.labels = {header.begin(), end}, .has_numa = std::count(end, header.end(), "Affinity") == 2};
  if (matrix.labels.size() > kMostColumns) paste.fail(at, fmt::format("the limit is {} columns", kMostColumns));
  for (++at; matrix.cells.size() < matrix.labels.size(); ++at) {
    if (at == paste.lines.size()) {
      paste.fail(at - 1, fmt::format("the matrix is cut short before the row of {}",
                                     input::printable(matrix.labels[matrix.cells.size()])));
    }
    if (const Words words = words_in_row(paste.lines[at], moved); !words.empty()) add_row(matrix, paste, at, words);
  }
  matrix.end = at;
  const Words next = at < paste.lines.size() ? words_in_row(paste.lines[at], moved) : Words();
  if (next.size() < 2 || (distance_in(next[1]) == std::ssize(kPaths) && nvlinks_in(next[1]) == 0)) return matrix;
  if (is_numbered(next[0], "GPU")) paste.fail(at, next[0] + " has a row but no column; the paste is damaged");
  survey.warnings.push_back(paste.where(at) +
                            ": NICs have rows but no columns, so the paste is damaged; they are left out");
  return matrix;
}

// SYS can lie within one NUMA node, so the affinities are trusted before the paths.
std::vector<int> numa_nodes(const Matrix& matrix) {
  const auto in_column = [&](std::size_t column) {
    std::vector<int> numbers;
    for (const Words& affinity : matrix.affinities) {
      numbers.push_back(column < affinity.size() ? leading_number(affinity[column]) : -1);
      if (numbers.back() < 0) return std::vector<int>();
    }
    return numbers;
  };
  std::vector<int> nodes = matrix.has_numa ? in_column(1) : std::vector<int>();
  if (nodes.empty()) {
    nodes = in_column(0);
    for (int gpu = static_cast<int>(nodes.size()); gpu < matrix.gpus(); ++gpu) {
      int peer = 0;
      while (peer < gpu && (matrix.cells[gpu][peer] == "SYS" || matrix.cells[gpu][peer] == "SOC")) ++peer;
      nodes.push_back(peer < gpu ? nodes[peer] : gpu);
    }
    const std::set<int> distinct(nodes.begin(), nodes.end());
    for (int& node : nodes) node = static_cast<int>(std::distance(distinct.begin(), distinct.find(node)));
  }
  for (std::size_t nic = nodes.size(); nic < matrix.labels.size(); ++nic) {
    int gpu = 0;
    while (gpu < matrix.gpus() && distance_in(matrix.cells[nic][gpu]) >= kFarthest) ++gpu;
    nodes.push_back(gpu < matrix.gpus() ? nodes[gpu] : -1);
  }
  return nodes;
}

// Devices within a distance of each other, directly or by way of a third, hang from one bridge. So a NIC reveals the
// switch of two GPUs whose own cell shows only their NVLinks.
void add_bridges(NodeSurvey& node, const Matrix& matrix) {
  const auto count = static_cast<int>(matrix.labels.size());
  std::vector<int> tops(count);
  std::iota(tops.begin(), tops.end(), 0);
  for (const Distance distance : {kOneSwitch, kSwitches, kHostBridge}) {
    std::vector<int> sets = tops;
    for (int a = 0; a < count; ++a) {
      for (int b = 0; b < a; ++b) {
        if (distance_in(matrix.cells[a][b]) <= distance && sets[a] != sets[b])
          std::ranges::replace(sets, int{sets[a]}, int{sets[b]});
      }
    }
    std::map<int, std::set<int>> members;
    for (int device = 0; device < count; ++device) members[sets[device]].insert(tops[device]);
    for (const auto& [set, below] : members) {
      if (below.size() == 1) continue;
      const int bridge = node.add({distance == kHostBridge ? DeviceKind::host_bridge : DeviceKind::pcie_switch});
      for (const int part : below) {
        node.parts[part].parent = bridge;
        if (node.parts[bridge].numa < 0) node.parts[bridge].numa = node.parts[part].numa;
        std::ranges::replace(tops, part, bridge);
      }
    }
  }
}

NodeSurvey survey_of(const Matrix& matrix, const Paste& paste) {
  NodeSurvey node = {paste.source, matrix.is_p2p() ? Format::p2p_matrix : Format::path_matrix};
  if (!matrix.is_p2p()) node.nvlinks = {.may_be_switched = true};
  for (int a = 0; a < matrix.gpus(); ++a) {
    node.add({DeviceKind::gpu});
    for (int b = 0; b < a; ++b) {
      const std::string& cell = matrix.cells[a][b];
      if (matrix.is_p2p() && cell != "U") node.peer_access[{b, a}] = cell == "OK" && matrix.cells[b][a] == "OK";
      if (nvlinks_in(cell) > 0) node.nvlinks->pairs[{b, a}] = nvlinks_in(cell);
    }
  }
  if (matrix.is_p2p()) return node;

  // nvidia-smi lists only RDMA devices, and names them in a legend.
  std::map<std::string, std::string> legend;
  for (std::size_t at = matrix.end; at < std::min(paste.lines.size(), matrix.end + 4 * kMostColumns); ++at) {
    const Words words = split_words(paste.lines[at]);
    if (words.size() == 2 && words[0].starts_with("NIC")) legend.try_emplace(words[0], words[1]);
  }
  for (std::size_t nic = matrix.gpus(); nic < matrix.labels.size(); ++nic) {
    const std::string& label = matrix.labels[nic];
    node.add({.kind = DeviceKind::nic,
              .name = legend.try_emplace(label + ":", label).first->second,
              .network = Network::infiniband});
  }
  const std::vector<int> numas = numa_nodes(matrix);
  for (std::size_t part = 0; part < numas.size(); ++part) node.parts[part].numa = numas[part];
  add_bridges(node, matrix);
  return node;
}

}  // namespace

void read_smi_matrices(Survey& survey, const Paste& paste) {
  if (is_of_rocm_smi(paste)) return;
  bool is_other_capability = false;  // `-p2p n` and `-p2p a` ask about NVLink and atomics, in the same words
  for (std::size_t at = 0; at < paste.lines.size(); ++at) {
    const std::string& line = paste.lines[at];
    if (line.find("-p2p ") != std::string::npos) is_other_capability = line.ends_with(" n") || line.ends_with(" a");
    if (line.find("GPU0") == std::string::npos) continue;
    const Words cells = cells_of(line, "|");
    const std::size_t moved = std::max<std::ptrdiff_t>(std::ranges::find(cells, "GPU0") - cells.begin(), 1) - 1;
    const Words header = words_in_row(line, moved);
    if (header[0] != "GPU0") continue;
    const std::string second = header.size() > 1 ? header[1] : "CPU";
    if (second == "X") paste.fail(at, "the matrix has no header; paste the line of column names too");
    if (second != "CPU" && second != "GPU1" && second != "NIC0" && second.find('_') == std::string::npos) continue;
    const Matrix matrix = read_matrix(survey, paste, at, header, moved);
    if (matrix.is_p2p() && is_other_capability) {
      survey.warnings.push_back(paste.where(at) + ": this matrix is left out; `topo -p2p r` is the one that shows P2P");
    } else {
      survey.nodes.push_back(survey_of(matrix, paste));
    }
    at = matrix.end - 1;
  }
}

void read_smi_query(Survey& survey, const Paste& paste) {
  const auto header = std::ranges::find_if(paste.lines, [](const std::string& line) {
    return line.find("pci.bus_id") != std::string::npos && line.find("--query") == std::string::npos;
  });
  if (header == paste.lines.end()) return;
  const Words columns = cells_of(*header, ",");
  NodeSurvey node = {paste.source, Format::gpu_list};
  std::string above;  // the last cell of the row before
  for (std::size_t at = header - paste.lines.begin() + 1; at < paste.lines.size(); ++at) {
    if (paste.lines[at].empty()) continue;
    const Words cells = cells_of(paste.lines[at], ",");
    if (cells.size() == 1) break;
    if (cells.size() != columns.size())
      paste.fail(at, fmt::format("expected {} cells, not {}", columns.size(), cells.size()));
    if (paste.is_open_end(at) && above != cells.back() && above.starts_with(cells.back()))
      paste.fail(at, "the file is cut short within this line");
    above = cells.back();
    const auto cell = [&](const char* name) {
      const std::size_t column = std::ranges::find(columns, name) - columns.begin();
      return column < cells.size() ? cells[column] : "";
    };
    const auto number = [&](const char* name) { return std::max(0, leading_number(cell(name))); };
    node.add({.bus_id = plain_bus_id(cell("pci.bus_id")),
              .product = cell("name"),
              .uplink = {number("pcie.link.gen.max"), number("pcie.link.width.current"), number("pcie.link.gen.max"),
                         number("pcie.link.width.max")}});
  }
  survey.nodes.push_back(node);
}

}  // namespace hopcast::topology
