// Jobs that run together.
#pragma once

#include "hopcast/planner/questions/tenants.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// `files` name the tenants.
Answer tenants_answer(const topology::Cluster& cluster, const std::vector<std::string>& files,
                      const std::vector<planner::Tenant>& tenants, const planner::SharedRun& run);

// Of that answer's "jobs".
std::string tenants_csv(const Json& jobs);

}  // namespace hopcast::tools
