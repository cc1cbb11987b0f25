// Model files and presets. docs/keys.md lists the keys.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "hopcast/input/key_table.hpp"
#include "hopcast/input/object.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

input::Object model_presets();

// Sets keys of a model file, as --set does.
using Overrides = std::function<input::Object(const input::Object& file)>;

// What --model names, as a model file: a preset, a model file, a config.json or the folder that holds one.
input::Object open_model(const std::string& argument, std::vector<std::string>& warnings);
// The overrides may also supply what a config.json lacks.
input::Object open_model(const std::string& argument, std::vector<std::string>& warnings, const Overrides& overrides);

Model read_model(const input::Object& file);

// Keys that count only if the model has something.
struct OptionalKeys {
  input::Names keys;
  bool are_used = false;
  std::string_view need;
};
std::vector<OptionalKeys> optional_keys(const Model& model);

// What the simulator does not follow exactly in such a model.
std::vector<std::string> approximations(const Model& model);

input::KeyTable model_key_table();

}  // namespace hopcast::traces
