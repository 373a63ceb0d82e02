// NCCL's collectives, between threads or processes: each rank writes its data to a file and reads
// the other ranks' files.
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <fstream>
#include <thread>

#include "numbers.h"

using namespace emu;
using Clock = std::chrono::steady_clock;

enum Result { SUCCESS, CUDA_FAILED, INVALID_ARGUMENT = 4 };
enum Reduction { SUM, PRODUCT, MAX, MIN, AVERAGE };
constexpr size_t SIZES[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
static const auto TIMEOUT = std::chrono::seconds(number_setting("CUDA_EMU_NCCL_TIMEOUT", 120));

struct UniqueId {
    char name[128];
};

// Queued work may outlive a communicator, so none is ever freed.
struct Communicator {
    std::string folder;
    int size, rank;
    CUcontext device;
    u64 calls;  // call 0 is the rank's arrival
    Op after_last;
    bool is_aborted;

    std::string file(u64 call, int of) const {
        return folder + "/" + std::to_string(call) + "-" + std::to_string(of);
    }

    bool all_came(u64 call, const std::string& name, Clock::time_point since) const {
        for (int other = 0; other < size; other++)
            if (access(file(call, other).c_str(), F_OK)) {
                if (Clock::now() > since + TIMEOUT)
                    activity = name, fault("rank %d never came: a GPU would hang here", other);
                return false;
            }
        return true;
    }
};

using Parts = std::vector<std::string>;
static thread_local int group_depth;
static thread_local std::multimap<u64, std::function<void()>> grouped;

template <class T, class Wide = T>
static void fold(Parts& parts, int reduction) {
    for (size_t i = 0; i < parts[0].size() / sizeof(T); i++) {
        Wide total = ((T*)parts[0].data())[i];
        for (size_t rank = 1; rank < parts.size(); rank++) {
            Wide x = ((T*)parts[rank].data())[i];
            total = reduction == PRODUCT ? total * x
                    : reduction == MAX   ? std::max(total, x)
                    : reduction == MIN   ? std::min(total, x)
                                         : total + x;
        }
        ((T*)parts[0].data())[i] = reduction == AVERAGE ? total / Wide(parts.size()) : total;
    }
}

static std::string reduce(Parts& parts, int type, int reduction) {
    constexpr void (*FOLDS[])(Parts&, int) = {
        fold<s8>,  fold<u8>,         fold<s32>,   fold<u32>,    fold<s64>,
        fold<u64>, fold<f16, float>, fold<float>, fold<double>, fold<bf16, float>};
    return FOLDS[type](parts, reduction), parts[0];
}

// Other ranks need this rank's data even while its host thread is busy.
static void send_soon(CUstream stream) {
    static auto& owed = *new std::map<CUstream, u64>;
    if (advance(stream, stream->queued) || std::exchange(owed[stream], stream->queued)) return;
    std::thread([=] {
        LOCK;
        while (stream->done < owed[stream]) drain(stream, owed[stream]);
        owed.erase(stream);
    }).detach();
}

static void start(Communicator* comm, u64 call, std::string name, u64 from, u64 size, u64 to,
                  CUstream stream, std::function<std::string(Parts&)> combine) {
    auto send = [=, own = comm->file(call, comm->rank)] {
        if (comm->is_aborted) return;
        activity = name;
        (std::ofstream(own + "~") << name << '\n')
            .write((char*)resolve(from, size, comm->device->index), size);
        std::filesystem::rename(own + "~", own);
    };
    auto ready = [=, since = Clock::time_point()]() mutable {
        if (since == Clock::time_point()) since = Clock::now();
        return comm->is_aborted || comm->all_came(call, name, since);
    };
    auto finish = [=] {
        if (comm->is_aborted) return;
        activity = name;
        Parts parts;
        for (int rank = 0; rank < comm->size; rank++) {
            std::ifstream file(comm->file(call, rank));
            std::string theirs;
            if (getline(file, theirs), theirs != name)
                fault("rank %d called %s", rank, theirs.c_str());
            std::string& part = parts.emplace_back(
                std::filesystem::file_size(comm->file(call, rank)) - name.size() - 1, 0);
            file.read(part.data(), part.size());
        }
        std::string result = combine(parts);
        memcpy(resolve(to, result.size(), comm->device->index), result.data(), result.size());
        unlink(comm->file(call - 1, comm->rank).c_str());
    };
    // A communicator's calls run in order, whichever streams they are on.
    enqueue(stream, comm->after_last, false);
    enqueue(stream, {send}), send_soon(stream);
    enqueue(stream, {finish, ready});
    comm->after_last = {.after = stream, .after_count = stream->queued};
}

static int now_or_at_group_end(u64 order, std::function<void()> call) {
    return group_depth ? void(grouped.emplace(order, call)) : call(), SUCCESS;
}

template <class F>
static int collective(Communicator* comm, std::string kind, u64 from, size_t count, int type,
                      u64 to, CUstream stream, F combine, bool sends = true) {
    if (size_t(type) >= std::size(SIZES)) return INVALID_ARGUMENT;
    LOCK;
    CUcontext caller = std::exchange(current, comm->device);
    bool is_foreign = find_stream(&stream) || stream->device != comm->device;
    current = caller;
    if (is_foreign) return CUDA_FAILED;
    if (stream->capture) activity = kind, fault("not emulated inside a capture");
    // NCCL connects each algorithm at its first use, and has another for a large all-reduce.
    std::string algorithm = kind.substr(0, kind.find(' '));
    if (algorithm == "ncclAllReduce" && count >= 1 << 20) algorithm += " in a ring";
    if (!load_code(comm->device, algorithm)) return CUDA_FAILED;
    std::string name =
        kind + " of " + std::to_string(count) + " values of type " + std::to_string(type);
    u64 call = ++comm->calls;
    return now_or_at_group_end(call, [=] {
        start(comm, call, name, from, sends * count * SIZES[type], to, stream, combine);
    });
}

static std::string with(const char* what, int value) {
    return " with " + std::string(what) + " " + std::to_string(value);
}

API int ncclAllReduce(u64 from, u64 to, size_t count, int type, int op, Communicator* comm,
                      CUstream stream) {
    return collective(comm, "ncclAllReduce" + with("operation", op), from, count, type, to, stream,
                      [=](Parts& parts) { return reduce(parts, type, op); });
}

API int ncclReduce(u64 from, u64 to, size_t count, int type, int op, int root, Communicator* comm,
                   CUstream stream) {
    auto combine = [=, rank = comm->rank](Parts& parts) {
        return rank == root ? reduce(parts, type, op) : "";
    };
    return collective(comm, "ncclReduce" + with("operation", op) + with("root", root), from, count,
                      type, to, stream, combine);
}

API int ncclReduceScatter(u64 from, u64 to, size_t count, int type, int op, Communicator* comm,
                          CUstream stream) {
    auto combine = [=, rank = comm->rank](Parts& parts) {
        return reduce(parts, type, op).substr(rank * count * SIZES[type], count * SIZES[type]);
    };
    return collective(comm, "ncclReduceScatter" + with("operation", op), from, count * comm->size,
                      type, to, stream, combine);
}

API int ncclAllGather(u64 from, u64 to, size_t count, int type, Communicator* comm,
                      CUstream stream) {
    return collective(comm, "ncclAllGather", from, count, type, to, stream, [](Parts& parts) {
        std::string all;
        for (auto& part : parts) all += part;
        return all;
    });
}

API int ncclBroadcast(u64 from, u64 to, size_t count, int type, int root, Communicator* comm,
                      CUstream stream) {
    auto combine = [=](Parts& parts) { return parts.at(root); };
    return collective(comm, "ncclBroadcast" + with("root", root), from, count, type, to, stream,
                      combine, comm->rank == root);
}

API int ncclGroupStart() { return group_depth++, SUCCESS; }

API int ncclGroupEnd() {
    LOCK;
    if (--group_depth == 0)
        for (auto& [order, call] : std::exchange(grouped, {})) call();
    return SUCCESS;
}

API int ncclGetUniqueId(UniqueId* out) {
    *out = {};
    return snprintf(out->name, sizeof out->name, "%d-%lld", getpid(),
                    s64(Clock::now().time_since_epoch().count())),
           SUCCESS;
}

API int ncclCommInitRank(Communicator** out, int size, UniqueId id, int rank) {
    if (!current) return CUDA_FAILED;
    if (rank < 0 || rank >= size) return INVALID_ARGUMENT;
    auto* comm = *out =
        new Communicator{setting("CUDA_EMU_HOME") + "/nccl/" + id.name, size, rank, current};
    std::error_code exists_already;
    std::filesystem::create_directories(comm->folder, exists_already);
    std::ofstream arrival(comm->file(0, rank));
    LOCK;
    return now_or_at_group_end(0, [=] {
        for (auto since = Clock::now(); !comm->all_came(0, "ncclCommInitRank", since);)
            mutex.unlock(), usleep(200), mutex.lock();
    });
}

API int ncclCommInitAll(Communicator** out, int size, const int* ordinals) {
    UniqueId id;
    ncclGetUniqueId(&id);
    CUcontext caller = current;
    int result = ncclGroupStart();
    for (int rank = 0; rank < size && !result; rank++) {
        if (ordinals && std::count(ordinals, ordinals + size, ordinals[rank]) > 1)
            result = INVALID_ARGUMENT;
        else
            result = cuDevicePrimaryCtxRetain(&current, ordinals ? ordinals[rank] : rank)
                         ? CUDA_FAILED
                         : ncclCommInitRank(out + rank, size, id, rank);
    }
    if (result) grouped.clear();
    return current = caller, ncclGroupEnd(), result;
}

API int ncclCommAbort(Communicator* comm) {
    LOCK;
    return comm->is_aborted = true, SUCCESS;
}

API int ncclCommFinalize(Communicator*) { return SUCCESS; }
API int ncclCommDestroy(Communicator*) { return SUCCESS; }
API int ncclCommCount(Communicator* comm, int* out) { return *out = comm->size, SUCCESS; }
API int ncclCommUserRank(Communicator* comm, int* out) { return *out = comm->rank, SUCCESS; }
API int ncclCommGetAsyncError(Communicator*, int* out) { return *out = SUCCESS, SUCCESS; }
API int ncclGetVersion(int* out) { return *out = 22800, SUCCESS; }
API const char* ncclGetLastError(Communicator*) { return ""; }
API const char* ncclGetErrorString(int result) { return result ? "NCCL error" : "no error"; }
