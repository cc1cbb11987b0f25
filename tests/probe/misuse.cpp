// Short programs that a GPU would hang on or get wrong, to show that the emulation does too. Each has one line that
// mends it, which `--mended` turns on.
#include <array>
#include <barrier>
#include <functional>
#include <iostream>
#include <map>
#include <thread>

#include <nccl.h>

#include "validate/probe/device.hpp"
#include "validate/probe/steps.hpp"

namespace hopcast::probe {
namespace {

constexpr std::size_t kFloats = 4;

struct Peer {
  int rank = 0;
  // Messages to rank 0 and to rank 1 each have a communicator.
  std::array<ncclComm_t, 2> to_rank = {};
  Buffer memory = device_buffer(kFloats * sizeof(float));
  Stream first = make_stream();
  Stream second = make_stream();

  void send(const Stream& stream) const {
    ncclSend(memory.get(), kFloats, ncclFloat, 1 - rank, to_rank.at(1 - rank), stream.get());
  }
  void receive(const Stream& stream) const {
    ncclRecv(memory.get(), kFloats, ncclFloat, 1 - rank, to_rank.at(rank), stream.get());
  }
};

// With a thread for each of two GPUs, which can meet at the barrier.
void on_two_gpus(const std::function<void(const Peer&, std::barrier<>&)>& body) {
  std::array<ncclUniqueId, 2> ids = {};
  for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
  std::barrier<> both(2);
  const auto run = [&](int rank) {
    use(rank);
    Peer peer = {rank};
    for (const int target : {0, 1}) ncclCommInitRank(&peer.to_rank.at(target), 2, ids.at(target), rank);
    both.arrive_and_wait();
    body(peer, both);
    HOPCAST_CHECK(cudaDeviceSynchronize());
    for (ncclComm_t comm : peer.to_rank) ncclCommDestroy(comm);
  };
  const std::jthread first(run, 0);
  const std::jthread second(run, 1);
}

void allocate_beside_a_waiting_peer(bool is_mended) {
  on_two_gpus([&](const Peer& peer, std::barrier<>& both) {
    if (peer.rank == 0) peer.receive(peer.first);
    both.arrive_and_wait();
    if (peer.rank == 0) return;
    if (!is_mended) device_buffer(1);
    peer.send(peer.first);
  });
}

void send_before_receiving(bool is_mended) {
  on_two_gpus([&](const Peer& peer, std::barrier<>& /*both*/) {
    peer.send(peer.first);
    peer.receive(is_mended ? peer.second : peer.first);
  });
}

// It is sound but for the environment.
void post_receives_ahead(bool /*is_mended*/) {
  on_two_gpus([&](const Peer& peer, std::barrier<>& /*both*/) {
    peer.receive(peer.first);
    peer.send(peer.second);
  });
}

void read_too_soon(bool is_mended) {
  const Buffer host = pinned_buffer(2);
  const Stream stream = make_stream();
  auto* const value = reinterpret_cast<std::uint16_t*>(host.get());
  launch(Fill{value, 1}, 1, stream.get());
  if (is_mended) await(stream);
  if (*value != pattern(1, 0)) throw std::runtime_error("the value is not there");
}

void launch_on_another_device(bool is_mended) {
  const Stream stream = make_stream();
  if (!is_mended) use(1);
  launch(Fill{}, 0, stream.get());
}

void enable_peer_access_after_nccl(bool is_mended) {
  on_two_gpus([](const Peer& /*peer*/, std::barrier<>& /*both*/) {});
  if (is_mended) HOPCAST_CHECK(cudaDeviceDisablePeerAccess(1));
  HOPCAST_CHECK(cudaDeviceEnablePeerAccess(1, 0));
}

}  // namespace
}  // namespace hopcast::probe

int main(int argc, char** argv) {
  using namespace hopcast::probe;
  const std::map<std::string, void (*)(bool)> programs = {{"allocate", allocate_beside_a_waiting_peer},
                                                          {"send", send_before_receiving},
                                                          {"post", post_receives_ahead},
                                                          {"read", read_too_soon},
                                                          {"launch", launch_on_another_device},
                                                          {"enable", enable_peer_access_after_nccl}};
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  try {
    programs.at(arguments.at(0))(arguments.back() == "--mended");
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
  return 0;
}
