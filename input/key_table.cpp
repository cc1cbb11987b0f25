#include "hopcast/input/key_table.hpp"

#include <algorithm>
#include <stdexcept>

#include <fmt/core.h>

namespace hopcast::input {

Names KeyTable::names() const {
  Names names;
  for (const FileKey& row : rows_) names.push_back(row.name);
  return names;
}

int KeyTable::count(const Object& file, std::string_view key, std::optional<int> fallback) const {
  return file.count(key, range_of(key, KeyType::count), fallback);
}

double KeyTable::number(const Object& file, std::string_view key, std::optional<double> fallback) const {
  return file.number(key, range_of(key, KeyType::number), fallback);
}

sim::Bytes KeyTable::size(const Object& file, std::string_view key) const {
  return file.size(key, range_of(key, KeyType::size));
}

Range KeyTable::range_of(std::string_view key, KeyType type) const {
  const auto row = std::ranges::find(rows_, key, &FileKey::name);
  if (row == rows_.end() || row->type != type)
    throw std::logic_error(fmt::format("no row declares '{}' as a {}", key, name_of(type)));
  return row->range;
}

}  // namespace hopcast::input
