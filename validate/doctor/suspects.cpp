#include "hopcast/validate/doctor/suspects.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "hopcast/topology/spans_network.hpp"

namespace hopcast::validate {
namespace {

using Hosts = std::vector<std::string>;

// How much slower than their peers the measurements of each place are.
template <class Place>
class Tally {
 public:
  void add(const Place& place, const Reading& reading) { readings_[place].push_back(reading); }
  double size() const { return static_cast<double>(readings_.size()); }

  std::vector<Place> slowest(std::size_t count) const {
    std::vector<std::pair<double, Place>> ranked;
    for (const auto& [place, readings] : readings_)
      ranked.emplace_back(-mean(place, &Reading::excess) * std::sqrt(readings.size()), place);
    std::ranges::sort(ranked);
    std::vector<Place> places;
    for (std::size_t index = 0; index < std::min(count, ranked.size()); ++index) places.push_back(ranked[index].second);
    // A fault may show in only one of a place's many readings.
    const auto worst = std::ranges::max_element(
        readings_, {}, [](const auto& entry) { return std::ranges::max(entry.second, {}, &Reading::excess).excess; });
    if (!places.empty() && std::ranges::count(places, worst->first) == 0) places.push_back(worst->first);
    return places;
  }

  double mean(const Place& place, double Reading::*figure) const {
    double sum = 0;
    for (const Reading& reading : readings_.at(place)) sum += reading.*figure;
    return sum / readings_.at(place).size();
  }

 private:
  std::map<Place, std::vector<Reading>> readings_;
};

bool contradicts(const Log& log, const Fault& fault) {
  const Recording& recording = log.recording;
  const Statements& stated = recording.stated;
  switch (fault.cause) {
    case Cause::p2p_off:
      return recording.p2p == true || stated.peer_channels == true;
    case Cause::fabric_manager:
      return stated.nvlink == true || stated.nvls == true;
    case Cause::acs:
      return log.knows_acs;
    case Cause::iommu:
      return stated.iommu == false || recording.p2p == false || (stated.peer_channels == false && !stated.on_rdma);
    case Cause::gpudirect_off:
      return stated.gpudirect.has_value();
    case Cause::tcp:
      return stated.on_rdma;
    case Cause::few_nics:
      // A paste may show only some of the channels, so they give only the least that is in use.
      return stated.nics_used > 0 ? fault.count < stated.nics_used : fault.count < stated.nics_found;
    case Cause::slow_node:
      return stated.nic_gbps > 0 && !fault.is_hidden && stated.odd_hosts.empty();
    default:
      return false;
  }
}

class Lineup {
 public:
  Lineup(const Evidence& evidence, const Fit& sound) : logs_(evidence.logs()) {
    for (std::size_t index = 0; index < evidence.cells().size(); ++index) {
      const Cell& cell = evidence.cells()[index];
      if (cell.is_large)
        tally(evidence.first_of(cell), evidence.logs()[cell.log].recording.hosts, sound.readings[index]);
      if (evidence.is_slow(sound, index)) note_slow_cell(cell, sound.readings[index]);
    }
    node_ = &evidence.logs()[0].cluster.type({});
    for (const Log& log : evidence.logs()) {
      const topology::Cluster& cluster = log.cluster;
      if (cluster.type({}).gpu_count() > node_->gpu_count()) node_ = &cluster.type({});
      if (log.recording.gpus > cluster.type({}).gpu_count() && spans_network(cluster))
        network_ = cluster.spec().fabric.network;
    }
  }

  std::vector<Suspect> suspects() {
    add_degrees({Fault{Cause::p2p_off}}, 1);
    add_degrees({Fault{Cause::acs}}, 1);
    // It is the rarer, since CUDA mostly refuses to start without it.
    if (node_->nvswitch_hop(0)) add_degrees({Fault{Cause::fabric_manager}}, 0.2);
    add_iommu();
    for (const sim::Duration delay : delays_)
      add_degrees({{.cause = Cause::latency, .delay = delay}}, 0.3 / delays_.size());
    add_degrees(slow_links({Cause::slow_pcie}), 0.25);
    for (const Hosts& hosts : likeliest_hosts()) add_gpu_faults(hosts);
    for (const auto& pair : pairs_.slowest(2)) {
      // Its degree is taken from the measurements, which is as if one of some ten had been tried.
      const double slowness = pairs_.mean(pair, pairs_.size() > 1 ? &Reading::excess : &Reading::residual);
      if (slowness > 0.2)
        add_degrees({Fault{Cause::slow_pair, 0, std::exp(-slowness), pair.first, pair.second, true}},
                    0.1 / pairs_.size());
    }
    if (network_) add_network_faults();
    std::erase_if(suspects_, [&](const Suspect& suspect) { return is_ruled_out(suspect.fault, logs_); });
    return suspects_;
  }

