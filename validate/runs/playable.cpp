#include "hopcast/validate/runs/playable.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/traces/experts/load.hpp"

namespace hopcast::validate {
namespace {

using traces::Op;

// A job in fp16 may be on GPUs without bf16, so none of what is played for it can be in that.
traces::Precision sixteen_bit_type(const traces::Trace& trace) {
  for (const traces::Block& block : trace.blocks) {
    for (const Op& op : block.ops) {
      const auto* compute = std::get_if<traces::Compute>(&op.action);
      const auto is_fp16 = [](const traces::Kernel& kernel) {
        const auto* gemm = std::get_if<traces::Gemm>(&kernel);
        return gemm != nullptr && gemm->precision == traces::Precision::fp16;
      };
      if (compute != nullptr && std::ranges::any_of(compute->kernels, is_fp16)) return traces::Precision::fp16;
    }
  }
  return traces::Precision::bf16;
}

// The most communicators that any rank receives on.
int most_inboxes(const traces::Trace& trace) {
  std::size_t most = 0;
  for (const traces::Program& program : trace.programs) {
    std::set<int> communicators;
    for (const traces::Call& call : program.calls) {
      for (const Op& op : trace.blocks[call.block].ops) {
        if (const auto* receive = std::get_if<traces::Receive>(&op.action)) communicators.insert(receive->communicator);
      }
    }
    most = std::max(most, communicators.size());
  }
  return static_cast<int>(most);
}

class PlayableWriter {
 public:
  PlayableWriter(const traces::Trace& trace, int ranks, std::set<std::string>& unconfirmed)
      : whole_(trace), ranks_(ranks), sixteen_bit_(sixteen_bit_type(trace)), unconfirmed_(unconfirmed) {}

  // Has no members if any group that begins among the ranks reaches beyond them.
  traces::Communicator cut(const traces::Communicator& all) const {
    traces::Communicator part = {all.name, all.axis, all.group_size};
    for (int index = 0; index < all.group_count(); ++index) {
      const auto [least, most] = std::ranges::minmax(all.group(index));
      if (least < ranks_ && most >= ranks_) return {all.name, all.axis, all.group_size};
      if (least < ranks_) part.members.insert(part.members.end(), all.group(index).begin(), all.group(index).end());
    }
    return part;
  }

  void add(std::vector<Op>& ops, const Op& op, const traces::Trace& part) {
    std::visit(
        [&]<class Action>(const Action& action) {
          if constexpr (requires { action.communicator; }) {
            const traces::Communicator& group = part.communicators[action.communicator];
            if (group.members.empty()) {
              unconfirmed_.insert(fmt::format("{} traffic, whose groups reach beyond these GPUs", name_of(group.axis)));
              return;
            }
          }
          stand_in(ops, op, action);
        },
        op.action);
  }

 private:
  static void stand_in(std::vector<Op>& ops, const Op& op, const auto& /*action*/) { ops.push_back(op); }

  void stand_in(std::vector<Op>& ops, const Op& op, const traces::Compute& compute) {
    for (const traces::Kernel& kernel : compute.kernels) {
      const auto add = [&](const char* name, const traces::Kernel& shape, int times) {
        ops.insert(ops.end(), times, {name, op.stream, traces::Compute{{shape}, 1}});
      };
      if (const auto* gemm = std::get_if<traces::Gemm>(&kernel)) {
        const traces::Precision type = gemm->precision == traces::Precision::fp8 ? gemm->precision : sixteen_bit_;
        add("GEMM",
            traces::Gemm{std::ceil(gemm->m), std::ceil(gemm->n), std::ceil(gemm->k), type, std::ceil(gemm->batch),
                         gemm->output_bytes > 4 ? 8.0 : 2},
            1);
      } else if (const auto* pass = std::get_if<traces::MemoryBound>(&kernel)) {
        // In pieces that need no more than a GiB to read and one to write.
        const int pieces = std::max(pass->kernels, static_cast<int>(std::ceil(pass->traffic / sim::gibibytes(2))));
        add("memory-bound", traces::MemoryBound{pass->traffic / pieces}, pieces);
      } else {
        const auto& attention = std::get<traces::FusedAttention>(kernel);
        const double rows = std::min(attention.seq_len, 8192.0);
        const double depth = attention.batch * attention.heads * attention.head_dim *
                             std::pow(attention.seq_len / rows, 2) * (attention.backward ? 2.5 : 1);
        const int pieces = static_cast<int>(std::ceil(depth / 16384));
        add("GEMM", traces::Gemm{std::ceil(rows), std::ceil(rows), std::ceil(depth / pieces), sixteen_bit_}, pieces);
        unconfirmed_.emplace("fused attention, for which GEMMs of its FLOPs stand in");
      }
    }
  }

