// The state of the emulated machine, shared by the driver and the libraries on top of it.
#pragma once
#include <cuda.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "../ptx/abi.h"

#define API extern "C"
#define LOCK std::lock_guard<std::mutex> lock(emu::mutex)
#define TRY(call) \
    if (CUresult status = (call)) return status

constexpr int MULTIPROCESSORS = 28;

struct Op {
    std::function<void()> run;
    std::function<bool()> ready;  // for work that waits on another thread or process
    CUstream after;               // for work that waits on another stream
    u64 after_count;
};

struct CUgraph_st {
    std::vector<Op> ops;
    std::vector<CUstream> streams;
    bool is_broken;
};

// For each stream, the number of queued ops that precede some point.
using Work = std::map<CUstream, u64>;

struct CUstream_st {
    CUcontext device;
    bool blocking;
    std::deque<Op> queue;
    u64 queued, done;
    Work work;
    u64 awaited;  // a wait counts only if it covers work that no earlier wait covered
    CUgraph capture;
};

// A copy to a card, since whose start no arithmetic has been queued there.
struct Upload {
    CUstream stream, waiter;
    u64 count, bytes;
};

struct CUctx_st {
    int index, capability;
    u64 total, busy;
    u64 plain_bytes, pool_bytes, pool_freeing, pool_reserved, pool_threshold, pool_peak,
        pool_peak_reserved;
    int users;
    std::vector<CUstream> streams;  // the first is the legacy stream
    std::map<std::string, u64> counters;
    std::multiset<u64> freeing_sizes;
    std::set<std::string> loaded_code;
    std::vector<Upload> uploads;

    u64 free_bytes() const { return total - std::min(total, busy + plain_bytes + pool_reserved); }
    u32 max_shared() const {
        if (capability < 80) return (capability < 70 ? 48 : capability < 75 ? 96 : 64) * 1024;
        if (capability == 80 || capability == 87) return 163 * 1024;
        return capability >= 90 && capability < 120 ? MAX_SHARED : 99 * 1024;
    }
    std::string uuid() const {
        return "GPU-e0e0e0e0-0000-0000-0000-00000000000" + std::to_string(index);
    }
};

namespace emu {
extern std::mutex mutex;
extern thread_local CUcontext current;
extern Slot slots[SLOT_COUNT];
// What is running, for the messages of `fault`.
extern std::string& activity;

[[noreturn]] void fault(const char* format, ...) __attribute__((format(printf, 1, 2)));
std::string setting(const char* name, const char* fallback = "");
u64 number_setting(const char* name, u64 fallback = 0);
std::vector<std::string> split(const std::string& list);
bool is_eager();
std::vector<CUctx_st>& cards();
void count_launch(CUstream stream, const char* counter);
// Takes the memory that a library needs at the first use of `name`. False if there is no room.
bool load_code(CUcontext device, const std::string& name);

// The host's view of device memory. `device` -1 accepts any device's.
u8* resolve(u64 address, u64 size, int device);
// Gives `base` a device address.
u64 map_slot(u8* base, u64 size, int device, bool pooled);
void trim_pool(CUcontext device, u64 keep);

CUresult find_stream(CUstream* handle);
void enqueue(CUstream stream, Op op, bool is_work = true);
// Runs the first `count` ops. Returns false if one must wait for another thread or process.
bool advance(CUstream stream, u64 count);
void drain(CUstream stream, u64 count);
CUresult wait(CUstream stream);
CUresult wait_for_device(CUcontext device);
// What a wait for the whole context does to any thread's capture. Returns whether there was one.
bool break_captures(CUcontext device);
}  // namespace emu
