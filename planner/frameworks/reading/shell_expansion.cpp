#include "hopcast/planner/frameworks/reading/shell_expansion.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/format.h>

#include "hopcast/input/error.hpp"
#include "hopcast/planner/frameworks/reading/shell_syntax.hpp"

namespace hopcast::planner::shell {
namespace {

std::string joined(const Words& words) { return fmt::format("{}", fmt::join(words, " ")); }

// Of the name at the front: a variable's, or one letter for an argument or a special parameter.
std::size_t name_length(std::string_view text, bool is_in_braces) {
  if (text.empty()) return 0;
  if (std::string_view("@*#?$!").find(text[0]) != std::string_view::npos) return 1;
  if (std::isdigit(static_cast<unsigned char>(text[0])) != 0 && !is_in_braces) return 1;
  return std::ranges::find_if_not(text, is_of_name) - text.begin();
}

// A scheduler or the shell sets these, so they are not merely unset.
bool is_set_from_outside(std::string_view name) {
  constexpr auto kPrefixes =
      std::to_array<std::string_view>({"SLURM_", "OMPI_", "PMI_", "PBS_", "LSB_", "BASH_", "0", "?", "$", "!"});
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) { return name.starts_with(prefix); });
}

void append_values(const Words& values, bool splits, Words& fields) {
  for (std::size_t index = 0; index < values.size(); ++index) {
    if (index > 0) fields.emplace_back();
    for (const char letter : values[index]) {
      if (splits && std::isspace(static_cast<unsigned char>(letter)) != 0) {
        fields.emplace_back();
      } else {
        fields.back() += letter;
      }
    }
  }
}

// Where the expansion that begins at `at` ends.
std::size_t end_of_expansion(std::string_view word, std::size_t at) {
  const std::string_view rest = word.substr(at + 1);
  if (word[at] == '`' || rest.starts_with('(') || rest.starts_with('{'))
    return std::min(end_of_group(word, at), word.size());
  return at + 1 + name_length(rest, false);
}

}  // namespace

void Expander::spend(std::size_t letters) {
  constexpr std::size_t kMostLetters = 20'000'000;
  spent_ += letters + 1;
  if (spent_ > kMostLetters)
    throw input::Error(source_, "this script is too long, or its variables too large, to work out");
}

Words Expander::fields(std::string_view word) {
  Words fields(1);
  expand(word, /*is_quoted=*/false, /*splits=*/true, fields);
  std::erase(fields, "");
  return fields;
}

std::string Expander::text(std::string_view word) {
  Words fields(1);
  expand(word, /*is_quoted=*/false, /*splits=*/false, fields);
  return joined(fields);
}

std::string Expander::document(std::string_view lines) {
  std::string escaped;
  for (const char letter : lines) escaped += letter == '"' ? "\\\"" : std::string(1, letter);
  Words fields(1);
  expand(escaped, /*is_quoted=*/true, /*splits=*/false, fields);
  return joined(fields);
}

Number Expander::number(std::string_view expression) {
  return calculate(text(expression),
                   [&](std::string_view name) { return whole_number(joined(value_of(std::string(name)))); });
}

std::optional<std::string> Expander::assuming_nothing_set(std::string_view value) {
  std::optional<std::string> plain = with_nothing_set(value);
  const std::size_t begin = value.find(kUnset);
  if (plain && begin != std::string_view::npos)
    assumed_unset_.insert(without_marks(value.substr(begin, value.find(kEndOfMark, begin) - begin)));
  return plain;
}

void Expander::expand(std::string_view word, bool is_quoted, bool splits, Words& fields) {
  spend(word.size());
  for (std::size_t at = 0; at < word.size();) {
    const char letter = word[at];
    std::size_t end = at + 1;
    if (letter == kUnset || letter == kUnknown) {
      end = std::min(word.find(kEndOfMark, at), word.size() - 1) + 1;
      fields.back() += word.substr(at, end - at);
    } else if (letter == '\\' && end < word.size()) {
      const char next = word[end++];
      if (is_quoted && std::string_view("$`\"\\\n").find(next) == std::string_view::npos) fields.back() += letter;
      if (next != '\n') fields.back() += next;
    } else if (letter == '"' || (letter == '\'' && !is_quoted)) {
      const std::size_t closed = end_of_group(word, at);
      end = std::min(closed, word.size());
      const std::string_view inner = word.substr(at + 1, end - at - (closed == end ? 2 : 1));
      if (letter == '\'') fields.back() += inner;
      if (letter == '"') expand(inner, /*is_quoted=*/true, /*splits=*/false, fields);
    } else if (letter == '$' || letter == '`') {
      end = end_of_expansion(word, at);
      append_values(substitute(word.substr(at, end - at)), splits, fields);
    } else {
      fields.back() += letter;
    }
    at = end;
  }
}

