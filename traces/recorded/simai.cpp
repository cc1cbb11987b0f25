// SimAI's workloads, as aliyun/aicb 23eec3c writes them and aliyun/SimAI cef83f9d runs them (Workload.cc).
#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/traces/recorded/pasted.hpp"
#include "hopcast/traces/recorded/readers.hpp"

namespace hopcast::traces {
namespace {

class WorkloadReader {
 public:
  explicit WorkloadReader(const std::string& file) : stream_(file) {}

  Recording read() {
    // What comes before the policy is a prompt.
    while (next_line() && !is_simai_policy(words_[0])) {
    }
    read_header();
    if (!next_line() || words_.size() != 1) fail("expected the number of rows, alone on its line");
    const auto count = static_cast<std::size_t>(number(words_[0], "the number of rows", 1, kMostActivities / 10.0));
    std::vector<Row> rows;
    while (rows.size() < count) {
      if (!next_line()) fail(fmt::format("the file ends after {} of its {} rows", rows.size(), count));
      rows.push_back(read_row());
    }
    if (!text_.ends_with('\n') && count > 1 && rows.back().update < rows[count - 2].update)
      recording_.warnings.push_back(at_line(stream_.path(), line_) + ": the last number may be cut off");
    while (next_line()) {
      if (words_.size() == kFields) fail(fmt::format("this row is beyond the {} that the file declares", count));
    }

    RankRecord& rank =
        recording_.ranks.emplace_back(RankRecord{.file = stream_.path(), .streams = {"compute", "gradient"}});
    rank.census.events = static_cast<std::int64_t>(count);
    for (const Row& row : rows) add(row, kForward);
    for (auto row = rows.rbegin(); row != rows.rend(); ++row) {
      add(*row, kInputGradient);
      add(*row, kWeightGradient);
    }
    return std::move(recording_);
  }

 private:
  static constexpr std::size_t kFields = 12;
  enum Pass { kForward, kInputGradient, kWeightGradient };
  struct Part {
    sim::Duration compute;
    std::vector<int> messages;
  };
  struct Row {
    int name = 0;
    std::array<Part, 3> parts;
    sim::Duration update;
  };

  [[noreturn]] void fail(const std::string& cause) const { throw input::Error(at_line(stream_.path(), line_), cause); }

  bool next_line() {
    for (words_.clear(); words_.empty() && !stream_.ahead().empty(); words_ = words_in(text_)) {
      line_ = stream_.line();
      text_ = plain_text(stream_.take_line());
    }
    return !words_.empty();
  }

  double number(std::string_view word, std::string_view what, double low, double high) const {
    const std::optional<double> value = input::parse_number(word);
    if (!value || *value < low || *value > high)
      fail(fmt::format("{} must be a number from {} to {:.0f}, not '{}'", what, low, high, input::printable(word)));
    return *value;
  }
  // In ticks of a nanosecond.
  sim::Duration ticks(std::string_view word) const { return sim::microseconds(number(word, "a time", 0, 1e13) / 1e3); }

  int header_value(const std::string& key, int fallback) const {
    const auto found = std::ranges::find(words_, key + ":");
    if (found == words_.end()) return fallback;
    const std::string_view word = found + 1 == words_.end() ? "" : found[1];
    if (!whole_number(word)) fail(fmt::format("{} must be a whole number, not '{}'", key, input::printable(word)));
    return static_cast<int>(number(word, key, std::min(fallback, 1), kMostRanks));
  }

  void read_header() {
    if (words_.empty()) fail("expected a policy, such as HYBRID_TRANSFORMER_FWD_IN_BCKWD");
    if (!words_[0].starts_with("HYBRID_TRANSFORMER") && words_[0] != "MICRO" && words_[0] != "DATA") {
      fail(fmt::format(
          "the policy '{}' is not one of HYBRID_TRANSFORMER, HYBRID_TRANSFORMER_FWD_IN_BCKWD, DATA and MICRO",
          input::printable(words_[0])));
    }
    if (header_value("checkpoints", 0) > 0) fail("checkpoints are not replayed; write the recomputation as rows");
    tp_ = header_value("model_parallel_NPU_group", 1);
    ep_ = header_value("ep", 1);
    const int stages = header_value("pp", 1);
    const int gpus = header_value("all_gpus", 0);
    const double replica = 1.0 * tp_ * ep_ * stages;
    if (replica > kMostRanks || gpus % static_cast<int>(replica) != 0)
      fail(fmt::format("tp x ep x pp is {:.0f}, which must divide all_gpus and be at most {}", replica, kMostRanks));
    recording_.world = gpus / stages;
    if (stages == 1) return;
    recording_.warnings.push_back(fmt::format(
        "the rows are one of {} pipeline stages, which is replayed alone, with no bubble and no pp_comm", stages));
  }

