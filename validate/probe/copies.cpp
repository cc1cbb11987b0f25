// Each copy is timed by the host, from its issue until its end is known, as `hopcast transfer` predicts it.
// Short ones are also timed in a queue, which leaves the host out and so tells its cost from the link's.
#include <algorithm>
#include <optional>

#include "queue_timer.hpp"
#include "session.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

constexpr std::size_t kMostChecked = 16 << 20;
constexpr std::uint64_t kSourceSeed = 1;
constexpr std::uint64_t kTargetSeed = 2;

// Memory on a device or, for a negative one, the host. It begins with the pattern of a source.
struct End {
  End(int on, std::size_t size, bool pageable = false) : device(on), bytes(size) {
    use(std::max(0, device));
    stream = make_stream();
    memory = device >= 0 ? device_buffer(size)
             : pageable  ? Buffer(new char[size], std::default_delete<char[]>())
                         : pinned_buffer(size);
    fill(kSourceSeed, std::min(size, kMostChecked));
  }

  std::string name() const { return device < 0 ? "host" : "gpu" + std::to_string(device); }

  void fill(std::uint64_t seed, std::size_t size) const {
    const Fill step = {reinterpret_cast<std::uint16_t*>(memory.get()), seed};
    use(std::max(0, device));
    if (device >= 0) launch(step, size / 2, stream.get());
    for (std::size_t i = 0; device < 0 && i < size / 2; ++i) step(i);
    await(stream);
  }

  // `run` bytes in every `stride`.
  void verify(std::uint64_t seed, std::size_t size, std::size_t run = 2, std::size_t stride = 2) const {
    std::vector<std::uint16_t> halves(size / 2);
    use(std::max(0, device));
    copy(halves.data(), memory.get(), size, stream);
    await(stream);
    for (std::size_t i = 0; i < halves.size(); ++i) {
      if (halves[i] != pattern(seed, i) && 2 * i % stride < run)
        throw std::runtime_error("a copy to " + name() + " delivered wrong data at byte " + std::to_string(2 * i));
    }
  }

  int device;
  std::size_t bytes;
  Stream stream;
  Buffer memory;
};

// The target gets fresh contents, so that an earlier copy cannot pass for this one. The source is not written again:
// reading what is still in a CPU core's cache made copies of 1 MiB to an H100 a tenth slower.
Json verified(const End& to, std::size_t size, const std::function<Json()>& measure) {
  const std::size_t checked = std::min(size, kMostChecked);
  to.fill(kTargetSeed, checked);
  Json timing = measure();
  to.verify(kSourceSeed, checked);
  return timing;
}

Json time_verified(Session& session, const End& to, std::size_t size, const std::function<void()>& work) {
  return verified(to, size, [&] { return session.time(work); });
}

void start(const End& from, const End& to, std::size_t offset, std::size_t size, const Stream& stream) {
  copy(to.memory.get() + offset, from.memory.get() + offset, size, stream);
}

const End& driver_of(const End& from, const End& to) { return from.device >= 0 ? from : to; }

void sweep(Session& session, int from, int to, const std::vector<std::size_t>& sizes, Json keys) {
  const bool duplex = keys.value("duplex", false);
  const bool pageable = keys.value("pageable", false);
  const End source(from, sizes.back(), pageable);
  const End target(to, sizes.back(), pageable);
  const End back_source(to, duplex ? sizes.back() : 2, pageable);
  const End back_target(from, duplex ? sizes.back() : 2, pageable);
  const Stream& out = driver_of(source, target).stream;
  const Stream& back = driver_of(back_source, back_target).stream;
  keys.update({{"from", source.name()}, {"to", target.name()}});
  for (const std::size_t size : sizes) {
    keys["size"] = size;
    session.add("copies", keys, time_verified(session, target, size, [&] {
                  start(source, target, 0, size, out);
                  if (duplex) start(back_source, back_target, 0, size, back);
                  await(out);
                  if (duplex) await(back);
                }));
  }
}

void sweep_queued(Session& session, int from, int to, Json keys) {
  constexpr std::size_t kLongest = 1 << 20;
  constexpr int kCopies = 64;
  const std::size_t longest = std::min(kLongest, session.options().largest);
  const End source(from, longest);
  const End target(to, longest);
  const End& driver = driver_of(source, target);
  use(driver.device);
  const QueueTimer timer(driver.stream);
  keys.update({{"from", source.name()}, {"to", target.name()}, {"queued", true}});
  for (std::size_t size = 1024; size <= longest; size *= 2) {
    keys["size"] = size;
    session.add("copies", keys, verified(target, size, [&] {
                  use(driver.device);
                  return timer.time_each(session, kCopies, [&] { start(source, target, 0, size, driver.stream); });
                }));
  }
}

