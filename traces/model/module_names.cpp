#include "hopcast/traces/model/module_names.hpp"

#include <algorithm>

#include <fmt/core.h>
#include <fnmatch.h>

namespace hopcast::traces {
namespace {

constexpr std::size_t kLongestPattern = 512;

// What may come before "layers." or "lm_head", the longest first.
constexpr std::array<std::string_view, 6> kModelPrefixes = {
    "model.language_model.", "language_model.model.", "language_model.", "backbone.", "model.", ""};

std::string container_kind(const Operation& matrix, Mixer mixer) {
  const ops::Module module = matrix.as<ops::Linear>()->module;
  if (module == ops::Module::routed_experts) return "experts";
  if (module == ops::Module::shared_experts && matrix.section == Section::shared_experts) return "shared_experts";
  if (module != ops::Module::mixer) return "mlp";
  if (mixer == Mixer::convolution) return "convolution";
  return traits_of(mixer).attends ? "attention" : "recurrence";
}

}  // namespace

std::vector<std::string> module_names(const Config& config, int layer, Mixer mixer, const Operation& matrix) {
  const input::Object table = config.table("modules");
  std::vector<std::string> leaves = {std::string(matrix.name)};
  if (table.has(matrix.name)) leaves = table.texts(matrix.name);
  std::vector<std::string> names;
  for (const std::string& container : table.texts(container_kind(matrix, mixer))) {
    for (const std::string& leaf : leaves) names.push_back(fmt::format("layers.{}.{}.{}", layer, container, leaf));
  }
  return names;
}

ModulePattern::ModulePattern(const std::string& text, const ConfigValue& place) : text_(text) {
  if (text.size() > kLongestPattern) place.fail(fmt::format("a pattern is longer than {} characters", kLongestPattern));
  if (!text.starts_with("re:")) {
    const auto* prefix =
        std::ranges::find_if(kModelPrefixes, [&](std::string_view each) { return text.starts_with(each); });
    text_.erase(0, prefix->size());
    return;
  }
  try {
    // This flag of libstdc++ picks the matcher that never backtracks.
    regex_.emplace(text.substr(3), std::regex::ECMAScript | std::regex_constants::__polynomial);
  } catch (const std::regex_error&) {
    place.fail(fmt::format("the pattern '{}' cannot be read", input::printable(text)));
  }
}

bool ModulePattern::may_match_layer(const std::string& layer_prefix) const {
  if (regex_ || !text_.starts_with("layers.")) return true;
  const std::size_t literal = std::min({text_.find_first_of("*?["), text_.size(), layer_prefix.size()});
  return text_.compare(0, literal, layer_prefix, 0, literal) == 0;
}

bool ModulePattern::picks(const std::vector<std::string>& names) const {
  const auto fits = [&](const std::string& name) { return matches(name); };
  // A pattern for all but some names would match any of a matrix's other spellings.
  const bool is_negative = regex_ && text_.find("(?!") != std::string::npos;
  return is_negative ? std::ranges::all_of(names, fits) : std::ranges::any_of(names, fits);
}

bool ModulePattern::matches(const std::string& name) const {
  if (regex_) {
    // As Python's re.match, it is held to the start of the name.
    const auto matches_after = [&](std::string_view prefix) {
      return std::regex_search(std::string(prefix) + name, *regex_, std::regex_constants::match_continuous);
    };
    return text_.starts_with("re:.*") ? matches_after("model.") : std::ranges::any_of(kModelPrefixes, matches_after);
  }
  if (text_.find_first_of("*?[") == std::string::npos)
    return ("." + name + ".").find("." + text_ + ".") != std::string::npos;
  // A pattern may name a module that holds the matrix.
  return fnmatch(text_.c_str(), name.c_str(), 0) == 0 || fnmatch((text_ + ".*").c_str(), name.c_str(), 0) == 0;
}

}  // namespace hopcast::traces
