#include "tests/fuzz/mutation.hpp"

#include <algorithm>
#include <array>
#include <string_view>

namespace hopcast::fuzz {
namespace {

constexpr std::string_view kDigits = "0123456789.";
constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_-0123456789";

// The edges of the types that numbers are read into, and values of other types.
constexpr std::array kValues = {"0",
                                "1",
                                "2",
                                "3",
                                "4",
                                "7",
                                "8",
                                "16",
                                "64",
                                "-1",
                                "0.5",
                                "255",
                                "4096",
                                "32768",
                                "65536",
                                "1048575",
                                "1048576",
                                "999999999",
                                "2147483647",
                                "2147483648",
                                "-2147483648",
                                "4294967296",
                                "9007199254740993",
                                "9223372036854775807",
                                "-9223372036854775808",
                                "18446744073709551615",
                                "1e-9",
                                "1e-320",
                                "1e12",
                                "1e18",
                                "1e308",
                                "-1e308",
                                "nan",
                                "inf",
                                "null",
                                "true",
                                "false",
                                "[]",
                                "[[]]",
                                "{}",
                                "\"\"",
                                "\"8k\"",
                                ""};

struct Span {
  std::size_t start = 0;
  std::size_t size = 0;
};

// The first run of such characters that ends after `place`. Empty, at the end, if there is none.
Span run_near(const std::string& text, std::size_t place, std::string_view characters) {
  const std::size_t inside = text.find_first_of(characters, place);
  if (inside == std::string::npos) return {text.size(), 0};
  const std::size_t start = text.find_last_not_of(characters, inside) + 1;
  return {start, std::min(text.find_first_not_of(characters, inside), text.size()) - start};
}

// With its line break.
Span line_at(const std::string& text, std::size_t place) {
  const std::size_t start = place == 0 ? 0 : text.rfind('\n', place - 1) + 1;
  return {start, std::min(text.find('\n', place), text.size() - 1) + 1 - start};
}

}  // namespace

std::string mutated(std::string text, const std::vector<std::string>& words, std::minstd_rand& random) {
  enum Edit { kNumber, kWordToValue, kWord, kWordFromText, kNewKey, kCopyLine, kDropLine };
  constexpr std::array kEdits = {kNumber,       kNumber, kNumber,   kWordToValue, kWord,
                                 kWordFromText, kNewKey, kCopyLine, kDropLine};
  if (text.empty()) return text;
  const auto any_of = [&](const auto& choices) { return choices[random() % choices.size()]; };
  const auto anywhere = [&] { return random() % text.size(); };
  const auto copy_of = [&](Span span) { return text.substr(span.start, span.size); };
  const auto replace = [&](Span span, const std::string& with) { return text.replace(span.start, span.size, with); };
  const Span word = run_near(text, anywhere(), kLetters);
  const Span line = line_at(text, anywhere());
  switch (any_of(kEdits)) {
    case kNumber: {
      const Span number = run_near(text, anywhere(), kDigits);
      return replace(number, any_of(kValues));
    }
    case kWordToValue:
      return replace(word, any_of(kValues));
    case kWord:
      return replace(word, any_of(words));
    case kWordFromText:
      return replace(word, copy_of(run_near(text, anywhere(), kLetters)));
    case kNewKey: {
      // The line comes twice, once with another first word.
      const std::string original = copy_of(line);
      replace(run_near(text, line.start, kLetters), any_of(words));
      return text.insert(line.start, original);
    }
    case kCopyLine:
      return replace({line.start, 0}, copy_of(line_at(text, anywhere())));
    default:
      return replace(line, "");
  }
}

}  // namespace hopcast::fuzz
