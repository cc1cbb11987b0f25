#include "hopcast/input/object.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/files.hpp"
#include "hopcast/input/inline_json.hpp"
#include "hopcast/input/quantity.hpp"

namespace hopcast::input {
namespace {

using Json = nlohmann::ordered_json;

constexpr sim::Bytes kLargestFile = sim::mebibytes(4);
constexpr int kDeepest = 32;
constexpr std::size_t kMostKeys = 4096;

std::string shown(const Json& value) { return printable(value.dump(-1, ' ', false, Json::error_handler_t::replace)); }

// Throws Json::exception for text that is not JSON.
Json parse_json(std::string_view text, const std::string& source, const Object::KeyFilter& keeps = {}) {
  std::vector<std::set<std::string>> keys;  // of each open object, by its depth
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) throw Error(source, fmt::format("nested more than {} levels deep", kDeepest));
    // The end of a dropped object is not reported, so the open ones are found by their depth.
    if (event == Json::parse_event_t::object_start) {
      keys.resize(depth);
      keys.emplace_back();
    }
    if (event != Json::parse_event_t::key) return true;
    keys.resize(depth);
    if (keeps && !keeps(value.get_ref<const std::string&>())) return false;
    if (!keys.back().insert(value.get<std::string>()).second) {
      throw Error(source, fmt::format("the key {} is given twice; keep one", shown(value)));
    }
    if (keys.back().size() > kMostKeys) throw Error(source, fmt::format("an object has over {} keys", kMostKeys));
    return true;
  };
  return Json::parse(text, check, /*allow_exceptions=*/true, /*ignore_comments=*/true);
}

std::string with_non_finite_numbers_quoted(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"-Infinity", "Infinity", "NaN"};
  std::string quoted;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(kWords, [&](std::string_view each) { return text.starts_with(each); });
    if (!in_string && word != kWords.end()) {
      quoted += fmt::format("\"{}\"", *word);
      text.remove_prefix(word->size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view character = text.substr(0, in_string && text[0] == '\\' ? 2 : 1);
    quoted += character;
    text.remove_prefix(character.size());
  }
  return quoted;
}

// The place for `part` in `parent`, made if need be.
Json& member(Json& parent, const std::string& part, const std::string& origin) {
  if (parent.is_string()) parent = Json{{"base", parent}};
  if (parent.is_object() || parent.is_null()) return parent[part];
  const double index = parse_number(part).value_or(-1);
  if (!parent.is_array() || index < 0 || index >= parent.size()) {
    throw Error(origin, fmt::format("there is no '{}' in {}", printable(part), shown(parent)));
  }
  return parent[static_cast<std::size_t>(index)];
}

std::optional<double> numeric(const Json& value, std::optional<double> (*parse)(std::string_view)) {
  if (value.is_number()) return value.get<double>();
  return value.is_string() ? parse(value.get<std::string>()) : std::nullopt;
}

}  // namespace

Object::Object(std::string source) : value_(std::make_shared<Json>(Json::object())), source_(std::move(source)) {}

Object Object::parse(std::string_view text, std::string source) { return parse(text, std::move(source), {}); }

Object Object::parse_python(std::string_view text, std::string source, const KeyFilter& keeps) {
  return parse(with_non_finite_numbers_quoted(text), std::move(source), keeps);
}

Object Object::parse(std::string_view text, std::string source, const KeyFilter& keeps) {
  Object object(std::move(source));
  try {
    object.value_ = std::make_shared<Json>(parse_json(text, object.source_, keeps));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    throw Error(object.source_,
                fmt::format("not valid JSON in UTF-8: {}", message.substr(message.find("] ") + 2, 240)));
  }
  if (!object.value_->is_object()) throw Error(object.source_, "expected a JSON object, not " + shown(*object.value_));
  if (object.number("format_version", {1, 1e9}, 1) > kFormatVersion) {
    object.fail("format_version", fmt::format("written by a newer hopcast; this one reads up to {}", kFormatVersion));
  }
  return object;
}

Object Object::load(const std::string& path) {
  return is_inline(path) ? parse(path, "inline JSON") : parse(read_file(path, kLargestFile), path);
}

