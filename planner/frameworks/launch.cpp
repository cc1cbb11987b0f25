#include "hopcast/planner/frameworks/launch.hpp"

#include <algorithm>
#include <filesystem>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "hopcast/cost_models/collectives/settings.hpp"
#include "hopcast/planner/frameworks/dialects.hpp"
#include "hopcast/planner/frameworks/megatron_arithmetic.hpp"
#include "hopcast/planner/frameworks/model_shape.hpp"
#include "hopcast/planner/frameworks/reading/leftovers.hpp"
#include "hopcast/planner/frameworks/reading/trainer.hpp"
#include "hopcast/planner/frameworks/rules.hpp"
#include "hopcast/planner/frameworks/titan_flavors.hpp"
#include "hopcast/planner/idle_keys.hpp"
#include "hopcast/traces/job/software_in_use.hpp"
#include "hopcast/traces/lowering/parts.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::planner {
namespace {

using Json = nlohmann::ordered_json;

// The two keys without which no job can be read, for where their values do not matter.
input::Object any_batch() { return input::Object::parse(R"({"seq_len": 1, "global_batch": 1})", ""); }

// Facts of the data and the machine, and choices that are made in the model's code: no setting could hold these.
bool belongs_in_note(Dialect dialect, std::string_view key) {
  const auto is = [&](const input::Names& names) { return std::ranges::count(names, key) > 0; };
  if (dialect == Dialect::nccl_env) return true;
  if (dialect == Dialect::deepspeed &&
      is({"seq_len", "recompute", "recompute_share", "recompute_modules", "offload_activations", "attention",
          "fused_norm", "fused_elementwise", "compile", "dropout", "loss", "lora_rank", "lora_targets"}))
    return true;
  if (dialect == Dialect::torchtitan && key == "attention") return true;
  return is({"routing", "zipf", "hot_share", "expert_load", "load_layer", "seed", "jitter", "jitter_steps", "storage",
             "sample_bytes", "cache_hit_rate", "input_prefetch"});
}

constexpr auto kKeysOfRecipe = std::to_array<std::string_view>({"framework",
                                                                "seq_len",
                                                                "global_batch",
                                                                "micro_batch",
                                                                "tp",
                                                                "cp",
                                                                "cp_mode",
                                                                "pp",
                                                                "schedule",
                                                                "virtual_stages",
                                                                "layer_split",
                                                                "zero",
                                                                "shard_group",
                                                                "reshard_after_forward",
                                                                "sequence_parallel",
                                                                "overlap_tp",
                                                                "ep",
                                                                "moe_backend",
                                                                "overlap_ep",
                                                                "recompute",
                                                                "recompute_share",
                                                                "loss",
                                                                "master_weights",
                                                                "moment_dtype",
                                                                "reduce_dtype",
                                                                "lora_rank",
                                                                "lora_targets"});

// The keys that the settings come close to, and that their reader takes from the note.
Json approximated_keys(Dialect dialect, const traces::Job& job) {
  const Json wanted = to_json(job);
  Json note = Json::object();
  const auto keep_if = [&](bool is_approximate, std::string_view key) {
    if (is_approximate) note[key] = wanted[key];
  };
  using traces::AttentionKernel;
  keep_if(!job.framework.has_first_version, "framework_version");
  if (dialect == Dialect::torchtitan && takes_recipe(job)) {
    // A recipe is Python, which is not read, so the note has all that it holds.
    for (const std::string_view key : kKeysOfRecipe) keep_if(wanted.contains(key), key);
    // This schedule implies the key, which would be warned of as idle if it were stated without experts to exchange.
    if (job.schedule == traces::Schedule::dualpipev && job.overlap_ep && job.ep == 1) note.erase("overlap_ep");
  } else if (dialect == Dialect::megatron) {
    keep_if(job.options.sync.compression == traces::Compression::bits16, "gradient_compression");
    keep_if(job.attention == AttentionKernel::flash3 || job.attention == AttentionKernel::flash4, "attention");
  } else if (dialect == Dialect::torchtitan) {
    keep_if(job.framework.name == "fsdp", "framework");
    keep_if(job.recompute == traces::Recompute::selective, "recompute");
    // Its asynchronous TP is a pass of the compiler.
    if (job.tp > 1 && job.overlap_tp && !job.options.software.compile) note["compile"] = false;
  } else if (dialect == Dialect::deepspeed) {
    keep_if(job.framework.name == "generic", "framework");
    keep_if(true, "seq_len");
  }
  return note;
}

Settings settings_for(Dialect dialect, const traces::Model& model, const traces::Job& job, int gpus) {
  if (dialect == Dialect::megatron) return megatron_settings(model, job, gpus);
  if (dialect == Dialect::deepspeed) return deepspeed_settings(model, job, gpus);
  if (dialect == Dialect::torchtitan && !takes_recipe(job)) return torchtitan_settings(model, job, gpus);
  return Settings();
}

std::string named_value(const std::string& key, const Json& value) {
  return fmt::format("{} {}", key, value.is_string() ? value.get<std::string>() : value.dump());
}

// How a model is served has no bearing on how it is trained, so it goes in the note.
Json served_keys(const traces::Model& model) {
  Json keys = Json::object();
  if (model.experts.weights != traces::WeightFormat::bf16) keys["expert_weights"] = name_of(model.experts.weights);
  const auto add = [&](const char* key, double traces::WeightBits::*member) {
    if (model.bits.*member != traces::WeightBits().*member) keys[key] = model.bits.*member;
  };
  add("attention_bits", &traces::WeightBits::attention);
  add("mlp_bits", &traces::WeightBits::mlp);
  add("shared_expert_bits", &traces::WeightBits::shared_experts);
  add("expert_bits", &traces::WeightBits::experts);
  add("output_bits", &traces::WeightBits::output);
  return keys;
}

void add_model(Translation& translation, const traces::Model& model, int seq_len, std::string_view version) {
  Settings shape;
  add_megatron_model(shape, model, seq_len, version);
  for (const Setting& setting : shape.list()) translation.settings.add(setting.name, setting.values);
  Json noted = {{"name", model.name}};
  noted.update(served_keys(model));
  input::Object& note = translation.settings.note;
  note = note.with("model", noted.dump(-1, ' ', false, Json::error_handler_t::replace), "");
  std::vector<std::string> warnings;
  traces::Model back;
  // A model without attention has no shape that Megatron's arguments could give.
  if (model.has(&traces::MixerTraits::attends))
    back = traces::read_model(read_megatron_model(shape, note.object("model"), warnings));
  if (as_trained(back) != as_trained(as_megatron_states_it(model)))
    translation.lost.push_back(what_differs(model, back));
}

// A recipe names its flavor itself.
void add_flavor(Translation& translation, const traces::Model& model, std::string_view version) {
  const std::optional<TitanFlavor> flavor = find_titan_flavor(model, version);
  const std::string name = input::printable(model.name);
  if (!flavor) return translation.lost.push_back(name + ", as it has no model of that shape");
  if (model.mtp_layers > 0 && (version == kTitanWithFlags || flavor->family != "deepseek_v3"))
    translation.lost.push_back(
        fmt::format("the prediction layers of {} (--set model.mtp_layers=0 leaves them out)", name));
  if (version != kTitanWithFlags) return;
  translation.settings.add("--model.name", flavor->family);
  translation.settings.add("--model.flavor", flavor->name);
}

void add_model_for(Translation& translation, Dialect dialect, const traces::Model& model, int seq_len,
                   std::string_view version) {
  if (dialect == Dialect::megatron) add_model(translation, model, seq_len, version);
  if (dialect == Dialect::torchtitan) add_flavor(translation, model, version);
}

void add_variables(Translation& translation, const Subject& subject, const input::Object& cluster) {
  const traces::Job& job = subject.job;
  Settings& settings = translation.settings;
  const Settings of_cluster = nccl_variables(cluster);
  for (const Setting& variable : of_cluster.list()) settings.add(variable.name, variable.values);
  const cost_models::NcclSettings nccl = cost_models::read_nccl_settings(cluster);
  const traces::SyncAlgorithm algorithm = job.options.sync.algorithm;
  if (algorithm == traces::SyncAlgorithm::hierarchical)
    translation.lost.emplace_back("gradient_algorithm hierarchical");
  if (algorithm == traces::SyncAlgorithm::ring || algorithm == traces::SyncAlgorithm::tree) {
    if (of_cluster.peek("NCCL_ALGO"))
      translation.lost.emplace_back("gradient_algorithm beside the cluster's NCCL_ALGO");
    const bool is_tree = algorithm == traces::SyncAlgorithm::tree;
    const char* by_operation = is_tree         ? "allreduce:tree"
                               : job.zero == 0 ? "allreduce:ring"
                                               : "allgather:ring;reducescatter:ring";
    // Older versions take one list for all, and use the ring for an operation that it leaves without an algorithm.
    settings.add("NCCL_ALGO", nccl.version >= cost_models::kStrictNcclVersion ? by_operation
                              : is_tree                                       ? "Tree"
                                                                              : "Ring");
  }
  for (const Variable& variable : needed_variables(job.framework, subject)) settings.add(variable.name, variable.value);
}

}  // namespace

