// What incidents cost.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/topology/incidents.hpp"

namespace hopcast::tools {

struct IncidentCost {
  std::vector<topology::Incident> incidents;
  sim::Duration without;
  sim::Duration with;
};

// The rest of a step's answer is without the incidents, and the rest of a list of flows' is with them.
void add_step_incidents(Answer& answer, const IncidentCost& cost);
void add_flow_incidents(Answer& answer, const IncidentCost& cost, std::size_t delayed_flows);

}  // namespace hopcast::tools
