#include "hopcast/tools/cli/description.hpp"

#include <algorithm>

#include "hopcast/planner/questions/offers_file.hpp"
#include "hopcast/serving/description/deployment.hpp"
#include "hopcast/serving/description/load.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/topology/cluster_file.hpp"
#include "hopcast/topology/long_form.hpp"
#include "hopcast/topology/short_form.hpp"
#include "hopcast/traces/job/job.hpp"
#include "hopcast/traces/model/model_file.hpp"

namespace hopcast::tools {
namespace {

Json keys_json(std::initializer_list<input::KeyTable> tables) {
  Json keys;
  for (const input::KeyTable& table : tables) {
    for (const input::FileKey& key : table.rows()) {
      Json& entry =
          keys[std::string(key.name)] = {{"type", name_of(key.type)}, {"help", key.help}, {"choices", Json::array()}};
      for (const std::string_view choice : key.choices) entry["choices"].push_back(choice);
      if (key.range.high > 0) entry["range"] = {key.range.low, key.range.high};
    }
  }
  return keys;
}

// By the kind of object that has them. A cluster of one type of node has those of a node too.
Json file_keys_json() {
  return {{"cluster", keys_json({topology::cluster_key_table()})},
          {"node", keys_json({topology::node_key_table(), topology::short_form_key_table(), topology::pcie_key_table(),
                              topology::long_form_key_table()})},
          {"gpu", keys_json({topology::gpu_key_table()})},
          {"device", keys_json({topology::device_key_table()})},
          {"link", keys_json({topology::link_key_table(), topology::pcie_key_table()})},
          {"model", keys_json({traces::model_key_table()})},
          {"deployment", keys_json({serving::deployment_key_table()})},
          {"pool", keys_json({serving::pool_key_table()})},
          {"load", keys_json({serving::load_key_table()})},
          {"offer", keys_json({planner::offer_key_table()})}};
}

}  // namespace

std::string describe_commands(const CLI::App& app) {
  Json description = {{"version", HOPCAST_VERSION}};
  for (const CLI::App* command : app.get_subcommands({})) {
    Json& entry = description["commands"][command->get_name()];
    entry["summary"] = command->get_description();
    for (const CLI::Option* option : command->get_options()) {
      std::string name = option->get_single_name();
      std::ranges::replace(name, '-', '_');
      std::string help = option->get_description();
      std::ranges::replace(help, '\n', ' ');
      Json& flag = entry["flags"][name];
      flag["value"] = option->get_expected_max() == 0 ? "" : option->get_type_name();
      flag["help"] = help;
      flag["positional"] = option->get_positional();
      flag["repeats"] = option->get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
    }
  }
  for (const traces::Key& key : traces::job_keys()) {
    Json& entry = description["job_keys"][std::string(key.name)] = {
        {"value", key.value}, {"help", key.help}, {"group", key.group}, {"choices", Json::array()}};
    for (const std::string_view choice : key.choices) entry["choices"].push_back(choice);
    if (key.range.high > 0) entry["range"] = {key.range.low, key.range.high};
  }
  description["file_keys"] = file_keys_json();
  return description.dump(2);
}

}  // namespace hopcast::tools
