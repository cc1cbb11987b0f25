// The readers that belong to a command, and not to one of the libraries.
#pragma once

#include "tests/fuzz/readers.hpp"

namespace hopcast::fuzz {

// The parts that `compare --merge` takes.
void read_shards(const Files& files);

// Each line is "vary", "sizes" or "shard", and a value of that flag. Each varied value is also read as --set reads it.
void read_flag_values(const Files& files);

}  // namespace hopcast::fuzz