input::Object with_nccl_variables(input::Object cluster, Settings& settings) {
  for (const Setting& setting : settings.list()) {
    if (setting.name.starts_with("NCCL_") && settings.doubt(setting.name).empty())
      cluster = cluster.with("nccl_env." + setting.name, settings.take(setting.name).value_or(""),
                             settings.source() + ": " + input::printable(setting.name));
  }
  return cluster;
}

std::optional<input::Object> read_launch_model(LaunchFile& file, std::vector<std::string>& warnings) {
  Settings& settings = file.settings;
  settle_doubts(settings, input::Object());
  if (file.dialect == Dialect::trainer) return read_trainer_model(settings, warnings);
  if (file.dialect == Dialect::torchtitan) return read_torchtitan_model(settings);
  if (file.dialect != Dialect::megatron || !settings.peek("--num-layers")) return std::nullopt;
  const input::Object named =
      input::Object(settings.source()).with_text("name", std::filesystem::path(settings.source()).stem().string(), "");
  return read_megatron_model(settings, settings.note.has("model") ? settings.note.object("model").over(named) : named,
                             warnings);
}

input::Object read_launch_job(LaunchFile& file, const traces::Model& model, int gpus) {
  Settings& settings = file.settings;
  settle_doubts(settings, input::Object().with_text("model", model.name, ""));
  Json noted = Json::parse(settings.note.dump());
  noted.erase("model");
  input::Object job = input::Object::parse(noted.dump(), settings.source());
  if (file.dialect == Dialect::megatron) read_megatron(settings, model, gpus, job);
  if (file.dialect == Dialect::deepspeed) read_deepspeed(settings, model, gpus, job);
  if (file.dialect == Dialect::torchtitan) read_torchtitan(settings, model, gpus, job);
  if (file.dialect == Dialect::trainer) read_trainer(settings, model, gpus, job);
  if (!job.has("layer_split") || noted.contains("layer_split")) return job;
  // A split that the job would have anyway is left out, so that other degrees can be tried on the same file.
  const input::Object plain = job.with("layer_split", "null", "");
  const bool is_usual = layer_split(model, traces::read_job(plain.over(any_batch()))) ==
                        traces::read_job(job.over(any_batch())).layer_split;
  return is_usual ? plain : job;
}

