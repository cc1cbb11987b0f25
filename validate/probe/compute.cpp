// Kernels are timed several at a time, back to back in a queue.
#include <algorithm>
#include <optional>

#include "compute_kernels.hpp"
#include "queue_timer.hpp"

namespace hopcast::probe {
namespace {

constexpr int kGemmsInARow = 10;

class ComputeBench {
 public:
  explicit ComputeBench(Session& session)
      : session_(session),
        operand_bytes_(2 * session.options().largest),
        kernels_(operand_bytes_, operand_bytes_, stream_) {}

  void sweep_gemms(GemmType type) {
    for (const std::int64_t m : {64, 512, 2048, 8192}) {
      for (const auto& [n, k] :
           {std::pair(256, 256), {1024, 1024}, {4096, 512}, {4096, 4096}, {14336, 4096}, {8192, 8192}}) {
        const GemmShape shape = {m, n, k, 1, type};
        if (fits(shape))
          session_.add("kernels", {{"m", m}, {"n", n}, {"k", k}, {"precision", name_of(type)}}, time_sustained(shape));
      }
    }
  }

  void sweep_memory() {
    session_.add("kernels", {{"bytes", 0}}, time_moves(sizeof(Word), 200));
    for (const std::size_t size : {operand_bytes_ / 2, operand_bytes_})
      session_.add("kernels", {{"bytes", 2 * size}}, time_moves(size, 5));
  }

  void time_beside_copies() {
    constexpr double kFastestBytesPerUs = 64e3;
    constexpr double kMargin = 1.5;
    constexpr double kMostCopies = 200;
    const std::size_t size = session_.options().largest;
    const Buffer host = pinned_buffer(size);
    const Buffer landing = device_buffer(size);
    const Stream side = make_stream();
    GemmShape shape = {4096, 4096, 4096, 1, has_bf16() ? GemmType::bf16 : GemmType::fp16};
    while (!fits(shape)) shape = {shape.m / 2, shape.n / 2, shape.k / 2, 1, shape.type};
    const double alone_us = time_gemm(shape)["time_us"];
    // There must be enough copies to outlast the GEMMs.
    const double gemms_us = alone_us * kGemmsInARow * (session_.options().repeats + 1);
    const double copies = std::min(kMostCopies, kMargin * gemms_us * kFastestBytesPerUs / size);
    for (int i = 0; i <= copies; ++i) copy(landing.get(), host.get(), size, side);
    session_.add("overlaps", {{"alone_us", alone_us}}, time_gemm(shape));
    await(side);
  }

 private:
  bool fits(const GemmShape& shape) const {
    return std::max(shape.input_bytes(), shape.output_bytes()) <= operand_bytes_;
  }

  Json time_moves(std::size_t bytes, int count) {
    return timer_.time_each(session_, count, [&] { kernels_.move(bytes, stream_); });
  }

  Json time_gemm(const GemmShape& shape) {
    session_.patiently([&] { kernels_.load(shape, stream_); });
    return timer_.time_each(session_, kGemmsInARow, [&] { kernels_.gemm(shape, stream_); });
  }

  // A GPU runs above its power limit for a moment, and a job gets only the rate that it then settles at.
  Json time_sustained(const GemmShape& shape) {
    // A shorter GEMM leaves too much of the GPU idle to reach the limit.
    constexpr double kShortestUs = 100;
    Json burst = time_gemm(shape);
    const double each_us = burst["time_us"];
    if (each_us < kShortestUs) return burst;
    const double count = session_.options().settle_s * 1e6 / each_us;
    for (int i = 0; i < count; ++i, session_.mark_progress()) kernels_.gemm(shape, stream_);
    return time_gemm(shape);
  }

  Session& session_;
  std::size_t operand_bytes_;
  Stream stream_ = make_stream();
  QueueTimer timer_ = QueueTimer(stream_);
  ComputeKernels kernels_;
};

}  // namespace

void measure_compute(Session& session) {
  use(0);
  std::optional<ComputeBench> bench;
  session.series("memory bandwidth and launch cost", [&] {
    session.patiently([&] { bench.emplace(session); });
    bench->sweep_memory();
  });
  if (!bench) return;
  for (const GemmType type : {GemmType::bf16, GemmType::fp16, GemmType::fp8})
    session.series(std::string(name_of(type)) + " GEMMs", [&] { bench->sweep_gemms(type); });
  session.series("GEMMs beside copies", [&] { bench->time_beside_copies(); });
}

}  // namespace hopcast::probe
