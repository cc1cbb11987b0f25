// Slurm's topology.conf, as a tree or as blocks (slurm.schedmd.com/topology.conf.html).
#include <set>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/predicate.hpp>
#include <fmt/core.h>

#include "hopcast/topology/import/readers.hpp"

namespace hopcast::topology {
namespace {

constexpr std::size_t kMostNames = 1 << 20;
constexpr std::size_t kLongestName = 255;

struct SlurmEntry {
  std::size_t line = 0;
  bool is_block = false;
  std::vector<std::string> nodes;
  std::vector<std::string> switches;
  int level = 0;  // 1 for a leaf, once it is known
};

// Expands lists such as "gpu[01-04,07],login1", to a limit on all of them together.
class HostLists {
 public:
  explicit HostLists(const Paste& paste) : paste_(paste) {}

  std::vector<std::string> expand(std::string_view list, std::size_t line) {
    line_ = line;
    std::vector<std::string> names;
    for (std::size_t begin = 0, end = 0; end <= list.size(); ++end) {
      if (end < list.size() && list[end] == '[') end = list.find(']', end);
      if (end == std::string_view::npos) paste_.fail(line, "a '[' is never closed; the line may be cut short");
      if (end < list.size() && list[end] != ',') continue;
      if (end == begin) paste_.fail(line, "a name is missing; the line may be cut short");
      add(names, "", list.substr(begin, end - begin));
      begin = end + 1;
    }
    return names;
  }

 private:
  void add(std::vector<std::string>& names, const std::string& prefix, std::string_view rest) {
    const std::size_t open = std::min(rest.find('['), rest.size());
    const std::string stem = prefix + std::string(rest.substr(0, open));
    if (stem.size() > kLongestName) paste_.fail(line_, fmt::format("a name is over {} characters", kLongestName));
    if (stem.find(']') != std::string::npos) paste_.fail(line_, "a ']' closes nothing");
    if (open == rest.size()) {
      if (++count_ > kMostNames) paste_.fail(line_, fmt::format("the limit is {} names", kMostNames));
      names.push_back(stem);
      return;
    }
    const std::size_t close = rest.find(']', open);
    for (std::size_t begin = open + 1, end = 0; begin <= close; begin = end + 1) {
      end = std::min(rest.find(',', begin), close);
      const std::string_view range = rest.substr(begin, end - begin);
      const std::string_view low = range.substr(0, range.find('-'));
      const std::int64_t first = leading_number(low);
      const std::int64_t last = leading_number(range.substr(range.find('-') + 1));
      if (first < 0 || last < first || range.find_first_not_of("0123456789-") != std::string_view::npos ||
          std::ranges::count(range, '-') > 1) {
        paste_.fail(line_, fmt::format("'{}' is not a range such as 01-16", input::printable(range)));
      }
      for (std::int64_t number = first; number <= last; ++number)
        add(names, fmt::format("{}{:0{}}", stem, number, low.size()), rest.substr(close + 1));
    }
  }

