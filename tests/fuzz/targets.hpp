// What tools/fuzz fuzzes: one target for each format that hopcast reads.
//
// An input is the bytes of one file, or of several with kNextFile between them. Besides the repository's files that it
// names, a target has the seeds in seeds/NAME/. The inputs in found/NAME/ once showed a fault.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tests/fuzz/readers.hpp"

namespace hopcast::fuzz {

inline constexpr std::string_view kNextFile = "\n--next file--\n";

struct Target {
  std::string name;
  void (*read)(const Files& files) = nullptr;
  std::vector<std::string> sources;   // whose string literals are the words of the format
  std::vector<std::string> examples;  // from the repository's root; a + joins the files of one input
  std::string extension = "txt";      // of the files that `read` is given
};

std::vector<Target> targets();

// Inputs that the target accepts.
std::vector<std::string> seeds_of(const Target& target);
std::vector<std::string> past_findings_of(const Target& target);
std::vector<std::string> words_of(const Target& target);

// Writes the input's files in `folder` and reads them. Gives the message with which a user would have been refused, or
// nothing if they are accepted. Any exception that comes out is a fault.
std::string refusal_of(const Target& target, std::string_view input, const std::string& folder);

}  // namespace hopcast::fuzz
