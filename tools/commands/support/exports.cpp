#include "hopcast/tools/commands/support/exports.hpp"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include <fmt/core.h>

#include "hopcast/input/command_files.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/planner/tracing/chakra.hpp"
#include "hopcast/planner/tracing/perfetto.hpp"
#include "hopcast/tools/commands/support/incidents.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"

namespace hopcast::tools {
namespace {

std::vector<traces::Rank> chosen_ranks(const input::Object& flags, int count) {
  std::vector<traces::Rank> ranks;
  if (!flags.has("chakra_ranks")) return ranks;
  if (!flags.has("chakra")) flags.fail("chakra_ranks", "this needs --chakra");
  for (const std::vector<double>& row : flags.rows("chakra_ranks", {0, count - 1.0})) {
    if (std::ranges::any_of(row, [](double rank) { return rank != std::floor(rank); }))
      flags.fail("chakra_ranks", "expected whole numbers, as in 0,8,16");
    ranks.insert(ranks.end(), row.begin(), row.end());
  }
  return ranks;
}

void write_chakra(Request& request, const traces::Trace& trace, const cost_models::Platform& platform,
                  std::vector<traces::Rank> ranks) {
  std::error_code error;
  std::filesystem::path prefix = request.flags.text("chakra");
  if (!prefix.has_filename() || std::filesystem::is_directory(prefix, error)) prefix /= "job";
  if (prefix.extension() == ".et") prefix.replace_extension();
  export_chakra(trace, platform, read_fidelity(request.flags), std::move(ranks),
                [&](const std::string& ending, const std::string& content) {
                  input::write_output({.path = prefix.string() + "." + ending, .text = content, .makes_folder = true});
                });
  const std::string beyond = fmt::format("{}.{}.et", prefix.string(), trace.program_of_rank.size());
  if (std::filesystem::exists(beyond, error))
    request.warnings.push_back(beyond + " is left from a larger job; remove it and those after it");
}

}  // namespace

std::vector<Flag> export_flags() {
  return {output_flag("timeline", "Write the step as a trace for ui.perfetto.dev"),
          {"chakra", "PREFIX", "Write the step as Chakra execution traces, PREFIX.RANK.et"},
          {"chakra_ranks", "A,B,...", "Only those of these ranks"}};
}

void export_trace(Request& request, const traces::Trace& trace, const cost_models::Platform& platform) {
  const input::Object& flags = request.flags;
  std::vector<traces::Rank> ranks = chosen_ranks(flags, static_cast<int>(trace.program_of_rank.size()));
  if (flags.has("timeline"))
    input::replace_file(flags.text("timeline"),
                        timeline_json(trace, platform, read_fidelity(flags),
                                      speed_changes(read_incidents(request, platform.cluster()))));
  if (flags.has("chakra")) write_chakra(request, trace, platform, std::move(ranks));
}

void export_job(Request& request, const planner::Scenario& scenario, const cost_models::Platform& platform,
                const planner::ResolvedJob& resolved) {
  if (std::ranges::none_of(export_flags(), [&](const Flag& flag) { return request.flags.has(flag.name); })) return;
  export_trace(request,
               generate_trace(scenario.model, resolved.job, scenario.cluster.gpu_count(), resolved.arrangement),
               platform);
}

}  // namespace hopcast::tools
