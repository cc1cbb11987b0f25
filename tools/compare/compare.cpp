#include <algorithm>
#include <mutex>

#include <fmt/core.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include "hopcast/input/command_files.hpp"
#include "hopcast/planner/search/candidates.hpp"
#include "hopcast/planner/search/search.hpp"
#include "hopcast/tools/commands/format.hpp"
#include "hopcast/tools/commands/idle_input.hpp"
#include "hopcast/tools/commands/job_loading.hpp"
#include "hopcast/tools/commands/prediction.hpp"
#include "hopcast/tools/compare/comparison.hpp"
#include "hopcast/tools/compare/grid.hpp"
#include "hopcast/tools/compare/shards.hpp"
#include "hopcast/tools/tracing/replaying.hpp"
#include "hopcast/traces/job/job_check.hpp"

namespace hopcast::tools {
namespace {

using planner::Scenario;

// What running a variant has to say beside its row.
struct Remarks {
  std::vector<std::string> warnings;
  planner::KeyEffects effects;
};

// Runs each variant as it is given, or planned afresh, or with the plan of the baseline.
class Variants {
 public:
  Variants(const Request& request, const Grid& grid)
      : request_(request), grid_(grid), replans_(request.flags.flag("replan", false)) {
    Request first = grid.apply(request, 0);
    const Scenario scenario = load_scenario(first);
    heading_ = heading_for(scenario);
    // With nothing else given, the rest of a strategy has to suit each value that is tried.
    for (const std::string_view key : planner::searched_keys())
      replans_ = replans_ || (is_varied(key) && !has_strategy(scenario));
    if (replans_ || has_strategy(scenario)) return;
    try {
      baseline_ = {plan(scenario).job, scenario.model, scenario.cluster.gpu_count()};
    } catch (const input::Error&) {
      // The baseline's own row says why.
    }
  }

  const std::string& heading() const { return heading_; }

  // Bad input is thrown, and a job that cannot run on its variant is a row like any other.
  Json run(std::size_t index, Remarks& remarks) const {
    Request request = grid_.apply(request_, index);
    const Scenario scenario = load_scenario(request);
    const cost_models::Platform platform(scenario.cluster, scenario.profile);
    add_warnings(request, platform);
    remarks.warnings = std::move(request.warnings);
    Json row = {{"index", index}, {"values", grid_.values(index)}};
    try {
      const std::optional<traces::Job> job = replans_                 ? std::nullopt
                                             : has_strategy(scenario) ? scenario.job
                                                                      : held_job(scenario);
      const planner::Prediction prediction =
          job ? predict(scenario, platform, *job, read_fidelity(request.flags)) : plan(scenario);
      remarks.effects = key_effects(scenario, prediction);
      Json figures = to_json(prediction, scenario);
      for (const char* key : {"inputs", "memory", "traffic", "links"}) figures.erase(key);
      row.update({{"strategy", strategy_name(prediction.job, scenario.cluster.gpu_count())},
                  {"planned", !job || (baseline_ && index == 0)}});
      row.update(figures);
    } catch (const input::Error& error) {
      row["error"] = error.what();
    }
    return row;
  }

 private:
  struct Baseline {
    traces::Job job;
    traces::Model model;
    int gpus = 0;
  };

  bool is_varied(std::string_view key) const {
    return std::ranges::count(grid_.axes, fmt::format("job.{}", key), &GridAxis::key) > 0;
  }

  bool has_strategy(const Scenario& scenario) const {
    return std::ranges::any_of(input::Names{"tp", "cp", "pp", "ep", "zero"},
                               [&](std::string_view key) { return scenario.job_file.has(key) && !is_varied(key); });
  }

  planner::Prediction plan(const Scenario& scenario) const {
    planner::SearchResult result =
        search(scenario, cost_models::Platform(scenario.cluster, scenario.profile),
               {.top = 1, .fidelity = read_fidelity(request_.flags), .interrupted = request_.interrupted});
    if (result.plans.empty())
      throw input::Error("the search", result.interrupted ? "it was interrupted" : "nothing fits in memory");
    return std::move(result.plans[0]);
  }

  // Empty if the baseline's plan does not carry over to this variant.
  std::optional<traces::Job> held_job(const Scenario& scenario) const {
    const int gpus = scenario.cluster.gpu_count();
    if (!baseline_ || baseline_->gpus != gpus || baseline_->model != scenario.model ||
        baseline_->job.phase != scenario.job.phase)
      return std::nullopt;
    const Json chosen = to_json(baseline_->job);
    input::Object file = scenario.job_file;
    for (const std::string_view key : chosen_keys(baseline_->job)) {
      if (!file.has(key)) file = file.with(key, chosen[std::string(key)].dump(), "the plan of the first variant");
    }
    const traces::Job job = planner::make_scenario(scenario.cluster, scenario.profile, scenario.model, file).job;
    return broken_rule(scenario.model, job, gpus) ? std::nullopt : std::optional(job);
  }

