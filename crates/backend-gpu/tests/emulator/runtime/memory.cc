// Allocations and copies. An allocation starts poisoned, ends at forbidden pages, and its addresses are never reused.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "runtime.h"

constexpr size_t GUARD_BYTES = 1 << 20, ALIGNMENT = 256, POISON_FILE_BYTES = 4 << 20;

struct Allocation {
  size_t bytes;
  Memory kind;
  std::optional<IpcHandle> exported;
};

static auto& allocations = *new std::map<const char*, Allocation>;
static size_t used_bytes;

static size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }
static size_t total_bytes() { return is_integrated() ? sysconf(_SC_PHYS_PAGES) * PAGE_BYTES : std::stoull(setting("EMULATOR_MEMORY_MIB")) << 20; }

static char* map_nothing(void* at, size_t bytes) {
  void* pages = mmap(at, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
  REQUIRE(pages != MAP_FAILED);
  return static_cast<char*>(pages);
}

char* reserve_pages(size_t bytes) { return map_nothing(nullptr, bytes + 2 * GUARD_BYTES) + GUARD_BYTES; }
void forbid_pages(char* pages, size_t bytes) { map_nothing(pages, bytes); }
static char* page_of(char* address) { return address - size_t(address) % PAGE_BYTES; }

// Private views of one file, so that pages cost nothing until they are written.
static void poison(char* pages, size_t bytes) {
  static const int file = [] {
    const int file = memfd_create("poison", MFD_CLOEXEC);
    REQUIRE(write(file, std::string(POISON_FILE_BYTES, char(POISON)).data(), POISON_FILE_BYTES) == POISON_FILE_BYTES);
    return file;
  }();
  for (size_t at = 0; at < bytes; at += POISON_FILE_BYTES) {
    const size_t piece = std::min(POISON_FILE_BYTES, bytes - at);
    REQUIRE(mmap(pages + at, piece, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, 0) != MAP_FAILED);
  }
}

static Status allocate(char** address, size_t bytes, Memory kind) {
  const Lock lock;
  REQUIRE(has_context);
  if (bytes == 0) return INVALID_VALUE;
  if (kind == Memory::DEVICE && bytes > total_bytes() - used_bytes) return OUT_OF_MEMORY;
  const size_t mapped = round_up(bytes, PAGE_BYTES);
  char* pages = reserve_pages(mapped);
  poison(pages, mapped);
  *address = pages + mapped - round_up(bytes, ALIGNMENT);
  allocations[*address] = {bytes, kind};
  if (kind == Memory::DEVICE) used_bytes += bytes;
  return SUCCESS;
}

// Removes an allocation from the books, once no work can use it, and returns its size.
static size_t forget(char* address, Memory kind) {
  finish_all();
  const auto entry = allocations.extract(address);
  REQUIRE(entry && entry.mapped().kind == kind);
  if (entry.mapped().exported) close(entry.mapped().exported->file);
  return entry.mapped().bytes;
}

static Status release(char* address, Memory kind) {
  const Lock lock;
  const size_t bytes = forget(address, kind), mapped = round_up(bytes, PAGE_BYTES);
  char *pages = page_of(address), *end = address + bytes;
  auto is_poison = [](char byte) { return byte == char(POISON); };
  if (!std::all_of(pages, address, is_poison) || !std::all_of(end, pages + mapped, is_poison))
    fprintf(stderr, "emulator: something wrote just outside an allocation of %zu bytes\n", bytes), abort();
  forbid_pages(pages, mapped);
  if (kind == Memory::DEVICE) used_bytes -= bytes;
  return SUCCESS;
}

// The last allocation that starts no later than `address`, or the end.
static auto at_or_before(const void* address) {
  const auto after = allocations.upper_bound(static_cast<const char*>(address));
  return after == allocations.begin() ? allocations.end() : std::prev(after);
}

Memory kind_of(const void* address, size_t bytes) {
  const auto found = at_or_before(address);
  if (found == allocations.end()) return Memory::NONE;
  return size_t(address) + bytes <= size_t(found->first) + found->second.bytes ? found->second.kind : Memory::NONE;
}

void print_nearest_allocation(const void* address) {
  const auto found = at_or_before(static_cast<const char*>(address) + GUARD_BYTES);
  if (found == allocations.end()) return;
  const long offset = static_cast<const char*>(address) - found->first;
  if (offset < long(found->second.bytes + GUARD_BYTES)) fprintf(stderr, ", byte %ld of an allocation of %zu", offset, found->second.bytes);
}

CALL(cuMemGetInfo_v2, hipMemGetInfo, (size_t* free, size_t* total)) {
  const Lock lock;
  // An integrated card reports the pages that hold nothing, and so counts cached files as used.
  return *total = total_bytes(), *free = is_integrated() ? sysconf(_SC_AVPHYS_PAGES) * PAGE_BYTES : *total - used_bytes, SUCCESS;
}

CALL(cuMemAlloc_v2, hipMalloc, (char** address, size_t bytes)) { return allocate(address, bytes, Memory::DEVICE); }
CALL(cuMemFree_v2, hipFree, (char* address)) { return release(address, Memory::DEVICE); }
CALL(cuMemHostAlloc, hipHostMalloc, (char** address, size_t bytes, unsigned)) { return allocate(address, bytes, Memory::PINNED); }
CALL(cuMemFreeHost, hipHostFree, (char* address)) { return release(address, Memory::PINNED); }

CALL(cuMemHostRegister_v2, hipHostRegister, (char* address, size_t bytes, unsigned)) {
  const Lock lock;
  REQUIRE(has_context);
  if (bytes == 0) return INVALID_VALUE;
  const auto last = at_or_before(address + bytes - 1);
  if (last != allocations.end() && last->first + last->second.bytes > address) return ALREADY_REGISTERED;
  return allocations[address] = {bytes, Memory::REGISTERED}, SUCCESS;
}

CALL(cuMemHostUnregister, hipHostUnregister, (char* address)) {
  const Lock lock;
  if (kind_of(address, 1) != Memory::REGISTERED) return NOT_REGISTERED;
  return forget(address, Memory::REGISTERED), SUCCESS;
}

CALL(cuMemHostGetDevicePointer_v2, hipHostGetDevicePointer, (char** address, char* host, unsigned)) {
  const Lock lock;
  const Memory kind = kind_of(host, 1);
  return *address = host, kind == Memory::PINNED || kind == Memory::REGISTERED ? SUCCESS : INVALID_VALUE;
}

CALL(cuMemGetAddressRange_v2, hipMemGetAddressRange, (const char** base, size_t* bytes, char* address)) {
  const Lock lock;
  if (kind_of(address, 1) == Memory::NONE) return NOT_FOUND;
  const auto found = at_or_before(address);
  if (base) *base = found->first;
  if (bytes) *bytes = found->second.bytes;
  return SUCCESS;
}

EXPORT Status cuPointerGetAttribute(int* value, int attribute, char* address) {
  constexpr int DEVICE_ORDINAL = 9;
  const Lock lock;
  return *value = 0, attribute == DEVICE_ORDINAL && kind_of(address, 1) != Memory::NONE ? SUCCESS : INVALID_VALUE;
}

CALL(cuIpcGetMemHandle, hipIpcGetMemHandle, (IpcHandle* handle, char* address)) {
  const Lock lock;
  if (!allocations.contains(address) || allocations[address].kind != Memory::DEVICE) return INVALID_VALUE;
  auto& [bytes, kind, exported] = allocations[address];
  if (!exported) exported = share_pages(page_of(address), round_up(bytes, PAGE_BYTES));
  exported->offset = address - page_of(address), exported->bytes = bytes;
  return *handle = *exported, SUCCESS;
}

CALL(cuIpcOpenMemHandle_v2, hipIpcOpenMemHandle, (char** address, IpcHandle handle, unsigned)) {
  const Lock lock;
  REQUIRE(has_context);
  char* pages = open_pages(handle);
  if (!pages) return INVALID_HANDLE;
  return allocations[*address = pages + handle.offset] = {handle.bytes, Memory::IMPORTED}, SUCCESS;
}

CALL(cuIpcCloseMemHandle, hipIpcCloseMemHandle, (char* address)) { return release(address, Memory::IMPORTED); }

// Pageable memory waits its turn like any other, since neither vendor promises to read or write it sooner.
static Status copy(char* to, const char* from, size_t bytes, Stream* stream, const char* on_device) {
  const Lock lock;
  if (bytes == 0) return SUCCESS;
  REQUIRE(kind_of(on_device, bytes) != Memory::NONE);
  return enqueue(stream, [=] { memcpy(to, from, bytes); }), SUCCESS;
}

CALL(cuMemcpyHtoDAsync_v2, hipMemcpyHtoDAsync, (char* to, const char* from, size_t bytes, Stream* stream)) { return copy(to, from, bytes, stream, to); }
CALL(cuMemcpyDtoHAsync_v2, hipMemcpyDtoHAsync, (char* to, const char* from, size_t bytes, Stream* stream)) { return copy(to, from, bytes, stream, from); }
CALL(cuMemcpyDtoDAsync_v2, hipMemcpyDtoDAsync, (char* to, const char* from, size_t bytes, Stream* stream)) { return copy(to, from, bytes, stream, from); }

CALL(cuMemcpyHtoD_v2, hipMemcpyHtoD, (char* to, const char* from, size_t bytes)) { return copy(to, from, bytes, nullptr, to), cuStreamSynchronize(nullptr); }
CALL(cuMemcpyDtoH_v2, hipMemcpyDtoH, (char* to, const char* from, size_t bytes)) { return copy(to, from, bytes, nullptr, from), cuStreamSynchronize(nullptr); }

template <class T> static Status fill(T* to, T value, size_t count, Stream* stream) {
  const Lock lock;
  REQUIRE(count == 0 || kind_of(to, count * sizeof(T)) != Memory::NONE);
  return enqueue(stream, [=] { std::fill_n(to, count, value); }), SUCCESS;
}

CALL(cuMemsetD8Async, hipMemsetD8Async, (char* to, char value, size_t count, Stream* stream)) { return fill(to, value, count, stream); }
CALL(cuMemsetD32Async, hipMemsetD32Async, (int* to, int value, size_t count, Stream* stream)) { return fill(to, value, count, stream); }
