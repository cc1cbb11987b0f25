#include "hopcast/tools/report/terminal_plot.hpp"

#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

TEST_CASE("A plot in the terminal has each point at its height, over its label") {
  Curve curve = {"Title", {{"a", 0}, {"b", 20}, {"c", 10}, {"d", 10}}, [](double) { return "top"; }, 2};
  std::istringstream text(terminal_plot(curve));
  std::vector<std::string> lines;
  for (std::string line; std::getline(text, line);) lines.push_back(line);
  REQUIRE(lines.size() == 11);
  const std::string& labels = lines[10];
  CHECK(lines[2].starts_with("top |"));
  CHECK(lines[8].at(labels.find('a')) == '_');
  CHECK(lines[2].at(labels.find('b')) == '\'');
  CHECK(lines[5].at(labels.find('c')) == '*');
  CHECK(lines[5].at(labels.find('d')) == '-');

  curve.points.resize(5000, {"1023 KiB", 1});
  text = std::istringstream(terminal_plot(curve));
  for (std::string line; std::getline(text, line);) CHECK(line.size() <= 100);
  curve.points.resize(3);
  CHECK(terminal_plot(curve).empty());
}

}  // namespace
}  // namespace hopcast::tools
