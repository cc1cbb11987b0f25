#include "hopcast/tools/bench/workload.hpp"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <stdexcept>

namespace hopcast::bench {
namespace {

constexpr int kRandomRanks = 1024;

// Steele, Lea and Flood, 2014.
class SplitMix {
 public:
  std::uint64_t below(std::uint64_t limit) {
    std::uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return (x ^ (x >> 31)) % limit;
  }

 private:
  std::uint64_t state_ = 42;
};

}  // namespace

sim::Bytes Workload::ring_chunk() const { return sim::Bytes(std::floor(sim::gibibytes(1).count() / ranks)); }

Workload parse_workload(const std::string& name) {
  Workload workload;
  std::string words = name;
  std::ranges::replace(words, ':', ' ');
  std::istringstream stream(words);
  std::string pattern;
  int count = 0;
  double milliseconds = 0;
  stream >> pattern >> count;
  if (pattern == "random") stream >> milliseconds;
  const bool is_read = stream && stream.eof() && count > 0;
  const std::size_t size = count;
  if (is_read && pattern == "ring") {
    workload = {Pattern::ring, count, 2 * size * (size - 1)};
  } else if (is_read && pattern == "all-to-all") {
    workload = {Pattern::all_to_all, count, size * (size - 1)};
  } else if (is_read && milliseconds >= 1e-6) {
    workload = {Pattern::random, kRandomRanks, size, sim::seconds(milliseconds / 1000)};
  } else {
    throw std::invalid_argument("'" + name + "' is not ring:RANKS, all-to-all:RANKS or random:FLOWS:MILLISECONDS");
  }
  // A ring holds only a step's flows at a time.
  const int most_millions = workload.pattern == Pattern::ring ? 50 : 5;
  if (workload.flows == 0 || workload.flows > most_millions * std::size_t{1'000'000})
    throw std::invalid_argument("'" + name + "' must have from 1 to " + std::to_string(most_millions) +
                                " million flows");
  return workload;
}

std::vector<Transfer> transfers_of(const Workload& workload) {
  std::vector<Transfer> transfers;
  if (workload.pattern == Pattern::ring) return transfers;
  transfers.reserve(workload.flows);
  SplitMix random;
  const auto size = [&] { return sim::Bytes((1 << 19) + random.below(1 << 20)); };
  if (workload.pattern == Pattern::all_to_all) {
    for (int source = 0; source < workload.ranks; ++source) {
      for (int target = 0; target < workload.ranks; ++target) {
        if (source != target) transfers.push_back({source, target, size()});
      }
    }
    return transfers;
  }
  while (transfers.size() < workload.flows) {
    const int source = random.below(workload.ranks);
    const int target = (source + 1 + random.below(workload.ranks - 1)) % workload.ranks;
    transfers.push_back(
        {source, target, size(), sim::Duration::from_picoseconds(random.below(workload.period.picoseconds()))});
  }
  std::ranges::stable_sort(transfers, {}, &Transfer::start);
  return transfers;
}

}  // namespace hopcast::bench
