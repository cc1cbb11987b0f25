// What a log says in words: the faults among it, and the rest that bears on its times.
#pragma once

#include <string>
#include <vector>

#include "hopcast/validate/doctor/evidence.hpp"
#include "hopcast/validate/doctor/inspection.hpp"

namespace hopcast::validate {

struct StatedFault {
  Finding finding;
  std::optional<Fault> fault;  // if the machine's description must be changed to show it
};

// `machine` is what it should be, or null if no file says what the GPU is.
std::vector<StatedFault> stated_faults(const Recording& recording, const topology::Cluster* machine);

struct SettingCost {
  std::string name;
  std::string value;
  double ratio = 1;            // of the time of the log's collective at 1 GiB, to that without the setting
  std::optional<Cause> cause;  // if it turns off something that the machine has
};

// The settings of the log that slow it. `given` are those that the user's description has anyway.
std::vector<SettingCost> costly_settings(const Log& log, const input::Object& given);

// Phrases such as "NCCL 2.28.9" and "GPUDirect is on".
std::vector<std::string> stated_facts(const Recording& recording);

}  // namespace hopcast::validate
