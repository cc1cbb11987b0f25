#include "hopcast/topology/import/paste.hpp"

#include <charconv>
#include <iterator>
#include <regex>
#include <sstream>

#include <boost/algorithm/string/replace.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <fmt/core.h>

#include "hopcast/topology/import/survey.hpp"

namespace hopcast::topology {
namespace {

// pdsh's "node7:", srun's "0:" and a quotation's ">" begin most lines, which no word of the formats themselves does.
void remove_labels(std::vector<std::string>& lines) {
  const auto first_word = [](const std::string& line) { return line.substr(0, line.find_first_of(" \t")); };
  std::vector<std::string> labels;
  for (const std::string& line : lines) {
    if (!line.empty()) labels.push_back(first_word(line));
  }
  const std::string label = commonest_of(labels);
  if ((label != ">" && !label.ends_with(':')) || 2 * std::ranges::count(labels, label) < std::ssize(labels)) return;
  for (std::string& line : lines) {
    if (first_word(line) == label) line = boost::trim_copy(line.substr(label.size()));
  }
}

}  // namespace

std::string Paste::where(std::size_t index) const { return fmt::format("{}: line {}", source, index + 1); }

void Paste::fail(std::size_t index, const std::string& cause) const { throw input::Error(where(index), cause); }

Paste clean_paste(std::string_view text, std::string source) {
  constexpr std::size_t kMostLines = 2'000'000;
  // A web page may have lost a colour code's escape character, or replaced it. mpirun's tag can come within a line.
  const std::regex marks(
      R"((\x1b|\xef\xbf\xbd|\^\[)?\[[0-9;]{1,20}m|\x1b\[[0-9;?]{0,20}[A-Za-z]|\[\d{1,9},\d{1,9}\]<std(out|err)>:)");
  std::string plain(text.substr(text.starts_with("\xef\xbb\xbf") ? 3 : 0));
  boost::replace_all(plain, "\xc2\xa0", " ");
  if (plain.find('\n') == std::string::npos) std::ranges::replace(plain, '\r', '\n');

  Paste paste = {std::move(source), {}, !plain.ends_with('\n')};
  std::istringstream stream(plain);
  for (std::string line; std::getline(stream, line);) {
    if (paste.lines.size() == kMostLines) paste.fail(kMostLines, fmt::format("the limit is {} lines", kMostLines));
    if (line.find('[') != std::string::npos) line = std::regex_replace(line, marks, "");
    paste.lines.push_back(boost::trim_copy(line));
  }
  remove_labels(paste.lines);
  return paste;
}

std::vector<std::string> split_words(const std::string& line) {
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), {}};
}

int leading_number(std::string_view text, int base) {
  int value = -1;
  std::from_chars(text.data(), text.data() + text.size(), value, base);
  return std::max(value, -1);
}

}  // namespace hopcast::topology
