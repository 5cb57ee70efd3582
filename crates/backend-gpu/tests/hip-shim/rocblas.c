// librocblas, over cuBLAS. SHIM_ROCBLAS=wrong makes long products wrong, and SHIM_ROCBLAS=tires makes each handle
// refuse work after a while.
#include "shim.h"
#include <cublas_v2.h>
#include <cuda.h>
#include <dlfcn.h>
#include <rocblas/rocblas.h>
#include <unistd.h>

enum { PRODUCTS_BEFORE_TIRING = 61 };

struct _rocblas_handle {
  cublasHandle_t cublas;
  hipStream_t stream;
  int products;
};

static rocblas_status from(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return rocblas_status_success;
  // The server would carry on without rocBLAS, and the run would then prove nothing about it.
  fprintf(stderr, "shim: cuBLAS error %d\n", status), abort();
}

static bool is_mode(const char* mode) {
  const char* chosen = getenv("SHIM_ROCBLAS");
  return chosen && strcmp(chosen, mode) == 0;
}

static bool has_tensile_files(void) {
  Dl_info self;
  char path[4096];
  REQUIRE(dladdr(has_tensile_files, &self));
  const int folder = strrchr(self.dli_fname, '/') - self.dli_fname, architecture = strcspn(target(), ":");
  snprintf(path, sizeof path, "%.*s/rocblas/library/TensileLibrary_lazy_%.*s.dat", folder, self.dli_fname, architecture, target());
  return access(path, R_OK) == 0;
}

static bool is_allocated(const void* address, size_t bytes) {
  CUdeviceptr base;
  size_t size;
  return cuMemGetAddressRange(&base, &size, (CUdeviceptr)address) == CUDA_SUCCESS && (CUdeviceptr)address + bytes <= base + size;
}

static bool are_apart(const void* a, size_t a_bytes, const void* b, size_t b_bytes) {
  return (const char*)a + a_bytes <= (const char*)b || (const char*)b + b_bytes <= (const char*)a;
}

rocblas_status rocblas_create_handle(rocblas_handle* handle) {
  REQUIRE(has_tensile_files());
  REQUIRE((*handle = calloc(1, sizeof **handle)));
  return from(cublasCreate(&(*handle)->cublas));
}

rocblas_status rocblas_set_stream(rocblas_handle handle, hipStream_t stream) {
  handle->stream = stream;
  return from(cublasSetStream(handle->cublas, (cudaStream_t)stream));
}

rocblas_status rocblas_destroy_handle(rocblas_handle handle) {
  const cublasStatus_t status = cublasDestroy(handle->cublas);
  free(handle);
  return from(status);
}

// The parentheses keep the header's macro of this name away.
rocblas_status(rocblas_gemm_ex)(rocblas_handle handle, rocblas_operation on_a, rocblas_operation on_b, rocblas_int m,
                                rocblas_int n, rocblas_int k, const void* alpha, const void* a, rocblas_datatype a_type,
                                rocblas_int lda, const void* b, rocblas_datatype b_type, rocblas_int ldb, const void* beta,
                                const void* c, rocblas_datatype c_type, rocblas_int ldc, void* d, rocblas_datatype d_type,
                                rocblas_int ldd, rocblas_datatype compute_type, rocblas_gemm_algo algorithm,
                                int32_t solution, uint32_t flags) {
  REQUIRE(handle->stream);
  REQUIRE(on_a == rocblas_operation_transpose && on_b == rocblas_operation_none);
  REQUIRE(a_type == rocblas_datatype_i8_r && b_type == a_type);
  REQUIRE(c_type == rocblas_datatype_i32_r && d_type == c_type && compute_type == c_type);
  REQUIRE(algorithm == rocblas_gemm_algo_standard && solution == 0 && flags == rocblas_gemm_flags_none);
  REQUIRE(m > 0 && n > 0 && k > 0 && lda >= k && ldb >= k && ldc >= m && ldd == ldc && c == d);
  const size_t a_bytes = (size_t)lda * m, b_bytes = (size_t)ldb * n, d_bytes = sizeof(int32_t) * ldd * n;
  REQUIRE(is_allocated(a, a_bytes) && is_allocated(b, b_bytes) && is_allocated(d, d_bytes));
  REQUIRE(are_apart(a, a_bytes, d, d_bytes) && are_apart(b, b_bytes, d, d_bytes));

  // Two are the server's check. `run` looks for these lines, to know that it tested what it meant to.
  if (++handle->products == 3) fprintf(stderr, "shim: rocBLAS is scanning\n");
  if (is_mode("tires") && handle->products > PRODUCTS_BEFORE_TIRING)
    return fprintf(stderr, "shim: rocBLAS has tired\n"), rocblas_status_internal_error;
  if (is_mode("wrong") && k > 1024) k -= 64;
  return from(cublasGemmEx(handle->cublas, CUBLAS_OP_T, CUBLAS_OP_N, m, n, k, alpha, a, CUDA_R_8I, lda, b, CUDA_R_8I, ldb,
                           beta, d, CUDA_R_32I, ldd, CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
}
