// Pages that another process can map, for CUDA's interprocess memory and events.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime.h"

static void map_file(char* pages, size_t bytes, int file) {
  REQUIRE(mmap(pages, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED);
}

IpcHandle share_pages(char* pages, size_t bytes) {
  const int file = memfd_create("shared", MFD_CLOEXEC);
  REQUIRE(write(file, pages, bytes) == long(bytes));
  map_file(pages, bytes, file);
  return {getpid(), file, bytes};
}

// As with a card, a process cannot open its own handle.
char* open_pages(const IpcHandle& handle) {
  const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
  char name[64] = "";
  if (handle.process == getpid() || readlink(path.c_str(), name, sizeof name - 1) < 0 || !strstr(name, "memfd:shared")) return nullptr;
  const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
  if (file < 0) return nullptr;
  char* pages = reserve_pages(handle.mapped_bytes);
  map_file(pages, handle.mapped_bytes, file);
  return close(file), pages;
}
