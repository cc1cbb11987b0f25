// The figures by which a collective library ranks its algorithms. Rates are in GB/s, and times in microseconds.
#pragma once

#include <array>
#include <limits>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "hopcast/cost_models/collectives/choice.hpp"

namespace hopcast::cost_models {

struct GpuTuning {
  // For one node, for two, and for more.
  using ByNodes = std::array<double, 3>;

  int least_capability = 0;  // 90 stands for 9.0
  int least_version = 0;     // of the library; 22809 stands for 2.28.9
  double nvlink_gb_s = 0;    // of one link
  // The speeds of a channel that the search for rings tries, the fastest first.
  std::vector<double> local_speeds;
  std::vector<double> network_speeds;
  double local_ll_gb_s = 0;  // the most that LL reaches within a node
  // The most that one channel reaches.
  ByNodes ring_ll128_gb_s = {};
  ByNodes tree_ll128_gb_s = {};
  ByNodes tree_gb_s = {};
  ByNodes nvls_tree_gb_s = {};
  double nvls_efficiency = 0;
  int nvls_board_channels = 0;  // within one node or NVLink domain
  int nvls_channels = 0;
  double ring_plateau = 1;            // times the latency of a Simple ring across nodes, once every channel has data
  bool splits_many_channels = false;  // even if there are over four, of under 50 GB/s
  bool doubles_fast_rings = false;    // across nodes
  bool corrects_nvls_tree = false;    // by the tree's shares, on x86 hosts
  // What the kernels for symmetric memory take to start, with LL and without, and the most that they then move.
  double symmetric_ll_us = 0;
  double symmetric_us = 0;
  double symmetric_gb_s = 0;
};

struct CpuTuning {
  double host_slowdown = 1;  // of PCIe traffic that crosses the CPU
  double socket_gb_s = 0;    // between sockets
  double gen5_socket_gb_s = 0;
  std::array<double, 2> network_ll_gb_s = {};  // the most that LL reaches on two nodes, and on more
  double proxy_us = 0;                         // for each step of LL or LL128 in a ring across nodes
};

// A start, and a step over each kind of link.
struct StepLatencies {
  ByProtocol base = {};
  ByProtocol nvlink = {};
  ByProtocol pcie = {};
  ByProtocol network = {};
};

// The same for an algorithm that has only the Simple protocol.
struct SimpleLatencies {
  double base = 0;
  double local = 0;
  double network = 0;
};

struct TunerTables {
  std::vector<GpuTuning> gpus;            // in order of least_capability, and then of least_version
  std::map<std::string, CpuTuning> cpus;  // by vendor
  StepLatencies ring_us;
  StepLatencies tree_us;
  SimpleLatencies nvls_us;
  SimpleLatencies nvls_tree_us;
  SimpleLatencies collnet_us;
  SimpleLatencies pat_us;
  // The share of its bandwidth that a tree reaches, by protocol, and then by power of two from 64 bytes.
  std::array<std::vector<double>, kProtocolNames.size()> tree_shares;
  ByProtocol least_channel_bytes = {};  // below which a message gets fewer channels
  int most_ring_channels = 0;           // that the search finds, before they are doubled
  int most_channels = 0;

  std::map<std::string, double> socket_gb_s;  // by family of CPU, where it differs from the vendor's
  std::map<std::string, double> nic_us;       // the latency that each kind of network reports, if it does

  // The last row that the GPU and the version reach.
  const GpuTuning& for_capability(int capability, int version = std::numeric_limits<int>::max()) const;
};

// From JSON in the form of data/nccl_tuner.json.
TunerTables read_tuner_tables(std::string_view text);

}  // namespace hopcast::cost_models
