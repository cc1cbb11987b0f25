#include "mailboxes.hpp"

#include <algorithm>
#include <array>
#include <atomic>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

namespace hopcast::emulation {

// A new file is all zeros, which is an empty slot.
struct Mailboxes::Slot {
  static constexpr std::size_t kBytes = 256 << 10;
  static constexpr std::size_t kCount = std::size_t{kMostRanks} * kMostRanks;

  // Each returns whether anything happened. `moved` is the part of the message whose data really travel.
  bool send(Transfer& transfer, std::size_t moved) {
    if (is_full) return false;
    transfer.is_over = transfer.has_begun && transfer.passed == moved;
    if (transfer.is_over) return true;
    const std::size_t piece = std::min(kBytes, moved - transfer.passed);
    std::copy_n(transfer.data + transfer.passed, piece, data.begin());
    transfer.passed += piece;
    transfer.has_begun = true;
    message_bytes = transfer.bytes;
    is_full = true;
    return true;
  }

  bool receive(Transfer& transfer, std::size_t moved) {
    if (!is_full) return false;
    if (message_bytes != transfer.bytes)
      fault("a rank expects " + std::to_string(transfer.bytes) + " bytes, and is sent " +
            std::to_string(message_bytes));
    const std::size_t piece = std::min(kBytes, moved - transfer.passed);
    std::copy_n(data.begin(), piece, transfer.data + transfer.passed);
    transfer.passed += piece;
    transfer.is_over = transfer.passed == moved;
    is_full = false;
    return true;
  }

  std::atomic<bool> is_full;
  std::size_t message_bytes;
  std::array<char, kBytes> data;
};

std::string Mailboxes::create() {
  const int file = memfd_create("mailboxes", 0);
  if (file < 0 || ftruncate(file, Slot::kCount * sizeof(Slot)) != 0) fault("no shared memory can be made");
  return "/proc/" + std::to_string(getpid()) + "/fd/" + std::to_string(file);
}

std::shared_ptr<Mailboxes> Mailboxes::open(const std::string& address) {
  const int file = ::open(address.c_str(), O_RDWR);
  if (file < 0) return nullptr;
  void* const memory = mmap(nullptr, Slot::kCount * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  return std::shared_ptr<Mailboxes>(memory == MAP_FAILED ? nullptr : new Mailboxes(static_cast<Slot*>(memory)));
}

Mailboxes::~Mailboxes() { munmap(slots_, Slot::kCount * sizeof(Slot)); }

Progress Mailboxes::advance(int rank, std::vector<Transfer>& transfers, std::size_t largest_moved) const {
  bool has_moved = false;
  for (Transfer& transfer : transfers) {
    if (transfer.is_over) continue;
    const std::size_t moved = transfer.bytes > largest_moved ? 0 : transfer.bytes;
    has_moved |= transfer.sends ? slots_[rank * kMostRanks + transfer.peer].send(transfer, moved)
                                : slots_[transfer.peer * kMostRanks + rank].receive(transfer, moved);
  }
  if (std::ranges::all_of(transfers, &Transfer::is_over)) return Progress::finished;
  return has_moved ? Progress::some : Progress::none;
}

}  // namespace hopcast::emulation
