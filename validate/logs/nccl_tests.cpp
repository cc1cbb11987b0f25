// The logs of github.com/NVIDIA/nccl-tests, from 2019 on, and of its fork github.com/ROCm/rccl-tests. Columns are found
// by the header, and the out-of-place time is used.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <map>
#include <set>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/validate/logs/recording.hpp"

namespace hopcast::validate {
namespace {

using traces::CollectiveOp;
using Words = std::vector<std::string>;

// The sizes that a run's first lines promise. Zero if they do not say.
struct Sweep {
  double most = 0;
  double step = 0;
  bool multiplies = false;

  bool goes_past(double size) const { return step > 0 && (multiplies ? size * step : size + step) <= most; }
};

// One run of one program.
struct TestRun {
  std::string program;
  cost_models::Launch launch = cost_models::Launch::process;
  std::map<int, std::pair<std::string, std::string>> ranks;  // host and GPU
  std::string version;
  Words header;
  std::vector<Words> rows;
  Sweep sweep;
  bool has_summary = false;  // which is printed after the last row
  bool ends_in_row = false;

  // Of the first half, or with `nth`, the second. Empty if there is no such column.
  std::string cell(const Words& row, std::string_view name, int nth = 0) const {
    for (std::size_t column = 0; column < std::min(header.size(), row.size()); ++column) {
      if (header[column] == name && nth-- == 0) return row[column];
    }
    return "";
  }
  double number(const Words& row, std::string_view name) const {
    return input::parse_number(cell(row, name)).value_or(0);
  }
};

std::string after(const Words& words, std::string_view key) {
  const auto found = std::ranges::find(words, key);
  return words.end() - found > 1 ? found[1] : "";
}

void read_sweep(Sweep& sweep, const Words& words) {
  const auto number = [](const std::string& word) {
    return input::parse_number(word.substr(0, word.find('('))).value_or(0);
  };
  if (words[0] == "nThread") {
    const std::string step = after(words, "step:");
    sweep = {number(after(words, "maxBytes")), number(step), step.ends_with("(factor)")};
  }
  if (joined(words).starts_with("Reducing maxBytes to")) sweep.most = number(after(words, "to"));
}

void read_comment(std::vector<TestRun>& runs, const Words& words) {
  const std::string program = after(words, "starting:");
  const bool has_begun = !runs.back().header.empty() || !runs.back().ranks.empty();
  if (has_begun && (!program.empty() || words[0] == "nThread")) runs.emplace_back();
  TestRun& run = runs.back();
  if (!program.empty()) run.program = program;
  read_sweep(run.sweep, words);
  if (joined(words).starts_with("Out of bounds") || joined(words).starts_with("Avg bus")) run.has_summary = true;
  if (words[0] == "nThread") {
    run.launch = after(words, "nGpus") != "1"     ? cost_models::Launch::single_thread
                 : after(words, "nThread") != "1" ? cost_models::Launch::thread
                                                  : cost_models::Launch::process;
  }
  const auto bus = std::ranges::find_if(words, [](const std::string& word) { return word.starts_with('['); });
  if (const double rank = input::parse_number(after(words, "Rank")).value_or(-1);
      rank >= 0 && rank < 1e7 && bus != words.end()) {
    run.ranks[static_cast<int>(rank)] = {after(words, "on"), joined(words, bus - words.begin() + 1)};
  }
  if (words[0] == "size" && !after(words, "busbw").empty()) run.header = words;
  for (const std::string& word : words) {
    if (const auto code = input::parse_number(word.substr(word.find('=') + 1));
        code && word.starts_with("nccl-library=") && *code > 2e4 && *code < 1e5) {
      run.version = fmt::format("{}.{}.{}", static_cast<int>(*code) / 10000, static_cast<int>(*code) / 100 % 100,
                                static_cast<int>(*code) % 100);
    }
  }
}

void read_row(TestRun& run, Words row, bool ends_log) {
  const std::size_t width = run.rows.empty() ? run.header.size() : run.rows.back().size();
  run.ends_in_row = ends_log && row.size() < width && !run.has_summary;
  // The last word of such a row may have lost digits.
  if (run.ends_in_row) row.pop_back();
  if (input::parse_number(run.cell(row, "busbw"))) run.rows.push_back(std::move(row));
}

// From "NCCL version 2.28.9+cuda13.0", or "RCCL version : 2.22.3-HEAD:7d8d67c".
std::string version_in(const Words& words) {
  if (words.size() < 3 || (words[0] != "NCCL" && words[0] != "RCCL") || words[1] != "version") return "";
  const std::string& text = words[2] == ":" && words.size() > 3 ? words[3] : words[2];
  return text.substr(0, text.find_first_not_of("0123456789."));
}

std::vector<TestRun> runs_in(const Lines& lines) {
  std::vector<TestRun> runs(1);
  for (const Words& line : lines) {
    Words words = line;
    const bool is_comment = words[0].starts_with('#');
    if (is_comment) words[0].erase(0, 1);
    if (words[0].empty()) words.erase(words.begin());
    if (words.empty()) continue;
    if (is_comment || words[0] == "size") read_comment(runs, words);
    TestRun& run = runs.back();
    if (const std::string version = version_in(words); !version.empty()) run.version = version;
    if (!is_comment && input::parse_number(words[0])) read_row(run, words, &line == &lines.back());
  }
  return runs;
}

std::optional<CollectiveOp> op_named(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalpha(letter) == 0; });
  for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
  for (const auto& [word, op] : {std::pair("allreduce", CollectiveOp::all_reduce),
                                 {"allgather", CollectiveOp::all_gather},
                                 {"reducescatter", CollectiveOp::reduce_scatter},
                                 {"alltoall", CollectiveOp::all_to_all},
                                 {"broadcast", CollectiveOp::broadcast},
                                 {"sendrecv", CollectiveOp::send_recv},
                                 {"reduceperf", CollectiveOp::reduce}}) {
    if (name.find(word) != std::string::npos) return op;
  }
  return std::nullopt;
}

