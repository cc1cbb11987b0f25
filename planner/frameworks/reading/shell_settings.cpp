// The settings with which a script starts its job.
#include <algorithm>

#include <fmt/format.h>

#include "hopcast/planner/frameworks/reading/setting_tables.hpp"
#include "hopcast/planner/frameworks/reading/shell_walk.hpp"
#include "hopcast/planner/frameworks/settings.hpp"

namespace hopcast::planner {
namespace {

using shell::Words;

// Without what editors and web pages add. The `# hopcast:` line goes to the note.
std::string plain_script(std::string_view text, Settings& settings) {
  constexpr std::string_view kNote = "# hopcast:";
  constexpr std::string_view kHardSpace = "\xC2\xA0";
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string script;
  while (!text.empty()) {
    std::string line(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    std::erase_if(line, [](unsigned char letter) { return letter < ' ' && letter != '\t'; });
    for (std::size_t at = 0; (at = line.find(kHardSpace, at)) != std::string::npos;)
      line.replace(at, kHardSpace.size(), "  ");
    // A blank after a backslash is a slip of pasting, which would end the command.
    line.erase(line.find_last_not_of(" \t") + 1);
    const std::string_view words = std::string_view(line).substr(std::min(line.find_first_not_of(" \t"), line.size()));
    if (words.starts_with(kNote)) settings.note = input::Object::parse(words.substr(kNote.size()), settings.source());
    script += words.starts_with("```") ? "\n" : line + "\n";
  }
  return script;
}

// A script may also start small helpers, and may start its job in several ways.
Words job_arguments(const shell::Outcome& outcome) {
  const auto flags_in = [](const Words& words) { return std::ranges::count_if(words, shell::is_flag); };
  std::vector<Words> launches = outcome.launches;
  std::ptrdiff_t most = 0;
  for (const Words& launch : launches) most = std::max(most, flags_in(launch));
  std::erase_if(launches, [&](const Words& launch) { return 2 * flags_in(launch) < most; });
  Words arguments = launches.size() == 1 ? launches[0] : shell::merge_arguments(launches);
  arguments.insert(arguments.end(), outcome.loose_flags.begin(), outcome.loose_flags.end());
  if (most > 0 || !outcome.loose_flags.empty()) return arguments;

  // A file that is meant to be sourced only defines them.
  for (const auto& [name, value] : outcome.variables) {
    Words words = value.size() == 1 ? shell::split_at_blanks(value[0]) : value;
    words.erase(words.begin(), std::ranges::find_if(words, shell::is_flag));
    arguments.insert(arguments.end(), words.begin(), words.end());
  }
  return arguments;
}

// The quotes and the semicolon of an inner shell.
std::string bare_value(std::string value) {
  if (value.ends_with(';')) value.pop_back();
  const bool is_quoted = value.size() > 1 && value.front() == value.back() && (value[0] == '"' || value[0] == '\'');
  return shell::without_marks(is_quoted ? value.substr(1, value.size() - 2) : value);
}

void add_flag(Settings& settings, Words words) {
  const std::size_t equals = words[0].find('=');
  const std::string name = bare_value(words[0].substr(0, equals));
  const bool is_doubtful = words[0].starts_with(shell::kDoubtful);
  if (equals != std::string::npos) words.insert(words.begin() + 1, words[0].substr(equals + 1));
  words.erase(words.begin());
  const std::string doubt = is_doubtful ? "it depends on a condition"
                            : !words.empty() && !shell::is_known(words[0])
                                ? "it is " + input::printable(bare_value(words[0]))
                                : "";
  for (std::string& word : words) word = bare_value(word);
  settings.add(name, std::move(words));
  settings.set_doubt(name, doubt);
}

void add_flags(Settings& settings, const Words& arguments) {
  for (auto flag = std::ranges::find_if(arguments, shell::is_flag); flag != arguments.end();) {
    const auto next = std::find_if(flag + 1, arguments.end(), shell::is_flag);
    add_flag(settings, {flag, next});
    flag = next;
  }
  for (const std::string& word : arguments) {
    if (word.ends_with(".py")) settings.program = shell::without_marks(word.substr(word.rfind('/') + 1));
  }
}

void add_nccl_variables(Settings& settings, const shell::Outcome& outcome, const Words& arguments) {
  const auto add = [&](const std::string& name, const std::string& value) {
    if (!name.starts_with("NCCL_") || value.empty()) return;
    settings.add(name, shell::without_marks(value));
    if (!shell::is_known(value)) settings.set_doubt(name, "it depends on how the script is run");
  };
  for (const auto& [name, value] : outcome.variables) add(name, value.empty() ? "" : value[0]);
  // A launcher may pass them on, as in mpirun -x NCCL_ALGO=Ring.
  for (const std::string& word : arguments) {
    if (const std::size_t equals = word.find('='); equals != std::string::npos)
      add(word.substr(0, equals), word.substr(equals + 1));
  }
}

// The unknown words that may stand for flags. One that follows a flag is most likely its value.
Words unknown_lists(const Words& arguments) {
  Words lists;
  bool is_after_program = false;
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    const std::string& word = arguments[index];
    const std::string name = shell::without_marks(word);
    const bool is_unknown = word.starts_with(shell::kUnset) || word.starts_with(shell::kUnknown);
    const bool follows_flag = index > 0 && shell::is_flag(arguments[index - 1]);
    const bool is_output = word.starts_with(shell::kUnknown) && !name.starts_with('$');
    const bool may_be_list = follows_flag ? is_output && !has_part(arguments[index - 1], "free")
                                          : is_output || !has_part(name, "idle_variables");
    if ((is_unknown && (has_part(name, "lists_of_flags") || (is_after_program && may_be_list))) ||
        name.starts_with("--$"))
      lists.push_back(name);
    is_after_program = is_after_program || name.ends_with(".py") || name.ends_with(".train");
  }
  return lists;
}

void note_assumptions(Settings& settings, const shell::Outcome& outcome, const Words& arguments) {
  const auto assume = [&](const char* text, Words names) {
    constexpr std::size_t kMostShown = 8;
    if (names.empty()) return;
    const std::size_t more = names.size() - std::min(names.size(), kMostShown);
    names.resize(names.size() - more);
    for (std::string& name : names) name = input::printable(name);
    const std::string list =
        fmt::format("{}{}", fmt::join(names, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
    settings.assumptions.push_back({"", fmt::format(fmt::runtime(text), list)});
  };
  Words unset(outcome.assumed_unset.begin(), outcome.assumed_unset.end());
  std::erase_if(unset, [](const std::string& name) { return has_part(name, "idle_variables"); });
  assume("it was read as if it were started without {}", unset);

  Words sourced = outcome.sourced;
  std::erase_if(sourced, [](const std::string& path) { return has_part(path, "idle_sources"); });
  assume("it sources {}, which was not read and may set other values", sourced);

  const Words lists = unknown_lists(arguments);
  assume("its command has {}, which cannot be worked out and may hold more settings", lists);
  if (!outcome.launches.empty() && !outcome.loose_flags.empty())
    assume(
        "{} begins a line that its command does not continue onto; "
        "such flags were counted, though bash would drop them",
        {outcome.loose_flags[0]});
}

}  // namespace

Settings read_shell_settings(std::string_view text, const std::string& source) {
  Settings settings(source);
  const shell::Outcome outcome = shell::follow_script(plain_script(text, settings), source);
  const Words arguments = job_arguments(outcome);
  if (arguments.size() + outcome.variables.size() > kMostSettings)
    throw input::Error(source, "this has too many settings to be a job's");
  // torchtitan's own script takes its file from this variable.
  if (const auto file = outcome.variables.find("CONFIG_FILE");
      file != outcome.variables.end() && file->second.size() == 1 && file->second[0].ends_with(".toml"))
    settings.add("--job.config_file", shell::without_marks(file->second[0]));
  add_flags(settings, arguments);
  add_nccl_variables(settings, outcome, arguments);
  note_assumptions(settings, outcome, arguments);
  settings.starts_a_program = !outcome.launches.empty();
  for (const std::string& document : outcome.documents) settings.documents.push_back(shell::without_marks(document));
  return settings;
}

}  // namespace hopcast::planner
