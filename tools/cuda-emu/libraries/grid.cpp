// Runs a grid, one block after another. Threads that meet at barriers or shuffles are fibers
// (x86-64).
#include "grid.h"

#include <xmmintrin.h>

#include "tensor_cores.h"

using namespace emu;

namespace {
constexpr size_t STACK = 64 * 1024 + 64;  // the odd size spreads the stacks over the cache
enum State { RUNNABLE, AT_BARRIER, AT_EXCHANGE, AT_WARP_INSTRUCTION, DONE };

struct Fiber {
    Thread thread;
    void* stack;
    State state;
    u32 mask, value;
    const Lanes* lanes;
    const WarpInstruction* instruction;
    u32* registers;
};

// A thread's copies that have not landed, each with the number of its group.
struct PendingCopies {
    std::vector<std::pair<u32, AsyncCopy>> copies;
    u32 committed_groups;
};

Block block;
const Kernel* kernel;
Fiber fibers[1024], *running, *last_in_turn;
int direction;
Lanes exchanged[1024];
PendingCopies pending[1024];
Votes votes;
void* scheduler;
alignas(64) u8 stacks[1024][STACK], shared[MAX_SHARED];
}  // namespace

extern "C" void emu_switch(void** save, void* load);
asm(R"(.text
.hidden emu_switch
emu_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi); mov %rsi, %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    ret)");

// Going straight to the next lane, which paused at the same place, keeps the processor's return
// predictions right.
static void pause_as(State state) {
    Fiber* self = running;
    self->state = state;
    while (running != last_in_turn && running->state != RUNNABLE) running += direction;
    emu_switch(&self->stack, running->state == RUNNABLE ? running->stack : scheduler);
}

static void fiber_main() { kernel->run(running->thread), pause_as(DONE); }

static void locate() {
    auto [x, y, z] = running->thread.tid;
    char place[96];
    snprintf(place, sizeof place, ", block (%u,%u,%u), thread (%u,%u,%u)", block.ctaid.x,
             block.ctaid.y, block.ctaid.z, x, y, z);
    activity = activity.substr(0, activity.find(',')) + place;
}

static void kernel_fault(const char* what) { locate(), fault("%s", what); }
static u8* kernel_resolve(u64 address, u64 size) {
    return locate(), resolve(address, size, block.device);
}
static Votes barrier(bool vote) { return running->value = vote, pause_as(AT_BARRIER), votes; }

static const Lanes* exchange(u32 mask, u32 value) {
    if (!(mask >> running->thread.index % 32 & 1))
        kernel_fault("a lane is missing from its own mask");
    running->mask = mask, running->value = value;
    return pause_as(AT_EXCHANGE), running->lanes;
}

// Releases each group of lanes whose unfinished members have all arrived.
static bool release_exchanges(Fiber* warp, u32 size) {
    u32 unfinished = 0;
    for (u32 i = 0; i < size; i++) unfinished |= u32(warp[i].state != DONE) << i;
    bool released = false;
    for (u32 first = 0; first < size; first++) {
        if (warp[first].state != AT_EXCHANGE) continue;
        u32 mask = warp[first].mask, arrived = 0;
        for (u32 i = 0; i < size; i++)
            arrived |= u32(warp[i].state == AT_EXCHANGE && warp[i].mask == mask) << i;
        if (arrived != (mask & unfinished)) continue;
        Lanes& lanes = exchanged[warp + first - fibers];
        lanes.present = arrived;
        for (u32 i = 0; i < size; i++)
            if (arrived >> i & 1)
                lanes.value[i] = warp[i].value, warp[i].lanes = &lanes, warp[i].state = RUNNABLE;
        released = true;
    }
    return released;
}

static void as_warp(const WarpInstruction* instruction, u32* registers) {
    running->instruction = instruction, running->registers = registers;
    pause_as(AT_WARP_INSTRUCTION);
}

// Runs the instruction for the whole warp, if all its lanes have arrived.
static bool release_warp_instruction(Fiber* warp, u32 size) {
    if (size < 32) return false;
    const WarpInstruction* instruction = warp->instruction;
    u32* registers[32];
    for (u32 i = 0; i < 32; i++) {
        if (warp[i].state != AT_WARP_INSTRUCTION || warp[i].instruction != instruction)
            return false;
        registers[i] = warp[i].registers;
    }
    auto row_of = [&](u32 lane) {
        u32 address = registers[lane][0];
        running = warp + lane;
        if (address % 16) kernel_fault("misaligned shared address in ldmatrix");
        if (address + 16ull > block.shared_size) kernel_fault("shared memory out of bounds");
        return shared + address;
    };
    // This reads A's four matrices across and then down, for tests of what notices a wrong result.
    static const bool is_mma_wrong = number_setting("CUDA_EMU_WRONG_MMA");
    if (is_mma_wrong && instruction->name <= WarpInstruction::MMA_BF16)
        for (u32* own : registers) std::swap(own[1], own[2]);
    run_warp_instruction(*instruction, registers, row_of);
    for (u32 i = 0; i < 32; i++) warp[i].state = RUNNABLE;
    return true;
}

