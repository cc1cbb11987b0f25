#include "hopcast/tools/render/answers/sweep.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/core.h>

#include "hopcast/cost_models/collectives/benchmark.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/notes.hpp"
#include "hopcast/tools/render/terminal_plot.hpp"

namespace hopcast::tools {
namespace {

using cost_models::BenchmarkPoint;
using sim::Bytes;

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
  return table(">>>><<><", rows) +
         paragraph(
             "algbw: size over time. busbw: that rate as each GPU's links see it, as in nccl-tests. channels: the "
             "streams that share the message. limit: what sets the time.");
}

std::string comparison_table(const Json& points, std::string_view chooser) {
  std::vector<Row> rows = {{"size", fmt::format("{} picks", chooser), ""}};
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

bool is_mispicked(const SweepPoint& point) {
  constexpr double kLeastLoss = 1.1;
  return point.best_allowed && point.chosen.time > point.best_allowed->time * kLeastLoss;
}

// The library ranks by estimates of its own, so better links can lead it to a slower choice.
std::string choice_note(const std::vector<SweepPoint>& sweep, std::string_view chooser) {
  const auto count = std::ranges::count_if(sweep, is_mispicked);
  if (count == 0) return "";
  const SweepPoint& worst = *std::ranges::max_element(
      sweep, {}, [](const SweepPoint& point) { return point.chosen.time / point.best_allowed.value().time; });
  const BenchmarkPoint& best = worst.best_allowed.value();
  return "\n" + paragraph(fmt::format(
                    "{}'s own choice costs time at {}. At {} it picks {}, which takes {}, where {} would take {}.",
                    chooser, counted(count, "size"), to_string(best.size), choice_text(worst.chosen.choice),
                    to_string(worst.chosen.time), choice_text(best.choice), to_string(best.time)));
}

std::string how_chosen(SweepMode mode, std::string_view chooser) {
  switch (mode) {
    case SweepMode::given:
      return "by the algorithm given";
    case SweepMode::best:
      return "by the fastest algorithm and protocol";
    case SweepMode::all:
      return "in microseconds, each algorithm with its best protocol; * marks the fastest";
    case SweepMode::automatic:
      break;
  }
  return fmt::format("as {} would choose to run it", chooser);
}

}  // namespace

Answer sweep_answer(const topology::Cluster& cluster, traces::CollectiveOp op, SweepMode mode,
                    const std::vector<SweepPoint>& sweep, std::string_view chooser) {
  const double factor = cost_models::bus_factor(op, cluster.gpu_count());
  Json points = Json::array();
  for (const SweepPoint& point : sweep) {
    points.push_back(point_json(point.chosen, factor));
    if (is_mispicked(point)) points.back()["faster_choice"] = point_json(point.best_allowed.value(), factor);
    for (const BenchmarkPoint& other : point.alternatives)
      points.back()["alternatives"].push_back(point_json(other, factor));
  }
  return {{{"op", name_of(op)}, {"gpus", cluster.gpu_count()}, {"points", points}},
          cluster_line(cluster) + fmt::format("Timing   {}, {}\n\n", name_of(op), how_chosen(mode, chooser)) +
              (mode == SweepMode::all ? comparison_table(points, chooser) : sweep_table(points)) +
              bandwidth_plot(points) + choice_note(sweep, chooser)};
}

}  // namespace hopcast::tools
