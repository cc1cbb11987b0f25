// A curve in a few lines of ASCII.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace hopcast::tools {

struct CurvePoint {
  std::string label;  // on the x axis
  double value = 0;
};

// The points are evenly spaced, as those of a doubling sweep are on a logarithmic axis.
struct Curve {
  std::string title;
  std::vector<CurvePoint> points;
  std::function<std::string(double)> show;  // a value, with its unit
  std::optional<std::size_t> marked;        // is drawn as '*'
};

// From zero up, after an empty line and within 100 columns. Empty for fewer than four points.
std::string terminal_plot(const Curve& curve);

}  // namespace hopcast::tools