static void land(const AsyncCopy& copy) {
    memset(copy.to, 0, copy.size);
    if (copy.read) memcpy(copy.to, copy.from, copy.read);
}

// Landing late shows a missing wait, and landing at once shows a buffer that is reused too soon.
static void copy_async(const AsyncCopy& copy) {
    PendingCopies& own = pending[running - fibers];
    if (direction < 0)
        land(copy);
    else
        own.copies.emplace_back(own.committed_groups, copy);
}

static void commit_copies() { pending[running - fibers].committed_groups++; }

static void wait_for_copies(u32 groups_left) {
    auto& [copies, committed_groups] = pending[running - fibers];
    auto next = copies.begin();
    for (; next != copies.end() && next->first + groups_left < committed_groups; next++)
        land(next->second);
    copies.erase(copies.begin(), next);
}

static u64 nth(u64 i, u64 count) { return is_eager() ? count - 1 - i : i; }

static void run_fibers(u32 count) {
    for (u32 i = 0; i < count; i++) {
        auto top = (void**)(stacks[i] + STACK);
        top[-2] = (void*)fiber_main;
        fibers[i].stack = top - 8, fibers[i].state = RUNNABLE;
        pending[i].copies.clear(), pending[i].committed_groups = 0;
    }
    do {
        for (u32 warps = (count + 31) / 32, w = 0; w < warps; w++) {
            Fiber* warp = fibers + 32 * nth(w, warps);
            u32 size = std::min<u32>(32, fibers + count - warp);
            do {
                running = warp + nth(0, size), last_in_turn = warp + nth(size - 1, size);
                while (running != last_in_turn && running->state != RUNNABLE) running += direction;
                if (running->state == RUNNABLE) emu_switch(&scheduler, running->stack);
            } while (release_warp_instruction(warp, size) || release_exchanges(warp, size));
        }
        votes = {};
        for (u32 i = 0; i < count; i++) {
            running = fibers + i;
            if (running->state == AT_EXCHANGE)
                kernel_fault("deadlock: the lanes in this mask never arrive");
            if (running->state == AT_WARP_INSTRUCTION)
                kernel_fault("only a part of the warp runs this mma or ldmatrix");
            if (running->state == AT_BARRIER)
                running->state = RUNNABLE, votes.all++, votes.yes += running->value;
        }
    } while (votes.all);
}

void run_grid(const Launch& launch) {
    // The caller's flush-to-zero setting must not reach the device.
    u32 caller_modes = _mm_getcsr();
    _mm_setcsr(0x1f80);
    activity = launch.name, kernel = launch.kernel;
    block = {{},
             launch.block,
             launch.grid,
             launch.device,
             slots,
             launch.variables.data(),
             (u8*)launch.params.data(),
             shared,
             kernel->static_shared + launch.dynamic_shared,
             kernel_resolve,
             kernel_fault,
             barrier,
             exchange,
             as_warp,
             copy_async,
             commit_copies,
             wait_for_copies};
    auto coordinates = [](u64 i, Dim size) {
        return Dim{u32(i % size.x), u32(i / size.x % size.y), u32(i / size.x / size.y)};
    };
    u32 threads = launch.block.x * launch.block.y * launch.block.z;
    for (u32 i = 0; i < threads; i++) fibers[i].thread = {&block, coordinates(i, launch.block), i};
    direction = is_eager() ? -1 : 1;
    for (u64 blocks = u64(launch.grid.x) * launch.grid.y * launch.grid.z, b = 0; b < blocks; b++) {
        block.ctaid = coordinates(nth(b, blocks), launch.grid);
        memset(shared, 0xff, block.shared_size);
        if (kernel->cooperates)
            run_fibers(threads);
        else
            for (u32 i = 0; i < threads; i++)
                running = fibers + (direction < 0 ? threads - 1 - i : i),
                kernel->run(running->thread);
    }
    _mm_setcsr(caller_modes);
}
