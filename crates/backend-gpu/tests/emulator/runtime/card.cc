// The one card, which EMULATOR_CARD names, and its context.
#include <vector>

#include "runtime.h"

// Few, so that grids which fill the card stay small.
constexpr int MULTIPROCESSORS = 4;

thread_local bool has_context;

static std::mutex& card_mutex = *new std::mutex;

Lock::Lock() : unique_lock(card_mutex) {}

std::string setting(const char* name) {
  const char* value = getenv(name);
  if (!value) fprintf(stderr, "emulator: %s is not set; start through `run`\n", name), abort();
  return value;
}

static std::string card() { return setting("EMULATOR_CARD"); }
static int capability() { return std::stoi(card().substr(strlen("sm_"))); }
bool is_amd() { return card().starts_with("gfx"); }
bool is_integrated() { return setting("EMULATOR_INTEGRATED") == "1"; }
unsigned shared_bytes_max() { return (is_amd() || capability() < 80 ? 64 : capability() == 80 ? 163 : 99) << 10; }

CALL(cuInit, hipInit, (unsigned flags)) { return flags ? INVALID_VALUE : SUCCESS; }
CALL(cuDriverGetVersion, hipDriverGetVersion, (int* version)) { return *version = 12000, SUCCESS; }
CALL(cuDeviceGetCount, hipGetDeviceCount, (int* count)) { return *count = 1, SUCCESS; }
CALL(cuDeviceGet, hipDeviceGet, (int* device, int ordinal)) { return *device = 0, ordinal ? INVALID_DEVICE : SUCCESS; }
CALL(cuDeviceGetName, hipDeviceGetName, (char* name, int room, int)) { return snprintf(name, room, "Emulated %s", card().c_str()), SUCCESS; }
CALL(cuDeviceGetPCIBusId, hipDeviceGetPCIBusId, (char* id, int room, int)) { return snprintf(id, room, "ffff:ff:00.0"), SUCCESS; }
CALL(cuDeviceGetByPCIBusId, hipDeviceGetByPCIBusId, (int* device, const char* id)) { return *device = 0, strcmp(id, "ffff:ff:00.0") ? INVALID_DEVICE : SUCCESS; }
CALL(cuDeviceGetUuid, hipDeviceGetUuid, (char* uuid, int)) { return memcpy(uuid, "an emulated card", 16), SUCCESS; }

CALL(cuGetErrorString, hipDrvGetErrorString, (Status status, const char** text)) {
  return *text = status == OUT_OF_MEMORY ? "out of memory" : "refused by the emulator", SUCCESS;
}

EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 16: return *value = MULTIPROCESSORS, SUCCESS;
    case 18: return *value = is_integrated(), SUCCESS;
    case 36:  // The memory's clock and its bus, and whether it is a NUMA node.
    case 37:
    case 130: return *value = 0, SUCCESS;
    case 75: return *value = capability() / 10, SUCCESS;
    case 76: return *value = capability() % 10, SUCCESS;
    case 97: return *value = shared_bytes_max(), SUCCESS;
    default: return fprintf(stderr, "emulator: no CUDA attribute %d\n", attribute), INVALID_VALUE;
  }
}

EXPORT Status hipDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 16: return *value = is_integrated(), SUCCESS;
    case 63: return *value = MULTIPROCESSORS, SUCCESS;
    case 87: return *value = card().starts_with("gfx9") ? 64 : 32, SUCCESS;
    default: return fprintf(stderr, "emulator: no HIP attribute %d\n", attribute), INVALID_VALUE;
  }
}

EXPORT Status hipGetDevicePropertiesR0600(char* properties, int) {
  constexpr size_t TARGET_AT = 1160;
  return strcpy(properties + TARGET_AT, card().c_str()), SUCCESS;
}

EXPORT Status hipSetDevice(int device) { return has_context = device == 0, device ? INVALID_DEVICE : SUCCESS; }
EXPORT Status cuDevicePrimaryCtxRetain(void** context, int) { return *context = &card_mutex, SUCCESS; }
EXPORT Status cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
EXPORT Status cuCtxSetCurrent(void* context) { return has_context = context, SUCCESS; }
static thread_local std::vector<bool> pushed_over;
EXPORT Status cuCtxPushCurrent_v2(void* context) { return pushed_over.push_back(has_context), cuCtxSetCurrent(context); }
EXPORT Status cuCtxPopCurrent_v2(void** context) {
  REQUIRE(!pushed_over.empty());
  return *context = &card_mutex, has_context = pushed_over.back(), pushed_over.pop_back(), SUCCESS;
}
EXPORT Status cuCtxSetLimit(int, size_t) { return SUCCESS; }
