// The names that checkpoints give a model's matrices, and the patterns by which configs pick some of them.
#pragma once

#include <optional>
#include <regex>

#include "hopcast/traces/graph/layer_graph.hpp"
#include "hopcast/traces/model/config.hpp"

namespace hopcast::traces {

// Every name that a matrix of a layer may have, such as "layers.3.self_attn.q_proj".
std::vector<std::string> module_names(const Config& config, int layer, Mixer mixer, const Operation& matrix);

// A name or a run of its parts, a shell pattern, or after "re:" a regular expression.
class ModulePattern {
 public:
  ModulePattern(const std::string& text, const ConfigValue& place);

  // A quick test that rules out the patterns of other layers.
  bool may_match_layer(const std::string& layer_prefix) const;
  // Whether it picks the matrix that may have any of these names.
  bool picks(const std::vector<std::string>& names) const;

 private:
  bool matches(const std::string& name) const;

  std::string text_;  // without what comes before "layers."
  std::optional<std::regex> regex_;
};

}  // namespace hopcast::traces
