#include <algorithm>
#include <mutex>

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "hopcast/input/command_files.hpp"
#include "hopcast/planner/questions/what_if.hpp"
#include "hopcast/tools/commands/serving/loading.hpp"
#include "hopcast/tools/commands/serving/variants.hpp"
#include "hopcast/tools/commands/support/comparing.hpp"
#include "hopcast/tools/commands/support/grid.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"
#include "hopcast/tools/commands/support/job_loading.hpp"
#include "hopcast/tools/commands/support/replaying.hpp"
#include "hopcast/tools/commands/support/search_flags.hpp"
#include "hopcast/tools/commands/support/shards.hpp"
#include "hopcast/tools/commands/support/shared_flags.hpp"
#include "hopcast/tools/render/answers/comparison.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/prediction.hpp"

namespace hopcast::tools {
namespace {

using planner::Scenario;

// What running a variant has to say beside its row.
struct Remarks {
  std::vector<std::string> warnings;
  planner::KeyEffects effects;
};

input::Names varied_job_keys(const Grid& grid) {
  constexpr std::string_view kPrefix = "job.";
  input::Names keys;
  for (const GridAxis& axis : grid.axes) {
    if (axis.key.starts_with(kPrefix)) keys.push_back(std::string_view(axis.key).substr(kPrefix.size()));
  }
  return keys;
}

Scenario baseline_of(const Request& request, const Grid& grid) {
  Request first = grid.apply(request, 0);
  return load_scenario(first);
}

// Loads each variant of a job, and makes a row of its outcome.
class Variants {
 public:
  Variants(const Request& request, const Grid& grid)
      : request_(request),
        grid_(grid),
        baseline_(baseline_of(request, grid)),
        what_if_(baseline_, {request.flags.flag("replan", false), varied_job_keys(grid), read_fidelity(request.flags),
                             request.interrupted}) {}

  // Of the baseline, leaving out what the variants replace whole.
  std::string heading() const {
    const auto is_kept = [&](const char* flag) { return std::ranges::count(grid_.axes, flag, &GridAxis::flag) == 0; };
    return (is_kept("cluster") ? cluster_line(baseline_.cluster) : "") +
           (is_kept("model") && is_kept("job") ? job_lines(baseline_) : "");
  }

  // Bad input is thrown, and a job that cannot run on its variant is a row like any other.
  Json run(std::size_t index, Remarks& remarks) const {
    Request request = grid_.apply(request_, index);
    const Scenario scenario = load_scenario(request);
    add_warnings(request, cost_models::Platform(scenario.cluster, scenario.profile));
    remarks.warnings = std::move(request.warnings);
    Json row = {{"index", index}, {"values", grid_.values(index)}};
    try {
      planner::Outcome outcome = what_if_.run(scenario);
      if (index == 0 && what_if_.holds_plan()) outcome.was_planned = true;
      remarks.effects = key_effects(scenario, outcome.prediction);
      row.update(outcome_json(outcome, scenario));
      row.update(network_json(scenario.cluster));
    } catch (const input::Error& error) {
      row["error"] = error.what();
    }
    return row;
  }

 private:
  const Request& request_;
  const Grid& grid_;
  Scenario baseline_;
  planner::WhatIf what_if_;
};

// The same for a recording in the place of a job.
class TraceVariants {
 public:
  TraceVariants(Request& request, const Grid& grid) : recorded_(request), request_(request), grid_(grid) {}

  std::string heading() const { return recorded_.heading(); }

  Json run(std::size_t index, Remarks& remarks) const {
    Request request = grid_.apply(request_, index);
    Json row = {{"index", index}, {"values", grid_.values(index)}};
    row.update(recorded_.figures(request));
    const topology::Cluster cluster = load_cluster(request);
    row.update(network_json(cluster));
    remarks.effects = planner::cluster_key_effects(cluster, {.runs_steps = true});
    remarks.warnings = std::move(request.warnings);
    return row;
  }

 private:
  RecordedVariants recorded_;
  const Request& request_;
  const Grid& grid_;
};

// The same for a deployment under a load.
class ServingVariants {
 public:
  ServingVariants(const Request& request, const Grid& grid) : request_(request), grid_(grid) {}

  std::string heading() const { return serving_heading(request_, grid_); }

  Json run(std::size_t index, Remarks& remarks) const {
    Request request = grid_.apply(request_, index);
    Json row = {{"index", index}, {"values", grid_.values(index)}};
    row.update(serving_variant(request));
    remarks.warnings = std::move(request.warnings);
    return row;
  }

