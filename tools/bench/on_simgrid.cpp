#include <array>
#include <deque>
#include <string>

#include <simgrid/s4u.hpp>

#include "hopcast/tools/bench/workload.hpp"

namespace hopcast::bench {
namespace {

namespace s4u = simgrid::s4u;

std::vector<s4u::Host*> build_fat_tree(const Workload& workload) {
  std::vector<s4u::Host*> hosts(kRadix * workload.leaves());
  const s4u::ClusterCallbacks add_host([&](s4u::NetZone* zone, const std::vector<unsigned long>&, unsigned long id) {
    hosts[id] = zone->create_host("host" + std::to_string(id), 1)->seal();
    return std::pair<simgrid::kernel::routing::NetPoint*, simgrid::kernel::routing::NetPoint*>(
        hosts[id]->get_netpoint(), nullptr);
  });
  const s4u::FatTreeParams shape(2, {kRadix, static_cast<unsigned>(workload.leaves())}, {1, kRadix}, {1, 1});
  s4u::create_fatTree_zone("tree", nullptr, shape, add_host, kLinkRate.bytes_per_second(), kLinkLatency.seconds(),
                           s4u::Link::SharingPolicy::SPLITDUPLEX)
      ->seal();
  return hosts;
}

void be_ring_rank(const Workload& workload, int rank, std::span<double> finishes) {
  const int sender = (rank + workload.ranks - 1) % workload.ranks;
  s4u::Mailbox* in = s4u::Mailbox::by_name(std::to_string(sender));
  s4u::Mailbox* out = s4u::Mailbox::by_name(std::to_string(rank));
  for (std::size_t step = 0; step < static_cast<std::size_t>(workload.ring_steps()); ++step) {
    const s4u::CommPtr send = out->put_async(&rank, workload.ring_chunk().count());
    in->get<int>();
    finishes[step * workload.ranks + sender] = s4u::Engine::get_clock();
    send->wait();
  }
}

// One actor starts every flow, and lets go of the oldest as they finish.
void start_transfers(const Workload& workload, const std::vector<s4u::Host*>& hosts, std::span<double> finishes) {
  std::deque<s4u::CommPtr> running;
  std::size_t finished = 0;
  const auto record_oldest = [&] {
    finishes[finished++] = running.front()->get_finish_time();
    running.pop_front();
  };
  for (const Transfer& transfer : transfers_of(workload)) {
    s4u::this_actor::sleep_until(transfer.start.seconds());
    running.push_back(s4u::Comm::sendto_async(hosts[transfer.source], hosts[transfer.target], transfer.size.count()));
    while (!running.empty() && running.front()->get_finish_time() > 0) {
      running.front()->wait();
      record_oldest();
    }
  }
  while (!running.empty()) {
    running.front()->wait();
    record_oldest();
  }
}

}  // namespace

void run_simgrid(const Workload& workload, std::span<double> finishes) {
  // Plain max-min sharing, without the corrections for TCP.
  std::array<std::string, 6> words = {"hopcast-bench",
                                      "--log=root.thres:warning",
                                      "--cfg=network/model:CM02",
                                      "--cfg=network/crosstraffic:0",
                                      "--cfg=network/TCP-gamma:0",
                                      "--cfg=contexts/stack-size:128"};
  std::vector<char*> arguments(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) arguments[i] = words[i].data();
  int count = words.size();
  const s4u::Engine engine(&count, arguments.data());

  const std::vector<s4u::Host*> hosts = build_fat_tree(workload);
  if (workload.pattern == Pattern::ring) {
    for (int rank = 0; rank < workload.ranks; ++rank)
      s4u::Actor::create("rank", hosts[rank], [&, rank] { be_ring_rank(workload, rank, finishes); });
  } else {
    s4u::Actor::create("starter", hosts[0], [&] { start_transfers(workload, hosts, finishes); });
  }
  engine.run();
}

}  // namespace hopcast::bench
