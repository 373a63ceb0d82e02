// Cards, contexts, errors and counters.
#include <unistd.h>

#include <cstdarg>
#include <sstream>

#include "emu.h"

using namespace emu;

std::mutex emu::mutex;
thread_local CUcontext emu::current;
// Global state is never destroyed, because other threads still run while the process exits.
std::string& emu::activity = *new std::string;
static auto& visible = *new std::vector<CUcontext>;
static bool initialised;

void emu::fault(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "cuda-emu: %s: ", activity.c_str());
    vfprintf(stderr, format, arguments);
    fputs("\n", stderr);
    abort();
}

std::string emu::setting(const char* name, const char* fallback) {
    return getenv(name) ?: fallback;
}

u64 emu::number_setting(const char* name, u64 fallback) {
    return setting(name).empty() ? fallback : stoull(setting(name));
}

std::vector<std::string> emu::split(const std::string& list) {
    std::vector<std::string> items;
    std::istringstream input(list);
    for (std::string item; getline(input, item, ',');) items.push_back(item);
    return items;
}

bool emu::is_eager() {
    static bool eager = setting("CUDA_EMU_ORDER") == "eager";
    return eager;
}

static void set_busy_from_environment(std::vector<CUctx_st>& all) {
    auto busy = split(setting("CUDA_EMU_BUSY"));
    for (size_t i = 0; i < std::min(all.size(), busy.size()); i++)
        all[i].busy = stoull(busy[i]) << 20;
}

std::vector<CUctx_st>& emu::cards() {
    static auto& all = *[] {
        auto* found = new std::vector<CUctx_st>;
        int capability = number_setting("CUDA_EMU_CAPABILITY", 86);
        for (auto& size : split(setting("CUDA_EMU_DEVICES", "12288")))
            found->push_back({int(found->size()), capability, stoull(size) << 20});
        if (!number_setting("CUDA_EMU_BUSY_AFTER")) set_busy_from_environment(*found);
        return found;
    }();
    return all;
}

void emu::count_launch(CUstream stream, const char* counter) {
    static u64 launches, arrival = number_setting("CUDA_EMU_BUSY_AFTER");
    auto& counters = stream->device->counters;
    counters[counter]++;
    for (Upload& upload : std::exchange(stream->device->uploads, {}))
        if (upload.waiter == stream)
            counters["stalling_copies"]++, counters["stalling_bytes"] += upload.bytes;
    if (++launches == arrival) set_busy_from_environment(cards());
}

bool emu::load_code(CUcontext device, const std::string& name) {
    static u64 bytes = number_setting("CUDA_EMU_LIBRARY_MIB") << 20;
    static auto& on_host = *new std::vector<std::string>;
    if (!bytes || device->loaded_code.contains(name)) return true;
    if (device->free_bytes() < bytes) return false;
    device->loaded_code.insert(name), device->plain_bytes += bytes;
    return on_host.emplace_back(bytes, 1), true;
}

static std::string counters_json() {
    std::string json;
    for (auto& card : cards()) {
        json += (json.empty() ? "" : ", ") +
                ("{\"bytes\": " + std::to_string(card.plain_bytes + card.pool_bytes));
        json += ", \"reserved_bytes\": " + std::to_string(card.plain_bytes + card.pool_reserved);
        for (auto name : {"peak_bytes", "peak_reserved_bytes", "contexts", "allocations",
                          "driver_allocations", "launches", "blas_calls", "graph_launches", "waits",
                          "pageable_copies", "bytes_to_device", "bytes_to_host", "stalling_copies",
                          "stalling_bytes", "tensor_core_flop", "other_flop", "pool_trims"})
            json += ", \"" + std::string(name) + "\": " + std::to_string(card.counters[name]);
        json += "}";
    }
    return "[" + json + "]";
}

API int cuda_emu_stats(char* buffer, size_t size) {
    LOCK;
    return snprintf(buffer, size, "%s", counters_json().c_str());
}

API void cuda_emu_set_busy(int card, u64 bytes) {
    LOCK;
    cards().at(card).busy = bytes;
}

static void write_counters() {
    std::string path = setting("CUDA_EMU_STATS");
    if (path.empty()) return;
    LOCK;
    if (size_t at = path.find("%p"); at != path.npos) path.replace(at, 2, std::to_string(getpid()));
    if (FILE* file = fopen(path.c_str(), "w"))
        fprintf(file, "%s\n", counters_json().c_str()), fclose(file);
}

// As on a real driver, the list ends at the first entry that names no card.
static void choose_visible() {
    if (!getenv("CUDA_VISIBLE_DEVICES"))
        for (auto& card : cards()) visible.push_back(&card);
    for (auto& name : split(setting("CUDA_VISIBLE_DEVICES"))) {
        auto card = find_if(cards().begin(), cards().end(), [&](auto& c) {
            return name == std::to_string(c.index) ||
                   (name.starts_with("GPU-") && c.uuid().starts_with(name));
        });
        if (card == cards().end()) break;
        visible.push_back(&*card);
    }
}

