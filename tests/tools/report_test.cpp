// What pages are drawn from. tests/report/in_browser.py tests the drawing.
#include <fmt/core.h>

#include "hopcast/input/files.hpp"
#include "hopcast/tools/render/terminal_plot.hpp"
#include "tests/tools/running.hpp"

namespace hopcast::tools {
namespace {

nlohmann::json page_data(const std::string& job) {
  const testing::TempFolder folder;
  json_of(fmt::format("simulate --model llama-3.2-1b --seq-len 2k {} --report {}/page.html", job, folder.path()));
  const std::string page = input::read_file(folder.path() + "/page.html", sim::mebibytes(4));
  const std::size_t start = page.find(R"({"format_version")");
  return nlohmann::json::parse(page.substr(start, page.find("</script>", start) - start));
}

// "f0 f1 b0"
std::string passes_drawn(const nlohmann::json& timeline, int stage) {
  std::string text;
  for (const nlohmann::json& span : timeline["rows"][stage]["lanes"][0]["spans"]) {
    const std::string label = timeline["labels"][span[2].get<int>()];
    text += fmt::format("{}{}{}", text.empty() ? "" : " ", label[0], span.size() > 5 ? span[5][0].dump() : "");
  }
  return text;
}

TEST_CASE("A page's timeline has the passes of 1F1B in their order") {
  const nlohmann::json timeline =
      page_data("--cluster rtx-4090-x4 --global-batch 4 --pp 4 --schedule 1f1b")["extras"]["timeline"];
  REQUIRE(timeline["rows"].size() == 4);
  CHECK(passes_drawn(timeline, 0) == "f0 f1 f2 f3 b0 b1 b2 b3 o");
  CHECK(passes_drawn(timeline, 2) == "f0 f1 b0 f2 b1 f3 b2 b3 o");
  CHECK(passes_drawn(timeline, 3) == "f0 b0 f1 b1 f2 b2 f3 b3 o");
}

TEST_CASE("A page's timeline holds all the compute of any schedule, however much it merges") {
  const std::string job =
      GENERATE(as<std::string>(), "--global-batch 16 --virtual-stages 2", "--global-batch 16 --schedule zb1p",
               "--global-batch 16 --schedule dualpipe", "--global-batch 16 --schedule dualpipev",
               "--global-batch 16 --phase prefill", "--global-batch 1300 --set model.layers=4");
  const nlohmann::json data = page_data("--cluster dgx-a100 --tp 2 --pp 4 " + job);
  const nlohmann::json& rows = data["extras"]["timeline"]["rows"];
  double compute = 0;
  for (const nlohmann::json& row : rows) {
    for (const nlohmann::json& span : row["lanes"][0]["spans"]) compute += span[4].get<double>() / 1e6 / rows.size();
  }
  CHECK(compute == testing::near(data["answer"]["breakdown_s"]["compute"].get<double>(), 1e-4));
}

TEST_CASE("A page's machine has the loads that simulating every link gives") {
  const std::string job = "--cluster dgx-a100:4 --global-batch 16 --tp 2 --pp 2";
  const nlohmann::json whole = page_data(job + " --no-fold")["extras"]["nodes"];
  const nlohmann::json folded = page_data(job)["extras"]["nodes"];
  REQUIRE(whole.size() == 4);
  CHECK(folded.size() == 2);
  for (const nlohmann::json& node : folded) {
    const nlohmann::json& links =
        (*std::ranges::find(whole, node["node"], [](const nlohmann::json& each) { return each["node"]; }))["links"];
    REQUIRE(!links.empty());
    for (std::size_t link = 0; link < links.size(); ++link)
      CHECK(node["links"][link]["utilisation"] == testing::near(links[link]["utilisation"].get<double>(), 1e-6));
  }
}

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
