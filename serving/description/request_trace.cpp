#include "hopcast/serving/description/request_trace.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <optional>
#include <unordered_map>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"

namespace hopcast::serving {
namespace {

constexpr sim::Bytes kLargestTrace = sim::mebibytes(1024);

// Gathers a trace's rows, whatever its format.
class TraceRows {
 public:
  TraceRows(const std::string& path, int most) : path_(path), most_(most) {}

  bool is_full() const { return most_ > 0 && std::ssize(times_) == most_; }
  [[noreturn]] void fail(int line, const std::string& cause) const {
    throw input::Error(fmt::format("{}:{}", path_, line), cause);
  }

  double number(int line, std::string_view column, std::string_view cell) const {
    const std::optional<double> value = input::parse_number(cell);
    if (!value) fail(line, fmt::format("{} is '{}', which is not a number", column, input::printable(cell)));
    return *value;
  }

  void add(int line, double seconds, double input, double output, const std::vector<std::int64_t>& hashes = {}) {
    for (const double tokens : {input, output}) {
      if (tokens < 0 || tokens > kLongestRequest || tokens != std::floor(tokens))
        fail(line, fmt::format("{:g} is not a whole number of tokens from 0 to {}", tokens, kLongestRequest));
    }
    if (input == 0 || output == 0) {
      ++empty_;
      return;
    }
    if (std::ssize(times_) == kMostRequests)
      fail(line, fmt::format("a run has at most {} requests; set `requests` to take the first ones", kMostRequests));
    times_.push_back(seconds);
    requests_.list.push_back({.input_tokens = static_cast<int>(input),
                              .output_tokens = static_cast<int>(output),
                              .first_block = static_cast<std::uint32_t>(requests_.blocks.size()),
                              .block_count = static_cast<std::uint32_t>(hashes.size())});
    for (const std::int64_t hash : hashes)
      requests_.blocks.push_back(ids_.try_emplace(hash, ids_.size()).first->second);
  }

  Requests take(std::vector<std::string>& warnings) {
    constexpr int kMooncakeBlockTokens = 512;
    constexpr double kLongestSpanDays = 90;
    if (times_.empty()) throw input::Error(path_, "the trace has no request with both a prompt and an answer");
    if (empty_ > 0)
      warnings.push_back(fmt::format("{}: rows with no prompt or no answer, as failed requests have, are left out: {}",
                                     path_, empty_));
    const auto [first, last] = std::ranges::minmax(times_);
    if (last - first > kLongestSpanDays * 86400) {
      throw input::Error(
          path_,
          fmt::format("the trace spans more than {:g} days; set `requests` to take its first ones", kLongestSpanDays));
    }
    for (std::size_t index = 0; index < times_.size(); ++index)
      requests_.list[index].earliest = sim::seconds(times_[index] - first);
    std::ranges::stable_sort(requests_.list, {}, &Request::earliest);
    requests_.block_tokens = kMooncakeBlockTokens;
    return std::move(requests_);
  }

