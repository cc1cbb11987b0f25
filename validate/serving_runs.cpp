// The published serving runs, as observations to fit on.
#include <algorithm>
#include <cmath>
#include <memory>

#include <nlohmann/json.hpp>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "hopcast/validate/reference.hpp"
#include "hopcast/validate/reference_cases.hpp"

namespace hopcast::validate {
namespace {

// One of a run's figures, as a time.
struct ServingFigure {
  const char* key;
  double noise;
  double weight;
  double (*of)(const serving::Outcome&);
};

constexpr auto kServingFigures = std::to_array<ServingFigure>({
    {"output_tokens_per_s", 0.08, 1, [](const serving::Outcome& run) { return 1000 / run.output_tokens_per_s; }},
    {"tpot_ms", 0.08, 1, [](const serving::Outcome& run) { return 1000 * run.tpot.value_or(run.ttft).mean.seconds(); }},
    {"ttft_ms", 0.2, 0.6, [](const serving::Outcome& run) { return 1000 * run.ttft.mean.seconds(); }},
    {"ttft_p50_ms", 0.25, 0.2, [](const serving::Outcome& run) { return 1000 * run.ttft.p50.seconds(); }},
    {"kv_transfer_ms", 0.08, 1, [](const serving::Outcome& run) { return 1000 * run.kv_transfer.seconds(); }},
});

// The groups of one publisher are not independent, and their names begin alike.
std::string publisher_of(const std::string& group) { return group.substr(0, group.find('_')); }

// The runs of one model on one machine share its software's quirks, so n of them count as the square root of n.
std::map<std::string, double> weights_of_runs(const std::vector<nlohmann::json>& cases) {
  constexpr double kWeightOfLoneRun = 1.5;
  // The engines of earlier years have since been rewritten, so their runs are scored but not fitted.
  constexpr int kFirstYear = 2025;
  const auto set_up_of = [](const nlohmann::json& entry) {
    return nlohmann::json::array(
               {entry["group"], entry["cluster"]["gpu"], entry["model"]["name"], entry["deployment"]["engine"]})
        .dump();
  };
  std::map<std::string, double> counts;
  for (const nlohmann::json& entry : cases) ++counts[set_up_of(entry)];
  std::map<std::string, double> weights;
  for (const nlohmann::json& entry : cases) {
    const bool is_current = entry["software"]["year"] >= kFirstYear;
    weights[entry["id"]] = is_current ? kWeightOfLoneRun / std::sqrt(counts[set_up_of(entry)]) : 0;
  }
  return weights;
}

// A load that responds to the constants much as the whole does.
serving::Load shortened(serving::Load load) {
  constexpr int kRoundsOfClients = 4;
  constexpr int kOpenRequests = 400;
  const int enough = load.concurrency > 0 ? kRoundsOfClients * load.concurrency : kOpenRequests;
  load.requests = std::min(request_count(load), enough);
  return load;
}

decltype(Observation::predict) figures_of(serving::Scenario scenario, std::vector<ServingFigure> figures) {
  return [shared = std::make_shared<serving::Scenario>(std::move(scenario)),
          figures = std::move(figures)](const cost_models::Profile& profile) {
    const serving::Outcome outcome = simulate(*shared, profile);
    std::vector<double> times;
    times.reserve(figures.size());
    for (const ServingFigure& figure : figures) times.push_back(figure.of(outcome));
    return times;
  };
}

// Leaves out the constants of other engines and GPUs, and those of parts that the deployment does not have.
decltype(Observation::may_depend_on) constants_of(const serving::Scenario& scenario) {
  const serving::Deployment& deployment = scenario.deployment;
  input::Names unused;
  if (scenario.model.experts.count == 0) unused = {"serving.experts_", "serving.routing_spread", "serving.load_spread"};
  if (!deployment.is_disaggregated()) unused.insert(unused.end(), {"serving.transfer_", "serving.proxy_ms"});
  const auto has = [&](int serving::Layout::*degree) {
    return std::ranges::any_of(deployment.pools, [&](const serving::Pool& pool) { return pool.layout.*degree > 1; });
  };
  if (!has(&serving::Layout::pp)) unused.emplace_back("serving.stage_us");
  if (!has(&serving::Layout::attention_dp)) unused.emplace_back("serving.lockstep_us");
  const input::Names keys = {name_of(deployment.engine), name_of(scenario.cluster.gpu(0).generation)};
  return [unused, keys](const cost_models::Constant& constant) {
    const std::string_view name = constant.name;
    if (std::ranges::any_of(unused, [&](std::string_view start) { return name.starts_with(start); })) return false;
    const std::size_t slash = name.find('/');
    return slash == std::string_view::npos || std::ranges::count(keys, name.substr(slash + 1)) > 0;
  };
}

}  // namespace

std::vector<Observation> serving_observations(const std::string& folder) {
  const std::vector<nlohmann::json> cases = read_cases(folder + "/serving.jsonl");
  const std::map<std::string, double> weights = weights_of_runs(cases);
  std::vector<Observation> observations;
  for (const nlohmann::json& entry : cases) {
    std::vector<std::string> warnings;
    serving::Scenario scenario = {
        topology::read_cluster(part(entry, "cluster")), traces::read_model(part(entry, "model")),
        serving::read_deployment(part(entry, "deployment")), serving::read_load(part(entry, "load"), warnings)};
    Observation observation = {
        .id = entry["id"], .source = publisher_of(entry["group"]), .may_depend_on = constants_of(scenario)};
    const double weight = weights.at(entry["id"]);
    std::vector<ServingFigure> figures;
    for (const ServingFigure& figure : kServingFigures) {
      if (!entry["measured"].contains(figure.key)) continue;
      const double measured = entry["measured"][figure.key];
      const bool is_rate = &figure == kServingFigures.data();
      observation.points.push_back({is_rate ? 1000 / measured : measured, figure.noise, weight * figure.weight});
      figures.push_back(figure);
    }
    observation.predict = figures_of(scenario, figures);
    scenario.load = shortened(scenario.load);
    observation.surrogate = figures_of(scenario, figures);
    observations.push_back(std::move(observation));
  }
  return observations;
}

}  // namespace hopcast::validate
