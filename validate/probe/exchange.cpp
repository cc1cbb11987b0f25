// A real MoE exchange, with a host thread for each GPU. With fewer GPUs than ranks, one GPU sends its tokens out to the
// host and takes them back as each of the other ranks, which loads its link as a whole exchange would.
#include <algorithm>
#include <barrier>
#include <cmath>
#include <deque>
#include <future>
#include <optional>

#include "session.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

template <class T>
T* as(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

struct Lane {
  Stream up;
  Stream down;
  Event uploaded;
};

// One direction between a GPU and the holder of some experts.
struct Leg {
  char* from = nullptr;
  char* to = nullptr;
  Buffer staging;
  std::size_t bytes = 0;
  int sender = 0;  // devices
  int receiver = 0;
  bool is_own = false;
};

// What one GPU owns: its tokens, and their buffers on every device that they go to.
struct Owner {
  Stream stream;
  Buffer tokens, picks, rows, counts, packed, returned, output;
  std::vector<Buffer> received, results;  // by rank
  std::vector<int> sent;
  std::array<std::vector<Leg>, 2> legs;  // out and back
};

class Exchange {
 public:
  Exchange(const Json& spec, int devices)
      : shape_{spec.at("ranks"), spec.at("tokens"), (spec.at("hidden").get<int>() + 7) / 8, spec.at("experts"),
               spec.at("top_k")},
        path_(spec.at("path")),
        threshold_(spec.at("threshold")),
        concurrency_(spec.at("concurrency")),
        gpus_(devices >= shape_.ranks ? shape_.ranks : 1) {
    for (int a = 0; a < gpus_ && path_ == "p2p"; ++a) {
      if (gpus_ == 1) throw Unsupported("P2P needs a GPU for each rank");
      for (int b = a + 1; b < gpus_; ++b) {
        if (!can_reach(a, b) || !can_reach(b, a)) throw Unsupported("the GPUs have no peer access");
        access_.emplace_back(a, b);
      }
    }
    for (int gpu = 0; gpu < gpus_; ++gpu) set_up(gpu, owners_.emplace_back());
  }

  // Microseconds of dispatch and of combine, one pair for each repeat after a first that is checked.
  std::array<std::vector<double>, 2> run(Session& session) {
    std::barrier meeting(gpus_);
    std::array<std::vector<double>, 2> times;
    const auto work = [&](int gpu) {
      // Leaving the barrier lets the others finish if this thread throws.
      const std::shared_ptr<void> leave(nullptr, [&](void*) { meeting.arrive_and_drop(); });
      const std::vector<Lane> lanes = lanes_of(gpu);
      for (int repeat = 0; repeat <= session.options().repeats; ++repeat, session.mark_progress()) {
        for (const int phase : {0, 1}) {
          meeting.arrive_and_wait();
          const double time = microseconds_of([&] {
            phase == 0 ? pack(gpu) : unpack(gpu);
            flush(gpu, phase, lanes);
            meeting.arrive_and_wait();
          });
          if (gpu == 0 && repeat > 0) times[phase].push_back(time);
        }
        if (repeat == 0) verify(gpu);
      }
    };
    std::vector<std::future<void>> threads;
    threads.reserve(gpus_);
    for (int gpu = 0; gpu < gpus_; ++gpu) threads.push_back(std::async(std::launch::async, work, gpu));
    for (std::future<void>& thread : threads) thread.get();
    return times;
  }

 private:
  bool broadcasts() const { return path_ == "upload-once"; }
  std::size_t row_bytes(int phase) const { return sizeof(Word) * (phase == 0 ? shape_.row_words() : shape_.words); }
  std::size_t buffer_bytes(int phase) const { return row_bytes(phase) * shape_.tokens; }

  void set_up(int gpu, Owner& owner) const {
    use(gpu);
    owner = {make_stream(),
             device_buffer(buffer_bytes(1)),
             device_buffer(sizeof(Pick) * shape_.tokens * shape_.top_k),
             device_buffer(sizeof(int) * shape_.tokens * shape_.ranks),
             device_buffer(sizeof(int) * shape_.ranks),
             device_buffer(buffer_bytes(0) * shape_.ranks),
             device_buffer(buffer_bytes(1) * shape_.ranks),
             device_buffer(buffer_bytes(1))};
    launch(Fill{as<std::uint16_t>(owner.tokens), 1U + gpu}, buffer_bytes(1) / 2, owner.stream.get());
    launch(Route{shape_, 1U + gpu, as<Pick>(owner.picks)}, shape_.tokens, owner.stream.get());
    launch(Place{shape_, broadcasts(), as<Pick>(owner.picks), as<int>(owner.rows), as<int>(owner.counts)}, shape_.ranks,
           owner.stream.get());
    owner.sent.resize(shape_.ranks);
    copy(owner.sent.data(), owner.counts.get(), sizeof(int) * shape_.ranks, owner.stream);
    await(owner.stream);
    const Buffer shared = broadcasts() ? pinned_buffer(buffer_bytes(0)) : nullptr;
    for (int rank = 0; rank < shape_.ranks; ++rank) {
      const int device = rank % gpus_;
      use(device);
      const std::array<std::size_t, 2> bytes = {owner.sent[rank] * row_bytes(0), owner.sent[rank] * row_bytes(1)};
      owner.received.push_back(device_buffer(bytes[0]));
      owner.results.push_back(device_buffer(bytes[1]));
      const bool bounces = path_ != "p2p" && rank != gpu;
      const auto staging = [&](int phase) {
        return !bounces ? nullptr : phase == 0 && shared ? shared : pinned_buffer(bytes[phase]);
      };
      owner.legs[0].push_back({owner.packed.get() + (broadcasts() ? 0 : rank * buffer_bytes(0)),
                               owner.received[rank].get(), staging(0), bytes[0], gpu, device, rank == gpu});
      owner.legs[1].push_back({owner.results[rank].get(), owner.returned.get() + rank * buffer_bytes(1), staging(1),
                               bytes[1], device, gpu, rank == gpu});
    }
  }

  // For each slot, one to each device.
  std::vector<Lane> lanes_of(int gpu) const {
    std::vector<Lane> lanes;
    for (int slot = 0; slot < concurrency_; ++slot) {
      use(gpu);
      const Lane own = {make_stream(), nullptr, make_event()};
      for (int device = 0; device < gpus_; ++device) {
        use(device);
        lanes.push_back({own.up, make_stream(), own.uploaded});
      }
    }
    use(gpu);
    return lanes;
  }

  void pack(int gpu) const {
    const Owner& owner = owners_[gpu];
    launch(Pack{shape_, broadcasts() ? 1 : shape_.ranks, as<Word>(owner.tokens), as<Pick>(owner.picks),
                as<int>(owner.rows), as<Word>(owner.packed)},
           shape_.tokens * shape_.row_words(), owner.stream.get());
    await(owner.stream);
  }

  void unpack(int gpu) const {
    const Stream& stream = owners_[gpu].stream;
    for (const Owner& owner : owners_) {
      for (int rank = gpu; rank < shape_.ranks; rank += gpus_) {
        launch(Unpack{shape_, rank, as<Word>(owner.received[rank]), as<Word>(owner.results[rank])},
               static_cast<std::size_t>(owner.sent[rank]) * shape_.words, stream.get());
      }
    }
    await(stream);
  }

  // Takes the destinations in turn, a threshold's worth at a time, with so many copies under way.
  void flush(int gpu, int phase, const std::vector<Lane>& lanes) const {
    std::vector<const Leg*> legs;
    for (const Owner& owner : owners_) {
      for (const Leg& leg : owner.legs[phase]) {
        if (leg.sender == gpu) legs.push_back(&leg);
      }
    }
    std::rotate(legs.begin(), legs.begin() + gpu, legs.end());
    const std::size_t batch =
        std::max<std::size_t>(1, (threshold_ + row_bytes(phase) - 1) / row_bytes(phase)) * row_bytes(phase);
    std::vector<const Stream*> under_way(concurrency_);
    std::size_t copies = 0;
    for (std::size_t at = 0; at < buffer_bytes(phase); at += batch) {
      const Lane* uploader = nullptr;
      for (const Leg* leg : legs) {
        if (leg->is_own && at == 0) copy(leg->to, leg->from, leg->bytes, owners_[gpu].stream);
        if (leg->is_own || at >= leg->bytes) continue;
        const std::size_t size = std::min(batch, leg->bytes - at);
        const std::size_t slot = copies++ % concurrency_;
        const Lane& lane = lanes[slot * gpus_ + leg->receiver];
        if (under_way[slot] != nullptr) await(*under_way[slot]);
        under_way[slot] = leg->staging ? &lane.down : &lane.up;
        if (uploader == nullptr || phase == 1 || !broadcasts()) {
          uploader = &lane;
          copy(leg->staging ? leg->staging.get() + at : leg->to + at, leg->from + at, size, lane.up);
          if (!leg->staging) continue;
          record(lane.uploaded, lane.up);
        }
        wait_for(uploader->uploaded, lane.down);
        copy(leg->to + at, leg->staging.get() + at, size, lane.down);
      }
    }
    for (const Stream* stream : under_way) {
      if (stream != nullptr) await(*stream);
    }
    await(owners_[gpu].stream);
  }

  // Against each token times the weighted gains of its experts, which knows nothing of rows and ranks.
  void verify(int gpu) const {
    const Owner& owner = owners_[gpu];
    launch(Combine{shape_, as<int>(owner.rows), as<Word>(owner.returned), as<Word>(owner.output)},
           buffer_bytes(1) / sizeof(Word), owner.stream.get());
    std::vector<std::uint16_t> output(buffer_bytes(1) / 2);
    copy(output.data(), owner.output.get(), buffer_bytes(1), owner.stream);
    await(owner.stream);
    std::vector<Pick> picks(static_cast<std::size_t>(shape_.tokens) * shape_.top_k);
    const std::size_t width = output.size() / shape_.tokens;
    for (std::size_t token = 0; token < static_cast<std::size_t>(shape_.tokens); ++token) {
      Route{shape_, 1U + gpu, picks.data()}(token);
      float factor = 0;
      for (int k = 0; k < shape_.top_k; ++k)
        factor += picks[token * shape_.top_k + k].weight * gain(picks[token * shape_.top_k + k].expert);
      for (std::size_t i = token * width; i < (token + 1) * width; ++i) {
        const float expected = factor * from_bf16(pattern(1U + gpu, i));
        if (!(std::abs(from_bf16(output[i]) - expected) <= std::abs(expected) / 64))
          throw std::runtime_error("the exchange by " + path_ + " gave a wrong result for token " +
                                   std::to_string(token));
      }
    }
  }

  ExchangeShape shape_;
  std::string path_;
  std::size_t threshold_;
  int concurrency_;
  int gpus_;
  std::deque<PeerAccess> access_;
  std::deque<Owner> owners_;
};

}  // namespace

