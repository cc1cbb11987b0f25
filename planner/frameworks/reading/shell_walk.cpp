#include "hopcast/planner/frameworks/reading/shell_walk.hpp"

#include <algorithm>
#include <memory>
#include <span>
#include <utility>

#include "hopcast/input/error.hpp"
#include "hopcast/planner/frameworks/reading/shell_conditions.hpp"
#include "hopcast/planner/frameworks/reading/shell_syntax.hpp"

namespace hopcast::planner::shell {
namespace {

bool is_among_words(std::string_view word, const input::Names& names) { return std::ranges::count(names, word) > 0; }

// The place of the equals sign in NAME=value or NAME+=value. Zero for any other word.
std::size_t place_of_equals(std::string_view word) {
  const std::size_t length = std::ranges::find_if_not(word, is_of_name) - word.begin();
  const std::size_t equals = word.substr(length).starts_with('+') ? length + 1 : length;
  return length > 0 && word.substr(equals).starts_with('=') ? equals : 0;
}

bool starts_python(std::string_view word) {
  const std::string_view name = word.substr(word.rfind('/') + 1);
  return name.ends_with(".py") || name.ends_with(".sh") || name.starts_with("python") ||
         is_among_words(name, {"torchrun", "deepspeed", "accelerate", "srun", "mpirun", "mpiexec", "llamafactory-cli"});
}

class Walker {
 public:
  explicit Walker(const std::string& source) : expander_(source) {}

  Outcome follow(const Command& script) {
    run(script);
    outcome_.variables = std::move(expander_.variables);
    outcome_.assumed_unset = expander_.assumed_unset();
    return std::move(outcome_);
  }

 private:
  using Kind = Command::Kind;
  enum class Flow { goes_on, returned, exited };
  // A body that runs if its condition holds and none before it did.
  struct Branch {
    std::function<Truth()> condition;
    std::span<const Command> body;
  };

  Truth run_all(std::span<const Command> commands) {
    Truth last = true;
    for (const Command& command : commands) {
      if (flow_ == Flow::goes_on) last = run(command);
    }
    return last;
  }

  Truth run(const Command& command) {
    constexpr int kMostCalls = 200;
    if (++depth_ > kMostCalls)
      throw input::Error(expander_.source(), "this script's functions call each other too deeply");
    constexpr std::size_t kCostOfCommand = 100;
    expander_.spend(kCostOfCommand);
    Truth status;
    if (command.kind == Kind::simple) status = run_simple(command);
    if (command.kind == Kind::sequence) status = run_all(command.parts);
    if (command.kind == Kind::subshell) run_subshell(command);
    if (command.kind == Kind::both || command.kind == Kind::either) status = run_chain(command);
    if (command.kind == Kind::choice) run_choice(command);
    if (command.kind == Kind::match) run_match(command);
    if (command.kind == Kind::each || command.kind == Kind::loop) run_loop(command);
    if (command.kind == Kind::function) functions_[command.words[0]] = std::make_shared<Command>(command.parts[0]);
    --depth_;
    return status;
  }

  Variables copy_of_variables() {
    for (const auto& [name, value] : expander_.variables) {
      for (const std::string& element : value) expander_.spend(name.size() + element.size());
    }
    return expander_.variables;
  }

  void run_subshell(const Command& subshell) {
    for (const Command& part : subshell.parts) {
      Variables before = copy_of_variables();
      run(part);
      expander_.variables = std::move(before);
      flow_ = Flow::goes_on;
    }
  }

  // A branch that leaves the script without starting a job is a complaint about its input, and is passed over.
  Truth run_branches(const std::vector<Branch>& branches) {
    std::vector<Variables> results;
    Truth status;
    bool may_take_none = true;
    bool is_certain = true;
    for (const Branch& branch : branches) {
      const Truth holds = branch.condition();
      if (holds == false) continue;
      is_certain = is_certain && holds == true;
      const std::size_t launches = outcome_.launches.size();
      Variables before = copy_of_variables();
      status = run_all(branch.body);
      if (is_certain && (flow_ != Flow::exited || outcome_.launches.size() > launches)) return status;
      std::swap(before, expander_.variables);
      const Flow flow = std::exchange(flow_, Flow::goes_on);
      if (flow != Flow::exited) (flow == Flow::returned ? returns_ : results).push_back(std::move(before));
      may_take_none = holds != true;
      if (!may_take_none) break;
    }
    if (may_take_none || results.empty()) results.push_back(std::move(expander_.variables));
    expander_.variables = results.size() == 1 ? std::move(results[0]) : merge_branches(results);
    return status;
  }

