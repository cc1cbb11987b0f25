#include "hopcast/traces/chakra/captured.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/error.hpp"
#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

// Of one number or truth value, or a list of them. A list of tensors has none.
std::vector<double> numbers_in(const nlohmann::json& entry) {
  std::vector<double> numbers;
  for (const nlohmann::json& each : entry) {
    if (each.is_boolean()) numbers.push_back(each.get<bool>() ? 1 : 0);
    if (each.is_number()) numbers.push_back(each.get<double>());
  }
  return numbers;
}

sim::Bytes checked_size(std::int64_t size, const ChakraNode& node, const std::string& path) {
  if (size >= 0 && static_cast<double>(size) < kLargestMessage) return sim::Bytes(static_cast<double>(size));
  throw input::Error(path, fmt::format("node {} has a tensor of {} bytes, so the file is damaged", node.id, size));
}

}  // namespace

CapturedFile::CapturedFile(std::string path, const ChakraMetadata& metadata, Recording& recording)
    : path_(std::move(path)),
      recording_(recording),
      expected_nodes_(metadata.nodes),
      memory_{.most = metadata.most_memory} {
  if (metadata.ranks == 0) throw input::Error(path_, "the capture does not give its ranks, so it is damaged");
  if (!recording.capture) recording.capture = Capture{input::printable(metadata.capture->made_with)};
  std::vector<std::string>& known = recording.capture->assumptions;
  for (const std::string& assumption : metadata.capture->assumptions) {
    std::string sentence;
    for (const std::string_view word : words_in(assumption))
      sentence += (sentence.empty() ? "" : " ") + input::printable(word);
    if (std::ranges::find(known, sentence) == known.end()) known.push_back(sentence);
  }
}

// The first node lists what is held as the step begins.
void CapturedFile::count(const ChakraNode& node) {
  for (std::size_t at = 0; at + 1 < node.memory.size(); at += 2) {
    const sim::Bytes size = checked_size(node.memory[at + 1], node, path_);
    allocated_ = allocated_ + size - std::exchange(sizes_[node.memory[at]], size);
    if (size == sim::Bytes()) sizes_.erase(node.memory[at]);
    memory_.peak = std::max(memory_.peak, allocated_);
  }
  if (nodes_++ == 0) memory_.held = allocated_;
}

std::vector<Argument> CapturedFile::arguments_of(const ChakraNode& node) const {
  const auto list_in = [&](const std::string& text) {
    nlohmann::json list = nlohmann::json::parse(text, nullptr, false);
    if (!list.is_array()) throw input::Error(path_, fmt::format("the inputs of node {} are damaged", node.id));
    return list;
  };
  const nlohmann::json values = list_in(node.input_values);
  const nlohmann::json shapes = list_in(node.input_shapes);
  const nlohmann::json types = list_in(node.input_types);
  std::vector<Argument> arguments;
  for (std::size_t place = 0; place < std::min({values.size(), shapes.size(), types.size()}); ++place) {
    const std::string type = types[place].is_string() ? types[place].get<std::string>() : "";
    arguments.push_back({numbers_in(shapes[place]), type, numbers_in(values[place])});
  }
  return arguments;
}

int CapturedFile::operator_of(const ChakraNode& node) {
  const std::int64_t size = node.tensor_size.value_or(0);
  const bool needs_shapes = has_arithmetic(node.name);
  std::string key =
      fmt::format("{} {} {} {} {}", node.name, static_cast<int>(node.type), size, node.allows_tf32, node.python_calls);
  if (needs_shapes) key += node.input_values + node.input_shapes + node.input_types;
  const auto [known, is_new] = operators_.try_emplace(std::move(key));
  if (!is_new) return known->second;
  Operator call = {.name = node.name, .traffic = checked_size(size, node, path_), .allows_tf32 = node.allows_tf32};
  call.python_calls = static_cast<double>(std::max<std::int64_t>(0, node.python_calls));
  if (needs_shapes) call.arguments = arguments_of(node);
  if (node.type == NodeType::memory_load) call.transfer = HostWork::download;
  if (node.type == NodeType::memory_store) call.transfer = HostWork::upload;
  return known->second = recording_.operators.add(call);
}

CapturedMemory CapturedFile::finish() const {
  if (nodes_ != expected_nodes_)
    throw input::Error(
        path_, fmt::format("it has {} of its {} nodes, so it is cut short or damaged", nodes_, expected_nodes_));
  return {memory_.held, memory_.peak, std::max(memory_.most, memory_.peak)};
}

}  // namespace hopcast::traces
