// What the runtime and a compiled module of kernels share.
#pragma once
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

#define EXPORT extern "C" __attribute__((visibility("default")))

// Fresh memory of every kind holds this: NaN as a float, the best of all keys, and no valid address.
constexpr int POISON = 0xff;
constexpr size_t PAGE_BYTES = 4096;
constexpr unsigned BLOCK_THREADS_MAX = 1024;

struct Dim3 {
  unsigned x, y, z;

  size_t count() const { return size_t(x) * y * z; }
  Dim3 at(size_t index) const { return {unsigned(index % x), unsigned(index / x % y), unsigned(index / x / y)}; }
};

struct Kernel;

struct Grid {
  const Kernel* kernel;
  Dim3 blocks, threads;
  unsigned shared_bytes;
  void* const* arguments;
};

// A module exports one of these for each kernel, as `kernel_NAME`.
struct Kernel {
  const char* name;
  unsigned threads_max;
  const size_t* argument_bytes;  // Ends with a zero.
  void (*run_thread)(void* const* arguments);
  void (*run_grid)(const Grid&);
  // Prints the kernel, block and thread that are running.
  void (*print_position)();
};
