#include "hopcast/tools/render/launch/engines/writers.hpp"

#include <fmt/format.h>

namespace hopcast::tools {

std::string devices_variable(const ServerPool& pool, std::span<const int> gpus) {
  return fmt::format("{}_VISIBLE_DEVICES={}", is_amd(pool.gpu.generation) ? "HIP" : "CUDA", fmt::join(gpus, ","));
}

std::string variables_line(const ServerStart& start, std::span<const int> gpus) {
  std::string line = devices_variable(start.pool, gpus);
  for (const std::string& variable : start.variables) line += " " + variable;
  return line;
}

bool takes_low_latency(const ServerPool& pool, PoolOptions& options) {
  if (pool.settings.moe_backend == traces::Backend::deepep_low_latency) return true;
  if (pool.pool.role == serving::Role::colocated) {
    options.notes.emplace_back(
        "This engine runs DeepEP's low-latency kernels in every step. The simulation took the normal ones where they "
        "are faster, so long prompts will take longer than it says.");
  }
  return pool.pool.role != serving::Role::prefill;
}

void check_transfer_tp(std::span<const ServerPool> pools) {
  const int prefill = pools.front().pool.layout.tp;
  const int decode = pools.back().pool.layout.tp;
  if (prefill % decode != 0 && decode % prefill != 0)
    pools.back().fail("tp",
                      fmt::format("to move the cache, this must divide prefill's tp of {}, or be a multiple", prefill));
}

serving::Router launched_router(const serving::Deployment& deployment) {
  return deployment.router == serving::Router::uncoordinated ? serving::Router::round_robin : deployment.router;
}

RouterLaunch router_launch(const RouterProgram& program, std::span<const ServerPool> pools) {
  constexpr std::array<std::string_view, 4> kPolicies = {"round_robin", "random", "power_of_two", "cache_aware"};
  const auto policy = [&](serving::Router router) { return kPolicies.at(static_cast<int>(router)); };
  const serving::Router router = launched_router(pools[0].deployment);
  RouterLaunch launch = {
      .install = std::string(program.install),
      .lines = {fmt::format("{} {}", program.command, kFrontFlags),
                fmt::format("--policy {} --worker-startup-timeout-secs {}", policy(router), kLoadingSeconds)}};
  if (router == serving::Router::least_loaded)
    launch.note = "The router takes the less loaded of two replicas. The simulation took the least loaded of all.";
  launch.lines.emplace_back(pools.size() > 1 ? program.disaggregation_flag : "--worker-urls");
  // A prefix is of no use to decode, which was simulated as going to the least loaded.
  if (pools.size() > 1 && router == serving::Router::prefix)
    launch.lines.push_back(fmt::format("--decode-policy {}", policy(serving::Router::least_loaded)));
  for (const ServerPool& pool : pools) {
    const serving::Role role = pool.pool.role;
    for (const Server& server : pool.servers) {
      std::string line = fmt::format("\"http://{}\"", server.address());
      if (role != serving::Role::colocated) line = fmt::format("--{} {}", name_of(role), line);
      if (role == serving::Role::prefill && program.needs_transfer_port)
        line += fmt::format(" {}", server.transfer_port);
      launch.lines.push_back(std::move(line));
    }
  }
  return launch;
}

}  // namespace hopcast::tools
