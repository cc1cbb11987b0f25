#include "hopcast/tools/commands/support/listed_offers.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "hopcast/tools/render/format.hpp"
#include "hopcast/topology/cluster_file.hpp"

namespace hopcast::tools {
namespace {

using planner::NamedListing;

// So that a mistake in the last offer is found at once, and is not blamed on a flag that was never given.
void check_cluster(const NamedListing& offer, const Request& request) {
  try {
    std::vector<std::string> warnings;
    const input::Object file = topology::open_cluster(offer.listing.cluster, request.flags.text("gpu", ""), warnings);
    topology::read_cluster(with_sets(file, "cluster", request, {"cluster", "model", "job", "deployment", "load"}));
  } catch (const input::Error& error) {
    if (!request.flags.has("offers")) throw;
    std::string_view cause = error.what();
    for (const std::string_view source : {"--cluster: ", "--cluster ", "inline JSON: "}) {
      if (cause.starts_with(source)) cause.remove_prefix(source.size());
    }
    throw input::Error(offer.origin, std::string(cause));
  }
}

std::vector<NamedListing> offers_of_flags(Request& request) {
  const std::vector<std::string>& prices = request.repeated["price"];
  const std::vector<std::string>& clusters = request.repeated["cluster"];
  if (clusters.empty()) open_cluster(request);  // to say that one is required
  if (prices.size() > 1 && prices.size() != clusters.size())
    request.flags.fail("price",
                       fmt::format("give one, or one for each of the {}", counted(clusters.size(), "cluster")));
  std::vector<NamedListing> offers;
  for (const std::string& cluster : clusters) {
    request.flags = request.flags.with_text("cluster", cluster, "--cluster");
    if (!prices.empty())
      request.flags = request.flags.with_text("price", prices[offers.size() % prices.size()], "--price");
    NamedListing offer = lone_offer(request);
    if (std::ranges::count(offers, offer.name, &NamedListing::name) > 0)
      offer.name += fmt::format(" (offer {})", offers.size() + 1);
    check_cluster(offer, request);
    offers.push_back(std::move(offer));
  }
  return offers;
}

}  // namespace

std::vector<NamedListing> listed_offers(Request& request) {
  const input::Object& flags = request.flags;
  if (!flags.has("offers")) return offers_of_flags(request);
  for (const char* key : {"cluster", "price"}) {
    if (flags.has(key)) flags.fail(key, "this does not go with --offers; add a row to that file");
  }
  std::vector<NamedListing> offers = planner::read_offers_file(flags.text("offers"), request.warnings);
  for (const NamedListing& offer : offers) {
    check_cluster(offer, request);
    request.repeated["cluster"].push_back(offer.listing.cluster);
  }
  return offers;
}

std::vector<NamedListing> offers_to_serve(Request& request) {
  std::vector<NamedListing> offers = listed_offers(request);
  for (NamedListing& offer : offers) {
    if (std::exchange(offer.listing.pricing.utilisation, 1) < 1)
      request.warnings.push_back(
          fmt::format("the utilisation of '{}' has no effect, since a fleet that serves is always in use", offer.name));
  }
  return offers;
}

NamedListing lone_offer(const Request& request) {
  const std::string cluster = request.flags.text("cluster", "");
  NamedListing offer = {input::printable(cluster), {cluster}, "--cluster"};
  if (request.flags.has("price")) offer.listing.pricing.rent = request.flags.number("price", {1e-6, 1e9});
  return offer;
}

void choose_offer(Request& request, const NamedListing& offer) {
  request.flags = request.flags.with_text("cluster", offer.listing.cluster, offer.origin);
}

void announce_offer(Request& request, const std::string& name, double gpus) {
  if (!request.announce || request.repeated["cluster"].size() < 2 || is_interrupted(request)) return;
  request.announce(fmt::format("Sized {}: {}.", name, gpus > 0 ? counted(gpus, "GPU") : "no size meets the goal"));
}

void warn_of_node_count(Request& request, const topology::Cluster& cluster) {
  if (!cluster.spec().file.where("nodes").starts_with("--")) return;
  request.warnings.push_back(fmt::format("capacity searches the number of nodes; {} limits it",
                                         request.flags.has("offers") ? "an offer's max_gpus" : "--max-gpus"));
}

}  // namespace hopcast::tools
