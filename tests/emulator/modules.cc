// Loading and launching. If $EMULATOR_SOURCES names a folder, each module leaves its source there.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <fstream>
#include <memory>

#include "emulator.h"

using namespace emulator;

struct CUfunc_st {
  const Kernel* kernel;
  std::weak_ptr<void> library;
  std::string name;
  unsigned most_shared_bytes = 48 << 10;
};

struct CUmod_st {
  std::shared_ptr<void> library;
  std::map<std::string, CUfunc_st> functions;
};

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  return driver_call([&] {
    require_no_capture();
    const auto* header = static_cast<const ImageHeader*>(image);
    require(std::memcmp(header->magic, ImageHeader().magic, sizeof(header->magic)) == 0,
            "the image is for real hardware");
    const std::string_view source(reinterpret_cast<const char*>(header + 1), header->source_bytes);
    if (const char* folder = std::getenv("EMULATOR_SOURCES"))
      std::ofstream(std::string(folder) + "/" + std::to_string(std::hash<std::string_view>()(source)) + ".cu")
          << source;

    // The loader knows a library by its name, so the descriptor stays open with it.
    const int file = memfd_create("module", MFD_CLOEXEC);
    require(write(file, source.end(), header->library_bytes) > 0, "cannot write the module");
    void* library = dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    if (library == nullptr) throw Violation{dlerror()};
    *static_cast<Machine**>(dlsym(library, "machine")) = &machine;
    const auto unload = [file](void* loaded) {
      dlclose(loaded);
      close(file);
    };
    *module = new CUmod_st{{library, unload}};
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return driver_call([&] { delete module; });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  return driver_call([&] {
    const auto* kernel = static_cast<const Kernel*>(dlsym(module->library.get(), name));
    require(kernel != nullptr, "the module has no such kernel");
    *function = &(module->functions[name] = {kernel, module->library, name});
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return driver_call([&] {
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, "that attribute is not emulated");
    require(value <= 99 << 10, "sm_86 has 99 KB of shared memory for a block");
    function->most_shared_bytes = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  return driver_call([&] {
    const Kernel* kernel = function->kernel;
    require(grid_y * grid_z * block_y * block_z == 1 && extra == nullptr, "only one axis is emulated");
    require(blocks > 0 && blocks <= INT32_MAX, "a grid has from 1 to 2^31 - 1 blocks");
    require(threads > 0 && threads % 32 == 0 && threads <= kernel->most_threads,
            "the block does not suit the kernel");
    require(shared_bytes <= function->most_shared_bytes, "the kernel may not have that much shared memory");
    require(kernel->argument_bytes <= 4096, "parameters take 4 KB at most");
    std::vector<unsigned long> words((kernel->argument_bytes + 7) / 8);
    std::memcpy(words.data(), parameters[0], kernel->argument_bytes);
    ++number("launches");
    enqueue(stream, [=, library = function->library, name = function->name] {
      require(!library.expired(), "a module was unloaded before its kernel ran");
      std::vector<unsigned long> arguments = words;
      translate_arguments(arguments);
      ++number("kernels");
      if (!only_counts())
        return run_grid(*kernel, blocks, static_cast<int>(threads), shared_bytes, arguments.data());
      machine.bytes_moved = 0;
      kernel->run(arguments.data());
      count_run(name, machine.bytes_moved);
    });
  });
}
