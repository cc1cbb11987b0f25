// What `calibrate` says of a fit.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/validate/calibration/calibrate.hpp"

namespace hopcast::tools {

void add_constants(Answer& answer, const validate::Calibration& calibration);

// A row and an entry of "series" for each observation.
void add_errors(Answer& answer, const validate::Calibration& calibration,
                const std::vector<validate::Observation>& observations, bool names_sources);

// To an entry of "series": each point, as measured and as predicted before and after the fit.
void add_points(Json& json, const validate::Observation& series, const std::vector<double>& before,
                const std::vector<double>& after, double microseconds_each);

}  // namespace hopcast::tools
