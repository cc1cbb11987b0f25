#include "hopcast/traces/recorded/recording.hpp"

#include <algorithm>
#include <cctype>

#include <fmt/core.h>

#include "hopcast/input/error.hpp"

namespace hopcast::traces {

Axis axis_described(std::string_view description) {
  std::string words = " ";
  for (const unsigned char letter : description)
    words += std::isalpha(letter) != 0 ? static_cast<char>(std::tolower(letter)) : ' ';
  words += ' ';
  // "EXPERT_DATA_PARALLEL_GROUP" and "DATA_PARALLEL_GROUP_WITH_CP" are data parallel, so the order matters.
  constexpr std::array<std::pair<std::string_view, Axis>, 5> kWords = {{{" data ", Axis::dp},
                                                                        {" tensor ", Axis::tp},
                                                                        {" expert ", Axis::ep},
                                                                        {" context ", Axis::cp},
                                                                        {" pipeline ", Axis::pp}}};
  for (const auto& [word, axis] : kWords) {
    if (words.find(word) != std::string::npos || words.find(fmt::format(" {} ", name_of(axis))) != std::string::npos)
      return axis;
  }
  return Axis::dp;
}

std::string_view name_of(const Message& message) {
  switch (message.role) {
    case Role::collective:
      return name_of(message.op);
    case Role::send:
      return "send";
    case Role::receive:
      return "receive";
    default:
      return message.label;
  }
}

Message message_named(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (std::isalpha(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  // A gather or a scatter loads its root's link as a reduce or a broadcast of the whole buffer does.
  constexpr std::array<std::pair<std::string_view, CollectiveOp>, 9> kStems = {
      {{"allreduce", CollectiveOp::all_reduce},
       {"allgather", CollectiveOp::all_gather},
       {"reducescatter", CollectiveOp::reduce_scatter},
       {"alltoall", CollectiveOp::all_to_all},
       {"broadcast", CollectiveOp::broadcast},
       {"reduce", CollectiveOp::reduce},
       {"gather", CollectiveOp::reduce},
       {"scatter", CollectiveOp::broadcast},
       {"barrier", CollectiveOp::all_reduce}}};
  for (const auto& [stem, op] : kStems) {
    if (!letters.starts_with(stem)) continue;
    return {Role::collective, op, stem == "barrier" ? std::optional(sim::Bytes(4)) : std::nullopt,
            stem == "allgather" || stem == "gather"};
  }
  if (letters == "send" || letters == "recv") return {letters == "send" ? Role::send : Role::receive};
  return {.label = short_name(name)};
}

int size_of(const Group& group, int world) {
  return group.ranks.empty() ? world / group.stride : static_cast<int>(group.ranks.size());
}

std::optional<sim::Bytes> whole_size(const Message& message, int group_size) {
  if (!message.bytes || !message.is_shard) return message.bytes;
  return group_size > 0 ? std::optional(*message.bytes * group_size) : std::nullopt;
}

const RankRecord* record_of(const Recording& recording, Rank rank) {
  const auto found = std::ranges::lower_bound(recording.ranks, rank, {}, &RankRecord::rank);
  return found != recording.ranks.end() && found->rank == rank ? &*found : nullptr;
}

std::optional<sim::Duration> recorded_span(const Recording& recording) {
  if (!recording.has_starts) return std::nullopt;
  sim::Duration end;
  for (const RankRecord& rank : recording.ranks) end = std::max(end, rank.origin + rank.span);
  return end;
}

std::string short_name(std::string_view name) {
  if (name.starts_with("void ")) name.remove_prefix(5);
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  if (const std::size_t at = name.find(kAnonymous); at != std::string_view::npos && at < name.find('<'))
    name.remove_prefix(at + kAnonymous.size());
  name = name.substr(0, name.find_first_of("<("));
  if (const std::size_t scope = name.rfind("::"); scope != std::string_view::npos) name.remove_prefix(scope + 2);
  return input::printable(name.substr(0, name.find_last_not_of(' ') + 1));
}

void check_activities(std::size_t count, const std::string& file) {
  if (count <= kMostActivities) return;
  throw input::Error(
      file, fmt::format("the trace is over the limit of {} operations; record fewer steps or ranks", kMostActivities));
}

}  // namespace hopcast::traces
