#include "hopcast/tools/render/serving/variants_answer.hpp"

#include <fmt/format.h>

#include "hopcast/input/error.hpp"
#include "hopcast/tools/render/answers/comparison.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/serving/wording.hpp"

namespace hopcast::tools {
namespace {

bool has_figures(const Json& row) { return row.contains("output_tokens_per_s"); }

std::string milliseconds_text(const Json& value) {
  return value.is_null() ? "-" : to_string(sim::microseconds(1000 * value.get<double>()));
}

std::string serving_variant_table(const Json& variants) {
  const bool has_limits =
      std::ranges::any_of(variants, [](const Json& row) { return !row.value("within_limits", Json()).is_null(); });
  std::vector<Row> rows = {{"#"}};
  for (const auto& [name, value] : variants[0].at("values").items()) rows[0].push_back(input::printable(name));
  const std::string alignment = ">" + std::string(rows[0].size() - 1, '<') + std::string(has_limits ? 7 : 6, '>') + "<";
  rows[0].insert(rows[0].end(), {"GPUs", "tokens/s", "a GPU", "TTFT", "p99", "TPOT"});
  if (has_limits) rows[0].emplace_back("in limits");
  for (const Json& variant : variants) {
    Row& row = rows.emplace_back(Row{std::to_string(variant.at("index").get<int>() + 1)});
    for (const Json& value : variant["values"]) row.push_back(input::printable(value.get<std::string>()));
    if (!has_figures(variant)) {
      row.emplace_back("-");
      continue;
    }
    row.insert(row.end(), {grouped(variant.at("gpus")), grouped(variant["output_tokens_per_s"]),
                           grouped(variant.at("output_tokens_per_s_per_gpu")), milliseconds_text(variant.at("ttft_ms")),
                           milliseconds_text(variant.at("ttft_p99_ms")), milliseconds_text(variant.at("tpot_ms"))});
    if (has_limits) row.push_back(variant.at("within_limits").is_null() ? "-" : percent(variant["within_limits"]));
    if (variant.at("overloaded")) row.emplace_back("overloaded");
  }
  return table(alignment, rows);
}

// Deployments that keep up with one open loop all have its throughput, so latency is given beside it.
std::string serving_variants_summary(const Json& variants) {
  std::vector<const Json*> sound;
  for (const Json& row : variants) {
    if (has_figures(row) && row.at("meets_limits")) sound.push_back(&row);
  }
  if (sound.empty())
    return std::ranges::any_of(variants, has_figures) ? "Every variant is overloaded or misses the limits."
                                                      : "No variant can run.";
  if (sound.size() == 1)
    return fmt::format("The only variant here that carries its load is {}.", variant_label(*sound[0]));
  const Json& most = **std::ranges::max_element(
      sound, {}, [](const Json* row) { return row->at("output_tokens_per_s_per_gpu").get<double>(); });
  const Json& soonest =
      **std::ranges::min_element(sound, {}, [](const Json* row) { return row->at("end_to_end_ms").get<double>(); });
  const std::string tokens = grouped(most["output_tokens_per_s_per_gpu"]);
  const std::string time = milliseconds_text(soonest["end_to_end_ms"]);
  constexpr double kAlike = 0.99;
  if (soonest["output_tokens_per_s_per_gpu"] >= kAlike * most["output_tokens_per_s_per_gpu"].get<double>()) {
    return fmt::format("The best is {}, with {} output tokens/s a GPU and the quickest answers, in {}.",
                       variant_label(soonest), grouped(soonest["output_tokens_per_s_per_gpu"]), time);
  }
  return fmt::format("The most output tokens/s a GPU, {}, come with {}. The quickest answers, in {}, come with {}.",
                     tokens, variant_label(most), time, variant_label(soonest));
}

}  // namespace

Answer serving_comparison_answer(Json json) {
  const Json variants = json["variants"];
  if (variants.empty()) return {json, "No variant was run.\n"};
  std::string notes;
  for (const Json& row : variants) {
    const std::string note = has_figures(row)
                                 ? fmt::format("{}{}. {}", row.value("planned", false) ? "planned as " : "",
                                               row.at("layout").get<std::string>(), row.at("binds").get<std::string>())
                                 : fmt::format("cannot run: {}.", row.at("error").get<std::string>());
    notes += paragraph(fmt::format("{}: {}", row["index"].get<int>() + 1, note), "   ");
  }
  std::string legend = "Tokens are those of the answers, and times are means.";
  if (std::ranges::any_of(variants, [](const Json& row) { return row.value("planned", false); }))
    legend += " Unless the load has clients, a planned variant runs at the highest rate within the limits.";
  json["summary"] = serving_variants_summary(variants);
  std::string text = json.value("heading", "") + "\n" +
                     paragraph(json["summary"].get<std::string>() + part_of_grid(json)) + "\n" +
                     serving_variant_table(variants) + "\n" + notes + "\n" + layout_legend(notes, legend);
  return {std::move(json), std::move(text)};
}

std::string serving_comparison_csv(const Json& variants) {
  std::vector<std::string> keys = {
      "gpus",    "layout",      "output_tokens_per_s", "requests_per_s", "ttft_ms",    "ttft_p50_ms", "ttft_p99_ms",
      "tpot_ms", "tpot_p50_ms", "tpot_p99_ms",         "within_limits",  "overloaded", "kv_peak_use", "preemptions",
      "binds",   "error"};
  // Two columns of one name would trouble a reader of the table, so a rate that is varied appears only as offered.
  std::erase_if(keys, [&](const std::string& key) { return variants[0].at("values").contains(key); });
  return variants_csv(variants, keys);
}

}  // namespace hopcast::tools
