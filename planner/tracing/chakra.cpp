#include "hopcast/planner/tracing/chakra.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <fmt/format.h>

#include "hopcast/planner/tracing/observer.hpp"
#include "hopcast/traces/chakra/nodes.hpp"

namespace hopcast::planner {
namespace {

using traces::ChakraNode;
using traces::NodeType;
using traces::Rank;

constexpr double kMostExported = 5e7;

std::uint64_t whole_microseconds(sim::Duration time) { return (time.picoseconds() + 500'000) / 1'000'000; }

// The groups of every communicator, numbered from 1, since ASTRA-sim takes "0" for the whole job.
class ProcessGroups {
 public:
  explicit ProcessGroups(const traces::Trace& trace) : trace_(trace) {
    for (const traces::Communicator& communicator : trace.communicators) {
      firsts_.push_back(firsts_.back() + communicator.group_count());
      auto& places = places_.emplace_back();
      for (const Rank rank : communicator.members) places.emplace_back(rank, places.size() / communicator.group_size);
      std::ranges::sort(places);
    }
  }

  int number(int communicator, Rank rank) const { return firsts_[communicator] + index(communicator, rank); }
  std::span<const Rank> members(int communicator, Rank rank) const {
    return trace_.communicators[communicator].group(index(communicator, rank));
  }

 private:
  int index(int communicator, Rank rank) const {
    return std::ranges::lower_bound(places_[communicator], std::pair(rank, 0))->second;
  }

  const traces::Trace& trace_;
  std::vector<int> firsts_ = {1};
  std::vector<std::vector<std::pair<Rank, int>>> places_;  // by communicator: each member with its group
};

// What the files of all ranks draw on.
struct Exporting {
  const FinishedRun& run;
  ProcessGroups groups;
  std::map<int, std::string> used;                             // the members of each group so far, by number
  std::map<int, std::map<int, std::vector<sim::Bytes>>> sent;  // by class of rank and communicator

  // A receive has the size of the send that it meets.
  sim::Bytes size_sent(Rank sender, int communicator, std::size_t index) {
    const auto [known, is_new] = sent.try_emplace(run.folding.class_of_rank[sender]);
    auto& sizes = known->second;
    if (is_new) {
      run.walk(known->first, [&](const BoundOp& bound, sim::TaskId /*task*/) {
        if (const auto* send = std::get_if<traces::Send>(&bound.op->action))
          sizes[send->communicator].push_back(send->bytes);
      });
    }
    return sizes.at(communicator).at(index);
  }
};

// Chakra has no streams, so a node depends on the one before it on its stream, on those that the stream was told to
// wait for, and on the last of a chain of CPU nodes that stand for the host's launches.
class RankExporter {
 public:
  RankExporter(Exporting& all, Rank rank)
      : all_(all), run_(all.run), rank_(rank), issued_(run_.trace.streams.size()), awaited_(run_.trace.streams.size()) {
    run_.walk(run_.folding.class_of_rank[rank], [&](const BoundOp& bound, sim::TaskId task) {
      task == sim::kNone ? join(*bound.op) : issue(bound, task);
    });
  }

  // The groups are listed as PyTorch lists them.
  std::string file() const {
    std::vector<std::string> groups;
    for (const auto& [number, axis] : own_groups_) {
      groups.push_back(
          fmt::format(R"({{"pg_name":"{}","pg_desc":"{}","ranks":{}}})", number, name_of(axis), all_.used.at(number)));
    }
    std::string file = traces::chakra_header(static_cast<int>(run_.trace.program_of_rank.size()));
    if (!groups.empty()) {
      traces::append_node(file, {.name = "## process_group:init ##",
                                 .type = NodeType::metadata,
                                 .input_values = fmt::format("['[{}]']", fmt::join(groups, ",")),
                                 .is_cpu_op = true});
    }
    return file + nodes_;
  }

 private:
  std::uint64_t add(ChakraNode node) {
    if (host_node_ > 0) node.data_deps.push_back(host_node_);
    std::ranges::sort(node.data_deps);
    node.data_deps.erase(std::unique(node.data_deps.begin(), node.data_deps.end()), node.data_deps.end());
    node.id = ++last_id_;
    append_node(nodes_, node);
    if (node.is_cpu_op) host_node_ = node.id;
    return node.id;
  }

  void join(const traces::Op& op) {
    const auto& join = std::get<traces::Join>(op.action);
    if (join.stream == op.stream) return;
    std::vector<std::uint64_t>& awaited = awaited_[op.stream];
    const std::vector<std::uint64_t>& other = issued_[join.stream];
    if (static_cast<std::size_t>(join.lag) < other.size()) awaited.push_back(other[other.size() - 1 - join.lag]);
    for (const std::uint64_t id : join.lag == 0 ? awaited_[join.stream] : std::vector<std::uint64_t>()) {
      if (std::ranges::find(awaited, id) == awaited.end()) awaited.push_back(id);
    }
  }

  void set_group(ChakraNode& node, int communicator) {
    const int number = all_.groups.number(communicator, rank_);
    node.pg_name = std::to_string(number);
    own_groups_[number] = run_.trace.communicators[communicator].axis;
    if (!all_.used.contains(number))
      all_.used[number] = fmt::format("[{}]", fmt::join(all_.groups.members(communicator, rank_), ","));
  }

  Rank neighbour(std::span<const Rank> members, int step) const {
    return members[(std::ranges::find(members, rank_) - members.begin() + members.size() + step) % members.size()];
  }

  void describe(ChakraNode& node, const BoundOp& bound) {
    const int communicator = run_.folding.groups[bound.group].communicator;
    const std::span<const Rank> members = all_.groups.members(communicator, rank_);
    const Price* price = run_.price_of(bound);
    const auto& action = bound.op->action;
    if (const auto* transfer = std::get_if<traces::HostTransfer>(&action)) {
      node.type = transfer->work == traces::HostWork::download ? NodeType::memory_store : NodeType::memory_load;
      node.tensor_size = std::llround(transfer->bytes.count());
      return;
    }
    const auto* collective = std::get_if<traces::Collective>(&action);
    const bool shifts = collective != nullptr && collective->op == traces::CollectiveOp::send_recv;
    if (price == nullptr || price->is_one_way || shifts) {
      node.type = price == nullptr ? NodeType::receive : NodeType::send;
      node.comm_src = price == nullptr ? members[0] : rank_;
      node.comm_dst = price == nullptr ? rank_ : neighbour(members, 1);
      node.comm_tag = communicator;
      node.comm_size = std::llround(
          (price != nullptr ? price->size : all_.size_sent(members[0], communicator, received_[communicator]++))
              .count());
      if (!shifts) return;
      // Chakra has no shift around a ring, so that is a send and then a receive.
      node.data_deps = {add(node)};
      std::tie(node.type, node.comm_src, node.comm_dst) = std::tuple(NodeType::receive, neighbour(members, -1), rank_);
      node.start_us += std::exchange(node.duration_us, 0);
      return;
    }
    // Nor has it an exchange of tokens, which becomes an all-to-all of as many bytes.
    const std::string_view op = std::holds_alternative<traces::Collective>(action) ? price->op : "all_to_all";
    node.type = NodeType::collective;
    node.comm_type = std::ranges::find(traces::kChakraCollectives, op) - traces::kChakraCollectives.begin();
    node.comm_size = std::llround(price->size.count() / (price->op == "all_gather" ? members.size() : 1));
    set_group(node, communicator);
  }

  // Chakra counts whole microseconds, so ends are rounded and not lengths, which keeps the sums.
  void issue(const BoundOp& bound, sim::TaskId task) {
    const traces::Op& op = *bound.op;
    if (const std::uint64_t ready = whole_microseconds(host_ + bound.host_lead); ready > host_written_) {
      add({.name = "launch",
           .type = NodeType::compute,
           .start_us = host_written_,
           .duration_us = ready - host_written_,
           .is_cpu_op = true});
      host_written_ = ready;
    }
    const sim::Span& span = run_.timeline.spans[task];
    ChakraNode node = {.name = op.name,
                       .type = NodeType::compute,
                       .data_deps = std::exchange(awaited_[op.stream], {}),
                       .start_us = whole_microseconds(span.start),
                       .is_cpu_op = std::holds_alternative<traces::Synchronize>(op.action)};
    if (!issued_[op.stream].empty()) node.data_deps.push_back(issued_[op.stream].back());
    host_ = (node.is_cpu_op ? span.end : host_) + bound.host_time;
    if (node.is_cpu_op) host_written_ = whole_microseconds(host_);
    node.duration_us = (node.is_cpu_op ? host_written_ : whole_microseconds(span.end)) - node.start_us;
    if (!node.is_cpu_op) node.stream = op.stream;
    if (bound.group >= 0) describe(node, bound);
    issued_[op.stream].push_back(add(std::move(node)));
  }

  Exporting& all_;
  const FinishedRun& run_;
  Rank rank_;
  std::vector<std::vector<std::uint64_t>> issued_;   // by stream
  std::vector<std::vector<std::uint64_t>> awaited_;  // by stream: what its next node must wait for
  std::map<int, std::size_t> received_;              // by communicator
  std::map<int, traces::Axis> own_groups_;           // by number
  sim::Duration host_;
  std::uint64_t host_written_ = 0;  // the end of the last CPU node
  std::uint64_t host_node_ = 0;
  std::uint64_t last_id_ = 0;
  std::string nodes_;
};

void check_export_size(const FinishedRun& run, const std::vector<Rank>& ranks) {
  const std::size_t streams = run.trace.streams.size();
  double operations = 0;
  for (const Rank rank : ranks) {
    for (std::size_t stream = 0; stream < streams; ++stream)
      operations += run.timeline.streams[run.folding.class_of_rank[rank] * streams + stream].size();
  }
  if (operations <= kMostExported) return;
  throw input::Error("--chakra", fmt::format("these {} ranks have {:.0f} operations, over the limit of {:.0f}; choose "
                                             "some with --chakra-ranks",
                                             ranks.size(), operations, kMostExported));
}

}  // namespace

void export_chakra(const traces::Trace& trace, const cost_models::Platform& platform, Fidelity fidelity,
                   std::vector<Rank> ranks, const ChakraFile& save) {
  if (ranks.empty()) {
    ranks.resize(trace.program_of_rank.size());
    std::iota(ranks.begin(), ranks.end(), 0);
  }
  const auto write = [&](const FinishedRun& run) {
    check_export_size(run, ranks);
    Exporting all = {run, ProcessGroups(trace)};
    for (const Rank rank : ranks) save(fmt::format("{}.et", rank), RankExporter(all, rank).file());
    std::vector<std::string> groups;
    for (const auto& [number, members] : all.used) groups.push_back(fmt::format(R"(  "{}": {})", number, members));
    if (!groups.empty()) save("groups.json", fmt::format("{{\n{}\n}}\n", fmt::join(groups, ",\n")));
  };
  replay(trace, platform, fidelity, {.finished = write});
}

}  // namespace hopcast::planner
