#include "hopcast/tools/cli/command_line.hpp"

#include <algorithm>
#include <atomic>
#include <set>
#include <utility>

#include <CLI/CLI.hpp>
#include <fmt/core.h>

#include "hopcast/input/command_files.hpp"
#include "hopcast/sim/watch.hpp"
#include "hopcast/tools/cli/description.hpp"
#include "hopcast/tools/cli/help_topics.hpp"
#include "hopcast/tools/cli/progress_bar.hpp"
#include "hopcast/tools/commands/command.hpp"
#include "hopcast/tools/commands/support/report.hpp"

namespace hopcast::tools {
namespace {

enum Status { kAnswered, kVerdictIsNo, kBadInput, kFault };

struct Parser {
  Command command;
  CLI::App* app = nullptr;
  std::vector<std::pair<Flag, CLI::Option*>> options;
  CLI::Option* sets = nullptr;
  CLI::Option* files = nullptr;

  void add(const Flag& flag, const std::string& group) {
    const std::string help(flag.help);
    CLI::Option* option = flag.value.empty()
                              ? app->add_flag(flag_name(flag.name))
                              : app->add_option(flag.positional ? std::string(flag.name) : flag_name(flag.name))
                                    ->type_name(std::string(flag.value));
    option->description(help)->group(help.empty() ? "" : group)->take_last();
    if (std::ranges::count(command.repeats, flag.name) > 0) option->take_all();
    if (flag.value == "BOOL") option->expected(0, 1)->type_name("[BOOL]");
    if (flag.value == "FILE...") option->expected(1, -1)->allow_extra_args()->take_all();
    options.emplace_back(flag, option);
  }
};

// A first line that is too long goes on below, from its last flag that starts in time.
std::string example_lines(std::string_view command, std::string_view example) {
  constexpr std::size_t kWidth = 100;
  std::string text = fmt::format("  hopcast {} {}\n", command, example);
  if (text.find('\n') > kWidth) text.insert(text.rfind(" --", kWidth - 2), " \\\n   ");
  return text;
}

std::string examples_of(const Command& command) {
  std::string text;
  for (const std::string_view example : command.examples) text += example_lines(command.name, example);
  return text;
}

Parser add_command(CLI::App& app, const Command& command) {
  Parser parser = {command, app.add_subcommand(std::string(command.name), std::string(command.summary))};
  parser.app->group("Commands")->footer("Examples:\n" + examples_of(command))->allow_extras();
  for (const Flag& flag : command.flags) parser.add(flag, std::string(flag.group));
  parser.add({"json", "", "Print one JSON object instead of text"}, "Options");
  if (has_report(command.name)) parser.add(kReportFlag, "Options");
  if (!command.files.empty())
    parser.files = parser.app->add_option("files")
                       ->description(std::string(command.files))
                       ->type_name("FILE")
                       ->expected(0, -1)
                       ->allow_extra_args()
                       ->take_all();
  if (!command.takes_cluster) return parser;

  parser.add({"cluster", "FILE|PRESET[:NODES]", "A cluster file, or a preset from `hopcast list`"}, "Inputs");
  parser.add({"gpu", "NAME", "The GPU, for a topology file that names none"}, "Inputs");
  if (command.takes_job) {
    parser.add(kModelFlag, "Inputs");
    parser.add({"job", "FILE", "A job file, or a framework's script or config; flags win over it"}, "Inputs");
    for (const traces::Key& key : traces::job_keys()) parser.add({key.name, key.value, key.help}, heading_of(key));
  }
  parser.add({"profile", "FILE", "Constants that override the defaults"}, "Inputs");
  parser.sets =
      parser.app->add_option("--set")->description("Override any key, as in cluster.nic_gbps=200; may be repeated");
  parser.sets->type_name("PART.KEY=VALUE")->group("Inputs")->take_all();
  return parser;
}

void refuse_extras(const Parser& parser) {
  const std::vector<std::string> extras = parser.app->remaining();
  if (extras.empty()) return;
  std::vector<std::string> names = {"--set"};
  for (const auto& [flag, option] : parser.options) names.push_back(flag_name(flag.name));
  const std::string given = extras[0].substr(0, extras[0].find('='));
  const std::string hint = input::suggestion(given, {names.begin(), names.end()});
  throw input::Error(
      input::printable(given),
      fmt::format("{} of {}; {}", given.starts_with('-') ? "not a flag" : "not the value of any flag",
                  parser.command.name,
                  hint.starts_with("did") ? hint : fmt::format("see `hopcast {} --help`", parser.command.name)));
}

Request request_of(const Parser& parser) {
  refuse_extras(parser);
  Request request;
  if (parser.sets != nullptr) request.sets = parser.sets->results();
  if (parser.files != nullptr) request.files = parser.files->results();
  for (const auto& [flag, option] : parser.options) {
    const std::string origin = flag.positional ? std::string(parser.command.name) : flag_name(flag.name);
    if (option->count() == 0) {
      request.flags = request.flags.with(flag.name, "null", origin);
      continue;
    }
    if (flag.value == "FILE...") std::ranges::copy(option->results(), std::back_inserter(request.files));
    if (std::ranges::count(parser.command.repeats, flag.name) > 0)
      request.repeated[std::string(flag.name)] = option->results();
    const std::string& value = option->results().back();
    request.flags = request.flags.with_text(flag.name, value.empty() && flag.value == "BOOL" ? "true" : value, origin);
  }
  return request;
}

// Those that other files name are noted as they are read.
void note_named_files(input::CommandFiles& files, const Parser& parser, const Request& request) {
  for (const std::string& path : request.files) files.add_input(path);
  for (const auto& [flag, option] : parser.options) {
    if (option->count() == 0 || flag.value != "FILE") continue;
    const std::string& path = option->results().back();
    if (flag.is_output) {
      files.expect_output(path, flag_name(flag.name));
    } else {
      files.add_input(path);
    }
  }
}

// In the order of their first mention.
void drop_repeats(std::vector<std::string>& warnings) {
  std::set<std::string> said;
  std::erase_if(warnings, [&](const std::string& warning) { return !said.insert(warning).second; });
}

int answer(const Parser& parser, const std::vector<std::string>& arguments, const Console& console) {
  Request request = request_of(parser);
  input::CommandFiles files;
  const input::FileScope scope(&files);
  const sim::Watch watch([&] { files.stop_if_signalled(); });
  note_named_files(files, parser, request);
  const std::string report = take_report_path(request);
  std::atomic<bool> is_cut_short = false;
  if (console.interrupted) request.interrupted = [&] { return console.interrupted() && (is_cut_short = true); };
  Answer result;
  {
    ProgressBar bar(console.err);
    if (console.err_is_terminal) {
      request.progress = [&bar](double share) { bar.show(share); };
      request.announce = [&bar](const std::string& line) { bar.print_above(line); };
    }
    result = parser.command.run(request);
    if (is_cut_short) {
      result.json["interrupted"] = true;
      request.warnings.emplace_back("interrupted; this is only the best so far");
    }
    drop_repeats(request.warnings);
    result.json["warnings"] = request.warnings;
    if (!report.empty() && (result.verdict || !is_cut_short)) write_report(report, arguments, request, result);
  }
  // A caller that has given up on the answer wants no files either.
  sim::check_in();
  files.commit_outputs();
  for (const std::string& warning : request.warnings) console.err << "warning: " << warning << "\n";
  console.out << (request.flags.flag("json", false)
                      ? result.json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n"
                      : result.text)
              << std::flush;
  if (!console.out) throw input::Error("standard output", "cannot be written");
  if (is_cut_short) return kInterrupted;
  return result.verdict ? kAnswered : kVerdictIsNo;
}

int parse_and_answer(std::vector<std::string> arguments, const Console& console) {
  CLI::App app("hopcast predicts communication and step time on GPU clusters, and ranks parallel strategies.",
               "hopcast");
  app.set_version_flag("--version", "hopcast " HOPCAST_VERSION);
  app.add_flag_callback(
      "--describe", [&] { throw CLI::CallForVersion(describe_commands(app), kAnswered); },
      "Print every command and flag as JSON, for other programs");
  app.get_formatter()->column_width(kFlagColumns);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.require_subcommand(0, 1);
  if (!arguments.empty() && arguments[0] == "help") {
    arguments.erase(arguments.begin());
    arguments.insert(arguments.begin() + (arguments.empty() ? 0 : 1), "--help");
  }
  if (arguments.empty()) arguments = {"--help"};
  std::vector<Parser> parsers;
  input::Names names;
  std::string examples;
  for (const Command& command :
       {plan_command(), simulate_command(), serving_command(), capacity_command(), compare_command(), moe_command(),
        tune_command(), transfer_command(), collective_command(), traffic_command(), trace_command(),
        topology_command(), doctor_command(), calibrate_command(), validate_command(), list_command()}) {
    // Declaring the flags of every command would take longer than most answers do.
    if (arguments[0].starts_with('-') || arguments[0] == command.name) parsers.push_back(add_command(app, command));
    names.push_back(command.name);
    examples += example_lines(command.name, command.examples[0]);
  }
  app.footer("Examples:\n" + examples + "\n`hopcast COMMAND --help` shows a command's flags.");

  if (!arguments[0].starts_with('-') && std::ranges::find(names, arguments[0]) == names.end()) {
    throw input::Error(input::printable(arguments[0]), "not a command; " + input::suggestion(arguments[0], names));
  }
  try {
    app.parse(std::vector(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::Success& help) {
    for (const Parser& parser : parsers) {
      if (!parser.app->parsed()) continue;
      wrap_help(*parser.app);
      if (parser.command.takes_job) keep_help_to(*parser.app, topic_asked_for(arguments));
    }
    return app.exit(help, console.out, console.err);
  } catch (const CLI::ParseError& error) {
    throw input::Error("command line", error.what());
  }
  const auto chosen = std::ranges::find_if(parsers, [](const Parser& parser) { return parser.app->parsed(); });
  if (chosen == parsers.end())
    throw input::Error("command line", "a command is required; " + input::suggestion("", names));
  return answer(*chosen, arguments, console);
}

}  // namespace

int run_command_line(std::vector<std::string> arguments, const Console& console) {
  const auto fail = [&](std::string_view prefix, const std::exception& error, int status) {
    console.err << prefix << error.what() << "\n";
    return status;
  };
  try {
    return parse_and_answer(std::move(arguments), console);
  } catch (const input::WriteInterrupted& error) {
    return fail("", error, kInterrupted);
  } catch (const input::Error& error) {
    return fail("error: ", error, kBadInput);
  } catch (const sim::ClockOverflow& error) {
    return fail("error: ", error, kBadInput);
  } catch (const std::exception& error) {
    return fail("internal error: ", error, kFault);
  }
}

}  // namespace hopcast::tools
