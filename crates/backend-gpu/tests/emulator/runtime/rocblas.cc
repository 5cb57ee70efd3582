// rocBLAS's int8 product, for a transposed first matrix. hip-shim checks the constants against AMD's headers.
#include "runtime.h"

struct Handle {
  Stream* stream;
};

EXPORT int rocblas_create_handle(Handle** handle) { return *handle = new Handle{}, SUCCESS; }
EXPORT int rocblas_set_stream(Handle* handle, Stream* stream) { return handle->stream = stream, SUCCESS; }
EXPORT int rocblas_destroy_handle(Handle* handle) { return delete handle, SUCCESS; }

[[gnu::optimize("O3")]] static int dot(const signed char* a, const signed char* b, size_t count) {
  int sum = 0;
  for (size_t i = 0; i < count; i++) sum += a[i] * b[i];
  return sum;
}

EXPORT int rocblas_gemm_ex(Handle* handle, int, int, int m, int n, int k, const int* alpha, const signed char* a, int, int a_stride,
                           const signed char* b, int, int b_stride, const int* beta, const int*, int, int, int* out, int, int out_stride) {
  const Lock lock;
  REQUIRE(*alpha == 1 && *beta == 0);
  REQUIRE(kind_of(a, size_t(m) * a_stride) == Memory::DEVICE && kind_of(b, size_t(n) * b_stride) == Memory::DEVICE);
  REQUIRE(kind_of(out, sizeof *out * n * out_stride) == Memory::DEVICE);
  enqueue(handle->stream, [=] {
    for (long column = 0; column < n; column++)
      for (long row = 0; row < m; row++) out[column * out_stride + row] = dot(a + row * a_stride, b + column * b_stride, k);
  });
  return SUCCESS;
}
