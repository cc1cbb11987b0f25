#include "hopcast/tools/commands/support/probe.hpp"

#include <cstdlib>
#include <filesystem>

#include <sys/wait.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {

void run_probe(const input::Object& flags, const std::vector<std::string>& arguments, const std::string& output) {
  std::error_code ignored;
  const std::filesystem::path beside =
      std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "hopcast-probe";
  const std::string probe = std::filesystem::absolute(flags.text("probe", beside), ignored);
  if (!std::filesystem::is_regular_file(probe, ignored))
    throw input::Error(probe, "there is no such program; it is built where the CUDA toolkit and NCCL are installed");
  std::string command = shell_word(probe) + " --output " + shell_word(output);
  for (const std::string& argument : arguments) command += " " + shell_word(argument);
  const int status = std::system((command + " >&2").c_str());
  // The probe exits so after a wrong result, a failed call or a hang, and keeps what it had measured by then.
  constexpr int kFailedMidway = 3;
  if (!WIFEXITED(status) || (WEXITSTATUS(status) != 0 && WEXITSTATUS(status) != kFailedMidway))
    throw input::Error("hopcast-probe", "nothing was measured, for the reason above");
}

}  // namespace hopcast::tools
