#include "hopcast/validate/doctor/statements.hpp"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "hopcast/topology/spans_network.hpp"
#include "hopcast/validate/calibration/observations.hpp"
#include "hopcast/validate/doctor/medians.hpp"

namespace hopcast::validate {
namespace {

constexpr double kNotableRatio = 1.1;

double large_call_us(const Recording& recording, const topology::Cluster& cluster) {
  Measurement largest = {"", TimedCollective{traces::CollectiveOp::all_reduce, sim::gibibytes(1)}};
  for (const Measurement& each : recording.measurements) {
    if (const auto* run = std::get_if<TimedCollective>(&each.what))
      largest.what = TimedCollective{run->op, sim::gibibytes(1)};
  }
  return predict_all({largest}, cluster, cost_models::Profile::defaults())[0];
}

// NCCL goes without P2P and GPUDirect by its own rules where the devices are far apart, and so does the model.
bool would_have_helped(const Recording& recording, const topology::Cluster& machine, const Fault& fault) {
  return machine.gpu_count() > 1 &&
         large_call_us(recording, with_fault(machine, fault)) > kNotableRatio * large_call_us(recording, machine);
}

// A bounce crosses PCIe twice, so P2P that is far slower shows a fault whatever the GPU.
bool is_p2p_far_below_bounce(const Recording& recording) {
  constexpr double kFar = 3;
  std::map<cost_models::PathChoice, std::vector<double>> times;
  for (const Measurement& each : recording.measurements) {
    const auto* copy = std::get_if<TimedCopy>(&each.what);
    if (copy != nullptr && !copy->request.duplex && copy->request.size >= sim::mebibytes(16))
      times[copy->request.path].push_back(each.time / sim::microseconds(1) / copy->request.size.count());
  }
  using enum cost_models::PathChoice;
  return times.contains(p2p) && times.contains(host_bounce) && median(times[p2p]) > kFar * median(times[host_bounce]);
}

class FaultReader {
 public:
  FaultReader(const Recording& recording, const topology::Cluster* machine)
      : recording_(recording), stated_(recording.stated), machine_(machine) {}

  std::vector<StatedFault> faults() {
    if (stated_.wrong_rows > 0) {
      add(Cause::wrong_values, fmt::format("nccl-tests found wrong results in {} of its rows", stated_.wrong_rows));
    }
    if (!stated_.fabric_manager_failure.empty()) add(Cause::fabric_manager, stated_.fabric_manager_failure);
    for (const std::string& what : stated_.odd_hosts) add(Cause::slow_node, what);
    read_paths_within_node();
    if (bears_on_network()) read_network();
    if (stated_.has_rdma_access_error) {
      add(Cause::acs,
          "a NIC was refused access to a GPU's memory (a local protection error), as it is under ACS or an IOMMU");
    } else if (!stated_.nccl_failure.empty() && stated_.fabric_manager_failure.empty() &&
               recording_.measurements.empty()) {
      add(Cause::nccl_error, fmt::format("NCCL failed with '{}'", input::printable(stated_.nccl_failure)));
    }
    return std::move(faults_);
  }

 private:
  void add(Cause cause, std::string what) { faults_.push_back({{cause, std::move(what)}, {}}); }
  void add(const Fault& fault, std::string what) { faults_.push_back({{fault.cause, std::move(what)}, fault}); }
  void add(const Fault& fault) { add(fault, describe(fault)); }

  // NCCL describes its network in a job of one node too, where that does not matter. Debug output that does not say
  // how many nodes there were counts if it shows RDMA hardware going to waste.
  bool bears_on_network() const {
    if (stated_.crosses_network || recording_.nodes > 1) return true;
    if (has_collectives(recording_)) return machine_ != nullptr && machine_->node_count() > 1;
    return !stated_.is_one_node && (stated_.has_sockets_on_infiniband || stated_.gpudirect == false);
  }

  void read_paths_within_node() {
    if (machine_ == nullptr) {
      const bool is_geforce = product_of(recording_).find("GeForce") != std::string::npos;
      if (recording_.p2p == false && !is_geforce) add(Fault{Cause::p2p_off});
      if (is_p2p_far_below_bounce(recording_))
        add(Cause::iommu, "P2P is far slower than a bounce through the host, as it is through an IOMMU");
      return;
    }
    const topology::NodeType& node = machine_->type({});
    if (node.gpu_count() < 2) return;
    const bool has_nvlink = node.spec().nvlink_p2p && !node.nvlink_route(0, 1).hops.empty();
    const bool is_all_nvlink = has_nvlink && !node.nvlink_route(0, node.gpu_count() - 1).hops.empty();
    if (recording_.p2p == false && (has_nvlink || node.has_pcie_p2p())) {
      add(Fault{Cause::p2p_off});
    } else if (stated_.peer_channels == false && is_all_nvlink) {
      add(Fault{Cause::p2p_off}, "NCCL's channels within a node go through host memory, and not by P2P");
    } else if (stated_.nvlink == false && is_all_nvlink) {
      faults_.push_back(
          {{Cause::missing_nvlink, "NCCL finds no ring of NVLinks, and goes over PCIe"}, Fault{Cause::fabric_manager}});
    }
  }

