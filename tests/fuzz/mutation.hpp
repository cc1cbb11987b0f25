// Edits that keep a text well formed. Those of libFuzzer change bytes, which seldom gets past a parser's first check.
#pragma once

#include <random>
#include <string>
#include <vector>

namespace hopcast::fuzz {

// Changes a number, a word or a line. `words` is not empty.
std::string mutated(std::string text, const std::vector<std::string>& words, std::minstd_rand& random);

}  // namespace hopcast::fuzz
