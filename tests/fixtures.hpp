// Inputs written in a line, and files that clean up after themselves.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>

#include "hopcast/cost_models/profile.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "tests/testing.hpp"

namespace hopcast::testing {

// The members of a JSON object, without its braces.
inline input::Object object(const std::string& members) {
  return input::Object::parse("{" + members + "}", "test.json");
}

inline topology::Cluster cluster(const std::string& members) { return topology::read_cluster(object(members)); }
inline topology::Cluster preset(const std::string& name) {
  return topology::read_cluster(topology::open_cluster(name));
}

// Sets every constant whose name begins with `prefix`, whatever its range.
inline void set_all(cost_models::Profile& profile, const std::string& prefix, double value) {
  bool found = false;
  for (std::size_t index = 0; index < profile.constants().size(); ++index) {
    if (!profile.constants()[index].name.starts_with(prefix)) continue;
    profile.set(index, value, cost_models::Basis::calibrated);
    found = true;
  }
  REQUIRE(found);
}

// Links carry nothing but payload, NCCL is never short of channels, and nothing has a latency.
inline cost_models::Profile ideal_profile() {
  cost_models::Profile profile = cost_models::Profile::guesses();
  for (const char* prefix :
       {"nvlink.",         "pcie.hop_us",     "pcie.dllp",          "network.latency", "network.switch",
        "network.header",  "host.socket_us",  "host.turnaround",    "host.launch",     "host.collective",
        "host.pass",       "nccl.base",       "nccl.nvlink_step",   "nccl.pcie_step",  "nccl.nvls_step",
        "nccl.proxy",      "nccl.ll128",      "nccl.flush",         "nccl.issue",      "nccl.drain",
        "nccl.nvls_drain", "nccl.send_",      "nccl.channel_drift", "nccl.verbs",      "nccl.gather",
        "nccl.local_peer", "nccl.remote_peer"}) {
    set_all(profile, prefix, 0);
  }
  for (const char* prefix : {"nccl.channel_gb_s", "nccl.host_channel", "nccl.network_channel", "nccl.nvls_channel"})
    set_all(profile, prefix, 1e6);
  for (const char* prefix : {"network.share", "nccl.nvls_share"}) set_all(profile, prefix, 1);
  set_all(profile, "pcie.hop_us", 1e-5);
  set_all(profile, "network.message_us", 1e-5);
  return profile;
}

class TempFolder {
 public:
  TempFolder() : path_((std::filesystem::temp_directory_path() / "hopcast-XXXXXX").string()) {
    REQUIRE(mkdtemp(path_.data()) != nullptr);
  }
  TempFolder(const TempFolder&) = delete;
  ~TempFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }
  std::string write(const std::string& name, const std::string& text) const {
    std::ofstream(path_ + "/" + name, std::ios::binary) << text;
    return path_ + "/" + name;
  }

 private:
  std::string path_;
};

// Third-party files are not part of the project, so a test that reads them passes over any that is absent.
inline std::string shared_file(const std::string& name) {
  const std::string path = HOPCAST_SOURCE_DIR "/../shared/" + name;
  return std::filesystem::exists(path) ? path : "";
}

}  // namespace hopcast::testing
