#include "hopcast/planner/replay/task_factory.hpp"

#include <stdexcept>
#include <utility>

#include <fmt/core.h>

#include "hopcast/cost_models/experts/stepwise_exchange.hpp"

namespace hopcast::planner {
namespace {

struct KernelTotals {
  sim::Duration time;
  sim::Duration memory_bound;
};

KernelTotals kernel_totals(const traces::Compute& compute, const cost_models::KernelModel& kernels) {
  KernelTotals totals;
  for (const traces::Kernel& kernel : compute.kernels) {
    const auto [time, is_memory_bound] = kernels.time_and_limit(kernel);
    totals.time += time;
    if (is_memory_bound) totals.memory_bound += time;
  }
  return totals;
}

}  // namespace

cost_models::HostCosts host_costs(const cost_models::Profile& profile, const traces::Trace& trace) {
  const cost_models::HostCosts costs = cost_models::host_costs(profile, trace.framework);
  return trace.graphed ? cost_models::HostCosts{.pass = costs.pass} : costs;
}

BoundOp with_host_costs(const traces::Op& op, const cost_models::HostCosts& host) {
  BoundOp bound = {&op};
  if (op.is_graphed) return bound;
  if (op.recorded) {
    bound.host_lead = op.recorded->gap + op.recorded->delay;
    if (!std::holds_alternative<traces::Synchronize>(op.action)) bound.host_time = op.recorded->gap;
  } else if (const auto* compute = std::get_if<traces::Compute>(&op.action)) {
    bound.host_time = host.launch * compute->launches + host.routing * compute->routings;
    const sim::Duration before = host.python_call * compute->python_calls;
    bound.host_lead = before + std::min(bound.host_time, host.launch);
    bound.host_time += before;
  } else if (const auto* wait = std::get_if<traces::Synchronize>(&op.action)) {
    bound.host_time = std::array{host.pass, host.nccl_counts, host.deepep_counts}[static_cast<int>(wait->counts)];
  } else if (use_of(op)) {
    bound.host_lead = bound.host_time = host.collective;
  }
  return bound;
}

sim::Duration compute_time(const traces::Compute& compute, const cost_models::KernelModel& kernels) {
  return kernel_totals(compute, kernels).time;
}

sim::ResourceId SharedResources::sms(traces::Rank rank) {
  const auto [known, is_new] = sms_.try_emplace(rank);
  if (is_new) known->second = engine_.add_resource(1);
  return known->second;
}

TaskFactory::TaskFactory(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
                         bool stepwise, sim::Engine& engine, sim::TaskGraph& graph, std::span<const double> slowdowns)
    : TaskFactory(trace, platform, folding, stepwise, engine, graph,
                  std::make_shared<SharedResources>(platform.machine(), engine), slowdowns) {}

TaskFactory::TaskFactory(const traces::Trace& trace, const cost_models::Platform& platform, const Folding& folding,
                         bool stepwise, sim::Engine& engine, sim::TaskGraph& graph,
                         std::shared_ptr<SharedResources> shared, std::span<const double> slowdowns)
    : trace_(trace),
      platform_(platform),
      folding_(folding),
      stepwise_(stepwise),
      engine_(engine),
      graph_(graph),
      shared_(std::move(shared)),
      resources_(shared_->links()) {
  for (const RankClass& ranks : folding.ranks) {
    const sim::ResourceId sms = shared_->sms(ranks.first);
    const traces::Program& program = trace.programs[trace.program_of_rank[ranks.first]];
    const std::string& own = program.framework;
    const cost_models::Profile& profile = platform.machine().profile();
    const double slowdown = (slowdowns.empty() ? 1 : slowdowns[gpus_.size()]) *
                            slowest_gpu_factor(profile, platform.cluster().gpu(ranks.first), program.ranks_in_step);
    gpus_.push_back({{platform.cluster().gpu(ranks.first), profile, own.empty() ? trace.framework : own},
                     own.empty() ? host_costs(profile, trace) : cost_models::host_costs(profile, own),
                     sms,
                     slowdown / platform.cluster().speed(ranks.first)});
    gpus_.back().blocks.resize(trace.blocks.size());
  }
}

const std::vector<BoundOp>& TaskFactory::block(int rank_class, int block) {
  std::vector<BoundOp>& bound = gpus_[rank_class].blocks[block];
  const std::vector<traces::Op>& ops = trace_.blocks[block].ops;
  while (bound.size() < ops.size()) bound.push_back(bind(rank_class, ops[bound.size()]));
  return bound;
}

sim::ResourceId TaskFactory::add_link(cost_models::ResourceId link) {
  return resources_.on_engine({.uses = {{link}}}).uses[0].resource;
}

void TaskFactory::set_gpu_speed(int rank_class, double speed) {
  gpus_[rank_class].speed = speed;
  for (const auto& [spare, demand] : gpus_[rank_class].computes) engine_.set_pace(demand, speed);
}

sim::DemandId TaskFactory::compute_demand(Gpu& gpu, double spare) {
  const auto [known, is_new] = gpu.computes.try_emplace(spare);
  if (!is_new) return known->second;
  known->second = engine_.add_demand({{{gpu.sms}}, 1 - spare});
  if (gpu.speed != 1) engine_.set_pace(known->second, gpu.speed);
  return known->second;
}

BoundOp TaskFactory::bind(int rank_class, const traces::Op& op) {
  const auto group_in = [&](int communicator) {
    const RankClass& ranks = folding_.ranks[rank_class];
    if (ranks.groups[communicator] >= 0) return ranks.groups[communicator];
    throw std::invalid_argument(fmt::format("rank {} issues '{}' on '{}' but is not in it", ranks.first, op.name,
                                            trace_.communicators[communicator].name));
  };
  BoundOp bound = with_host_costs(op, gpus_[rank_class].host);
  if (const auto use = use_of(op)) {
    bound.group = group_in(use->communicator);
    bound.work = exchange_work(bound.group, use->exchange, op.name);
  } else if (op.recorded && std::holds_alternative<traces::Compute>(op.action)) {
    bound.work = define({op.name, op.recorded->pause + op.recorded->work * gpus_[rank_class].slowdown}, {rank_class});
  } else if (const auto* compute = std::get_if<traces::Compute>(&op.action)) {
    Gpu& gpu = gpus_[rank_class];
    const double spare =
        sm_share(platform_.cluster().gpu(folding_.ranks[rank_class].first), {.channels = compute->spare_sms});
    const auto [time, memory_bound] = kernel_totals(*compute, gpu.kernels);
    bound.work =
        define({.name = op.name, .demand = compute_demand(gpu, spare), .amount = time.seconds() * gpu.slowdown},
               {.rank = rank_class, .memory_bound_share = time > sim::Duration() ? memory_bound / time : 0});
  } else if (!std::holds_alternative<traces::Join>(op.action)) {
    if (const auto* receive = std::get_if<traces::Receive>(&op.action)) bound.group = group_in(receive->communicator);
    bound.work = define({op.name}, {rank_class});
  }
  return bound;
}

sim::WorkId TaskFactory::exchange_work(int group, const Exchange& exchange, const std::string& name) {
  const auto [known, is_new] = exchanges_.try_emplace({group, exchange});
  if (!is_new) return known->second;
  const GroupClass& groups = folding_.groups[group];
  const Price& price = groups.priced->price(exchange, trace_);
  const cost_models::Timing& timing = price.timing;
  sim::Work work = {.name = name};
  if (timing.choice.channels > 0) {
    sim::Demand hold = {.cap = 1, .priority = 1};
    for (const int member : groups.members) {
      hold.uses.push_back(
          {gpus_[member].sms, sm_share(platform_.cluster().gpu(folding_.ranks[member].first), timing.choice)});
    }
    work.hold = engine_.add_demand(std::move(hold));
  }
  WorkInfo info = {.group = group, .price = &price};
  const auto* tokens = std::get_if<traces::ExpertExchange>(&exchange);
  if (stepwise_ && tokens != nullptr && tokens->backend != traces::Backend::all_gather) {
    const auto chunked = groups.priced->stepwise(*tokens, trace_, engine_, resources_);
    work.latency = price.job_delay;
    work.body = [chunked](sim::Callback done) { chunked->run(std::move(done)); };
    info.flows = chunked->flow_count();
  } else if (stepwise_ && (tokens != nullptr || !price.wiring->connections.empty())) {
    const Price& steps =
        tokens != nullptr ? groups.priced->price(groups.priced->as_collective(*tokens, trace_), trace_) : price;
    const auto& collective = collectives_.emplace_back(platform_, *steps.wiring, steps.timing, engine_, resources_);
    work.latency = steps.timing.fixed + price.job_delay;
    work.body = [&collective](sim::Callback done) { collective.run(std::move(done)); };
    info.flows = collective.flow_count();
  } else {
    work.latency = timing.latency;
    // Each channel is a connection of its own, so it has a share of its own.
    work.demand =
        resources_.add_demand({groups.loads.at(price.wiring), timing.cap, std::max<double>(1, timing.choice.channels)});
    work.amount = timing.volume.count();
  }
  return known->second = define(std::move(work), info);
}

sim::WorkId TaskFactory::define(sim::Work work, WorkInfo info) {
  const sim::WorkId id = graph_.define(std::move(work));
  if (infos_.empty()) first_work_ = id;
  infos_.push_back(info);
  return id;
}

}  // namespace hopcast::planner
