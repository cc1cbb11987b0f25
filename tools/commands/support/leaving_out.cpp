#include "hopcast/tools/commands/support/leaving_out.hpp"

#include <algorithm>
#include <set>

#include "hopcast/input/replacement.hpp"
#include "hopcast/tools/commands/support/idle_input.hpp"

namespace hopcast::tools {
namespace {

// Without one of these it would be another question, and perhaps a far larger one.
bool sets_the_question(std::string_view key) {
  const input::Names keys = {"cluster", "gpu",        "nodes",        "gpus_per_node", "devices",
                             "links",   "node_types", "name",         "model",         "layers",
                             "hidden",  "heads",      "vocab",        "experts",       "profile",
                             "json",    "exact",      "tokens",       "size",          "from",
                             "to",      "seq_len",    "global_batch", "micro_batch",   "tp",
                             "pp",      "cp",         "ep",           "expert_tp",     "virtual_stages",
                             "phase",   "framework",  "precision",    "jitter_steps",  "framework_version"};
  return std::ranges::count(keys, key.substr(key.find('.') + 1)) > 0;
}

bool is_same_input(const ResolvedInput& a, const ResolvedInput& b) {
  const topology::ClusterSpec& one = a.cluster.spec();
  const topology::ClusterSpec& other = b.cluster.spec();
  // What a model computes beyond its shape is there for --emit, and is not meant to change a figure.
  std::optional<traces::Model> other_model = b.model;
  if (a.model && other_model) other_model->arithmetic = a.model->arithmetic;
  const auto is_same_group = [](const topology::NodeGroup& x, const topology::NodeGroup& y) {
    return x.count == y.count && x.type.spec() == y.type.spec();
  };
  const auto nccl_keys = [](const input::Object& file) {
    return file.text("nccl_version", "") + (file.has("nccl_env") ? file.object("nccl_env").dump() : "");
  };
  return std::ranges::equal(one.groups, other.groups, is_same_group) && one.fabric == other.fabric &&
         one.nvlink_domain == other.nvlink_domain && a.cluster.flaws() == b.cluster.flaws() &&
         nccl_keys(one.file) == nccl_keys(other.file) && a.model == other_model && a.keys == b.keys;
}

// Without its echo of the input, and without what --explain and --emit add or a trial leaves out.
Json figures_of(Json answer) {
  for (const char* key : {"inputs", "job", "strategy", "notes", "setting", "setting_name", "upgrades", "settings",
                          "wiring", "ecmp", "software", "broken_rules"})
    answer.erase(key);
  if (!answer.contains("points")) return answer;
  for (Json& point : answer["points"]) point.erase("faster_choice");
  return answer;
}

// The same question, for its figures alone.
Request bare_copy(Request request, const ResolvedInput& resolved) {
  // --emit implies a framework.
  if (request.flags.has("emit"))
    request.flags = request.flags.with_text("framework", resolved.keys["framework"].get<std::string>(), "--emit");
  for (const char* flag : {"timeline", "chakra", "chakra_ranks", "explain", "emit", "launcher"})
    request.flags = request.flags.with(flag, "null", flag_name(flag));
  request.flags = request.flags.with("json", "true", "--json");
  request.progress = nullptr;
  request.is_trial = true;
  return request;
}

struct Omission {
  std::string where;
  Request request;
};

std::vector<Omission> omissions_from(const Request& request, const planner::KeyEffects& effects) {
  std::vector<Omission> omissions;
  for (const std::string& set : request.sets) {
    const std::string key = set.substr(0, set.find('='));
    if (sets_the_question(key)) continue;
    Omission& omission = omissions.emplace_back(Omission{"--set " + input::printable(key), request});
    std::erase_if(omission.request.sets, [&](const std::string& other) { return other.starts_with(key + "="); });
  }
  for (const planner::KeyEffect& effect : effects) {
    if (!effect.is_asked_for || effect.where.starts_with("--set") || sets_the_question(effect.key)) continue;
    Omission& omission = omissions.emplace_back(Omission{effect.where, request});
    if (effect.where.starts_with("--")) {
      omission.request.flags = request.flags.with(effect.key.substr(effect.key.find('.') + 1), "null", effect.where);
    } else {
      omission.request.sets.push_back(effect.key + "=null");
    }
  }
  return omissions;
}

}  // namespace

Answer answer_and_warn(Request& request, Examined (*examine)(Request&)) {
  // A command may take flags out as it reads them.
  const Request given = request;
  Examined first = examine(request);
  warn_of_idle_keys(request, first.effects);
  if (!first.is_quick) return std::move(first.answer);

  const Json figures = figures_of(first.answer.json);
  std::set<std::string> explained;
  for (const planner::KeyEffect& effect : first.effects) {
    if (!effect.why_none.empty()) explained.insert(effect.where);
  }
  for (Omission& omission : omissions_from(bare_copy(given, first.input), first.effects)) {
    if (explained.contains(omission.where)) continue;
    try {
      const Examined trial = examine(omission.request);
      if (is_same_input(first.input, trial.input) || figures_of(trial.answer.json) != figures) continue;
      request.warnings.push_back(omission.where +
                                 " has no effect here: the answer is the same without it, because what it sets is "
                                 "not used, is not the limit, or would be chosen anyway");
    } catch (const input::WriteInterrupted&) {
      throw;
    } catch (const input::Error&) {
      // The question cannot be asked without it.
    }
  }
  return std::move(first.answer);
}

}  // namespace hopcast::tools
