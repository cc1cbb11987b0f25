#include "hopcast/tools/commands/support/shards.hpp"

#include <algorithm>
#include <map>

#include <fmt/format.h>

#include "hopcast/input/files.hpp"
#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/render/serving/variants_answer.hpp"

namespace hopcast::tools {
namespace {

std::size_t whole_number(const Json& object, const char* key) {
  if (!object.at(key).is_number_unsigned()) throw std::out_of_range(fmt::format("{} is not a whole number", key));
  return object[key];
}

// Reads every key that the presentation does, so that a damaged part is named here.
void check_variant(const Json& row, std::size_t grid_size, const Json& first) {
  if (whole_number(row, "index") >= grid_size || row.at("values").size() != first.at("values").size() ||
      !row["values"].is_object())
    throw std::out_of_range("a variant is not of its grid");
  for (const Json& value : row["values"]) value.get<std::string>();
  for (const char* key : {"strategy", "error", "cause"}) row.value(key, "");
  for (const char* key : {"fits", "planned"}) row.value(key, true);
  if (!row.contains("step_time_s")) return;
  for (const char* key : {"step_time_s", "exposed_comm_s", "tokens_per_s", "mfu", "peak_memory_gib", "change", "gpus"})
    row.value(key, 0.0);
  row.at("exposed_comm_s");
  using Parts = std::map<std::string, double>;
  row.at("breakdown_s").get<Parts>();
  // The replay of a recording has none.
  row.value("critical_path_s", Parts());
}

}  // namespace

std::vector<std::size_t> variants_of_shard(const input::Object& flags, std::size_t count) {
  const std::string text = flags.text("shard", "1/1");
  const std::size_t slash = text.find('/');
  const double shard = input::parse_number(text.substr(0, slash)).value_or(-1);
  const double shards = slash == std::string::npos ? 0 : input::parse_number(text.substr(slash + 1)).value_or(0);
  if (shard < 0 || shards < 1 || shard > shards || shards > 1e6 || shard != std::floor(shard) ||
      shards != std::floor(shards))
    flags.fail("shard", fmt::format("expected I/N with I from 1 to N, as in 3/16, not '{}'", input::printable(text)));
  // Shard 0 is shard N, so that either numbering of an array covers the grid.
  std::vector<std::size_t> variants;
  const auto stride = static_cast<std::size_t>(shards);
  for (std::size_t index = (static_cast<std::size_t>(shard) + stride - 1) % stride; index < count; index += stride)
    variants.push_back(index);
  return variants;
}

std::string question_of(const Request& request) {
  Json question = Json::object();
  for (const std::string& key : request.flags.keys()) {
    const bool is_output = key == "shard" || key == "json" || key == "csv" || key == "report" || key == "threads";
    if (request.flags.has(key) && !is_output) question[key] = request.flags.text(key);
  }
  for (const auto& [key, values] : request.repeated) {
    if (!values.empty()) question[key] = values;
  }
  question["set"] = request.sets;
  return question.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json merge_shards(const std::vector<std::string>& files) {
  if (files.empty()) throw input::Error("--merge", "name the files that the parts wrote with --json");
  Json whole;
  std::map<std::size_t, Json> rows;
  for (const std::string& file : files) {
    const Json part = Json::parse(input::Object::parse(input::read_file(file, sim::mebibytes(1024)), file).dump());
    try {
      if (whole.is_null())
        whole = {{"format_version", input::kFormatVersion},
                 {"question", part.at("question")},
                 {"heading", part.at("heading").get<std::string>()},
                 {"grid_size", whole_number(part, "grid_size")}};
      if (part.contains("workload")) {
        whole["workload"] = "serving";
        // Presenting the part reads every key that presenting the whole will.
        serving_comparison_answer(part);
      }
      if (part.at("question") != whole["question"])
        throw std::out_of_range("it answers another question than " + files[0]);
      for (const Json& row : part.at("variants")) {
        check_variant(row, whole["grid_size"], rows.empty() ? row : rows.begin()->second);
        rows[row["index"]] = row;
      }
    } catch (const std::exception& error) {
      throw input::Error(
          file, fmt::format("not a whole part of this comparison: {}", std::string_view(error.what()).substr(0, 200)));
    }
  }
  std::size_t first_missing = 0;
  while (rows.contains(first_missing)) ++first_missing;
  if (const std::size_t count = whole["grid_size"]; rows.size() < count) {
    throw input::Error("--merge", fmt::format("{} of the {} variants are missing; the first is number {}, "
                                              "and --shard I/N runs numbers I, I+N, I+2N and so on",
                                              count - rows.size(), count, first_missing + 1));
  }
  whole["variants"] = Json::array();
  for (auto& [index, row] : rows) whole["variants"].push_back(std::move(row));
  return whole;
}

}  // namespace hopcast::tools
