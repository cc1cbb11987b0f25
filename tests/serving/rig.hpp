// Small schedulers, models and services, written in a line.
#pragma once

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/serving/simulation/run.hpp"
#include "hopcast/serving/simulation/scenario.hpp"
#include "hopcast/serving/simulation/scheduler.hpp"
#include "hopcast/traces/model/model_file.hpp"
#include "tests/fixtures.hpp"

namespace hopcast::testing {

inline constexpr std::array kEngines = {serving::Engine::vllm, serving::Engine::sglang, serving::Engine::trtllm};

struct SchedulerLimits {
  int batch = 100;
  int tokens = 100;  // of a step
  double room = 1000;
  int block = 1;
  int micro_batches = 1;
  serving::Role role = serving::Role::colocated;
};

// A token takes one byte.
inline serving::SchedulerSetup scheduler_setup(serving::Engine engine, const SchedulerLimits& limits) {
  return {.rules = &serving::rules_of(engine),
          .role = limits.role,
          .settings = {.max_batch = limits.batch,
                       .max_micro_batch = limits.batch,
                       .max_batch_tokens = limits.tokens,
                       .chunked_prefill = serving::rules_of(engine).chunks_prefill,
                       .block_tokens = limits.block},
          .micro_batches = limits.micro_batches,
          .shape = {.per_token = 1},
          .cache = sim::Bytes(limits.room)};
}

// From the lengths of each prompt and its answer. All are sent at once.
inline serving::Requests requests_of(const std::vector<std::pair<int, int>>& lengths) {
  serving::Requests requests;
  for (const auto& [input, output] : lengths) requests.list.push_back({.input_tokens = input, .output_tokens = output});
  return requests;
}

inline serving::Load load_of(const std::string& members) {
  std::vector<std::string> warnings;
  return serving::read_load(object(members), warnings);
}

// A token's cache is 4 layers x 2 x 4 heads x 128 x 2 bytes.
inline constexpr const char* kSmallDense =
    R"("layers": 4, "hidden": 2048, "ffn_hidden": 8192, "heads": 16, "kv_heads": 4, "vocab": 8192)";
inline constexpr double kSmallTokenBytes = 8192;
inline constexpr const char* kSmallExperts =
    R"("layers": 4, "hidden": 2048, "heads": 16, "kv_heads": 4, "vocab": 8192, "experts": 32, "top_k": 4,
       "expert_ffn_hidden": 1024)";

// Ideal links, a host that takes no time, and kernels that owe nothing to the fitted constants of serving. A run is
// then its steps and its transfers alone.
inline const cost_models::Profile& hostless_profile() {
  static const cost_models::Profile profile = [] {
    cost_models::Profile made = ideal_profile();
    for (std::size_t index = 0; index < made.constants().size(); ++index) {
      const std::string& name = made.constants()[index].name;
      if (!name.starts_with("serving.")) continue;
      const auto ends_with = [&](const char* ending) { return name.substr(0, name.find('/')).ends_with(ending); };
      if (ends_with("_us") || ends_with("_ms") || ends_with("_gib")) made.set(index, 0, cost_models::Basis::calibrated);
      if (ends_with("_share") || ends_with("_gain") || ends_with("_scale") || ends_with("_spread"))
        made.set(index, 1, cost_models::Basis::calibrated);
    }
    set_all(made, "serving.unpack_billions_per_sm", 100);
    // A step with no launches at all is taken for a CUDA graph.
    set_all(made, "serving.launch_us", 1e-9);
    return made;
  }();
  return profile;
}

// A machine and a model, on which deployments are tried. The model is a preset's name, or the members of a file.
class ServingRig {
 public:
  ServingRig(const std::string& machine, const std::string& model, cost_models::Profile profile = hostless_profile())
      : cluster_(cluster(machine)), profile_(std::move(profile)), platform_(cluster_, profile_) {
    std::vector<std::string> warnings;
    model_ = traces::read_model(model.starts_with('"') ? object(model) : traces::open_model(model, warnings));
  }
  ServingRig(const ServingRig&) = delete;

  serving::Service service(const serving::Deployment& deployment, serving::Longest longest,
                           bool is_exact = false) const {
    return {platform_, model_, deployment, longest, is_exact};
  }
  serving::Service service(const std::string& deployment, bool is_exact = false) const {
    return service(serving::read_deployment(object(deployment)), {4096, 8192}, is_exact);
  }
  serving::Outcome run(const std::string& deployment, const std::string& load) const {
    return simulate(service(deployment), load_of(load));
  }

 private:
  topology::Cluster cluster_;
  cost_models::Profile profile_;
  cost_models::Platform platform_;
  traces::Model model_;
};

// A step in which every attention-DP rank of the pool has the same work.
inline serving::StepTime step_of(const serving::Service& service, const serving::RankWork& work, int pool = 0) {
  const std::vector ranks(service.deployment().pools[pool].layout.attention_dp, work);
  return service.instances(pool)[0].steps->time(ranks);
}

}  // namespace hopcast::testing
