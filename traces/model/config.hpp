// A config.json together with the row of its family.
#pragma once

#include <optional>

#include "hopcast/input/object.hpp"

namespace hopcast::traces {

// A value of a config, and the object that holds it.
struct ConfigValue {
  input::Object holder;
  std::string key;

  std::string text() const { return holder.text(key); }
  std::vector<std::string> texts() const { return holder.texts(key); }
  // The value, or that which a list gives every layer.
  std::string common_text() const;
  int count(input::Range range) const { return holder.count(key, range); }
  std::string where() const { return holder.where(key); }
  [[noreturn]] void fail(const std::string& cause) const { holder.fail(key, cause); }
};

class Config {
 public:
  // Of a multimodal model, only the language model's part is read.
  explicit Config(const input::Object& file);

  const input::Object& keys() const { return keys_; }
  const std::string& type() const { return type_; }
  bool is_known() const { return is_known_; }
  // With what it takes from the row that it is like. It is empty for an unknown family.
  const input::Object& family() const { return family_; }
  // A table of config_keys.json, with the family's own entries in front.
  input::Object table(std::string_view name) const;

  // `path` may lead into an object, as in "ffn_config.moe_top_k". The family's default counts if the config is silent.
  std::optional<ConfigValue> find(std::string_view path) const;
  // Whether the config sets it to null, which turns off any default.
  bool unsets(std::string_view path) const;

 private:
  input::Object keys_;
  std::string type_;
  bool is_known_ = false;
  input::Object family_;
};

using Warn = std::function<void(const std::string& text)>;

}  // namespace hopcast::traces
