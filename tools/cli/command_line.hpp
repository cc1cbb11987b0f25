#pragma once

#include <functional>
#include <ostream>
#include <string>
#include <vector>

namespace hopcast::tools {

struct Console {
  std::ostream& out;
  std::ostream& err;
  bool err_is_terminal = false;
  std::function<bool()> interrupted;  // as in Request
};

// As shells report SIGINT.
inline constexpr int kInterrupted = 130;

// `arguments` leave out the program's name. Returns the exit status: 0 for an answer, 1 if the verdict is no, 2 for
// bad input, 3 for a fault of the program's own, and kInterrupted for a search's best so far.
int run_command_line(std::vector<std::string> arguments, const Console& console);

}  // namespace hopcast::tools
