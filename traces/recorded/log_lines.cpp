#include "hopcast/traces/recorded/log_lines.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

// By ncclDataType_t, in nccl.h.
constexpr std::array<int, 12> kElementBytes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1};

// "host:pid:tid [device] NCCL INFO ...". Other output, or another entry, can come before it on its line.
struct Entry {
  std::string_view origin;
  std::string_view device;
  std::span<const std::string_view> words;
  bool opens_line = false;

  std::string_view after(std::string_view key) const {
    const auto found = std::ranges::find(words, key);
    return found == words.end() || found + 1 == words.end() ? "" : found[1];
  }
};

class LogReader {
 public:
  void read(const std::string& path) {
    input::Stream stream(path);
    path_ = path;
    ++file_;
    while (!stream.ahead().empty()) {
      line_ = stream.line();
      const std::string raw = stream.take_line();
      if (raw.find("NCCL") == std::string::npos) continue;
      is_cut_ = !raw.ends_with('\n');
      const std::string text = plain_text(raw);
      read_line(words_in(text));
    }
  }

  LogLines finish(const Paths& files) {
    if (!has_entries_) {
      throw input::Error(files[0],
                         "expected a PyTorch profiler trace, a Chakra trace, a SimAI workload, "
                         "or a log with NCCL INFO lines");
    }
    if (lines_.calls.empty())
      throw input::Error(files[0], "the log has no calls; record it with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL");
    return std::move(lines_);
  }

 private:
  struct Process {
    std::set<std::string, std::less<>> hosts;
    std::map<std::pair<std::string, std::string>, int> comms;  // by host and pointer
  };

  void read_line(const std::vector<std::string_view>& words) {
    std::vector<std::size_t> marks;
    for (std::size_t at = 0; at + 1 < words.size(); ++at) {
      if (words[at] == "NCCL" && words[at + 1] == "INFO") marks.push_back(at);
    }
    for (std::size_t mark = 0; mark < marks.size(); ++mark) {
      const std::size_t at = marks[mark];
      const std::size_t end = mark + 1 < marks.size() ? marks[mark + 1] : words.size();
      const Entry entry = {at >= 2 ? words[at - 2] : "", at >= 1 ? words[at - 1] : "",
                           std::span(words).subspan(at + 2, end - at - 2), at == 2};
      has_entries_ = true;
      if (entry.words.size() >= 2 && entry.words[0].ends_with(':') && entry.words[1] == "opCount") {
        read_call(entry);
      } else if (!entry.after("cudaDev").empty() && !entry.after("Init").empty()) {
        read_creation(entry);
      }
    }
  }

  // A program's own output can end in the middle of a line, so that "-1" and "node0" read "-1node0". The host is
  // then the end of the word that this process has been called before.
  static std::string host_in(std::string_view word, Process& process, bool opens_line) {
    word.remove_prefix(word.find_last_of(":]>)") + 1);
    for (std::size_t skip = 0; skip < word.size() && !opens_line; ++skip) {
      if (process.hosts.contains(word.substr(skip))) return std::string(word.substr(skip));
    }
    return *process.hosts.emplace(word).first;
  }

  // The communicator that `pointer` names in the entry's process; -1 if the entry does not say whose it is.
  int comm_of(const Entry& entry, std::string_view pointer, bool is_created) {
    const std::string_view owner = entry.origin.substr(0, entry.origin.rfind(':'));
    const std::size_t colon = owner.rfind(':');
    const auto pid = whole_number(owner.substr(colon + 1));
    const auto device = whole_number(entry.device.size() < 3 ? "" : entry.device.substr(1, entry.device.size() - 2));
    if (colon == std::string_view::npos || !pid || !device || *device > kMostRanks || pointer.empty()) return -1;
    Process& process = processes_[*pid];
    const std::string host = host_in(owner.substr(0, colon), process, entry.opens_line);
    const auto [known, is_new] = process.comms.try_emplace({host, std::string(pointer)});
    // The address of a communicator that was destroyed can be used again.
    if (is_new || (is_created && is_used_[known->second])) {
      if (lines_.comms.size() == kMostRanks)
        fail(fmt::format("the log is over the limit of {} communicators", kMostRanks));
      known->second = static_cast<int>(lines_.comms.size());
      lines_.comms.push_back(
          {host, *pid, std::string(pointer), at_line(path_, line_), file_ - 1, 0, static_cast<int>(*device)});
      is_used_.push_back(false);
    }
    LoggedComm& comm = lines_.comms[known->second];
    comm.device_varies = comm.device_varies || comm.device != static_cast<int>(*device);
    return known->second;
  }