Object Object::with(std::string_view key, std::string_view text, std::string origin) const {
  auto root = std::make_shared<Json>(*value_);
  Json* place = root.get();
  int depth = 0;
  for (std::size_t begin = 0; begin <= key.size();) {
    if (++depth > kDeepest) throw Error(origin, fmt::format("nested more than {} levels deep", kDeepest));
    const std::size_t end = std::min(key.find('.', begin), key.size());
    place = &member(*place, std::string(key.substr(begin, end - begin)), origin);
    begin = end + 1;
  }
  *place = Json::accept(text) ? parse_json(text, origin) : Json(text);

  Object copy = *this;
  copy.value_ = std::move(root);
  copy.origins_[path_ + std::string(key)] = std::move(origin);
  return copy;
}

Object Object::with_text(std::string_view key, std::string_view text, std::string origin) const {
  Object copy = with(key, "null", std::move(origin));
  auto root = std::make_shared<Json>(*copy.value_);
  (*root)[std::string(key)] = text;
  copy.value_ = std::move(root);
  return copy;
}

Object Object::over(const Object& defaults) const {
  auto merged = std::make_shared<Json>(*value_);
  for (const auto& [key, value] : defaults.value_->items()) {
    if (!has(key)) (*merged)[key] = value;
  }
  Object copy = *this;
  copy.value_ = std::move(merged);
  return copy;
}

Object Object::from(std::string source) const {
  Object copy(std::move(source));
  copy.value_ = value_;
  return copy;
}

Object Object::without(const Names& keys) const {
  auto rest = std::make_shared<Json>(*value_);
  for (const std::string_view key : keys) rest->erase(std::string(key));
  Object copy = *this;
  copy.value_ = std::move(rest);
  return copy;
}

bool Object::has(std::string_view key) const {
  const auto found = value_->find(std::string(key));
  return found != value_->end() && !found->is_null();
}

bool Object::is_null(std::string_view key) const { return value_->contains(std::string(key)) && !has(key); }

bool Object::is_set(std::string_view key) const {
  if (!has(key)) return false;
  const Json& value = required(key);
  return !value.empty() && value != Json(false) && value != Json(0);
}

bool Object::has_object(std::string_view key) const { return has(key) && required(key).is_object(); }

std::vector<std::string> Object::keys() const {
  std::vector<std::string> keys;
  for (const auto& item : value_->items()) keys.push_back(item.key());
  return keys;
}

void Object::allow_only(const Names& known) const {
  for (const std::string& key : keys()) {
    if (key == "description" || key == "$schema" || key == "format_version") continue;
    if (std::find(known.begin(), known.end(), key) == known.end()) fail(key, "unknown key; " + suggestion(key, known));
  }
}

const Json& Object::required(std::string_view key) const {
  if (!has(key)) fail(key, "this is required");
  return value_->at(std::string(key));
}

double Object::in_range(std::string_view key, std::optional<double> value, Range range, bool whole) const {
  if (!value || (whole && *value != std::floor(*value))) {
    fail(key, fmt::format("expected a {}number, not {}", whole ? "whole " : "", shown(required(key))));
  }
  if (*value < range.low || *value > range.high) {
    fail(key, fmt::format("{} is outside {} to {}; the nearest valid value is {}", shown(required(key)), range.low,
                          range.high, std::clamp(*value, range.low, range.high)));
  }
  return *value;
}

int Object::count(std::string_view key, Range range, std::optional<int> fallback) const {
  if (fallback && !has(key)) return *fallback;
  return static_cast<int>(in_range(key, numeric(required(key), parse_quantity), range, true));
}

double Object::number(std::string_view key, Range range, std::optional<double> fallback) const {
  if (fallback && !has(key)) return *fallback;
  return in_range(key, numeric(required(key), parse_number), range, false);
}

sim::Bytes Object::size(std::string_view key, Range range, std::optional<sim::Bytes> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const std::optional<double> bytes = numeric(required(key), parse_quantity);
  if (!bytes) fail(key, "expected a size such as 4096, 64KiB or 1MB, not " + shown(required(key)));
  return sim::Bytes(std::round(in_range(key, bytes, range, false)));
}

