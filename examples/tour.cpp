// Asks the library each kind of question. Run it from the root of the source, where its example logs are.
#include <fmt/core.h>

#include "hopcast/tools/api.hpp"

namespace {

using hopcast::cost_models::Platform;
using hopcast::planner::Scenario;
namespace planner = hopcast::planner;
namespace topology = hopcast::topology;
namespace traces = hopcast::traces;
namespace validate = hopcast::validate;

Scenario llama_on(const std::string& cluster) {
  std::vector<std::string> warnings;
  return planner::make_scenario(topology::read_cluster(topology::open_cluster(cluster)),
                                hopcast::cost_models::Profile::defaults(),
                                traces::read_model(traces::open_model("llama-3.2-1b", warnings)),
                                hopcast::input::Object::parse(R"({"seq_len": 4096, "global_batch": 64})", "the job"));
}

// The member that is set here holds, and the search chooses the rest.
void plan() {
  Scenario scenario = llama_on("dgx-h100:2");
  scenario.job.tp = 2;
  const Platform platform(scenario.cluster, scenario.profile);
  const planner::Prediction best = planner::search(scenario, platform, {.top = 1}).plans.at(0);
  fmt::print("With tp {}, the best step takes {}.\n", best.job.tp, to_string(best.step.time));
}

void compare() {
  const Scenario sound = llama_on("dgx-h100:2");
  Scenario flawed = sound;
  flawed.cluster.set_flaws({.gpu_speeds = {{3, 0.5}}});
  const planner::WhatIf what_if(sound, {});
  const planner::Difference found = planner::difference(times_of(what_if.run(sound).prediction.step),
                                                        times_of(what_if.run(flawed).prediction.step), true);
  fmt::print("One GPU at half speed adds {:.0f}%, mostly as {}.\n", 100 * found.change,
             name_of(found.causes.at(0).part));
}

void cost() {
  const std::vector<planner::Offer> offers = {{"H100", llama_on("dgx-h100"), 2.5}, {"A100", llama_on("dgx-a100"), 1.5}};
  const planner::TrainingQuote quote = quote_training(offers, {.tokens = 1e11, .days = 3, .most_gpus = 64}, {}, {});
  if (!quote.winner) return;
  const planner::Offer& offer = offers[*quote.winner];
  fmt::print("{} {} GPUs are the cheapest, at {:.0f}.\n", quote.best()->gpus, offer.name,
             cost_of(*quote.best(), offer).value_or(0));
}

void diagnose() {
  validate::MachineFiles files;
  std::vector<std::string> warnings;
  for (const char* path : {"examples/topo.txt", "examples/all_reduce_slow.log"})
    add_machine_file(files, path, {}, warnings);
  const validate::Checkup checkup = check_up(take_in(files, warnings), hopcast::cost_models::Profile::defaults());
  fmt::print("{}.\n", checkup.is_healthy ? "It is healthy" : describe(checkup.diagnosis.causes.at(0).fault));
}

// The second step is submitted while the simulation runs, when the first ends.
void schedule() {
  const Scenario scenario = llama_on("dgx-h100:2");
  const Platform platform(scenario.cluster, scenario.profile);
  planner::Session session(platform);
  const auto step = session.load(generate_trace(scenario.model, scenario.job, 4), {0, 1, 8, 9});
  session.submit(step, [&] { session.submit(step); });
  session.run();
  fmt::print("Two steps on four of the GPUs take {}.\n", to_string(session.now()));
}

}  // namespace

int main() {
  try {
    plan();
    compare();
    cost();
    diagnose();
    schedule();
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
