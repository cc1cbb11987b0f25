#include "hopcast/cost_models/collectives/settings.hpp"

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <map>
#include <set>
#include <utility>

#include <boost/algorithm/string.hpp>
#include <fmt/core.h>

#include "hopcast/cost_models/collectives/choice_list.hpp"

namespace hopcast::cost_models {
namespace {

using topology::Reach;

constexpr int kEveryNic = 1 << 20;

input::Object variables_of(const input::Object& cluster_file) {
  return cluster_file.has("nccl_env") ? cluster_file.object("nccl_env") : input::Object();
}

// Keeps track of which variables are looked at, so that the rest can be warned of.
class Environment {
 public:
  explicit Environment(input::Object variables) : variables_(std::move(variables)) {}

  const input::Object& variables() const { return variables_; }
  bool has(std::string_view key) { return variables_.has(*known_.emplace(key).first); }
  void ignore(std::string_view key, std::string why) { reasons_[std::string(key)] = std::move(why); }
  int count(std::string_view key, input::Range range, int fallback) {
    return has(key) ? variables_.count(key, range) : fallback;
  }
  bool is_on(std::string_view key, bool fallback) { return count(key, {0, 2}, fallback ? 1 : 0) != 0; }

  void warn_of_ignored(NcclSettings& settings) const {
    for (const std::string& key : variables_.keys()) {
      if (key.starts_with("NCCL_DEBUG") || (known_.contains(key) && !reasons_.contains(key))) continue;
      const std::string why = reasons_.contains(key) ? reasons_.at(key) : "is not modelled";
      settings.ignored_keys.push_back(key);
      settings.warnings.push_back(
          fmt::format("{} {}, and has no effect on the prediction", variables_.where(key), why));
    }
  }

