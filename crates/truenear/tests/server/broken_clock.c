// Preloaded into the server. Once the file BROKEN_CLOCK_FLAG exists, the clock fails on each device's
// worker thread, which makes that thread panic. So the binary needs no way of its own to be broken.
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec* time) {
  static __thread int has_failed;
  char name[16] = "";
  prctl(PR_GET_NAME, name);
  if (!has_failed && strncmp(name, "device ", 7) == 0 && access(getenv("BROKEN_CLOCK_FLAG"), F_OK) == 0) {
    has_failed = 1;
    errno = EINVAL;
    return -1;
  }
  return syscall(SYS_clock_gettime, clock, time);
}
