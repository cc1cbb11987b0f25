#include "compute_kernels.hpp"

#include <algorithm>

#include "steps.hpp"

namespace hopcast::probe {
namespace {

constexpr std::size_t kWorkspace = 32 << 20;

struct TypeTraits {
  const char* name;
  std::size_t bytes;
  cudaDataType input;
  cudaDataType output;
};

TypeTraits traits_of(GemmType type) {
  if (type == GemmType::fp16) return {"fp16", 2, CUDA_R_16F, CUDA_R_16F};
  if (type == GemmType::bf16) return {"bf16", 2, CUDA_R_16BF, CUDA_R_16BF};
  return {"fp8", 1, CUDA_R_8F_E4M3, CUDA_R_16BF};
}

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

const char* name_of(GemmType type) { return traits_of(type).name; }

bool has_bf16() { return attribute(cudaDevAttrComputeCapabilityMajor) >= 8; }

std::size_t GemmShape::weight_bytes() const { return batch * padded(k) * padded(n) * traits_of(type).bytes; }
std::size_t GemmShape::input_bytes() const {
  return weight_bytes() + batch * padded(k) * padded(m) * traits_of(type).bytes;
}
std::size_t GemmShape::output_bytes() const { return batch * padded(m) * padded(n) * (accumulates ? 4 : 2); }

ComputeKernels::ComputeKernels(std::size_t input_bytes, std::size_t output_bytes, const Stream& stream)
    : inputs_(input_bytes), outputs_(output_bytes), workspace_(device_buffer(kWorkspace)) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "cublasLtCreate");
  handle_.reset(handle, cublasLtDestroy);
  inputs_.fill(stream);
  outputs_.fill(stream);
  move(sizeof(Word), stream);
  await(stream);
}

// As a linear layer calls it, in column order: the weights transposed, times the activations. fp8 allows no other way.
ComputeKernels::Plan ComputeKernels::plan(const GemmShape& shape) const {
  // Without tensor cores for it, cuBLASLt may find a kernel that is ten times slower than any job would accept.
  if (shape.type == GemmType::bf16 && !has_bf16()) throw Unsupported("this GPU has no bf16 tensor cores");
  cublasLtMatmulDesc_t operation = nullptr;
  check_blas(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "a GEMM");
  const TypeTraits type = traits_of(shape.type);
  Plan made = {{operation, cublasLtMatmulDescDestroy},
               layout(type.input, padded(shape.k), padded(shape.n), shape.batch),
               layout(type.input, padded(shape.k), padded(shape.m), shape.batch),
               layout(shape.accumulates ? CUDA_R_32F : type.output, padded(shape.n), padded(shape.m), shape.batch)};
  const cublasOperation_t transposed = CUBLAS_OP_T;
  check_blas(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed),
             "a GEMM");
  if (shape.spare_sms > 0) {
    const std::int32_t sms = attribute(cudaDevAttrMultiProcessorCount) - shape.spare_sms;
    check_blas(cublasLtMatmulDescSetAttribute(operation, CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, &sms, sizeof sms),
               "a GEMM");
  }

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
             type.name);
  check_blas(found > 0 ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED, type.name);
  made.algorithm = best.algo;
  return made;
}

void ComputeKernels::load(const GemmShape& shape, const Stream& stream) {
  if (plans_.contains(shape)) return;
  plans_.emplace(shape, plan(shape));
  gemm(shape, stream);
  await(stream);
}

void ComputeKernels::gemm(const GemmShape& shape, const Stream& stream) {
  const Plan& made = plans_.at(shape);
  const float alpha = 1;
  const float beta = shape.accumulates ? 1 : 0;
  const char* const weights = inputs_.next(shape.input_bytes());
  const char* const activations = weights + shape.weight_bytes();
  char* const output = outputs_.next(shape.output_bytes());
  check_blas(cublasLtMatmul(handle_.get(), made.operation.get(), &alpha, weights, made.a.get(), activations,
                            made.b.get(), &beta, output, made.c.get(), output, made.c.get(), &made.algorithm,
                            workspace_.get(), kWorkspace, stream.get()),
             "cublasLtMatmul");
}

void ComputeKernels::move(std::size_t bytes, const Stream& stream) {
  launch(Move{reinterpret_cast<Word*>(outputs_.next(bytes)), reinterpret_cast<Word*>(inputs_.next(bytes))},
         bytes / sizeof(Word), stream.get());
}

}  // namespace hopcast::probe