  Truth run_chain(const Command& chain) {
    const Truth first = run(chain.parts[0]);
    const bool needs_success = chain.kind == Kind::both;
    const Truth second =
        run_branches({{[&] { return needs_success ? first : opposite(first); }, {&chain.parts[1], 1}}});
    return needs_success ? both_of(first, second) : either_of(first, second);
  }

  void run_choice(const Command& choice) {
    const std::vector<Command>& parts = choice.parts;
    std::vector<Branch> branches;
    for (std::size_t index = 0; index + 1 < parts.size(); index += 2)
      branches.push_back({[this, &parts, index] { return run(parts[index]); }, {&parts[index + 1], 1}});
    if (parts.size() % 2 == 1) branches.push_back({[] { return true; }, {&parts.back(), 1}});
    run_branches(branches);
  }

  void run_match(const Command& match) {
    const std::string value = expander_.text(match.words[0]);
    std::vector<Branch> branches;
    for (const Command& branch : match.parts) {
      const auto fits = [this, &value, &branch] {
        Truth any = false;
        for (const std::string& pattern : branch.words)
          any = either_of(any, fits_pattern(value, expander_.text(pattern), expander_));
        return any;
      };
      branches.push_back({fits, branch.parts});
    }
    run_branches(branches);
  }

  // The body is followed once. What it changes is unknown afterwards, unless it runs just once.
  void run_loop(const Command& loop) {
    Truth runs_once;
    if (loop.kind == Kind::each) {
      const Words items = arguments_of({loop.words.begin() + 1, loop.words.end()});
      const std::string& name = loop.words[0];
      const bool is_counted = name.starts_with("((") || (items.size() == 1 && items[0].find("..") != std::string::npos);
      if (!is_counted && items.size() <= 1 && std::ranges::all_of(items, is_known)) runs_once = !items.empty();
      expander_.variables[name] = runs_once == true ? items : Words{marked(kUnknown, "$" + name)};
    } else if (run(loop.parts[0]) == (loop.words[0] == "until")) {
      runs_once = false;
    }
    run_branches({{[&] { return runs_once; }, {&loop.parts.back(), 1}}});
  }

  Words arguments_of(const Words& words) {
    Words arguments;
    for (const std::string& word : words) std::ranges::move(expander_.fields(word), std::back_inserter(arguments));
    return arguments;
  }

  void assign(const std::string& word) {
    const std::size_t equals = place_of_equals(word);
    if (equals == 0) return;
    const bool appends = word[equals - 1] == '+';
    const std::string written = word.substr(equals + 1);
    const bool is_array = written.starts_with('(') && written.ends_with(')');
    Words value = is_array ? arguments_of(split_words(written.substr(1, written.size() - 2), expander_.source()))
                           : Words{expander_.text(written)};
    Words& variable = expander_.variables[word.substr(0, appends ? equals - 1 : equals)];
    if (!appends || variable.empty()) {
      variable = std::move(value);
    } else if (is_array) {
      variable.insert(variable.end(), value.begin(), value.end());
    } else {
      variable[0] += value[0];
    }
  }

