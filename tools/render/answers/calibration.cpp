#include "hopcast/tools/render/answers/calibration.hpp"

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/validate/calibration/calibrate.hpp"

namespace hopcast::tools {

void add_constants(Answer& answer, const validate::Calibration& calibration) {
  constexpr std::string_view kLegend = "+-: how unsure the new value is. `hopcast list constants` explains each.\n";
  std::vector<Row> rows = {{"Constant", "before", "after", "+-", ""}};
  answer.json["constants"] = Json::array();
  for (const validate::FittedConstant& fitted : calibration.constants) {
    const cost_models::Constant& constant = calibration.profile.constants()[fitted.index];
    const bool at_bound = fitted.after <= constant.range.low * 1.001 || fitted.after >= constant.range.high * 0.999;
    answer.json["constants"].push_back({{"name", constant.name},
                                        {"before", fitted.before},
                                        {"after", fitted.after},
                                        {"uncertainty", fitted.uncertainty},
                                        {"at_bound", at_bound}});
    rows.push_back({constant.name, fmt::format("{:.4g}", fitted.before), fmt::format("{:.4g}", fitted.after),
                    percent(fitted.uncertainty), at_bound ? "at its bound" : ""});
  }
  answer.text += "\n" + (rows.size() > 1 ? table("<>>><", rows) + std::string(kLegend)
                                         : "These measurements determine no constant.\n");
}

void add_points(Json& json, const validate::Observation& series, const std::vector<double>& before,
                const std::vector<double>& after, double microseconds_each) {
  const auto add = [&](const char* key, double time) { json[key].push_back(time * microseconds_each); };
  for (const validate::Point& point : series.points) add("measured_us", point.measured);
  for (const double time : before) add("before_us", time);
  for (const double time : after) add("after_us", time);
}

void add_errors(Answer& answer, const validate::Calibration& calibration,
                const std::vector<validate::Observation>& observations, bool names_sources) {
  std::vector<Row> rows = {{"Mean error", "points", "before", "after", "left out of the fit"}};
  for (std::size_t index = 0; index < observations.size(); ++index) {
    const validate::Observation& series = observations[index];
    const auto& [before, after, left_out] = calibration.errors[index];
    answer.json["series"].push_back({{"name", series.id},
                                     {"source", series.source},
                                     {"points", series.points.size()},
                                     {"error_before", before},
                                     {"error_after", after},
                                     {"error_left_out", left_out ? Json(*left_out) : Json()}});
    if (names_sources && (index == 0 || series.source != observations[index - 1].source))
      rows.push_back({input::printable(series.source.substr(0, 50))});
    rows.push_back({(names_sources ? "  " : "") + series.id, grouped(series.points.size()), percent(before),
                    percent(after), left_out ? percent(*left_out) : "-"});
  }
  answer.text +=
      "\n" + table("<>>>>", rows) +
      paragraph("left out of the fit: the error on points that a fit had not seen, which is the one to go by.");
}

}  // namespace hopcast::tools
