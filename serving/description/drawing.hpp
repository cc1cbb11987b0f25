// Turns a load into its requests. The draws are seeded, and are the same on every machine.
#pragma once

#include "hopcast/serving/description/load.hpp"

namespace hopcast::serving {

int request_count(const Load& load);

// Throws input::Error if the load says neither a rate nor a number of clients, or is too long to simulate.
Requests draw_requests(const Load& load);

}  // namespace hopcast::serving
