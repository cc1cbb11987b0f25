// One rank's Chakra nodes, put in an order in which a host could have issued them.
#pragma once

#include "hopcast/traces/chakra/nodes.hpp"

namespace hopcast::traces {

class NodeGraph {
 public:
  explicit NodeGraph(std::string file) : file_(std::move(file)) {}

  // `activity` has the node's name and message. Nodes of one `lane` run one at a time; that of the CPU is empty.
  void add(const ChakraNode& node, Activity activity, const std::string& lane);
  // Whether the GPU's nodes say when they started.
  bool has_starts() const { return has_starts_; }
  // Throws input::Error for a dependency that is missing or circular.
  RankRecord to_record() const;

 private:
  struct Node {
    std::uint64_t id = 0;
    std::uint64_t start_us = 0;
    std::size_t end_dep = 0;  // in deps_; its dependencies begin where those of the node before it end
    sim::Duration time;
    int name = 0;
    int message = -1;
    std::int16_t lane = 0;
    int call = -1;
  };
  // A node whose data all comes from settled nodes with lower ids.
  struct Settled {
    std::uint64_t id = 0;
    bool on_host = false;
  };
  using Edges = std::vector<std::pair<std::uint32_t, std::uint32_t>>;  // a node, and one that depends on it

  Edges edges() const;
  std::vector<std::uint32_t> order(Edges edges) const;
  std::vector<std::int16_t> streams_of_lanes(RankRecord& record) const;

  std::string file_;
  std::deque<Node> nodes_;
  std::deque<std::uint64_t> deps_;
  std::deque<bool> is_control_;   // by dependency
  std::vector<Settled> settled_;  // in order of id
  Table<std::string> lanes_;
  bool has_starts_ = false;
};

}  // namespace hopcast::traces
