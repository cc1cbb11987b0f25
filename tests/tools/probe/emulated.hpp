// Runs the probe on the emulation of CUDA in tests/probe/emulation/, whose settings.hpp lists the variables.
#pragma once

#include <fmt/format.h>
#include <sys/wait.h>

#include "hopcast/input/files.hpp"
#include "tests/tools/running.hpp"

#ifdef HOPCAST_EMULATED_PROBE

namespace hopcast::tools {

// The emulation gives this status for a stall or a misuse.
constexpr int kEmulatedFault = 4;

// The probe checks collectives on small messages only, so moving larger ones would just cost time.
constexpr const char* kSmallDataOnly = "EMULATED_LARGEST=16384";

struct Emulation {
  // Returns the exit status of a line for the shell.
  int shell(const std::string& line) const {
    const int status = std::system(fmt::format("cd '{}' && ({}) 2>log", folder.path(), line).c_str());
    return WEXITSTATUS(status);
  }

  // A hang is reported with its cause, well before the probe's own limit.
  std::string command(const std::string& settings, const std::string& arguments) const {
    return fmt::format("EMULATED_STALL_MS=20000 {} '{}' --largest 256KiB --repeats 1 --settle 0 --output {} {}",
                       settings, HOPCAST_EMULATED_PROBE, output, arguments);
  }

  int run(const std::string& settings, const std::string& arguments) const {
    return shell(command(settings, arguments));
  }

  void require_success(const std::string& settings, const std::string& arguments) const {
    const int status = run(settings, arguments);
    INFO(settings << " " << arguments << "\n" << log());
    REQUIRE(status == 0);
  }

  // Plays script.json.
  void require_play(const std::string& settings = "") const {
    require_success(fmt::format("{} {}", kSmallDataOnly, settings), "--play script.json");
  }

  // Writes script.json for that command line of `validate`.
  void write_script(const std::string& validate) const { json_of(validate + " --script " + path("script.json")); }

  // With experts or without, and small enough to play with its data.
  std::string tiny_model(int experts = 0) const {
    const std::string routing = experts > 0 ? fmt::format(R"(, "experts": {}, "top_k": 2)", experts) : "";
    return folder.write(fmt::format("tiny{}.json", experts),
                        R"({"layers": 8, "hidden": 32, "ffn_hidden": 32, "heads": 4, "vocab": 128)" + routing + "}");
  }

  std::string path(const std::string& name) const { return folder.path() + "/" + name; }
  nlohmann::json json_in(const std::string& name) const {
    return nlohmann::json::parse(input::read_file(path(name), sim::mebibytes(16)));
  }
  nlohmann::json results() const { return json_in("results.json"); }
  std::string log() const { return input::read_file(path("log"), sim::mebibytes(1)); }

  testing::TempFolder folder;
  std::string output = path("results.json");
};

}  // namespace hopcast::tools

#endif
