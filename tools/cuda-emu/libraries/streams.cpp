// Streams, events and graphs. Work runs as late as CUDA allows, so a missing wait shows as a wrong
// result.
#include <unistd.h>

#include <chrono>

#include "emu.h"

using namespace emu;
using Clock = std::chrono::steady_clock;

constexpr size_t MAX_QUEUE = 4096;

struct CUevent_st {
    CUcontext device;
    bool is_timed;
    CUstream stream;
    u64 count;
    Work work;
    CUgraph capture;
    bool was_polled;
    std::shared_ptr<Clock::time_point> time;
};

CUresult emu::find_stream(CUstream* handle) {
    static thread_local CUstream per_thread[16];
    if (u64(*handle) > u64(CU_STREAM_PER_THREAD)) return CUDA_SUCCESS;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (*handle != CU_STREAM_PER_THREAD) return *handle = current->streams[0], CUDA_SUCCESS;
    CUstream& own = per_thread[current->index];
    if (!own) current->streams.push_back(own = new CUstream_st{current, true});
    return *handle = own, CUDA_SUCCESS;
}

bool emu::advance(CUstream stream, u64 count) {
    for (; stream->done < count; stream->done++) {
        Op& next = stream->queue.front();
        if ((next.after && !advance(next.after, next.after_count)) || (next.ready && !next.ready()))
            return false;
        if (next.run) next.run();
        stream->queue.pop_front();
    }
    return true;
}

void emu::drain(CUstream stream, u64 count) {
    while (!advance(stream, count)) mutex.unlock(), usleep(200), mutex.lock();
}

static void push(CUstream stream, Op op) {
    stream->queue.push_back(std::move(op)), stream->queued++;
}

static void inherit(CUstream stream, const Work& work) {
    for (auto [other, count] : work) stream->work[other] = std::max(stream->work[other], count);
    erase_if(stream->work, [](auto& entry) { return entry.second <= entry.first->awaited; });
}

void emu::enqueue(CUstream stream, Op op, bool is_work) {
    if (stream->capture) return stream->capture->ops.push_back(std::move(op));
    auto& streams = stream->device->streams;
    // The legacy stream and the blocking ones wait for each other.
    for (CUstream other : streams)
        if (other != stream && other->blocking && stream->blocking &&
            (stream == streams[0] || other == streams[0])) {
            if (other->done < other->queued)
                push(stream, {.after = other, .after_count = other->queued});
            inherit(stream, other->work);
        }
    push(stream, std::move(op));
    if (is_work) stream->work[stream] = stream->queued;
    if (is_eager() || stream->queue.size() > MAX_QUEUE) advance(stream, stream->queued);
}

// Returns whether any of that work had not been waited for already.
static bool cover(CUstream stream, u64 count, Work work) {
    drain(stream, count);
    bool is_new = false;
    for (auto [other, last] : work)
        is_new |= std::exchange(other->awaited, std::max(other->awaited, last)) < last;
    return is_new;
}

static CUresult finish_wait(CUcontext device, bool counts) {
    device->counters["waits"] += counts;
    return trim_pool(device, device->pool_threshold), CUDA_SUCCESS;
}

CUresult emu::wait(CUstream stream) {
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return finish_wait(stream->device, cover(stream, stream->queued, stream->work));
}

CUresult emu::wait_for_device(CUcontext device) {
    if (!device) return CUDA_ERROR_INVALID_CONTEXT;
    bool counts = false;
    for (CUstream stream : std::vector(device->streams))
        counts |= cover(stream, stream->queued, stream->work);
    return finish_wait(device, counts);
}

bool emu::break_captures(CUcontext device) {
    bool is_any = false;
    for (CUstream stream : device->streams)
        if (stream->capture) is_any = stream->capture->is_broken = true;
    return is_any;
}

API CUresult cuCtxSynchronize() {
    LOCK;
    if (current && break_captures(current)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return wait_for_device(current);
}

API CUresult cuStreamCreate(CUstream* out, unsigned flags) {
    LOCK;
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    current->streams.push_back(*out = new CUstream_st{current, !(flags & CU_STREAM_NON_BLOCKING)});
    return CUDA_SUCCESS;
}

API CUresult cuStreamCreateWithPriority(CUstream* out, unsigned flags, int) {
    return cuStreamCreate(out, flags);
}

API CUresult cuStreamDestroy(CUstream stream) {
    LOCK;
    drain(stream, stream->queued);
    return erase(stream->device->streams, stream), CUDA_SUCCESS;
}

API CUresult cuStreamSynchronize(CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    return enqueue(stream, {}, false), wait(stream);
}

API CUresult cuStreamQuery(CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    if (!stream->queue.empty()) return advance(stream, stream->queued), CUDA_ERROR_NOT_READY;
    return cover(stream, stream->queued, stream->work), CUDA_SUCCESS;
}

API CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
    LOCK;
    return find_stream(&stream) ?: (enqueue(stream, {[=] { function(data); }}), CUDA_SUCCESS);
}

