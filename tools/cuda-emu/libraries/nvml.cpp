// NVML. Like the real one it sees every card, whatever CUDA_VISIBLE_DEVICES says, and needs no
// context.
#include <unistd.h>

#include "emu.h"

using namespace emu;

enum Result {
    SUCCESS,
    INVALID_ARGUMENT = 2,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE,
    DRIVER_NOT_LOADED = 9
};

struct Memory {
    u64 total, free, used;
};

struct MemoryV2 {
    u32 version;
    u64 total, reserved, free, used;
};

struct Pci {
    char short_id[16];
    u32 domain, bus, device, model, subsystem;
    char id[32];
};

struct Process {
    u32 id;
    u64 bytes;
    u32 gpu_instance = ~0u, compute_instance = ~0u;
};

API int nvmlInit_v2() { return cards().empty() ? DRIVER_NOT_LOADED : SUCCESS; }
API int nvmlInitWithFlags(u32) { return nvmlInit_v2(); }
API int nvmlShutdown() { return SUCCESS; }
API const char* nvmlErrorString(int result) { return result ? "NVML error" : "Success"; }
API int nvmlSystemGetDriverVersion(char* out, u32 size) {
    return snprintf(out, size, "580.0"), SUCCESS;
}
API int nvmlDeviceGetCount_v2(u32* out) { return *out = cards().size(), SUCCESS; }
API int nvmlDeviceGetHandleByIndex_v2(u32 i, CUcontext* out) {
    return i < cards().size() ? (*out = &cards()[i], SUCCESS) : INVALID_ARGUMENT;
}
API int nvmlDeviceGetIndex(CUcontext card, u32* out) { return *out = card->index, SUCCESS; }
API int nvmlDeviceGetName(CUcontext, char* out, u32 size) {
    return snprintf(out, size, "Emulated GPU"), SUCCESS;
}
API int nvmlDeviceGetUUID(CUcontext card, char* out, u32 size) {
    return snprintf(out, size, "%s", card->uuid().c_str()), SUCCESS;
}
API int nvmlDeviceGetUtilizationRates(CUcontext card, u32* out) {
    return out[0] = out[1] = card->busy ? 90 : 0, SUCCESS;
}
API int nvmlDeviceGetTemperature(CUcontext, int, u32* out) { return *out = 40, SUCCESS; }

API int nvmlDeviceGetHandleByUUID(const char* uuid, CUcontext* out) {
    for (auto& card : cards())
        if (card.uuid() == uuid) return *out = &card, SUCCESS;
    return NOT_FOUND;
}

API int nvmlDeviceGetHandleByPciBusId_v2(const char* id, CUcontext* out) {
    u32 bus;
    return sscanf(id, "%*x:%x", &bus) == 1 ? nvmlDeviceGetHandleByIndex_v2(bus - 1, out)
                                           : INVALID_ARGUMENT;
}

API int nvmlDeviceGetPciInfo_v3(CUcontext card, Pci* out) {
    *out = {.bus = card->index + 1u, .model = 0x250310de};
    snprintf(out->short_id, sizeof out->short_id, "0000:%02X:00.0", out->bus);
    return snprintf(out->id, sizeof out->id, "0000%s", out->short_id), SUCCESS;
}

// The memory of CUDA_EMU_BUSY is listed as that of process 1.
API int nvmlDeviceGetComputeRunningProcesses_v3(CUcontext card, u32* count, Process* out) {
    LOCK;
    std::vector<Process> all;
    if (card->busy) all.push_back({1, card->busy});
    if (card->users) all.push_back({u32(getpid()), card->plain_bytes + card->pool_reserved});
    return std::exchange(*count, all.size()) < all.size()
               ? INSUFFICIENT_SIZE
               : (copy(all.begin(), all.end(), out), SUCCESS);
}

API int nvmlDeviceGetCudaComputeCapability(CUcontext card, int* major, int* minor) {
    return *major = card->capability / 10, *minor = card->capability % 10, SUCCESS;
}

API int nvmlDeviceGetMemoryInfo(CUcontext card, Memory* out) {
    LOCK;
    return *out = {card->total, card->free_bytes(), card->total - card->free_bytes()}, SUCCESS;
}

API int nvmlDeviceGetMemoryInfo_v2(CUcontext card, MemoryV2* out) {
    LOCK;
    return *out = {out->version, card->total, 0, card->free_bytes(),
                   card->total - card->free_bytes()},
           SUCCESS;
}
