// cuBLASLt. A GEMM computes nothing, but its operands must exist, and it takes a known time on the emulation's clock.
#include <cstring>

#include <cublasLt.h>

#include "memory.hpp"

using namespace hopcast::emulation;

namespace {

// A GEMM runs faster than this until the power limit takes hold, and also when its weights are in the L2 cache.
constexpr double kSustainedFlopsPerUs = 50e3;
constexpr double kBurstSpeedUp = 1.5;
constexpr double kBurstUs = 500e3;
constexpr double kCacheSpeedUp = 2;
// A pause of this length allows a new burst.
constexpr double kRestUs = 100e3;

struct Matrix {
  cudaDataType type;
  std::size_t rows;
  std::size_t columns;
  std::int32_t batch = 1;

  std::size_t bytes() const {
    return rows * columns * batch * (type == CUDA_R_32F ? 4 : type == CUDA_R_8F_E4M3 ? 1 : 2);
  }
};

struct Operation {
  std::int32_t sms = kSms;
};

struct Library {
  int device = current_device();
  std::size_t bytes_read = 0;
  std::map<const void*, std::size_t> bytes_read_at_last_use;
  double busy_us = 0;
  double busy_until_us = 0;

  double time_of(double flops, const void* weights, std::size_t operand_bytes, double now_us) {
    bytes_read += operand_bytes;
    const auto last_use = bytes_read_at_last_use.find(weights);
    const bool is_cached = last_use != bytes_read_at_last_use.end() && bytes_read - last_use->second <= kL2Bytes;
    bytes_read_at_last_use[weights] = bytes_read;
    if (now_us > busy_until_us + kRestUs) busy_us = 0;
    const double speed_up = (is_cached ? kCacheSpeedUp : 1) * (busy_us < kBurstUs ? kBurstSpeedUp : 1);
    const double time_us = flops / kSustainedFlopsPerUs / speed_up;
    busy_us += time_us;
    busy_until_us = std::max(busy_until_us, now_us) + time_us;
    return time_us;
  }
};

const Matrix& matrix_of(cublasLtMatrixLayout_t layout) { return *reinterpret_cast<const Matrix*>(layout); }

int sms_held_by_receives(const Device& device) {
  int held = 0;
  for (const WorkPointer& work : device.resident) held += work->receive_sms;
  return held;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  *handle = reinterpret_cast<cublasLtHandle_t>(new Library);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  delete reinterpret_cast<Library*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t /*leading*/) {
  *layout = reinterpret_cast<cublasLtMatrixLayout_t>(new Matrix{type, rows, columns});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete reinterpret_cast<Matrix*>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) std::memcpy(&reinterpret_cast<Matrix*>(layout)->batch, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t /*compute*/,
                                        cudaDataType_t /*scale*/) {
  *operation = reinterpret_cast<cublasLtMatmulDesc_t>(new Operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  delete reinterpret_cast<Operation*>(operation);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  if (name == CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET)
    std::memcpy(&reinterpret_cast<Operation*>(operation)->sms, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  *preference = new cublasLtMatmulPreferenceOpaque_t;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  delete preference;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t /*preference*/,
                                                    cublasLtMatmulPreferenceAttributes_t /*name*/,
                                                    const void* /*value*/, size_t /*bytes*/) {
  return CUBLAS_STATUS_SUCCESS;
}

// It has only kernels for tensor cores.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t /*operation*/,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t /*preference*/, int /*wanted*/,
                                              cublasLtMatmulHeuristicResult_t* /*results*/, int* found) {
  const cudaDataType type = matrix_of(a).type;
  const int least_capability = type == CUDA_R_8F_E4M3 ? 89 : type == CUDA_R_16BF ? 80 : 70;
  *found = Machine::Access()->settings().compute_capability >= least_capability ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

// Each shape has a kernel of its own, which the library loads on first use whatever CUDA_MODULE_LOADING says.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* /*alpha*/,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* /*beta*/, const void* /*c*/,
                              cublasLtMatrixLayout_t /*c_layout*/, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* /*algorithm*/, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Machine::Access machine;
  Library& library = *reinterpret_cast<Library*>(handle);
  if (library.device != current_device() || stream->device != current_device()) fault("a GEMM is on the wrong device");
  const Matrix& weights = matrix_of(a_layout);
  const Matrix& input = matrix_of(b_layout);
  require_on_device(library.device, a, weights.bytes(), "a GEMM's weights");
  require_on_device(library.device, b, input.bytes(), "a GEMM's input");
  require_on_device(library.device, d, matrix_of(d_layout).bytes(), "a GEMM's output");
  require_on_device(library.device, workspace, workspace_bytes, "a GEMM's workspace");

  const int sms = reinterpret_cast<Operation*>(operation)->sms;
  const std::string name = "a GEMM of " + std::to_string(input.columns) + " x " + std::to_string(weights.columns) +
                           " x " + std::to_string(weights.rows) + " on " + std::to_string(sms) + " SMs";
  // A real GPU would go on slowly with the SMs that are left, which no test could see. This one waits for them.
  const auto advance = [sms, &device = machine->device(library.device)] {
    return sms + sms_held_by_receives(device) <= kSms ? Progress::finished : Progress::none;
  };
  const double flops = 2.0 * weights.batch * weights.rows * weights.columns * input.columns;
  const double time_us = library.time_of(flops, a, weights.bytes() + input.bytes(), machine->host_clock_us());
  machine->launch(*stream, {name, advance, time_us}, true);
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
