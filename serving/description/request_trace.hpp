// Public traces of requests: Azure's LLM inference trace, BurstGPT, and Mooncake's, which also says what prompts share.
#pragma once

#include <string>
#include <vector>

#include "hopcast/serving/description/requests.hpp"

namespace hopcast::serving {

// In order of time, from zero. With `most`, only so many from the top of the file. Throws input::Error for a file with
// no request.
Requests read_request_trace(const std::string& path, int most, std::vector<std::string>& warnings);

}  // namespace hopcast::serving
