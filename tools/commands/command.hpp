// The commands, apart from any command line: flags go in, and an answer comes out as JSON and as text.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

#include "hopcast/cost_models/platform.hpp"
#include "hopcast/planner/moe/setup.hpp"
#include "hopcast/planner/scenario.hpp"
#include "hopcast/tools/render/answer.hpp"

namespace hopcast::tools {

struct Request {
  input::Object flags;            // by name, with underscores for dashes; job keys among them
  std::vector<std::string> sets;  // "cluster.nic_gbps=200"
  std::vector<std::string> files;
  std::map<std::string, std::vector<std::string>> repeated;  // every value of the flags that Command::repeats names
  std::function<void(double)> progress;
  // For a search to ask, from any thread, whether to end with its best so far. If it is ever told so, the answer is
  // marked as interrupted. May be empty.
  std::function<bool()> interrupted;
  std::vector<std::string> warnings;
  bool is_trial = false;  // asked again only for its figures, so advice is not worked out
  bool has_report = false;
  std::function<void(const std::string&)> announce = {};  // a line about a part that is done; may be empty
};

inline bool is_interrupted(const Request& request) { return request.interrupted && request.interrupted(); }

struct Flag {
  std::string_view name;
  std::string_view value;  // as help shows it; empty for a switch, and "BOOL" for a switch that may take a value
  std::string_view help;   // empty to hide it
  bool positional = false;
  std::string_view group = "Options";
  bool is_output = false;  // it names a file that the command writes
};

constexpr Flag output_flag(std::string_view name, std::string_view help) {
  return {.name = name, .value = "FILE", .help = help, .is_output = true};
}

inline constexpr Flag kModelFlag = {.name = "model",
                                    .value = "FILE|PRESET",
                                    .help = "A Hugging Face config.json or its folder, a model file or a preset",
                                    .group = "Inputs"};

struct Command {
  std::string_view name;
  std::string_view summary;
  std::vector<std::string_view> examples;
  std::vector<Flag> flags;
  std::string_view files;  // what they are, if it takes any
  bool takes_cluster = true;
  bool takes_job = false;
  Answer (*run)(Request&) = nullptr;
  input::Names repeats;  // flags that may be given more than once
};

Command plan_command();
Command simulate_command();
Command serving_command();
Command capacity_command();
Command compare_command();
Command moe_command();
Command tune_command();
Command transfer_command();
Command collective_command();
Command traffic_command();
Command trace_command();
Command topology_command();
Command doctor_command();
Command calibrate_command();
Command validate_command();
Command list_command();

// "--micro-batch"
std::string flag_name(std::string_view key);
// A command to paste into a shell, from keys and their values.
std::string command_text(std::string_view command, const std::vector<std::pair<std::string, std::string>>& flags);

// With the --set values of one part. `parts` are those that the command has.
input::Object with_sets(input::Object file, std::string_view part, const Request& request, const input::Names& parts);

// From the flags alone.
input::Object open_cluster(Request& request);
// From the flags, with --set applied.
input::Object cluster_file(Request& request);
input::Object with_cluster_sets(const input::Object& file, const Request& request);
topology::Cluster load_cluster(Request& request);
cost_models::Profile load_profile(const Request& request);
planner::Scenario load_scenario(Request& request);
planner::Scenario load_scenario(Request& request, topology::Cluster cluster);

struct LayerInputs {
  topology::Cluster cluster;
  cost_models::Profile profile;
  planner::LayerSetup setup;
  Json inputs;  // from which `validate` can set it up again
};
LayerInputs load_layer(Request& request);

void add_warnings(Request& request, const cost_models::Platform& platform);

}  // namespace hopcast::tools
