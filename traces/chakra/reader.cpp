// The files of a Chakra trace, one to a rank, and the groups that their nodes name.
#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/traces/chakra/captured.hpp"
#include "hopcast/traces/chakra/graph.hpp"
#include "hopcast/traces/recorded/pasted.hpp"
#include "hopcast/traces/recorded/readers.hpp"

namespace hopcast::traces {
namespace {

// The last number in "job.3.et.gz" or "rank_3.et".
std::optional<Rank> rank_in_name(const std::string& path) {
  const std::string name = std::filesystem::path(path).filename().string();
  const std::size_t last = name.find_last_of("0123456789");
  if (last == std::string::npos) return std::nullopt;
  const std::size_t first = name.find_last_not_of("0123456789", last) + 1;
  const auto rank = whole_number(std::string_view(name).substr(first, last + 1 - first));
  return rank && *rank < kMostRanks ? std::optional(static_cast<Rank>(*rank)) : std::nullopt;
}

class ChakraReader {
 public:
  explicit ChakraReader(std::size_t files) { recording_.ranks.reserve(files); }

  void read(const std::string& path, bool is_alone) {
    if (input::Stream stream(path); json_start(stream.ahead().substr(0, 16))) return read_group_map(path);
    std::optional<Rank> rank = rank_in_name(path);
    if (is_alone && !path.ends_with(fmt::format(".{}.et", rank.value_or(0))) &&
        !path.ends_with(fmt::format(".{}.et.gz", rank.value_or(0)))) {
      rank = 0;
    }
    if (!rank) throw input::Error(path, "the name must give the rank, as in job.3.et");
    const ChakraMetadata metadata = read_metadata(path);
    if (!recording_.ranks.empty() && metadata.capture.has_value() != recording_.capture.has_value())
      throw input::Error(path, "only some of the files are of a capture; give those of one job");
    captured_.reset();
    if (metadata.capture) captured_.emplace(path, metadata, recording_);
    NodeGraph graph(path);
    const int world = read_nodes(path, [&](const ChakraNode& node) { add(graph, node, *rank, path); });
    if (std::exchange(declared_world_, world).value_or(world) != world || (world > 0 && *rank >= world))
      throw input::Error(path, "it is from a job of another size than the files before it; give those of one job");
    recording_.world = std::max(recording_.world, world);
    RankRecord& record = recording_.ranks.emplace_back(graph.to_record());
    if (record.census.kernels == 0) throw input::Error(path, "no node of it runs on a GPU");
    record.rank = *rank;
    if (captured_) record.memory = captured_->finish();
    recording_.has_starts = graph.has_starts() && (recording_.has_starts || recording_.ranks.size() == 1);
    check_activities(activities_ += record.activities.size(), path);
  }

  Recording finish(const std::string& first_file) {
    if (recording_.ranks.empty()) throw input::Error(first_file, "this is a map of groups; give the .et files too");
    int least_world = 0;
    for (const RankRecord& record : recording_.ranks) least_world = std::max(least_world, record.rank + 1);
    bool is_sized = recording_.world > 0 || recording_.ranks.size() > 1;
    for (const auto& [name, group] : defined_) {
      for (const Rank rank : group.ranks) least_world = std::max(least_world, rank + 1);
      is_sized = is_sized || !group.ranks.empty();
    }
    if (is_sized) recording_.world = std::max(recording_.world, least_world);

    if (recording_.capture) require_peers(first_file);

    // Messages have numbered their groups as `group_names_` does.
    bool is_assumed = false;
    for (int id = 0; id < group_names_.size(); ++id) {
      const std::string& name = group_names_[id];
      Group group = defined_.contains(name) ? defined_[name] : Group{name};
      if (!defined_.contains(name) && name != "0" && users_.contains(id)) {
        const bool has_all = static_cast<int>(recording_.ranks.size()) == recording_.world;
        if (has_all) group.ranks.assign(users_[id].begin(), users_[id].end());
        is_assumed = is_assumed || !has_all;
      }
      recording_.groups.add(group);
    }
    if (is_assumed)
      recording_.warnings.emplace_back("the files do not say who is in each group, so every rank is assumed");
    if (untimed_ > 0) {
      recording_.warnings.push_back(fmt::format(
          "{} of the nodes give num_ops or tensor_size but no duration_micros, and so take no time", untimed_));
    }
    return std::move(recording_);
  }

 private:
  // A capture has a file for every rank that its messages reach, and has no times to fall back on.
  void require_peers(const std::string& path) const {
    for (int id = 0; id < recording_.messages.size(); ++id) {
      const Rank peer = recording_.messages[id].peer;
      if (peer >= 0 && std::ranges::count(recording_.ranks, peer, &RankRecord::rank) == 0)
        throw input::Error(path, fmt::format("the capture's file of rank {} is missing; give its whole folder", peer));
    }
  }

  void define(const std::string& name, const nlohmann::json& ranks, Axis axis, const std::string& path) {
    const auto is_rank = [](const nlohmann::json& rank) { return rank.is_number_unsigned() && rank < kMostRanks; };
    if (!ranks.is_array() || !std::all_of(ranks.begin(), ranks.end(), is_rank))
      throw input::Error(path, fmt::format("the group '{}' must be a list of ranks", input::printable(name)));
    Group& group = defined_.try_emplace(name, Group{name, ranks.get<std::vector<Rank>>()}).first->second;
    if (axis != Axis::dp) group.axis = axis;
  }