  // For `let` and (( )). Any change but a plain assignment leaves its variable unknown.
  Truth run_calculation(const std::string& text) {
    if (const Number value = expander_.number(text)) return *value != 0;
    const std::size_t sign = text.find_first_of("=+-*/<>!%");
    const Words names = split_at_blanks(text.substr(0, sign));
    const bool changes = sign != std::string::npos && sign + 1 < text.size() &&
                         (text[sign] == '=' ? text[sign + 1] != '='
                                            : std::string_view("+-*/").find(text[sign]) != std::string_view::npos &&
                                                  (text[sign + 1] == '=' || text[sign + 1] == text[sign]));
    if (!changes || names.size() != 1) return std::nullopt;
    const Number value = text[sign] == '=' ? expander_.number(text.substr(sign + 1)) : Number();
    expander_.variables[names[0]] = {value ? std::to_string(*value) : marked(kUnknown, "$" + names[0])};
    return std::nullopt;
  }

  // NAME[2]=value. Gives false for any other word.
  bool assign_element(const std::string& word) {
    const std::size_t open = word.find('[');
    const std::size_t close = word.find("]=");
    if (open >= close || close == std::string::npos || place_of_equals(word.substr(0, open) + "=") != open || open == 0)
      return false;
    const std::string name = word.substr(0, open);
    const Number index = expander_.number(word.substr(open + 1, close - open - 1));
    const std::string value = expander_.text(word.substr(close + 2));
    Words& array = expander_.variables[name];
    if (index == std::ssize(array)) array.emplace_back();
    if (index && *index >= 0 && *index < std::ssize(array)) {
      array[*index] = value;
    } else {
      array = {marked(kUnknown, "$" + name)};
    }
    return true;
  }

  // Assignments before a command hold only for that command, and not for its own words.
  void assign_for_command(const Words& assignments) {
    for (const std::string& word : assignments) {
      if (word.starts_with("NCCL_") || word.starts_with("CONFIG_FILE=")) assign(word);
    }
  }

  Truth run_simple(const Command& command) {
    const std::string document = expander_.document(command.document);
    if (!document.empty()) outcome_.documents.push_back(document);
    const Words& words = command.words;
    const auto first = std::ranges::find(words, 0, place_of_equals);
    if (first == words.end()) {
      for (const std::string& word : words) assign(word);
      return true;
    }
    if (assign_element(*first)) return true;
    assign_for_command({words.begin(), first});
    if (*first == "read" && !document.empty()) {
      expander_.variables[words.back()] = {document};
      return true;
    }
    const bool is_negated = *first == "!" && first + 1 != words.end();
    const auto name = is_negated ? first + 1 : first;
    const Truth status = run_named(*name, {name + 1, words.end()});
    return is_negated ? opposite(status) : status;
  }

  void declare(const Words& words, bool is_local) {
    for (const std::string& word : words) {
      const std::string name = word.substr(0, word.find_first_of("+="));
      const auto outer = expander_.variables.find(name);
      if (is_local)
        shadowed_.try_emplace(name, outer == expander_.variables.end() ? std::nullopt : std::optional(outer->second));
      assign(word);
    }
  }

  Truth run_named(const std::string& name, const Words& words) {
    if (name == "test") return test(words, expander_);
    if ((name == "[" || name == "[[") && !words.empty()) return test({words.begin(), words.end() - 1}, expander_);
    if (name.starts_with("((") && name.ends_with("))")) return run_calculation(name.substr(2, name.size() - 4));
    if (is_among_words(name, {"export", "declare", "local", "readonly", "typeset"})) {
      declare(words, name == "local");
      return true;
    }
    Words line = expander_.fields(name);
    std::ranges::move(arguments_of(words), std::back_inserter(line));
    if (line.empty()) return true;
    const Words arguments(line.begin() + 1, line.end());
    if (functions_.contains(line[0])) return call(*std::shared_ptr(functions_[line[0]]), arguments);
    if (const Truth status = run_builtin(line[0], arguments)) return status;
    note_command(line);
    return std::nullopt;
  }

  void run_builtin_on_variables(const std::string& name, const Words& arguments) {
    const auto forget = [&](const std::string& variable) {
      expander_.variables[variable] = {marked(kUnknown, "$" + variable)};
    };
    for (const std::string& argument : arguments) {
      if (name == "unset") expander_.variables.erase(argument);
      if (name == "read" || name == "mapfile" || name == "readarray") forget(argument);
      if (name == "let") run_calculation(argument);
    }
    if (name == "printf" && arguments.size() > 1 && arguments[0] == "-v") forget(arguments[1]);
    if (name != "shift") return;
    Words& given = expander_.arguments;
    const std::int64_t count = arguments.empty() ? 1 : whole_number(arguments[0]).value_or(1);
    given.erase(given.begin(), given.begin() + std::clamp<std::int64_t>(count, 0, std::ssize(given)));
  }