 private:
  void note_slow_cell(const Cell& cell, const Reading& reading) {
    constexpr std::size_t kMostDelays = 3;
    const Measurement& measured = logs_[cell.log].recording.measurements[reading.measurement];
    if (cell.is_large) worst_residual_ = std::max(worst_residual_, reading.residual);
    if (cell.is_small && std::holds_alternative<TimedCollective>(measured.what) && delays_.size() < kMostDelays)
      delays_.push_back(measured.time - sim::microseconds(reading.predicted_us));
  }

  // Reports of it range from half the rate to a thousandth, each halving about as often. Only those that are near what
  // was measured are tried.
  void add_iommu() {
    constexpr int kHalvings = 10;
    constexpr int kStepsToEach = 2;
    constexpr int kStepsTried = 4;  // on each side
    // It is on by default in workstations, and seldom in a cluster that was set up for RDMA.
    const double prior = (network_ ? 0.5 : 2.0) / (kHalvings * kStepsToEach);
    const int nearest = static_cast<int>(std::min(1.0 * kHalvings, worst_residual_ / std::log(2)) * kStepsToEach);
    for (int step = std::max(kStepsToEach, nearest - kStepsTried); step <= nearest + kStepsTried; ++step)
      suspects_.push_back({{.cause = Cause::iommu, .share = std::exp2(-1.0 * step / kStepsToEach)}, prior});
  }

  void tally(const Measurement& measurement, const Hosts& hosts, const Reading& reading) {
    if (const auto* timed = std::get_if<TimedCopy>(&measurement.what)) {
      const cost_models::CopyRequest& copy = timed->request;
      if (copy.from) gpus_.add(*copy.from, reading);
      if (copy.to) gpus_.add(*copy.to, reading);
      if (copy.from && copy.to && copy.path != cost_models::PathChoice::host_bounce)
        pairs_.add(std::minmax(*copy.from, *copy.to), reading);
    } else if (!hosts.empty()) {
      host_sets_.add(hosts, reading);
      for (const std::string& host : hosts) hosts_.add(host, reading);
    }
  }

  // A host can be singled out only by logs that differ in their hosts.
  std::vector<Hosts> likeliest_hosts() const {
    if (host_sets_.size() < 2) return {{}};
    std::vector<Hosts> likeliest;
    for (const std::string& host : hosts_.slowest(2)) likeliest.push_back({host});
    return likeliest;
  }
  double prior_of(const Hosts& hosts) const { return hosts.empty() ? 1 : 1 / hosts_.size(); }

  void add_degrees(const std::vector<Fault>& degrees, double prior) {
    for (const Fault& fault : degrees) suspects_.push_back({fault, prior / degrees.size()});
  }

  // Half the lanes and a generation less each halve the rate.
  static std::vector<Fault> slow_links(Fault fault) {
    std::vector<Fault> degrees;
    for (int halvings = 1; halvings <= 4; ++halvings) {
      fault.share = std::exp2(-halvings);
      degrees.push_back(fault);
    }
    return degrees;
  }

  // Two times in three a link has trained down, by halves; NCCL sees that only if it is the NIC's own. Errors and
  // congestion give any rate, unseen.
  void add_slow_ports(Fault fault, double prior) {
    constexpr int kHalvings = 5;
    constexpr int kSteps = 4;  // to each
    const double each = prior / 3 / kHalvings;
    for (int step = 1; step <= kHalvings * kSteps; ++step) {
      const bool is_halving = step % kSteps == 0;
      fault.share = std::exp2(-1.0 * step / kSteps);
      fault.is_hidden = false;
      if (is_halving) suspects_.push_back({fault, each});
      fault.is_hidden = true;
      suspects_.push_back({fault, each / kSteps + (is_halving ? each : 0)});
    }
  }