// Older logs do not name their operation, but the columns nearly always tell: whether the count is of a part, the
// ratio of the two bandwidths, the reduction, the root, and whether the in-place half could be checked.
std::vector<CollectiveOp> possible_ops(const TestRun& run, int ranks) {
  // The fastest of the whole rows.
  const Words& row = *std::ranges::max_element(
      run.rows, {}, [&](const Words& each) { return std::pair(each.size(), run.number(each, "busbw")); });
  const std::string type = run.cell(row, "type");
  const double width = type == "double" || type.ends_with("64") ? 8
                       : type == "half" || type.ends_with("16") ? 2
                       : type.find('8') != std::string::npos    ? 1
                                                                : 4;
  const bool is_part = run.number(row, "size") > 1.5 * width * run.number(row, "count");
  const bool reduces = !run.cell(row, "redop").empty() && run.cell(row, "redop") != "none";
  const std::string_view check = run.cell(row, "#wrong").empty() ? "error" : "#wrong";
  const bool is_checked = run.cell(row, check) != "N/A" && !run.cell(row, check, 1).empty();
  const auto pairwise_or = [&](CollectiveOp pairwise, CollectiveOp other) {
    return !is_checked ? std::vector{other, pairwise}
                       : std::vector{run.cell(row, check, 1).starts_with('N') ? pairwise : other};
  };
  if (is_part && reduces) return {CollectiveOp::reduce_scatter};
  if (is_part)
    return run.cell(row, "redop").empty() ? std::vector{CollectiveOp::all_gather}
                                          : pairwise_or(CollectiveOp::all_to_all, CollectiveOp::all_gather);
  if (!run.cell(row, "root").empty() && run.number(row, "root") >= 0)
    return {reduces ? CollectiveOp::reduce : CollectiveOp::broadcast};
  if (ranks == 2) return pairwise_or(CollectiveOp::send_recv, CollectiveOp::all_reduce);
  return {run.number(row, "busbw") > 1.15 * run.number(row, "algbw") || run.cell(row, "root").empty()
              ? CollectiveOp::all_reduce
              : CollectiveOp::send_recv};
}

