// The parts of what `topology` says.
#pragma once

#include "hopcast/tools/render/answer.hpp"
#include "hopcast/topology/import/import.hpp"
#include "hopcast/topology/node.hpp"

namespace hopcast::tools {

void add_fabric(Answer& answer, const topology::FabricSurvey& fabric);

// From the answer's "paths".
std::string path_matrix(const topology::NodeType& node, const Json& paths);

// A cluster file, with a device or a link to a line.
std::string cluster_text(const Json& file);

}  // namespace hopcast::tools