  int spaced_group(const std::string& name, int size, int stride, Axis axis) {
    Group group = {name, {}, 1, axis};
    for (int member = 0; member < size; ++member) group.ranks.push_back(member * stride);
    return recording_.groups.add(group);
  }

  // Takes any suffix off the name.
  int group_for(std::string_view& name, Pass pass) {
    const std::string_view suffix = name.substr(std::min(name.find('_'), name.size()));
    name.remove_suffix(suffix.size());
    const auto [known, is_new] =
        groups_.try_emplace(std::string(suffix.empty() && pass == kWeightGradient ? "dp" : suffix));
    if (!is_new) return known->second;
    if (suffix == "_DP_EP") return known->second = recording_.groups.add({"expert dp", {}, tp_ * ep_});
    if (suffix == "_EP") return known->second = spaced_group("ep", ep_, tp_, Axis::ep);
    if (!suffix.empty()) fail(fmt::format("a collective may end in _EP or _DP_EP, not '{}'", input::printable(suffix)));
    return known->second =
               pass == kWeightGradient ? recording_.groups.add({"dp", {}, tp_}) : spaced_group("tp", tp_, 1, Axis::tp);
  }

  std::vector<int> messages_of(std::string_view name, std::string_view size, Pass pass) {
    const sim::Bytes bytes(number(size, "a size", 0, kLargestMessage));
    if (name == "NONE") return {};
    const int group = group_for(name, pass);
    const input::Names known = {"NONE",     "ALLREDUCE",         "ALLGATHER", "REDUCESCATTER",
                                "ALLTOALL", "ALLREDUCEALLTOALL", "BROADCAST"};
    if (std::ranges::find(known, name) == known.end())
      fail(fmt::format("'{}' is not a collective; {}", input::printable(name), input::suggestion(name, known)));
    std::vector<int> messages = {
        recording_.messages.add({Role::collective, message_named(name).op, bytes, false, group})};
    if (name == "ALLREDUCEALLTOALL")
      messages.push_back(recording_.messages.add({Role::collective, CollectiveOp::all_to_all, bytes, false, group}));
    return messages;
  }

  Row read_row() {
    if (words_.size() != kFields) fail(fmt::format("a row has {} fields, but this has {}", kFields, words_.size()));
    Row row = {.name = recording_.names.add(input::printable(words_[0])), .update = ticks(words_[11])};
    for (const Pass pass : {kForward, kInputGradient, kWeightGradient})
      row.parts[pass] = {ticks(words_[2 + 3 * pass]), messages_of(words_[3 + 3 * pass], words_[4 + 3 * pass], pass)};
    return row;
  }

  // Compute waits for its pass's collective, but not for that of a weight gradient.
  void add(const Row& row, Pass pass) {
    RankRecord& rank = recording_.ranks[0];
    const Part& part = row.parts[pass];
    rank.activities.push_back({.time = part.compute, .name = row.name});
    if (part.messages.empty()) return;
    const std::int16_t stream = pass == kWeightGradient ? 1 : 0;
    const auto next = static_cast<std::uint32_t>(rank.activities.size());
    if (pass == kWeightGradient) rank.waits.push_back({next, next - 1});
    for (const int message : part.messages)
      rank.activities.push_back({.name = row.name, .message = message, .stream = stream});
    if (pass == kWeightGradient) rank.activities.push_back({.time = row.update, .name = row.name, .stream = stream});
  }

  input::Stream stream_;
  std::int64_t line_ = 1;
  std::string text_;
  std::vector<std::string_view> words_;  // of `text_`
  int tp_ = 1;
  int ep_ = 1;
  std::map<std::string, int> groups_;  // by suffix
  Recording recording_;
};

}  // namespace

bool is_simai_policy(std::string_view word) { return word.starts_with("HYBRID_") || word == "MICRO" || word == "DATA"; }

Recording read_simai(const std::string& file) { return WorkloadReader(file).read(); }

}  // namespace hopcast::traces
