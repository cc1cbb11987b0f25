// A file as people paste it, with what terminals, launchers and web pages add taken off.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hopcast::topology {

struct Paste {
  std::string source;
  std::vector<std::string> lines;          // trimmed; blank ones are kept, so that they are numbered as in the file
  bool may_be_cut = false;                 // the last line has no line break
  std::optional<std::size_t> second_host;  // a line of it, if several hosts' are labelled; only one's are kept

  // "topo.txt: line 3"
  std::string where(std::size_t index) const;
  [[noreturn]] void fail(std::size_t index, const std::string& cause) const;
  bool is_open_end(std::size_t index) const { return may_be_cut && index + 1 == lines.size(); }
};

Paste clean_paste(std::string_view text, std::string source);

std::vector<std::string> split_words(const std::string& line);

// The whole number that `text` begins with, or -1.
int leading_number(std::string_view text, int base = 10);

// Longer lines are none of those that a regular expression looks for, and could overflow its stack.
inline constexpr std::size_t kLongestRecord = 500;

}  // namespace hopcast::topology
