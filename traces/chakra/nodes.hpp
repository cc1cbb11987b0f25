// Chakra's execution traces on the wire: a GlobalMetadata message and then Nodes, each after its length.
// The numbers are those of schema/protobuf/et_def.proto in mlcommons/chakra 1.0.0.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

enum class NodeType { invalid, metadata, memory_load, memory_store, compute, send, receive, collective };

// By `comm_type`.
inline constexpr std::array<std::string_view, 10> kChakraCollectives = {
    "all_reduce", "reduce",         "all_gather",           "gather", "scatter", "broadcast",
    "all_to_all", "reduce_scatter", "reduce_scatter_block", "barrier"};

struct ChakraNode {
  std::uint64_t id = 0;
  std::string name;
  NodeType type = NodeType::invalid;
  std::vector<std::uint64_t> data_deps;
  std::vector<std::uint64_t> ctrl_deps;
  std::uint64_t start_us = 0;
  std::uint64_t duration_us = 0;
  std::string input_values;
  // Attributes. `comm_size` counts a rank's input, so it is one shard of an all-gather.
  bool is_cpu_op = false;
  std::optional<std::int64_t> comm_type, comm_size, comm_src, comm_dst, comm_tag, stream, tid, tensor_size, num_ops;
  std::optional<std::string> pg_name;
  // The rest is read only of a capture. docs/capture.md describes its attributes.
  std::string input_shapes = {};
  std::string input_types = {};
  bool allows_tf32 = false;
  std::int64_t python_calls = 0;
  std::vector<std::int64_t> memory = {};  // a buffer's id and its new size, in turn
};

struct ChakraMetadata {
  int ranks = 0;  // of the job, or zero
  std::optional<Capture> capture;
  sim::Bytes most_memory;
  std::int64_t nodes = 0;  // that a capture's file has
};

ChakraMetadata read_metadata(const std::string& path);

// Returns the job's ranks if the file's metadata gives them, else zero.
int read_nodes(const std::string& path, const std::function<void(const ChakraNode&)>& take);

// The beginning of a file, and one more node of it.
std::string chakra_header(int ranks);
void append_node(std::string& file, const ChakraNode& node);

}  // namespace hopcast::traces
