// Text as it comes from a terminal or an editor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/input/paste.hpp"
#include "hopcast/input/stream.hpp"

namespace hopcast::traces {

using input::plain_text;

// Any white space separates them.
std::vector<std::string_view> words_in(std::string_view line);
// All of `word`, and not negative.
std::optional<std::uint64_t> whole_number(std::string_view word, int base = 10);

// Where JSON begins, after any byte-order mark and a prompt or two.
std::optional<std::size_t> json_start(std::string_view head);

// "file:line"
std::string at_line(const std::string& path, std::int64_t line);

}  // namespace hopcast::traces
