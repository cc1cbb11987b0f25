// A JSON object that remembers where each of its values came from, so that any complaint can name the file or
// flag, the key, the cause and the nearest valid choice.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json_fwd.hpp>

#include "hopcast/input/error.hpp"
#include "hopcast/sim/units.hpp"

namespace hopcast::input {

// The newest format_version that this program reads, and the one that it writes.
inline constexpr int kFormatVersion = 1;

struct Range {
  double low = 0;
  double high = 0;
};

class Object {
 public:
  // Empty; its keys are said to come from `source`.
  explicit Object(std::string source = "");
  // Comments and a byte-order mark are allowed; a key given twice is not.
  static Object parse(std::string_view text, std::string source);
  // As Python writes it, with Infinity and NaN, which become text. Keys that `keeps` turns down are dropped unread.
  using KeyFilter = std::function<bool(std::string_view key)>;
  static Object parse_python(std::string_view text, std::string source, const KeyFilter& keeps);
  static Object load(const std::string& path);

  // A copy with one value set, as a flag sets it: JSON if the text is JSON, else a string. `key` may be a path
  // such as "node_types.0.nodes". A name on the way, as in "gpu.sms", becomes {"base": name}.
  Object with(std::string_view key, std::string_view text, std::string origin) const;
  // The same for a plain key and a value that is a string, whatever it looks like.
  Object with_text(std::string_view key, std::string_view text, std::string origin) const;
  // A copy that takes the keys it lacks from `defaults`.
  Object over(const Object& defaults) const;
  Object from(std::string source) const;
  Object without(const Names& keys) const;

  // A null value counts as absent. Numbers and booleans may be written as strings.
  bool has(std::string_view key) const;
  bool has_object(std::string_view key) const;
  // Whether the key is there, with the value null.
  bool is_null(std::string_view key) const;
  // Whether it has a value other than false, zero or an empty one.
  bool is_set(std::string_view key) const;
  std::vector<std::string> keys() const;
  // Refuses any other key but "description", "$schema" and a known "format_version".
  void allow_only(const Names& known) const;

  // Each of these fails if the key is absent and there is no fallback.
  int count(std::string_view key, Range range, std::optional<int> fallback = {}) const;
  double number(std::string_view key, Range range, std::optional<double> fallback = {}) const;
  sim::Bytes size(std::string_view key, Range range, std::optional<sim::Bytes> fallback = {}) const;
  bool flag(std::string_view key, std::optional<bool> fallback = {}) const;
  std::string text(std::string_view key, const std::optional<std::string>& fallback = {}) const;
  std::size_t index_in(std::string_view key, const Names& names) const;
  Object object(std::string_view key) const;
  std::vector<Object> objects(std::string_view key) const;
  // The items of a list, or else the one value.
  std::vector<std::string> texts(std::string_view key) const;
  // A list of numbers is one row, as is text such as "7,9"; a list of such lists has one row each.
  std::vector<std::vector<double>> rows(std::string_view key, Range range) const;

  // For an enumeration whose names are listed in its own order.
  template <class Enum, std::size_t N>
  Enum choice(std::string_view key, const std::array<std::string_view, N>& names,
              std::optional<Enum> fallback = {}) const {
    return fallback && !has(key) ? *fallback : static_cast<Enum>(index_in(key, {names.begin(), names.end()}));
  }

  // As JSON.
  std::string dump() const;

  const std::string& source() const { return source_; }
  // "cluster.json: nodes", or the flag that set the key.
  std::string where(std::string_view key) const;
  [[noreturn]] void fail(std::string_view key, const std::string& cause) const;

 private:
  static Object parse(std::string_view text, std::string source, const KeyFilter& keeps);
  const nlohmann::ordered_json& required(std::string_view key) const;
  double in_range(std::string_view key, std::optional<double> value, Range range, bool whole) const;
  Object child(const nlohmann::ordered_json& value, const std::string& key) const;

  std::shared_ptr<const nlohmann::ordered_json> value_;
  std::string source_;
  std::string path_;                            // of this object in its file, with a trailing dot
  std::map<std::string, std::string> origins_;  // by path, of the values that with() set
};

// The entry `name` of a built-in catalogue. Otherwise fails at `where`, calling the entries `noun`.
Object look_up(const Object& catalogue, const std::string& name, const std::string& noun, const std::string& where);

// Whether a --cluster or --model argument means a file rather than a preset.
bool names_a_file(const std::string& argument, const Object& presets);

}  // namespace hopcast::input
