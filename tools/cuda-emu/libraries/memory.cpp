// Device memory, its pool, pinned host memory and copies.
#include "emu.h"

using namespace emu;

constexpr u64 FIRST_SLOT = 256, MAX_PENDING_FREES = 512 << 20;
Slot emu::slots[SLOT_COUNT];
static auto& pinned = *new std::map<u64, u64>;
static u64 allocations_until_failure = number_setting("CUDA_EMU_FAIL_ALLOC");

// The allocation that was last made to fail. It fails once more if the pool is trimmed for it.
static thread_local struct {
    u64 size;
    bool was_trimmed;
} failed;

static u64 round_up(u64 size, u64 unit) { return (size + unit - 1) / unit * unit; }
static Slot& slot_of(u64 address) { return slots[(address >> OFFSET_BITS) % SLOT_COUNT]; }

static bool is_pinned(u64 address, u64 size) {
    auto next = pinned.upper_bound(address);
    return next != pinned.begin() && (--next, address + size <= next->first + next->second);
}

u8* emu::resolve(u64 address, u64 size, int device) {
    if (size == 0 || is_pinned(address, size)) return (u8*)address;
    Slot& slot = slot_of(address);
    u64 offset = address & OFFSET_MASK;
    if (address >> OFFSET_BITS < FIRST_SLOT)
        fault("%#llx is null or pageable host memory", address);
    if (offset >> (OFFSET_BITS - 1)) fault("%#llx is before the start of an allocation", address);
    if (!slot.base) fault("%#llx was freed", address);
    if (offset + size > slot.size)
        fault("%llu bytes at offset %llu of an allocation of %llu", size, offset, slot.size);
    if (device >= 0 && slot.device != device)
        fault("card %d reached into the memory of card %d", device, slot.device);
    return slot.base + offset;
}

u64 emu::map_slot(u8* base, u64 size, int device, bool pooled) {
    static u64 next = FIRST_SLOT;
    do next = next + 1 < SLOT_COUNT ? next + 1 : FIRST_SLOT;
    while (slots[next].base);
    return slots[next] = {base, size, device, pooled}, next << OFFSET_BITS;
}

// The pool can reuse a block whose free is still queued, but cannot give it back.
void emu::trim_pool(CUcontext device, u64 keep) {
    // A card that is smaller than any real one stands for a model of one, at a smaller scale.
    u64 step = device->total < (256 << 20) ? 2 << 20 : 32 << 20;
    keep = std::max(keep / step * step, round_up(device->pool_bytes + device->pool_freeing, step));
    device->pool_reserved =
        std::max(round_up(device->pool_bytes, step), std::min(keep, device->pool_reserved));
}

API void cuda_emu_fail_alloc(u64 nth) {
    LOCK;
    allocations_until_failure = nth;
}

static CUresult allocate(CUdeviceptr* out, u64 size, CUcontext device, bool pooled) {
    if (size == 0) return *out = 0, pooled ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    auto& counters = device->counters;
    if (auto last = std::exchange(failed, {}); last.was_trimmed && last.size == size)
        return CUDA_ERROR_OUT_OF_MEMORY;
    counters["allocations"]++;
    if (allocations_until_failure && --allocations_until_failure == 0)
        return failed = {size}, CUDA_ERROR_OUT_OF_MEMORY;
    // Blocks whose frees are still queued are reused one by one, and joined only after a wait.
    bool is_reused = device->freeing_sizes.lower_bound(size) != device->freeing_sizes.end();
    u64 held = device->plain_bytes + device->pool_bytes + (is_reused ? 0 : device->pool_freeing);
    if (device->busy + held + size > device->total) return CUDA_ERROR_OUT_OF_MEMORY;
    auto* base = (u8*)malloc(size);
    if (!base) return CUDA_ERROR_OUT_OF_MEMORY;
    memset(base, 0xff, size);
    (pooled ? device->pool_bytes : device->plain_bytes) += size;
    counters["driver_allocations"] += !pooled || device->pool_bytes > device->pool_reserved;
    u64 room = device->total - device->busy - device->plain_bytes;
    if (!pooled) device->pool_reserved = std::min(device->pool_reserved, room);
    trim_pool(device, ~0ull);
    device->pool_peak = std::max(device->pool_peak, device->pool_bytes);
    device->pool_peak_reserved = std::max(device->pool_peak_reserved, device->pool_reserved);
    counters["peak_bytes"] =
        std::max(counters["peak_bytes"], device->plain_bytes + device->pool_bytes);
    counters["peak_reserved_bytes"] =
        std::max(counters["peak_reserved_bytes"], device->plain_bytes + device->pool_reserved);
    return *out = map_slot(base, size, device->index, pooled), CUDA_SUCCESS;
}

static CUresult release(CUdeviceptr address, CUstream stream) {
    static u64 pending;
    if (address == 0) return CUDA_SUCCESS;
    Slot& slot = slot_of(address);
    if (!slot.base || slot.freeing || address & OFFSET_MASK || stream->capture)
        return CUDA_ERROR_INVALID_VALUE;
    CUctx_st& device = cards()[slot.device];
    (slot.pooled ? device.pool_bytes : device.plain_bytes) -= slot.size;
    slot.freeing = true, pending += slot.size, device.pool_freeing += slot.pooled * slot.size;
    auto queued = device.freeing_sizes.insert(slot.pooled * slot.size);
    auto finish = [&, queued] {
        device.freeing_sizes.erase(queued);
        pending -= slot.size, device.pool_freeing -= slot.pooled * slot.size, free(slot.base),
            slot = {};
    };
    enqueue(stream, {finish}, false);
    if (pending > MAX_PENDING_FREES)
        for (auto& card : cards())
            for (CUstream any : card.streams) advance(any, any->queued);
    return CUDA_SUCCESS;
}

