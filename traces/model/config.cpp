#include "hopcast/traces/model/config.hpp"

#include <algorithm>

namespace hopcast::traces {
namespace {

const input::Object& config_key_tables() {
  static const input::Object kTables = input::Object::parse(
#include "config_keys.json.inc"
      , "config keys");
  return kTables;
}

const input::Object& family_rows() {
  static const input::Object kRows = input::Object::parse(
#include "families.json.inc"
      , "families");
  return kRows;
}

// A row's tables are merged with those of the row that it is like, entry by entry.
input::Object family_row(const std::string& type) {
  input::Object row = family_rows().object(type);
  if (!row.has("like")) return row;
  const input::Object base = family_row(row.text("like"));
  for (const std::string& key : base.keys()) {
    if (row.has_object(key)) row = row.with(key, row.object(key).over(base.object(key)).dump(), "");
  }
  return row.over(base);
}

std::optional<ConfigValue> place_in(const input::Object& object, std::string_view path) {
  const std::size_t dot = path.find('.');
  if (dot == std::string_view::npos) return ConfigValue{object, std::string(path)};
  if (!object.has_object(path.substr(0, dot))) return std::nullopt;
  return place_in(object.object(path.substr(0, dot)), path.substr(dot + 1));
}

input::Object language_model_of(const input::Object& file) {
  for (const std::string_view key : {"text_config", "llm_config", "language_config"}) {
    if (file.has_object(key)) return file.object(key);
  }
  return file;
}

}  // namespace

std::string ConfigValue::common_text() const {
  const std::vector<std::string> items = texts();
  if (items.empty() || std::ranges::count(items, items[0]) != std::ssize(items))
    fail("only one value for all layers is modelled here");
  return items[0];
}

Config::Config(const input::Object& file) : keys_(language_model_of(file)) {
  // The outer config of a multimodal model has a few keys that hold for the language model too.
  for (const std::string_view key : {"model_type", "tie_word_embeddings"}) {
    if (!keys_.has(key) && file.has(key)) keys_ = keys_.with_text(key, file.text(key), file.where(key));
  }
  type_ = keys_.text("model_type", "");
  is_known_ = family_rows().has(type_);
  if (is_known_) family_ = family_row(type_);
}

input::Object Config::table(std::string_view name) const {
  input::Object common = config_key_tables().object(name);
  if (!family_.has(name)) return common;
  return input::Object().over(family_.object(name)).over(common);
}

std::optional<ConfigValue> Config::find(std::string_view path) const {
  std::optional<ConfigValue> own = place_in(keys_, path);
  if (own && own->holder.has(own->key)) return own;
  if (unsets(path) || !family_.has("defaults") || !family_.object("defaults").has(path)) return std::nullopt;
  return ConfigValue{family_.object("defaults").from(keys_.source()), std::string(path)};
}

bool Config::unsets(std::string_view path) const {
  const std::optional<ConfigValue> own = place_in(keys_, path);
  return own && own->holder.is_null(own->key);
}

}  // namespace hopcast::traces