  void read_group_map(const std::string& path) {
    const auto map = nlohmann::json::parse(input::read_file(path, sim::mebibytes(64)), nullptr, false);
    if (!map.is_object()) throw input::Error(path, "expected a JSON object from each group's name to its ranks");
    for (const auto& entry : map.items()) define(entry.key(), entry.value(), Axis::dp, path);
  }

  // PyTorch's list of process groups is JSON inside the text of a Python list.
  void read_process_groups(const std::string& values, const std::string& path) {
    const std::size_t first = values.find("[{");
    const std::size_t last = values.rfind("}]");
    if (first == std::string::npos || last == std::string::npos || values.find("pg_name") == std::string::npos) return;
    const auto groups = nlohmann::json::parse(values.substr(first, last + 2 - first), nullptr, false);
    if (!groups.is_array()) throw input::Error(path, "its list of process groups is not valid JSON");
    for (const nlohmann::json& group : groups) {
      const auto text = [&](const char* key) {
        return group.contains(key) && group[key].is_string() ? group[key].get<std::string>() : "";
      };
      if (!group.contains("ranks")) continue;
      define(text("pg_name"), group["ranks"], axis_described(text("pg_desc")), path);
      if (group.contains("group_size") && group["group_size"].is_number_unsigned() && group["group_size"] <= kMostRanks)
        recording_.world = std::max(recording_.world, group["group_size"].get<int>());
    }
  }

  Message message_of(const ChakraNode& node, Rank own, const std::string& path) {
    const auto checked = [&](std::string_view name, std::int64_t value, double limit) {
      if (value >= 0 && static_cast<double>(value) < limit) return value;
      throw input::Error(
          path, fmt::format("node {} has the {} {}, which is not from 0 to {:.0f}", node.id, name, value, limit - 1));
    };
    Message message = {.label = short_name(node.name)};
    if (node.type == NodeType::collective && node.comm_type) {
      message = message_named(kChakraCollectives[checked("comm_type", *node.comm_type, kChakraCollectives.size())]);
    } else if (const auto& peer = node.type == NodeType::send ? node.comm_dst : node.comm_src;
               node.type != NodeType::collective && peer) {
      message = {.role = node.type == NodeType::send ? Role::send : Role::receive,
                 .peer = static_cast<Rank>(checked("peer", *peer, kMostRanks)),
                 .tag = static_cast<int>(node.comm_tag.value_or(0))};
    }
    if (node.comm_size && !message.bytes)
      message.bytes = sim::Bytes(checked("comm_size", *node.comm_size, kLargestMessage));
    message.group = group_names_.add(node.pg_name.value_or("").empty() ? "0" : *node.pg_name);
    if (message.role == Role::collective) users_[message.group].insert(own);
    return message;
  }

  void add(NodeGraph& graph, const ChakraNode& node, Rank own, const std::string& path) {
    if (node.type < NodeType::invalid || node.type > NodeType::collective)
      throw input::Error(path, fmt::format("node {} has the unknown type {}", node.id, static_cast<int>(node.type)));
    if (captured_) captured_->count(node);
    if (node.type == NodeType::metadata) read_process_groups(node.input_values, path);
    // A converted trace has each collective twice: the CPU's call, and the kernel with its size.
    if (node.is_cpu_op || node.type == NodeType::invalid || node.type == NodeType::metadata)
      return graph.add(node, {.name = recording_.names.add("host")}, "");
    Activity activity = {.name = recording_.names.add(short_name(node.name))};
    std::string lane = node.type == NodeType::compute ? "compute" : "memory";
    if (node.type == NodeType::send || node.type == NodeType::receive || node.type == NodeType::collective) {
      const Message message = message_of(node, own, path);
      activity.message = recording_.messages.add(message);
      lane = message.peer < 0 ? "group " + input::printable(group_names_[message.group])
                              : fmt::format("{} {}", name_of(message), message.peer);
    }
    if (activity.message < 0 && captured_) {
      activity.call = captured_->operator_of(node);
    } else if (activity.message < 0 && node.duration_us == 0 && (node.num_ops > 0 || node.tensor_size > 0)) {
      ++untimed_;
    }
    if (node.stream || node.tid) lane = fmt::format("stream {}", node.stream ? *node.stream : *node.tid);
    graph.add(node, activity, lane);
  }

  Recording recording_;
  std::optional<CapturedFile> captured_;  // of the file that is being read
  Table<std::string> group_names_;
  std::map<std::string, Group> defined_;
  std::map<int, std::set<Rank>> users_;  // by group
  std::size_t activities_ = 0;
  std::size_t untimed_ = 0;
  std::optional<int> declared_world_;  // by the last file
};

}  // namespace

Recording read_chakra(const Paths& files) {
  ChakraReader reader(files.size());
  for (const std::string& file : files) reader.read(file, files.size() == 1);
  return reader.finish(files[0]);
}

}  // namespace hopcast::traces
