// An NCCL tuner plugin that follows the table of `hopcast tune collective`, and leaves every other call to NCCL.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "interface.hpp"

namespace hopcast::tuner {
namespace {

struct Rule {
  int operation = 0;
  std::size_t least = 0;
  std::size_t most = 0;
  int algorithm = 0;
  int protocol = 0;
  int channels = 0;        // zero or less for NCCL's own count
  std::int64_t nodes = 0;  // -1 for any
  std::int64_t ranks = 0;
};

using Rules = std::vector<Rule>;

// Each list is in the order of NCCL's numbers.
int read_name(std::istream& cells, std::initializer_list<std::string_view> names) {
  std::string name;
  cells >> name;
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) cells.setstate(std::ios::failbit);
  return static_cast<int>(found - names.begin());
}

std::optional<Rule> read_rule(std::string line) {
  std::ranges::replace(line, ',', ' ');
  std::istringstream cells(line);
  Rule rule = {read_name(cells, {"broadcast", "reduce", "allgather", "reducescatter", "allreduce"})};
  cells >> rule.least >> rule.most;
  rule.algorithm = read_name(cells, {"tree", "ring", "collnet_direct", "collnet_chain", "nvls", "nvls_tree", "pat"});
  rule.protocol = read_name(cells, {"ll", "ll128", "simple"});
  cells >> rule.channels >> rule.nodes >> rule.ranks;
  std::string rest;
  return cells && !(cells >> rest) ? std::optional(rule) : std::nullopt;
}

// A table that cannot be read fails the communicator, as ranks that chose differently would hang.
Result load_table(std::size_t ranks, std::size_t nodes, Logger log, void** context) {
  constexpr int kWarning = 2;
  constexpr int kInformation = 3;
  // NCCL finalizes a communicator that failed too.
  *context = nullptr;
  const char* const given = std::getenv("NCCL_TUNER_CONFIG_FILE");
  const std::string path = given != nullptr ? given : "nccl_tuner.conf";
  const auto fail = [&](const std::string& cause) {
    if (log != nullptr) log(kWarning, ~0UL, "hopcast tuner", 0, "%s: %s", path.c_str(), cause.c_str());
    return kInvalidArgument;
  };
  std::ifstream file(path);
  if (!file) return fail("cannot be read; NCCL_TUNER_CONFIG_FILE names the table");
  auto rules = std::make_unique<Rules>();
  int number = 0;
  for (std::string line; std::getline(file, line);) {
    ++number;
    line.erase(0, line.find_first_not_of("\xEF\xBB\xBF \t\r"));
    if (line.empty() || line[0] == '#') continue;
    const std::optional<Rule> rule = read_rule(line);
    if (!rule)
      return fail("line " + std::to_string(number) +
                  " is not operation,least,most,algorithm,protocol,channels,nodes,ranks");
    const auto matches = [](std::int64_t wanted, std::size_t count) {
      return wanted < 0 || static_cast<std::size_t>(wanted) == count;
    };
    if (matches(rule->nodes, nodes) && matches(rule->ranks, ranks)) rules->push_back(*rule);
  }
  if (log != nullptr)
    log(kInformation, ~0UL, "hopcast tuner", 0, "hopcast tuner: %zu rows of %s are for %zu nodes and %zu ranks",
        rules->size(), path.c_str(), nodes, ranks);
  *context = rules.release();
  return kSuccess;
}

Result init(void** context, std::uint64_t /*communicator*/, std::size_t ranks, std::size_t nodes, Logger log,
            void* /*nvlink_domains*/, void* /*constants*/) {
  return load_table(ranks, nodes, log, context);
}

// NCCL takes the least cost. A negative one marks what it cannot run.
Result choose(void* context, int operation, std::size_t bytes, int /*pipelined*/, float** costs, int algorithms,
              int protocols, int /*registered*/, int* channels) {
  for (const Rule& rule : *static_cast<const Rules*>(context)) {
    if (rule.operation != operation || bytes < rule.least || bytes > rule.most || rule.algorithm >= algorithms ||
        rule.protocol >= protocols)
      continue;
    float& cost = reinterpret_cast<float*>(costs)[rule.algorithm * protocols + rule.protocol];
    if (cost < 0) continue;
    cost = 0;
    if (rule.channels > 0) *channels = rule.channels;
    break;
  }
  return kSuccess;
}

Result choose_v3(void* context, int operation, std::size_t bytes, int pipelined, float** costs, int algorithms,
                 int protocols, int* channels) {
  return choose(context, operation, bytes, pipelined, costs, algorithms, protocols, 0, channels);
}

Result finalize(void* context) {
  delete static_cast<Rules*>(context);
  return kSuccess;
}

constexpr Interface kVersion5 = {"hopcast", init, choose, finalize};

}  // namespace

// Every NCCL finds its own newest version here. It would wrap an older one, and its wrappers have no `finalize` after
// an `init` that failed. NOLINTBEGIN(readability-identifier-naming): NCCL looks for these names
extern "C" const InterfaceV3 ncclTunerPlugin_v3 = {kVersion5.name, load_table, choose_v3, finalize};
extern "C" const InterfaceV4 ncclTunerPlugin_v4 = {kVersion5.name, load_table, choose, finalize};
extern "C" const Interface ncclTunerPlugin_v5 = kVersion5;
extern "C" const InterfaceV6 ncclTunerPlugin_v6 = {kVersion5, nullptr};
// NOLINTEND(readability-identifier-naming)

}  // namespace hopcast::tuner
