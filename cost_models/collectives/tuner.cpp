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
      gpu_(tables_.for_capability(capability_, settings_.version)),
      cpu_(cpu_tuning(platform, comm.first())),
      nodes_(static_cast<int>(comm.domains.size())),
      local_((comm.size + nodes_ - 1) / nodes_),
      on_nvlink_(std::ranges::all_of(
          comm.domains, [](const Domain& domain) { return domain.rings_on_nvlink || domain.ranks.size() == 1; })) {
  search();
  const bool doubles = comm.is_networked() && gpu_.doubles_fast_rings && ring_.intra > 45 && ring_.count < 8;
  set_channels((doubles ? 4 : 2) * ring_.count);
}

void Tuner::set_channels(int count) { channels_ = std::clamp(count, settings_.min_channels, settings_.max_channels); }

// The GB/s that NCCL expects all its rings together to carry from one GPU to the next.
double Tuner::local_capacity() const {
  const Domain& domain =
      *std::ranges::max_element(comm_.domains, {}, [](const Domain& each) { return each.ranks.size(); });
  const topology::Cluster& cluster = platform_.cluster();
  const Place first = cluster.place(domain.ranks[0]);
  const topology::NodeType& type = cluster.type(first);
  if (domain.on_nvswitch) return type.link(type.nvswitch_hop(first.gpu).value()).nvlinks * gpu_.nvlink_gb_s;
  if (domain.rings_on_nvlink) return domain.rings.size() * domain.links_per_ring * gpu_.nvlink_gb_s;
  double rate = sim::kUnlimited;
  const std::vector<Rank>& ring = domain.rings[0];
  for (std::size_t i = 0; i < ring.size() && ring.size() > 1; ++i) {
    const Place from = cluster.place(ring[i]);
    const Place to = cluster.place(ring[(i + 1) % ring.size()]);
    if (uses_nvlink(platform_, from, to)) continue;
    rate = std::min(rate,
                    planned_gb_s(platform_, type, type.host_route(type.gpu_device(from.gpu), type.gpu_device(to.gpu))));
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
  const topology::Route& route = type.host_route(type.gpu_device(place.gpu), type.nic_device(gateway.nics[0]));
  // A NIC on the GPU's own Grace CPU counts as near only from 2.27, and one whose traffic is staged never does.
  nics_near_ = (settings_.version >= 22700 ? reach_to_nic(platform_.cluster(), place, gateway.nics[0]) : route.reach) <=
               Reach::pcie_switch;
  nics_near_ = nics_near_ && uses_gpudirect(platform_, place, gateway.nics[0]);
  const double to_nic = planned_gb_s(platform_, type, route);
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
  if (traits.uses_nvswitch && local_ == 2 && settings_.version < 22809) return false;
  const bool needs_collnet = algorithm == Algorithm::collnet || (algorithm == Algorithm::nvls && nodes_ > 1);
  if (needs_collnet && !settings_.collnet) return false;
  if (algorithm == Algorithm::collnet && local_ > 8) return false;
  return obstacle(platform_, comm_, op, algorithm).empty();
}

bool Tuner::is_allowed(CollectiveOp op, Protocol protocol) const {
  if (!settings_.protocols_given_for[static_cast<int>(op)]) return is_safe(protocol);
  return !settings_.banned_protocols[static_cast<int>(op)][static_cast<int>(protocol)];
}

bool Tuner::allows(CollectiveOp op, Algorithm algorithm, Protocol protocol) const {
  const bool can_be_picked = is_of_nccl(algorithm) || algorithm == Algorithm::direct;
  return can_be_picked && supports(algorithm, protocol) && is_enabled(op, algorithm) && is_allowed(op, protocol);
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
  const double most_ll = for_nodes({gpu_.local_ll_gb_s, cpu_.network_ll_gb_s[0], cpu_.network_ll_gb_s[1]});
  switch (algorithm) {
    case Algorithm::ring: {
      const double simple = bus_gb_s(ring_);
      const double ll128 = std::min(0.92 * simple, ring_.count * for_nodes(gpu_.ring_ll128_gb_s));
      const ByProtocol bus = {std::min(simple / 2, most_ll), ll128, simple};
      return 1 / bus_factor(op, comm_.size) * bus[static_cast<int>(protocol)];
    }
    case Algorithm::tree: {
      const double simple = std::min(0.92 * bus_gb_s(tree_), tree_.count * for_nodes(gpu_.tree_gb_s));
      const double ll128_share = nodes_ == 1 ? 7.0 / 9 : 120.0 / 128;
      const double ll128 = std::min(ll128_share * simple, tree_.count * for_nodes(gpu_.tree_ll128_gb_s));
      const ByProtocol bus = {std::min(simple / 3.8, most_ll), ll128, simple};
      // A node's only GPU carries all of its traffic with both the parent and the children.
      const double lone_share = local_ == 1 && settings_.version >= 22600 ? 0.85 : 1;
      return lone_share * bus[static_cast<int>(protocol)] / 2;
    }
    case Algorithm::pat:
      return 0.75 * bus_gb_s(ring_);
    case Algorithm::collnet:
      return tree_.count * tree_.intra / 2;
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
      return nvls_bandwidth(op, algorithm);
    default:
      refuse_to_rank(algorithm);
  }
}

// A hop over the network. The NIC's own latency counts twice for Simple, which flushes.
double Tuner::network_us(double own_us, Protocol protocol) const {
  const auto reported = tables_.nic_us.find(std::string(name_of(platform_.machine().network())));
  return own_us + (reported == tables_.nic_us.end() ? 0 : reported->second * (protocol == Protocol::simple ? 2 : 1));
}

double Tuner::ring_latency(CollectiveOp op, Protocol protocol) const {
  const auto p = static_cast<int>(protocol);
  const StepLatencies& ring = tables_.ring_us;
  double local = (on_nvlink_ ? ring.nvlink : ring.pcie)[p];
  const double remote = network_us((local_ == 1 ? tables_.tree_us : ring).network[p], protocol);
  if (is_rooted(op)) {
    const bool one_order = comm_.lanes == 1;
    return ring.base[p] + (nodes_ > 1 ? ring.network[p] : local) * (one_order ? 1 : comm_.size);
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
      return tree.base[p] + 2 * ((local_ - 1) * local + network_us(tree.network[p], protocol) * levels);
    }
    case Algorithm::nvls:
      return tables_.nvls_us.base + (nodes_ > 1 ? network_us(tables_.nvls_us.network, protocol) : 0);
    case Algorithm::nvls_tree:
      return tables_.nvls_tree_us.base + 2 * network_us(tables_.nvls_tree_us.network, protocol) * levels;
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

double Tuner::size_share(Algorithm algorithm, Protocol protocol, std::size_t power) const {
  const bool is_on_x86 =
      platform_.cluster().type(platform_.cluster().place(comm_.first())).spec().cpu_vendor != topology::CpuVendor::arm;
  const bool is_corrected =
      algorithm == Algorithm::tree || (algorithm == Algorithm::nvls_tree && gpu_.corrects_nvls_tree && is_on_x86);
  const std::vector<double>& shares = tables_.tree_shares[static_cast<int>(protocol)];
  return is_corrected && power < shares.size() ? shares[power] : 1;
}

double Tuner::time_us(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  auto [latency_us, gb_s] = estimate(op, algorithm, protocol);
  gb_s *= size_share(algorithm, protocol, floor_log2(size.count() / 64));
  const bool plateau = algorithm == Algorithm::ring && protocol == Protocol::simple && op == CollectiveOp::all_reduce &&
                       nodes_ > 1 && size.count() >= 64.0 * comm_.size * channels_;
  if (plateau) latency_us *= gpu_.ring_plateau;
  return latency_us + size.count() / (1000 * gb_s);
}

// Two for each NVLink between the two, and two over PCIe.
int Tuner::local_peer_channels() const {
  const Domain& domain = comm_.domains[0];
  if (!domain.rings_on_nvlink) return 2;
  const Place first = platform_.cluster().place(domain.ranks[0]);
  const topology::NodeType& type = platform_.cluster().type(first);
  if (domain.on_nvswitch) return 2 * type.link(type.nvswitch_hop(first.gpu).value()).nvlinks;
  int fewest = type.gpu(first.gpu).nvlinks;
  for (const Rank rank : domain.ranks) {
    const std::vector<topology::Hop>& hops = type.nvlink_route(first.gpu, platform_.cluster().place(rank).gpu).hops;
    if (!hops.empty()) fewest = std::min(fewest, type.link(hops[0]).nvlinks);
  }
  return 2 * fewest;
}

// For one peer of a send or an all-to-all: as many as its farthest peer allows, and fewer when peers are many.
int Tuner::most_peer_channels() const {
  const int total = std::bit_ceil<unsigned>(channels_);
  if (!comm_.is_networked()) return std::min<int>(total, std::bit_ceil<unsigned>(local_peer_channels()));
  if (settings_.channels_per_net_peer > 0)
    return std::min<int>(total, std::bit_ceil<unsigned>(settings_.channels_per_net_peer));
  const Place place = platform_.cluster().place(comm_.first());
  const std::vector<int> nics = nics_of(platform_, place);
  const double ports = nics.size() * platform_.cluster().type(place).nic_rate(nics[0]).gigabytes_per_second();
  int count = std::bit_ceil(std::max<unsigned>(nics.size(), settings_.version >= 23000 ? std::ceil(ports / 14) : 2));
  while (count > 1 && count * ((comm_.size + 7) / 8) > std::max(2, total)) count /= 2;
  return count;
}

// It starts with as many as every rank could have at once, and doubles them only while each has a long part.
int Tuner::peer_channels(sim::Bytes part) const {
  const int most = most_peer_channels();
  const int total = std::bit_ceil<unsigned>(channels_);
  int count = most;
  while (count > 1 && count * comm_.size > total) count /= 2;
  const sim::Bytes chunk = send_chunk(platform_, comm_);
  const sim::Bytes shortest = chunk / (comm_.is_networked() ? 2 : 8);
  const sim::Bytes longest = chunk * (comm_.is_networked() ? 1 : 32);
  count = static_cast<int>(std::clamp<double>(std::ceil(part / shortest), 1, count));
  while (part / count > longest && 2 * count <= most) count *= 2;
  return count;
}

int Tuner::channels(CollectiveOp op, Algorithm algorithm, Protocol protocol, sim::Bytes size) const {
  const auto up_to = [](double wanted, int most) { return static_cast<int>(std::clamp<double>(wanted, 1, most)); };
  if (algorithm == Algorithm::direct) {
    const int peers = op == CollectiveOp::send_recv ? 1 : comm_.size - 1;
    const sim::Bytes part = size / (op == CollectiveOp::send_recv ? 1 : comm_.size);
    const int most = std::min<int>(settings_.max_channels, std::bit_ceil<unsigned>(channels_));
    return up_to(static_cast<double>(peers) * peer_channels(part), most);
  }
  if (traits_of(algorithm).uses_nvswitch) {
    const int blocks = nodes_ > 1 ? gpu_.nvls_channels : gpu_.nvls_board_channels;
    return std::clamp(blocks, settings_.min_channels, settings_.max_channels);
  }
  // Each peer has a channel, and more if its part is long enough to share.
  if (traits_of(algorithm).maps_peers) {
    const double wanted = size.count() / tables_.least_channel_bytes[static_cast<int>(Protocol::ll)];
    return up_to(std::max(wanted, comm_.size - 1.0), channels_);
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

void Tuner::refuse_settings(CollectiveOp op) const {
  throw input::Error("nccl_env.NCCL_ALGO",
                     fmt::format("leaves {} among {} GPUs no algorithm, so {} would fail the call; to choose only for "
                                 "all_reduce, write it as in 'allreduce:tree,ring'",
                                 name_of(op), comm_.size, platform_.library().name()));
}

Choice Tuner::choose(CollectiveOp op, sim::Bytes size, std::optional<Algorithm> algorithm,
                     std::optional<Protocol> protocol) const {
  if (is_pairwise(op)) {
    const int count = channels(op, Algorithm::direct, Protocol::simple, size);
    const bool is_small = !comm_.is_networked() && size * bus_factor(op, comm_.size) / count <= sim::kibibytes(16);
    return {Algorithm::direct, protocol.value_or(is_small ? Protocol::ll : Protocol::simple), count};
  }

  const auto is_open = [&](Protocol each) { return protocol ? each == *protocol : is_allowed(op, each); };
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
      if (!supports(way, each) || !is_open(each)) continue;
      if (const double time = time_us(op, way, each, size); time < least) {
        least = time;
        best = {way, each, channels(op, way, each, size)};
      }
    }
  }
  if (best) return *best;
  if (!algorithm) {
    const bool bans_ring = settings_.banned_algorithms[static_cast<int>(op)][static_cast<int>(Algorithm::ring)];
    if (bans_ring && settings_.version >= kStrictNcclVersion) refuse_settings(op);
    return choose(op, size, Algorithm::ring, protocol);
  }
  throw input::Error(protocol ? "--protocol" : "nccl_env.NCCL_PROTO",
                     fmt::format("leaves '{}' no protocol that it can run; allow simple", name_of(*algorithm)));
}

}  // namespace hopcast::cost_models
