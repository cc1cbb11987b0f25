#include "hopcast/cost_models/links/host_work.hpp"

#include <cmath>
#include <numeric>

namespace hopcast::cost_models {
namespace {

using traces::HostWork;

// A node's GPUs share its storage. A micro-batch waits for its slowest sample, beside the others being read ahead.
AggregateFlow read_flow(const Machine& machine, Rank rank, const traces::HostTransfer& transfer,
                        const traces::InputPipeline& input) {
  const std::string_view tier = traces::kStorageNames[static_cast<int>(input.storage)];
  const double rate = 1e9 * machine.profile().get("storage.gb_s", tier) /
                      machine.cluster().type(machine.cluster().place(rank)).gpu_count();
  const double misses = 1 - std::pow(input.cache_hit_rate, transfer.samples);
  return {.setup = sim::microseconds(misses * machine.profile().get("storage.latency_us", tier) /
                                     std::max(1, input.prefetch)),
          .least_seconds = transfer.bytes.count() * (1 - input.cache_hit_rate) / rate,
          .held_by = "storage"};
}

AggregateFlow steal_flow(const Machine& machine, Rank rank, sim::Bytes size) {
  const topology::NodeType& type = machine.cluster().type(machine.cluster().place(rank));
  return {.setup = machine.links().network_latency * 2 + sim::microseconds(machine.profile().get("balance.steal_us")),
          .least_seconds =
              machine.cluster().node_count() > 1 && type.nic_count() > 0 ? (size / type.nic_rate(0)).seconds() : 0,
          .held_by = "NIC"};
}

}  // namespace

AggregateFlow host_flow(const Machine& machine, std::span<const Rank> members, const traces::HostTransfer& transfer,
                        const traces::InputPipeline& input) {
  if (transfer.work == HostWork::read) return read_flow(machine, members[0], transfer, input);
  if (transfer.work == HostWork::steal) return steal_flow(machine, members[0], transfer.bytes);
  const topology::Cluster& cluster = machine.cluster();
  std::vector<Path> paths;
  std::vector<double> rates;
  for (const Rank rank : members) {
    const topology::Place place = cluster.place(rank);
    const topology::NodeType& type = cluster.type(place);
    const topology::DeviceId gpu = type.gpu_device(place.gpu);
    Path& path = paths.emplace_back();
    add_upload(path, machine, place, gpu, {});
    rates.push_back(1 / seconds_per_byte(machine, path));
    if (transfer.work == HostWork::upload) continue;
    path = {};
    if (transfer.work == HostWork::download) add_download(path, machine, place, gpu, {});
    if (transfer.work == HostWork::update)
      path.loads = {{cluster.wire(place, type.host_route(gpu, type.memory_of(gpu)).hops.back()),
                     1 / machine.profile().get("offload.update_share")}};
  }
  const double mean_rate = std::reduce(rates.begin(), rates.end()) / rates.size();
  Path all;
  for (std::size_t member = 0; member < paths.size(); ++member)
    all.add_strand(paths[member], transfer.bytes.count() * rates[member] / mean_rate);
  return {.setup = all.latency + sim::microseconds(machine.profile().get("copy.setup_us")),
          .least_seconds = 1 / all.cap,
          .held_by = "reads in flight",
          .tally = {all.loads}};
}

}  // namespace hopcast::cost_models
