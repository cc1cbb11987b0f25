// A command that takes a job has over a hundred flags. Its help shows the usual ones, and the rest by topic.
#pragma once

#include <string>
#include <vector>

#include <CLI/App.hpp>

#include "hopcast/traces/job/key.hpp"

namespace hopcast::tools {

// Help gives a flag's name so many columns, and its description the rest.
inline constexpr std::size_t kFlagColumns = 34;

// The heading under which help shows a job key.
std::string heading_of(const traces::Key& key);

// The word after --help or -h, or empty.
std::string topic_asked_for(const std::vector<std::string>& arguments);

// Breaks the flags' descriptions to fit 100 columns.
void wrap_help(CLI::App& command);

// Hides the flags that are not of the topic, which may be "all". Without one, the usual flags stay, and the help lists
// the topics. Throws input::Error for an unknown topic.
void keep_help_to(CLI::App& command, std::string topic);

}  // namespace hopcast::tools
