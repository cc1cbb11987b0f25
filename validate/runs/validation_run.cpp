#include "hopcast/validate/runs/validation_run.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "hopcast/planner/moe/layer.hpp"
#include "hopcast/planner/predict.hpp"
#include "hopcast/validate/runs/playable.hpp"

namespace hopcast::validate {
namespace {

using Script = nlohmann::ordered_json;
using traces::Trace;

Script script_of(const traces::Op& op) {
  Script json = {{"kind", op.name}, {"stream", op.stream}};
  const auto set_bytes = [&](sim::Bytes bytes) { json["bytes"] = std::llround(bytes.count()); };
  std::visit(
      [&]<class Action>(const Action& action) {
        if constexpr (requires { action.communicator; }) json["group"] = action.communicator;
        if constexpr (requires { action.bytes; }) set_bytes(action.bytes);
        if constexpr (std::is_same_v<Action, traces::Send>) json["kind"] = "send";
        if constexpr (std::is_same_v<Action, traces::Receive>) json["kind"] = "receive";
        if constexpr (std::is_same_v<Action, traces::Synchronize>) json["kind"] = "synchronize";
        if constexpr (std::is_same_v<Action, traces::Join>)
          json.update({{"kind", "join"}, {"other", action.stream}, {"lag", action.lag}});
      },
      op.action);
  const auto* compute = std::get_if<traces::Compute>(&op.action);
  if (compute == nullptr) return json;
  if (const auto* gemm = std::get_if<traces::Gemm>(compute->kernels.data())) {
    json.update({{"kind", "gemm"},
                 {"m", std::llround(gemm->m)},
                 {"n", std::llround(gemm->n)},
                 {"k", std::llround(gemm->k)},
                 {"batch", std::llround(gemm->batch)},
                 {"fp8", gemm->precision == traces::Precision::fp8},
                 {"accumulates", gemm->output_bytes > 4}});
    if (gemm->precision == traces::Precision::fp16) json["fp16"] = true;
    return json;
  }
  // Half of the traffic is read, and half written.
  json["kind"] = "move";
  set_bytes(std::get<traces::MemoryBound>(compute->kernels[0]).traffic / 2);
  return json;
}

// The probe launches from a loop in C++.
cost_models::Profile with_probe_host(cost_models::Profile profile, const std::string& framework) {
  if (framework == traces::kUsualEngine) {
    const std::size_t launch = profile.index_of("serving.launch_us", framework);
    profile.set(launch, profile.get("copy.issue_us"), cost_models::Basis::calibrated);
    return profile;
  }
  for (const auto& [name, us] : {std::pair("host.launch_us", profile.get("copy.issue_us")),
                                 {"host.collective_us", profile.get("nccl.issue_us")},
                                 {"host.pass_us", profile.get("copy.wait_us")}}) {
    profile.set(profile.index_of(name, framework), us, cost_models::Basis::calibrated);
  }
  for (const char* name : {"kernel.elementwise_share", "kernel.library_share"})
    profile.set(profile.index_of(name, framework), 1, cost_models::Basis::calibrated);
  return profile;
}

class ScriptWriter {
 public:
  ScriptWriter(ValidationRun& validation, Trace trace, const topology::Cluster& cluster,
               const cost_models::Profile& profile)
      : validation_(validation),
        trace_(std::move(trace)),
        profile_(with_probe_host(profile, trace_.framework)),
        platform_(cluster, profile_) {}

  // Each of the first rank's distinct operations alone, in every group that it has, and then the whole.
  void write(const std::string& whole) {
    const Trace step = trace_;
    std::map<std::string, std::pair<traces::Op, double>> distinct;
    for (const traces::Call& call : step.programs[0].calls) {
      for (traces::Op op : step.blocks[call.block].ops) {
        op.stream = traces::kComputeStream;
        const Script json = script_of(op);
        if (json.contains("bytes") || json.contains("m"))
          distinct.try_emplace(json.dump(), op, 0).first->second.second += call.times;
      }
    }
    for (const auto& [key, entry] : distinct) add_alone(entry.first, entry.second);
    trace_.programs = step.programs;
    trace_.program_of_rank = step.program_of_rank;
    add_run(whole, 1, 3);
    finish();
  }