  void stand_in(std::vector<Op>& ops, const Op& op, const traces::Collective& collective) {
    if (collective.pattern != traces::Pattern::automatic)
      unconfirmed_.emplace("the gradients' algorithm, which is left to NCCL");
    ops.push_back({std::string(name_of(collective.op)), op.stream,
                   traces::Collective{collective.communicator, collective.op, collective.bytes}});
  }

  void stand_in(std::vector<Op>& ops, const Op& op, const traces::ExpertExchange& exchange) {
    const traces::ExpertTraffic& traffic = *whole_.experts;
    const std::vector<int> nodes(whole_.communicators[exchange.communicator].group_size);
    const std::vector<double> copies = copies_of(exchange.backend, traffic.fanout(nodes, exchange.tokens), false);
    const traces::CollectiveOp as = !is_broadcast(exchange.backend)       ? traces::CollectiveOp::all_to_all
                                    : exchange.phase == traces::kDispatch ? traces::CollectiveOp::all_gather
                                                                          : traces::CollectiveOp::reduce_scatter;
    const bool is_of_nccl =
        exchange.backend == traces::Backend::all_to_all || exchange.backend == traces::Backend::all_gather;
    if (!is_of_nccl || traffic.routing().skew != traces::Skew::balanced) {
      unconfirmed_.insert(
          fmt::format("the {} back end and any skew, for which an even collective of their bytes stands in",
                      name_of(exchange.backend)));
    }
    stand_in(ops, op,
             traces::Collective{
                 exchange.communicator, as,
                 traffic.token(exchange.phase) * exchange.tokens * std::reduce(copies.begin(), copies.end())});
  }

  void stand_in(std::vector<Op>& ops, const Op& op, const traces::HostTransfer& transfer) {
    if (transfer.work == traces::HostWork::upload || transfer.work == traces::HostWork::download)
      return ops.push_back({std::string(name_of(transfer.work)), op.stream, transfer});
    unconfirmed_.emplace(transfer.work == traces::HostWork::update ? "the optimizer's step on the CPU"
                                                                   : "reading samples");
  }

  const traces::Trace& whole_;
  int ranks_;
  traces::Precision sixteen_bit_;
  std::set<std::string>& unconfirmed_;
};

}  // namespace

traces::Trace playable_part(const traces::Trace& trace, int ranks, std::set<std::string>& unconfirmed) {
  PlayableWriter writer(trace, ranks, unconfirmed);
  traces::Trace part = {trace.framework, trace.streams};
  for (const traces::Communicator& communicator : trace.communicators)
    part.communicators.push_back(writer.cut(communicator));
  std::map<int, int> programs;
  std::map<int, int> blocks;
  for (traces::Rank rank = 0; rank < ranks; ++rank) {
    const auto [program, is_new] = programs.try_emplace(trace.program_of_rank[rank], programs.size());
    part.program_of_rank.push_back(program->second);
    if (!is_new) continue;
    for (traces::Call& call : part.programs.emplace_back(trace.programs[program->first]).calls) {
      const auto [block, is_first] = blocks.try_emplace(call.block, blocks.size());
      if (is_first) part.blocks.emplace_back();
      for (const Op& op : is_first ? std::span(trace.blocks[call.block].ops) : std::span<const Op>())
        writer.add(part.blocks.back().ops, op, part);
      call.block = block->second;
    }
  }
  if (const auto all = std::ssize(trace.program_of_rank); ranks < all)
    unconfirmed.insert(fmt::format("the other {} of the {} ranks, and waiting for them", all - ranks, all));
  return part;
}

traces::Trace with_message_headers(traces::Trace trace) {
  constexpr sim::Bytes kHeader(16);
  constexpr int kSmsForAnInbox = 2;
  const int spare_sms = kSmsForAnInbox * most_inboxes(trace);
  for (traces::Block& block : trace.blocks) {
    std::vector<Op> ops;
    for (Op& op : block.ops) {
      if (const auto* send = std::get_if<traces::Send>(&op.action))
        ops.push_back({"send header", op.stream, traces::Send{send->communicator, kHeader}});
      if (std::holds_alternative<traces::Receive>(op.action)) ops.push_back({"receive header", op.stream, op.action});
      if (auto* compute = std::get_if<traces::Compute>(&op.action)) compute->spare_sms = spare_sms;
      ops.push_back(std::move(op));
    }
    block.ops = std::move(ops);
  }
  return trace;
}

}  // namespace hopcast::validate
