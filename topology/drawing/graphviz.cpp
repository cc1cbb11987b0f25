#include <sstream>

#include <boost/algorithm/string/replace.hpp>
#include <boost/graph/adjacency_list.hpp>
#include <boost/graph/graphviz.hpp>

#include "hopcast/topology/drawing/drawing.hpp"

namespace hopcast::topology {
namespace {

// Boost escapes the quotes. Graphviz would still expand backslashes and HTML entities.
std::string literal(std::string text) {
  boost::replace_all(text, "\\", "\\\\");
  boost::replace_all(text, "&", "&amp;");
  return text;
}

}  // namespace

std::string graphviz_of(const NodeType& node, const DrawingOptions& options) {
  constexpr std::array<const char*, kDeviceKindNames.size()> kFills = {"palegreen", "palegreen3", "gray90", "gray80",
                                                                       "lightblue", "lightcyan",  "wheat"};
  using Graph = boost::adjacency_list<boost::vecS, boost::vecS, boost::undirectedS, boost::no_property, int>;
  const NodeSpec& spec = node.spec();
  Graph graph(spec.devices.size());
  for (int index = 0; index < std::ssize(spec.links); ++index) {
    // Graphviz puts an edge's first end above the other: sockets at the top, and the NVSwitch at the bottom.
    const Link& link = spec.links[index];
    const bool is_upward = link.kind != LinkKind::nvlink && spec.devices[link.b].kind != DeviceKind::nic;
    boost::add_edge(is_upward ? link.b : link.a, is_upward ? link.a : link.b, index, graph);
  }
  std::ostringstream text;
  boost::write_graphviz(
      text, graph,
      [&](std::ostream& out, Graph::vertex_descriptor vertex) {
        const Device& device = spec.devices[vertex];
        const std::string details = details_of(device, options);
        out << " [shape=box, style=filled, fillcolor=" << kFills.at(static_cast<int>(device.kind))
            << ", label=" << boost::escape_dot_string(literal(input::printable(device.name)) + "\\n" + literal(details))
            << "]";
      },
      [&](std::ostream& out, Graph::edge_descriptor edge) {
        const Link& link = spec.links[graph[edge]];
        out << "[label=" << boost::escape_dot_string(details_of(link, options))
            << (link.kind == LinkKind::nvlink ? ", color=forestgreen, penwidth=2" : "")
            << (spec.devices[link.a].kind == spec.devices[link.b].kind && link.kind != LinkKind::pcie
                    ? ", constraint=false"
                    : "")
            << "]";
      });
  return text.str();
}

}  // namespace hopcast::topology
