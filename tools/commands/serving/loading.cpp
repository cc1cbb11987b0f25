#include "hopcast/tools/commands/serving/loading.hpp"

#include <filesystem>

#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

constexpr std::array<std::string_view, 2> kLimitKeys = {"max_ttft_ms", "max_tpot_ms"};

input::Object with_serving_sets(const input::Object& file, std::string_view part, const Request& request) {
  return with_sets(file, part, request, {"cluster", "model", "deployment", "load"});
}

input::Object open_part(const Request& request, std::string_view part) {
  return request.flags.has(part) ? input::Object::load(request.flags.text(part)) : input::Object(flag_name(part));
}

}  // namespace

std::vector<Flag> serving_flags() {
  return {kLoadFlag,
          kDeploymentFlag,
          {.name = kLimitKeys[0], .value = "X", .help = "Limit on the time to the first token", .group = "Serving"},
          {.name = kLimitKeys[1], .value = "X", .help = "Limit on the time of each later token", .group = "Serving"}};
}

bool asks_about_serving(const Request& request, const input::Names& training_flags, const input::Names& own_flags) {
  const input::Object& flags = request.flags;
  const bool serves = flags.has("load");
  input::Names refused = serves ? training_flags : own_flags;
  if (serves) {
    refused.emplace_back("job");
    for (const traces::Key& key : traces::job_keys()) refused.push_back(key.name);
  } else {
    for (const Flag& flag : serving_flags()) refused.push_back(flag.name);
  }
  for (const std::string_view name : refused) {
    if (!flags.has(name)) continue;
    flags.fail(name, serves ? "this does not go with --load; the keys of serving are in --deployment and --load, or "
                              "are given as in --set deployment.tp=4"
                            : "this needs --load");
  }
  return serves;
}

topology::Cluster load_serving_cluster(Request& request) {
  return topology::read_cluster(with_serving_sets(open_cluster(request), "cluster", request));
}

traces::Model load_served_model(Request& request) {
  if (!request.flags.has("model"))
    request.flags.fail("model",
                       "this is required: a config.json, or a preset such as llama-3.1-8b (see `hopcast list`)");
  const auto with_model_sets = [&](const input::Object& file) { return with_serving_sets(file, "model", request); };
  traces::Model model =
      traces::read_model(traces::open_model(request.flags.text("model"), request.warnings, with_model_sets));
  for (std::string& note : approximations(model)) request.warnings.push_back(std::move(note));
  return model;
}

input::Object deployment_file(const Request& request) {
  return with_serving_sets(open_part(request, "deployment"), "deployment", request);
}

input::Object load_file(const Request& request) {
  input::Object file = open_part(request, "load");
  if (file.has("request_trace")) {
    std::error_code ignored;
    const std::filesystem::path beside =
        std::filesystem::path(file.source()).parent_path() / file.text("request_trace");
    if (exists(beside, ignored)) file = file.with_text("request_trace", beside.string(), file.where("request_trace"));
  }
  for (const std::string_view key : kLimitKeys) {
    if (request.flags.has(key)) file = file.with_text(key, request.flags.text(key), flag_name(key));
  }
  return with_serving_sets(file, "load", request);
}

serving::Scenario load_serving(Request& request) {
  if (!request.flags.has("load")) {
    throw input::Error("--load", R"(this is required: a file such as {"input_tokens": 1000, "output_tokens": 200, )"
                                 R"("requests_per_s": 5})");
  }
  return {load_serving_cluster(request), load_served_model(request), serving::read_deployment(deployment_file(request)),
          serving::read_load(load_file(request), request.warnings)};
}

}  // namespace hopcast::tools
