#include "hopcast/tools/cli/help_topics.hpp"

#include <algorithm>
#include <sstream>

#include <boost/algorithm/string/case_conv.hpp>
#include <fmt/format.h>

#include "hopcast/tools/render/format.hpp"

namespace hopcast::tools {
namespace {

constexpr auto kUsualJobKeys = std::to_array<std::string_view>(
    {"seq_len", "global_batch", "micro_batch", "tp", "pp", "cp", "ep", "zero", "recompute", "precision", "framework"});
constexpr auto kUsualHeadings = std::to_array<std::string_view>({"Options", "Inputs", "Serving", "Job"});

// In lower case.
std::string first_word(std::string_view heading) {
  return boost::to_lower_copy(std::string(heading.substr(0, heading.find(' '))));
}

// Empty for the usual flags, which include those of tune's subjects.
std::string topic_of(const std::string& heading) {
  return std::ranges::count(kUsualHeadings, heading) > 0 || heading.starts_with("tune ") ? "" : first_word(heading);
}

std::vector<std::string> topics_of(CLI::App& command) {
  std::vector<std::string> topics;
  for (const std::string& heading : command.get_groups()) {
    if (const std::string topic = topic_of(heading); !topic.empty()) topics.push_back(topic);
  }
  return topics;
}

std::string topic_list(CLI::App& command) {
  constexpr std::size_t kSamples = 3;
  std::vector<Row> rows;
  for (const std::string& topic : topics_of(command)) {
    std::vector<std::string> names;
    for (const CLI::Option* option : command.get_options()) {
      if (topic_of(option->get_group()) == topic) names.push_back(option->get_name());
    }
    const std::size_t shown = std::min(kSamples, names.size());
    const std::string rest = shown < names.size() ? fmt::format(" and {} more", names.size() - shown) : "";
    rows.push_back({"  " + topic, fmt::format("{}{}", fmt::join(names.begin(), names.begin() + shown, ", "), rest)});
  }
  return fmt::format("More flags, with `hopcast {} --help TOPIC` or `--help all`:\n{}\n", command.get_name(),
                     table("<<", rows));
}

}  // namespace

std::string heading_of(const traces::Key& key) {
  if (std::ranges::count(kUsualJobKeys, key.name) > 0) return "Job";
  return key.group == "Job" ? "Job details" : std::string(key.group);
}

std::string topic_asked_for(const std::vector<std::string>& arguments) {
  const auto asks = [](const std::string& word, const std::string& next) {
    return (word == "--help" || word == "-h") && !next.starts_with('-');
  };
  const auto flag = std::ranges::adjacent_find(arguments, asks);
  return flag == arguments.end() ? "" : flag[1];
}

void wrap_help(CLI::App& command) {
  const std::string indent(kFlagColumns, ' ');
  for (CLI::Option* option : command.get_options()) {
    std::string text = option->get_description();
    std::ranges::replace(text, '\n', ' ');
    // The library indents each line itself.
    std::istringstream lines(paragraph(indent + text, indent));
    std::vector<std::string> parts;
    for (std::string line; std::getline(lines >> std::ws, line);) parts.push_back(line);
    option->description(fmt::format("{}", fmt::join(parts, "\n")));
  }
}

void keep_help_to(CLI::App& command, std::string topic) {
  if (topic == "all") return;
  std::vector<std::string> topics = topics_of(command);
  if (std::ranges::count(topics, topic) == 0) {
    // The word may be the command itself, one of its arguments, or a heading of the usual flags.
    const bool has_arguments =
        !command.get_options([](CLI::Option* option) { return option->get_positional(); }).empty();
    const auto is_heading = [&](std::string_view heading) { return first_word(heading) == topic; };
    if (!topic.empty() && topic != command.get_name() && !has_arguments &&
        std::ranges::none_of(kUsualHeadings, is_heading)) {
      topics.emplace_back("all");
      throw input::Error("--help", fmt::format("there is no topic '{}'; {}", input::printable(topic),
                                               input::suggestion(topic, {topics.begin(), topics.end()})));
    }
    topic.clear();
  }
  command.footer(topic.empty() ? topic_list(command) + command.get_footer() : "");
  for (CLI::Option* option : command.get_options()) {
    if (topic_of(option->get_group()) != topic) option->group("");
  }
}

}  // namespace hopcast::tools
