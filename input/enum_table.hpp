// An enumeration's traits are a table with a row for each value, in their order. Each row has its `value` and `name`.
#pragma once

#include <array>
#include <string_view>

namespace hopcast::input {

// Does not compile if a row is out of its place.
template <class Row, std::size_t N>
consteval std::array<std::string_view, N> names_in(const std::array<Row, N>& table) {
  std::array<std::string_view, N> names;
  for (std::size_t index = 0; index < N; ++index)
    names.at(static_cast<std::size_t>(table[index].value) == index ? index : N) = table[index].name;
  return names;
}

}  // namespace hopcast::input