void sweep_chunks(Session& session, std::size_t size) {
  const End host(-1, size);
  const End gpu(0, size);
  for (const std::size_t count : {1, 2, 4}) {
    std::vector<Stream> streams(count);
    std::ranges::generate(streams, [] { return make_stream(); });
    for (std::size_t chunk = 16 << 10; chunk < size; chunk *= 4) {
      session.add("copies", {{"from", "host"}, {"to", "gpu0"}, {"size", size}, {"chunk", chunk}, {"streams", count}},
                  time_verified(session, gpu, size, [&] {
                    for (std::size_t at = 0; at < size; at += chunk)
                      start(host, gpu, at, std::min(chunk, size - at), streams[at / chunk % count]);
                    std::ranges::for_each(streams, await);
                  }));
    }
  }
}

// Runs shorter than a cache line each travel in a TLP of their own.
void sweep_accesses(Session& session, std::size_t size) {
  constexpr std::size_t kLine = 128;
  const End host(-1, size);
  const End gpu(0, size);
  for (const auto& [from, to] : {std::pair(&host, &gpu), {&gpu, &host}}) {
    for (std::size_t run = sizeof(Word); run <= kLine; run *= 2) {
      from->fill(kSourceSeed, size);
      to->fill(kTargetSeed, size);
      const Move move = {reinterpret_cast<Word*>(to->memory.get()), reinterpret_cast<Word*>(from->memory.get()),
                         run / sizeof(Word), kLine / sizeof(Word)};
      const Json timing = session.time([&] {
        launch(move, size / kLine * move.words, gpu.stream.get());
        await(gpu.stream);
      });
      to->verify(kSourceSeed, size, run, kLine);
      Json keys = {{"from", from->name()}, {"to", to->name()}, {"size", size / kLine * run}, {"engine", "kernel"}};
      if (run == kLine) session.add("copies", keys, timing);
      keys["access_bytes"] = run;
      session.add("accesses", keys, timing);
    }
  }
}

void sweep_loopback(Session& session) {
  const std::vector<std::size_t> sizes = sizes_from(4096, 8, session.options());
  const End source(0, sizes.back());
  const End host(-1, sizes.back());
  const End target(0, sizes.back());
  for (const std::size_t size : sizes) {
    session.add("loopbacks", {{"size", size}}, time_verified(session, target, size, [&] {
                  start(source, host, 0, size, source.stream);
                  start(host, target, 0, size, source.stream);
                  await(source.stream);
                }));
  }
}

}  // namespace

void measure_host_copies(Session& session) {
  const std::vector<std::size_t> sizes = sizes_from(1024, 2, session.options());
  const std::size_t medium = std::min<std::size_t>(sizes.back(), 32 << 20);
  session.series("copies with pinned host memory", [&] {
    sweep(session, -1, 0, sizes, Json::object());
    sweep(session, 0, -1, sizes, Json::object());
    sweep(session, -1, 0, sizes, {{"duplex", true}});
    sweep_queued(session, -1, 0, Json::object());
    sweep_queued(session, 0, -1, Json::object());
    for (int device = 1; device < session.devices(); ++device) sweep(session, -1, device, {medium}, Json::object());
  });
  session.series("copies with pageable host memory", [&] {
    sweep(session, -1, 0, {medium / 16, medium / 4, medium}, {{"pageable", true}});
    sweep(session, 0, -1, {medium / 16, medium / 4, medium}, {{"pageable", true}});
  });
  session.series("chunked copies", [&] { sweep_chunks(session, medium); });
  session.series("kernels on host memory", [&] { sweep_accesses(session, medium); });
}

void measure_peer_copies(Session& session) {
  const std::vector<std::size_t> sizes = sizes_from(4096, 4, session.options());
  const std::vector medium = {std::min<std::size_t>(sizes.back(), 64 << 20)};
  // Without peer access the driver bounces a copy through the host.
  for (const bool direct : {false, true}) {
    session.series(direct ? "copies by P2P" : "copies by host bounce", [&] {
      if (!direct && session.devices() == 1) return sweep_loopback(session);
      int pairs = 0;
      for (int a = 0; a < session.devices(); ++a) {
        for (int b = a + 1; b < session.devices(); ++b) {
          if (direct && !(can_reach(a, b) && can_reach(b, a))) continue;
          std::optional<PeerAccess> access;
          if (direct) access.emplace(a, b);
          const char* path = direct ? "p2p" : "host-bounce";
          const bool is_first = pairs++ == 0;
          sweep(session, a, b, is_first ? sizes : medium, {{"path", path}});
          if (is_first && direct) sweep_queued(session, a, b, {{"path", path}});
          sweep(session, b, a, medium, {{"path", path}});
          sweep(session, a, b, medium, {{"path", path}, {"duplex", true}});
        }
      }
      if (pairs == 0) throw Unsupported(session.devices() == 1 ? "there is one GPU" : "no two GPUs have peer access");
    });
  }
}

}  // namespace hopcast::probe
