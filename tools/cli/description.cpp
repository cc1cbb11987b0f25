#include "hopcast/tools/cli/description.hpp"

#include <algorithm>

#include "hopcast/tools/commands/command.hpp"
#include "hopcast/traces/job/job.hpp"

namespace hopcast::tools {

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
    Json& entry = description["job_keys"][std::string(key.name)] = {{"value", key.value}, {"choices", Json::array()}};
    for (const std::string_view choice : key.choices) entry["choices"].push_back(choice);
    if (key.range.high > 0) entry["range"] = {key.range.low, key.range.high};
  }
  return description.dump(2);
}

}  // namespace hopcast::tools
