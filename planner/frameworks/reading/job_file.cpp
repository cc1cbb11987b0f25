// Tells what kind of file --job names.
#include <algorithm>
#include <cctype>

#include "hopcast/input/documents.hpp"
#include "hopcast/input/files.hpp"
#include "hopcast/input/inline_json.hpp"
#include "hopcast/planner/frameworks/reading/formats.hpp"

namespace hopcast::planner {
namespace {

// Skips a byte-order mark and blanks.
std::string_view from_first_word(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of("\xEF\xBB\xBF \t\r\n"), text.size()));
}

// The first that is neither blank nor a comment.
std::string_view first_line(std::string_view text) {
  while (!text.empty()) {
    text = from_first_word(text);
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (!line.starts_with('#')) return line;
    text.remove_prefix(line.size());
  }
  return text;
}

std::size_t length_of_key(std::string_view text) {
  const auto is_of_key = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '.';
  };
  return std::ranges::find_if_not(text, is_of_key) - text.begin();
}

// A pipe has no name to go by, so the first line counts too.
bool is_toml(std::string_view path, std::string_view line) {
  if (path.ends_with(".toml")) return true;
  return line.starts_with('[') && line.substr(1 + length_of_key(line.substr(1))).starts_with(']');
}

bool is_yaml(std::string_view path, std::string_view line) {
  if (path.ends_with(".yaml") || path.ends_with(".yml") || line == "---") return true;
  const std::string_view after_key = line.substr(length_of_key(line));
  return after_key != line && (after_key == ":" || after_key.starts_with(": "));
}

std::optional<LaunchFile> open_launch_file(const std::string& text, const std::string& path) {
  if (text.find('\0') != std::string::npos) throw input::Error(path, "this is not text in UTF-8; save it as that");
  // A log may be long, since only a few of its lines are read.
  if (std::optional<LaunchFile> log = from_megatron_log(text, path)) return log;
  constexpr sim::Bytes kLargestSettings = sim::mebibytes(1);
  if (text.size() > kLargestSettings.count())
    throw input::Error(path, "a file of settings is limited to " + to_string(kLargestSettings) +
                                 ", and a log must have Megatron's arguments");
  const std::string_view line = first_line(text);
  if (is_toml(path, line)) return from_toml(input::parse_toml(text, path));
  if (is_yaml(path, line)) return from_yaml(input::parse_yaml(text, path));
  return from_script(read_shell_settings(text, path));
}

}  // namespace

std::variant<input::Object, LaunchFile> open_job_file(const std::string& path) {
  if (input::is_inline(path)) return input::Object::load(path);
  const std::string text = input::read_file(path, sim::mebibytes(256));
  const std::string_view start = from_first_word(text);
  if (start.empty() || start.starts_with('{') || start.starts_with("//") || start.starts_with("/*") ||
      path.ends_with(".json")) {
    constexpr sim::Bytes kLargestJson = sim::mebibytes(4);
    if (text.size() > kLargestJson.count())
      throw input::Error(path, "the file is over the limit of " + to_string(kLargestJson));
    input::Object file = input::Object::parse(text, path);
    if (is_deepspeed_config(file)) return LaunchFile{Dialect::deepspeed, read_json_settings(file)};
    return file;
  }
  if (std::optional<LaunchFile> file = open_launch_file(text, path)) return std::move(*file);
  throw input::Error(
      path,
      "nothing in this file says how a job is laid out; expected a job file, or the settings of Megatron, "
      "NeMo, torchtitan, DeepSpeed, accelerate, axolotl or LLaMA-Factory. If it starts another script or "
      "names a config, give that");
}

}  // namespace hopcast::planner
