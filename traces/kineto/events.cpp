#include "hopcast/traces/kineto/events.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "hopcast/input/quantity.hpp"
#include "hopcast/traces/kineto/operators.hpp"
#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

// The fields of the event that is being read.
struct Fields {
  std::string phase;
  std::string category;
  std::string name;
  std::string thread;
  std::optional<double> start;
  std::optional<double> time;
  std::optional<double> correlation;
  std::optional<double> recorded_at;
  std::optional<int> device;
  std::optional<int> stream;
  std::optional<int> awaited_stream;
  CallDetail detail;
  // Of the first input, which may be a list of tensors.
  std::optional<double> elements;
  std::optional<double> tensor_elements;
  std::string input_type;
  int inputs = 0;
  std::optional<double> operator_id;
  // Of all the inputs.
  std::vector<std::vector<double>> dims;
  std::vector<std::string> types;
  std::vector<std::string> values;
};

bool mentions(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// DeepEP's kernels, under either of the names that it has had. The layout kernel talks to no other rank.
bool is_expert_exchange(std::string_view name) {
  return (mentions(name, "deep_ep::") || mentions(name, "dpsk::ep::")) && !mentions(name, "layout");
}

std::optional<CallKind> call_kind(std::string_view name) {
  if (mentions(name, "Launch") || mentions(name, "Memset")) return CallKind::launch;
  if (mentions(name, "Memcpy")) return CallKind::copy;
  if (mentions(name, "StreamWaitEvent")) return CallKind::stream_wait;
  if (mentions(name, "StreamSynchronize")) return CallKind::stream_sync;
  if (mentions(name, "EventSynchronize")) return CallKind::event_sync;
  if (mentions(name, "Synchronize")) return CallKind::device_sync;
  return std::nullopt;
}

// nlohmann's SAX interface. It holds one event at a time.
class EventReader {
 public:
  using Json = nlohmann::json;

  EventReader(input::Stream& stream, Table<std::string>& names)
      : stream_(stream), names_(names), file_{stream.path()} {}

  bool null() { return true; }
  bool boolean(bool /*value*/) { return true; }
  bool binary(Json::binary_t& /*value*/) { return true; }
  bool number_integer(std::int64_t value) { return number(static_cast<double>(value)); }
  bool number_unsigned(std::uint64_t value) { return number(static_cast<double>(value)); }
  bool number_float(double value, const std::string& /*text*/) { return number(value); }
  bool string(std::string& value) {
    if (in_events()) {
      event_text(value);
    } else if (keys_.size() == 3 && keys_[0] == "deviceProperties" && keys_[2] == "name") {
      file_.gpus[device_] = input::printable(value);
    } else if (in_group(4) && keys_[3] == "pg_name") {
      group_name_ = value;
    } else if (in_group(4) && keys_[3] == "pg_desc") {
      group_.description = value;
    }
    return true;
  }
  bool key(std::string& key) {
    if (keys_.size() == 1 && key == "hopcast") fail("this is a timeline that hopcast predicted, not a recording");
    if (keys_.size() == 1 && key == "nodes")
      fail(
          "this is PyTorch's execution trace, which has no times; "
          "give the profiler's trace, or convert both to Chakra");
    if (keys_.size() == 1 && key == "traceEvents") has_events_ = true;
    keys_.back() = key;
    return true;
  }
  bool start_object(std::size_t /*size*/) {
    if (keys_.size() == 2) event_line_ = stream_.line();
    return open();
  }
  bool end_object() {
    if (in_events() && keys_.size() == 3) finish_event();
    if (in_group(4)) file_.groups[std::exchange(group_name_, {})] = std::exchange(group_, {});
    if (keys_.size() == 3 && keys_[0] == "deviceProperties") ++device_;
    keys_.pop_back();
    return true;
  }
  bool start_array(std::size_t /*size*/) {
    // Chrome's format allows a bare list of events.
    if (keys_.empty()) {
      keys_ = {"traceEvents"};
      has_events_ = true;
    }
    if (in_argument("Input Dims") && keys_.size() == 5) {
      ++fields_.inputs;
      fields_.dims.emplace_back();
    }
    return open();
  }
  bool end_array() {
    if (in_argument("Input Dims") && fields_.tensor_elements)
      fields_.elements = fields_.elements.value_or(0) + *std::exchange(fields_.tensor_elements, {});
    keys_.pop_back();
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& token, const std::exception& /*error*/) {
    // The profiler writes kernels after the host's events, so a part of a file is not a part of the run.
    if (stream_.ahead().empty()) fail("the file is cut short, and what is missing cannot be told");
    fail(fmt::format("not valid JSON, at '{}'",
                     input::printable(token.substr(token.size() - std::min<std::size_t>(token.size(), 30)))));
  }

  KinetoFile finish() {
    if (!has_events_) throw input::Error(file_.path, "this JSON has no traceEvents, so it is not a profiler's trace");
    return std::move(file_);
  }

 private:
  [[noreturn]] void fail(const std::string& cause) const {
    throw input::Error(at_line(file_.path, stream_.line()), cause);
  }

  bool open() {
    constexpr std::size_t kDeepest = 64;
    if (keys_.size() == kDeepest) fail(fmt::format("the JSON nests deeper than the limit of {}", kDeepest));
    if (keys_.size() <= 2) stream_.begin_record();
    keys_.emplace_back();
    return true;
  }

  bool in_events() const { return keys_.size() >= 3 && keys_[0] == std::string_view("traceEvents"); }
  bool in_argument(std::string_view key) const { return keys_.size() >= 4 && keys_[3] == key && in_events(); }
  bool in_group(std::size_t depth) const {
    return keys_.size() == depth && keys_[0] == "distributedInfo" && keys_[1] == "pg_config";
  }

  int whole(double value, int low, int high) const {
    if (value >= low && value <= high && value == std::floor(value)) return static_cast<int>(value);
    const std::string& key = keys_[keys_.size() - (keys_.back().empty() ? 2 : 1)];
    fail(fmt::format("'{}' must be a whole number from {} to {}, not {}", key, low, high, value));
  }

  bool number(double value) {
    if (in_events()) {
      event_number(value);
    } else if (keys_.size() == 2 && keys_[0] == "distributedInfo") {
      if (keys_[1] == "rank") file_.rank = whole(value, 0, kMostRanks - 1);
      if (keys_[1] == "world_size") file_.world = whole(value, 1, kMostRanks);
    } else if (keys_.size() == 3 && keys_[0] == "deviceProperties" && keys_[2] == "id") {
      device_ = whole(value, 0, kMostRanks);
    } else if (in_group(5) && keys_[3] == "ranks") {
      group_.ranks.push_back(whole(value, 0, kMostRanks - 1));
    }
    return true;
  }

  void event_number(double value) {
    const std::string_view key = keys_[std::min<std::size_t>(keys_.size(), 4) - 1];
    constexpr int kMost = std::numeric_limits<int>::max();
    if (keys_.size() == 3) {
      if (key == "ts") fields_.start = value;
      if (key == "dur") fields_.time = value;
      if (key == "tid") fields_.thread.assign(reinterpret_cast<const char*>(&value), sizeof value);
    } else if (keys_.size() > 4) {
      if (key == "Input Dims" && fields_.inputs == 1)
        fields_.tensor_elements = fields_.tensor_elements.value_or(1) * value;
      if (key == "Input Dims" && keys_.size() == 6 && !fields_.dims.empty()) fields_.dims.back().push_back(value);
    } else if (key == "External id") {
      fields_.operator_id = value;
    } else if (key == "correlation") {
      fields_.correlation = value;
    } else if (key == "wait_on_cuda_event_record_corr_id") {
      fields_.recorded_at = value;
    } else if (key == "In msg nelems" || key == "Out msg nelems") {
      auto& elements = key.starts_with("In") ? fields_.detail.in_elements : fields_.detail.out_elements;
      elements = value;
    } else if (std::optional<int>* field = small_number(key); field != nullptr && value >= 0 && value <= kMost) {
      // The profiler writes "none" as -1, signed or not.
      *field = whole(value, 0, kMost);
    }
  }

  std::optional<int>* small_number(std::string_view key) {
    if (key == "device") return &fields_.device;
    if (key == "stream") return &fields_.stream;
    if (key == "wait_on_stream") return &fields_.awaited_stream;
    if (key == "Group size") return &fields_.detail.group_size;
    if (key == "Src Rank") return &fields_.detail.source;
    return key == "Dst Rank" ? &fields_.detail.target : nullptr;
  }

  std::string* text_field(std::string_view key) {
    if (keys_.size() == 3) {
      if (key == "ph") return &fields_.phase;
      if (key == "cat") return &fields_.category;
      if (key == "name") return &fields_.name;
      return key == "tid" ? &fields_.thread : nullptr;
    }
    if (key == "Collective name") return &fields_.detail.name;
    if (key == "dtype") return &fields_.detail.type;
    if (key == "Process Group Name") return &fields_.detail.group_name;
    if (key == "Process Group Description") return &fields_.detail.group_description;
    if (key == "Process Group Ranks") return &fields_.detail.group_ranks;
    return key == "Input type" && fields_.input_type.empty() ? &fields_.input_type : nullptr;
  }

  void event_text(const std::string& value) {
    if (keys_.size() == 5 && in_argument("Input type")) fields_.types.push_back(value);
    if (keys_.size() == 5 && in_argument("Concrete Inputs")) fields_.values.push_back(value);
    if (std::string* field = text_field(keys_[std::min<std::size_t>(keys_.size(), 4) - 1])) {
      *field = value;
    } else if (const std::optional<double> quoted = input::parse_number(value)) {
      event_number(*quoted);
    }
  }

  void finish_event() {
    ++file_.census.events;
    if (fields_.phase == "X") keep_event();
    fields_ = {};
  }

  std::pair<double, double> interval() const {
    constexpr double kDayInMicroseconds = 86400e6;
    const double time = fields_.time.value_or(-1);
    if (fields_.start && std::abs(*fields_.start) < 1e17 && time >= 0 && time < kDayInMicroseconds)
      return {*fields_.start, *fields_.start + time};
    throw input::Error(at_line(file_.path, event_line_),
                       fmt::format("the event '{}' needs a ts, and a dur of less than a day, in microseconds",
                                   short_name(fields_.name)));
  }

  static std::int64_t as_id(std::optional<double> value) {
    return value && *value >= 0 && *value < 0x1p62 ? static_cast<std::int64_t>(*value) : -1;
  }

  // Before PyTorch 1.12 the categories were capitalised.
  void keep_event() {
    constexpr std::string_view kStepPrefix = "ProfilerStep#";
    const std::string_view category = fields_.category;
    const std::string_view name = fields_.name;
    const bool is_kernel = category == "kernel" || category == "Kernel";
    if (is_kernel || category == "gpu_memcpy" || category == "gpu_memset" || category == "Memcpy" ||
        category == "Memset") {
      keep_gpu_event(is_kernel);
    } else if (category == "cuda_runtime" || category == "cuda_driver" || category == "Runtime") {
      if (const std::optional<CallKind> kind = call_kind(name)) {
        const auto [start, end] = interval();
        file_.host_calls.push_back({start, end, as_id(fields_.correlation), threads_.add(fields_.thread), *kind});
      }
    } else if (category == "cuda_sync") {
      if (fields_.stream && fields_.awaited_stream && fields_.recorded_at)
        file_.stream_waits[as_id(fields_.correlation)] = {*fields_.stream, *fields_.awaited_stream,
                                                          as_id(fields_.recorded_at)};
    } else if (category == "gpu_user_annotation") {
      return;
    } else if (name.starts_with(kStepPrefix)) {
      if (const auto step = whole_number(name.substr(kStepPrefix.size())); step && *step < (1U << 31))
        file_.steps[static_cast<int>(*step)] = interval();
    } else if (name == "record_param_comms" || name.starts_with("nccl:")) {
      if (name.starts_with("nccl:")) {
        // "nccl:send 0->1"
        const std::string_view operation = name.substr(5, name.find(' ') - 5);
        fields_.detail = {.name = std::string(operation), .in_elements = fields_.elements, .type = fields_.input_type};
      }
      const auto [start, end] = interval();
      file_.collective_calls.push_back({start, end, threads_.add(fields_.thread), file_.details.add(fields_.detail)});
    } else if (name.starts_with("aten::") && !fields_.dims.empty()) {
      keep_operator();
    }
    check_activities(std::max({file_.gpu_events.size(), file_.host_calls.size() / 2, file_.collective_calls.size(),
                               file_.arithmetic_calls.size(), file_.memory_bound_ids.size() / 10}),
                     file_.path);
  }

  void keep_operator() {
    if (has_arithmetic(fields_.name)) {
      const auto [start, end] = interval();
      const int call =
          file_.operators.add(profiled_operator(fields_.name, fields_.dims, fields_.types, fields_.values));
      file_.arithmetic_calls.push_back({start, end, threads_.add(fields_.thread), call});
    } else if (is_memory_bound(fields_.name) && as_id(fields_.operator_id) >= 0) {
      file_.memory_bound_ids.push_back(as_id(fields_.operator_id));
    }
  }

  void keep_gpu_event(bool is_kernel) {
    const double start = interval().first;
    const std::string name = short_name(fields_.name);
    const std::string_view operation = nccl_operation(name);
    const bool communicates = !operation.empty() || is_expert_exchange(fields_.name);
    file_.gpu_events.push_back({start, *fields_.time, as_id(fields_.correlation), names_.add(name),
                                fields_.device.value_or(0),
                                fields_.stream ? *fields_.stream : -1 - threads_.add(fields_.thread),
                                communicates ? file_.details.add(fields_.detail) : -1});
    if (is_kernel || name == "Memcpy DtoD") file_.gpu_events.back().operator_id = as_id(fields_.operator_id);
    file_.gpu_events.back().uses_tf32 = mentions(fields_.name, "tf32") || mentions(fields_.name, "tensorop");
    file_.census.kernels += is_kernel ? 1 : 0;
    if (operation.empty()) return;
    ++file_.census.nccl_kernels[std::string(operation)];
    file_.census.nccl_time += sim::microseconds(*fields_.time);
  }

  input::Stream& stream_;
  Table<std::string>& names_;
  KinetoFile file_;
  std::vector<std::string> keys_;  // from the root to here; that of a list is empty
  Fields fields_;
  std::int64_t event_line_ = 0;
  Table<std::string> threads_;
  std::string group_name_;
  ProcessGroup group_;
  int device_ = 0;
  bool has_events_ = false;
};

}  // namespace

std::string_view nccl_operation(std::string_view kernel) {
  constexpr std::string_view kMark = "Kernel_";
  if (!kernel.starts_with("nccl")) return "";
  const std::size_t mark = kernel.find(kMark);
  if (mark == std::string_view::npos) return kernel;
  const std::string_view rest = kernel.substr(mark + kMark.size());
  const std::string_view operation = rest.substr(0, rest.find('_'));
  return operation.empty() ? kernel : operation;
}

KinetoFile read_kineto_file(const std::string& path, Table<std::string>& names) {
  input::Stream stream(path);
  stream.skip(json_start(stream.ahead()).value_or(0));
  EventReader reader(stream, names);
  // A prompt may follow the JSON, but not a second trace.
  nlohmann::json::sax_parse(input::Stream::Iterator{&stream}, input::Stream::Iterator(), &reader,
                            nlohmann::json::input_format_t::json, false, true);
  if (mentions(stream.ahead(), "{\"") || mentions(stream.ahead(), "\":"))
    throw input::Error(at_line(path, stream.line()), "more JSON follows the trace; give each rank a file of its own");
  return reader.finish();
}

}  // namespace hopcast::traces
