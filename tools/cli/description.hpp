#pragma once

#include <string>

#include <CLI/App.hpp>

namespace hopcast::tools {

// The commands and their flags as JSON. The Python functions, their stubs and the shell's completion are made from it.
std::string describe_commands(const CLI::App& app);

}  // namespace hopcast::tools
