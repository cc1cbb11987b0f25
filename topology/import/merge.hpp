// Several files' views of one machine, made one.
#pragma once

#include "hopcast/topology/import/survey.hpp"

namespace hopcast::topology {

// Each is empty if no file gives such a view, and throws input::Error if two cannot be of the same machine.
std::optional<NodeSurvey> merged_node(Survey& survey);
std::optional<FabricSurvey> merged_fabric(Survey& survey);

}  // namespace hopcast::topology
