#include "hopcast/serving/description/engine_rules.hpp"

#include <cmath>

#include "hopcast/input/object.hpp"

namespace hopcast::serving {
namespace {

constexpr input::Range kAnyLimit = {0, 1e6};

DefaultLimits read_default_limits(const input::Object& row) {
  const int graph_batch = row.count("max_graph_batch", kAnyLimit);
  return {.from_memory = sim::gibibytes(row.number("from_gib", kAnyLimit)),
          .except = row.text("except", ""),
          .max_batch = row.count("max_batch", kAnyLimit),
          .max_batch_tokens = row.count("max_batch_tokens", kAnyLimit),
          .max_graph_batch = graph_batch,
          .wide_graph_batch = row.count("wide_graph_batch", kAnyLimit, graph_batch),
          .kept_out = sim::gibibytes(row.number("kept_out_gib", kAnyLimit, 0))};
}

EngineRules read_rules(const input::Object& entry) {
  constexpr std::array<std::string_view, 3> kAdmissions = {"first-chunk", "expected-output", "whole-output"};
  constexpr std::array<std::string_view, 3> kBudgets = {"everything", "weights-and-cache", "free"};
  constexpr std::array<std::string_view, 3> kPipelineBatches = {"shared", "divided", "each"};
  EngineRules rules = {.title = entry.text("title"),
                       .mixes_prefill = entry.flag("mixes_prefill"),
                       .chunks_prefill = entry.flag("chunks_prefill"),
                       .admission = entry.choice<Admission>("admission", kAdmissions),
                       .pipeline_batch = entry.choice<PipelineBatch>("pipeline_batch", kPipelineBatches),
                       .block_tokens = entry.count("block_tokens", kAnyLimit),
                       .latent_block_tokens = entry.count("latent_block_tokens", kAnyLimit),
                       .memory_budget = entry.choice<MemoryBudget>("memory_budget", kBudgets),
                       .memory_fraction = entry.number("memory_fraction", {0, 1}, 0),
                       .piecewise_graphs = entry.flag("piecewise_graphs", false),
                       .overlaps_in_pipeline = entry.flag("overlaps_in_pipeline", false),
                       .ranks_share_budget = entry.flag("ranks_share_budget", false),
                       .exchanges_over_nvlink = entry.flag("exchanges_over_nvlink", false),
                       .decode_reserves_first = entry.flag("decode_reserves_first", false),
                       .recomputes_last_token = entry.flag("recomputes_last_token", false),
                       .pipelines_prefill = entry.flag("pipelines_prefill", false),
                       .pipelines_decode = entry.flag("pipelines_decode", false),
                       .speculates_in_pipeline = entry.flag("speculates_in_pipeline", false),
                       .has_tp_under_attention_dp = entry.flag("has_tp_under_attention_dp", true)};
  for (const input::Object& row : entry.objects("by_memory")) rules.by_memory.push_back(read_default_limits(row));
  return rules;
}

}  // namespace

const DefaultLimits& EngineRules::defaults_on(const topology::Gpu& gpu) const {
  const DefaultLimits* chosen = by_memory.data();
  for (const DefaultLimits& row : by_memory) {
    if (gpu.memory >= row.from_memory && row.except != name_of(gpu.generation)) chosen = &row;
  }
  return *chosen;
}

const EngineRules& rules_of(Engine engine) {
  static const std::vector<EngineRules> kRules = [] {
    const input::Object file = input::Object::parse(
#include "engines.json.inc"
        , "engines");
    std::vector<EngineRules> all;
    for (const std::string_view name : cost_models::kServingEngineNames) all.push_back(read_rules(file.object(name)));
    return all;
  }();
  return kRules[static_cast<int>(engine)];
}

double padded_to_graph(double tokens) {
  if (tokens <= 2) return tokens;
  if (tokens <= 4) return 4;
  const double step = tokens <= 256 ? 8 : 16;
  return std::ceil(tokens / step) * step;
}

}  // namespace hopcast::serving
