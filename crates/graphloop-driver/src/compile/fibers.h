// Imitates a GPU's threads on one thread of the host. Each is a fiber that runs until it must wait,
// and a seed picks the next. So a missing barrier gives a wrong result.
#include <setjmp.h>
#include <stddef.h>
#include <sys/mman.h>
#include <ucontext.h>

#define FIBERS_EXPORT extern "C" __attribute__((visibility("default")))

namespace fibers {
typedef unsigned long long Word;
enum Outcome { ENDED, DEADLOCK, STOPPED, NO_MEMORY };

struct Fiber {
    jmp_buf place;
    Fiber* next;
    bool has_begun;
    // At a warp's meeting: who must come, whose value it wants, its own, and who gave other than 0.
    unsigned mask, from, votes;
    Word offered, received;
};
struct Barrier { Fiber* waiting; int missing, members; };
struct Warp { unsigned alive, waiting; };

struct Machine;
static thread_local Machine* machine;

// Blocks that are resident together.
struct Machine {
    // A GPU's thread has at most 512 KiB. Only the pages that are touched take memory.
    static const size_t STACK_BYTES = 580 << 10;

    const int blocks, threads, total = blocks * threads, warps_each = (threads + 31) / 32;
    Fiber *const all = new Fiber[total], **const ready = new Fiber*[total], *current = nullptr;
    Barrier *const of_blocks = new Barrier[blocks], of_grid;
    Warp* const warps = new Warp[blocks * warps_each];
    char* const stacks = (char*)mmap(0, total * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    Word seed;
    const bool runs_ahead = seed & 1;
    void (*body)();
    int ready_count, ended, stacks_used;
    bool is_stopped;
    jmp_buf scheduler;

    Machine(int blocks, int threads, Word seed) : blocks(blocks), threads(threads), seed(seed) {
        // A huge page would take in several whole stacks.
        machine = this, madvise(stacks, total * STACK_BYTES, MADV_NOHUGEPAGE);
    }
    ~Machine() { delete[] all, delete[] ready, delete[] of_blocks, delete[] warps, munmap(stacks, total * STACK_BYTES); }

    int thread() { return (current - all) % threads; }
    int block() { return (current - all) / threads; }
    Warp& warp() { return warps[block() * warps_each + thread() / 32]; }

    // Runs `kernel` on every thread.
    Outcome run(void (*kernel)()) {
        if (stacks == MAP_FAILED) return NO_MEMORY;
        body = kernel, ready_count = ended = stacks_used = 0, is_stopped = false;
        of_grid = {nullptr, total, total};
        for (int each = 0; each < blocks; each++) of_blocks[each] = {nullptr, threads, threads};
        for (int each = 0; each < blocks * warps_each; each++) {
            int lanes = threads - each % warps_each * 32;
            warps[each] = {lanes < 32 ? (1u << lanes) - 1 : ~0u, 0};
        }
        for (int each = 0; each < total; each++) all[each].has_begun = false, ready[ready_count++] = all + each;
        for (pick(); current && !is_stopped;) resume();
        return is_stopped ? STOPPED : ended == total ? ENDED : DEADLOCK;
    }

    [[noreturn]] void stop() { is_stopped = true, _longjmp(scheduler, 1); }

    void wait(Barrier& barrier) {
        current->next = barrier.waiting, barrier.waiting = current;
        arrive(barrier), pause();
    }

    // Waits for the lanes of `mask`, and gives what lane `from` offered.
    template <class T> T meet(unsigned mask, T value, int from) {
        static_assert(sizeof value <= sizeof(Word), "a warp exchanges at most 8 bytes");
        Fiber& own = *current;
        own.mask = mask, own.from = from, own.offered = 0;
        __builtin_memcpy(&own.offered, &value, sizeof value);
        warp().waiting |= 1u << thread() % 32;
        complete(mask), pause();
        __builtin_memcpy(&value, &own.received, sizeof value);
        return value;
    }

    // As on a GPU, no barrier of its block or warp waits for a thread that has returned.
    void leave() {
        Barrier& barrier = of_blocks[block()];
        barrier.members--, arrive(barrier);
        Warp& own = warp();
        own.alive &= ~(1u << thread() % 32);
        for (int lane = 0; lane < 32 && own.waiting; lane++)
            if (own.waiting >> lane & 1) complete(lanes()[lane].mask);
    }

private:
    Fiber* lanes() { return current - thread() % 32; }

    void arrive(Barrier& barrier) {
        if (--barrier.missing) return;
        for (Fiber* each = barrier.waiting; each; each = each->next) ready[ready_count++] = each;
        barrier = {nullptr, barrier.members, barrier.members};
    }

    void complete(unsigned mask) {
        Warp& own = warp();
        unsigned come = mask & own.alive, votes = 0;
        if (come & ~own.waiting) return;
        Fiber* const first = lanes();
        for (int lane = 0; lane < 32; lane++) {
            if (!(come >> lane & 1)) continue;
            if ((first[lane].mask & own.alive) != come) return;
            votes |= unsigned(first[lane].offered != 0) << lane;
        }
        for (int lane = 0; lane < 32; lane++) {
            if (!(come >> lane & 1)) continue;
            Fiber& each = first[lane];
            each.received = come >> each.from & 1 ? first[each.from].offered : 0;
            each.votes = votes, ready[ready_count++] = &each;
        }
        own.waiting &= ~come;
    }

    // Under an odd seed the latest fibers are favoured, so that one block gets far ahead.
    void pick() {
        if (!ready_count) return void(current = nullptr);
        seed = seed * 6364136223846793005 + 1442695040888963407;
        unsigned choices = runs_ahead && ready_count > 32 && (seed >> 20 & 1023) ? 32 : ready_count;
        Fiber*& chosen = ready[ready_count - 1 - unsigned(seed >> 33) % choices];
        current = chosen, chosen = ready[--ready_count];
    }

    __attribute__((noinline)) void pause() {
        if (!_setjmp(current->place)) pick(), _longjmp(scheduler, 1);
    }

    // Threads that never wait follow each other on one stack.
    static void begin() {
        Machine& own = *machine;
        do own.current->has_begun = true, own.body(), own.ended++, own.pick();
        while (own.current && !own.current->has_begun);
        _longjmp(own.scheduler, 1);
    }

    __attribute__((noinline)) void resume() {
        if (_setjmp(scheduler)) return;
        if (current->has_begun) _longjmp(current->place, 1);
        ucontext_t context;
        getcontext(&context);
        context.uc_stack = {}, context.uc_stack.ss_size = STACK_BYTES;
        context.uc_stack.ss_sp = stacks + stacks_used++ * STACK_BYTES;
        makecontext(&context, begin, 0);
        setcontext(&context);
    }
};
}  // namespace fibers
