// One library that stands in for NVIDIA's driver, AMD's runtime, hiprtc and rocBLAS.
//
// To add a call, write it with CALL in the file of its subject:
//
//     CALL(cuStreamSynchronize, hipStreamSynchronize, (Stream* stream)) {
//       const Lock lock;
//       return finish(stream), SUCCESS;
//     }
//
// Device addresses are host addresses. Work for a stream is a closure given to `enqueue`.
#pragma once
#include <string.h>

#include <functional>
#include <mutex>
#include <string>

#include "../module.h"

// Both vendors give these the same values.
enum Status : int {
  SUCCESS = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  INVALID_DEVICE = 101,
  INVALID_IMAGE = 200,
  INVALID_HANDLE = 400,
  NOT_FOUND = 500,
  NOT_READY = 600,
  ALREADY_REGISTERED = 712,
  NOT_REGISTERED = 713,
  TIMEOUT = 909,
};

// Defines a call under both vendors' names. One that only one vendor has is `EXPORT Status name(...)`.
#define CALL(cuda, hip, parameters)                           \
  EXPORT Status hip parameters __attribute__((alias(#cuda))); \
  EXPORT Status cuda parameters

// For misuse that a card might let pass, or report much later.
#define REQUIRE(condition) \
  ((condition) ? void() : (fprintf(stderr, "emulator: %s requires %s\n", __func__, #condition), abort()))

// The card is one thing at a time: every call that touches its state holds this, and so does all queued work.
struct Lock : std::unique_lock<std::mutex> {
  Lock();
};

// card.cc
std::string setting(const char* name);
bool is_amd();
bool is_integrated();
unsigned shared_bytes_max();
extern thread_local bool has_context;

// memory.cc
enum class Memory { NONE, DEVICE, PINNED, REGISTERED, IMPORTED };
// NONE unless one allocation holds the whole range.
Memory kind_of(const void* address, size_t bytes);
void print_nearest_allocation(const void* address);
// Addresses that nothing may touch yet, with more of the same on both sides.
char* reserve_pages(size_t bytes);
void forbid_pages(char* pages, size_t bytes);

// modules.cc
struct Stream;
Status launch_node(void* function, const unsigned* blocks, const unsigned* threads, unsigned shared_bytes, Stream* stream, char** arguments);

// sharing.cc
struct IpcHandle {
  int process, file;
  size_t mapped_bytes, offset, bytes;
  char unused[32];
};
static_assert(sizeof(IpcHandle) == 64);
// The pages keep their address and contents. The caller closes the handle's file.
IpcHandle share_pages(char* pages, size_t bytes);
// Null if the handle is not good.
char* open_pages(const IpcHandle& handle);

// streams.cc. A null stream is the default one, as are the handles 1 and 2.
struct Stream;
using Work = std::function<void()>;
void enqueue(Stream* stream, Work work);
void finish(Stream* stream);
void finish_all();
EXPORT Status cuStreamSynchronize(Stream* stream);

// faults.cc
void run_watched(const Grid& grid);
