// PTX modules, translated kernel by kernel on first use, and the checks on a launch.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "emu.h"
#include "grid.h"

using namespace emu;

struct CUfunc_st {
    CUmodule module;
    std::string name;
    u32 max_dynamic_shared;
    const Kernel* kernel;
};

struct CUmod_st {
    CUcontext device;
    std::string ptx, stem;
    std::map<std::string, CUfunc_st> functions;
    std::map<std::string, u64> variables;
};

API CUresult cuModuleLoadData(CUmodule* out, const void* image) {
    LOCK;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    std::string ptx = (const char*)image;
    size_t target = ptx.find(".target sm_");
    if (target == ptx.npos)
        return fputs("cuda-emu: only PTX can be loaded\n", stderr), CUDA_ERROR_INVALID_IMAGE;
    // Code for `sm_90a` runs on that capability alone, and code for `sm_100f` within its family.
    char* suffix;
    int built = strtol(&ptx[target + 11], &suffix, 10), own = current->capability;
    if (built > own || (*suffix == 'a' && built != own) ||
        (*suffix == 'f' && built / 10 != own / 10))
        return CUDA_ERROR_INVALID_PTX;
    std::string stem =
        setting("CUDA_EMU_KERNELS") + "/" + std::to_string(std::hash<std::string>{}(ptx));
    return *out = new CUmod_st{current, ptx, stem}, CUDA_SUCCESS;
}

API CUresult cuModuleLoadDataEx(CUmodule* out, const void* image, unsigned, CUjit_option*, void**) {
    return cuModuleLoadData(out, image);
}

API CUresult cuModuleLoad(CUmodule* out, const char* path) {
    std::string ptx;
    return getline(std::ifstream(path), ptx, '\0') ? cuModuleLoadData(out, ptx.c_str())
                                                   : CUDA_ERROR_FILE_NOT_FOUND;
}

API CUresult cuModuleUnload(CUmodule module) {
    LOCK;
    return delete module, CUDA_SUCCESS;
}

API CUresult cuModuleGetFunction(CUfunction* out, CUmodule module, const char* name) {
    LOCK;
    if (!module->functions.contains(name) &&
        module->ptx.find(".entry " + std::string(name) + "(") == std::string::npos)
        return CUDA_ERROR_NOT_FOUND;
    return *out = &module->functions.try_emplace(name, CUfunc_st{module, name}).first->second,
           CUDA_SUCCESS;
}

static void translate(CUfunction function, const std::string& library) {
    std::string source = library + "." + std::to_string(getpid()) + ".ptx";
    std::string script = setting("CUDA_EMU_SOURCE") + "/ptx/translate.py";
    std::ofstream(source) << function->module->ptx;
    const char* command[] = {
        "python3",       "-B",   script.c_str(), source.c_str(), function->name.c_str(),
        library.c_str(), nullptr};
    pid_t child;
    if (posix_spawnp(&child, command[0], nullptr, nullptr, (char**)command, environ) == 0)
        while (waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
        }
    unlink(source.c_str());
}

static const Kernel& kernel_of(CUfunction function) {
    if (function->kernel) return *function->kernel;
    std::string library = function->module->stem + "-" +
                          std::to_string(std::hash<std::string>{}(function->name)) + ".so";
    if (access(library.c_str(), F_OK)) translate(function, library);
    void* handle = dlopen(library.c_str(), RTLD_NOW);
    if (!handle) activity = function->name, fault("%s", dlerror());
    return *(function->kernel = (const Kernel*)dlsym(handle, "kernel"));
}

// Queued work may outlive the module, so its variables are never freed.
static u64 address_of(CUmodule module, const Variable& variable) {
    u64& address = module->variables[variable.name];
    if (!address)
        address = map_slot((u8*)memcpy(malloc(variable.size), variable.initial, variable.size),
                           variable.size, module->device->index, false);
    return address;
}

API CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* size, CUmodule module,
                               const char* name) {
    LOCK;
    std::istringstream lines(module->ptx);
    for (std::string line; getline(lines, line);) {
        if (line.starts_with(".visible ")) line.erase(0, 9);
        if (!line.starts_with(".global ") && !line.starts_with(".const ")) continue;
        if (!line.substr(0, std::min(line.find_first_of("[;"), line.find(" =")))
                 .ends_with(" " + std::string(name)))
            continue;
        CUfunc_st holder{module, name};
        const Variable& variable = *kernel_of(&holder).variables;
        if (address) *address = address_of(module, variable);
        if (size) *size = variable.size;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

static u32 max_threads(const Kernel& kernel) {
    return std::min(kernel.max_threads, 65536 / ((kernel.registers + 7) / 8 * 8) / 128 * 128);
}

API CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    LOCK;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
    if (kernel_of(function).static_shared + value > function->module->device->max_shared())
        return CUDA_ERROR_INVALID_VALUE;
    return function->max_dynamic_shared = value, CUDA_SUCCESS;
}

API CUresult cuFuncGetAttribute(int* out, CUfunction_attribute attribute, CUfunction function) {
    LOCK;
    const Kernel& kernel = kernel_of(function);
    if (attribute == CU_FUNC_ATTRIBUTE_NUM_REGS)
        *out = kernel.registers;
    else if (attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *out = max_threads(kernel);
    else if (attribute == CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)
        *out = kernel.static_shared;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

API CUresult cuFuncSetCacheConfig(CUfunction, CUfunc_cache) { return CUDA_SUCCESS; }

static int resident_blocks(CUfunction function, u64 threads, u64 dynamic_shared) {
    const Kernel& kernel = kernel_of(function);
    u64 warps = (threads + 31) / 32, shared = kernel.static_shared + dynamic_shared;
    if (!threads || threads > max_threads(kernel)) return 0;
    u64 by_registers = 2048 / ((kernel.registers + 7) / 8 * 8) / warps;
    return std::min<u64>({16, 48 / warps, by_registers,
                          function->module->device->max_shared() / std::max<u64>(shared, 1)});
}

API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* out, CUfunction function,
                                                                  int threads, size_t shared,
                                                                  unsigned) {
    LOCK;
    return *out = resident_blocks(function, threads, shared), CUDA_SUCCESS;
}

API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* out, CUfunction function, int threads,
                                                         size_t shared) {
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(out, function, threads, shared, 0);
}

API CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int* grid, int* block, CUfunction function,
                                                       CUoccupancyB2DSize shared_for, size_t shared,
                                                       int limit, unsigned) {
    LOCK;
    *grid = *block = 0;
    for (int threads = limit ?: 1024; threads > 0; threads = (threads - 1) / 32 * 32) {
        int blocks = MULTIPROCESSORS *
                     resident_blocks(function, threads, shared_for ? shared_for(threads) : shared);
        if (blocks * threads > *grid * *block) *grid = blocks, *block = threads;
    }
    return CUDA_SUCCESS;
}

API CUresult cuLaunchKernel(CUfunction function, u32 gx, u32 gy, u32 gz, u32 bx, u32 by, u32 bz,
                            u32 shared, CUstream stream, void** arguments, void**) {
    LOCK;
    TRY(find_stream(&stream));
    if (stream->device != function->module->device) return CUDA_ERROR_INVALID_HANDLE;
    const Kernel& kernel = kernel_of(function);
    u64 threads = u64(bx) * by * bz;
    if (!gx || !gy || !gz || gx >> 31 || gy > 65535 || gz > 65535 || !threads ||
        threads > kernel.max_threads || bz > 64)
        return CUDA_ERROR_INVALID_VALUE;
    if (shared > (function->max_dynamic_shared ?: 49152 - kernel.static_shared))
        return CUDA_ERROR_INVALID_VALUE;
    if (threads > max_threads(kernel)) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    Launch launch{function->name, &kernel, {gx, gy, gz},
                  {bx, by, bz},   shared,  stream->device->index};
    for (u32 i = 0; i < kernel.param_count; i++) {
        auto [offset, size] = kernel.params[i];
        launch.params.resize(offset + size);
        memcpy(&launch.params[offset], arguments[i], size);
    }
    for (auto* v = kernel.variables; v->name; v++)
        launch.variables.push_back(address_of(function->module, *v));
    if (!stream->capture) count_launch(stream, "launches");
    return enqueue(stream, {[launch = std::move(launch)] { run_grid(launch); }}), CUDA_SUCCESS;
}
