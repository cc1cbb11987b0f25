
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/render/answers/catalogues.hpp"

namespace hopcast::tools {
namespace {

Answer run_list(Request& request) {
  const input::Names names = {"clusters", "models", "gpus", "cpus", "constants"};
  const std::array<std::function<std::string(Json&)>, 5> listers = {
      list_clusters, list_models, list_gpus, list_cpus,
      [&](Json& json) { return list_constants(json, load_profile(request)); }};
  const std::vector<std::size_t> wanted = request.flags.has("what") ? std::vector{request.flags.index_in("what", names)}
                                                                    : std::vector<std::size_t>{0, 1, 2};
  Answer answer;
  for (const std::size_t index : wanted) {
    if (!answer.text.empty()) answer.text += "\n";
    answer.text += listers.at(index)(answer.json[std::string(names[index])]);
  }
  return answer;
}

}  // namespace

Command list_command() {
  return {.name = "list",
          .summary = "Show the built-in clusters, models, GPUs and CPUs, or the cost models' constants",
          .examples = {"", "models", "constants --json"},
          .flags = {{"what", "NAME", "clusters, models, gpus, cpus or constants", true},
                    {"profile", "FILE", "Constants that override the defaults"}},
          .takes_cluster = false,
          .run = run_list};
}

}  // namespace hopcast::tools
