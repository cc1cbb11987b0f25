// What `doctor` says.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/validate/doctor/checkup.hpp"

namespace hopcast::tools {

// `is_guessed` says that nothing described the machine, so it is taken to be the GPU's usual one.
Answer checkup_answer(const validate::DoctorInput& machine, const validate::Checkup& checkup, bool is_guessed);

}  // namespace hopcast::tools