API CUresult cuInit(unsigned) {
    LOCK;
    if (!std::exchange(initialised, true)) choose_visible(), atexit(write_counters);
    return visible.empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

static CUresult check(CUdevice device) {
    if (!initialised) return CUDA_ERROR_NOT_INITIALIZED;
    return size_t(device) < visible.size() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

template <class T, class V>
static CUresult give(T* out, V value) {
    return *out = value, CUDA_SUCCESS;
}

API CUresult cuDriverGetVersion(int* out) { return give(out, CUDA_VERSION); }
API CUresult cuDeviceGetCount(int* out) {
    return initialised ? give(out, visible.size()) : CUDA_ERROR_NOT_INITIALIZED;
}
API CUresult cuDeviceGet(CUdevice* out, int ordinal) {
    return check(ordinal) ?: give(out, ordinal);
}
API CUresult cuDeviceTotalMem(size_t* out, CUdevice d) {
    return check(d) ?: give(out, visible[d]->total);
}
API CUresult cuDeviceCanAccessPeer(int* out, CUdevice, CUdevice) { return give(out, 0); }
API CUresult cuDeviceGetMemPool(CUmemoryPool* out, CUdevice d) {
    return check(d) ?: give(out, CUmemoryPool(visible[d]));
}
API CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* out, CUdevice d) {
    return cuDeviceGetMemPool(out, d);
}

API CUresult cuDeviceGetName(char* out, int size, CUdevice d) {
    return check(d) ?: (snprintf(out, size, "Emulated GPU"), CUDA_SUCCESS);
}

API CUresult cuDeviceGetUuid(CUuuid* out, CUdevice d) {
    TRY(check(d));
    *out = {{'\xe0', '\xe0', '\xe0', '\xe0'}};
    return give(&out->bytes[15], visible[d]->index);
}

API CUresult cuDeviceGetPCIBusId(char* out, int size, CUdevice d) {
    return check(d) ?: (snprintf(out, size, "0000:%02X:00.0", visible[d]->index + 1), CUDA_SUCCESS);
}

// The attributes of an RTX 3060.
API CUresult cuDeviceGetAttribute(int* out, CUdevice_attribute attribute, CUdevice d) {
    TRY(check(d));
#define CASE(name, value)            \
    case CU_DEVICE_ATTRIBUTE_##name: \
        return give(out, value);
    switch (attribute) {
        CASE(COMPUTE_CAPABILITY_MAJOR, visible[d]->capability / 10)
        CASE(COMPUTE_CAPABILITY_MINOR, visible[d]->capability % 10)
        CASE(MAX_THREADS_PER_BLOCK, 1024)
        CASE(MAX_BLOCK_DIM_X, 1024)
        CASE(MAX_BLOCK_DIM_Y, 1024)
        CASE(MAX_BLOCK_DIM_Z, 64)
        CASE(MAX_GRID_DIM_X, 0x7fffffff)
        CASE(MAX_GRID_DIM_Y, 65535)
        CASE(MAX_GRID_DIM_Z, 65535)
        CASE(WARP_SIZE, 32)
        CASE(MAX_SHARED_MEMORY_PER_BLOCK, 49152)
        CASE(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, visible[d]->max_shared())
        CASE(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, visible[d]->max_shared())
        CASE(TOTAL_CONSTANT_MEMORY, 65536)
        CASE(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536)
        CASE(MAX_BLOCKS_PER_MULTIPROCESSOR, 16)
        CASE(CAN_MAP_HOST_MEMORY, 1)
        CASE(CLOCK_RATE, 1777000)
        CASE(MEMORY_CLOCK_RATE, 7501000)
        CASE(GLOBAL_MEMORY_BUS_WIDTH, number_setting("CUDA_EMU_BUS_BITS", 192))
        CASE(MULTIPROCESSOR_COUNT, number_setting("CUDA_EMU_MULTIPROCESSORS", MULTIPROCESSORS))
        CASE(MAX_THREADS_PER_MULTIPROCESSOR, 1536)
        CASE(MAX_REGISTERS_PER_BLOCK, 65536)
        CASE(MEMORY_POOLS_SUPPORTED, 1)
        CASE(UNIFIED_ADDRESSING, 1)
        CASE(ASYNC_ENGINE_COUNT, 2)
        CASE(L2_CACHE_SIZE, 3 << 20)
        CASE(PCI_BUS_ID, visible[d]->index + 1)
        default:
            return give(out, 0);
    }
}

API CUresult cuDevicePrimaryCtxRetain(CUcontext* out, CUdevice d) {
    LOCK;
    TRY(check(d));
    CUcontext device = visible[d];
    if (device->streams.empty()) device->streams.push_back(new CUstream_st{device, true});
    device->counters["contexts"] = 1, device->users++;
    return give(out, device);
}

API CUresult cuDevicePrimaryCtxRelease(CUdevice d) {
    LOCK;
    return check(d)
               ?: visible[d]->users ? (visible[d]->users--, CUDA_SUCCESS)
                                    : CUDA_ERROR_INVALID_CONTEXT;
}

API CUresult cuDevicePrimaryCtxGetState(CUdevice d, unsigned* flags, int* active) {
    LOCK;
    return check(d) ?: (*flags = 0, give(active, visible[d]->users > 0));
}

API CUresult cuCtxSetCurrent(CUcontext context) { return give(&current, context); }
API CUresult cuCtxGetCurrent(CUcontext* out) { return give(out, current); }
API CUresult cuCtxSetFlags(unsigned) { return CUDA_SUCCESS; }
API CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    return *least = 0, give(greatest, -5);
}

API CUresult cuCtxGetDevice(CUdevice* out) {
    return current ? give(out, find(visible.begin(), visible.end(), current) - visible.begin())
                   : CUDA_ERROR_INVALID_CONTEXT;
}

API CUresult cuGetErrorName(CUresult error, const char** out) {
#define NAME(name) \
    case name:     \
        return give(out, #name);
    switch (error) {
#include "errors.inc"
    }
    return CUDA_ERROR_INVALID_VALUE;
}

API CUresult cuGetErrorString(CUresult error, const char** out) {
    return error == CUDA_ERROR_OUT_OF_MEMORY ? give(out, "out of memory")
                                             : cuGetErrorName(error, out);
}

// NVRTC asks for this private table, and works without it.
API CUresult cuGetExportTable(const void**, const CUuuid*) { return CUDA_ERROR_NOT_SUPPORTED; }
