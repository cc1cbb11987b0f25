// Takes each request from its client, through the router and the instances, to its last token.
#pragma once

#include "hopcast/serving/simulation/run_record.hpp"
#include "hopcast/serving/simulation/service.hpp"

namespace hopcast::serving {

// No request may be longer than the service was made for.
RunRecord run_requests(const Service& service, const Requests& requests);

}  // namespace hopcast::serving
