// Times the engine and its references on the same flows, and shows how far their finish times differ.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <optional>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "hopcast/sim/flow_list.hpp"
#include "hopcast/tools/bench/measure.hpp"
#include "hopcast/tools/bench/workload.hpp"

namespace hopcast::bench {
namespace {

struct Options {
  std::vector<std::string> workloads = {"ring:1024",       "all-to-all:64",  "random:100000:10",
                                        "random:100000:4", "all-to-all:256", "all-to-all:1024"};
  std::vector<std::string> references;
  double tolerance = sim::kUsualTolerance;
  int time_limit = 120;
  double most_difference = sim::kUnlimited;
};

// Empty if the reference has nothing to say of the workload.
Simulator reference_for(const std::string& name, const Workload& workload) {
#ifdef HOPCAST_SIMGRID
  if (name == "simgrid") return [&](std::span<double> finishes) { run_simgrid(workload, finishes); };
#endif
  if (workload.pattern == Pattern::ring) return {};
  if (name == "exact") return [&](std::span<double> finishes) { run_hopcast(workload, 0, finishes); };
  if (name == "plain") return [&](std::span<double> finishes) { run_plain_solver(workload, finishes); };
  return {};
}

// As shares of each flow's own time in the reference. A ring's count from its beginning.
struct Differences {
  double mean = 0;
  double worst = 0;
  int over_one_percent = 0;
};

Differences differences(const Workload& workload, const std::vector<double>& finishes,
                        const std::vector<double>& reference) {
  const std::vector<Transfer> transfers = transfers_of(workload);
  Differences result;
  for (std::size_t flow = 0; flow < finishes.size(); ++flow) {
    const double start = transfers.empty() ? 0 : transfers[flow].start.seconds();
    const double difference = std::abs(finishes[flow] - reference[flow]) / (reference[flow] - start);
    result.mean += difference / finishes.size();
    result.over_one_percent += difference > 0.01;
    result.worst = std::max(result.worst, difference);
  }
  return result;
}

constexpr std::string_view kRow = "{:<19}{:>9}  {:<7}{:>9}{:>6}{:>9}{:>11}{:>10}{:>9}{:>9}\n";

// Returns the worst difference from any reference that finished.
double compare(const std::string& name, const Options& options) {
  const Workload workload = parse_workload(name);
  const auto over = [](const Measurement& run) { return run.finishes.empty() ? ">" : ""; };
  const auto print = [&](std::string_view simulator, const Measurement& run, std::string_view ratio,
                         std::optional<Differences> difference) {
    const auto percent = [](double share) { return fmt::format("{:.3f}%", 100 * share); };
    fmt::print(kRow, name, workload.flows, simulator, fmt::format("{}{:.3f}", over(run), run.cpu_seconds),
               fmt::format("{:.0f}", run.peak_memory / sim::mebibytes(1)), ratio,
               run.finishes.empty() ? "" : fmt::format("{:.6f}", 1e3 * std::ranges::max(run.finishes)),
               difference ? percent(difference->mean) : "", difference ? percent(difference->worst) : "",
               difference ? std::to_string(difference->over_one_percent) : "");
  };

  const Measurement ours =
      measure([&](std::span<double> finishes) { run_hopcast(workload, options.tolerance, finishes); }, workload.flows,
              options.time_limit);
  print("hopcast", ours, "", {});
  double worst = 0;
  for (const std::string& reference : options.references) {
    const Simulator simulator = reference_for(reference, workload);
    if (!simulator) continue;
    const Measurement theirs = measure(simulator, workload.flows, options.time_limit);
    std::optional<Differences> difference;
    if (!ours.finishes.empty() && !theirs.finishes.empty())
      difference = differences(workload, ours.finishes, theirs.finishes);
    print(reference, theirs,
          ours.finishes.empty() ? "" : fmt::format("{}{:.1f}x", over(theirs), theirs.cpu_seconds / ours.cpu_seconds),
          difference);
    if (difference) worst = std::max(worst, difference->worst);
  }
  return worst;
}

int run(int count, char** arguments) {
  Options options;
  std::vector<std::string> known = {"exact", "plain", "none"};
#ifdef HOPCAST_SIMGRID
  known.emplace_back("simgrid");
  options.references = {"simgrid"};
#endif
  CLI::App app("Times hopcast's engine and its references on the same flows, routes and links");
  app.option_defaults()->always_capture_default();
  app.add_option("workloads", options.workloads, "ring:RANKS, all-to-all:RANKS or random:FLOWS:MILLISECONDS");
  app.add_option("--against", options.references, "exact is hopcast with no tolerance; plain is the textbook solver")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember(known));
  app.add_option("--tolerance", options.tolerance, "Of hopcast, as a share of a flow's time")
      ->check(CLI::Range(0.0, 0.5));
  app.add_option("--time-limit", options.time_limit, "CPU seconds for each run")->check(CLI::Range(1, 86400));
  app.add_option("--most-difference", options.most_difference, "Exit with 1 if a flow differs by a larger share");
  CLI11_PARSE(app, count, arguments);

  for (const std::string& name : options.workloads) parse_workload(name);
  fmt::print(kRow, "Workload", "flows", "run by", "CPU s", "MiB", "ratio", "end (ms)", "mean diff", "worst", "over 1%");
  double worst = 0;
  for (const std::string& name : options.workloads) worst = std::max(worst, compare(name, options));
  return worst > options.most_difference ? 1 : 0;
}

}  // namespace
}  // namespace hopcast::bench

int main(int count, char** arguments) {
  try {
    return hopcast::bench::run(count, arguments);
  } catch (const std::exception& error) {
    fmt::print(stderr, "hopcast-bench: {}\n", error.what());
    return 2;
  }
}
