#include "hopcast/cost_models/collectives/settings.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>
#include <set>
#include <sstream>

#include <fmt/core.h>

namespace hopcast::cost_models {
namespace {

using topology::Reach;

// NCCL's spelling is blind to case, and its documentation mixes "NVLSTree" with "nvls_tree".
std::string plain(std::string_view text) {
  std::string letters;
  for (const unsigned char letter : text) {
    if (letter != '_' && letter != ' ') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!part.empty()) parts.push_back(part);
  }
  return parts;
}

template <class Value>
Value look_up(const input::Object& env, std::string_view key, const std::string& word,
              const std::map<std::string, Value>& table) {
  if (table.contains(word)) return table.at(word);
  input::Names names;
  for (const auto& [name, value] : table) names.push_back(name);
  env.fail(key, fmt::format("unknown value '{}'; {}", input::printable(word), input::suggestion(word, names)));
}

// "ring,tree", "^ll128", or by operation as in "ring;allreduce:tree".
template <class Enum, class Bans>
void read_list(const input::Object& env, std::string_view key, const std::map<std::string, Enum>& names, Bans& bans) {
  const std::map<std::string, CollectiveOp> ops = {{"allreduce", CollectiveOp::all_reduce},
                                                   {"allgather", CollectiveOp::all_gather},
                                                   {"reducescatter", CollectiveOp::reduce_scatter},
                                                   {"broadcast", CollectiveOp::broadcast},
                                                   {"reduce", CollectiveOp::reduce}};
  for (const std::string& clause : split(plain(env.text(key, "")), ';')) {
    const std::size_t colon = clause.find(':');
    const std::string list = clause.substr(colon + 1);
    const bool negated = list.starts_with('^');
    typename Bans::value_type listed;
    for (const std::string& word : split(list.substr(negated ? 1 : 0), ','))
      listed.set(static_cast<int>(look_up(env, key, word, names)));
    if (!negated) listed.flip();
    if (colon == std::string::npos) bans.fill(listed);
    if (colon != std::string::npos) bans[static_cast<int>(look_up(env, key, clause.substr(0, colon), ops))] = listed;
  }
}

// NCCL's two kinds of CollNet are modelled as one.
std::map<std::string, Algorithm> algorithms_by_name() {
  std::map<std::string, Algorithm> algorithms = {{"collnet", Algorithm::collnet},
                                                 {"collnetdirect", Algorithm::collnet}};
  for (const AlgorithmTraits& traits : kAlgorithmTraits) {
    if (is_of_nccl(traits.value)) algorithms[plain(traits.nccl_name)] = traits.value;
  }
  return algorithms;
}

Level read_level(const input::Object& env, std::string_view key) {
  return look_up<Level>(env, key, plain(env.text(key)),
                        {{"loc", std::nullopt},
                         {"nvl", Reach::nvlink},
                         {"nvb", Reach::nvlink},
                         {"pix", Reach::pcie_switch},
                         {"pxb", Reach::pcie_switch},
                         {"pxn", Reach::pcie_switch},
                         {"phb", Reach::host},
                         {"sys", Reach::socket_link},
                         {"0", std::nullopt},
                         {"1", Reach::pcie_switch},
                         {"2", Reach::pcie_switch},
                         {"3", Reach::host},
                         {"4", Reach::socket_link},
                         {"5", Reach::socket_link}});
}

int read_version(const input::Object& file) {
  const std::string text = file.text("nccl_version");
  int major = 0;
  int minor = 0;
  int patch = 0;
  if (std::sscanf(text.c_str() + (text.starts_with('v') ? 1 : 0), "%2d.%2d.%2d", &major, &minor, &patch) < 2 ||
      major < 2 || minor < 0) {
    file.fail("nccl_version", fmt::format("expected a version such as \"2.28.9\", not '{}'", input::printable(text)));
  }
  // JSON would read a bare 2.30 as 2.3.
  if (minor < 4 && major == 2)
    file.fail("nccl_version", fmt::format("2.{} is too old; for 2.{}0 write \"2.{}0.0\"", minor, minor, minor));
  return 10000 * major + 100 * minor + patch;
}

}  // namespace

