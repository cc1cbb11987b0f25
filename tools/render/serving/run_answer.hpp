// What `serving` says of one run.
#pragma once

#include "hopcast/serving/search/load_curve.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// Throughput, latencies and what binds.
Json serving_figures(const serving::Outcome& outcome, const serving::Deployment& deployment,
                     const serving::LatencyLimits& limits);

Answer run_answer(const serving::Service& service, const serving::Load& load, const serving::RunRecord& record,
                  const serving::Outcome& outcome);

void add_load_curve(Answer& answer, const serving::Scenario& scenario, const std::vector<serving::LoadPoint>& points);

}  // namespace hopcast::tools