Translation translate_job(Dialect dialect, const traces::Model& model, const traces::Job& job, int gpus) {
  Translation translation = {settings_for(dialect, model, job, gpus)};
  const Json wanted = to_json(job);
  Json note = dialect == Dialect::nccl_env ? wanted : approximated_keys(dialect, job);
  if (dialect != Dialect::nccl_env && job.serves())
    return {translation.settings, {named_value("phase", wanted["phase"])}};
  LaunchFile file = {dialect == Dialect::torchtitan && takes_recipe(job) ? Dialect::nccl_env : dialect,
                     translation.settings};
  file.settings.note = input::Object::parse(note.dump(), "");
  const traces::Job read = traces::read_job(read_launch_job(file, model, gpus));
  Json back = to_json(read);
  const bool splits_alike = layer_split(model, read) == layer_split(model, job);
  // A switch that one of them names may be what the other has anyway.
  const Json wanted_software = software_in_use(model, job);
  const Json read_software = software_in_use(model, read);
  const auto acts_alike = [&](const std::string& key) {
    // FSDP's ZeRO-3 without resharding is its ZeRO-2.
    if (key == "zero" || key == "reshard_after_forward")
      return job.has_native_state() && job.zero == 3 && read.zero == 2 && !reshards_after_forward(job);
    return wanted_software.contains(key) && read_software.value(key, Json()) == wanted_software[key];
  };
  for (const auto& [key, value] : wanted.items()) {
    if (back.value(key, Json()) != value && !acts_alike(key)) {
      const bool is_noted = belongs_in_note(dialect, key) || !what_key_lacks(key, model, job, gpus).empty() ||
                            (key == "layer_split" && splits_alike);
      if (is_noted) {
        note[key] = value;
      } else {
        translation.lost.push_back(named_value(key, value));
      }
    }
    back.erase(key);
  }
  // These come with the settings, and the job has none of them.
  for (const auto& [key, value] : back.items()) {
    if (key != "layer_split" && !acts_alike(key)) translation.lost.push_back("it without " + named_value(key, value));
  }
  if (translation.lost.empty() && !splits_alike)
    translation.lost.push_back(named_value("layer_split", layer_split(model, job)));
  translation.settings.note = input::Object::parse(note.dump(-1, ' ', false, Json::error_handler_t::replace), "");
  return translation;
}

