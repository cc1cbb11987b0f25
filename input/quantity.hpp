#pragma once

#include <optional>
#include <string_view>

namespace hopcast::input {

// A size or count as people write it: "4096", "1e6", "64KiB", "1MB" (decimal), and "8k" or "1G" (binary, as in
// nccl-tests). Empty if the text is anything else.
std::optional<double> parse_quantity(std::string_view text);

// A number with no suffix.
std::optional<double> parse_number(std::string_view text);

}  // namespace hopcast::input
