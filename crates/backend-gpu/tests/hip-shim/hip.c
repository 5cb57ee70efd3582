// libamdhip64, over the CUDA driver.
#include "shim.h"
#include <cuda.h>
#include <hip/hip_runtime_api.h>
#include <stdint.h>

enum { SHARED_BYTES_MAX = 64 << 10 };

static hipError_t from(CUresult result) {
  switch (result) {
    case CUDA_SUCCESS: return hipSuccess;
    case CUDA_ERROR_OUT_OF_MEMORY: return hipErrorOutOfMemory;
    case CUDA_ERROR_NOT_READY: return hipErrorNotReady;
    case CUDA_ERROR_NO_DEVICE: return hipErrorNoDevice;
    default: return fprintf(stderr, "shim: CUDA error %d\n", result), hipErrorUnknown;
  }
}

hipError_t hipInit(unsigned flags) { return from(cuInit(flags)); }
hipError_t hipGetDeviceCount(int* count) { return from(cuDeviceGetCount(count)); }
hipError_t hipDeviceGet(hipDevice_t* device, int ordinal) { return from(cuDeviceGet(device, ordinal)); }
hipError_t hipDeviceGetName(char* name, int len, hipDevice_t device) { return from(cuDeviceGetName(name, len, device)); }
hipError_t hipDeviceGetPCIBusId(char* id, int len, int device) { return from(cuDeviceGetPCIBusId(id, len, device)); }
hipError_t hipDeviceSynchronize(void) { return from(cuCtxSynchronize()); }

hipError_t hipDrvGetErrorString(hipError_t error, const char** text) {
  *text = error == hipErrorNoDevice ? "no card behind the shim" : "an error behind the shim";
  return hipSuccess;
}

hipError_t hipDeviceGetAttribute(int* value, hipDeviceAttribute_t attribute, int device) {
  if (attribute == hipDeviceAttributeWarpSize) return *value = wavefront_lanes(), hipSuccess;
  if (attribute == hipDeviceAttributeIntegrated) return from(cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_INTEGRATED, device));
  REQUIRE(attribute == hipDeviceAttributeMultiprocessorCount);
  return from(cuDeviceGetAttribute(value, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, device));
}

// The header renames this to hipGetDevicePropertiesR0600.
hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int device) {
  REQUIRE(device >= 0);
  memset(properties, '?', sizeof *properties);
  strcpy(properties->gcnArchName, target());
  return hipSuccess;
}

// A thread that has not called this has no context, and so can do nothing.
hipError_t hipSetDevice(int device) {
  CUcontext context;
  const CUresult result = cuDevicePrimaryCtxRetain(&context, device);
  return from(result ? result : cuCtxSetCurrent(context));
}

hipError_t hipMemGetInfo(size_t* free, size_t* total) { return from(cuMemGetInfo(free, total)); }
hipError_t hipMalloc(void** address, size_t bytes) { return from(cuMemAlloc((CUdeviceptr*)address, bytes)); }
hipError_t hipFree(void* address) { return from(cuMemFree((CUdeviceptr)address)); }
hipError_t hipHostFree(void* address) { return from(cuMemFreeHost(address)); }

hipError_t hipHostMalloc(void** address, size_t bytes, unsigned flags) {
  REQUIRE(flags == (hipHostMallocMapped | hipHostMallocCoherent));
  return from(cuMemHostAlloc(address, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
}

hipError_t hipHostRegister(void* address, size_t bytes, unsigned flags) {
  REQUIRE(flags == hipHostRegisterMapped);
  return from(cuMemHostRegister(address, bytes, CU_MEMHOSTREGISTER_DEVICEMAP));
}

hipError_t hipHostUnregister(void* address) { return from(cuMemHostUnregister(address)); }

hipError_t hipHostGetDevicePointer(void** address, void* host, unsigned flags) {
  return from(cuMemHostGetDevicePointer((CUdeviceptr*)address, host, flags));
}

#if HIP_VERSION_MAJOR >= 7
typedef const void* Source;
#else
typedef void* Source;
#endif

hipError_t hipMemcpyHtoDAsync(hipDeviceptr_t to, Source source, size_t bytes, hipStream_t stream) {
  REQUIRE(stream);
  return from(cuMemcpyHtoDAsync((CUdeviceptr)to, source, bytes, (CUstream)stream));
}

hipError_t hipMemcpyDtoHAsync(void* to, hipDeviceptr_t source, size_t bytes, hipStream_t stream) {
  REQUIRE(stream);
  return from(cuMemcpyDtoHAsync(to, (CUdeviceptr)source, bytes, (CUstream)stream));
}

hipError_t hipStreamCreateWithFlags(hipStream_t* stream, unsigned flags) {
  REQUIRE(flags == hipStreamNonBlocking);
  return from(cuStreamCreate((CUstream*)stream, CU_STREAM_NON_BLOCKING));
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
  REQUIRE(flags == 0);
  return from(cuStreamWaitEvent((CUstream)stream, (CUevent)event, 0));
}

hipError_t hipEventCreateWithFlags(hipEvent_t* event, unsigned flags) {
  REQUIRE(flags == hipEventDefault || flags == hipEventDisableTiming);
  return from(cuEventCreate((CUevent*)event, flags == hipEventDefault ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
}

hipError_t hipEventElapsedTime(float* ms, hipEvent_t start, hipEvent_t stop) {
  return from(cuEventElapsedTime(ms, (CUevent)start, (CUevent)stop));
}

hipError_t hipStreamDestroy(hipStream_t stream) { return from(cuStreamDestroy((CUstream)stream)); }
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) { return from(cuEventRecord((CUevent)event, (CUstream)stream)); }
hipError_t hipEventQuery(hipEvent_t event) { return from(cuEventQuery((CUevent)event)); }
hipError_t hipEventDestroy(hipEvent_t event) { return from(cuEventDestroy((CUevent)event)); }
hipError_t hipModuleUnload(hipModule_t module) { return from(cuModuleUnload((CUmodule)module)); }

hipError_t hipModuleLoadData(hipModule_t* module, const void* data) {
  const Image* image = data;
  REQUIRE(strcmp(image->target, target()) == 0);
  return from(cuModuleLoadData((CUmodule*)module, image->ptx));
}

// A kernel may use as much shared memory as an AMD card has, without asking, and no more.
hipError_t hipModuleGetFunction(hipFunction_t* function, hipModule_t module, const char* name) {
  CUfunction found;
  int fixed_bytes;
  if (cuModuleGetFunction(&found, (CUmodule)module, name)) return hipErrorNotFound;
  REQUIRE(cuFuncGetAttribute(&fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, found) == CUDA_SUCCESS);
  *function = (hipFunction_t)found;
  return from(cuFuncSetAttribute(found, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, SHARED_BYTES_MAX - fixed_bytes));
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                                 unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                                 hipStream_t stream, void** arguments, void** extra) {
  REQUIRE(stream && arguments && !extra);
  REQUIRE((uint64_t)blocks_x * threads_x <= UINT32_MAX);
  return from(cuLaunchKernel((CUfunction)function, blocks_x, blocks_y, blocks_z, threads_x, threads_y, threads_z,
                             shared_bytes, (CUstream)stream, arguments, NULL));
}
