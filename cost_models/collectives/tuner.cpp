#include "hopcast/cost_models/collectives/tuner.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/algorithms.hpp"

namespace hopcast::cost_models {
namespace {

using topology::CpuVendor;
using topology::Place;
using topology::Reach;

std::span<const double> ladder(int capability, bool networked) {
  static constexpr std::array kLocal = {40., 30., 20., 18., 15., 12., 10., 9., 7., 6., 5., 4., 3.};
  static constexpr std::array kRemote = {48., 30., 28., 24., 20., 18., 15., 12., 10., 9., 7., 6., 5., 4., 3., 2.4, 1.2};
  static constexpr std::array kLocal90 = {60., 50., 40., 30., 24., 20., 15., 12., 11., 6., 3.};
  static constexpr std::array kRemote90 = {48., 45., 42., 40., 30., 24., 22., 20., 17.5, 15., 12., 6., 3., 2.4, 1.2};
  static constexpr std::array kLocal100 = {90., 80., 70., 60., 50., 45., 40., 30., 24., 20., 19., 18.};
  static constexpr std::array kRemote100 = {96., 86., 80., 48.,  45.1, 42., 40., 30.,
                                            24., 22., 20., 17.5, 15.,  12., 6.,  3.};
  using Steps = std::span<const double>;
  if (capability >= 100) return networked ? Steps(kRemote100) : Steps(kLocal100);
  if (capability >= 90) return networked ? Steps(kRemote90) : Steps(kLocal90);
  return networked ? Steps(kRemote) : Steps(kLocal);
}

// The highest step that the rate reaches, or below them all the rate itself.
double step_down(std::span<const double> steps, double rate) {
  const auto step = std::ranges::find_if(steps, [&](double speed) { return speed <= rate * (1 + 1e-9); });
  return step == steps.end() ? rate : *step;
}

double planned_nvlink(int capability) {
  return capability >= 100 ? 40.1 : capability >= 90 ? 20.6 : capability == 86 ? 12 : 20;
}

// What NCCL assumes of a route over PCIe and the CPUs.
double planned_rate(const topology::NodeType& type, const topology::Route& route) {
  const CpuVendor cpu = type.spec().cpu_vendor;
  double rate = sim::kUnlimited;
  int generation = 3;
  for (const topology::Hop hop : route.hops) {
    const topology::Link& link = type.link(hop);
    if (link.kind != topology::LinkKind::pcie) continue;
    generation = link.pcie.generation;
    rate = std::min(rate, std::ldexp(0.75, generation - 3) * link.pcie.lanes);
  }
  if (route.reach >= Reach::host && cpu == CpuVendor::intel) rate /= 1.2;
  if (route.reach < Reach::socket_link) return rate;
  return std::min(rate, cpu == CpuVendor::amd ? 16.0 : cpu == CpuVendor::arm ? 6.0 : generation >= 5 ? 22.0 : 10.0);
}

// By Volta, Ampere, Hopper and Blackwell, and then by one node, two, and more.
using Caps = std::array<std::array<double, 3>, 4>;
constexpr Caps kRingLl128Caps = {{{20, 20, 20}, {20, 20, 20}, {36.7, 36.7, 36.7}, {40, 40, 40}}};
constexpr Caps kTreeLl128Caps = {{{20, 20, 20}, {20, 20, 20}, {36.7, 36.7, 29}, {55.6, 31.67, 20}}};
constexpr Caps kTreeCaps = {{{26.5, 18.5, 10}, {24, 23.6, 17.8}, {38.7, 41.4, 36}, {70, 42.8, 24}}};
constexpr Caps kNvlsTreeCaps = {{{}, {}, {0, 57.7, 45.5}, {0, 96, 80}}};
constexpr std::array kLocalLlCaps = {39.0, 87.7, 141.0, 282.0};

// Tenths of a tree's bandwidth, by protocol and by power of two from 64 bytes.
constexpr std::array<std::array<int, 23>, 3> kTreeFactors = {
    {{10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10},
     {10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10},
     {9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9}}};

// By protocol.
struct Latencies {
  ByProtocol base;
  ByProtocol nvlink;
  ByProtocol pcie;
  ByProtocol network;
};
constexpr Latencies kRingLatencies = {{6.6, 14, 8.4}, {0.6, 1.9, 3.4}, {1, 2.5, 5.7}, {2.7, 4, 14}};
constexpr Latencies kTreeLatencies = {{6.8, 14, 8.4}, {0.6, 1.25, 4}, {1, 1.9, 4}, {5, 8.5, 14}};

int floor_log2(double value) { return value < 1 ? 0 : std::ilogb(value); }

}  // namespace

Tuner::Tuner(const Nccl& nccl, const CommunicatorLayout& comm)
    : nccl_(nccl),
      comm_(comm),
      capability_(compute_capability(nccl.cluster().gpu(comm.first()).generation)),
      nodes_(static_cast<int>(comm.domains.size())),
      local_((comm.size + nodes_ - 1) / nodes_),
      cpu_(nccl.cluster().type(nccl.cluster().place(comm.first())).spec().cpu_vendor),
      on_nvlink_(std::ranges::all_of(
          comm.domains, [](const Domain& domain) { return domain.rings_on_nvlink || domain.ranks.size() == 1; })) {
  search();
  channels_ = 2 * ring_.count;
  if (comm.is_networked() && capability_ >= 90 && ring_.intra > 45 && channels_ < 16) channels_ *= 2;
  channels_ = std::clamp(channels_, nccl.settings().min_channels, nccl.settings().max_channels);
}

// The GB/s that NCCL expects all its rings together to carry from one GPU to the next.
double Tuner::local_capacity() const {
  const Domain& domain =
      *std::ranges::max_element(comm_.domains, {}, [](const Domain& each) { return each.ranks.size(); });
  const topology::Cluster& cluster = nccl_.cluster();
  const Place first = cluster.place(domain.ranks[0]);
  const topology::NodeType& type = cluster.type(first);
  if (domain.on_nvswitch) return type.link(type.nvswitch_hop(first.gpu).value()).nvlinks * planned_nvlink(capability_);
  if (domain.rings_on_nvlink) return domain.rings.size() * planned_nvlink(capability_);
  double rate = sim::kUnlimited;
  const std::vector<Rank>& ring = domain.rings[0];
  for (std::size_t i = 0; i < ring.size() && ring.size() > 1; ++i) {
    const Place from = cluster.place(ring[i]);
    const Place to = cluster.place(ring[(i + 1) % ring.size()]);
    if (uses_nvlink(nccl_, from, to)) continue;
    rate = std::min(rate, planned_rate(type, type.host_route(type.gpu_device(from.gpu), type.gpu_device(to.gpu))));
  }
  return std::isinf(rate) && ring.size() > 1 ? planned_nvlink(capability_) : rate;
}

void Tuner::search() {
  const double capacity = local_capacity();
  const std::span<const double> local_steps = ladder(capability_, false);
  const int heads = comm_.is_networked() ? comm_.lanes : std::min(local_, 32);
  nvls_ = {heads, step_down(local_steps, capacity / (heads + 1)), sim::kUnlimited};
  if (!comm_.is_networked()) {
    // The most bandwidth in all, in as few channels as give it. On PCIe it tries down to half its first speed.
    ring_ = {1, step_down(local_steps, capacity)};
    const double slowest = on_nvlink_ ? std::max(capacity / 16, step_down(local_steps, 20)) : 0.49 * ring_.intra;
    for (const double speed : local_steps) {
      const int count = std::min(16, static_cast<int>(capacity / speed));
      if (count * speed > ring_.count * ring_.intra && speed >= slowest) ring_ = {count, speed};
    }
    ring_.inter = ring_.intra;
    split(ring_);
    tree_ = ring_;
    return;
  }

  const Gateway& gateway = comm_.domains[0].gateways[0];
  const Place place = nccl_.cluster().place(gateway.gpu);
  const topology::NodeType& type = nccl_.cluster().type(place);
  double ports = 0;
  for (const int nic : gateway.nics) ports += type.nic_rate(nic).gigabytes_per_second();
  nics_near_ = reach_to_nic(nccl_.cluster(), place, gateway.nics[0]) <= Reach::pcie_switch;
  const double to_nic =
      planned_rate(type, type.host_route(type.gpu_device(place.gpu), type.nic_device(gateway.nics[0])));
  // Of a ring's hops through a node, all but one stay within it.
  const double per_ring =
      local_ == 1 ? capacity : capacity / comm_.lanes * (comm_.lanes > 1 ? local_ / (local_ - 1.0) : 1);
  const std::span<const double> steps = ladder(capability_, true);
  const double speed = step_down(steps, std::min({ports, to_nic, per_ring}));
  ring_ = {comm_.lanes, speed, speed};
  tree_ = {comm_.lanes, std::max(speed, step_down(steps, std::min(2 * speed, per_ring))), speed};
  nvls_.inter = speed;
  split(ring_);
  split(tree_);
}

// Fast channels are each made two.
void Tuner::split(Graph& graph) const {
  if (graph.inter < 25 || (capability_ > 80 && graph.inter < 50 && graph.count > 4) || graph.count > 16) return;
  graph = {2 * graph.count, graph.intra / 2, graph.inter / 2};
}

// LL128 needs 128-byte stores to land whole. EFA promises that only on Hopper's instances, and before them its
// plugin allows Simple alone.
bool Tuner::is_safe(Protocol protocol) const {
  if (protocol == Protocol::simple) return true;
  if (nodes_ > 1 && capability_ < 90 && nccl_.machine().network() == topology::Network::efa) return false;
  return protocol == Protocol::ll || (on_nvlink_ && nics_near_);
}

bool Tuner::supports(Algorithm algorithm, Protocol protocol) {
  if (protocol == Protocol::simple) return true;
  return protocol == Protocol::ll ? traits_of(algorithm).has_ll : traits_of(algorithm).has_ll128;
}

bool Tuner::is_enabled(CollectiveOp op, Algorithm algorithm) const {
  const NcclSettings& settings = nccl_.settings();
  if (settings.banned_algorithms[static_cast<int>(op)][static_cast<int>(algorithm)]) return false;
  const AlgorithmTraits& traits = traits_of(algorithm);
  if (settings.version < traits.least_nccl_version || (traits.uses_nvswitch && !settings.nvls)) return false;
  const bool needs_collnet = algorithm == Algorithm::collnet || (algorithm == Algorithm::nvls && nodes_ > 1);
  if (needs_collnet && !settings.collnet) return false;
  if (algorithm == Algorithm::collnet && local_ > 8) return false;
  return obstacle(nccl_, comm_, op, algorithm).empty();
}

bool Tuner::is_enabled(CollectiveOp op, Protocol protocol) const {
  const NcclSettings& settings = nccl_.settings();
  if (!settings.protocols_given) return is_safe(protocol);
  return !settings.banned_protocols[static_cast<int>(op)][static_cast<int>(protocol)];
}

bool Tuner::allows(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const bool can_be_picked = is_of_nccl(algorithm) || algorithm == Algorithm::direct;
  return can_be_picked && supports(algorithm, protocol) && is_enabled(op, algorithm) && is_enabled(op, protocol);
}

double Tuner::bandwidth(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const int generation = capability_ >= 100 ? 3 : capability_ >= 90 ? 2 : capability_ >= 80 ? 1 : 0;
  const auto cap = [&](const Caps& caps) { return caps[generation][std::min(nodes_, 3) - 1]; };
  const bool is_amd = cpu_ == CpuVendor::amd;
  const double ll_cap = nodes_ == 1   ? kLocalLlCaps[generation]
                        : nodes_ == 2 ? (is_amd ? 22.5 : 39)
                                      : (is_amd ? 19 : 20.4);
  const Graph& graph = algorithm == Algorithm::ring || algorithm == Algorithm::pat ? ring_ : tree_;
  const double count = graph.count;
  const double bus = count * (nodes_ <= 2 ? graph.intra : graph.inter);
  const double ring_ratio = 1 / bus_factor(op, comm_.size);
  switch (algorithm) {
    case Algorithm::ring:
      return ring_ratio * std::array{std::min(bus / 2, ll_cap), std::min(0.92 * bus, count * cap(kRingLl128Caps)),
                                     bus}[static_cast<int>(protocol)];
    case Algorithm::tree: {
      const double simple = std::min(0.92 * bus, count * cap(kTreeCaps));
      const double ll128 = std::min((nodes_ == 1 ? 7.0 / 9 : 120.0 / 128) * simple, count * cap(kTreeLl128Caps));
      return std::array{std::min(simple / 3.8, ll_cap), ll128, simple}[static_cast<int>(protocol)] / 2;
    }
    case Algorithm::pat:
      return 0.75 * bus;
    case Algorithm::collnet:
      return count * graph.intra / 2;
    default:
      break;
  }
  const double gain = op == CollectiveOp::all_reduce ? 2 : (local_ - 1.0) / local_;
  double each = gain * (capability_ >= 100 ? 0.74 : 0.85) * nvls_.intra * std::max(1, nvls_.count - 1) / nvls_.count;
  each = std::min(each, nvls_.inter * (algorithm == Algorithm::nvls_tree && nodes_ == 2 ? 2 : 1));
  if (algorithm == Algorithm::nvls_tree) each = std::min(each, cap(kNvlsTreeCaps));
  return nvls_.count * each * (op == CollectiveOp::all_reduce ? ring_ratio : 1);
}

double Tuner::latency(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const auto p = static_cast<int>(protocol);
  const Latencies& table = algorithm == Algorithm::ring ? kRingLatencies : kTreeLatencies;
  double local = (on_nvlink_ ? table.nvlink : table.pcie)[p];
  const double remote = (local_ == 1 ? kTreeLatencies : table).network[p];
  const int levels = floor_log2(nodes_);
  switch (algorithm) {
    case Algorithm::tree:
      return table.base[p] + 2 * ((local_ - 1) * local + remote * levels);
    case Algorithm::nvls:
      return nodes_ == 1 ? 25 : 25 + 18;
    case Algorithm::nvls_tree:
      return 25 + 2 * 20.9 * levels;
    case Algorithm::collnet:
      return 2 * (local_ - 1) * 2.8 + 30;
    case Algorithm::pat:
      return 8 + 14 / 3.5 * levels + 2.8 * comm_.size;
    default:
      break;
  }
  if (is_rooted(op)) {
    const bool one_order = comm_.lanes == 1;
    return table.base[p] + (nodes_ > 1 ? remote : local) * (one_order ? 1 : comm_.size);
  }
  const int passes = op == CollectiveOp::all_reduce ? 2 : 1;
  if (nodes_ > 1)
    local = std::max(local, (cpu_ == CpuVendor::amd ? 2.0 : 1.0) * (protocol == Protocol::simple ? 3 : 1));
  return table.base[p] + passes * ((comm_.size - nodes_) * local + (nodes_ - 1) * remote);
}

Estimate Tuner::estimate(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  return {latency(op, algorithm, protocol), bandwidth(op, algorithm, protocol)};
}

double Tuner::time_us(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  auto [latency_us, gb_s] = estimate(op, algorithm, protocol);
  const std::size_t power = floor_log2(size.count() / 64);
  if (algorithm == Algorithm::tree && power < kTreeFactors[0].size())
    gb_s *= kTreeFactors[static_cast<int>(protocol)][power] / 10.0;
  const bool plateau = algorithm == Algorithm::ring && protocol == Protocol::simple && op == CollectiveOp::all_reduce &&
                       nodes_ > 1 && size.count() >= 64.0 * comm_.size * channels_;
  if (plateau) latency_us *= capability_ < 80 ? 1.9 : 1.4;
  return latency_us + size.count() / (1000 * gb_s);
}

// For one peer of a send or an all-to-all: as many as its farthest peer allows, and fewer when peers are many.
int Tuner::peer_channels() const {
  const Place place = nccl_.cluster().place(comm_.first());
  int count = on_nvlink_ ? 2 * nccl_.cluster().gpu(comm_.first()).nvlinks : 2;
  if (comm_.is_networked()) {
    const std::vector<int> nics = nics_of(nccl_, place);
    const double ports = nics.size() * nccl_.cluster().type(place).nic_rate(nics[0]).gigabytes_per_second();
    count = std::max<int>(nics.size(), nccl_.settings().version >= 23000 ? std::ceil(ports / 14) : 2);
    if (nccl_.settings().channels_per_net_peer > 0) count = nccl_.settings().channels_per_net_peer;
  }
  const int total = std::bit_ceil<unsigned>(channels_);
  count = std::bit_ceil<unsigned>(count);
  while (count > 1 && nccl_.settings().channels_per_net_peer == 0 &&
         count * ((comm_.size + 7) / 8) > std::max(2, total))
    count /= 2;
  return count;
}

int Tuner::channels(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  const NcclSettings& settings = nccl_.settings();
  const auto up_to = [](double wanted, int most) { return static_cast<int>(std::clamp<double>(wanted, 1, most)); };
  if (algorithm == Algorithm::direct) {
    const int peers = op == CollectiveOp::send_recv ? 1 : comm_.size - 1;
    const sim::Bytes part = size / (op == CollectiveOp::send_recv ? 1 : comm_.size);
    const int each = peer_channels();
    const int most = std::min<int>(settings.max_channels, std::max<int>(each, std::bit_ceil<unsigned>(channels_)));
    return up_to(static_cast<double>(peers) * up_to(std::ceil(part / sim::kibibytes(64)), each), most);
  }
  if (traits_of(algorithm).uses_nvswitch) {
    const int blocks = capability_ < 100 ? 16 : nodes_ > 1 || local_ > 8 ? 32 : 24;
    return std::clamp(blocks, settings.min_channels, settings.max_channels);
  }
  const double per_channel =
      std::array{4096.0 * (algorithm == Algorithm::ring ? comm_.size : 1), 5120.0, 32768.0}[static_cast<int>(protocol)];
  return up_to(size.count() / per_channel, std::min(channels_, most_channels(op, protocol, size)));
}

// Each channel gets at least MinTrafficPerChannel of src/enqueue.cc.
int Tuner::most_channels(CollectiveOp op, Protocol protocol, sim::Bytes size) const {
  constexpr double kMostChannels = 64;
  const int version = nccl_.settings().version;
  const double least_traffic = version >= 22900 ? 32768 : 16384;
  const double passes = op == CollectiveOp::all_reduce ? 2 : 1;
  const double protocol_weight = protocol == Protocol::ll && version >= 22600 ? 4 : 1;
  const double traffic = size.count() * passes * protocol_weight;
  return static_cast<int>(std::clamp(std::ceil(traffic / least_traffic), 1.0, kMostChannels));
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
  for (const Algorithm way :
       {Algorithm::tree, Algorithm::ring, Algorithm::collnet, Algorithm::nvls, Algorithm::nvls_tree, Algorithm::pat}) {
    if (algorithm ? way != *algorithm : !is_enabled(op, way)) continue;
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
