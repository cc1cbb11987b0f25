// What `transfer` says.
#pragma once

#include <map>

#include "hopcast/cost_models/links/copy.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

// The ends are named as the user wrote them.
Answer copy_answer(const cost_models::Machine& machine, const cost_models::CopyRequest& copy,
                   const cost_models::CopyResult& result, const std::string& from, const std::string& to);

std::string rate_plot(const std::map<sim::Bytes, sim::Duration>& times, sim::Bytes marked);

}  // namespace hopcast::tools
