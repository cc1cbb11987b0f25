// One reader for each format. Each takes all the files of a job, and leaves its ranks to be matched.
#pragma once

#include <optional>

#include "hopcast/traces/recorded/recording.hpp"

namespace hopcast::traces {

using Paths = std::vector<std::string>;

// With `step`, only the ProfilerStep of that number.
Recording read_kineto(const Paths& paths, std::optional<int> step);
// Among the files may be ASTRA-sim's JSON map of groups.
Recording read_chakra(const Paths& files);
Recording read_nccl_log(const Paths& files);
Recording read_simai(const std::string& file);
// Whether a SimAI workload may begin with this word, which names its kind of parallelism.
bool is_simai_policy(std::string_view word);

}  // namespace hopcast::traces