 private:
  input::Object variables_;
  std::set<std::string> known_;
  std::map<std::string, std::string> reasons_;
};

template <class Enum, class Bans>
void set_bans(const std::vector<Clause<Enum>>& clauses, Bans& bans) {
  for (const Clause<Enum>& clause : clauses) {
    typename Bans::value_type banned;
    for (const Enum value : clause.values) banned.set(static_cast<int>(value));
    if (!clause.negated) banned.flip();
    if (clause.op) {
      bans[static_cast<int>(*clause.op)] = banned;
    } else {
      bans.fill(banned);
    }
  }
}

template <class Enum>
void check_spelling(const ChoiceList<Enum>& list, const input::Object& variables, std::string_view key,
                    NcclSettings& settings) {
  if (settings.version < kStrictNcclVersion &&
      std::ranges::any_of(list.clauses, [](const auto& clause) { return clause.op.has_value(); }))
    settings.warnings.push_back(
        variables.where(key) +
        " has a list for one operation, which NCCL reads only from 2.24; the prediction takes it as written");
  if (boost::iequals(list.spelling, variables.text(key))) return;
  settings.respelled[std::string(key)] = list.spelling;
  settings.warnings.push_back(fmt::format("{} is taken to mean '{}'; NCCL would not understand it as it is written",
                                          variables.where(key), list.spelling));
}

void read_choices(Environment& env, NcclSettings& settings) {
  if (env.has("NCCL_ALGO")) {
    const ChoiceList<Algorithm> list = read_algorithm_list(env.variables(), "NCCL_ALGO");
    set_bans(list.clauses, settings.banned_algorithms);
    check_spelling(list, env.variables(), "NCCL_ALGO", settings);
  }
  if (!env.has("NCCL_PROTO")) return;
  const ChoiceList<Protocol> list = read_protocol_list(env.variables(), "NCCL_PROTO");
  set_bans(list.clauses, settings.banned_protocols);
  check_spelling(list, env.variables(), "NCCL_PROTO", settings);
  settings.protocols_given = true;
  for (const Clause<Protocol>& clause : list.clauses) {
    if (clause.op) {
      settings.protocols_given_for.set(static_cast<int>(*clause.op));
    } else {
      settings.protocols_given_for.set();
    }
  }
}

// Empty if it is not given, or if NCCL would pass over it.
std::optional<Level> read_level(Environment& env, std::string_view key) {
  if (!env.has(key)) return std::nullopt;
  const std::map<std::string, Level> levels = {
      {"LOC", std::nullopt},       {"NVL", Reach::nvlink},      {"NVB", Reach::nvlink},
      {"C2C", Reach::nvlink},      {"PIX", Reach::pcie_switch}, {"PXB", Reach::pcie_switch},
      {"P2C", Reach::pcie_switch}, {"PXN", Reach::pcie_switch}, {"PHB", Reach::host},
      {"SYS", Reach::socket_link}, {"0", std::nullopt},         {"1", Reach::pcie_switch},
      {"2", Reach::pcie_switch},   {"3", Reach::host},          {"4", Reach::socket_link},
      {"5", Reach::socket_link}};
  const std::string text = env.variables().text(key);
  if (levels.contains(text)) return std::make_optional(levels.at(text));
  const std::string capitals = boost::to_upper_copy(boost::trim_copy(text));
  if (!levels.contains(capitals)) {
    input::Names names;
    for (const auto& [name, level] : levels) names.push_back(name);
    env.variables().fail(
        key, fmt::format("unknown value '{}'; {}", input::printable(text), input::suggestion(capitals, names)));
  }
  env.ignore(key, fmt::format("is passed over by NCCL unless it is written '{}'", capitals));
  return std::nullopt;
}

// How many devices a list of NCCL_IB_HCA or NCCL_SOCKET_IFNAME names. Its words are prefixes unless it begins with "=",
// so the count is known only if each ends in a device's number, as "mlx5_2" or "eth0" does and "mlx5" does not.
std::optional<int> count_devices(const std::string& list) {
  if (list.empty() || list.starts_with('^')) return std::nullopt;
  std::vector<std::string> words;
  boost::split(words, list, boost::is_any_of(","));
  std::erase(words, "");
  const auto is_whole = [](const std::string& word) {
    const std::string device = word.substr(0, word.find(':'));
    const bool is_driver = device.starts_with("mlx") && device.find('_') == std::string::npos;
    return !is_driver && !device.empty() && std::isdigit(static_cast<unsigned char>(device.back())) != 0;
  };
  if (words.empty() || (!list.starts_with('=') && !std::ranges::all_of(words, is_whole))) return std::nullopt;
  return static_cast<int>(words.size());
}

void read_channels(Environment& env, NcclSettings& settings) {
  settings.max_channels =
      std::min({64, env.count("NCCL_MAX_NCHANNELS", {1, 1024}, 64), env.count("NCCL_MAX_CTAS", {1, 1024}, 64)});
  const int least = std::max(env.count("NCCL_MIN_NCHANNELS", {0, 1024}, 1), env.count("NCCL_MIN_CTAS", {0, 1024}, 1));
  settings.min_channels = std::clamp(least, 1, settings.max_channels);
  settings.channels_per_net_peer = env.count("NCCL_NCHANNELS_PER_NET_PEER", {1, 64}, 0);
  if (env.has("NCCL_BUFFSIZE")) settings.buffer = env.variables().size("NCCL_BUFFSIZE", {1 << 15, 1 << 30});
  if (env.has("NCCL_P2P_NET_CHUNKSIZE"))
    settings.net_chunk = env.variables().size("NCCL_P2P_NET_CHUNKSIZE", {1 << 12, 1 << 30});
}

void read_local_transports(Environment& env, NcclSettings& settings) {
  settings.p2p_level = read_level(env, "NCCL_P2P_LEVEL");
  if (env.is_on("NCCL_P2P_DISABLE", false)) settings.p2p_level = Level();
  settings.shm = !env.is_on("NCCL_SHM_DISABLE", false);
  settings.nvls = env.is_on("NCCL_NVLS_ENABLE", true) && settings.nvls;
  settings.multi_node_nvlink = env.is_on("NCCL_MNNVL_ENABLE", true);
  settings.network_within_node = !env.is_on("NCCL_NET_DISABLE_INTRA", false);
}

void read_network(Environment& env, NcclSettings& settings) {
  settings.gdr_level = read_level(env, "NCCL_NET_GDR_LEVEL");
  if (env.has("NCCL_NET_GDR_READ")) settings.gdr_reads = env.is_on("NCCL_NET_GDR_READ", true);
  settings.gdr_over_c2c = env.is_on("NCCL_NET_GDR_C2C", settings.version >= 22700);
  settings.pxn = !env.is_on("NCCL_PXN_DISABLE", !settings.pxn) && settings.version >= 21200;
  settings.cross_nic = env.is_on("NCCL_CROSS_NIC", true);
  settings.collnet = env.is_on("NCCL_COLLNET_ENABLE", false);
  settings.rdma = !env.is_on("NCCL_IB_DISABLE", false);
  settings.queue_pairs = env.count("NCCL_IB_QPS_PER_CONNECTION", {1, 128}, 1);
  if (env.has("NCCL_IB_HCA")) {
    const std::optional<int> named = count_devices(env.variables().text("NCCL_IB_HCA"));
    settings.most_nics = named.value_or(kEveryNic);
    if (!named) env.ignore("NCCL_IB_HCA", "is a prefix or an exclusion, which is taken to leave every NIC");
  }
}

void read_sockets(Environment& env, NcclSettings& settings) {
  constexpr int kMostSockets = 64;
  // Any other value names the transport that the fabric has anyway.
  settings.forces_sockets = env.has("NCCL_NET") && boost::iequals(env.variables().text("NCCL_NET"), "Socket");
  if (env.has("NCCL_SOCKET_IFNAME")) {
    const std::string list = env.variables().text("NCCL_SOCKET_IFNAME");
    if (!list.empty() && !list.starts_with('^')) settings.socket_interfaces = count_devices(list).value_or(kEveryNic);
  }
  settings.socket_threads = std::min(16, env.count("NCCL_SOCKET_NTHREADS", {0, 1024}, 0));
  settings.sockets_per_thread =
      std::min(env.count("NCCL_NSOCKS_PERTHREAD", {1, 1024}, 1), kMostSockets / std::max(1, settings.socket_threads));
}

// A GeForce card has P2P only with a patched driver, and NCCL uses it across the CPU only if it is told to.
bool needs_p2p_level(const topology::Cluster& cluster) {
  const input::Object env = variables_of(cluster.spec().file);
  const topology::NodeType& type = cluster.type({});
  return type.gpu(0).is_geforce && type.gpu_count() > 1 && type.has_pcie_p2p() && !env.has("NCCL_P2P_LEVEL") &&
         !env.has("NCCL_P2P_DISABLE");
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

NcclSettings read_nccl_settings(const input::Object& cluster_file, NcclSettings settings) {
  if (cluster_file.has("nccl_version")) settings.version = read_version(cluster_file);
  if (settings.version < 22000) settings.shrinks_tree_chunks = true;
  Environment env(variables_of(cluster_file));
  for (const auto read : {read_choices, read_channels, read_local_transports, read_network, read_sockets})
    read(env, settings);
  env.warn_of_ignored(settings);
  return settings;
}

input::Object with_assumed_settings(const topology::Cluster& cluster) {
  input::Object file = cluster.spec().file;
  if (needs_p2p_level(cluster)) file = file.with("nccl_env.NCCL_P2P_LEVEL", "SYS", "the default");
  const int queue_pairs = cluster.spec().fabric.queue_pairs;
  if (queue_pairs > 1 && !variables_of(file).has("NCCL_IB_QPS_PER_CONNECTION"))
    file = file.with("nccl_env.NCCL_IB_QPS_PER_CONNECTION", std::to_string(queue_pairs), "queue_pairs");
  return file;
}

NcclSettings settings_on(const topology::Cluster& cluster) {
  constexpr int kRcclOfRocm7 = 22606;
  NcclSettings defaults;
  if (is_amd(cluster.gpu(0).generation)) {
    defaults.version = kRcclOfRocm7;
    defaults.pxn = defaults.nvls = false;
    defaults.shrinks_tree_chunks = true;
  }
  // AWS's plugin sets these unless the user does (aws-ofi-nccl, src/platform-aws.cpp).
  if (cluster.spec().fabric.network == topology::Network::efa && cluster.node_count() > 1) {
    defaults.buffer = sim::mebibytes(8);
    defaults.net_chunk = sim::kibibytes(512);
  }
  NcclSettings settings = read_nccl_settings(with_assumed_settings(cluster), defaults);
  if (needs_p2p_level(cluster))
    settings.warnings.emplace_back(
        "P2P between GeForce cards needs a patched driver, and NCCL_P2P_LEVEL=SYS for NCCL to use it; "
        "both are assumed");
  if (network_in_use(cluster, settings) != topology::Network::tcp) return settings;
  // The ports of an RDMA fabric seldom have IP addresses, so sockets find only the interface that the job started over.
  const int usual = cluster.spec().fabric.network == topology::Network::tcp ? kEveryNic : 1;
  settings.most_nics = settings.socket_interfaces > 0 ? settings.socket_interfaces : usual;
  return settings;
}

topology::Network network_in_use(const topology::Cluster& cluster, const NcclSettings& settings) {
  const topology::Network own = cluster.spec().fabric.network;
  // NCCL_IB_DISABLE stops only NCCL's own transport, and not a plugin's.
  const bool is_verbs = own == topology::Network::infiniband || own == topology::Network::roce;
  return settings.forces_sockets || (is_verbs && !settings.rdma) ? topology::Network::tcp : own;
}

}  // namespace hopcast::cost_models
