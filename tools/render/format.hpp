// Text for people.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "hopcast/cost_models/links/machine.hpp"

namespace hopcast::tools {

using Row = std::vector<std::string>;

// `alignment` has '<' or '>' for each column.
std::string table(std::string_view alignment, const std::vector<Row>& rows);

// Broken at spaces to fit 100 columns, with a final newline. `hanging` begins each line but the first.
std::string paragraph(std::string_view text, std::string_view hanging = "");

std::string percent(double share);                         // "12.3%"
std::string grouped(double count);                         // "1,234,567"
std::string abbreviated(double count);                     // "70.6B"
std::string counted(double count, std::string_view noun);  // "1 GPU", "1,024 GPUs"

// "a, b or c"
std::string listed(const std::vector<std::string>& items, std::string_view conjunction);

// "Cluster  dgx-h100: 64 GPUs; ..."
std::string cluster_line(const topology::Cluster& cluster);

// So that a shell reads it as one word.
std::string shell_word(std::string_view text);

}  // namespace hopcast::tools