 private:
  const Request& request_;
  const Grid& grid_;
};

template <class Runner>
Json run_variants(Request& request, const Grid& grid, input::CommandFiles* files) {
  // An arena may run this on any thread, and each variant opens its inputs again.
  const input::FileScope scope(files);
  const std::vector<std::size_t> indices = variants_of_shard(request.flags, grid.size());
  const Runner variants(request, grid);
  std::vector<Json> rows(indices.size());
  std::vector<Remarks> remarks(indices.size());
  std::vector<std::exception_ptr> faults(indices.size());
  std::mutex mutex;
  double done = 0;
  tbb::parallel_for(std::size_t(), indices.size(), [&](std::size_t place) {
    const input::FileScope workers_scope(files);
    if (is_interrupted(request)) return;
    try {
      // A thread that waits within one variant must not take up another, and hold both in memory.
      rows[place] = tbb::this_task_arena::isolate([&] { return variants.run(indices[place], remarks[place]); });
    } catch (const input::Error&) {
      faults[place] = std::current_exception();
    }
    // A search that was cut short says nothing of its variant.
    if (is_interrupted(request)) rows[place] = nullptr;
    const std::scoped_lock lock(mutex);
    if (request.progress) request.progress(++done / indices.size());
  });
  Json json = {{"format_version", input::kFormatVersion},
               {"question", question_of(request)},
               {"heading", variants.heading()},
               {"grid_size", grid.size()},
               {"variants", Json::array()}};
  planner::KeyEffects effects;
  for (std::size_t place = 0; place < rows.size(); ++place) {
    if (faults[place]) std::rethrow_exception(faults[place]);
    if (!rows[place].is_null()) json["variants"].push_back(std::move(rows[place]));
    std::ranges::move(remarks[place].warnings, std::back_inserter(request.warnings));
    append(effects, remarks[place].effects);
  }
  // A key may have its effect in another shard's variants.
  if (indices.size() == grid.size()) warn_of_idle_keys(request, effects);
  return json;
}

Answer run_compare(Request& request) {
  if (request.flags.flag("merge", false)) {
    constexpr std::string_view kWhy = "with --merge, which only puts the parts together";
    warn_of_unused_job(request, kWhy);
    warn_of_idle_flags(request,
                       {"cluster", "gpu", "profile", "vary", "replan", "shard", "no_shortcuts", "no_fold", "exact",
                        "load", "deployment", "max_ttft_ms", "max_tpot_ms"},
                       kWhy);
    return present_comparison(merge_shards(request.files), request);
  }
  std::vector<std::string>& jobs = request.repeated["job"];
  const bool serves = asks_about_serving(request, {"trace", "no_shortcuts", "no_fold"}, {});
  if (serves && !request.files.empty())
    throw input::Error(request.files[0], "with --load, give each file after a --deployment of its own");
  const bool is_recorded = request.flags.has("trace");
  if (!is_recorded) {
    refuse_recording_flags(request);
    jobs.insert(jobs.end(), request.files.begin(), request.files.end());
  }
  if (!jobs.empty()) request.flags = request.flags.with_text("job", jobs[0], "--job");
  if (!is_recorded && std::ranges::any_of(jobs, names_its_nodes)) return compare_tenants(request);
  const Grid grid = read_grid(request);
  const int threads = read_threads(request.flags, tbb::this_task_arena::max_concurrency());
  input::CommandFiles* files = input::files_in_scope();
  Json json = tbb::task_arena(std::min(threads, tbb::this_task_arena::max_concurrency())).execute([&] {
    if (serves) return run_variants<ServingVariants>(request, grid, files);
    return is_recorded ? run_variants<TraceVariants>(request, grid, files)
                       : run_variants<Variants>(request, grid, files);
  });
  if (serves) json["workload"] = "serving";
  const bool has_answer = std::ranges::any_of(json["variants"], [](const Json& row) { return !row.contains("error"); });
  Answer answer = present_comparison(std::move(json), request);
  answer.verdict = has_answer || request.flags.has("shard");
  return answer;
}

}  // namespace

Command compare_command() {
  std::vector<Flag> flags = {{"vary", "KEY=A,B", "Any key of any input; repeat it for a grid"},
                             {"replan", "", "Search for each variant's best strategy, rather than hold one"},
                             output_flag("csv", "Also write the table here"),
                             {"shard", "I/N", "Run only every Nth variant, from the Ith"},
                             {"merge", "", "Put together the files that the shards wrote with --json"},
                             kThreadsFlag};
  for (const Flag& flag : recording_flags()) flags.push_back(flag);
  for (const Flag& flag : fidelity_flags()) flags.push_back(flag);
  for (const Flag& flag : serving_flags()) flags.push_back(flag);
  return {.name = "compare",
          .summary = "Ask what if: clusters, models, jobs or any keys side by side, with each difference's cause",
          .examples = {"--cluster dgx-h100:8 --job examples/llama-70b.json --vary nic_gbps=400,200,100",
                       "--cluster dgx-a100:8 --cluster dgx-h100:8 --model llama-3.1-8b --seq-len 8k \\\n    "
                       "--global-batch 256 --replan",
                       "--cluster examples/shared-fabric.json examples/tenant-a.json examples/tenant-b.json",
                       "--trace examples/ddp --cluster dgx-a100:2 --ranks all --vary nic_gbps=200,25",
                       "--cluster dgx-h100 --model llama-3.1-70b --deployment examples/serving/tp4.json \\\n    --load "
                       "examples/serving/chat.json --vary engine=vllm,sglang,trtllm"},
          .flags = flags,
          .files = "Job files; those that name their nodes run together",
          .takes_job = true,
          .run = run_compare,
          .repeats = {"cluster", "model", "job", "deployment", "load", "profile", "vary"}};
}

}  // namespace hopcast::tools