  const Paste& paste_;
  std::size_t line_ = 0;
  std::size_t count_ = 0;
};

using SlurmEntries = std::map<std::string, SlurmEntry>;

void read_entry(SlurmEntries& entries, HostLists& lists, const Paste& paste, std::size_t at, const std::string& line) {
  const input::Names keys = {"SwitchName", "BlockName", "Nodes",      "Switches",
                             "LinkSpeed",  "Level",     "BlockIndex", "BlockSize"};
  SlurmEntry entry = {at, boost::istarts_with(line, "Block")};
  std::string name;
  for (const std::string& word : split_words(line)) {
    const std::string key = word.substr(0, word.find('='));
    const auto known = std::ranges::find_if(keys, [&](std::string_view each) { return boost::iequals(each, key); });
    if (known == keys.end() || key == word)
      paste.fail(
          at, fmt::format("'{}' is not a known KEY=VALUE; {}", input::printable(word), input::suggestion(key, keys)));
    const std::string value = word.substr(key.size() + 1);
    if (known->ends_with("Name")) name = value;
    if (*known == "Nodes") entry.nodes = lists.expand(value, at);
    if (*known == "Switches") entry.switches = lists.expand(value, at);
  }
  if (!entry.is_block && entry.nodes.empty() && entry.switches.empty())
    paste.fail(at, "the switch has neither Nodes nor Switches; the line may be cut short");
  // `scontrol show topology` lists the nodes beneath every switch.
  if (!entry.switches.empty()) entry.nodes.clear();
  if (!entries.try_emplace(name, std::move(entry)).second)
    paste.fail(at, fmt::format("'{}' is defined twice", input::printable(name)));
}

int level_of(SlurmEntries& entries, SlurmEntry& entry, const Paste& paste, int depth) {
  constexpr int kMostLevels = 16;
  if (entry.level > 0) return entry.level;
  if (depth == kMostLevels)
    paste.fail(entry.line, fmt::format("the switches form a loop, or over {} levels", kMostLevels));
  int level = 1;
  for (const std::string& name : entry.switches) {
    if (!entries.contains(name))
      paste.fail(entry.line, fmt::format("'{}' is not defined; the file may be cut short", input::printable(name)));
    level = std::max(level, 1 + level_of(entries, entries.at(name), paste, depth + 1));
  }
  return entry.level = level;
}

FabricSurvey fabric_of_entries(Survey& survey, SlurmEntries& entries, const Paste& paste) {
  FabricSurvey fabric = {paste.source};
  std::set<std::string> nodes;
  std::vector<int> sizes;
  std::set<std::vector<std::string>> pods;  // spines that join the same leaves make one
  std::size_t listed = 0;
  for (auto& [name, entry] : entries) {
    const int level = level_of(entries, entry, paste, 0);
    ++(entry.is_block ? fabric.blocks : fabric.switches);
    if (fabric.blocks > 0 && fabric.switches > 0) paste.fail(entry.line, "switches and blocks cannot be mixed");
    if (!entry.is_block) fabric.levels = std::max(fabric.levels, level);
    if (level == 2) pods.insert(entry.switches);
    if (!entry.nodes.empty()) sizes.push_back(static_cast<int>(entry.nodes.size()));
    if (!entry.nodes.empty()) fabric.leaf_hosts[name] = entry.nodes;
    nodes.insert(entry.nodes.begin(), entry.nodes.end());
    listed += entry.nodes.size();
  }
  if (nodes.empty()) throw input::Error(paste.source, "it lists no node");
  fabric.nodes = static_cast<int>(nodes.size());
  const int size = commonest_of(sizes);
  int& nodes_per_group = fabric.blocks > 0 ? fabric.nodes_per_block : fabric.nodes_per_leaf;
  nodes_per_group = size;
  if (fabric.blocks == 0) fabric.leaves = static_cast<int>(sizes.size());
  std::vector<int> pod_sizes;
  pod_sizes.reserve(pods.size());
  for (const std::vector<std::string>& leaves : pods) pod_sizes.push_back(static_cast<int>(leaves.size()));
  if (const double in_pod = 1.0 * size * commonest_of(pod_sizes); pods.size() > 1 && in_pod < fabric.nodes)
    fabric.nodes_per_pod = static_cast<int>(in_pod);

  std::vector<std::string>& notes = survey.assumptions;
  if (listed > nodes.size())
    notes.push_back(fmt::format("Nodes that are listed again ({}) count once.", listed - nodes.size()));
  if (const auto [least, most] = std::ranges::minmax(sizes); least < most) {
    notes.push_back(fmt::format("Each {} has {} nodes; the file's have {} to {}.", fabric.blocks > 0 ? "block" : "leaf",
                                size, least, most));
  }
  if (fabric.levels == 1 && fabric.leaves > 1) notes.emplace_back("Spines join the leaves, though the file has none.");
  if (fabric.levels > 3) notes.push_back(fmt::format("The top {} levels of switches act as one.", fabric.levels - 2));
  return fabric;
}

}  // namespace

void read_slurm(Survey& survey, const Paste& paste) {
  SlurmEntries entries;
  HostLists lists(paste);
  const auto uncommented = [&](std::size_t at) { return paste.lines[at].substr(0, paste.lines[at].find('#')); };
  const auto is_entry = [](const std::string& line) {
    return boost::istarts_with(line, "SwitchName=") || boost::istarts_with(line, "BlockName=");
  };
  if (std::ranges::none_of(paste.lines, is_entry)) return;
  for (std::size_t at = 0; at < paste.lines.size(); ++at) {
    const std::size_t first = at;
    std::string line = uncommented(at);
    while (line.ends_with('\\') && at + 1 < paste.lines.size()) line.replace(line.size() - 1, 1, uncommented(++at));
    if (is_entry(line)) {
      read_entry(entries, lists, paste, first, line);
      if (paste.is_open_end(at) && !line.ends_with(']'))
        survey.warnings.push_back(paste.where(at) + ": the line has no end, so the file may be cut short");
    } else if (boost::icontains(line, "Nodes=") || boost::icontains(line, "Switches=") ||
               boost::istarts_with(line, "Include ")) {
      paste.fail(first, "expected SwitchName= or BlockName= first; give included files in one piece");
    }
  }
  survey.fabrics.push_back(fabric_of_entries(survey, entries, paste));
}

}  // namespace hopcast::topology
