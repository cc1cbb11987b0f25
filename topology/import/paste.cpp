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
void remove_labels(Paste& paste) {
  const auto first_word = [](const std::string& line) { return line.substr(0, line.find_first_of(" \t")); };
  const auto rest = [&](const std::string& line) { return boost::trim_copy(line.substr(first_word(line).size())); };
  std::vector<std::string> labels;
  for (const std::string& line : paste.lines) {
    if (!line.empty()) labels.push_back(first_word(line));
  }
  const std::string label = commonest_of(labels);
  if (label != ">" && !label.ends_with(':')) return;

  // Hosts that run one program begin with the same line.
  const std::string opening = rest(*std::ranges::find(paste.lines, label, first_word));
  const auto is_other = [&](const std::string& line) {
    return first_word(line) != label && first_word(line).ends_with(':');
  };
  const auto second = std::ranges::find_if(
      paste.lines, [&](const std::string& line) { return is_other(line) && rest(line) == opening; });
  const auto is_label = [](const std::string& word) { return word.ends_with(':'); };
  if (second != paste.lines.end() && 10 * std::ranges::count_if(labels, is_label) >= 8 * std::ssize(labels)) {
    paste.second_host = second - paste.lines.begin();
  } else if (2 * std::ranges::count(labels, label) < std::ssize(labels)) {
    return;
  }
  for (std::string& line : paste.lines) {
    if (paste.second_host && is_other(line))
      line.clear();
    else if (first_word(line) == label)
      line = rest(line);
  }
}

}  // namespace

std::string Paste::where(std::size_t index) const { return fmt::format("{}: line {}", source, index + 1); }

void Paste::fail(std::size_t index, const std::string& cause) const { throw input::Error(where(index), cause); }

Paste clean_paste(std::string_view text, std::string source) {
  constexpr std::size_t kMostLines = 2'000'000;
  // A web page may have lost a colour code's escape character, or replaced it. mpirun's tag can come within a line.
  static const std::regex marks(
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
  remove_labels(paste);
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
