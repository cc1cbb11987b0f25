#pragma once

#include <string_view>

namespace hopcast::input {

// Whether an argument is the text of a JSON object, which Object::load takes in place of a path.
inline bool is_inline(std::string_view argument) { return argument.starts_with('{') && argument.ends_with('}'); }

}  // namespace hopcast::input
