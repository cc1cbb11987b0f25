// Runs hopcast-probe, which lies beside this program unless --probe names another.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

inline constexpr Flag kProbeFlag = {"probe", "FILE", "The probe to run (hopcast-probe, beside this program)"};

// Its progress and its complaints go to standard error. Throws input::Error if it is missing or finds no GPU. If it
// fails later, what it finished is in `output`.
void run_probe(const input::Object& flags, const std::vector<std::string>& arguments, const std::string& output);

}  // namespace hopcast::tools
