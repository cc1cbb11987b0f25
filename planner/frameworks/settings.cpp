#include "hopcast/planner/frameworks/settings.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

namespace hopcast::planner {
namespace {

bool is_same_name(std::string_view a, std::string_view b) {
  const auto plain = [](char letter) { return letter == '_' ? '-' : letter; };
  return std::ranges::equal(a, b, {}, plain, plain);
}

// Null if there is none.
const Setting* last_named(const std::vector<Setting>& list, std::string_view name) {
  const auto last =
      std::find_if(list.rbegin(), list.rend(), [&](const Setting& each) { return is_same_name(each.name, name); });
  return last == list.rend() ? nullptr : &*last;
}

void add_leaves(Settings& settings, const nlohmann::ordered_json& json, const std::string& prefix) {
  const auto is_text = [](const nlohmann::ordered_json& item) { return item.is_string(); };
  for (const auto& [key, value] : json.items()) {
    if (value.is_object()) {
      add_leaves(settings, value, prefix + key + ".");
    } else if (value.is_null() || value == "auto" || value.empty()) {
      continue;
    } else if (value.is_array() && std::ranges::all_of(value, is_text)) {
      settings.add(prefix + key, value.get<std::vector<std::string>>());
    } else {
      settings.add(prefix + key, value.is_string() ? value.get<std::string>() : value.dump());
    }
  }
}

}  // namespace

std::string canonical_name(std::string_view name) {
  std::string canonical(name);
  std::ranges::replace(canonical, '_', '-');
  return canonical;
}

void Settings::erase(std::string_view name) {
  const std::string canonical = canonical_name(name);
  doubts_.erase(canonical);
  std::erase_if(list_, [&](const Setting& each) { return is_same_name(each.name, canonical); });
}

void Settings::set_origin(std::string_view name, std::string origin) {
  origins_[canonical_name(name)] = std::move(origin);
}

std::string Settings::origin(std::string_view name) const {
  const auto found = origins_.find(canonical_name(name));
  return found == origins_.end() ? std::string(name) : found->second;
}

void Settings::set_doubt(std::string_view name, std::string why) { doubts_[canonical_name(name)] = std::move(why); }

std::string Settings::doubt(std::string_view name) const {
  const auto found = doubts_.find(canonical_name(name));
  return found == doubts_.end() ? "" : found->second;
}

std::optional<std::string> Settings::peek(std::string_view name) const {
  const Setting* last = last_named(list_, name);
  if (last == nullptr) return std::nullopt;
  return last->values.empty() ? "true" : last->values[0];
}

std::optional<std::string> Settings::take(std::string_view name) {
  read_.insert(canonical_name(name));
  return peek(name);
}

std::vector<std::string> Settings::take_all(std::string_view name) {
  read_.insert(canonical_name(name));
  const Setting* last = last_named(list_, name);
  return last == nullptr ? std::vector<std::string>() : last->values;
}

bool Settings::take_flag(std::string_view name, bool fallback) {
  // Whatever follows a switch belongs to the script around it.
  if (name.starts_with("--")) return take(name).has_value();
  input::Object value;
  copy(name, value, "value");
  return value.flag("value", fallback);
}

int Settings::take_count(std::string_view name, int fallback) {
  input::Object value;
  copy(name, value, "value");
  return value.count("value", {-1, 2e9}, fallback);
}

bool Settings::take_if(std::string_view name, std::string_view value) { return peek(name) == value && take(name); }

void Settings::copy(std::string_view name, input::Object& file, std::string_view key) {
  if (const std::optional<std::string> value = take(name)) derive(name, file, key, *value);
}

void Settings::derive(std::string_view name, input::Object& file, std::string_view key, std::string_view value) const {
  file = file.with_text(key, value, where(name));
}

std::vector<std::string> Settings::unread() const {
  std::vector<std::string> names;
  std::set<std::string> seen = read_;
  for (const Setting& setting : list_) {
    if (seen.insert(canonical_name(setting.name)).second) names.push_back(setting.name);
  }
  return names;
}

std::string Settings::where(std::string_view name) const { return source_ + ": " + input::printable(origin(name)); }

void Settings::fail(std::string_view name, const std::string& cause) const { throw input::Error(where(name), cause); }

Settings read_json_settings(const input::Object& file) {
  Settings settings(file.source());
  nlohmann::ordered_json json = nlohmann::ordered_json::parse(file.dump());
  if (file.has("hopcast")) settings.note = file.object("hopcast").from(file.source());
  json.erase("hopcast");
  add_leaves(settings, json, "");
  if (settings.list().size() > kMostSettings)
    throw input::Error(file.source(), "this has too many settings to be a job's");
  return settings;
}

}  // namespace hopcast::planner
