#include "hopcast/validate/doctor/evidence.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include <fmt/core.h>

#include "hopcast/topology/spans_network.hpp"
#include "hopcast/validate/calibration/observations.hpp"

namespace hopcast::validate {
namespace {

using cost_models::CopyEnd;
using cost_models::PathChoice;

enum Way { kDirectCopy, kPcieCopy, kOverNvlink, kOverNetwork, kOverPcie };
enum Band { kSmall, kMedium, kLarge };

// The scales of the bias, by way and band. They follow the errors on sources left out of the fit (docs/accuracy.md),
// widened where a log does not say how it was launched or how its host is wired.
constexpr std::array<std::array<double, 3>, 5> kBiases = {
    {{0.4, 0.25, 0.08}, {0.4, 0.3, 0.15}, {0.3, 0.2, 0.07}, {0.3, 0.28, 0.13}, {0.3, 0.4, 0.2}}};
constexpr std::array<double, 5> kLargeScatters = {0.04, 0.08, 0.04, 0.05, 0.05};
constexpr double kSmallScatter = 0.2;
// No measurement in the fit is of sockets on an RDMA fabric, or of an NVLink board that has fallen back to its host.
// Such a prediction is as likely to be this far off, in all groups at once, as to be like the rest.
constexpr double kFallbackBias = 0.5;
constexpr double kToleratedScales = 3;
// Hosts differ so much in their latency that small calls must take this many times their prediction to be slow.
constexpr double kToleratedLatency = 4;
// Likewise, large ones must be this many times as fast for another machine to be looked for.
constexpr double kToleratedSpeedUp = 1.5;

// Minus the logarithm of the density of Student's t with 4 degrees of freedom, over that at zero.
double surprise(double residual, double scale) { return 2.5 * std::log1p(residual * residual / (4 * scale * scale)); }

// A sweep's last sizes are where the links limit it, and so where a fault shows most.
Band band_of(sim::Bytes size, sim::Bytes largest) {
  return size <= sim::kibibytes(64) ? kSmall : size < std::max(sim::mebibytes(16), largest / 8.0) ? kMedium : kLarge;
}

Way way_of(const Measurement& measurement, const topology::Cluster& cluster) {
  const auto on_nvlink = [&](int a, int b) {
    return cost_models::has_nvlink(cluster, cluster.place(a), cluster.place(b));
  };
  if (const auto* timed = std::get_if<TimedCopy>(&measurement.what)) {
    const cost_models::CopyRequest& copy = timed->request;
    if (copy.pageable || copy.path == PathChoice::host_bounce) return kPcieCopy;
    if (copy.from && copy.to) return on_nvlink(*copy.from, *copy.to) ? kDirectCopy : kPcieCopy;
    return copy.duplex ? kPcieCopy : kDirectCopy;
  }
  if (spans_network(cluster)) return kOverNetwork;
  const int last = cluster.gpu_count() - 1;
  return on_nvlink(0, 1) && on_nvlink(0, std::min(last, 2)) ? kOverNvlink : kOverPcie;
}

bool concerns(const Fault& fault, const Log& log) {
  const std::vector<std::string>& hosts = log.recording.hosts;
  if (std::max(fault.gpu, fault.peer).value_or(0) >= log.cluster.type({}).gpu_count()) return false;
  if (fault.cause == Cause::slow_pair && !fault.gpu) return hosts == fault.hosts;
  return fault.hosts.empty() || hosts.empty() || std::ranges::binary_search(hosts, fault.hosts[0]);
}

// An IOMMU is built for such traffic, and hardly slows it.
bool stays_with_host_memory(const Measurement& measurement) {
  const auto* copy = std::get_if<TimedCopy>(&measurement.what);
  return copy != nullptr && (!copy->request.from || !copy->request.to || copy->request.path == PathChoice::host_bounce);
}

// The same for the logs of one test on other hosts, which then share their simulations.
std::string test_of(const Log& log) {
  std::string test = fmt::format("{} {}", log.cluster.spec().file.dump(), log.cluster.gpu_count());
  // A fault that a log states changes its cluster, but not that cluster's file.
  for (const Fault& fault : log.stated_faults) {
    test += fmt::format(" {} {} {} {} {} {} {}", static_cast<int>(fault.cause), fault.count, fault.share,
                        fault.gpu.value_or(-1), fault.peer.value_or(-1), fault.is_spread, fault.is_hidden);
  }
  for (const Measurement& each : log.recording.measurements) {
    const auto* run = std::get_if<TimedCollective>(&each.what);
    if (run == nullptr || log.recording.hosts.empty()) return "";
    test += fmt::format(" {} {} {}", each.series, run->size / sim::Bytes(1), static_cast<int>(run->options.launch));
  }
  return test;
}

}  // namespace

std::vector<double> predict_log(const Log& log, const cost_models::Profile& profile, const Fault* fault) {
  if (fault != nullptr && !concerns(*fault, log)) fault = nullptr;
  const bool is_of_two_gpus = fault != nullptr && fault->cause == Cause::slow_pair && fault->gpu;
  const std::optional<topology::Cluster> faulty =
      fault == nullptr || is_of_two_gpus ? std::nullopt : std::optional(with_fault(log.cluster, *fault));
  const std::vector<Measurement>& all = log.recording.measurements;
  std::map<std::string, std::vector<Measurement>> by_series;
  for (Measurement measurement : all) {
    // Asked for P2P where there is none, the driver bounces the copy.
    auto* copy = std::get_if<TimedCopy>(&measurement.what);
    if (copy != nullptr && copy->request.path == PathChoice::p2p) copy->request.path = PathChoice::automatic;
    by_series[measurement.series].push_back(measurement);
  }
  std::map<std::string, std::vector<double>> times;
  for (const auto& [name, series] : by_series) {
    const bool is_spared = !faulty || (fault->cause == Cause::iommu && stays_with_host_memory(series[0]));
    times[name] = predict_all(series, is_spared ? log.cluster : *faulty, profile);
    std::ranges::reverse(times[name]);
  }
  std::vector<double> predicted;
  for (const Measurement& measurement : all) {
    predicted.push_back(std::max(times[measurement.series].back(), 1e-3));
    times[measurement.series].pop_back();
    const auto* copy = std::get_if<TimedCopy>(&measurement.what);
    if (is_of_two_gpus && copy != nullptr && copy->request.path != PathChoice::host_bounce &&
        copy->request.size > sim::kibibytes(64) &&
        std::minmax(copy->request.from, copy->request.to) == std::minmax(fault->gpu, fault->peer)) {
      predicted.back() /= fault->share;
    }
    if (fault != nullptr && copy == nullptr) predicted.back() += fault->delay.microseconds();
  }
  return predicted;
}

Evidence::Evidence(const std::vector<Log>& logs, const cost_models::Profile& profile) : logs_(logs), profile_(profile) {
  std::map<std::tuple<std::string, Way, Band, std::string>, int> groups;
  std::map<std::string, int> tests;
  for (int index = 0; index < std::ssize(logs); ++index) {
    const Log& log = logs[index];
    const std::string machine = describe(log.cluster);
    const std::vector<Measurement>& all = log.recording.measurements;
    std::map<std::string, sim::Bytes> largest;
    for (const Measurement& each : all) largest[each.series] = std::max(largest[each.series], size_of(each));
    std::map<std::tuple<std::string, Band, CopyEnd, CopyEnd>, int> cells;
    for (int at = 0; at < std::ssize(all); ++at) {
      const std::string& series = all[at].series;
      const auto* copy = std::get_if<TimedCopy>(&all[at].what);
      const cost_models::CopyRequest ends = copy != nullptr ? copy->request : cost_models::CopyRequest();
      const Band band = band_of(size_of(all[at]), largest[series]);
      const auto [cell, is_new] = cells.try_emplace({series, band, ends.from, ends.to}, std::ssize(cells_));
      if (is_new) {
        const Way way = way_of(all[at], log.cluster);
        const int group = groups.try_emplace({series, way, band, machine}, std::ssize(groups_)).first->second;
        if (group == std::ssize(groups_))
          groups_.push_back({kBiases.at(way).at(band), band == kLarge ? kLargeScatters.at(way) : kSmallScatter,
                             way == kOverNetwork, way == kOverNvlink});
        groups_[group].cells.push_back(cell->second);
        cells_.push_back({index,
                          {},
                          group,
                          copy != nullptr || band == band_of(largest[series], largest[series]),
                          band == kLarge,
                          band == kSmall});
      }
      cells_[cell->second].measurements.push_back(at);
    }
    const std::string test = test_of(log);
    twins_.push_back(test.empty() ? index : tests.try_emplace(test, index).first->second);
    sound_.push_back(twins_.back() < index ? sound_[twins_.back()] : predict_log(log, profile, nullptr));
  }
}

Fit Evidence::fit(const Fault* fault) const {
  std::vector<std::vector<double>> predicted = sound_;
  std::map<int, std::size_t> simulated;  // by twin
  for (std::size_t log = 0; log < logs_.size() && fault != nullptr; ++log) {
    if (!concerns(*fault, logs_[log])) continue;
    const auto [first, is_new] = simulated.try_emplace(twins_[log], log);
    predicted[log] = is_new ? predict_log(logs_[log], profile_, fault) : predicted[first->second];
  }
  // The lower of two, so that the faster of two GPUs sets the standard.
  const auto median_of = [](std::vector<Reading> readings) {
    std::ranges::sort(readings, {}, &Reading::residual);
    return readings[(readings.size() - 1) / 2];
  };
  Fit fit;
  for (const Cell& cell : cells_) {
    std::vector<Reading> readings;
    for (const int at : cell.measurements) {
      const double us = predicted[cell.log][at];
      readings.push_back(
          {at, us, std::log(std::max(logs_[cell.log].recording.measurements[at].time.microseconds(), 1e-3) / us)});
    }
    fit.readings.push_back(median_of(readings));
  }
  double gain_if_guessed_well = 0;
  for (const Group& group : groups_) {
    std::vector<Reading> readings;
    for (const int cell : group.cells) readings.push_back(fit.readings[cell]);
    const double bias = median_of(readings).residual;
    const bool on_sockets = fault != nullptr && fault->cause == Cause::tcp && group.is_networked;
    const bool is_off_nvlink = fault != nullptr && group.is_over_nvlink &&
                               (fault->cause == Cause::p2p_off || fault->cause == Cause::fabric_manager);
    const double scale = on_sockets || is_off_nvlink ? kFallbackBias : group.bias;
    const double cost = surprise(bias, scale) + std::log(scale / group.bias);
    // With the logarithm of its scale, the cost can be compared with that of a machine whose links are of other kinds.
    fit.cost += cost + std::log(group.bias);
    gain_if_guessed_well += cost - surprise(bias, group.bias);
    for (const int cell : group.cells) {
      Reading& reading = fit.readings[cell];
      reading.excess = reading.residual - bias;
      reading.tolerance = kToleratedScales * std::hypot(scale, group.scatter);
      fit.cost += surprise(reading.excess, group.scatter);
      if (cells_[cell].is_large) fit.scatter_cost += surprise(reading.excess, group.scatter);
    }
  }
  fit.cost -= std::log((1 + std::exp(std::min(gain_if_guessed_well, 500.0))) / 2);
  return fit;
}

bool Evidence::is_slow(const Fit& fit, std::size_t cell) const {
  const Reading& reading = fit.readings[cell];
  if (cells_[cell].is_judged) return reading.residual > reading.tolerance;
  return cells_[cell].is_small && reading.residual > std::max(reading.tolerance, std::log(kToleratedLatency));
}

bool Evidence::is_too_fast(const Fit& fit, std::size_t cell) const {
  const Reading& reading = fit.readings[cell];
  return cells_[cell].is_large && -reading.residual > std::max(reading.tolerance, std::log(kToleratedSpeedUp));
}

}  // namespace hopcast::validate
