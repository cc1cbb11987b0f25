#include "hopcast/tools/render/launch/engine_command.hpp"

#include <algorithm>
#include <filesystem>
#include <map>

#include <fmt/format.h>

#include "hopcast/serving/description/drawing.hpp"
#include "hopcast/tools/render/format.hpp"
#include "hopcast/tools/render/launch/engines/writers.hpp"

namespace hopcast::tools {
namespace {

using ShellCommand = std::vector<std::string>;  // its lines

// No letter of the text can end the comment.
std::string remark(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(
      line, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return "# " + paragraph(line, "# ");
}

// What MODEL must be, to be served in the deployment's formats.
struct Checkpoint {
  bool is_quantised_on_loading = false;
  std::string other_formats;  // empty if the model's own checkpoint will do
};

Checkpoint checkpoint_for(const serving::Service& service, const EngineWriter& writer) {
  using serving::Format;
  using traces::ops::Module;
  const traces::Model& model = service.model();
  const bool has_experts = model.experts.count > 0;
  const auto formats = [&](const serving::Deployment& deployment) {
    return std::pair(format_of(model, deployment, has_experts ? Module::routed_experts : Module::mlp),
                     format_of(model, deployment, Module::mixer));
  };
  const auto stored = formats(serving::Deployment());
  const auto served = formats(service.deployment());
  if (served == stored) return {};
  if (writer.quantises_to_fp8 && stored == std::pair(Format::bf16, Format::bf16) &&
      served == std::pair(Format::fp8, Format::fp8))
    return {.is_quantised_on_loading = true};
  return {.other_formats = fmt::format("its {} in {} and its attention in {}", has_experts ? "experts" : "MLPs",
                                       name_of(served.first), name_of(served.second))};
}

std::string checkpoint_lines(const serving::Service& service, const Checkpoint& checkpoint,
                             std::string_view model_argument) {
  std::string about = fmt::format("MODEL is a folder or a Hugging Face name: a checkpoint of {}", model_argument);
  if (!checkpoint.other_formats.empty()) about += fmt::format(" that has {}", checkpoint.other_formats);
  about += checkpoint.is_quantised_on_loading
               ? ". The engine quantises it to fp8 as it loads; for one that is in fp8 already, remove --quantization."
               : ". The engine takes the weights' format from it.";
  std::error_code ignored;
  const bool is_at_hand = checkpoint.other_formats.empty() && std::filesystem::is_directory(model_argument, ignored);
  std::string text = remark(about) + (is_at_hand ? fmt::format("MODEL=${{MODEL:-{}}}\n", shell_word(model_argument))
                                                 : ": \"${MODEL:?give the checkpoint to serve}\"\n");
  if (service.deployment().speculative_tokens > 0 && service.model().mtp_layers == 0) {
    text += remark("The model has no layers of its own that draft, so DRAFT_MODEL is an EAGLE-3 drafter for it.") +
            ": \"${DRAFT_MODEL:?give the drafter}\"\n";
  }
  return text;
}

std::string flags_array(const ServerPool& pool) {
  return std::array{"SERVER_ARGS", "PREFILL_ARGS", "DECODE_ARGS"}[static_cast<int>(pool.pool.role)];
}

// All that the script does, before it is laid out.
struct EngineScript {
  std::vector<std::string> installs;
  std::vector<std::string> notes;
  std::string files;
  std::string arrays;
  std::map<int, std::vector<ShellCommand>> commands;  // by node; there is an entry for each node that is used
  int front_node = 0;
};

void add_servers(EngineScript& script, const EngineWriter& writer, const ServerPool& pool, const PoolOptions& options,
                 bool has_router) {
  script.files += options.files;
  script.arrays += fmt::format("{}=(\n  {}\n)\n", flags_array(pool), fmt::join(options.flags, "\n  "));
  for (const std::string& note : options.notes) {
    if (std::ranges::count(script.notes, note) == 0) script.notes.push_back(note);
  }
  for (const Server& server : pool.servers) {
    for (int index = 0; const ServerPart& part : server.parts) {
      const std::string listening = has_router || index > 0
                                        ? fmt::format("--host \"{}\" --port {}", part.host, server.port)
                                        : std::string(kFrontFlags);
      const std::string flags = fmt::format("\"${{{}[@]}}\" {}", flags_array(pool), listening);
      std::vector<ShellCommand>& of_node = script.commands[part.node];
      ShellCommand command = writer.start({pool, server, index++, options.variables, flags});
      if (command.empty()) continue;
      command.back() += " \"$@\"";
      of_node.push_back(std::move(command));
    }
  }
}

std::string in_background(const std::vector<ShellCommand>& commands, const std::string& indent) {
  std::string text;
  for (const ShellCommand& command : commands)
    text += fmt::format("{}{} &\n", indent, fmt::join(command, " \\\n  " + indent));
  return text;
}

std::string node_lines(const EngineScript& script) {
  if (script.commands.size() == 1) return "";
  const int count = script.commands.rbegin()->first + 1;
  return fmt::format(
      "read -ra nodes <<< \"${{NODES:?give the addresses of the nodes in order, with spaces between}}\"\n"
      ": \"${{nodes[{}]:?NODES needs {} addresses}}\" \"${{NODE_RANK:?give each node its number, from 0}}\"\n",
      count - 1, count);
}

std::string starting_lines(const EngineScript& script) {
  std::string text = remark("When one of this node's programs ends, so do the others.") +
                     fmt::format("trap 'kill $(jobs -p) 2>/dev/null || true{}' EXIT\n",
                                 script.files.empty() ? "" : "; rm -r \"$files\"");
  if (script.commands.size() == 1) return text + in_background(script.commands.begin()->second, "") + "wait -n\n";
  text += "case $NODE_RANK in\n";
  for (const auto& [node, commands] : script.commands) {
    if (!commands.empty()) text += fmt::format("  {})\n{}    ;;\n", node, in_background(commands, "    "));
  }
  return text + "  *)\n    echo \"Node $NODE_RANK has nothing to start.\"\n    exit\n    ;;\nesac\nwait -n\n";
}

std::string heading_lines(const EngineScript& script, const EngineWriter& writer, std::string_view summary) {
  std::string text = "#!/bin/bash\n" + remark(summary) + "#\n" +
                     remark(fmt::format("This is for {}. To install that:", writer.release));
  for (const std::string& line : script.installs) text += "#   " + line + "\n";
  const bool has_several_nodes = script.commands.size() > 1;
  text +=
      remark(fmt::format("Run this file with bash{}. Its own arguments go to every server. It takes requests at "
                         "SERVE_HOST and SERVE_PORT{}.",
                         has_several_nodes ? " on each node, with NODES and NODE_RANK set" : "",
                         has_several_nodes ? fmt::format(" on node {}", script.front_node) : ""));
  for (const std::string& note : script.notes) text += remark(note);
  return text;
}

}  // namespace

std::string engine_launch_text(const serving::Service& service, const serving::Load& load,
                               std::string_view model_argument, std::string_view summary) {
  const serving::Deployment& deployment = service.deployment();
  const EngineWriter writer =
      std::array{vllm_writer, sglang_writer, trtllm_writer}[static_cast<int>(deployment.engine)]();
  // Only the lengths are wanted here, so any rate will do for a load that has none.
  const serving::Longest longest = longest_of(draw_requests(load.says_how_much() ? load : at_rate(load, 1)));
  const std::vector<ServerPool> pools = server_pools(service, longest);
  const Checkpoint checkpoint = checkpoint_for(service, writer);
  const bool has_router = pools.size() > 1 || pools[0].servers.size() > 1;

  EngineScript script = {.installs = {std::string(writer.install)}, .front_node = pools[0].servers[0].parts[0].node};
  for (const ServerPool& pool : pools) {
    PoolOptions options = writer.options(pool);
    if (checkpoint.is_quantised_on_loading) options.add("--quantization", "fp8");
    add_servers(script, writer, pool, options, has_router);
  }
  if (has_router) {
    const RouterLaunch router = writer.router(pools);
    if (!router.install.empty()) script.installs.push_back(router.install);
    if (!router.note.empty()) script.notes.push_back(router.note);
    const auto has_replicas = [](const ServerPool& pool) { return pool.servers.size() > 1; };
    if (launched_router(deployment) != deployment.router && std::ranges::any_of(pools, has_replicas))
      script.notes.emplace_back(
          "The router takes the replicas strictly in turn, which is more even than was simulated.");
    script.files += router.files;
    script.commands[script.front_node].push_back(router.lines);
  }
  return heading_lines(script, writer, summary) + "set -e\n\n" + checkpoint_lines(service, checkpoint, model_argument) +
         ": \"${SERVE_HOST:=127.0.0.1}\" \"${SERVE_PORT:=8000}\"\n" + node_lines(script) +
         remark("GPUs are numbered by their places on the bus.") + "export CUDA_DEVICE_ORDER=PCI_BUS_ID\n\n" +
         (script.files.empty() ? "" : "files=$(mktemp -d)\n" + script.files + "\n") + script.arrays + "\n" +
         starting_lines(script);
}

}  // namespace hopcast::tools