CollectiveOp op_of(const TestRun& run, int ranks, const std::string& path, const LogHints& hints) {
  if (const std::optional<CollectiveOp> named = op_named(run.program)) return *named;
  if (!run.program.empty())
    throw input::Error(path, fmt::format("'{}' is not an operation that is modelled", input::printable(run.program)));
  if (hints.op) return *hints.op;
  const std::vector<CollectiveOp> possible = possible_ops(run, ranks);
  const std::optional<CollectiveOp> by_name = op_named(std::filesystem::path(path).filename());
  if (possible.size() == 1) return possible[0];
  if (by_name && std::ranges::count(possible, *by_name) > 0) return *by_name;
  throw input::Error(
      path, fmt::format("this could be {} or {}; say which with --op", name_of(possible[0]), name_of(possible[1])));
}

bool is_measurement(const TestRun& run, const Words& row) {
  const double size = run.number(row, "size");
  const double us = run.number(row, "time");
  return size > 0 && size < 1e13 && us > 0 && us < 1e10;
}

// Zero if the run measured nothing.
sim::Bytes largest_size(const TestRun& run) {
  double largest = 0;
  for (const Words& row : run.rows) {
    if (is_measurement(run, row)) largest = std::max(largest, run.number(row, "size"));
  }
  return sim::Bytes(largest);
}

// Of the runs that make one recording, the one that stops soonest counts.
void note_early_end(Recording& recording, const TestRun& run) {
  const sim::Bytes size = largest_size(run);
  const bool lacks_rows = !run.has_summary && run.sweep.goes_past(size.count());
  if ((!lacks_rows && !run.ends_in_row) || (recording.last_size && *recording.last_size <= size)) return;
  recording.last_size = size;
  recording.early_end = lacks_rows ? fmt::format("after the row of {}, though its header promises sizes up to {}",
                                                 to_string(size), to_string(sim::Bytes(run.sweep.most)))
                                   : "in the middle of its last row, having reached " + to_string(size);
}

}  // namespace

std::vector<Recording> read_nccl_tests(const Lines& lines, const std::string& path, const LogHints& hints,
                                       std::vector<std::string>& warnings) {
  std::vector<Recording> recordings;
  int wrong = 0;
  bool has_empty_run = false;
  for (const TestRun& run : runs_in(lines)) {
    if (!run.rows.empty() && std::ranges::count(run.header, "time") == 0)
      throw input::Error(path, "its times are the CPU's; run it again without --report_cputime");
    if (largest_size(run) == sim::Bytes()) {
      const bool has_begun = !run.program.empty() || run.sweep.most > 0 || !run.header.empty();
      has_empty_run = has_empty_run || (has_begun && !run.has_summary);
      continue;
    }
    Recording recording = {.gpus = static_cast<int>(run.ranks.size()), .nccl_version = run.version};
    if (!run.ranks.empty() && run.ranks.rbegin()->first >= recording.gpus)
      throw input::Error(path, "some of its Rank lines are missing; keep them all, or none and give --cluster");
    std::set<std::string> hosts;
    for (const auto& [rank, device] : run.ranks) {
      hosts.insert(device.first);
      recording.gpu_names.push_back(device.second);
    }
    recording.hosts = {hosts.begin(), hosts.end()};
    recording.nodes = static_cast<int>(hosts.size());
    const int ranks = recording.gpus > 0 ? recording.gpus : hints.gpus;
    if (ranks == 0) throw input::Error(path, "it does not list its GPUs; give the machine with --cluster");
    const CollectiveOp op = op_of(run, ranks, path, hints);
    // The runs of a loop over sizes make one curve.
    if (recordings.empty() || recordings.back().gpu_names != recording.gpu_names ||
        recordings.back().hosts != recording.hosts)
      recordings.push_back(recording);
    for (const Words& row : run.rows) {
      if (run.number(row, "#wrong") > 0 || run.number(row, "error") > 1e-2) ++wrong;
      if (!is_measurement(run, row)) continue;
      const TimedCollective timed = {op, sim::Bytes(run.number(row, "size")), {.launch = run.launch}};
      recordings.back().measurements.push_back(
          {std::string(name_of(op)), timed, sim::microseconds(run.number(row, "time"))});
    }
    note_early_end(recordings.back(), run);
  }
  if (has_empty_run && !recordings.empty() && recordings.back().early_end.empty())
    recordings.back().early_end = "before the first measurement of one of its runs";
  if (wrong > 0)
    warnings.push_back(fmt::format("{}: {} rows report wrong results; their times are used all the same", path, wrong));
  return recordings;
}

}  // namespace hopcast::validate
