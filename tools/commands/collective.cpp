#include <map>
#include <sstream>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/leaving_out.hpp"
#include "hopcast/tools/commands/sizes.hpp"
#include "hopcast/tools/report/terminal_plot.hpp"

namespace hopcast::tools {
namespace {

using cost_models::BenchmarkOptions;
using cost_models::BenchmarkPoint;
using sim::Bytes;

enum class Mode { one, best, all };

// Takes out of `flags` an --algorithm that is not the name of one.
Mode take_mode(input::Object& flags) {
  if (!flags.has("algorithm")) return Mode::one;
  input::Names names = {"auto", "best", "all"};
  names.insert(names.end(), cost_models::kAlgorithmNames.begin(), cost_models::kAlgorithmNames.end());
  const std::string_view name = names[flags.index_in("algorithm", names)];
  const std::map<std::string_view, Mode> modes = {{"auto", Mode::one}, {"best", Mode::best}, {"all", Mode::all}};
  if (!modes.contains(name)) return Mode::one;
  flags = flags.with("algorithm", "null", "--algorithm");
  return modes.at(name);
}

Json point_json(const BenchmarkPoint& point, double bus_factor) {
  const double rate = (point.size / point.time).gigabytes_per_second();
  return {{"bytes", static_cast<std::int64_t>(point.size.count())},
          {"time_us", point.time.microseconds()},
          {"algbw_gb_s", rate},
          {"busbw_gb_s", rate * bus_factor},
          {"algorithm", name_of(point.choice.algorithm)},
          {"protocol", name_of(point.choice.protocol)},
          {"channels", point.choice.channels},
          {"limit", point.limit},
          {"limiting_link", point.limiting_link}};
}

std::string cell(const Json& point, const char* key, int decimals) {
  return fmt::format("{:.{}f}", point[key].get<double>(), decimals);
}

std::string sweep_table(const Json& points) {
  std::vector<Row> rows = {{"size", "time", "algbw", "busbw", "algorithm", "protocol", "channels", "limit"},
                           {"(B)", "(us)", "(GB/s)", "(GB/s)"}};
  for (const Json& point : points) {
    const std::string link = point["limiting_link"];
    rows.push_back({point["bytes"].dump(), cell(point, "time_us", 1), cell(point, "algbw_gb_s", 2),
                    cell(point, "busbw_gb_s", 2), point["algorithm"], point["protocol"], point["channels"].dump(),
                    link.empty() ? point["limit"].get<std::string>() : input::printable(link)});
  }
  return table(">>>><<><", rows);
}

std::string comparison_table(const Json& points) {
  std::vector<Row> rows = {{"size", "NCCL picks", ""}};
  for (const Json& other : points[0]["alternatives"]) rows[0].push_back(other["algorithm"].get<std::string>() + " ");
  for (const Json& point : points) {
    Row row = {to_string(Bytes(point["bytes"])), point["algorithm"], cell(point, "time_us", 1)};
    double least = sim::kUnlimited;
    for (const Json& other : point["alternatives"]) least = std::min<double>(least, other["time_us"]);
    for (const Json& other : point["alternatives"])
      row.push_back(cell(other, "time_us", 1) + (other["time_us"] == least ? "*" : " "));
    rows.push_back(std::move(row));
  }
  return table("><" + std::string(rows[0].size() - 2, '>'), rows);
}

std::string bandwidth_plot(const Json& points) {
  std::map<double, double> by_size;
  for (const Json& point : points) by_size[point["bytes"]] = point["busbw_gb_s"];
  Curve curve = {"Bus bandwidth against size", {}, [](double rate) { return fmt::format("{:.1f} GB/s", rate); }};
  for (const auto& [size, rate] : by_size) curve.points.push_back({to_string(Bytes(size)), rate});
  return terminal_plot(curve);
}

Examined examine_sweep(Request& request) {
  const input::Object& flags = request.flags;
  const topology::Cluster cluster = load_cluster(request);
  const cost_models::Profile profile = load_profile(request);
  const cost_models::Platform platform(cluster, profile);
  add_warnings(request, platform);
  const auto op =
      flags.choice<traces::CollectiveOp>("op", traces::kCollectiveOpNames, traces::CollectiveOp::all_reduce);
  const std::vector<Bytes> sizes = read_sizes(flags, "8:8G");
  const Mode mode = take_mode(request.flags);
  const BenchmarkOptions options = cost_models::read_benchmark_options(flags);

  cost_models::CollectiveBenchmark benchmark(platform, op);
  const double factor = cost_models::bus_factor(op, cluster.gpu_count());
  Json points = Json::array();
  for (const Bytes size : sizes) {
    const std::vector<BenchmarkPoint> all =
        mode == Mode::one ? std::vector<BenchmarkPoint>() : benchmark.run_all(size, options);
    points.push_back(point_json(
        mode == Mode::best ? std::ranges::min(all, {}, &BenchmarkPoint::time) : benchmark.run(size, options), factor));
    for (std::size_t i = 0; mode == Mode::all && i < all.size(); ++i)
      points.back()["alternatives"].push_back(point_json(all[i], factor));
    if (request.progress) request.progress(static_cast<double>(points.size()) / sizes.size());
  }

  const planner::ClusterUse use = {.links = benchmark.link_kinds(),
                                   .picks_algorithms = mode != Mode::one || options.algorithm};
  const std::string_view how = mode == Mode::all
                                   ? "in microseconds, each algorithm with its best protocol; * marks the fastest"
                               : mode == Mode::best ? "by the fastest algorithm and protocol"
                               : options.algorithm  ? "by the algorithm given"
                                                    : "as NCCL would choose to run it";
  Answer answer = {{{"op", name_of(op)}, {"gpus", cluster.gpu_count()}, {"points", points}},
                   cluster_line(cluster) + fmt::format("Timing   {}, {}\n\n", name_of(op), how) +
                       (mode == Mode::all ? comparison_table(points) : sweep_table(points)) + bandwidth_plot(points)};
  return {std::move(answer),
          {cluster},
          cluster_key_effects(cluster, use),
          !options.exact && cluster.gpu_count() <= kMostQuickGpus};
}

Answer run_collective(Request& request) { return answer_and_warn(request, examine_sweep); }

}  // namespace

Command collective_command() {
  static const std::string kAlgorithmHelp =
      "auto (NCCL's choice), best, all, or one of\n" +
      listed({cost_models::kAlgorithmNames.begin(), cost_models::kAlgorithmNames.end()}, "and");
  return {
      .name = "collective",
      .summary = "Predict an nccl-tests sweep over every GPU",
      .examples = {"--cluster dgx-h100 --op all_reduce --sizes 1K:1G",
                   "--cluster dgx-h100:16 --op all_reduce --sizes 1M,64M,1G --algorithm all",
                   "--cluster dgx-a100:2 --op all_gather --set cluster.nccl_env.NCCL_PROTO=Simple"},
      .flags = {{"op", "NAME",
                 "all_reduce (the default), all_gather, reduce_scatter, all_to_all,\nbroadcast, reduce or send_recv"},
                {"sizes", "LIST", "A,B,... or MIN:MAX, doubling (8:8G)"},
                {"algorithm", "NAME", kAlgorithmHelp},
                {"protocol", "NAME", "ll, ll128 or simple"},
                {"channels", "N", "Channels, each of which takes an SM"},
                {"launch", "NAME", "process (one for each GPU), thread or single-thread"},
                {"exact", "", "Simulate chunk by chunk; slow"}},
      .run = run_collective};
}

}  // namespace hopcast::tools
