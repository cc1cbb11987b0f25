// Bad input, and the wording that points to the nearest valid choice.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace hopcast::input {

// The user's mistake rather than the program's. The message reads "where: cause".
struct Error : std::runtime_error {
  Error(const std::string& where, const std::string& cause) : std::runtime_error(where + ": " + cause) {}
};

using Names = std::vector<std::string_view>;

// "did you mean 'x'?" if one choice is close to `given`, else the list of choices.
std::string suggestion(std::string_view given, const Names& choices);

// "try 4 or 8": the nearest values in 1..limit on each side of `given` that are valid. Empty if none is.
std::string nearest_counts(std::int64_t given, std::int64_t limit, const std::function<bool(std::int64_t)>& valid);

// A user's text, shortened and with control characters made visible, to be quoted in a message.
std::string printable(std::string_view text);

}  // namespace hopcast::input
