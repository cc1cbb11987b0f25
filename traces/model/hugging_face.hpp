// Reads a Hugging Face config.json. What its keys mean is data: traces/data/config_keys.json has what holds for all
// families, and families.json a row for each.
#pragma once

#include <string>
#include <vector>

#include "hopcast/input/object.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::traces {

bool is_hugging_face_config(const input::Object& file);

// The model file that a config.json stands for. Its keys remember the config's own names, for error messages.
input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings);
input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings,
                                const Overrides& overrides);

}  // namespace hopcast::traces
