// Each of these takes files as a command does, and goes on with what they say for as long as that is cheap.
#pragma once

#include <string>
#include <vector>

namespace hopcast::fuzz {

// There is at least one. A format that comes in a single file reads the first.
using Files = std::vector<std::string>;

void read_topology(const Files& files);
void read_trace(const Files& files);
void read_benchmark_log(const Files& files);
void read_cluster_file(const Files& files);
void read_model_file(const Files& files);
void read_job_file(const Files& files);
void read_profile_file(const Files& files);
void read_expert_load(const Files& files);
void read_tuner_table(const Files& files);
void read_flows_table(const Files& files);
void read_deployment_file(const Files& files);
void read_load_file(const Files& files);
void read_requests(const Files& files);
void read_offers(const Files& files);

}  // namespace hopcast::fuzz
