// What `doctor` was given: the machine as it is and as it should be, and the logs measured on it.
#pragma once

#include "hopcast/tools/commands/command.hpp"
#include "hopcast/validate/doctor/evidence.hpp"
#include "hopcast/validate/doctor/inspection.hpp"

namespace hopcast::tools {

struct DoctorInput {
  // With the faults that the files state outright, and without. None if no file says what the GPU is.
  std::optional<topology::Cluster> found;
  std::optional<topology::Cluster> sound;
  bool has_topology = false;
  std::vector<validate::Finding> findings;
  std::vector<std::string> unchecked;  // what the topology files do not show, each with the command that would
  std::vector<validate::Log> logs;     // each on the machine as it was found
};

DoctorInput read_doctor_input(Request& request);

}  // namespace hopcast::tools
