// libhiprtc, over NVRTC. The kernels take their AMD branches, whose built-ins come from the file PRELUDE.
#include "shim.h"
#include <hip/hiprtc.h>
#include <nvrtc.h>

static hiprtcResult from(nvrtcResult result) {
  return result == NVRTC_SUCCESS ? HIPRTC_SUCCESS : HIPRTC_ERROR_COMPILATION;
}

#if HIP_VERSION_MAJOR >= 7
typedef const char* const* Strings;
#else
typedef const char** Strings;
#endif

hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name, int count,
                                 Strings headers, Strings names) {
  return from(nvrtcCreateProgram((nvrtcProgram*)program, source, name, count, headers, names));
}

hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int count, Strings options) {
  int targets = 0;
  for (int i = 0; i < count; i++)
    if (strncmp(options[i], "--offload-arch=", 15) == 0) {
      REQUIRE(strcmp(options[i] + 15, target()) == 0);
      targets++;
    }
  REQUIRE(targets == 1);
  const char* own[] = {"--std=c++17", "--gpu-architecture=compute_75", "--pre-include=" PRELUDE,
                       wavefront_lanes() == 64 ? "-D__GFX9__" : "-D__GFX11__"};
  return from(nvrtcCompileProgram((nvrtcProgram)program, sizeof own / sizeof *own, own));
}

hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* bytes) {
  const nvrtcResult result = nvrtcGetPTXSize((nvrtcProgram)program, bytes);
  *bytes += sizeof(Image);
  return from(result);
}

hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code) {
  Image* image = (Image*)code;
  strcpy(image->target, target());
  return from(nvrtcGetPTX((nvrtcProgram)program, image->ptx));
}

hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* bytes) { return from(nvrtcGetProgramLogSize((nvrtcProgram)program, bytes)); }
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log) { return from(nvrtcGetProgramLog((nvrtcProgram)program, log)); }
hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program) { return from(nvrtcDestroyProgram((nvrtcProgram*)program)); }