API CUresult cuMemAlloc(CUdeviceptr* out, size_t size) {
    LOCK;
    return current ? allocate(out, size, current, false) : CUDA_ERROR_INVALID_CONTEXT;
}

API CUresult cuMemAllocAsync(CUdeviceptr* out, size_t size, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    if (!stream->capture) return allocate(out, size, stream->device, true);
    return fputs("cuda-emu: allocation inside a capture is not emulated\n", stderr),
           CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

API CUresult cuMemFree(CUdeviceptr address) {
    LOCK;
    return wait_for_device(current) ?: release(address, current->streams[0]);
}

API CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
    LOCK;
    return find_stream(&stream) ?: release(address, stream);
}

API CUresult cuMemGetInfo(size_t* free, size_t* total) {
    LOCK;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    return *free = current->free_bytes(), *total = current->total, CUDA_SUCCESS;
}

API CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep) {
    LOCK;
    CUcontext(pool)->counters["pool_trims"]++, failed.was_trimmed = true;
    return trim_pool(CUcontext(pool), keep), CUDA_SUCCESS;
}

API CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
    LOCK;
    auto device = CUcontext(pool);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        device->pool_threshold = *(u64*)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        device->pool_peak_reserved = device->pool_reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        device->pool_peak = device->pool_bytes;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

API CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* out) {
    LOCK;
    auto device = CUcontext(pool);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(u64*)out = device->pool_threshold;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        *(u64*)out = device->pool_reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(u64*)out = device->pool_bytes;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH)
        *(u64*)out = device->pool_peak_reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(u64*)out = device->pool_peak;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

API CUresult cuMemHostRegister(void* address, size_t size, unsigned) {
    LOCK;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    current->counters["driver_allocations"]++;
    return pinned[u64(address)] = size, CUDA_SUCCESS;
}

API CUresult cuMemHostUnregister(void* address) {
    LOCK;
    TRY(wait_for_device(current));
    return pinned.erase(u64(address)) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
}

API CUresult cuMemHostAlloc(void** out, size_t size, unsigned flags) {
    *out = aligned_alloc(4096, round_up(size + 1, 4096));
    return *out ? cuMemHostRegister(memset(*out, 0xff, size), size, flags)
                : CUDA_ERROR_OUT_OF_MEMORY;
}

API CUresult cuMemHostGetDevicePointer(CUdeviceptr* out, void* address, unsigned) {
    LOCK;
    return is_pinned(*out = u64(address), 1) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API CUresult cuMemAllocHost(void** out, size_t size) { return cuMemHostAlloc(out, size, 0); }
API CUresult cuMemFreeHost(void* address) {
    return cuMemHostUnregister(address) ?: (free(address), CUDA_SUCCESS);
}

static void queue_copy(u64 to, u64 from, u64 size, CUstream stream) {
    enqueue(stream, {[=] {
                activity = "a copy", memmove(resolve(to, size, -1), resolve(from, size, -1), size);
            }});
}

API CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
    LOCK;
    return find_stream(&stream) ?: (queue_copy(to, from, size, stream), CUDA_SUCCESS);
}

API CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, size_t size,
                               CUstream stream) {
    return cuMemcpyDtoDAsync(to, from, size, stream);
}

API CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    stream->device->counters["bytes_to_device"] += size;
    if (size && !stream->capture)
        stream->device->uploads.push_back({stream, stream, stream->queued + 1, size});
    if (size == 0 || is_pinned(u64(from), size))
        return queue_copy(to, u64(from), size, stream), CUDA_SUCCESS;
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream->device->counters["pageable_copies"]++;
    std::string staged((const char*)from, size);
    enqueue(stream, {[=, staged = move(staged)] {
                activity = "a copy", memcpy(resolve(to, size, -1), staged.data(), size);
            }});
    return CUDA_SUCCESS;
}

API CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    stream->device->counters["bytes_to_host"] += size;
    if (size == 0 || is_pinned(u64(to), size))
        return queue_copy(u64(to), from, size, stream), CUDA_SUCCESS;
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    stream->device->counters["pageable_copies"]++;
    enqueue(stream, {[=] { activity = "a copy", memcpy(to, resolve(from, size, -1), size); }});
    return wait(stream);
}

template <class T>
static CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    enqueue(stream, {[=] {
                activity = "a memset",
                std::fill_n((T*)resolve(to, count * sizeof(T), -1), count, value);
            }});
    return CUDA_SUCCESS;
}

API CUresult cuMemsetD8Async(CUdeviceptr to, u8 value, size_t n, CUstream stream) {
    return fill(to, value, n, stream);
}
API CUresult cuMemsetD16Async(CUdeviceptr to, u16 value, size_t n, CUstream stream) {
    return fill(to, value, n, stream);
}
API CUresult cuMemsetD32Async(CUdeviceptr to, u32 value, size_t n, CUstream stream) {
    return fill(to, value, n, stream);
}
API CUresult cuMemsetD8(CUdeviceptr to, u8 value, size_t n) { return fill(to, value, n, nullptr); }
API CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t n) {
    return cuMemcpyDtoDAsync(to, from, n, 0);
}
API CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t n) {
    return cuMemcpyHtoDAsync(to, from, n, 0) ?: cuStreamSynchronize(0);
}
API CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t n) {
    return cuMemcpyDtoHAsync(to, from, n, 0) ?: cuStreamSynchronize(0);
}
