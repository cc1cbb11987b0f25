#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace hopcast::tools {

struct Console {
  std::ostream& out;
  std::ostream& err;
  bool err_is_terminal = false;
};

// `arguments` leave out the program's name. Returns the exit status: 0 for an answer, 1 if the verdict is no, 2 for
// bad input, and 3 for a fault of the program's own.
int run_command_line(std::vector<std::string> arguments, Console console);

}  // namespace hopcast::tools
