// The wires of one communicator: memory that its ranks share, whether they are threads or processes.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "machine.hpp"

namespace hopcast::emulation {

// One direction of one exchange with a peer.
struct Transfer {
  int peer = 0;
  bool sends = false;
  char* data = nullptr;
  std::size_t bytes = 0;

  std::size_t passed = 0;
  bool has_begun = false;
  bool is_over = false;
};

class Mailboxes {
 public:
  static constexpr int kMostRanks = 8;

  // Their address is good for as long as the process that made them lives, as the id of NCCL's root is.
  static std::string create();
  // Null if nothing is at that address.
  static std::shared_ptr<Mailboxes> open(const std::string& address);

  Mailboxes(const Mailboxes&) = delete;
  ~Mailboxes();

  // A send is over only once its peer has received it all. Transfers with one peer must come one at a time each way.
  Progress advance(int rank, std::vector<Transfer>& transfers, std::size_t largest_moved) const;

 private:
  struct Slot;
  explicit Mailboxes(Slot* slots) : slots_(slots) {}

  Slot* slots_;  // by sender and receiver
};

}  // namespace hopcast::emulation
