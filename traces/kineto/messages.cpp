#include "hopcast/traces/kineto/messages.hpp"

#include <algorithm>
#include <cctype>
#include <tuple>

#include <fmt/core.h>

#include "hopcast/traces/recorded/pasted.hpp"

namespace hopcast::traces {
namespace {

// As c10 names its scalar types, and as the profiler names their C++ types.
std::optional<int> element_bytes(std::string_view type) {
  if (type.starts_with("c10::")) type.remove_prefix(5);
  std::string name;
  for (const unsigned char letter : type) name += static_cast<char>(std::tolower(letter));
  if (name.starts_with("float8") || name.starts_with("float4")) return 1;
  constexpr std::array<std::pair<int, std::string_view>, 5> kTypes = {
      {{1, "|byte|char|bool|signed char|unsigned char|"},
       {2, "|half|bfloat16|short|short int|uint16|"},
       {4, "|float|int|uint32|complexhalf|"},
       {8, "|double|long|long int|uint64|complexfloat|complex<float>|"},
       {16, "|complexdouble|complex<double>|"}}};
  for (const auto& [bytes, names] : kTypes) {
    if (names.find("|" + name + "|") != std::string_view::npos) return bytes;
  }
  return std::nullopt;
}

void fill_in(CallDetail& detail, const CallDetail& more) {
  if (detail.name.empty()) detail.name = more.name;
  if (!detail.in_elements || detail.type.empty())
    std::tie(detail.in_elements, detail.out_elements, detail.type) =
        std::tie(more.in_elements, more.out_elements, more.type);
  if (!detail.group_size) detail.group_size = more.group_size;
  if (!detail.source) detail.source = more.source;
  if (!detail.target) detail.target = more.target;
  for (const auto text : {&CallDetail::group_name, &CallDetail::group_description, &CallDetail::group_ranks}) {
    if ((detail.*text).empty()) detail.*text = more.*text;
  }
}

// A long list is cut to "[0, 8, ..., 504]" (torch/csrc/profiler/util.cpp), and can be restored if its ranks are
// evenly spaced. Empty if it cannot.
std::vector<Rank> ranks_listed(std::string text, std::optional<int> size) {
  std::ranges::replace_if(
      text, [](char letter) { return letter == '[' || letter == ']' || letter == ','; }, ' ');
  std::vector<Rank> ranks;
  const std::vector<std::string_view> words = words_in(text);
  for (const std::string_view word : words) {
    if (const auto rank = whole_number(word); rank && *rank < kMostRanks) ranks.push_back(static_cast<Rank>(*rank));
  }
  if (ranks.size() == words.size()) return ranks;
  if (ranks.size() < 3 || ranks[1] <= ranks[0]) return {};
  std::vector<Rank> even;
  for (Rank rank = ranks[0]; rank <= ranks.back(); rank += ranks[1] - ranks[0]) even.push_back(rank);
  const bool fits = even.size() >= ranks.size() && even.back() == ranks.back() &&
                    std::equal(ranks.begin(), ranks.end() - 1, even.begin()) &&
                    (!size || static_cast<int>(even.size()) == *size);
  return fits ? even : std::vector<Rank>();
}

}  // namespace

KernelMessages::KernelMessages(KinetoFile& file, Recording& recording) : file_(file), recording_(recording) {
  std::ranges::sort(file.collective_calls, {},
                    [](const CollectiveCall& call) { return std::tuple(call.thread, call.start, -call.end); });
}

// The widest first. They nest only a few deep.
std::vector<const CollectiveCall*> KernelMessages::calls_around(const HostCall& call) const {
  const std::vector<CollectiveCall>& calls = file_.collective_calls;
  const auto after =
      std::ranges::upper_bound(calls, std::pair(call.thread, call.start), {},
                               [](const CollectiveCall& each) { return std::pair(each.thread, each.start); });
  std::vector<const CollectiveCall*> around;
  for (auto each = after - std::min<std::ptrdiff_t>(4, after - calls.begin()); each != after; ++each) {
    if (each->thread == call.thread && each->end >= call.start) around.push_back(&*each);
  }
  return around;
}

const CollectiveCall* KernelMessages::call_around(const HostCall& call) const {
  const std::vector<const CollectiveCall*> around = calls_around(call);
  return around.empty() ? nullptr : around[0];
}

int KernelMessages::group_of(const CallDetail& detail) {
  Group group = {detail.group_name, ranks_listed(detail.group_ranks, detail.group_size), 1,
                 axis_described(detail.group_description)};
  if (const auto known = file_.groups.find(detail.group_name); known != file_.groups.end()) {
    if (group.ranks.empty()) group.ranks = known->second.ranks;
    group.axis = axis_described(known->second.description);
  }
  const int size = detail.group_size.value_or(0);
  if (group.ranks.empty() && size > 0 && size < recording_.world) {
    const Rank first = std::min(file_.rank.value_or(0) / size * size, recording_.world - size);
    for (int member = 0; member < size; ++member) group.ranks.push_back(first + member);
    assumes_groups_ = assumes_groups_ || size > 1;
  }
  assumes_groups_ = assumes_groups_ || (group.ranks.empty() && size == 0 && recording_.world != 2);
  // Some versions name the description on one kernel and not on another.
  if (group.name.empty()) group.name = "default";
  return recording_.groups.add(group);
}

int KernelMessages::message_of(const GpuEvent& kernel, const HostCall* launch) {
  const std::string& name = recording_.names[kernel.name];
  const std::string_view operation = nccl_operation(name);
  if (operation.empty()) return recording_.messages.add({.label = name});
  CallDetail detail = file_.details[kernel.detail];
  if (launch != nullptr) {
    for (const CollectiveCall* call : calls_around(*launch)) fill_in(detail, file_.details[call->detail]);
  }
  const Message by_kernel = message_named(operation);
  Message message = message_named(detail.name);
  if (message.role == Role::other) return recording_.messages.add(by_kernel);
  // An all-to-all, a gather and a scatter are made of sends.
  constexpr std::array kWithOwnKernel = {CollectiveOp::all_reduce, CollectiveOp::all_gather,
                                         CollectiveOp::reduce_scatter};
  const bool needs_own_kernel = message.role == Role::collective && std::ranges::count(kWithOwnKernel, message.op) > 0;
  has_misnamed_ = has_misnamed_ || (needs_own_kernel && operation == "SendRecv");

  const std::optional<int> bytes = element_bytes(detail.type);
  if (bytes && detail.in_elements && !message.bytes) {
    double elements = *detail.in_elements;
    if (message.op == CollectiveOp::all_to_all || message.role == Role::receive)
      elements = std::max(elements, detail.out_elements.value_or(0));
    if (!(elements >= 0 && elements * *bytes < kLargestMessage))
      throw input::Error(
          file_.path, fmt::format("a call of {} has {} elements, so the file is damaged", name_of(message), elements));
    message.bytes = sim::Bytes(elements * *bytes);
  }
  if (!message.bytes && !detail.group_size && detail.group_name.empty()) return recording_.messages.add(message);
  message.group = group_of(detail);
  if (message.role == Role::collective) return recording_.messages.add(message);
  // PyTorch has already turned the peer's place in its group into its rank in the job (saveNcclMeta, in
  // torch/csrc/profiler/util.cpp).
  const std::optional<int> peer = message.role == Role::send ? detail.target : detail.source;
  const std::vector<Rank>& members = recording_.groups[message.group].ranks;
  if (peer && (members.empty() || std::ranges::count(members, *peer) > 0)) message.peer = *peer;
  return recording_.messages.add(message);
}

void KernelMessages::add_warnings() const {
  const auto warn = [&](const std::string& warning) {
    if (std::ranges::find(recording_.warnings, warning) == recording_.warnings.end())
      recording_.warnings.push_back(warning);
  };
  if (assumes_groups_)
    warn("the trace does not list each call's group; neighbouring ranks are assumed, or without a size, all of them");
  if (has_misnamed_)
    warn(
        "some SendRecv kernels were launched by other collectives, as in a trace that was edited; "
        "the collective that the host called is used");
}

}  // namespace hopcast::traces
