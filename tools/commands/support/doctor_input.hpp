// Reads the files that `doctor` is given.
#pragma once

#include "hopcast/tools/commands/command.hpp"
#include "hopcast/validate/doctor/evidence.hpp"
#include "hopcast/validate/doctor/inspection.hpp"
#include "hopcast/validate/doctor/intake.hpp"

namespace hopcast::tools {

using validate::DoctorInput;

DoctorInput read_doctor_input(Request& request);

}  // namespace hopcast::tools