  void read_network() {
    const bool is_ethernet = machine_ != nullptr && machine_->spec().fabric.network == topology::Network::tcp;
    const bool is_one_domain = machine_ != nullptr && machine_->node_count() > 1 && !spans_network(*machine_);
    if (is_ethernet || is_one_domain) return;
    if (recording_.on_sockets) return add(Fault{Cause::tcp});
    const bool is_timed = machine_ != nullptr && has_collectives(recording_);
    const bool expects_gpudirect = is_timed ? would_have_helped(recording_, *machine_, Fault{Cause::gpudirect_off})
                                            : machine_ == nullptr || machine_->type({}).spec().gpudirect;
    if (stated_.gpudirect == false && expects_gpudirect) add(Fault{Cause::gpudirect_off});
    if (const Words& hosts = stated_.hosts_without_gpudirect; !hosts.empty()) {
      add(Fault{Cause::gpudirect_off},
          fmt::format("GPUDirect RDMA is off on {}{}, though other hosts have it", input::printable(hosts[0]),
                      hosts.size() > 1 ? fmt::format(" and {} more", hosts.size() - 1) : ""));
    }
    if (machine_ == nullptr || machine_->type({}).nic_count() == 0) return;
    const topology::NodeType& node = machine_->type({});
    if (stated_.nics_found > 0 && stated_.nics_found < std::min(node.nic_count(), node.gpu_count())) {
      add({.cause = Cause::few_nics, .count = stated_.nics_found},
          fmt::format("NCCL uses only {} of each node's {} NICs", stated_.nics_found, node.nic_count()));
    }
    const double gbps = node.nic_rate(0) / sim::gigabits_per_second(1);
    if (stated_.nic_gbps > 0 && stated_.nic_gbps * kNotableRatio < gbps) {
      faults_.push_back({{Cause::slow_node, fmt::format("the NICs run at {:g} Gb/s, not {:g}", stated_.nic_gbps, gbps)},
                         Fault{.cause = Cause::regression, .share = stated_.nic_gbps / gbps}});
    }
  }

  const Recording& recording_;
  const Statements& stated_;
  const topology::Cluster* machine_;
  std::vector<StatedFault> faults_;
};

std::optional<Cause> cause_set_by(const std::string& setting) {
  const std::map<std::string, Cause> causes = {{"NCCL_P2P_DISABLE", Cause::p2p_off},
                                               {"NCCL_P2P_LEVEL", Cause::p2p_off},
                                               {"NCCL_IB_DISABLE", Cause::tcp},
                                               {"NCCL_NET", Cause::tcp},
                                               {"NCCL_NET_GDR_LEVEL", Cause::gpudirect_off},
                                               {"NCCL_IB_HCA", Cause::few_nics}};
  return causes.contains(setting) ? std::optional(causes.at(setting)) : std::nullopt;
}

}  // namespace

std::vector<StatedFault> stated_faults(const Recording& recording, const topology::Cluster* machine) {
  return FaultReader(recording, machine).faults();
}

std::vector<SettingCost> costly_settings(const Log& log, const input::Object& given) {
  std::vector<SettingCost> costs;
  if (!has_collectives(log.recording) || log.recording.nccl_env.empty()) return costs;
  const double with_all = large_call_us(log.recording, log.cluster);
  for (const auto& [name, value] : log.recording.nccl_env) {
    if (given.has(name)) continue;
    topology::ClusterSpec spec = log.cluster.spec();
    spec.file = spec.file.with("nccl_env." + name, "null", log.source);
    const double ratio = with_all / large_call_us(log.recording, topology::Cluster(std::move(spec)));
    // A level may also let NCCL use a path that is slower, and then it turns nothing off.
    const bool allows_more =
        name.ends_with("_LEVEL") && (value == "SYS" || value == "PHB" || (value >= "3" && value <= "9"));
    if (ratio > kNotableRatio) costs.push_back({name, value, ratio, allows_more ? std::nullopt : cause_set_by(name)});
  }
  return costs;
}

std::vector<std::string> stated_facts(const Recording& recording) {
  const Statements& stated = recording.stated;
  std::vector<std::string> facts;
  const auto add_if = [&](bool holds, std::string fact) {
    if (holds) facts.push_back(std::move(fact));
  };
  add_if(!recording.nccl_version.empty(), "NCCL " + recording.nccl_version);
  add_if(recording.p2p == true || stated.peer_channels == true, "P2P is on");
  add_if(stated.peer_channels == false, "channels through host memory");
  add_if(stated.nvlink == true, "rings over NVLink");
  add_if(stated.nvls == false, "no NVLS");
  add_if(stated.channels > 0, fmt::format("{} ring{}", stated.channels, stated.channels == 1 ? "" : "s"));
  add_if(recording.on_sockets && recording.nodes != 1 && !stated.is_one_node, "TCP sockets between nodes");
  add_if(stated.on_rdma && stated.nics_found == 0, "an RDMA network");
  add_if(stated.nics_found > 0,
         fmt::format("{} {} NIC{}", stated.nics_found, recording.network, stated.nics_found == 1 ? "" : "s"));
  add_if(stated.nic_gbps > 0, fmt::format("{:g} Gb/s ports", stated.nic_gbps));
  add_if(stated.gpudirect.has_value(), stated.gpudirect == true ? "GPUDirect is on" : "no GPUDirect");
  add_if(stated.iommu.has_value(), stated.iommu == true ? "the IOMMU translates" : "the IOMMU does not translate");
  add_if(!stated.tuner_plugin.empty(), fmt::format("the tuner plugin {}, whose choices may differ from NCCL's",
                                                   input::printable(stated.tuner_plugin)));
  add_if(stated.communicators_per_node > 1,
         fmt::format("{} communicators side by side on each node", stated.communicators_per_node));
  for (const auto& [name, value] : recording.nccl_env)
    facts.push_back(fmt::format("{}={}", name, input::printable(value)));
  return facts;
}

}  // namespace hopcast::validate
