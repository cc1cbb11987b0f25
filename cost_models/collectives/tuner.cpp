#include "hopcast/cost_models/collectives/tuner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::cost_models {
namespace {

using topology::Place;
using topology::Reach;

// The highest step that the rate reaches, or below them all the rate itself.
double step_down(std::span<const double> steps, double rate) {
  const auto step = std::ranges::find_if(steps, [&](double speed) { return speed <= rate * (1 + 1e-9); });
  return step == steps.end() ? rate : *step;
}

// What NCCL assumes of a route over PCIe and the CPUs.
double planned_rate(const topology::NodeType& type, const topology::Route& route, const CpuTuning& cpu) {
  constexpr double kGen3LaneGbS = 0.75;
  double rate = sim::kUnlimited;
  int generation = 3;
  for (const topology::Hop hop : route.hops) {
    const topology::Link& link = type.link(hop);
    if (link.kind != topology::LinkKind::pcie) continue;
    generation = link.pcie.generation;
    rate = std::min(rate, std::ldexp(kGen3LaneGbS, generation - 3) * link.pcie.lanes);
  }
  if (route.reach >= Reach::host) rate /= cpu.host_slowdown;
  if (route.reach < Reach::socket_link) return rate;
  return std::min(rate, generation >= 5 ? cpu.gen5_socket_gb_s : cpu.socket_gb_s);
}

const CpuTuning& cpu_tuning(const Platform& platform, Rank rank) {
  const topology::CpuVendor vendor = platform.cluster().type(platform.cluster().place(rank)).spec().cpu_vendor;
  return platform.library().tables().cpus.at(std::string(name_of(vendor)));
}

[[noreturn]] void refuse_to_rank(Algorithm algorithm) {
  throw std::invalid_argument(fmt::format("the library has no estimate for '{}'", name_of(algorithm)));
}

int floor_log2(double value) { return value < 1 ? 0 : std::ilogb(value); }

}  // namespace

Tuner::Tuner(const Platform& platform, const CommunicatorLayout& comm)
    : platform_(platform),
      comm_(comm),
      settings_(platform.library().settings()),
      tables_(platform.library().tables()),
      capability_(compute_capability(platform.cluster().gpu(comm.first()).generation)),
      gpu_(tables_.for_capability(capability_)),
      cpu_(cpu_tuning(platform, comm.first())),
      nodes_(static_cast<int>(comm.domains.size())),
      local_((comm.size + nodes_ - 1) / nodes_),
      on_nvlink_(std::ranges::all_of(
          comm.domains, [](const Domain& domain) { return domain.rings_on_nvlink || domain.ranks.size() == 1; })) {
  search();
  channels_ = 2 * ring_.count;
  if (comm.is_networked() && gpu_.doubles_fast_rings && ring_.intra > 45 && channels_ < 16) channels_ *= 2;
  channels_ = std::clamp(channels_, settings_.min_channels, settings_.max_channels);
}

// The GB/s that NCCL expects all its rings together to carry from one GPU to the next.
double Tuner::local_capacity() const {
  const Domain& domain =
      *std::ranges::max_element(comm_.domains, {}, [](const Domain& each) { return each.ranks.size(); });
  const topology::Cluster& cluster = platform_.cluster();
  const Place first = cluster.place(domain.ranks[0]);
  const topology::NodeType& type = cluster.type(first);
  if (domain.on_nvswitch) return type.link(type.nvswitch_hop(first.gpu).value()).nvlinks * gpu_.nvlink_gb_s;
  if (domain.rings_on_nvlink) return domain.rings.size() * gpu_.nvlink_gb_s;
  double rate = sim::kUnlimited;
  const std::vector<Rank>& ring = domain.rings[0];
  for (std::size_t i = 0; i < ring.size() && ring.size() > 1; ++i) {
    const Place from = cluster.place(ring[i]);
    const Place to = cluster.place(ring[(i + 1) % ring.size()]);
    if (uses_nvlink(platform_, from, to)) continue;
    rate =
        std::min(rate, planned_rate(type, type.host_route(type.gpu_device(from.gpu), type.gpu_device(to.gpu)), cpu_));
  }
  return std::isinf(rate) && ring.size() > 1 ? gpu_.nvlink_gb_s : rate;
}

