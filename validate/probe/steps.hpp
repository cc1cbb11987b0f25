// The probe's kernels, each as what one thread does. They are plain C++, so that tests can run them on a CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define HOPCAST_ANYWHERE __host__ __device__
#else
#define HOPCAST_ANYWHERE
#endif

namespace hopcast::probe {

struct alignas(16) Word {
  std::uint16_t halves[8];
};

HOPCAST_ANYWHERE inline std::uint32_t scramble(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9 + 1;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x >> 32;
}

HOPCAST_ANYWHERE inline float from_bf16(std::uint16_t half) {
  const std::uint32_t bits = static_cast<std::uint32_t>(half) << 16;
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

HOPCAST_ANYWHERE inline std::uint16_t to_bf16(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return (bits + 0x8000) >> 16;
}

// Of either sign, between 1/4 and 1/2 as bf16, and finite as fp16 and fp8. A GEMM on zeros draws less power and runs
// faster.
HOPCAST_ANYWHERE inline std::uint16_t pattern(std::uint64_t seed, std::size_t index) {
  return 0x3e80 | (scramble((seed << 40) + index) & 0x807e);
}

struct Fill {
  std::uint16_t* to;
  std::uint64_t seed;
  HOPCAST_ANYWHERE void operator()(std::size_t i) const { to[i] = pattern(seed, i); }
};

// Runs of `words` lie `stride` words apart, so each run is an access of its own.
struct Move {
  Word* to;
  const Word* from;
  std::size_t words = 1;
  std::size_t stride = 1;
  HOPCAST_ANYWHERE void operator()(std::size_t i) const {
    const std::size_t at = words == stride ? i : i / words * stride + i % words;
    to[at] = from[at];
  }
};

// With its alignment known, a kernel moves it by one access and not byte by byte.
struct alignas(8) Pick {
  std::int32_t expert;
  float weight;
};

// A row is a token's words, and then its picks.
struct ExchangeShape {
  int ranks;
  int tokens;
  int words;
  int experts;
  int top_k;

  HOPCAST_ANYWHERE std::size_t row_words() const { return words + (top_k + 1) / 2; }
  HOPCAST_ANYWHERE int owner(int expert) const { return expert * ranks / experts; }
};

// Stands in for an expert.
HOPCAST_ANYWHERE inline float gain(int expert) { return 1 + static_cast<float>(expert % 7) / 4; }

// For each token: its top_k experts by a seeded score, weighted by that score.
struct Route {
  ExchangeShape shape;
  std::uint64_t seed;
  Pick* picks;
  HOPCAST_ANYWHERE void operator()(std::size_t token) const {
    Pick* own = picks + token * shape.top_k;
    std::uint64_t below = ~0ULL;
    float sum = 0;
    for (int k = 0; k < shape.top_k; ++k) {
      std::uint64_t best = 0;
      for (int expert = 0; expert < shape.experts; ++expert) {
        const std::uint64_t score =
            static_cast<std::uint64_t>(scramble((seed << 40) + token * shape.experts + expert)) << 16 | expert;
        if (score < below && score > best) best = score;
      }
      own[k] = {static_cast<std::int32_t>(best & 0xffff), static_cast<float>(best >> 16) + 1};
      sum += own[k].weight;
      below = best;
    }
    for (int k = 0; k < shape.top_k; ++k) own[k].weight /= sum;
  }
};

// For each destination: every token's row in its buffer, or -1.
struct Place {
  ExchangeShape shape;
  bool broadcasts;
  const Pick* picks;
  int* rows;
  int* counts;
  HOPCAST_ANYWHERE void operator()(std::size_t rank) const {
    int count = 0;
    for (std::size_t token = 0; token < static_cast<std::size_t>(shape.tokens); ++token) {
      bool goes = broadcasts;
      for (int k = 0; k < shape.top_k; ++k)
        goes = goes || shape.owner(picks[token * shape.top_k + k].expert) == static_cast<int>(rank);
      rows[rank * shape.tokens + token] = goes ? count++ : -1;
    }
    counts[rank] = count;
  }
};

// For each word of each token's row: into the buffer of each of the first `ranks` destinations that it goes to.
struct Pack {
  ExchangeShape shape;
  int ranks;
  const Word* tokens;
  const Pick* picks;
  const int* rows;
  Word* buffers;
  HOPCAST_ANYWHERE void operator()(std::size_t i) const {
    const std::size_t token = i / shape.row_words();
    const int word = static_cast<int>(i % shape.row_words());
    const Word value = word < shape.words ? tokens[token * shape.words + word]
                                          : word_of_picks(picks + token * shape.top_k, 2 * (word - shape.words));
    for (std::size_t rank = 0; rank < static_cast<std::size_t>(ranks); ++rank) {
      const int row = rows[rank * shape.tokens + token];
      if (row >= 0) buffers[(rank * shape.tokens + row) * shape.row_words() + word] = value;
    }
  }

  HOPCAST_ANYWHERE Word word_of_picks(const Pick* own, int first) const {
    const Pick two[2] = {own[first], first + 1 < shape.top_k ? own[first + 1] : Pick{}};
    Word word = {};
    memcpy(&word, two, sizeof word);
    return word;
  }
};

// For each word of each row that `rank` received: the weighted sum of its own experts' outputs.
struct Unpack {
  ExchangeShape shape;
  int rank;
  const Word* received;
  Word* results;
  HOPCAST_ANYWHERE void operator()(std::size_t i) const {
    const Word* row = received + i / shape.words * shape.row_words();
    const auto* picks = reinterpret_cast<const Pick*>(row + shape.words);
    float factor = 0;
    for (int k = 0; k < shape.top_k; ++k) {
      const Pick pick = picks[k];
      if (shape.owner(pick.expert) == rank) factor += pick.weight * gain(pick.expert);
    }
    Word value = row[i % shape.words];
    for (std::uint16_t& half : value.halves) half = to_bf16(from_bf16(half) * factor);
    results[i] = value;
  }
};

// For each word of each token: the sum of what came back.
struct Combine {
  ExchangeShape shape;
  const int* rows;
  const Word* returned;
  Word* tokens;
  HOPCAST_ANYWHERE void operator()(std::size_t i) const {
    float sums[8] = {};
    for (std::size_t rank = 0; rank < static_cast<std::size_t>(shape.ranks); ++rank) {
      const int row = rows[rank * shape.tokens + i / shape.words];
      if (row < 0) continue;
      const Word part = returned[(rank * shape.tokens + row) * shape.words + i % shape.words];
      for (int half = 0; half < 8; ++half) sums[half] += from_bf16(part.halves[half]);
    }
    for (int half = 0; half < 8; ++half) tokens[i].halves[half] = to_bf16(sums[half]);
  }
};

// Calls `step` with 0..count-1 on the current device. `stream` is a cudaStream_t.
template <class Step>
void launch(const Step& step, std::size_t count, void* stream);

// Keeps the stream busy until the host sets `released`, which is in pinned memory.
void launch_hold(int* released, void* stream);

}  // namespace hopcast::probe