NcclSettings read_nccl_settings(const input::Object& cluster_file) {
  NcclSettings settings;
  if (cluster_file.has("nccl_version")) settings.version = read_version(cluster_file);
  if (!cluster_file.has("nccl_env")) return settings;
  const input::Object env = cluster_file.object("nccl_env");

  std::set<std::string_view> known;
  const auto has = [&](std::string_view key) { return env.has(*known.insert(key).first); };
  const auto count = [&](std::string_view key, input::Range range, int fallback) {
    return has(key) ? env.count(key, range) : fallback;
  };
  const auto is_on = [&](std::string_view key, bool fallback) { return count(key, {0, 2}, fallback ? 1 : 0) != 0; };

  if (has("NCCL_ALGO")) read_list(env, "NCCL_ALGO", algorithms_by_name(), settings.banned_algorithms);
  settings.protocols_given = has("NCCL_PROTO");
  read_list<Protocol>(env, "NCCL_PROTO",
                      {{"ll", Protocol::ll}, {"ll128", Protocol::ll128}, {"simple", Protocol::simple}},
                      settings.banned_protocols);
  settings.max_channels =
      std::min({64, count("NCCL_MAX_NCHANNELS", {1, 1024}, 64), count("NCCL_MAX_CTAS", {1, 1024}, 64)});
  settings.min_channels =
      std::clamp(std::max(count("NCCL_MIN_NCHANNELS", {0, 1024}, 1), count("NCCL_MIN_CTAS", {0, 1024}, 1)), 1,
                 settings.max_channels);
  if (has("NCCL_BUFFSIZE")) settings.buffer = env.size("NCCL_BUFFSIZE", {1 << 15, 1 << 30});
  if (has("NCCL_P2P_NET_CHUNKSIZE")) settings.net_chunk = env.size("NCCL_P2P_NET_CHUNKSIZE", {1 << 12, 1 << 30});
  if (has("NCCL_P2P_LEVEL")) settings.p2p_level = read_level(env, "NCCL_P2P_LEVEL");
  if (is_on("NCCL_P2P_DISABLE", false)) settings.p2p_level = Level();
  if (has("NCCL_NET_GDR_LEVEL")) settings.gdr_level = read_level(env, "NCCL_NET_GDR_LEVEL");
  settings.shm = !is_on("NCCL_SHM_DISABLE", false);
  settings.pxn = !is_on("NCCL_PXN_DISABLE", false) && settings.version >= 21200;
  settings.cross_nic = is_on("NCCL_CROSS_NIC", true);
  settings.nvls = is_on("NCCL_NVLS_ENABLE", true);
  settings.collnet = is_on("NCCL_COLLNET_ENABLE", false);
  settings.multi_node_nvlink = is_on("NCCL_MNNVL_ENABLE", true);
  settings.rdma = !is_on("NCCL_IB_DISABLE", false);
  settings.queue_pairs = count("NCCL_IB_QPS_PER_CONNECTION", {1, 128}, 1);
  settings.channels_per_net_peer = count("NCCL_NCHANNELS_PER_NET_PEER", {1, 64}, 0);
  // Names mean nothing here, so only a list of whole device names is counted; a prefix or an exclusion is not.
  if (const std::string list = env.text("NCCL_IB_HCA", "");
      !list.starts_with('^') && list.find('_') != std::string::npos && !list.ends_with('_')) {
    known.insert("NCCL_IB_HCA");
    settings.most_nics = static_cast<int>(split(list, ',').size());
  }

  for (const std::string& key : env.keys()) {
    if (known.contains(key) || key.starts_with("NCCL_DEBUG")) continue;
    settings.warnings.push_back(env.where(key) + " is not modelled, and has no effect on the prediction");
  }
  return settings;
}

topology::Network network_in_use(const topology::Cluster& cluster, const NcclSettings& settings) {
  return settings.rdma ? cluster.spec().fabric.network : topology::Network::tcp;
}

}  // namespace hopcast::cost_models
