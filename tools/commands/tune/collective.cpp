#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/sizes.hpp"
#include "hopcast/tools/commands/tune/subjects.hpp"
#include "hopcast/tools/render/answers/tuned_collectives.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using planner::TunedSize;
using traces::CollectiveOp;

constexpr int kOldestForPlugin = 22200;

// What is held may rule out every choice that NCCL would accept from a tuner.
void warn_if_refused(Request& request, const cost_models::Tuner& tuner, CollectiveOp op,
                     const cost_models::BenchmarkOptions& held) {
  if (!held.algorithm && !held.protocol) return;
  // The ring has every protocol.
  const cost_models::Algorithm algorithm = held.algorithm.value_or(cost_models::Algorithm::ring);
  const auto allows = [&](cost_models::Protocol protocol) {
    return held.protocol.value_or(protocol) == protocol && tuner.allows(op, algorithm, protocol);
  };
  using enum cost_models::Protocol;
  if (allows(ll) || allows(ll128) || allows(simple)) return;
  request.warnings.push_back(fmt::format(
      "with this cluster's nccl_version and nccl_env, NCCL would not let a tuner run {} by {}{}", name_of(op),
      name_of(algorithm), held.protocol ? fmt::format(" with {}", name_of(*held.protocol)) : ""));
}

void warn_of_plugin_limits(Request& request, const cost_models::Platform& platform,
                           const cost_models::CommunicatorLayout& comm) {
  if (platform.library().settings().version < kOldestForPlugin)
    request.warnings.emplace_back("NCCL before 2.22 does not load the tuner plugin, so it cannot apply these choices");
  if (comm.is_networked() && platform.machine().network() == topology::Network::efa)
    request.warnings.emplace_back(
        "NCCL loads one tuner, so this plugin would take the place of the one in AWS's network plugin, whose choices "
        "hopcast does not model; compare the two with nccl-tests");
}

}  // namespace

Answer tune_collective(Request& request) {
  const input::Object& flags = request.flags;
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  warn_of_idle_keys(request, planner::cluster_key_effects(cluster, {.picks_algorithms = true}));
  std::vector ops = {CollectiveOp::all_reduce, CollectiveOp::all_gather, CollectiveOp::reduce_scatter};
  if (flags.has("op")) ops = {flags.choice<CollectiveOp>("op", traces::kCollectiveOpNames)};
  if (cost_models::is_pairwise(ops[0]))
    flags.fail("op", "NCCL runs this as sends and receives, which a tuner has no say in");
  const cost_models::BenchmarkOptions held = cost_models::read_benchmark_options(flags);
  if (held.algorithm && !is_of_nccl(*held.algorithm))
    flags.fail("algorithm", "a tuner can choose only among NCCL's own algorithms");
  std::vector<sim::Bytes> sizes = read_sizes(flags, "1K:8G");
  std::ranges::sort(sizes);
  sizes.erase(std::unique(sizes.begin(), sizes.end()), sizes.end());

  const cost_models::CollectiveBenchmark whole(platform, ops[0]);

  std::vector<TunedOperation> tuned;
  std::string plugin_table = "# operation,least bytes,most bytes,algorithm,protocol,channels,nodes,ranks\n";
  bool overrules = false;
  for (const CollectiveOp op : ops) {
    tuned.push_back({op, planner::tune_collective(platform, op, sizes, held)});
    plugin_table += plugin_rows(op, tuned.back().sizes, whole.comm());
    overrules = overrules || std::ranges::any_of(tuned.back().sizes, &TunedSize::overrules);
    warn_if_refused(request, whole.tuner(), op, held);
  }
  if (flags.has("output")) input::replace_file(flags.text("output"), plugin_table);
  Answer answer = tuned_collectives_answer(platform, tuned, flags.has("output"));
  answer.json["table"] = plugin_table;
  if (!overrules) return answer;
  warn_of_plugin_limits(request, platform, whole.comm());
  if (flags.has("output") && platform.library().settings().version >= kOldestForPlugin)
    answer.text += fmt::format(
        "To apply them:\n"
        "  export NCCL_TUNER_PLUGIN=hopcast NCCL_TUNER_CONFIG_FILE={}\n"
        "with libnccl-tuner-hopcast.so on the library path.\n",
        shell_word(flags.text("output")));
  return answer;
}

}  // namespace hopcast::tools
