// CUDA, cuBLASLt and NCCL on the CPU, as far as the probe uses them, so that its own logic can be tested without a
// GPU. Work is done as it is issued, and ranks are threads. Its timings mean nothing.
#include <algorithm>
#include <barrier>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>
#include <vector>

#include <cublasLt.h>
#include <nccl.h>

#include "validate/probe/kernels.cu"

namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables,readability-identifier-naming): it stands in for C
// libraries
struct Receipt {
  float* to;
  std::size_t count;
  int* pending;
};

struct Group {
  explicit Group(int ranks) : meeting(ranks), inputs(ranks), colours(ranks) {}
  std::barrier<> meeting;
  std::vector<const float*> inputs;
  std::vector<int> colours;
  std::map<std::pair<int, int>, std::deque<std::vector<float>>> sent;  // by sender and receiver
  std::map<std::pair<int, int>, std::deque<Receipt>> posted;
};

std::mutex lock;
std::condition_variable delivered;
std::map<std::string, std::shared_ptr<Group>> groups;
int ids = 0;
thread_local std::map<cudaStream_t, int> pending;  // receives

int setting(const char* name, int otherwise) {
  return std::getenv(name) != nullptr ? std::stoi(std::getenv(name)) : otherwise;
}

template <class Handle>
auto make(Handle* handle) {
  *handle = static_cast<Handle>(std::malloc(1));
  return 0;
}

void deliver(Group& group, std::pair<int, int> pair) {
  for (auto& posted = group.posted[pair]; !posted.empty() && !group.sent[pair].empty();
       posted.pop_front(), group.sent[pair].pop_front()) {
    if (posted.front().count != group.sent[pair].front().size()) std::abort();
    std::ranges::copy(group.sent[pair].front(), posted.front().to);
    --*posted.front().pending;
  }
  delivered.notify_all();
}

}  // namespace

struct ncclComm {
  std::string name;
  std::shared_ptr<Group> group;
  int rank = 0;
  int size = 0;
  int splits = 0;

  static ncclComm* join(const std::string& name, int rank, int size) {
    const std::scoped_lock guard(lock);
    if (!groups.contains(name)) groups[name] = std::make_shared<Group>(size);
    return new ncclComm{name, groups[name], rank, size};
  }

  template <class Element>
  ncclResult_t compute(const void* from, void* to, std::size_t count, const Element& element) {
    group->inputs[rank] = static_cast<const float*>(from);
    group->meeting.arrive_and_wait();
    std::vector<float> result(count);
    for (std::size_t i = 0; i < count; ++i) result[i] = element(i);
    group->meeting.arrive_and_wait();
    std::ranges::copy(result, static_cast<float*>(to));
    return ncclSuccess;
  }

  float reduce(std::size_t i, ncclRedOp_t op) const {
    float result = 0;
    for (const float* input : group->inputs) result = op == ncclMax ? std::max(result, input[i]) : result + input[i];
    return result;
  }
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
cudaError_t cudaGetDeviceCount(int* count) { return *count = setting("EMULATED_GPUS", 2), cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return std::strcpy(properties->name, "emulated RTX 4090"), cudaSuccess;
}
cudaError_t cudaDeviceGetPCIBusId(char*, int, int) { return cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return device < setting("EMULATED_GPUS", 2) ? cudaSuccess : cudaErrorInvalidDevice;
}
cudaError_t cudaGetLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "emulated failure"; }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return *can = setting("EMULATED_P2P", 1), cudaSuccess; }
cudaError_t cudaDeviceEnablePeerAccess(int, unsigned) { return cudaSuccess; }
cudaError_t cudaDeviceDisablePeerAccess(int) { return cudaSuccess; }
cudaError_t cudaMalloc(void** memory, size_t bytes) { return *memory = std::calloc(bytes, 1), cudaSuccess; }
cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) { return cudaMalloc(memory, bytes); }
cudaError_t cudaFree(void* memory) { return std::free(memory), cudaSuccess; }
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return make(stream), cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaFree(stream); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return make(event), cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaFree(event); }
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t, unsigned) { return cudaSuccess; }

// A test can have copies of one size lose their second half, or never end.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  while (static_cast<int>(bytes) == setting("EMULATED_HANG", -1)) std::this_thread::sleep_for(std::chrono::seconds(1));
  std::memcpy(to, from, static_cast<int>(bytes) == setting("EMULATED_LOSS", -1) ? bytes / 2 : bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  std::unique_lock guard(lock);
  delivered.wait(guard, [&] { return pending[stream] == 0; });
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  for (const auto& [stream, count] : pending) cudaStreamSynchronize(stream);
  return cudaSuccess;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return make(handle), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return std::free(handle), CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType, uint64_t, uint64_t, int64_t) {
  return make(layout), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return std::free(layout), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t, cublasLtMatrixLayoutAttribute_t, const void*,
                                                size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation, cublasComputeType_t, cudaDataType_t) {
  return make(operation), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return std::free(operation), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t, const void*,
                                              size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return make(preference), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return std::free(preference), CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t, cublasLtMatmulPreferenceAttributes_t,
                                                    const void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int, cublasLtMatmulHeuristicResult_t*,
                                              int* found) {
  return *found = 1, CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void*, const void*, cublasLtMatrixLayout_t,
                              const void*, cublasLtMatrixLayout_t, const void*, const void*, cublasLtMatrixLayout_t,
                              void*, cublasLtMatrixLayout_t, const cublasLtMatmulAlgo_t*, void*, size_t, cudaStream_t) {
  return CUBLAS_STATUS_SUCCESS;
}

ncclResult_t ncclGetVersion(int* version) { return *version = NCCL_VERSION_CODE, ncclSuccess; }
const char* ncclGetErrorString(ncclResult_t) { return "emulated failure"; }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  return std::to_string(++ids).copy(id->internal, sizeof id->internal), ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank) {
  return *comm = ncclComm::join(id.internal, rank, ranks), ncclSuccess;
}
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return delete comm, ncclSuccess; }
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }

// The probe's keys are the new ranks.
ncclResult_t ncclCommSplit(ncclComm_t comm, int colour, int key, ncclComm_t* part, ncclConfig_t*) {
  comm->group->colours[comm->rank] = colour;
  comm->group->meeting.arrive_and_wait();
  const auto size = static_cast<int>(std::ranges::count(comm->group->colours, colour));
  const std::string name = comm->name + "/" + std::to_string(++comm->splits) + "/" + std::to_string(colour);
  *part = colour == NCCL_SPLIT_NOCOLOR ? nullptr : ncclComm::join(name, key, size);
  comm->group->meeting.arrive_and_wait();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t) {
  return comm->compute(from, to, count, [&](std::size_t i) { return comm->reduce(i, op); });
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t) {
  return comm->compute(from, to, count, [&](std::size_t i) { return comm->reduce(comm->rank * count + i, op); });
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t, ncclComm_t comm, cudaStream_t) {
  return comm->compute(from, to, count * comm->size,
                       [&](std::size_t i) { return comm->group->inputs[i / count][i % count]; });
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t) {
  const std::scoped_lock guard(lock);
  comm->group->sent[{comm->rank, peer}].emplace_back(static_cast<const float*>(from),
                                                     static_cast<const float*>(from) + count);
  return deliver(*comm->group, {comm->rank, peer}), ncclSuccess;
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t stream) {
  const std::scoped_lock guard(lock);
  comm->group->posted[{peer, comm->rank}].push_back({static_cast<float*>(to), count, &++pending[stream]});
  return deliver(*comm->group, {peer, comm->rank}), ncclSuccess;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables,readability-identifier-naming)