bool Object::flag(std::string_view key, std::optional<bool> fallback) const {
  if (fallback && !has(key)) return *fallback;
  const std::string word = required(key).is_string() ? text(key) : shown(required(key));
  for (const char* yes : {"true", "True", "TRUE", "on", "yes", "1"}) {
    if (word == yes) return true;
  }
  for (const char* no : {"false", "False", "FALSE", "off", "no", "0"}) {
    if (word == no) return false;
  }
  fail(key, "expected true or false, not " + shown(required(key)));
}

std::string Object::text(std::string_view key, const std::optional<std::string>& fallback) const {
  if (fallback && !has(key)) return *fallback;
  const Json& value = required(key);
  if (value.is_structured()) fail(key, "expected text, not " + shown(value));
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::size_t Object::index_in(std::string_view key, const Names& names) const {
  const std::string name = text(key);
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) fail(key, fmt::format("unknown value '{}'; {}", printable(name), suggestion(name, names)));
  return found - names.begin();
}

Object Object::child(const Json& value, const std::string& key) const {
  if (!value.is_object()) fail(key, "expected an object, not " + shown(value));
  Object inner = *this;
  inner.value_ = std::shared_ptr<const Json>(value_, &value);
  inner.path_ += key + ".";
  return inner;
}

Object Object::object(std::string_view key) const { return child(required(key), std::string(key)); }

std::vector<Object> Object::objects(std::string_view key) const {
  const Json& list = required(key);
  if (!list.is_array()) fail(key, "expected a list, not " + shown(list));
  std::vector<Object> items;
  for (const Json& item : list) items.push_back(child(item, fmt::format("{}.{}", key, items.size())));
  return items;
}

std::vector<std::string> Object::texts(std::string_view key) const {
  const Json& list = required(key);
  if (!list.is_array()) return {text(key)};
  std::vector<std::string> items;
  for (const Json& item : list) {
    if (item.is_structured()) fail(key, "expected a list of names or numbers, not " + shown(item));
    items.push_back(item.is_string() ? item.get<std::string>() : item.dump());
  }
  return items;
}

std::vector<std::vector<double>> Object::rows(std::string_view key, Range range) const {
  Json list = required(key);
  if (!list.is_structured()) {
    const std::string items = text(key);
    const std::string bracketed = items.starts_with('[') ? items : "[" + items + "]";
    if (!Json::accept(bracketed)) fail(key, "expected a list of numbers, not " + shown(required(key)));
    list = parse_json(bracketed, where(key));
  }
  const bool is_nested = list.is_array() && !list.empty() && list[0].is_array();
  std::vector<std::vector<double>> table;
  for (const Json& row : is_nested ? list : Json::array({list})) {
    if (!row.is_array()) fail(key, "expected a list of numbers, not " + shown(row));
    table.emplace_back();
    for (const Json& item : row) {
      const std::optional<double> value = numeric(item, parse_number);
      if (!value || *value < range.low || *value > range.high) {
        fail(key, fmt::format("expected numbers from {} to {}, not {}", range.low, range.high, shown(item)));
      }
      table.back().push_back(*value);
    }
  }
  return table;
}

std::string Object::dump() const { return value_->dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string Object::where(std::string_view key) const {
  const std::string path = path_ + std::string(key);
  for (const auto& [set, origin] : origins_) {
    if (path == set || set.starts_with(path + ".")) return origin;
    if (path.starts_with(set + ".")) return origin + ": " + printable(path.substr(set.size() + 1));
  }
  return source_.empty() ? printable(path) : source_ + ": " + printable(path);
}

void Object::fail(std::string_view key, const std::string& cause) const { throw Error(where(key), cause); }

Object look_up(const Object& catalogue, const std::string& name, const std::string& noun, const std::string& where) {
  if (catalogue.has(name)) return catalogue.object(name).from(name);
  const std::vector<std::string> names = catalogue.keys();
  throw Error(where, fmt::format("no {} is called '{}'; {}", noun, printable(name),
                                 suggestion(name, {names.begin(), names.end()})));
}

bool names_a_file(const std::string& argument, const Object& presets) {
  std::error_code ignored;
  return !presets.has(argument) && (is_inline(argument) || argument.ends_with(".json") || argument.starts_with('/') ||
                                    argument.starts_with('.') || std::filesystem::exists(argument, ignored));
}

}  // namespace hopcast::input
