#include "hopcast/planner/frameworks/reading/shell_values.hpp"

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>
#include <sstream>

#include <fmt/format.h>

namespace hopcast::planner::shell {
namespace {

bool is_mark(char letter) { return letter >= kUnset && letter <= kDoubtful; }

// Each flag with its values, after any words that come before the first.
std::vector<Words> group_by_flag(const Words& words) {
  std::vector<Words> groups;
  for (const std::string& word : words) {
    if (groups.empty() || is_flag(word)) groups.emplace_back();
    groups.back().push_back(word);
  }
  return groups;
}

Words merge_values(const std::string& name, const std::vector<Words>& values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) return values[0];
  std::vector<Words> lists;
  lists.reserve(values.size());
  for (const Words& value : values) lists.push_back(split_at_blanks(fmt::format("{}", fmt::join(value, " "))));
  const auto has_flag = [](const Words& list) { return std::ranges::any_of(list, is_flag); };
  if (std::ranges::none_of(lists, has_flag)) return {marked(kUnknown, "$" + name)};
  return {fmt::format("{}", fmt::join(merge_arguments(lists), " "))};
}

}  // namespace

std::string marked(char mark, std::string_view written) {
  std::string text = without_marks(written.substr(0, 60));
  // It stays one word wherever it goes, and is not expanded again.
  std::ranges::replace_if(
      text, [](char letter) { return letter == ' ' || letter == '\t' || letter == '\n'; }, '_');
  std::erase_if(text,
                [](char letter) { return std::string_view("\"'`\\(){}").find(letter) != std::string_view::npos; });
  return mark + text + kEndOfMark;
}

bool is_known(std::string_view text) { return std::ranges::none_of(text, is_mark); }

std::string without_marks(std::string_view text) {
  std::string plain(text);
  std::erase_if(plain, is_mark);
  return plain;
}

std::optional<std::string> with_nothing_set(std::string_view text) {
  std::string plain;
  bool is_in_mark = false;
  for (const char letter : text) {
    if (letter == kUnknown || letter == kDoubtful) return std::nullopt;
    if (!is_in_mark && letter != kUnset) plain += letter;
    if (is_mark(letter)) is_in_mark = letter == kUnset;
  }
  return plain;
}

bool is_of_name(unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; }

bool is_flag(std::string_view word) {
  if (word.starts_with(kDoubtful)) word.remove_prefix(1);
  return word.size() > 2 && word.starts_with("--") && word[2] != '-';
}

Words split_at_blanks(std::string_view text) {
  std::istringstream stream{std::string(text)};
  return {std::istream_iterator<std::string>(stream), {}};
}

Words merge_arguments(const std::vector<Words>& lists) {
  std::map<Words, std::size_t> lists_with;
  std::vector<Words> in_order;
  for (const Words& list : lists) {
    std::set<Words> seen;
    for (const Words& group : group_by_flag(list)) {
      if (seen.insert(group).second && lists_with[group]++ == 0) in_order.push_back(group);
    }
  }
  // Words before a flag would otherwise pass for the values of another.
  std::ranges::stable_partition(in_order, [](const Words& group) { return !is_flag(group[0]); });
  Words merged;
  for (Words& group : in_order) {
    const bool is_in_all = lists_with[group] == lists.size();
    if (!is_in_all && is_flag(group[0]) && !group[0].starts_with(kDoubtful)) group[0].insert(0, 1, kDoubtful);
    merged.insert(merged.end(), group.begin(), group.end());
  }
  return merged;
}

Variables merge_branches(const std::vector<Variables>& branches) {
  Variables merged;
  for (const Variables& branch : branches) {
    for (const auto& [name, unused] : branch) {
      if (merged.contains(name)) continue;
      std::vector<Words> values;
      values.reserve(branches.size());
      for (const Variables& other : branches) values.push_back(other.contains(name) ? other.at(name) : Words());
      merged[name] = merge_values(name, values);
    }
  }
  return merged;
}

}  // namespace hopcast::planner::shell
