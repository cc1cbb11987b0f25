#include "gemm.hpp"

#include <algorithm>

#include "steps.hpp"

namespace hopcast::probe {
namespace {

constexpr std::size_t kWorkspace = 32 << 20;

std::int64_t padded(std::int64_t side) { return (std::max<std::int64_t>(side, 1) + 15) / 16 * 16; }

void check_blas(cublasStatus_t status, const char* what) {
  if (status == CUBLAS_STATUS_NOT_SUPPORTED || status == CUBLAS_STATUS_ARCH_MISMATCH)
    throw Unsupported(std::string(what) + ": cuBLASLt has no such kernel for this GPU");
  if (status != CUBLAS_STATUS_SUCCESS)
    throw std::runtime_error(std::string(what) + ": cuBLAS status " + std::to_string(status));
}

std::shared_ptr<cublasLtMatrixLayoutOpaque_t> layout(cudaDataType type, std::int64_t rows, std::int64_t columns,
                                                     std::int32_t batch) {
  cublasLtMatrixLayout_t made = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&made, type, rows, columns, rows), "a matrix's layout");
  std::shared_ptr<cublasLtMatrixLayoutOpaque_t> owner(made, cublasLtMatrixLayoutDestroy);
  const std::int64_t stride = rows * columns;
  check_blas(cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch),
             "a batch");
  check_blas(
      cublasLtMatrixLayoutSetAttribute(made, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &stride, sizeof stride),
      "a batch");
  return owner;
}

}  // namespace

std::size_t GemmShape::bytes() const {
  return batch * std::max(2 * padded(k) * padded(std::max(m, n)), (accumulates ? 4 : 2) * padded(m) * padded(n));
}

Gemms::Gemms(std::size_t operand_bytes)
    : a_(device_buffer(operand_bytes)),
      b_(device_buffer(operand_bytes)),
      c_(device_buffer(operand_bytes)),
      workspace_(device_buffer(kWorkspace)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "cublasLtCreate");
  handle_.reset(handle, cublasLtDestroy);
  const Stream stream = make_stream();
  std::uint64_t seed = 0;
  for (const Buffer& operand : {a_, b_, c_})
    launch(Fill{reinterpret_cast<std::uint16_t*>(operand.get()), ++seed}, operand_bytes / 2, stream.get());
  await(stream);
}

// As a linear layer calls it, in column order: the weights transposed, times the activations. fp8 allows no other way.
Gemms::Plan Gemms::plan(const GemmShape& shape) const {
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "a GEMM");
  const cudaDataType type = shape.fp8 ? CUDA_R_8F_E4M3 : CUDA_R_16BF;
  Plan made = {{operation, cublasLtMatmulDescDestroy},
               layout(type, padded(shape.k), padded(shape.n), shape.batch),
               layout(type, padded(shape.k), padded(shape.m), shape.batch),
               layout(shape.accumulates ? CUDA_R_32F : CUDA_R_16BF, padded(shape.n), padded(shape.m), shape.batch)};
  const cublasOperation_t transposed = CUBLAS_OP_T;
  check_blas(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed),
             "a GEMM");

  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "a GEMM");
  const std::shared_ptr<cublasLtMatmulPreferenceOpaque_t> owner(preference, cublasLtMatmulPreferenceDestroy);
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &kWorkspace,
                                                  sizeof kWorkspace),
             "a GEMM");
  cublasLtMatmulHeuristicResult_t best = {};
  int found = 0;
  check_blas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, made.a.get(), made.b.get(), made.c.get(),
                                            made.c.get(), preference, 1, &best, &found),
             shape.fp8 ? "fp8" : "bf16");
  check_blas(found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED, shape.fp8 ? "fp8" : "bf16");
  made.algorithm = best.algo;
  return made;
}

void Gemms::run(const GemmShape& shape, const Stream& stream) {
  auto known = plans_.find(shape);
  if (known == plans_.end()) known = plans_.emplace(shape, plan(shape)).first;
  const Plan& made = known->second;
  const float alpha = 1;
  const float beta = shape.accumulates ? 1 : 0;
  check_blas(cublasLtMatmul(handle_.get(), made.operation.get(), &alpha, b_.get(), made.a.get(), a_.get(), made.b.get(),
                            &beta, c_.get(), made.c.get(), c_.get(), made.c.get(), &made.algorithm, workspace_.get(),
                            kWorkspace, stream.get()),
             "cublasLtMatmul");
}

}  // namespace hopcast::probe
