#include "hopcast/tools/render/answers/comparison.hpp"

#include <cmath>
#include <iomanip>
#include <set>
#include <sstream>
#include <utility>

#include <fmt/format.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/legends.hpp"
#include "hopcast/tools/render/notes.hpp"
#include "hopcast/tools/render/prediction.hpp"
#include "hopcast/topology/spans_network.hpp"

namespace hopcast::tools {
namespace {

bool has_run(const Json& row) { return row.contains("step_time_s"); }

std::string step_text(double seconds) { return to_string(sim::seconds(seconds)); }

planner::StepTimes times_in(const Json& row) {
  const auto breakdown = [&](const char* key) {
    planner::Breakdown parts;
    const Json stored = row.value(key, Json::object());
    for (const auto& [name, seconds] : stored.items()) {
      if (const std::optional<planner::StepPart> part = part_with_key(name)) parts[*part] = sim::seconds(seconds);
    }
    return parts;
  };
  return {sim::seconds(row["step_time_s"]), breakdown("breakdown_s"), breakdown("critical_path_s")};
}

std::string changes_text(const std::vector<planner::PartChange>& changes) {
  std::vector<std::string> causes;
  for (const auto& [part, change] : changes) {
    causes.push_back(fmt::format("{} {}{}", part_name(part), change > sim::Duration() ? '+' : '-',
                                 step_text(std::abs(change.seconds()))));
  }
  return causes.empty() ? "no part of the step changes" : listed(causes, "and");
}

// Of the parts that got slower, those for which the collective library picks another way than it did for the baseline.
std::string other_choices(const Json& row, const Json& base, const std::vector<planner::PartChange>& causes) {
  const Json before = base.value("choices", Json::object());
  const Json after = row.value("choices", Json::object());
  std::vector<std::string> parts;
  for (const auto& [part, change] : causes) {
    const std::string axis(name_of(part));
    if (change > sim::Duration() && before.contains(axis) && after.contains(axis) && before[axis] != after[axis])
      parts.push_back(fmt::format("{} for {}, in place of {}", after[axis].get<std::string>(), part_name(part),
                                  before[axis].get<std::string>()));
  }
  return parts.empty() ? "" : fmt::format("; the collective library picks {}", fmt::join(parts, ", and "));
}

void add_difference(Json& row, const Json& base) {
  const bool same_strategy = row.value("strategy", "") == base.value("strategy", "");
  const planner::Difference found = difference(times_in(base), times_in(row), same_strategy);
  Json by_part = Json::object();
  for (const auto& [key, seconds] : row.at("breakdown_s").items())
    by_part[key] = seconds.get<double>() - base.at("breakdown_s").value(key, 0.0);
  std::string cause = changes_text(found.causes);
  if (found.on_critical_path) cause += "; on the critical path, " + changes_text(*found.on_critical_path);
  constexpr double kNoChange = 0.002;
  if (std::abs(found.change) < kNoChange && row.contains("limited_by"))
    cause += "; it is still limited by " + row["limited_by"].get<std::string>();
  if (found.change >= kNoChange && same_strategy) cause += other_choices(row, base, found.causes);
  row.update({{"change", found.change}, {"difference_s", by_part}, {"cause", cause}});
}

std::string variant_table(const Json& variants) {
  std::vector<Row> rows = {{"#"}};
  for (const auto& [name, value] : variants[0].at("values").items()) rows[0].push_back(input::printable(name));
  const std::string alignment = ">" + std::string(rows[0].size() - 1, '<') + ">>>>>><";
  rows[0].insert(rows[0].end(), {"step", "change", "exposed", "tokens/s", "MFU", "GiB"});
  for (const Json& variant : variants) {
    Row& row = rows.emplace_back(Row{std::to_string(variant.at("index").get<int>() + 1)});
    for (const Json& value : variant["values"]) row.push_back(input::printable(value.get<std::string>()));
    if (!has_run(variant)) {
      row.emplace_back("-");
      continue;
    }
    // A recorded job has no tokens to show, and only a captured one has memory.
    const auto cell = [&](const char* key, const auto& format) {
      return variant.contains(key) ? format(variant[key].get<double>()) : "-";
    };
    row.insert(row.end(), {cell("step_time_s", step_text),
                           cell("change", [](double share) { return fmt::format("{:+.1f}%", 100 * share); }),
                           percent(variant.at("exposed_comm_s").get<double>() / variant["step_time_s"].get<double>()),
                           cell("tokens_per_s", grouped), cell("mfu", percent),
                           cell("peak_memory_gib", [](double gib) { return fmt::format("{:.1f}", gib); }),
                           variant.value("fits", true) ? "" : "does not fit"});
  }
  return table(alignment, rows);
}

// A line for each variant whose strategy, difference or failure needs words.
std::string variant_notes(const Json& variants) {
  std::string text;
  const std::string first = variants[0].value("strategy", "");
  for (const Json& variant : variants) {
    std::vector<std::string> parts;
    if (variant.contains("strategy") && (&variant == &variants[0] || variant["strategy"] != first))
      parts.push_back((variant.value("planned", false) ? "planned as " : "") + variant["strategy"].get<std::string>());
    if (variant.contains("cause")) parts.push_back(variant["cause"]);
    if (variant.contains("error")) parts.push_back("cannot run: " + variant["error"].get<std::string>());
    std::vector<std::string> sentences;
    if (!parts.empty()) sentences.push_back(fmt::format("{}.", fmt::join(parts, "; ")));
    // A trace's basis is a sentence. A job's is one word, which its range already accounts for.
    const std::string basis = variant.contains("strategy") ? "" : variant.value("compute_basis", "");
    if (!basis.empty() && (&variant == &variants[0] || basis != variants[0].value("compute_basis", "")))
      sentences.push_back(basis);
    if (!sentences.empty())
      text += paragraph(fmt::format("{}: {}", variant["index"].get<int>() + 1, fmt::join(sentences, " ")), "   ");
  }
  return text;
}

// What a comparison of networks leaves out. Empty if the variants have one network.
std::string network_caveat(const Json& variants) {
  std::set<std::string> networks;
  bool spreads_roce = false;
  for (const Json& row : variants) {
    if (!row.contains("network")) continue;
    networks.insert(row["network"].dump());
    spreads_roce = spreads_roce || (row["network"].at("kind") == name_of(topology::Network::roce) &&
                                    row["network"].at("is_hashed") == false);
  }
  if (networks.size() < 2) return "";
  return std::string(
             "Congestion control, pauses and losses are not modelled, so the networks differ here only in their rates, "
             "latency and routing.") +
         (spreads_roce ? " RoCE is taken to spread its flows evenly. Most RoCE fabrics hash them, which --set "
                         "cluster.routing=ecmp models."
                       : "");
}

// Steps of different batches are compared by their tokens, and those of a recording by its ranks, each with a batch.
std::string comparison_summary(const Json& variants) {
  const auto speed = [](const Json& row) {
    return row.value("tokens_per_s", row.value("gpus", 1.0) / row["step_time_s"].get<double>());
  };
  const Json* best = nullptr;
  const Json* worst = nullptr;
  int count = 0;
  for (const Json& row : variants) {
    if (!has_run(row) || !row.value("fits", true)) continue;
    ++count;
    if (best == nullptr || speed(row) > speed(*best)) best = &row;
    if (worst == nullptr || speed(row) < speed(*worst)) worst = &row;
  }
  if (count == 0) return "No variant runs within memory.";
  if (count == 1) return fmt::format("The only variant here that runs within memory is {}.", variant_label(*best));
  if (speed(*best) < 1.001 * speed(*worst)) return "The variants that run are within 0.1% of each other.";
  return fmt::format("The fastest is {}, with {:.{}f} times the throughput of the slowest, {}.", variant_label(*best),
                     speed(*best) / speed(*worst), speed(*best) < 1.01 * speed(*worst) ? 3 : 2, variant_label(*worst));
}

}  // namespace

std::string variant_label(const Json& row) {
  std::vector<std::string> values;
  for (const auto& [name, value] : row.at("values").items())
    values.push_back(input::printable(name + " " + value.get<std::string>()));
  return fmt::format("{}", fmt::join(values, ", "));
}

std::string part_of_grid(const Json& comparison) {
  const std::size_t here = comparison.at("variants").size();
  const std::size_t all = comparison.at("grid_size");
  return here == all ? "" : fmt::format(" These are {} of the {} variants.", grouped(here), grouped(all));
}

std::string csv_line(const std::vector<Json>& cells) {
  std::ostringstream line;
  for (const Json& cell : cells) {
    if (&cell != cells.data()) line << ',';
    if (!cell.is_string()) {
      line << (cell.is_null() ? "" : cell.dump());
      continue;
    }
    const std::string text = cell;
    const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !input::parse_number(text);
    line << std::quoted((is_formula ? "'" : "") + text, '"', '"');
  }
  return line.str() + "\r\n";
}

std::string comparison_csv(const Json& variants) {
  return variants_csv(variants, {"gpus", "strategy", "step_time_s", "change", "exposed_comm_s", "tokens_per_s", "mfu",
                                 "peak_memory_gib", "fits", "cause", "error"});
}

std::string variants_csv(const Json& variants, const std::vector<std::string>& keys) {
  std::vector<Json> header;
  for (const auto& [name, value] : variants[0]["values"].items()) header.emplace_back(name);
  header.insert(header.end(), keys.begin(), keys.end());
  std::string text = csv_line(header);
  for (const Json& variant : variants) {
    std::vector<Json> cells(variant["values"].begin(), variant["values"].end());
    for (const std::string& key : keys) cells.push_back(variant.value(key, Json()));
    text += csv_line(cells);
  }
  return text;
}

Json outcome_json(const planner::Outcome& outcome, const planner::Scenario& scenario) {
  Json row = {{"strategy", strategy_name(outcome.prediction.job, scenario.cluster.gpu_count())},
              {"planned", outcome.was_planned}};
  row.update(to_json(outcome.prediction, scenario));
  for (const char* key : {"inputs", "memory", "traffic", "links"}) row.erase(key);
  for (std::size_t axis = 0; axis < traces::kAxisNames.size(); ++axis) {
    const planner::AxisTraffic& traffic = outcome.prediction.step.traffic[axis];
    if (!traffic.way.empty() && traffic.way == name_of(traffic.choice.algorithm))
      row["choices"][traces::kAxisNames[axis]] = choice_text(traffic.choice);
  }
  return row;
}

Json network_json(const topology::Cluster& cluster) {
  if (!spans_network(cluster)) return Json::object();
  const topology::FabricSpec& fabric = cluster.spec().fabric;
  return {{"network", {{"kind", name_of(fabric.network)}, {"is_hashed", fabric.routing == topology::Routing::ecmp}}}};
}

Answer comparison_answer(Json json) {
  Json& variants = json["variants"];
  if (variants.empty()) return {json, "No variant was run.\n"};
  const Json base = variants[0];
  for (Json& row : variants) {
    if (base.at("index") == 0 && has_run(base) && has_run(row) && row["index"] != 0) add_difference(row, base);
  }
  const std::string summary = comparison_summary(variants);
  const std::string notes = variant_notes(variants);
  std::string text = json.value("heading", "") + "\n" + paragraph(summary + part_of_grid(json)) + "\n" +
                     variant_table(variants) + "\n" + notes;
  if (const std::string caveat = network_caveat(variants); !caveat.empty()) {
    text += "\n" + paragraph(caveat);
    json["caveat"] = caveat;
  }
  const std::string columns = fmt::format("change: in the step's time, from variant 1. {} {} {}", kExposedLegend,
                                          kMfuLegend, kPeakMemoryLegend);
  text += "\n" + (base.contains("strategy") ? strategy_legend(notes, columns) : paragraph(columns));
  json["summary"] = summary;
  return {std::move(json), std::move(text)};
}

}  // namespace hopcast::tools
