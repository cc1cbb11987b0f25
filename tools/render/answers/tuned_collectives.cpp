#include "hopcast/tools/render/answers/tuned_collectives.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/planner/questions/link_tuning.hpp"
#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

using planner::TunedSize;

std::string choice_name(const cost_models::Choice& choice) {
  return fmt::format("{} {} x{}", name_of(choice.algorithm), name_of(choice.protocol), choice.channels);
}

Json choice_json(const cost_models::BenchmarkPoint& point) {
  return {{"algorithm", name_of(point.choice.algorithm)},
          {"protocol", name_of(point.choice.protocol)},
          {"channels", point.choice.channels},
          {"time_us", point.time.microseconds()}};
}

}  // namespace

Answer tuned_collectives_answer(const cost_models::Platform& platform, const std::vector<TunedOperation>& tuned,
                                bool is_saved) {
  const topology::Cluster& cluster = platform.cluster();
  const std::string library(platform.library().name());
  Json points = Json::array();
  std::vector<Row> rows = {{"Operation", "size", library + " picks", "time", "better", "time", "gain"}};
  double most_gain = 1;
  for (const auto& [op, sizes] : tuned) {
    for (const TunedSize& size : sizes) {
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
  const std::string summary =
      rows.size() == 1
          ? fmt::format("{}'s own choice is within 5% of the best at all {}.", library, counted(points.size(), "point"))
          : fmt::format("Another choice beats {}'s by over 5% at {} of {}, and by up to {:.2f} times.", library,
                        rows.size() - 1, counted(points.size(), "point"), most_gain);
  Answer answer = {{{"summary", summary}, {"gpus", cluster.gpu_count()}, {"points", points}},
                   cluster_line(cluster) + "\n" + paragraph(summary)};
  if (rows.size() == 1) return answer;
  answer.text += "\n" + table("<><><>>", rows) + "\n" +
                 paragraph(
                     "xN: channels. These gains are predicted, and single sizes can be 20% off, so confirm them with "
                     "nccl-tests." +
                     std::string(is_saved ? "" : " --output FILE writes them for the NCCL tuner plugin."));
  return answer;
}

}  // namespace hopcast::tools