void Tuner::search() {
  const double capacity = local_capacity();
  const std::span<const double> local_steps = gpu_.local_speeds;
  const int heads = comm_.is_networked() ? comm_.lanes : std::min(local_, 32);
  nvls_ = {heads, step_down(local_steps, capacity / (heads + 1)), sim::kUnlimited};
  if (!comm_.is_networked()) {
    // The most bandwidth in all, in as few channels as give it. On PCIe it tries down to half its first speed.
    ring_ = {1, step_down(local_steps, capacity)};
    const double fills_links = std::min(capacity / tables_.most_ring_channels, local_steps.front());
    const double slowest = on_nvlink_ ? std::max(fills_links, step_down(local_steps, 20)) : 0.49 * ring_.intra;
    for (const double speed : local_steps) {
      const int count = std::min(tables_.most_ring_channels, static_cast<int>(capacity / speed));
      if (count * speed > ring_.count * ring_.intra && speed >= slowest) ring_ = {count, speed};
    }
    ring_.inter = ring_.intra;
    split(ring_);
    tree_ = ring_;
    return;
  }

  const Gateway& gateway = comm_.domains[0].gateways[0];
  const Place place = platform_.cluster().place(gateway.gpu);
  const topology::NodeType& type = platform_.cluster().type(place);
  double ports = 0;
  for (const int nic : gateway.nics) ports += type.nic_rate(nic).gigabytes_per_second();
  nics_near_ = reach_to_nic(platform_.cluster(), place, gateway.nics[0]) <= Reach::pcie_switch;
  const double to_nic =
      planned_rate(type, type.host_route(type.gpu_device(place.gpu), type.nic_device(gateway.nics[0])), cpu_);
  // Of a ring's hops through a node, all but one stay within it.
  const double per_ring =
      local_ == 1 ? capacity : capacity / comm_.lanes * (comm_.lanes > 1 ? local_ / (local_ - 1.0) : 1);
  const std::span<const double> steps = gpu_.network_speeds;
  const double speed = step_down(steps, std::min({ports, to_nic, per_ring}));
  ring_ = {comm_.lanes, speed, speed};
  tree_ = {comm_.lanes, std::max(speed, step_down(steps, std::min(2 * speed, per_ring))), speed};
  nvls_.inter = speed;
  split(ring_);
  split(tree_);
}

// Fast channels are each made two.
void Tuner::split(Graph& graph) const {
  constexpr double kFastGbS = 25;
  const bool are_many = graph.count > 4 && graph.inter < 2 * kFastGbS;
  if (graph.inter < kFastGbS || (are_many && !gpu_.splits_many_channels) || graph.count > tables_.most_ring_channels)
    return;
  graph = {2 * graph.count, graph.intra / 2, graph.inter / 2};
}

// LL128 needs 128-byte stores to land whole. EFA promises that only on Hopper's instances, and before them its
// plugin allows Simple alone.
bool Tuner::is_safe(Protocol protocol) const {
  if (protocol == Protocol::simple) return true;
  if (nodes_ > 1 && capability_ < 90 && platform_.machine().network() == topology::Network::efa) return false;
  return protocol == Protocol::ll || (on_nvlink_ && nics_near_);
}

bool Tuner::supports(Algorithm algorithm, Protocol protocol) {
  if (protocol == Protocol::simple) return true;
  return protocol == Protocol::ll ? traits_of(algorithm).has_ll : traits_of(algorithm).has_ll128;
}

bool Tuner::is_enabled(CollectiveOp op, Algorithm algorithm) const {
  if (settings_.banned_algorithms[static_cast<int>(op)][static_cast<int>(algorithm)]) return false;
  const AlgorithmTraits& traits = traits_of(algorithm);
  if (settings_.version < traits.least_nccl_version || (traits.uses_nvswitch && !settings_.nvls)) return false;
  const bool needs_collnet = algorithm == Algorithm::collnet || (algorithm == Algorithm::nvls && nodes_ > 1);
  if (needs_collnet && !settings_.collnet) return false;
  if (algorithm == Algorithm::collnet && local_ > 8) return false;
  return obstacle(platform_, comm_, op, algorithm).empty();
}

bool Tuner::is_enabled(CollectiveOp op, Protocol protocol) const {
  if (!settings_.protocols_given) return is_safe(protocol);
  return !settings_.banned_protocols[static_cast<int>(op)][static_cast<int>(protocol)];
}

bool Tuner::allows(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const bool can_be_picked = is_of_nccl(algorithm) || algorithm == Algorithm::direct;
  return can_be_picked && supports(algorithm, protocol) && is_enabled(op, algorithm) && is_enabled(op, protocol);
}

double Tuner::for_nodes(const GpuTuning::ByNodes& values) const { return values[std::min(nodes_, 3) - 1]; }

double Tuner::nvls_bandwidth(CollectiveOp op, Algorithm algorithm) const {
  const bool is_tree = algorithm == Algorithm::nvls_tree;
  const double gain = op == CollectiveOp::all_reduce ? 2 : (local_ - 1.0) / local_;
  double each = gain * gpu_.nvls_efficiency * nvls_.intra * std::max(1, nvls_.count - 1) / nvls_.count;
  each = std::min(each, nvls_.inter * (is_tree && nodes_ == 2 ? 2 : 1));
  if (is_tree) each = std::min(each, for_nodes(gpu_.nvls_tree_gb_s));
  return nvls_.count * each * (op == CollectiveOp::all_reduce ? 1 / bus_factor(op, comm_.size) : 1);
}

