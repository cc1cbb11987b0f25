// The keys of one object in a file. A row gives a key its check, its schema and its help.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>

#include "hopcast/input/object.hpp"

namespace hopcast::input {

// A `count` is a whole number. `nested` is an object or a list, which has a table or rules of its own.
enum class KeyType { count, number, size, flag, text, nested };
inline constexpr std::array<std::string_view, 6> kKeyTypeNames = {"count", "number", "size", "flag", "text", "nested"};
constexpr std::string_view name_of(KeyType value) { return kKeyTypeNames[static_cast<int>(value)]; }

struct FileKey {
  std::string_view name;
  KeyType type = KeyType::text;
  std::string_view help;
  Range range;                                // the widest, where another key may narrow it
  std::span<const std::string_view> choices;  // of a text, if it has only some
};

// Refers to the rows, which are constants.
class KeyTable {
 public:
  constexpr explicit KeyTable(std::span<const FileKey> rows) : rows_(rows) {}

  std::span<const FileKey> rows() const { return rows_; }
  Names names() const;

  // As the Object's own, with the range of the key's row. They throw std::logic_error if it has no row of that type.
  int count(const Object& file, std::string_view key, std::optional<int> fallback = {}) const;
  double number(const Object& file, std::string_view key, std::optional<double> fallback = {}) const;
  sim::Bytes size(const Object& file, std::string_view key) const;

 private:
  Range range_of(std::string_view key, KeyType type) const;

  std::span<const FileKey> rows_;
};

}  // namespace hopcast::input
