// What the files leave unsaid of a node, filled in from its GPU's usual machine.
#pragma once

#include "hopcast/topology/import/survey.hpp"

namespace hopcast::topology {

struct Usual {
  input::Object machine;  // a short-form node with every default
  Gpu gpu;
  bool is_known = true;  // or else the GPU is a stand-in
};

// NCCL uses plain Ethernet only where there is nothing better.
void drop_idle_nics(NodeSurvey& node, std::vector<std::string>& notes);

// Afterwards every part that matters has its link and its socket, and the NVLinks are known. `notes` gets what had to
// be assumed.
void complete_node(NodeSurvey& node, const Usual& usual, const FabricSurvey& fabric, std::vector<std::string>& notes);

// A complete node as it would be without its faults.
NodeSurvey repaired(NodeSurvey node, const Usual& usual);

}  // namespace hopcast::topology