Words Expander::substitute(std::string_view written) {
  const auto inside = [&](std::size_t before, std::size_t after) {
    return written.size() >= before + after ? written.substr(before, written.size() - before - after) : "";
  };
  if (written == "$") return {"$"};
  if (written.starts_with("$((") && written.ends_with("))")) {
    const Number value = number(inside(3, 2));
    return {value ? std::to_string(*value) : marked(kUnknown, written)};
  }
  if (written.starts_with("$(") || written.starts_with('`')) return {output_of(inside(written[0] == '`' ? 1 : 2, 1))};
  if (written.starts_with("${")) return parameter(inside(2, 1));
  return parameter(written.substr(1));
}

// Only a here-document, and the commands that scripts do their sums with, are followed.
std::string Expander::output_of(std::string_view command) {
  const std::size_t first_break = command.find('\n');
  const std::size_t last_break = command.rfind('\n', command.find_last_not_of(" \t\n"));
  if (command.starts_with("cat <<") && first_break < last_break && last_break != std::string_view::npos)
    return document(command.substr(first_break + 1, last_break - first_break - 1));
  const std::size_t pipe = command.find('|');
  const bool is_sum = command.starts_with("expr ") || (command.starts_with("echo ") && command.ends_with("bc"));
  if (const Number value = is_sum ? number(command.substr(5, pipe - 5)) : Number()) return std::to_string(*value);
  return marked(kUnknown, "the-output-of-" + std::string(command.substr(0, command.find(' '))));
}

Words Expander::value_of(const std::string& name) {
  if (name == "@" || name == "*") return arguments;
  if (name == "#" && arguments.empty()) assumed_unset_.insert("arguments");
  if (name == "#") return {std::to_string(arguments.size())};
  if (const Number place = whole_number(name); place && *place >= 1 && *place <= std::ssize(arguments))
    return {arguments[*place - 1]};
  const auto found = variables.find(name);
  if (found == variables.end()) return {marked(is_set_from_outside(name) ? kUnknown : kUnset, "$" + name)};
  for (const std::string& element : found->second) spend(element.size());
  return found->second;
}

// What is within the braces of ${...}.
Words Expander::parameter(std::string_view inside) {
  const std::string name(inside.substr(0, name_length(inside, true)));
  std::string_view rest = inside.substr(name.size());
  Words value = value_of(name);
  Words unknown = {marked(kUnknown, fmt::format("${}", inside))};
  const std::size_t close = rest.find(']');
  if (rest.starts_with("[@]") || rest.starts_with("[*]")) {
    rest.remove_prefix(3);
  } else if (rest.starts_with('[') && close != std::string_view::npos) {
    const Number index = number(rest.substr(1, close - 1));
    if (!index || *index < 0 || *index >= std::ssize(value)) return unknown;
    value = {value[*index]};
    rest.remove_prefix(close + 1);
  } else if (name != "@" && name != "*") {
    value.resize(1);
  }
  if (rest.empty()) return value;

  const bool tests_emptiness = rest.starts_with(':');
  rest.remove_prefix(tests_emptiness ? 1 : 0);
  if (rest.starts_with('?')) return value;
  if (rest.empty() || std::string_view("-=+").find(rest[0]) == std::string_view::npos) return unknown;
  const std::optional<std::string> plain = assuming_nothing_set(joined(value));
  if (!plain) return rest[0] == '+' ? unknown : value;
  const bool is_missing = plain->empty() && (tests_emptiness || !variables.contains(name));
  if (rest[0] == '+') return is_missing ? Words() : Words{text(rest.substr(1))};
  if (!is_missing) return value;
  value = {text(rest.substr(1))};
  if (rest[0] == '=') variables[name] = value;
  return value;
}

}  // namespace hopcast::planner::shell
