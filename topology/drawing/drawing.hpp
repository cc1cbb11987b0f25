// Pictures of a node.
#pragma once

#include <map>
#include <string>

#include "hopcast/topology/node.hpp"

namespace hopcast::topology {

struct DrawingOptions {
  std::map<std::string, std::string> descriptions;  // by device name
  bool with_rates = true;                           // and GPU models
  std::string_view peer_link = "NVLink";
};

// Each socket with what hangs from it, then the NVLinks.
std::string tree_of(const NodeType& node, const DrawingOptions& options);

std::string graphviz_of(const NodeType& node, const DrawingOptions& options);

// What a device is, beyond its name: "h100-sxm, 0000:19:00.0". A link: "PCIe gen5 x16".
std::string details_of(const Device& device, const DrawingOptions& options);
std::string details_of(const Link& link, const DrawingOptions& options);

// In the words of nvidia-smi topo -m: NV18, PIX, PXB, PHB, NODE or SYS.
std::string path_between(const NodeType& node, int gpu, int other_gpu);
std::string path_to_nic(const NodeType& node, int gpu, int nic);

}  // namespace hopcast::topology
