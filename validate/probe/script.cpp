#include "script.hpp"

#include <algorithm>
#include <map>

#include "operations.hpp"

namespace hopcast::probe {
namespace {

Operation::Kind kind_named(const std::string& name) {
  using enum Operation::Kind;
  const std::map<std::string, Operation::Kind> kinds = {
      {"gemm", gemm},     {"move", move},         {"join", join}, {"synchronize", synchronize},
      {"upload", upload}, {"download", download}, {"send", send}, {"receive", receive}};
  return kinds.contains(name) ? kinds.at(name) : collective;
}

GemmShape read_gemm(const Json& json) {
  const GemmType type = json.at("fp8") ? GemmType::fp8 : json.value("fp16", false) ? GemmType::fp16 : GemmType::bf16;
  return {json.at("m"), json.at("n"), json.at("k"), json.at("batch"), type, json.at("accumulates")};
}

// Notes what it asks of its communicator.
Operation read_operation(const Json& json, std::vector<CommunicatorUse>& communicators) {
  using enum Operation::Kind;
  Operation op = {.kind = kind_named(json.at("kind")),
                  .name = json.at("kind"),
                  .stream = json.at("stream"),
                  .group = json.value("group", 0),
                  .other = json.value("other", 0),
                  .lag = json.value("lag", 0),
                  .bytes = json.value("bytes", std::size_t())};
  if (op.kind == gemm) op.gemm = read_gemm(json);
  if (op.kind == send || op.kind == receive || op.kind == collective) {
    CommunicatorUse& use = communicators.at(op.group);
    const bool is_message = op.kind != collective;
    use.collectives.insert(is_message ? "send_recv" : op.name);
    op.bytes = aligned_bytes(op.bytes, is_message ? 1 : static_cast<int>(use.groups.at(0).size()));
  }
  return op;
}

int inboxes_of(const Program& program, const ValidationRun& validation) {
  std::set<int> groups;
  for (const Call& call : program) {
    for (const Operation& op : validation.blocks.at(call.block)) {
      if (op.kind == Operation::Kind::receive) groups.insert(op.group);
    }
  }
  return static_cast<int>(groups.size());
}

Run read_run(const Json& json, const ValidationRun& validation) {
  Run run = {.repeats = json.at("repeats"), .program_of_rank = json.at("program_of_rank")};
  if (run.repeats < 1) throw std::invalid_argument("the script has a run with no repeats");
  for (const Json& calls : json.at("programs")) {
    Program& program = run.programs.emplace_back();
    for (const Json& call : calls) program.push_back({call.at(0), call.at(1)});
    run.inboxes = std::max(run.inboxes, inboxes_of(program, validation));
  }
  return run;
}

}  // namespace

const Program& Run::program_of(int rank) const {
  static const Program nothing;
  return rank < std::ssize(program_of_rank) ? programs.at(program_of_rank[rank]) : nothing;
}

ValidationRun read_validation(const Json& json) {
  ValidationRun validation;
  for (const Json& groups : json.at("communicators")) validation.communicators.push_back({groups});
  for (const Json& block : json.at("blocks")) {
    std::vector<Operation>& ops = validation.blocks.emplace_back();
    for (const Json& op : block) ops.push_back(read_operation(op, validation.communicators));
  }
  for (const Json& run : json.at("runs")) validation.runs.push_back(read_run(run, validation));
  return validation;
}

}  // namespace hopcast::probe
