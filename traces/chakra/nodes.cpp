#include "hopcast/traces/chakra/nodes.hpp"

#include <fmt/core.h>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include "hopcast/input/object.hpp"
#include "hopcast/input/stream.hpp"

namespace hopcast::traces {
namespace {

using protozero::pbf_reader;
using protozero::pbf_writer;
using protozero::tag_and_type;

constexpr auto kVarint = protozero::pbf_wire_type::varint;
constexpr auto kSized = protozero::pbf_wire_type::length_delimited;

enum MetadataField : std::uint32_t { kVersion = 1, kMetadataAttribute };
enum NodeField : std::uint32_t {
  kId = 1,
  kName,
  kType,
  kCtrlDeps,
  kDataDeps,
  kStart,
  kDuration,
  kInputs,
  kAttribute = 10
};
enum AttributeField : std::uint32_t {
  kAttributeName = 1,
  kInt32 = 7,
  kInt64 = 9,
  kInt64List = 10,
  kUint32 = 11,
  kUint64 = 13,
  kSint32 = 15,
  kSint64 = 17,
  kBool = 27,
  kString = 29
};
enum InputField : std::uint32_t { kInputValues = 1, kInputShapes, kInputTypes };
constexpr std::uint32_t kListValues = 1;

// Chakra's feeder reads each attribute from one field alone, so that is the one to write. Any is read.
struct NumberAttribute {
  std::string_view name;
  std::optional<std::int64_t> ChakraNode::*value;
  AttributeField field;
};
constexpr std::array<NumberAttribute, 9> kNumbers = {{{"comm_type", &ChakraNode::comm_type, kInt64},
                                                      {"comm_size", &ChakraNode::comm_size, kInt64},
                                                      {"comm_src", &ChakraNode::comm_src, kInt32},
                                                      {"comm_dst", &ChakraNode::comm_dst, kInt32},
                                                      {"comm_tag", &ChakraNode::comm_tag, kInt32},
                                                      {"stream", &ChakraNode::stream, kInt64},
                                                      {"tid", &ChakraNode::tid, kInt64},
                                                      {"num_ops", &ChakraNode::num_ops, kInt64},
                                                      {"tensor_size", &ChakraNode::tensor_size, kUint64}}};

struct Attribute {
  std::string name;
  std::optional<std::int64_t> number;
  std::optional<std::string> text;
  std::vector<std::int64_t> numbers;
};

Attribute attribute_in(pbf_reader reader) {
  Attribute attribute;
  while (reader.next()) {
    switch (reader.tag_and_type()) {
      case tag_and_type(kAttributeName, kSized):
        attribute.name = reader.get_string();
        break;
      case tag_and_type(kInt32, kVarint):
      case tag_and_type(kInt64, kVarint):
      case tag_and_type(kUint32, kVarint):
      case tag_and_type(kUint64, kVarint):
      case tag_and_type(kBool, kVarint):
        attribute.number = reader.get_int64();
        break;
      case tag_and_type(kSint32, kVarint):
      case tag_and_type(kSint64, kVarint):
        attribute.number = reader.get_sint64();
        break;
      case tag_and_type(kInt64List, kSized):
        for (pbf_reader list = reader.get_message(); list.next(kListValues, kSized);) {
          for (const std::int64_t number : list.get_packed_int64()) attribute.numbers.push_back(number);
        }
        break;
      case tag_and_type(kString, kSized):
        attribute.text = reader.get_string();
        break;
      default:
        reader.skip();
    }
  }
  return attribute;
}

void set_attribute(ChakraNode& node, const Attribute& attribute) {
  if (attribute.name == "is_cpu_op") node.is_cpu_op = attribute.number.value_or(0) != 0;
  if (attribute.name == "allows_tf32") node.allows_tf32 = attribute.number.value_or(0) != 0;
  if (attribute.name == "python_calls") node.python_calls = attribute.number.value_or(0);
  if (attribute.name == "memory") node.memory = attribute.numbers;
  if (attribute.name == "pg_name") node.pg_name = attribute.number ? std::to_string(*attribute.number) : attribute.text;
  for (const NumberAttribute& known : kNumbers) {
    if (attribute.name == known.name) node.*known.value = attribute.number;
  }
}

void set_inputs(ChakraNode& node, pbf_reader inputs) {
  while (inputs.next()) {
    switch (inputs.tag_and_type()) {
      case tag_and_type(kInputValues, kSized):
        node.input_values = inputs.get_string();
        break;
      case tag_and_type(kInputShapes, kSized):
        node.input_shapes = inputs.get_string();
        break;
      case tag_and_type(kInputTypes, kSized):
        node.input_types = inputs.get_string();
        break;
      default:
        inputs.skip();
    }
  }
}

ChakraNode node_in(pbf_reader reader) {
  ChakraNode node;
  while (reader.next()) {
    std::vector<std::uint64_t>& deps = reader.tag() == kCtrlDeps ? node.ctrl_deps : node.data_deps;
    switch (reader.tag_and_type()) {
      case tag_and_type(kId, kVarint):
        node.id = reader.get_uint64();
        break;
      case tag_and_type(kName, kSized):
        node.name = reader.get_string();
        break;
      case tag_and_type(kType, kVarint):
        node.type = static_cast<NodeType>(reader.get_enum());
        break;
      case tag_and_type(kCtrlDeps, kVarint):
      case tag_and_type(kDataDeps, kVarint):
        deps.push_back(reader.get_uint64());
        break;
      case tag_and_type(kCtrlDeps, kSized):
      case tag_and_type(kDataDeps, kSized):
        for (const std::uint64_t id : reader.get_packed_uint64()) deps.push_back(id);
        break;
      case tag_and_type(kStart, kVarint):
        node.start_us = reader.get_uint64();
        break;
      case tag_and_type(kDuration, kVarint):
        node.duration_us = reader.get_uint64();
        break;
      case tag_and_type(kInputs, kSized):
        set_inputs(node, reader.get_message());
        break;
      case tag_and_type(kAttribute, kSized):
        set_attribute(node, attribute_in(reader.get_message()));
        break;
      default:
        reader.skip();
    }
  }
  return node;
}

ChakraMetadata metadata_in(pbf_reader reader) {
  ChakraMetadata metadata;
  Capture capture;
  while (reader.next(kMetadataAttribute, kSized)) {
    const Attribute attribute = attribute_in(reader.get_message());
    if (attribute.name == "world_size" && attribute.number > 0 && attribute.number <= kMostRanks)
      metadata.ranks = static_cast<int>(*attribute.number);
    if (attribute.name == "most_memory")
      metadata.most_memory = sim::Bytes(static_cast<double>(attribute.number.value_or(0)));
    if (attribute.name == "captured_with") capture.made_with = attribute.text.value_or("");
    if (attribute.name == "assumption") capture.assumptions.push_back(attribute.text.value_or(""));
    if (attribute.name == "nodes") metadata.nodes = attribute.number.value_or(0);
  }
  if (!capture.made_with.empty()) metadata.capture = std::move(capture);
  return metadata;
}

std::string next_message(input::Stream& stream) {
  stream.begin_record();
  std::string prefix = stream.take(1);
  while (prefix.size() < protozero::max_varint_length && (prefix.back() & 0x80) != 0 && !stream.ahead().empty())
    prefix += stream.take(1);
  const char* next = prefix.data();
  const std::uint64_t size = protozero::decode_varint(&next, prefix.data() + prefix.size());
  std::string message = stream.take(size);
  if (message.size() < size) throw protozero::end_of_buffer_exception();
  return message;
}

void add_number(pbf_writer& writer, std::uint32_t field, std::string_view name, AttributeField type,
                std::int64_t value) {
  pbf_writer attribute(writer, field);
  attribute.add_string(kAttributeName, std::string(name));
  attribute.add_int64(type, value);
}

void append_message(std::string& file, const std::string& message) {
  protozero::add_varint_to_buffer(&file, message.size());
  file += message;
}

}  // namespace

int read_nodes(const std::string& path, const std::function<void(const ChakraNode&)>& take) {
  input::Stream stream(path);
  int ranks = 0;
  for (std::int64_t index = 0; !stream.ahead().empty(); ++index) {
    const std::uint64_t offset = stream.offset();
    try {
      const std::string message = next_message(stream);
      if (index == 0) {
        ranks = metadata_in(pbf_reader(message)).ranks;
      } else {
        take(node_in(pbf_reader(message)));
      }
    } catch (const protozero::exception&) {
      throw input::Error(
          path, fmt::format("message {}, at byte {}, is cut short, damaged or not Chakra's", index + 1, offset));
    }
  }
  return ranks;
}

ChakraMetadata read_metadata(const std::string& path) {
  input::Stream stream(path);
  try {
    const std::string message = stream.ahead().empty() ? "" : next_message(stream);
    return metadata_in(pbf_reader(message));
  } catch (const protozero::exception&) {
    throw input::Error(path, "message 1, at byte 0, is cut short, damaged or not Chakra's");
  }
}

std::string chakra_header(int ranks) {
  std::string message;
  pbf_writer writer(message);
  writer.add_string(kVersion, "1.0.0");
  add_number(writer, kMetadataAttribute, "world_size", kInt64, ranks);
  add_number(writer, kMetadataAttribute, "format_version", kInt64, input::kFormatVersion);
  std::string file;
  append_message(file, message);
  return file;
}

void append_node(std::string& file, const ChakraNode& node) {
  std::string message;
  pbf_writer writer(message);
  writer.add_uint64(kId, node.id);
  writer.add_string(kName, node.name);
  writer.add_enum(kType, static_cast<int>(node.type));
  writer.add_packed_uint64(kCtrlDeps, node.ctrl_deps.begin(), node.ctrl_deps.end());
  writer.add_packed_uint64(kDataDeps, node.data_deps.begin(), node.data_deps.end());
  writer.add_uint64(kStart, node.start_us);
  writer.add_uint64(kDuration, node.duration_us);
  if (!node.input_values.empty()) pbf_writer(writer, kInputs).add_string(kInputValues, node.input_values);
  add_number(writer, kAttribute, "is_cpu_op", kBool, node.is_cpu_op ? 1 : 0);
  for (const NumberAttribute& known : kNumbers) {
    if (const auto& value = node.*known.value) add_number(writer, kAttribute, known.name, known.field, *value);
  }
  if (node.pg_name) {
    pbf_writer attribute(writer, kAttribute);
    attribute.add_string(kAttributeName, "pg_name");
    attribute.add_string(kString, *node.pg_name);
  }
  append_message(file, message);
}

}  // namespace hopcast::traces
