#include <algorithm>

#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/sizes.hpp"
#include "hopcast/tools/tuning/subjects.hpp"

namespace hopcast::tools {
namespace {

using planner::TunedSize;
using traces::CollectiveOp;

constexpr int kOldestForPlugin = 22200;

std::string choice_name(const cost_models::Choice& choice) {
  return fmt::format("{} {} x{}", name_of(choice.algorithm), name_of(choice.protocol), choice.channels);
}

Json choice_json(const cost_models::BenchmarkPoint& point) {
  return {{"algorithm", name_of(point.choice.algorithm)},
          {"protocol", name_of(point.choice.protocol)},
          {"channels", point.choice.channels},
          {"time_us", point.time.microseconds()}};
}

// Each size speaks for those up to half-way to its neighbours, and no farther than a half of itself.
std::string plugin_rows(CollectiveOp op, const std::vector<TunedSize>& sizes,
                        const cost_models::CommunicatorLayout& comm) {
  std::string op_name(name_of(op));
  std::erase(op_name, '_');
  const auto reach = [&](std::size_t index, std::size_t neighbour, double most) {
    const double size = sizes[index].best.size.count();
    return std::llround(
        std::clamp(neighbour < sizes.size() ? (size + sizes[neighbour].best.size.count()) / 2 : size * most, size * 0.5,
                   size * 1.5));
  };
  std::string rows;
  for (std::size_t first = 0, last = 0; first < sizes.size(); first = ++last) {
    if (!sizes[first].overrules()) continue;
    const cost_models::Choice& choice = sizes[first].best.choice;
    while (last + 1 < sizes.size() && sizes[last + 1].overrules() &&
           choice_name(sizes[last + 1].best.choice) == choice_name(choice) &&
           reach(last, last + 1, 1) == reach(last + 1, last, 1))
      ++last;
    // NCCL counts an NVLink domain as one node, however many hosts it has.
    rows += fmt::format("{},{},{},{},{},{},{},{}\n", op_name, reach(first, first - 1, 0.75) + 1,
                        reach(last, last + 1, 1.5), traits_of(choice.algorithm).nccl_name, name_of(choice.protocol),
                        choice.channels, comm.domains.size(), comm.size);
  }
  return rows;
}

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

  Json points = Json::array();
  std::vector<Row> rows = {{"Operation", "size", "NCCL picks", "time", "better", "time", "gain"}};
  std::string plugin_table = "# operation,least bytes,most bytes,algorithm,protocol,channels,nodes,ranks\n";
  double most_gain = 1;
  for (const CollectiveOp op : ops) {
    const std::vector<TunedSize> tuned = planner::tune_collective(platform, op, sizes, held);
    plugin_table += plugin_rows(op, tuned, whole.comm());
    warn_if_refused(request, whole.tuner(), op, held);
    for (const TunedSize& size : tuned) {
      const double gain = size.usual.time / size.best.time;
      points.push_back({{"op", name_of(op)},
                        {"bytes", std::llround(size.best.size.count())},
                        {"nccl", choice_json(size.usual)},
                        {"best", choice_json(size.best)},
                        {"gain", gain},
                        {"overruled", size.overrules()}});
      if (!size.overrules()) continue;
      most_gain = std::max(most_gain, gain);
      rows.push_back({std::string(name_of(op)), to_string(size.best.size), choice_name(size.usual.choice),
                      to_string(size.usual.time), choice_name(size.best.choice), to_string(size.best.time),
                      fmt::format("{:.2f}x", gain)});
    }
  }
  if (flags.has("output")) input::replace_file(flags.text("output"), plugin_table);
  const std::string summary =
      rows.size() == 1
          ? fmt::format("NCCL's own choice is within 5% of the best at all {}.", counted(points.size(), "point"))
          : fmt::format("Another choice beats NCCL's by over 5% at {} of {}, and by up to {:.2f} times.",
                        rows.size() - 1, counted(points.size(), "point"), most_gain);
  Answer answer = {{{"summary", summary}, {"gpus", cluster.gpu_count()}, {"points", points}, {"table", plugin_table}},
                   cluster_line(cluster) + "\n" + paragraph(summary)};
  if (rows.size() == 1) return answer;
  warn_of_plugin_limits(request, platform, whole.comm());
  answer.text += "\n" + table("<><><>>", rows) + "\n" +
                 paragraph(
                     "xN: channels. These gains are predicted, and single sizes can be 20% off, so confirm them with "
                     "nccl-tests." +
                     std::string(flags.has("output") ? "" : " --output FILE writes them for the NCCL tuner plugin."));
  if (flags.has("output") && platform.library().settings().version >= kOldestForPlugin)
    answer.text += fmt::format(
        "To apply them:\n  export NCCL_TUNER_PLUGIN=hopcast NCCL_TUNER_CONFIG_FILE={}\nwith libnccl-tuner-hopcast.so "
        "on the library "
        "path.\n",
        shell_word(flags.text("output")));
  return answer;
}

}  // namespace hopcast::tools
