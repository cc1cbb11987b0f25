// What `validate` says.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/validate/runs/verdict.hpp"

namespace hopcast::tools {

// `gpu` is the product on which the plans were played.
Answer verdict_answer(const std::vector<validate::ValidationRun>& validations, const validate::Verdict& verdict,
                      const std::string& gpu, double tolerance);

}  // namespace hopcast::tools