double Tuner::bandwidth(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const auto bus_of = [&](const Graph& graph) { return graph.count * (nodes_ <= 2 ? graph.intra : graph.inter); };
  const double most_ll = for_nodes({gpu_.local_ll_gb_s, cpu_.network_ll_gb_s[0], cpu_.network_ll_gb_s[1]});
  switch (algorithm) {
    case Algorithm::ring: {
      const double simple = bus_of(ring_);
      const double ll128 = std::min(0.92 * simple, ring_.count * for_nodes(gpu_.ring_ll128_gb_s));
      const ByProtocol bus = {std::min(simple / 2, most_ll), ll128, simple};
      return 1 / bus_factor(op, comm_.size) * bus[static_cast<int>(protocol)];
    }
    case Algorithm::tree: {
      const double simple = std::min(0.92 * bus_of(tree_), tree_.count * for_nodes(gpu_.tree_gb_s));
      const double ll128_share = nodes_ == 1 ? 7.0 / 9 : 120.0 / 128;
      const double ll128 = std::min(ll128_share * simple, tree_.count * for_nodes(gpu_.tree_ll128_gb_s));
      const ByProtocol bus = {std::min(simple / 3.8, most_ll), ll128, simple};
      return bus[static_cast<int>(protocol)] / 2;
    }
    case Algorithm::pat:
      return 0.75 * bus_of(ring_);
    case Algorithm::collnet:
      return tree_.count * tree_.intra / 2;
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
      return nvls_bandwidth(op, algorithm);
    default:
      refuse_to_rank(algorithm);
  }
}

double Tuner::ring_latency(CollectiveOp op, Protocol protocol) const {
  const auto p = static_cast<int>(protocol);
  const StepLatencies& ring = tables_.ring_us;
  double local = (on_nvlink_ ? ring.nvlink : ring.pcie)[p];
  const double remote = (local_ == 1 ? tables_.tree_us : ring).network[p];
  if (is_rooted(op)) {
    const bool one_order = comm_.lanes == 1;
    return ring.base[p] + (nodes_ > 1 ? remote : local) * (one_order ? 1 : comm_.size);
  }
  const int passes = op == CollectiveOp::all_reduce ? 2 : 1;
  if (nodes_ > 1) local = std::max(local, cpu_.proxy_us * (protocol == Protocol::simple ? 3 : 1));
  return ring.base[p] + passes * ((comm_.size - nodes_) * local + (nodes_ - 1) * remote);
}

double Tuner::latency(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const int levels = floor_log2(nodes_);
  switch (algorithm) {
    case Algorithm::ring:
      return ring_latency(op, protocol);
    case Algorithm::tree: {
      const auto p = static_cast<int>(protocol);
      const StepLatencies& tree = tables_.tree_us;
      const double local = (on_nvlink_ ? tree.nvlink : tree.pcie)[p];
      return tree.base[p] + 2 * ((local_ - 1) * local + tree.network[p] * levels);
    }
    case Algorithm::nvls:
      return tables_.nvls_us.base + (nodes_ > 1 ? tables_.nvls_us.network : 0);
    case Algorithm::nvls_tree:
      return tables_.nvls_tree_us.base + 2 * tables_.nvls_tree_us.network * levels;
    case Algorithm::collnet:
      return 2 * (local_ - 1) * tables_.collnet_us.local + tables_.collnet_us.network;
    case Algorithm::pat:
      return tables_.pat_us.base + tables_.pat_us.network * levels + tables_.pat_us.local * comm_.size;
    default:
      refuse_to_rank(algorithm);
  }
}

Estimate Tuner::estimate(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  return {latency(op, algorithm, protocol), bandwidth(op, algorithm, protocol)};
}

double Tuner::time_us(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  auto [latency_us, gb_s] = estimate(op, algorithm, protocol);
  const std::size_t power = floor_log2(size.count() / 64);
  const std::vector<double>& tree_shares = tables_.tree_shares[static_cast<int>(protocol)];
  if (algorithm == Algorithm::tree && power < tree_shares.size()) gb_s *= tree_shares[power];
  const bool plateau = algorithm == Algorithm::ring && protocol == Protocol::simple && op == CollectiveOp::all_reduce &&
                       nodes_ > 1 && size.count() >= 64.0 * comm_.size * channels_;
  if (plateau) latency_us *= gpu_.ring_plateau;
  return latency_us + size.count() / (1000 * gb_s);
}

