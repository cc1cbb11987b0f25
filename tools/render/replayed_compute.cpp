#include "hopcast/tools/render/replayed_compute.hpp"

#include <algorithm>
#include <span>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

std::string gibibytes_text(sim::Bytes size) { return fmt::format("{:.1f} GiB", size.gibibytes()); }

}  // namespace

Json captured_json(const planner::CapturedFigures& figures) {
  return {{"peak_memory_gib", figures.peak.gibibytes()},
          {"fits", figures.fit.fits()},
          {"headroom_gib", figures.fit.headroom().gibibytes()},
          {"priced_by_bytes_share", figures.by_bytes_share}};
}

Json operators_json(const planner::CapturedFigures& figures) {
  Json operators = Json::array();
  for (const planner::OperatorTime& each : figures.operators)
    operators.push_back(
        {{"name", each.name}, {"share", each.share}, {"priced_by", each.is_by_bytes ? "bytes" : "shape"}});
  return operators;
}

std::string memory_sentence(const planner::CapturedFigures& figures) {
  const planner::CapturedFit& fit = figures.fit;
  std::string text = fmt::format("Memory peaks at {}", gibibytes_text(figures.peak));
  constexpr double kWorthTelling = 1.02;
  if (fit.memory.most > fit.memory.peak * kWorthTelling)
    text += fmt::format(" in a step, and at {} while the script starts", gibibytes_text(fit.memory.most));
  text += fmt::format(". With {} for the runtime and fragmentation, ", gibibytes_text(fit.reserve));
  if (fit.fits()) return text + fmt::format("it fits, with {} to spare.", gibibytes_text(fit.headroom()));
  return text + fmt::format("it does not fit: rank {} needs {} more than its GPU has.", fit.rank,
                            gibibytes_text(sim::Bytes() - fit.headroom()));
}

std::string pricing_sentence(const planner::CapturedFigures& figures) {
  return fmt::format("{} of the compute is in operators that were priced only by their bytes.",
                     percent(figures.by_bytes_share));
}

std::string operator_table(const planner::CapturedFigures& figures) {
  constexpr std::size_t kMostOperatorRows = 8;
  std::vector<Row> rows = {{"Operator", "of compute", "priced by its"}};
  for (const planner::OperatorTime& each :
       std::span(figures.operators).first(std::min(kMostOperatorRows, figures.operators.size())))
    rows.push_back({each.name, percent(each.share), each.is_by_bytes ? "bytes" : "shape"});
  return "\n" + table("<><", rows);
}

std::string rescaling_sentence(const planner::Rescaled& rescaled, const traces::Recording& recording) {
  const std::string kept = "Compute and the host keep their recorded times";
  const std::string& product = recording.ranks[0].gpu;
  if (rescaled.basis == planner::ComputeBasis::same_gpu) return kept + ".";
  if (rescaled.basis == planner::ComputeBasis::unknown_gpu) {
    return product.empty() ? kept + ", since the recording does not name its GPU."
                           : fmt::format("{}, since the {} is not in the catalogue.", kept, product);
  }
  if (rescaled.share == 0) {
    return fmt::format("{}, which are those of the {}, since no shapes were recorded; record with record_shapes=True.",
                       kept, rescaled.recorded_gpu);
  }
  return fmt::format(
      "{} of the compute has recorded shapes, and is rescaled from the {}. "
      "The rest, and the host, keep their recorded times.",
      percent(rescaled.share), rescaled.recorded_gpu);
}

}  // namespace hopcast::tools