 private:
  void add_alone(const traces::Op& op, double count) {
    constexpr int kTimes = 10;
    const Script json = script_of(op);
    const auto add_program = [&](const traces::Op& each) {
      trace_.programs.push_back({"", {{static_cast<int>(trace_.blocks.size()), kTimes}}});
      trace_.blocks.push_back({{each}});
    };
    trace_.programs = {{}};
    add_program(op);
    std::ranges::fill(trace_.program_of_rank, json.contains("group") ? 0 : 1);
    if (!json.contains("group")) return add_run(op.name, count / kTimes, 3);
    const traces::Communicator& group = trace_.communicators[json["group"]];
    if (json["kind"] == "send") add_program({"receive", 0, traces::Receive{json["group"]}});
    for (std::size_t index = 0; index < group.members.size(); ++index)
      trace_.program_of_rank[group.members[index]] = json["kind"] == "send" && index % 2 == 1 ? 2 : 1;
    add_run(fmt::format("{} {}", name_of(group.axis), json["kind"].get<std::string>()), count / kTimes, 3);
  }

  void add_run(const std::string& kind, double count, int repeats) {
    Script run = {{"repeats", repeats}, {"program_of_rank", trace_.program_of_rank}};
    for (const traces::Program& program : trace_.programs) {
      run["programs"].push_back(Script::array());
      for (const traces::Call& call : program.calls) run["programs"].back().push_back({call.block, call.times});
    }
    validation_.script["runs"].push_back(std::move(run));
    validation_.runs.push_back({kind, count, planner::replay(with_message_headers(trace_), platform_).time});
  }

  void finish() {
    Script& script = validation_.script;
    script.update({{"ranks", trace_.program_of_rank.size()},
                   {"streams", trace_.streams.size()},
                   {"communicators", Script::array()}});
    for (const traces::Communicator& communicator : trace_.communicators) {
      Script groups = Script::array();
      const bool needs_nccl = communicator.axis != traces::Axis::offload && communicator.axis != traces::Axis::input;
      for (int index = 0; index < communicator.group_count() && needs_nccl; ++index)
        groups.push_back(std::vector(communicator.group(index).begin(), communicator.group(index).end()));
      script["communicators"].push_back(std::move(groups));
    }
    // A receive is told the size of its communicator's messages, which is the same for all.
    std::map<int, Script> sizes;
    for (const traces::Block& block : trace_.blocks) {
      script["blocks"].push_back(Script::array());
      for (const traces::Op& op : block.ops) {
        const Script& json = script["blocks"].back().emplace_back(script_of(op));
        if (json["kind"] == "send") sizes[json["group"]] = json["bytes"];
      }
    }
    for (Script& block : script["blocks"]) {
      for (Script& op : block) {
        if (op["kind"] == "receive") op["bytes"] = sizes.at(op["group"]);
      }
    }
  }

