// Test-only stand-ins for ROCm's libraries, which run the HIP back end on an NVIDIA card. `run` builds them.
//
// They are compiled against AMD's own headers, so a wrong signature does not compile, and a wrong constant from the
// server stops the process. SHIM_TARGET names the card to play.
#pragma once
#define _GNU_SOURCE
#define __HIP_PLATFORM_AMD__
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition)                                                         \
  do {                                                                             \
    if (!(condition)) {                                                            \
      fprintf(stderr, "shim: %s requires %s\n", __func__, #condition), abort();    \
    }                                                                              \
  } while (0)

// What the shim's hiprtc gives and its runtime takes.
typedef struct {
  char target[64];
  char ptx[];
} Image;

static inline const char* target(void) {
  const char* name = getenv("SHIM_TARGET");
  REQUIRE(name && strlen(name) < sizeof(Image));
  return name;
}

static inline int wavefront_lanes(void) { return strncmp(target(), "gfx9", 4) == 0 ? 64 : 32; }