API CUresult cuEventCreate(CUevent* out, unsigned flags) {
    return current
               ? (*out = new CUevent_st{current, !(flags & CU_EVENT_DISABLE_TIMING)}, CUDA_SUCCESS)
               : CUDA_ERROR_INVALID_CONTEXT;
}

API CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }

API CUresult cuEventRecord(CUevent event, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    if (event->device != stream->device) return CUDA_ERROR_INVALID_HANDLE;
    auto time = std::make_shared<Clock::time_point>();
    enqueue(stream, {[time] { *time = Clock::now(); }}, false);
    *event = {event->device, event->is_timed, stream, stream->queued,
              stream->work,  stream->capture, false,  time};
    return CUDA_SUCCESS;
}

API CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
    LOCK;
    TRY(find_stream(&stream));
    bool is_captured = event->capture && event->capture == event->stream->capture;
    if (is_captured && !stream->capture)
        (stream->capture = event->capture)->streams.push_back(stream);
    if (is_captured || !event->stream) return CUDA_SUCCESS;
    if (stream->capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    inherit(stream, event->work);
    for (Upload& upload : stream->device->uploads)
        if (upload.stream == event->stream && upload.count <= event->count) upload.waiter = stream;
    return enqueue(stream, {.after = event->stream, .after_count = event->count}, false),
           CUDA_SUCCESS;
}

API CUresult cuEventSynchronize(CUevent event) {
    LOCK;
    return event->stream
               ? finish_wait(event->device, cover(event->stream, event->count, event->work))
               : CUDA_SUCCESS;
}

API CUresult cuEventQuery(CUevent event) {
    LOCK;
    if (!event->stream) return CUDA_SUCCESS;
    bool is_early = event->stream->done < event->count && !std::exchange(event->was_polled, true);
    if (is_early || !advance(event->stream, event->count)) return CUDA_ERROR_NOT_READY;
    return cover(event->stream, event->count, event->work), CUDA_SUCCESS;
}

API CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
    LOCK;
    if (!start->stream || !end->stream || !start->is_timed || !end->is_timed)
        return CUDA_ERROR_INVALID_HANDLE;
    if (start->stream->done < start->count || end->stream->done < end->count)
        return CUDA_ERROR_NOT_READY;
    return *milliseconds =
               std::chrono::duration<float, std::milli>(*end->time - *start->time).count(),
           CUDA_SUCCESS;
}

API CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
    LOCK;
    TRY(find_stream(&stream));
    if (stream->capture || stream == stream->device->streams[0])
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    static u64 captures, broken = number_setting("CUDA_EMU_BREAK_CAPTURES");
    return stream->capture = new CUgraph_st{{}, {stream}, captures++ < broken}, CUDA_SUCCESS;
}

API CUresult cuStreamEndCapture(CUstream stream, CUgraph* out) {
    LOCK;
    TRY(find_stream(&stream));
    if (!(*out = stream->capture)) return CUDA_ERROR_ILLEGAL_STATE;
    for (CUstream member : (*out)->streams) member->capture = nullptr;
    if (!(*out)->is_broken) return CUDA_SUCCESS;
    return delete std::exchange(*out, nullptr), CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

API CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* out) {
    LOCK;
    TRY(find_stream(&stream));
    return *out = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE,
           CUDA_SUCCESS;
}

API CUresult cuGraphInstantiateWithFlags(CUgraphExec* out, CUgraph graph, unsigned long long) {
    return *out = CUgraphExec(new CUgraph_st(*graph)), CUDA_SUCCESS;
}

API CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    LOCK;
    TRY(find_stream(&stream));
    count_launch(stream, "graph_launches");
    for (Op& op : CUgraph(graph)->ops) enqueue(stream, op);
    return CUDA_SUCCESS;
}

API CUresult cuGraphUpload(CUgraphExec, CUstream) { return CUDA_SUCCESS; }
API CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
API CUresult cuGraphExecDestroy(CUgraphExec graph) { return delete CUgraph(graph), CUDA_SUCCESS; }
