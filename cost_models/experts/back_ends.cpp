#include "hopcast/cost_models/experts/back_ends.hpp"

#include <algorithm>
#include <stdexcept>

#include "hopcast/cost_models/experts/chunks.hpp"

namespace hopcast::cost_models {
namespace {

bool has_peer_access(const ExpertGroup& group) {
  const topology::Cluster& cluster = group.platform().cluster();
  return std::ranges::all_of(group.comm().domains, [&](const Domain& domain) {
    const topology::Place first = cluster.place(domain.ranks[0]);
    if (domain.on_nvswitch || cluster.type(first).has_pcie_p2p()) return true;
    return std::ranges::all_of(domain.ranks, [&](Rank from) {
      return std::ranges::all_of(domain.ranks,
                                 [&](Rank to) { return from == to || connect_mapped(group.platform(), from, to); });
    });
  });
}

bool has_rdma(const ExpertGroup& group) {
  const topology::Cluster& cluster = group.platform().cluster();
  return group.machine().network() != topology::Network::tcp &&
         std::ranges::all_of(group.comm().domains, [&](const Domain& domain) {
           return cluster.type(cluster.place(domain.ranks[0])).spec().gpudirect;
         });
}

}  // namespace

std::string_view obstacle(const ExpertGroup& group, const traces::ExchangeSpec& exchange) {
  const topology::Cluster& cluster = group.platform().cluster();
  if (exchange.backend == traces::Backend::thunderep) {
    return cluster.place(group.rank(0)).node == cluster.place(group.rank(group.size() - 1)).node
               ? ""
               : "it needs all its ranks in one node";
  }
  const bool forces_p2p = exchange.backend == traces::Backend::aggregated && exchange.path == traces::CopyPath::p2p;
  if (!forces_p2p && !is_deepep(exchange.backend)) return "";
  if (!has_peer_access(group)) return "it needs P2P between the GPUs of a node";
  return group.comm().is_networked() && !has_rdma(group) ? "it needs GPUDirect RDMA between nodes" : "";
}

AggregateFlow exchange_flow(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                            const ExchangeRequest& request) {
  switch (exchange.backend) {
    case traces::Backend::all_to_all:
      return all_to_all_flow(group, request);
    case traces::Backend::all_gather:
      return all_gather_flow(group, request);
    case traces::Backend::deepep:
      return deepep_flow(group, request, exchange.sms);
    case traces::Backend::deepep_low_latency:
      return low_latency_flow(group, request);
    case traces::Backend::thunderep:
      return thunderep_flow(group, request);
    default:
      return aggregated_flow(group, exchange, request);
  }
}

ChunkedExchange chunks_of(const ExpertGroup& group, const traces::ExchangeSpec& exchange,
                          const ExchangeRequest& request, const AggregateFlow& flow) {
  switch (exchange.backend) {
    case traces::Backend::all_to_all:
      return all_to_all_chunks(group, request, flow);
    case traces::Backend::deepep:
      return deepep_chunks(group, request, flow);
    case traces::Backend::deepep_low_latency:
      return low_latency_chunks(group, request, flow);
    case traces::Backend::thunderep:
      return thunderep_chunks(group, request, flow);
    case traces::Backend::aggregated:
      return aggregated_chunks(group, exchange, request);
    case traces::Backend::all_gather:
      break;
  }
  throw std::invalid_argument("an all-gather runs step by step as NCCL's collective");
}

}  // namespace hopcast::cost_models
