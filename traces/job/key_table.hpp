// Reads and writes a job's keys one by one, from the table that declares them. Rules between keys are the caller's.
#pragma once

#include "hopcast/traces/job/job.hpp"

namespace hopcast::traces {

// A member whose key is absent keeps its value. Those of a job leave out its routing, its exchange and its options.
void read_each_key(const input::Object& file, Job& job);
void read_each_key(const input::Object& file, RoutingSpec& routing);
void read_each_key(const input::Object& file, ExchangeSpec& exchange);
void read_each_key(const input::Object& file, JobOptions& options);

// By name, in the order of the catalogue.
const input::Object& framework_catalogue();

}  // namespace hopcast::traces