Json time_exchange(Session& session, const Json& spec) {
  std::optional<Exchange> exchange;
  session.patiently([&] { exchange.emplace(spec, session.devices()); });
  const auto [dispatch, combine] = exchange->run(session);
  std::vector<double> both(dispatch.size());
  std::ranges::transform(dispatch, combine, both.begin(), std::plus<>());
  Json timing = summary_of(both);
  timing.update({{"dispatch_us", summary_of(dispatch)["time_us"]}, {"combine_us", summary_of(combine)["time_us"]}});
  return timing;
}

void measure_exchanges(Session& session) {
  const int ranks = session.devices() > 1 ? session.devices() : 4;
  const std::size_t tokens = std::min<std::size_t>(2048, session.options().largest / 8192);
  for (const char* path : {"host-bounce", "upload-once", "p2p"}) {
    session.series(std::string("MoE exchange by ") + path, [&] {
      for (std::size_t threshold = 32 << 10; threshold <= tokens * 8192; threshold *= 4) {
        const Json spec = {{"ranks", ranks}, {"tokens", tokens}, {"hidden", 4096},         {"experts", 2 * ranks},
                           {"top_k", 2},     {"path", path},     {"threshold", threshold}, {"concurrency", 4}};
        session.add("exchanges", spec, time_exchange(session, spec));
      }
    });
  }
}

}  // namespace hopcast::probe
