#include "hopcast/tools/render/terminal_plot.hpp"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

namespace hopcast::tools {
namespace {

constexpr int kPlotRows = 7;
constexpr int kPlotColumns = 72;
// Each row is three levels high.
constexpr std::string_view kStrokes = "_-'";

struct PlotGrid {
  int gaps = 0;  // between the points
  int columns = 0;

  int column_of(std::size_t point) const { return static_cast<int>(std::lround(1.0 * point * (columns - 1) / gaps)); }
};

double value_at(const Curve& curve, const PlotGrid& grid, int column) {
  const double place = 1.0 * column * grid.gaps / (grid.columns - 1);
  const int before = std::min(static_cast<int>(place), grid.gaps - 1);
  return std::lerp(curve.points[before].value, curve.points[before + 1].value, place - before);
}

// The axis and the line under it. Every so many points have a label, as closely as the longest allows.
std::pair<std::string, std::string> x_axis(const Curve& curve, const PlotGrid& grid) {
  std::size_t longest = 0;
  for (const CurvePoint& point : curve.points) longest = std::max(longest, point.label.size());
  auto stride = static_cast<std::size_t>(std::ceil((longest + 2.0) * grid.gaps / (grid.columns - 1)));
  // Five doublings from a round size lead to round sizes again.
  if (stride == 4) stride = 5;
  std::string axis(grid.columns, '-');
  std::string labels;
  for (std::size_t point = 0; point < curve.points.size(); point += stride) {
    axis[grid.column_of(point)] = '+';
    labels.resize(grid.column_of(point), ' ');
    labels += curve.points[point].label;
  }
  return {axis, labels};
}

}  // namespace

std::string terminal_plot(const Curve& curve) {
  if (curve.points.size() < 4) return "";
  const double top = std::ranges::max(curve.points, {}, &CurvePoint::value).value;
  if (top <= 0) return "";
  const int gaps = static_cast<int>(curve.points.size()) - 1;
  const PlotGrid grid = {gaps, (gaps > kPlotColumns ? kPlotColumns : kPlotColumns / gaps * gaps) + 1};

  std::vector<std::string> rows(kPlotRows, std::string(grid.columns, ' '));
  const auto level_of = [&](double value) {
    return static_cast<int>(std::lround(std::max(0.0, value) / top * (3 * kPlotRows - 1)));
  };
  for (int column = 0; column < grid.columns; ++column) {
    const int level = level_of(value_at(curve, grid, column));
    rows[level / 3][column] = kStrokes[level % 3];
  }
  if (curve.marked) {
    for (std::string& row : rows) row[grid.column_of(*curve.marked)] = ' ';
    rows[level_of(curve.points.at(*curve.marked).value) / 3][grid.column_of(*curve.marked)] = '*';
  }

  const std::string highest = curve.show(top);
  std::string text = fmt::format("\n{}\n", curve.title);
  for (int row = kPlotRows; row-- > 0;) {
    const std::string_view scale = row == kPlotRows - 1 ? std::string_view(highest) : row == 0 ? "0" : "";
    text += fmt::format("{:>{}} |{}\n", scale, highest.size(), rows[row].erase(rows[row].find_last_not_of(' ') + 1));
  }
  const auto [axis, labels] = x_axis(curve, grid);
  return text + fmt::format("{0:{1}}  {2}\n{0:{1}}  {3}\n", "", highest.size(), axis, labels);
}

}  // namespace hopcast::tools
