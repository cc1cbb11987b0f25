// Model files and presets. docs/files.md lists the keys.
#pragma once

#include <string>
#include <vector>

#include "hopcast/input/object.hpp"
#include "hopcast/traces/model/model.hpp"

namespace hopcast::traces {

input::Object model_presets();

// What --model names, as a model file: a preset, a model file, a config.json or the folder that holds one.
input::Object open_model(const std::string& argument, std::vector<std::string>& warnings);

Model read_model(const input::Object& file);

// What the simulator does not follow exactly in such a model.
std::vector<std::string> approximations(const Model& model);

}  // namespace hopcast::traces
