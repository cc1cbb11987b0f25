#include "hopcast/tools/planning/capacity.hpp"

#include <cctype>
#include <cmath>

#include <fmt/core.h>

#include "hopcast/input/quantity.hpp"
#include "hopcast/tools/commands/format.hpp"

namespace hopcast::tools {
namespace {

std::vector<Offer> read_offers(Request& request) {
  const std::vector<std::string> prices = request.repeated["price"];
  std::vector<std::string> clusters = request.repeated["cluster"];
  if (clusters.empty()) load_cluster(request);  // to say that one is required
  if (prices.size() > 1 && prices.size() != clusters.size())
    request.flags.fail("price",
                       fmt::format("give one, or one for each of the {}", counted(clusters.size(), "cluster")));
  std::vector<Offer> offers;
  for (const std::string& name : clusters) {
    request.flags = request.flags.with_text("cluster", name, "--cluster");
    if (!prices.empty())
      request.flags = request.flags.with_text("price", prices[offers.size() % prices.size()], "--price");
    offers.push_back({input::printable(name), load_scenario(request)});
    if (!prices.empty()) offers.back().price = request.flags.number("price", {1e-6, 1e9});
    const input::Object& file = offers.back().scenario.cluster.spec().file;
    if (file.has("node_types"))
      file.fail("node_types", "capacity counts nodes of one type; give each type as a --cluster of its own");
    if (file.where("nodes").starts_with("--"))
      request.warnings.emplace_back("capacity searches the number of nodes; --max-gpus limits it");
    add_warnings(request, cost_models::Platform(offers.back().scenario.cluster, offers.back().scenario.profile));
  }
  return offers;
}

Answer run_capacity(Request& request) {
  input::Object& flags = request.flags;
  const bool serves = flags.has("tokens_per_s");
  if (!serves && !flags.has("tokens"))
    flags.fail("tokens", "give the tokens to train on, such as 14.8T, or --tokens-per-s to serve");
  for (const char* key : serves ? std::vector{"tokens", "days", "budget", "failure_rate", "checkpoint_s", "restart_s"}
                                : std::vector{"max_latency_ms"}) {
    if (flags.has(key))
      flags.fail(key, serves ? "this is for training, and --tokens-per-s for serving"
                             : "this is for serving, with --tokens-per-s");
  }
  const bool holds_batch = flags.has("global_batch");
  if (serves && !holds_batch) flags = flags.with("global_batch", "1", "--global-batch");
  const std::vector<Offer> offers = read_offers(request);
  if (offers[0].scenario.job.serves() != serves)
    flags.fail(serves ? "tokens_per_s" : "tokens",
               serves ? "this needs --phase prefill or decode" : "this is for training; to serve, give --tokens-per-s");
  return serves ? serving_capacity(request, offers, holds_batch) : training_capacity(request, offers);
}

}  // namespace

double read_token_count(const input::Object& flags, std::string_view key) {
  std::string text = flags.text(key);
  const int suffix = text.empty() ? 0 : std::toupper(static_cast<unsigned char>(text.back()));
  const std::size_t power = std::string_view("KMBT").find(static_cast<char>(suffix == 'G' ? 'B' : suffix));
  if (power != std::string_view::npos) text.pop_back();
  const double count =
      input::parse_number(text).value_or(0) * (power == std::string_view::npos ? 1 : std::pow(1000, power + 1));
  if (count < 1 || count > 1e18)
    flags.fail(key,
               fmt::format("expected a count such as 50k, 300B or 14.8T, not '{}'", input::printable(flags.text(key))));
  return count;
}

std::string offer_line(const Offer& offer) {
  const topology::Cluster& cluster = offer.scenario.cluster;
  const topology::NodeType& type = cluster.type({});
  const std::string nics = type.nic_count() == 0 ? ""
                                                 : fmt::format(" and {} x {:g} Gb/s {}", type.nic_count(),
                                                               8 * type.nic_rate(0).gigabytes_per_second(),
                                                               name_of(cluster.fabric().spec().network));
  return paragraph(
      fmt::format("Cluster  {}: nodes of {} {}{}{}", offer.name, type.gpu_count(), input::printable(type.gpu(0).name),
                  nics, offer.price ? fmt::format(", at {:g} a GPU-hour", *offer.price) : ""),
      "         ");
}

std::string with_node_count(const std::string& cluster, int nodes) {
  const std::size_t end = cluster.find_last_not_of("0123456789");
  return fmt::format("{}:{}", end != std::string::npos && cluster[end] == ':' ? cluster.substr(0, end) : cluster,
                     nodes);
}

planner::SearchOptions capacity_search(const Request& request, std::size_t index, std::size_t count) {
  planner::SearchOptions options = {.threads = request.flags.count("threads", {1, 4096}, 0),
                                    .interrupted = request.interrupted};
  if (request.progress)
    options.progress = [&request, index, count](double share) { request.progress((index + share) / count); };
  return options;
}

Command capacity_command() {
  return {.name = "capacity",
          .summary = "Find how many GPUs, and which strategy, meet a deadline, a budget or a token rate",
          .examples = {"--cluster dgx-h100 --model llama-3.1-8b --seq-len 8k --global-batch 512 --tokens 1T --days 20",
                       "--cluster dgx-h100 --cluster dgx-a100 --price 2.5 --price 1.2 --model llama-2-7b \\\n"
                       "    --seq-len 4k --global-batch 256 --tokens 300B --budget 90000 --failure-rate 0.17",
                       "--cluster dgx-h100 --model llama-3.1-70b --phase decode --seq-len 4k \\\n"
                       "    --tokens-per-s 200k --max-latency-ms 40"},
          .flags = {{"tokens", "COUNT", "To train on, such as 300B or 14.8T"},
                    {"days", "X", "The deadline"},
                    {"budget", "X", "The most to spend, in the unit of --price"},
                    {"price", "X", "Of a GPU-hour: one for all, or one for each --cluster"},
                    {"max_gpus", "N", "The most to consider (131072; in one serving instance, 512)"},
                    {"failure_rate", "X", "Failures of one GPU in a year; Llama 3's run had 0.17"},
                    {"checkpoint_s", "X", "Time that a checkpoint stops the job for (60)"},
                    {"restart_s", "X", "Time from a failure until steps run again (600)"},
                    {"tokens_per_s", "COUNT", "To serve, with --phase prefill or decode"},
                    {"max_latency_ms", "X", "Of the first token in prefill, and of each one in decode"},
                    {"threads", "N", "Cores to use (all)"}},
          .takes_job = true,
          .run = run_capacity,
          .repeats = {"cluster", "price"}};
}

}  // namespace hopcast::tools
