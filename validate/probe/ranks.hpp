// NCCL ranks: a thread for each GPU of this machine, or this process's one under a launcher.
#pragma once

#include <barrier>

#include "operations.hpp"
#include "session.hpp"

namespace hopcast::probe {

// One rank, whose device is current. Every rank must make each of these calls, and in the same order.
class Rank {
 public:
  // `threads` has the ranks of this process.
  Rank(Session& session, const std::function<Communicator()>& join, int ranks, std::barrier<>& threads);

  // A single rank has no handle.
  const Communicator& world() const { return world_; }

  // Memory may be allocated and kernels loaded only within `work`, and freed only there or at the end. Once NCCL has
  // turned peer access on, such a call waits for the peers' kernels and holds up their launches. So no rank begins
  // until all have launched what they had to, and none goes on until all are done. If `work` throws Unsupported on any
  // rank, this does on all.
  void set_up(const std::function<void()>& work);

  // A rank that is in none of the groups gets no handle.
  Communicator split(const std::vector<std::vector<int>>& groups);
  // It also makes NCCL's connections for that operation. Only the group's members call it.
  void verify(const std::string& op, const Communicator& group) const;
  // It is also a barrier.
  double largest(double value) const;

 private:
  Session& session_;
  std::barrier<>& threads_;
  Stream stream_;
  Buffer scratch_;
  Communicator world_;
};

class Ranks {
 public:
  // Under a launcher, the processes meet here, once.
  explicit Ranks(Session& session);

  int count() const;

  // Runs `body` on the first `ranks`, or under a launcher on all, with a communicator made under the environment as it
  // is now. Throws Unsupported if their set-up did. Any other failure ends the process, since the other ranks would
  // wait for ever.
  void run(int ranks, const std::function<void(Rank&)>& body);

 private:
  void meet();
  int own_device() const;

  Session& session_;
  std::shared_ptr<ncclComm> processes_;
};

void measure_collectives(Session& session, Ranks& ranks);
void play(Session& session, Ranks& ranks, const Json& script);

}  // namespace hopcast::probe
