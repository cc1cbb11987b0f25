// Finds the files of a recorded job, and tells their format by their content.
#pragma once

#include "hopcast/traces/recorded/readers.hpp"

namespace hopcast::traces {

// Each argument is a file, a folder, or the prefix of Chakra's PREFIX.RANK.et. The ranks come back matched.
Recording load_recording(const Paths& arguments, std::optional<int> step = {});

}  // namespace hopcast::traces