  // Of the baseline, leaving out what the variants replace whole.
  std::string heading_for(const Scenario& scenario) const {
    const auto is_kept = [&](const char* flag) { return std::ranges::count(grid_.axes, flag, &GridAxis::flag) == 0; };
    return (is_kept("cluster") ? cluster_line(scenario.cluster) : "") +
           (is_kept("model") && is_kept("job") ? job_lines(scenario) : "");
  }

  const Request& request_;
  const Grid& grid_;
  bool replans_;
  std::optional<Baseline> baseline_;
  std::string heading_;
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
    remarks.effects = planner::cluster_key_effects(load_cluster(request), {.runs_steps = true});
    remarks.warnings = std::move(request.warnings);
    return row;
  }

 private:
  RecordedVariants recorded_;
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
    if (request.interrupted && request.interrupted()) return;
    try {
      // A thread that waits within one variant must not take up another, and hold both in memory.
      rows[place] = tbb::this_task_arena::isolate([&] { return variants.run(indices[place], remarks[place]); });
    } catch (const input::Error&) {
      faults[place] = std::current_exception();
    }
    // A search that was cut short says nothing of its variant.
    if (request.interrupted && request.interrupted()) rows[place] = nullptr;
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
    warn_of_idle_flags(request, {"cluster", "gpu", "profile", "vary", "replan", "shard", "no_fold", "exact"}, kWhy);
    return present_comparison(merge_shards(request.files), request);
  }
  std::vector<std::string>& jobs = request.repeated["job"];
  const bool is_recorded = request.flags.has("trace");
  if (!is_recorded) {
    refuse_recording_flags(request);
    jobs.insert(jobs.end(), request.files.begin(), request.files.end());
  }
  if (!jobs.empty()) request.flags = request.flags.with_text("job", jobs[0], "--job");
  if (!is_recorded && std::ranges::any_of(jobs, names_its_nodes)) return compare_tenants(request);
  const Grid grid = read_grid(request);
  const int threads = request.flags.count("threads", {1, 4096}, tbb::this_task_arena::max_concurrency());
  input::CommandFiles* files = input::files_in_scope();
  Json json = tbb::task_arena(std::min(threads, tbb::this_task_arena::max_concurrency())).execute([&] {
    return is_recorded ? run_variants<TraceVariants>(request, grid, files)
                       : run_variants<Variants>(request, grid, files);
  });
  const bool has_answer = std::ranges::any_of(json["variants"], [](const Json& row) { return !row.contains("error"); });
  Answer answer = present_comparison(std::move(json), request);
  answer.verdict = has_answer || request.flags.has("shard");
  return answer;
}

}  // namespace

Command compare_command() {
  std::vector<Flag> flags = {{"vary", "KEY=A,B", "Any key of the job, model or cluster; repeat it for a grid"},
                             {"replan", "", "Search for each variant's best strategy, rather than hold one"},
                             output_flag("csv", "Also write the table here"),
                             {"shard", "I/N", "Run only every Nth variant, from the Ith"},
                             {"merge", "", "Put together the files that the shards wrote with --json"},
                             {"threads", "N", "Cores to use (all)"}};
  for (const Flag& flag : recording_flags()) flags.push_back(flag);
  for (const Flag& flag : fidelity_flags()) flags.push_back(flag);
  return {.name = "compare",
          .summary = "Ask what if: clusters, models, jobs or any keys side by side, with each difference's cause",
          .examples = {"--cluster dgx-h100:8 --job examples/llama-70b.json --vary nic_gbps=400,200,100",
                       "--cluster dgx-a100:8 --cluster dgx-h100:8 --model llama-3.1-8b --seq-len 8k \\\n    "
                       "--global-batch 256 --replan",
                       "--cluster examples/shared-fabric.json examples/tenant-a.json examples/tenant-b.json",
                       "--trace examples/ddp --cluster dgx-a100:2 --ranks all --vary nic_gbps=200,25"},
          .flags = flags,
          .files = "Job files; those that name their nodes run together",
          .takes_job = true,
          .run = run_compare,
          .repeats = {"cluster", "model", "job", "profile", "vary"}};
}

}  // namespace hopcast::tools