// For one peer of a send or an all-to-all: as many as its farthest peer allows, and fewer when peers are many.
int Tuner::peer_channels() const {
  const Place place = platform_.cluster().place(comm_.first());
  int count = on_nvlink_ ? 2 * platform_.cluster().gpu(comm_.first()).nvlinks : 2;
  if (comm_.is_networked()) {
    const std::vector<int> nics = nics_of(platform_, place);
    const double ports = nics.size() * platform_.cluster().type(place).nic_rate(nics[0]).gigabytes_per_second();
    count = std::max<int>(nics.size(), settings_.version >= 23000 ? std::ceil(ports / 14) : 2);
    if (settings_.channels_per_net_peer > 0) count = settings_.channels_per_net_peer;
  }
  const int total = std::bit_ceil<unsigned>(channels_);
  count = std::bit_ceil<unsigned>(count);
  while (count > 1 && settings_.channels_per_net_peer == 0 && count * ((comm_.size + 7) / 8) > std::max(2, total))
    count /= 2;
  return count;
}

int Tuner::channels(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  const auto up_to = [](double wanted, int most) { return static_cast<int>(std::clamp<double>(wanted, 1, most)); };
  if (algorithm == Algorithm::direct) {
    const int peers = op == CollectiveOp::send_recv ? 1 : comm_.size - 1;
    const sim::Bytes part = size / (op == CollectiveOp::send_recv ? 1 : comm_.size);
    const int each = peer_channels();
    const int most = std::min<int>(settings_.max_channels, std::max<int>(each, std::bit_ceil<unsigned>(channels_)));
    return up_to(static_cast<double>(peers) * up_to(std::ceil(part / sim::kibibytes(64)), each), most);
  }
  if (traits_of(algorithm).uses_nvswitch) {
    const int blocks = nodes_ > 1 || local_ > 8 ? gpu_.nvls_channels : gpu_.nvls_board_channels;
    return std::clamp(blocks, settings_.min_channels, settings_.max_channels);
  }
  double per_channel = tables_.least_channel_bytes[static_cast<int>(protocol)];
  if (algorithm == Algorithm::ring && protocol == Protocol::ll) per_channel *= comm_.size;
  return up_to(size.count() / per_channel, std::min(channels_, most_channels(op, protocol, size)));
}

// Each channel gets at least MinTrafficPerChannel of src/enqueue.cc.
int Tuner::most_channels(CollectiveOp op, Protocol protocol, sim::Bytes size) const {
  const int version = settings_.version;
  const double least_traffic = version >= 22900 ? 32768 : 16384;
  const double passes = op == CollectiveOp::all_reduce ? 2 : 1;
  const double protocol_weight = protocol == Protocol::ll && version >= 22600 ? 4 : 1;
  const double traffic = size.count() * passes * protocol_weight;
  return static_cast<int>(std::clamp<double>(std::ceil(traffic / least_traffic), 1, tables_.most_channels));
}

Choice Tuner::choose(CollectiveOp op, sim::Bytes size, std::optional<Algorithm> algorithm,
                     std::optional<Protocol> protocol) const {
  if (is_pairwise(op)) {
    const int count = channels(op, Algorithm::direct, Protocol::simple, size);
    const bool is_small = !comm_.is_networked() && size * bus_factor(op, comm_.size) / count <= sim::kibibytes(16);
    return {Algorithm::direct, protocol.value_or(is_small ? Protocol::ll : Protocol::simple), count};
  }

  const auto is_allowed = [&](Protocol each) { return protocol ? each == *protocol : is_enabled(op, each); };
  // NCCL has no estimate for an algorithm that it lacks, and so no reason to prefer another protocol.
  if (algorithm && !is_of_nccl(*algorithm) && supports(*algorithm, protocol.value_or(Protocol::simple)))
    return {*algorithm, protocol.value_or(Protocol::simple),
            channels(op, *algorithm, protocol.value_or(Protocol::simple), size)};
  std::optional<Choice> best;
  double least = sim::kUnlimited;
  for (const AlgorithmTraits& traits : kAlgorithmTraits) {
    const Algorithm way = traits.value;
    if (!is_of_nccl(way) || (algorithm ? way != *algorithm : !is_enabled(op, way))) continue;
    for (const Protocol each : {Protocol::ll, Protocol::ll128, Protocol::simple}) {
      if (!supports(way, each) || !is_allowed(each)) continue;
      if (const double time = time_us(op, way, each, size); time < least) {
        least = time;
        best = {way, each, channels(op, way, each, size)};
      }
    }
  }
  if (best) return *best;
  // NCCL falls back on the ring for an operation that NCCL_ALGO leaves without an algorithm.
  if (!algorithm) return choose(op, size, Algorithm::ring, protocol);
  throw input::Error(protocol ? "--protocol" : "nccl_env.NCCL_PROTO",
                     fmt::format("leaves '{}' no protocol that it can run; allow simple", name_of(*algorithm)));
}

}  // namespace hopcast::cost_models