  ValidationRun& validation_;
  Trace trace_;
  cost_models::Profile profile_;
  cost_models::Platform platform_;
};

// One GPU that stands in for a node's shares nothing with the others. So each link of the host is widened by the
// number of GPUs that reach their memory over it, and a link between sockets by all of them.
topology::Cluster without_sharing(topology::Cluster cluster) {
  const topology::NodeType& type = cluster.type({});
  std::vector<int> users(type.spec().links.size());
  for (int gpu = 0; gpu < type.gpu_count(); ++gpu) {
    const topology::DeviceId device = type.gpu_device(gpu);
    for (const topology::Hop hop : type.host_route(device, type.memory_of(device)).hops) ++users[hop.link];
  }
  topology::Flaws flaws;
  for (int link = 0; link < std::ssize(users); ++link) {
    for (const bool forward : {true, false})
      flaws.wire_shares[cluster.wire({}, {link, forward})] = users[link] > 0 ? users[link] : type.gpu_count();
  }
  cluster.set_flaws(std::move(flaws));
  return cluster;
}

void add_thresholds(ValidationRun& validation, planner::LayerSetup setup, const topology::Cluster& cluster,
                    const cost_models::Profile& profile) {
  traces::ExchangeSpec& exchange = setup.setting.exchange;
  const traces::Experts& experts = setup.model.experts;
  setup.routing = {};
  setup.model.experts.node_limit = 0;
  const bool broadcasts = exchange.backend == traces::Backend::thunderep;
  const bool direct = !broadcasts && validation.ranks > 1 && exchange.path != traces::CopyPath::host_bounce &&
                      cluster.type({}).has_pcie_p2p();
  const traces::Flush flush = exchange.flush[traces::kDispatch];
  exchange = {exchange.backend,    {}, 0, {}, direct ? traces::CopyPath::p2p : traces::CopyPath::host_bounce,
              exchange.concurrency};
  const sim::Bytes token = token_bytes(exchange, traces::kCombine, setup.model.routed_width(), experts.top_k);
  const sim::Bytes whole = token * setup.tokens;
  const sim::Bytes picked = broadcasts                   ? std::clamp(whole / 8, sim::kibibytes(256), sim::mebibytes(4))
                            : flush.bytes > sim::Bytes() ? flush.bytes
                            : flush.tokens > 0           ? token * flush.tokens
                                                         : whole;
  const cost_models::Platform platform(cluster, profile);
  const planner::MoeLayer layer(platform, setup);
  for (const double factor : {1 / 16.0, 1 / 4.0, 4.0, 16.0, 1.0}) {
    if (factor != 1 && (broadcasts || picked * factor < token || picked * factor > whole)) continue;
    exchange.flush = {{{picked * factor}, {picked * factor}}};
    const planner::LayerSetting setting = {exchange};
    validation.runs.push_back(
        {"exchange at " + to_string(picked * factor), 1,
         layer.alone(setting, traces::kDispatch).time + layer.alone(setting, traces::kCombine).time});
    validation.script["exchanges"].push_back({{"ranks", setup.ep},
                                              {"tokens", std::llround(setup.tokens)},
                                              {"hidden", setup.model.routed_width()},
                                              {"experts", experts.count},
                                              {"top_k", experts.top_k},
                                              {"path", broadcasts ? "upload-once"
                                                       : direct   ? "p2p"
                                                                  : "host-bounce"},
                                              {"threshold", std::llround(picked.count() * factor)},
                                              {"concurrency", exchange.concurrency}});
  }
  validation.script["ranks"] = validation.ranks;
  validation.compares_settings = true;
}

}  // namespace

ValidationRun step_validation(const planner::Scenario& scenario, int gpus) {
  const traces::Job& job = scenario.job;
  const int all = scenario.cluster.gpu_count();
  check_job(scenario, job);
  planner::check_size(scenario.model, job, all);
  // Whole tensor-parallel groups, if there is room for one.
  ValidationRun validation = {.unconfirmed = {"the framework's own kernels and its time on the host", "memory"},
                              .ranks = gpus >= all      ? all
                                       : gpus >= job.tp ? gpus - gpus % job.tp
                                                        : 1};
  const Trace trace = generate_trace(scenario.model, job, all, {scenario.cluster.type({}).gpu_count()});
  ScriptWriter(validation, playable_part(trace, validation.ranks, validation.unconfirmed), scenario.cluster,
               scenario.profile)
      .write(validation.ranks == all ? "step" : "step, in part");
  return validation;
}

ValidationRun layer_validation(const planner::LayerSetup& setup, const topology::Cluster& cluster,
                               const cost_models::Profile& profile, int gpus) {
  const traces::ExchangeSpec& exchange = setup.setting.exchange;
  ValidationRun validation = {.unconfirmed = {"the experts' kernels, and their overlap with the exchange"},
                              .ranks = gpus >= setup.ep ? setup.ep : 1};
  if (exchange.backend == traces::Backend::aggregated || exchange.backend == traces::Backend::thunderep) {
    if (cluster.place(setup.ep - 1).node > 0)
      throw input::Error("validate", "the probe's exchange runs within one node, and this one spans several");
    validation.unconfirmed.emplace("skew, 8-bit payloads, and the knobs other than threshold and concurrency");
    if (validation.ranks == 1)
      validation.unconfirmed.emplace(
          "P2P and what GPUs share of the host, since one GPU sends to itself through the host");
    add_thresholds(validation, setup, validation.ranks == 1 ? without_sharing(cluster) : cluster, profile);
    return validation;
  }
  if (validation.ranks == 1)
    throw input::Error(
        "validate", fmt::format("{} needs its {} GPUs, and there are {}", name_of(exchange.backend), setup.ep, gpus));
  std::vector<traces::Rank> members(setup.ep);
  std::iota(members.begin(), members.end(), 0);
  Trace trace = {"generic",
                 {"compute"},
                 {{"ep", traces::Axis::ep, setup.ep, members}},
                 {{}},
                 {{"", {{0}}}},
                 std::vector<int>(setup.ep),
                 std::make_shared<traces::ExpertTraffic>(
                     setup.model, exchange, std::make_shared<traces::RoutingSpec>(setup.routing), setup.ep)};
  for (const traces::Phase phase : {traces::kDispatch, traces::kCombine})
    trace.blocks[0].ops.push_back({"", 0, traces::ExpertExchange{0, exchange.backend, phase, setup.tokens}});
  ScriptWriter(validation, playable_part(trace, setup.ep, validation.unconfirmed), cluster, profile).write("exchange");
  return validation;
}

}  // namespace hopcast::validate
