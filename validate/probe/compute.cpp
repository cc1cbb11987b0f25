// Kernels are timed several at a time, back to back, so that the wait for the last counts for little.
#include <algorithm>

#include "gemm.hpp"
#include "session.hpp"
#include "steps.hpp"

namespace hopcast::probe {
namespace {

Json time_each(Session& session, const Stream& stream, int count, const std::function<void()>& issue) {
  Json timing = session.time([&] {
    for (int i = 0; i < count; ++i) issue();
    await(stream);
  });
  timing["time_us"] = timing["time_us"].get<double>() / count;
  return timing;
}

}  // namespace

void measure_compute(Session& session) {
  const std::size_t bytes = 2 * session.options().largest;
  use(0);
  const Stream stream = make_stream();
  Gemms gemms(bytes);
  for (const bool fp8 : {false, true}) {
    session.series(fp8 ? "fp8 GEMMs" : "bf16 GEMMs", [&] {
      for (const std::int64_t m : {64, 512, 2048, 8192}) {
        for (const auto& [n, k] :
             {std::pair(256, 256), {1024, 1024}, {4096, 512}, {4096, 4096}, {14336, 4096}, {8192, 8192}}) {
          const GemmShape shape = {m, n, k, 1, fp8};
          if (shape.bytes() > bytes) continue;
          session.add("kernels", {{"m", m}, {"n", n}, {"k", k}, {"precision", fp8 ? "fp8" : "bf16"}},
                      time_each(session, stream, 10, [&] { gemms.run(shape, stream); }));
        }
      }
    });
  }
  const Move move = {reinterpret_cast<Word*>(gemms.output()), reinterpret_cast<Word*>(gemms.input())};
  // Sizes between these would be served by the L2 cache.
  session.series("memory bandwidth and launch cost", [&] {
    session.add("kernels", {{"bytes", 0}}, time_each(session, stream, 200, [&] { launch(move, 1, stream.get()); }));
    for (const std::size_t size : {bytes / 2, bytes}) {
      session.add("kernels", {{"bytes", 2 * size}},
                  time_each(session, stream, 5, [&] { launch(move, size / sizeof(Word), stream.get()); }));
    }
  });
  session.series("GEMMs beside copies", [&] {
    const std::size_t size = session.options().largest;
    const Buffer host = pinned_buffer(size);
    const Buffer landing = device_buffer(size);
    const Stream side = make_stream();
    GemmShape shape = {4096, 4096, 4096};
    while (shape.bytes() > bytes) shape = {shape.m / 2, shape.n / 2, shape.k / 2};
    const auto issue = [&] { gemms.run(shape, stream); };
    const double alone = time_each(session, stream, 10, issue)["time_us"];
    // Enough copies to outlast the GEMMs at 64 GB/s.
    const double copies = alone * 10 * (session.options().repeats + 1) * 1.5 * 64e3 / size;
    for (int i = 0; i <= std::min(copies, 200.0); ++i) copy(landing.get(), host.get(), size, side);
    session.add("overlaps", {{"alone_us", alone}}, time_each(session, stream, 10, issue));
    await(side);
  });
}

}  // namespace hopcast::probe
