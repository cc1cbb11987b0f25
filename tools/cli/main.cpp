#include <iostream>

#include <unistd.h>

#include "hopcast/tools/cli/command_line.hpp"

int main(int argc, char** argv) {
  return hopcast::tools::run_command_line({argv + 1, argv + argc}, {std::cout, std::cerr, isatty(STDERR_FILENO) == 1});
}
