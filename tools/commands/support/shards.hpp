// A grid split over the tasks of a job array, and put together again.
#pragma once

#include "hopcast/tools/commands/command.hpp"

namespace hopcast::tools {

// Those of --shard I/N, counted from 0 or from 1: every Nth. Without that flag, all.
std::vector<std::size_t> variants_of_shard(const input::Object& flags, std::size_t count);

// The same for every part of one comparison, and for no other.
std::string question_of(const Request& request);

// From the JSON answers of the parts. Throws input::Error unless they make up exactly one whole comparison.
Json merge_shards(const std::vector<std::string>& files);

}  // namespace hopcast::tools
