// What a capture's Chakra file has beyond any other's: operators by their shapes, and memory.
#pragma once

#include <unordered_map>

#include "hopcast/traces/chakra/nodes.hpp"

namespace hopcast::traces {

class CapturedFile {
 public:
  // Refers to the recording, to whose operators it adds.
  CapturedFile(std::string path, const ChakraMetadata& metadata, Recording& recording);

  // Takes every node, in the order of the file.
  void count(const ChakraNode& node);
  // Of a node that runs on the GPU, and is no message.
  int operator_of(const ChakraNode& node);
  // Throws input::Error if nodes are missing.
  CapturedMemory finish() const;

 private:
  std::vector<Argument> arguments_of(const ChakraNode& node) const;

  std::string path_;
  Recording& recording_;
  std::int64_t expected_nodes_;
  std::int64_t nodes_ = 0;
  std::unordered_map<std::string, int> operators_;      // by all that their nodes say of them
  std::unordered_map<std::int64_t, sim::Bytes> sizes_;  // by buffer
  sim::Bytes allocated_;
  CapturedMemory memory_;
};

}  // namespace hopcast::traces