  // Links fail one by one, so fewer are likelier. 1 / (n (n + 1)) adds up to 1; a count stands for those skipped too.
  void add_lost_nvlinks(Fault fault, int links, int most, double prior) {
    for (const int count : std::set{1, 2, 3, links / 4, links / 3, links / 2, 2 * links / 3, links - 1, links}) {
      if (count == 0 || count > most) continue;
      const double odds = 1.0 / (fault.count + 1) - 1.0 / (count + 1);
      fault.count = count;
      suspects_.push_back({fault, prior * odds});
    }
  }

  // With no copies to tell the GPUs apart, the first stands for them all.
  void add_gpu_faults(const Hosts& hosts) {
    const bool is_located = gpus_.size() > 0;
    for (const int gpu : is_located ? gpus_.slowest(2) : std::vector{0}) {
      if (gpu >= node_->gpu_count()) continue;
      const double prior = prior_of(hosts) / std::max(1.0, gpus_.size());
      add_degrees(slow_links({Cause::slow_pcie, 0, 1, gpu, {}, is_located, hosts}), 0.125 * prior);
      if (const auto hop = node_->nvswitch_hop(gpu)) {
        const int links = node_->link(*hop).nvlinks;
        add_lost_nvlinks({Cause::missing_nvlink, 0, 1, gpu, {}, is_located, hosts}, links, links - 1, prior);
      }
    }
    for (const auto& [a, b] : pairs_.size() > 0 ? pairs_.slowest(2) : std::vector{std::pair(0, 1)}) {
      if (b >= node_->gpu_count() || node_->nvlink_route(a, b).hops.size() != 1) continue;
      const int links = node_->link(node_->nvlink_route(a, b).hops[0]).nvlinks;
      add_lost_nvlinks({Cause::missing_nvlink, 0, 1, a, b, pairs_.size() > 0, hosts}, links, links,
                       prior_of(hosts) / std::max(1.0, pairs_.size()));
    }
  }

  void add_network_faults() {
    if (network_ != topology::Network::tcp) {
      add_degrees({Fault{Cause::gpudirect_off}}, 1);
      // Sockets may find every NIC, or only the interface that the job was started over.
      add_degrees({Fault{Cause::tcp}, Fault{Cause::tcp, 1}}, 1);
    }
    const int nics = node_->nic_count();
    std::vector<Fault> fewer;
    for (const int count : std::set{1, nics / 4, nics / 2, 3 * nics / 4}) {
      if (count == 0 || count >= nics) continue;
      fewer.push_back({Cause::few_nics, count});
      fewer.push_back({.cause = Cause::few_nics, .count = count, .is_spread = true});
    }
    add_degrees(fewer, 1);
    for (const Hosts& hosts : likeliest_hosts()) {
      // Each port has a cable of its own, so one is slow more often than all.
      add_slow_ports({.cause = Cause::slow_node, .hosts = hosts}, (nics > 1 ? 0.25 : 1) * prior_of(hosts));
      if (nics > 1) add_slow_ports({.cause = Cause::slow_node, .count = 1, .hosts = hosts}, 0.75 * prior_of(hosts));
    }
    for (const Hosts& hosts : host_sets_.slowest(host_sets_.size() > 1 ? 1 : 0)) {
      if (hosts.size() == 2) add_slow_ports({.cause = Cause::slow_pair, .hosts = hosts}, 1 / host_sets_.size());
    }
  }

  const std::vector<Log>& logs_;
  double worst_residual_ = 0;                 // of the large sizes that are slow
  std::vector<sim::Duration> delays_;         // by which small ones are
  const topology::NodeType* node_ = nullptr;  // the largest
  std::optional<topology::Network> network_;  // if any log crosses it
  Tally<int> gpus_;
  Tally<std::pair<int, int>> pairs_;
  Tally<std::string> hosts_;
  Tally<Hosts> host_sets_;
  std::vector<Suspect> suspects_;
};

}  // namespace

bool is_ruled_out(const Fault& fault, const std::vector<Log>& logs) {
  return std::ranges::any_of(logs, [&](const Log& log) { return contradicts(log, fault); });
}

std::vector<Suspect> suspects_of(const Evidence& evidence, const Fit& sound) {
  return Lineup(evidence, sound).suspects();
}

}  // namespace hopcast::validate