 private:
  const std::string& path_;
  int most_;
  Requests requests_;
  std::vector<double> times_;
  std::unordered_map<std::int64_t, BlockId> ids_;
  int empty_ = 0;
};

// Empty unless the text is a time zone, or nothing. To pass over a "PM" would put the requests out of order.
std::optional<int> minutes_of_offset(std::string_view text) {
  if (text.empty() || text == "Z" || text == " UTC") return 0;
  unsigned hours = 0;
  unsigned minutes = 0;
  int length = 0;
  std::string zone(text);
  std::erase(zone, ':');
  const int fields = std::sscanf(zone.c_str(), "%*1[+-]%2u%n%2u%n", &hours, &length, &minutes, &length);
  if (fields < 1 || length != std::ssize(zone) || hours > 23 || minutes > 59) return std::nullopt;
  return (zone[0] == '-' ? -1 : 1) * static_cast<int>(60 * hours + minutes);
}

// "2023-11-16 18:15:46.6805900", with an offset such as "+00:00" in the later traces. The seconds are counted from
// 2020, which leaves a double the digits for microseconds.
std::optional<double> seconds_of_date(std::string_view cell) {
  namespace chrono = std::chrono;
  int year = 0;
  int month = 0;
  int day = 0;
  int hour = 0;
  int minute = 0;
  int length = 0;
  const int fields = std::sscanf(std::string(cell).c_str(), "%4d-%2d-%2d%*1[ T]%2d:%2d:%n", &year, &month, &day, &hour,
                                 &minute, &length);
  if (fields < 5 || length == 0) return std::nullopt;
  cell.remove_prefix(length);
  std::string digits(cell.substr(0, cell.find_first_not_of("0123456789.,")));
  std::ranges::replace(digits, ',', '.');
  const std::optional<double> second = input::parse_number(digits);
  const std::optional<int> offset = minutes_of_offset(cell.substr(digits.size()));
  const chrono::year_month_day date = chrono::year(year) / month / day;
  const bool is_time = hour >= 0 && hour < 24 && minute >= 0 && minute < 60 && second && *second <= 61;
  if (!date.ok() || !is_time || !offset) return std::nullopt;
  const chrono::days days = chrono::sys_days(date) - chrono::sys_days(chrono::year(2020) / 1 / 1);
  return 86400.0 * days.count() + 3600.0 * hour + 60.0 * (minute - *offset) + *second;
}

void read_table(const std::string& path, const input::Names& columns, bool has_dates, TraceRows& rows) {
  input::read_csv(path, columns, kLargestTrace, [&](int line, const std::vector<std::string_view>& cells) {
    if (rows.is_full()) return;
    const std::optional<double> seconds =
        has_dates ? seconds_of_date(cells[0]) : rows.number(line, columns[0], cells[0]);
    if (!seconds)
      rows.fail(line, fmt::format("expected a time like 2023-11-16 18:15:46.68, not '{}'", input::printable(cells[0])));
    rows.add(line, *seconds, rows.number(line, columns[1], cells[1]), rows.number(line, columns[2], cells[2]));
  });
}

void read_mooncake(std::string_view text, TraceRows& rows) {
  for (int line = 1; !text.empty() && !rows.is_full(); ++line) {
    const std::string_view record = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), record.size() + 1));
    if (record.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    try {
      const nlohmann::json entry = nlohmann::json::parse(record);
      rows.add(line, entry.at("timestamp").get<double>() / 1000, entry.at("input_length"), entry.at("output_length"),
               entry.value("hash_ids", std::vector<std::int64_t>()));
    } catch (const nlohmann::json::exception&) {
      rows.fail(line, "expected one JSON object with the numbers timestamp, input_length and output_length");
    }
  }
}

}  // namespace

Requests read_request_trace(const std::string& path, int most, std::vector<std::string>& warnings) {
  constexpr std::size_t kHeadBytes = 1 << 16;
  std::string text = input::read_file(path, kLargestTrace);
  // Headings are matched as read_csv does, whatever their case and spacing.
  std::string head;
  for (const unsigned char letter : std::string_view(text).substr(0, kHeadBytes)) {
    if (std::isalpha(letter) != 0) head += static_cast<char>(std::tolower(letter));
  }
  const auto names = [&](std::string_view column) { return head.find(column) != std::string::npos; };
  TraceRows rows(path, most);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw input::Error(path, "the file is in UTF-16; save it as UTF-8");
  if (names("inputlength")) {
    read_mooncake(text, rows);
    return rows.take(warnings);
  }
  text = std::string();
  if (names("contexttokens")) {
    read_table(path, {"TIMESTAMP", "ContextTokens", "GeneratedTokens"}, true, rows);
  } else if (names("requesttokens")) {
    read_table(path, {"Timestamp", "Request tokens", "Response tokens"}, false, rows);
  } else {
    throw input::Error(path,
                       "expected a trace with Azure's column ContextTokens, BurstGPT's Request tokens, or Mooncake's "
                       "key input_length");
  }
  return rows.take(warnings);
}

}  // namespace hopcast::serving