Settings nccl_variables(const input::Object& cluster) {
  Settings settings;
  const input::Object variables = cluster.has("nccl_env") ? cluster.object("nccl_env") : input::Object();
  const cost_models::NcclSettings nccl = cost_models::read_nccl_settings(cluster);
  for (const std::string& name : variables.keys()) {
    if (name.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_") != std::string::npos)
      variables.fail(name, "not the name of a variable");
    if (variables.has(name))
      settings.add(name, nccl.respelled.contains(name) ? nccl.respelled.at(name) : variables.text(name));
  }
  return settings;
}

traces::Framework framework_for(Dialect dialect, const traces::Job& job) {
  if (dialect == Dialect::nccl_env || job.framework.name == framework_of(dialect)) return job.framework;
  return traces::read_job(any_batch().with_text("framework", framework_of(dialect), "")).framework;
}

std::vector<std::string> lost_of_model(Dialect dialect, const traces::Model& model, std::string_view version) {
  Translation translation;
  add_model_for(translation, dialect, model, /*seq_len=*/1,
                version.empty() ? framework_for(dialect, {}).version : std::string(version));
  return translation.lost;
}

Translation translate(Dialect dialect, const traces::Model& model, const traces::Job& job, int gpus,
                      const input::Object& cluster) {
  Translation translation = translate_job(dialect, model, job, gpus);
  add_model_for(translation, dialect, model, job.seq_len, framework_for(dialect, job).version);
  if (dialect == Dialect::nccl_env) add_variables(translation, {model, job, {gpus}}, cluster);
  return translation;
}

}  // namespace hopcast::planner