  // Empty for any other command.
  Truth run_builtin(const std::string& name, const Words& arguments) {
    run_builtin_on_variables(name, arguments);
    if ((name == "source" || name == ".") && !arguments.empty())
      outcome_.sourced.push_back(without_marks(arguments[0]));
    if (name == "exit") flow_ = Flow::exited;
    if (name == "return") flow_ = Flow::returned;
    if (name == "getopts") return expander_.number("$#") > 0;
    if (name == "false") return false;
    if (name == "eval" && arguments.size() == 1 && place_of_equals(arguments[0]) > 0) {
      run(parse_script(arguments[0], expander_.source()));
      return true;
    }
    // These are taken to succeed, so that what follows them after && counts.
    const input::Names plain = {"echo",   "printf", "cd",   "mkdir",  "set",   "unset", "read", "let",
                                "source", ".",      "exit", "return", "shift", "true",  ":"};
    return is_among_words(name, plain) ? Truth(true) : std::nullopt;
  }

  Truth call(const Command& body, Words arguments) {
    std::swap(arguments, expander_.arguments);
    std::vector<Variables> callers_returns = std::exchange(returns_, {});
    auto callers_shadowed = std::exchange(shadowed_, {});
    run(body);
    if (flow_ == Flow::returned) flow_ = Flow::goes_on;
    if (!returns_.empty()) {
      returns_.push_back(std::move(expander_.variables));
      expander_.variables = merge_branches(returns_);
    }
    for (const auto& [name, outer] : shadowed_) {
      expander_.variables.erase(name);
      if (outer) expander_.variables[name] = *outer;
    }
    returns_ = std::move(callers_returns);
    shadowed_ = std::move(callers_shadowed);
    std::swap(arguments, expander_.arguments);
    return std::nullopt;
  }

  // `eval`, `bash -c` and `srun` hand a quoted command to another shell, which splits it and expands it again.
  void unquote_into(const Words& arguments, int depth, Words& line) {
    constexpr int kMostQuotes = 8;
    for (const std::string& argument : arguments) {
      const bool is_command = argument.find('$') != std::string::npos || split_at_blanks(argument).size() > 1;
      if (!is_command || depth == kMostQuotes) {
        line.push_back(argument);
        continue;
      }
      Words inner;
      try {
        inner = split_words(argument, expander_.source());
      } catch (const input::Error&) {
        // A lone quote shows that this is plain text, such as a run's name.
        line.push_back(argument);
        continue;
      }
      inner = arguments_of(inner);
      if (inner == Words{argument}) line.push_back(argument);
      if (inner != Words{argument}) unquote_into(inner, depth + 1, line);
    }
  }

  void note_command(const Words& arguments) {
    Words line;
    unquote_into(arguments, 0, line);
    if (line.empty()) return;
    if (is_flag(line[0])) {
      outcome_.loose_flags.insert(outcome_.loose_flags.end(), line.begin(), line.end());
    } else if (std::ranges::any_of(line, starts_python) || !is_known(line[0])) {
      outcome_.launches.push_back(std::move(line));
    }
  }

  Expander expander_;
  std::map<std::string, std::shared_ptr<const Command>> functions_;  // shared, as one may be redefined while it runs
  Outcome outcome_;
  int depth_ = 0;
  Flow flow_ = Flow::goes_on;
  std::vector<Variables> returns_;  // of the function being called, as they were in branches that may have returned
  std::map<std::string, std::optional<Words>> shadowed_;  // what its local variables hide
};

}  // namespace

Outcome follow_script(std::string_view text, const std::string& source) {
  return Walker(source).follow(parse_script(text, source));
}

}  // namespace hopcast::planner::shell
