#include "hopcast/tools/commands/support/grid.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/serving/description/load.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

constexpr double kMostVariants = 100'000;

// At the commas that are outside any brackets.
std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values(1);
  int depth = 0;
  for (const char letter : text) {
    depth += letter == '[' || letter == '{' ? 1 : letter == ']' || letter == '}' ? -1 : 0;
    if (letter == ',' && depth == 0) {
      values.emplace_back();
    } else if (letter != ' ' || !values.back().empty()) {
      values.back() += letter;
    }
  }
  return values;
}

constexpr std::array<const char*, 6> kWholeInputs = {"cluster", "model", "job", "deployment", "load", "profile"};

// A key without its part is the job's, the deployment's or the load's, or else the model's if that has it, or else the
// cluster's.
std::string with_part(const std::string& key, const std::string& value, const Request& request) {
  // Both the job and the cluster have this key, and its values tell the two apart.
  if (key == "routing" && std::ranges::count(topology::kRoutingNames, value) > 0) return "cluster.routing";
  const std::string first = key.substr(0, key.find('.'));
  if (first != key && std::ranges::count(kWholeInputs, first) > 0) return key;
  const auto is_in = [&](const input::KeyTable& table) { return std::ranges::count(table.names(), first) > 0; };
  if (request.flags.has("load")) {
    if (is_in(serving::deployment_key_table()) || is_in(serving::pool_key_table())) return "deployment." + key;
    if (is_in(serving::load_key_table())) return "load." + key;
  } else if (std::ranges::count(traces::job_keys(), key, &traces::Key::name) > 0) {
    return "job." + key;
  }
  std::vector<std::string> warnings;
  const bool is_models =
      request.flags.has("model") && traces::open_model(request.flags.text("model"), warnings).has(key);
  return (is_models ? "model." : "cluster.") + key;
}

GridAxis read_varied(const std::string& text, const Request& request) {
  const std::size_t equals = text.find('=');
  GridAxis axis = {.name = text.substr(0, equals), .values = split_values(text.substr(equals + 1))};
  if (equals == std::string::npos || equals == 0 || std::ranges::count(axis.values, "") > 0)
    throw input::Error("--vary " + input::printable(text), "expected KEY=A,B,C, as in nic_gbps=400,200");
  std::string key = axis.name;
  std::ranges::replace(key, '-', '_');
  if (std::ranges::count(kWholeInputs, key) > 0) {
    axis.flag = key;
  } else {
    axis.key = with_part(key, axis.values[0], request);
  }
  return axis;
}

}  // namespace

std::size_t Grid::size() const {
  std::size_t count = 1;
  for (const GridAxis& axis : axes) count *= axis.values.size();
  return count;
}

Json Grid::values(std::size_t variant) const {
  Json json = Json::object();
  std::size_t stride = size();
  for (const GridAxis& axis : axes)
    json[axis.name] = axis.values[variant / (stride /= axis.values.size()) % axis.values.size()];
  return json;
}

Request Grid::apply(Request request, std::size_t variant) const {
  const Json chosen = values(variant);
  for (const GridAxis& axis : axes) {
    const std::string value = chosen[axis.name];
    if (axis.flag.empty()) {
      request.sets.push_back(axis.key + "=" + value);
    } else {
      request.flags = request.flags.with_text(axis.flag, value, flag_name(axis.flag));
    }
  }
  return request;
}

Grid read_grid(Request& request) {
  Grid grid;
  for (const char* flag : kWholeInputs) {
    if (request.repeated[flag].size() > 1) grid.axes.push_back({flag, flag, "", request.repeated[flag]});
  }
  for (const std::string& text : request.repeated["vary"]) {
    const GridAxis axis = read_varied(text, request);
    if (std::ranges::any_of(grid.axes,
                            [&](const GridAxis& other) { return other.flag == axis.flag && other.key == axis.key; }))
      throw input::Error("--vary " + input::printable(axis.name), "this is varied twice; give all its values at once");
    grid.axes.push_back(axis);
  }
  double count = 1;
  for (const GridAxis& axis : grid.axes) count *= axis.values.size();
  if (count > kMostVariants)
    throw input::Error("--vary", fmt::format("this makes {:.0f} variants; the limit is {:.0f}", count, kMostVariants));
  if (count < 2) throw input::Error("compare", "give --vary KEY=A,B, or more than one --cluster, --model or job file");
  return grid;
}

}  // namespace hopcast::tools
