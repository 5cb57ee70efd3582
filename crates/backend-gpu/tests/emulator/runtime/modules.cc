// Compiling, loading and launching kernels. A module is a shared library from compiler.py, and its image is its path.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <vector>

#include "runtime.h"

constexpr unsigned CUDA_SHARED_BYTES_UNASKED = 48 << 10;
constexpr int CUDA_DYNAMIC_SHARED_BYTES_MAX = 8, HIPRTC_COMPILATION_FAILED = 6;

// Returns the module's path, or nothing once the compiler has printed why.
static std::string compile(const std::string& source, const std::string& card) {
  REQUIRE(source.find('\'') == source.npos);
  FILE* compiler = popen(("python3 \"$EMULATOR_FOLDER/compiler.py\" '" + source + "' " + card).c_str(), "re");
  char path[4096] = "";
  REQUIRE(compiler);
  const bool has_path = fscanf(compiler, "%4095[^\n]", path) == 1;
  return pclose(compiler), has_path ? path : "";
}

struct Program {
  std::string folder, source, image;
};

EXPORT int hiprtcCreateProgram(Program** program, const char* source, const char* name, int count, const char** headers, const char** names) {
  std::string folder = std::filesystem::temp_directory_path() / "kernels-XXXXXX";
  REQUIRE(mkdtemp(folder.data()));
  *program = new Program{folder, folder + "/" + name};
  std::ofstream((*program)->source) << source;
  for (int i = 0; i < count; i++) {
    const std::filesystem::path header = folder + "/" + names[i];
    std::filesystem::create_directories(header.parent_path()), std::ofstream(header) << headers[i];
  }
  return SUCCESS;
}

EXPORT int hiprtcCompileProgram(Program* program, int, const char**) {
  program->image = compile(program->source, setting("EMULATOR_CARD"));
  return program->image.empty() ? HIPRTC_COMPILATION_FAILED : SUCCESS;
}

constexpr char LOG[] = "the compiler's errors went to standard error";
EXPORT int hiprtcGetProgramLogSize(Program*, size_t* bytes) { return *bytes = sizeof LOG, SUCCESS; }
EXPORT int hiprtcGetProgramLog(Program*, char* log) { return strcpy(log, LOG), SUCCESS; }
EXPORT int hiprtcGetCodeSize(Program* program, size_t* bytes) { return *bytes = program->image.size() + 1, SUCCESS; }
EXPORT int hiprtcGetCode(Program* program, char* code) { return strcpy(code, program->image.c_str()), SUCCESS; }
EXPORT int hiprtcDestroyProgram(Program** program) { return std::filesystem::remove_all((*program)->folder), delete *program, SUCCESS; }

struct Function {
  const Kernel* kernel;
  unsigned shared_bytes_max;
};

struct Module {
  void* library;
  std::map<std::string, Function> functions;
};

EXPORT Status hipModuleLoadData(Module** module, const char* path) {
  void* library = dlopen(path, RTLD_NOW);
  if (!library) return fprintf(stderr, "emulator: %s\n", dlerror()), INVALID_IMAGE;
  return *module = new Module{library}, SUCCESS;
}

// The PTX gives only its target. The code comes from the source that it was made from.
EXPORT Status cuModuleLoadData(Module** module, const char* ptx) {
  static auto& paths = *new std::map<std::string, std::string>;
  const Lock lock;
  char target[16];
  REQUIRE(strstr(ptx, ".target ") && sscanf(strstr(ptx, ".target "), ".target %15[a-z0-9_]", target) == 1);
  if (!paths.contains(target)) paths[target] = compile(setting("EMULATOR_CUDA_SOURCE"), target);
  return paths[target].empty() ? INVALID_IMAGE : hipModuleLoadData(module, paths[target].c_str());
}

CALL(cuModuleUnload, hipModuleUnload, (Module* module)) { return delete module, SUCCESS; }

CALL(cuModuleGetFunction, hipModuleGetFunction, (Function** function, Module* module, const char* name)) {
  const auto* kernel = static_cast<const Kernel*>(dlsym(module->library, (std::string("kernel_") + name).c_str()));
  if (!kernel) return fprintf(stderr, "emulator: no kernel is named %s\n", name), NOT_FOUND;
  const Function found = {kernel, is_amd() ? shared_bytes_max() : CUDA_SHARED_BYTES_UNASKED};
  return *function = &module->functions.try_emplace(name, found).first->second, SUCCESS;
}

EXPORT Status cuFuncSetAttribute(Function* function, int attribute, unsigned value) {
  if (attribute != CUDA_DYNAMIC_SHARED_BYTES_MAX) return SUCCESS;
  return value > shared_bytes_max() ? INVALID_VALUE : (function->shared_bytes_max = value, SUCCESS);
}

CALL(cuLaunchKernel, hipModuleLaunchKernel,
     (Function* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z, unsigned threads_x, unsigned threads_y,
      unsigned threads_z, unsigned shared_bytes, Stream* stream, char** arguments, void** extra)) {
  const Lock lock;
  const Grid grid = {function->kernel, {blocks_x, blocks_y, blocks_z}, {threads_x, threads_y, threads_z}, shared_bytes};
  const bool has_blocks = grid.blocks.count() > 0 && blocks_x < 1u << 31 && blocks_y < 1 << 16 && blocks_z < 1 << 16;
  const bool has_threads = grid.threads.count() > 0 && grid.threads.count() <= grid.kernel->threads_max;
  if (!has_blocks || !has_threads || shared_bytes > function->shared_bytes_max || extra) {
    fprintf(stderr, "emulator: %s cannot run (%u, %u) blocks of %u threads with %u bytes of shared memory\n", grid.kernel->name,
            blocks_x, blocks_y, threads_x, shared_bytes);
    return INVALID_VALUE;
  }
  std::vector<std::vector<char>> values;
  for (const size_t* bytes = grid.kernel->argument_bytes; *bytes; bytes++, arguments++) values.emplace_back(*arguments, *arguments + *bytes);
  enqueue(stream, [grid = grid, values]() mutable {
    std::vector<void*> arguments;
    for (auto& value : values) arguments.push_back(value.data());
    grid.arguments = arguments.data();
    run_watched(grid);
  });
  return SUCCESS;
}

Status launch_node(void* function, const unsigned* blocks, const unsigned* threads, unsigned shared_bytes, Stream* stream, char** arguments) {
  return cuLaunchKernel(static_cast<Function*>(function), blocks[0], blocks[1], blocks[2], threads[0], threads[1], threads[2], shared_bytes,
                        stream, arguments, nullptr);
}