  void read_creation(const Entry& entry) {
    const auto rank = whole_number(entry.after("rank"));
    const auto size = whole_number(entry.after("nranks"));
    const auto device = whole_number(entry.after("cudaDev"));
    if (!rank || !size || !device || *rank >= *size || *size > kMostRanks || *device > kMostRanks) return;
    const int parent = comm_of(entry, entry.after("parent"), false);
    const int index = comm_of(entry, entry.after("comm"), true);
    if (index < 0) return;
    LoggedComm& comm = lines_.comms[index];
    comm.rank = static_cast<int>(*rank);
    comm.size = static_cast<int>(*size);
    comm.device = static_cast<int>(*device);
    comm.id = entry.after("commId");
    if (parent < 0 || parent >= index || entry.after("splitCount").empty()) return;
    comm.parent = parent;
    comm.id = fmt::format("split {} colour {}", entry.after("splitCount"), entry.after("color"));
  }

  void read_call(const Entry& entry) {
    const std::string_view name = entry.words[0].substr(0, entry.words[0].size() - 1);
    const auto sized = std::ranges::find_if(
        entry.words, [](std::string_view word) { return word.starts_with("[nranks=") && word.ends_with(']'); });
    const auto size = whole_number(sized == entry.words.end() ? "" : sized->substr(8, sized->size() - 9));
    if (!size && is_cut_) {
      lines_.warnings.push_back(at_line(path_, line_) + ": the last line is cut off, and is left out");
      return;
    }
    const auto field = [&](std::string_view key, double limit, int base = 10) {
      const auto value = whole_number(entry.after(key), base);
      if (!value || static_cast<double>(*value) >= limit)
        fail(fmt::format("this {} has no valid {}; the line is damaged", input::printable(name), key));
      return *value;
    };
    if (!size || *size == 0 || *size > kMostRanks)
      fail(fmt::format("this {} has no valid [nranks=N]; the line is damaged", input::printable(name)));
    Message message = message_named(name);
    if (message.role == Role::other) fail(fmt::format("'{}' is not a call that hopcast knows", input::printable(name)));
    message.bytes =
        sim::Bytes(field("count", kLargestMessage)) * kElementBytes[field("datatype", kElementBytes.size())];
    // These count what goes to or comes from one rank.
    message.is_shard = message.is_shard || message.op == CollectiveOp::reduce_scatter ||
                       message.op == CollectiveOp::all_to_all || name == "Scatter";
    if (message.role != Role::collective) message.peer = static_cast<Rank>(field("root", *size));
    const auto sequence = static_cast<std::uint32_t>(field("opCount", sim::kUnlimited, 16));

    const int index = comm_of(entry, entry.after("comm"), false);
    if (index < 0) fail("expected 'host:pid:tid [device]' before NCCL INFO, and a comm after it; the line is damaged");
    int& known_size = lines_.comms[index].size;
    if (known_size != 0 && known_size != static_cast<int>(*size))
      fail(fmt::format("this communicator has {} ranks here, and had {} before", *size, known_size));
    known_size = static_cast<int>(*size);
    is_used_[index] = true;
    lines_.calls.push_back({index, lines_.messages.add(message), sequence});
    check_activities(lines_.calls.size(), path_);
  }

  [[noreturn]] void fail(const std::string& cause) const { throw input::Error(at_line(path_, line_), cause); }

  LogLines lines_;
  std::map<std::uint64_t, Process> processes_;  // by pid
  std::vector<bool> is_used_;                   // by communicator
  std::string path_;
  int file_ = 0;
  std::int64_t line_ = 0;
  bool is_cut_ = false;
  bool has_entries_ = false;
};

}  // namespace

LogLines read_log_lines(const Paths& files) {
  LogReader reader;
  for (const std::string& file : files) reader.read(file);
  return reader.finish(files);
}

}  // namespace hopcast::traces
