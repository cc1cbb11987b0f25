#pragma once

#include <string>
#include <vector>

#include "hopcast/input/object.hpp"

namespace hopcast::traces {

bool is_hugging_face_config(const input::Object& file);

// The model file that a config.json stands for. Its keys remember the config's own names, for error messages.
input::Object from_hugging_face(const input::Object& file, std::vector<std::string>& warnings);

}  // namespace hopcast::traces
