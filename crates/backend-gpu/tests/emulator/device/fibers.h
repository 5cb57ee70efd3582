// Runs a grid one block at a time, with a fiber for each thread.
//
// A lane runs until it needs its warp or its block, and then hands over to the next lane. A warp runs until all its
// lanes reach a barrier or leave. Blocks, warps and lanes go forwards or backwards by a fixed pseudo-random
// sequence, so that code which counts on one order fails.
#pragma once
#include <string.h>
#include <sys/mman.h>

#include "../module.h"

// The module's zeroed statics are exactly the kernels' fixed shared memory.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {

constexpr unsigned WARP_LANES = 32, COPIES_MAX = 128;
constexpr size_t STACK_BYTES = 64 << 10, DYNAMIC_SHARED_BYTES_MAX = 256 << 10;

// What a lane waits for. Those after BARRIER need the whole warp.
enum Wait : unsigned { LEFT = 1, BARRIER = 2, SHUFFLE = 4, VOTE = 8, WARP_BARRIER = 16, FRAGMENTS = 32, PRODUCT = 64 };

struct Copy {
  void* to;
  const void* from;
  unsigned group;
};

struct alignas(64) Fiber {
  void *stack, *frame, *resume_at;
  Fiber* next;
  Dim3 index;
  unsigned lane;
  bool has_left;
  // Asynchronous copies, which lie in a ring.
  unsigned copies_started, copies_done, copy_group;
};

// What lanes show each other. There are two, since a lane fills the next before the others have read the last.
union alignas(64) Board {
  unsigned long long wide[WARP_LANES];
  unsigned words[6][WARP_LANES];
  unsigned rows[WARP_LANES][4];
};

struct Barrier {
  const char* file;
  unsigned line, ayes;
};

struct State {
  Fiber* running;
  unsigned waits, round, votes[2];
  Board boards[2];
  Grid grid;
  Dim3 block;
  Barrier barrier;
  unsigned last_ayes, seed;
  char *stacks, *shared_end, *dynamic_shared;
  Copy (*copies)[COPIES_MAX];
  Fiber scheduler, fibers[BLOCK_THREADS_MAX];
};

__attribute__((section(".data"))) static State state;

static void print_position() {
  const Dim3 block = state.block, thread = state.running->index;
  fprintf(stderr, "emulator: in %s, block (%u, %u), thread %u: ", state.grid.kernel->name, block.x, block.y, thread.x);
}

template <class... Values> [[noreturn, gnu::cold, gnu::noinline]] void fail(const char* format, Values... values) {
  print_position();
  fprintf(stderr, format, values...);
  fputc('\n', stderr);
  abort();
}

// Every register is declared lost, so the compiler saves only those in use.
[[gnu::always_inline]] inline void switch_to(Fiber* to) {
  Fiber* from = state.running;
  state.running = to;
  asm volatile(
      "lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0)\n"
      "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1)\n"
      "1:"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3",
        "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory", "cc");
}

[[gnu::always_inline]] inline void wait_for(Wait what) {
  state.waits |= what;
  switch_to(state.running->next);
}

inline unsigned own_lane() { return state.running->lane; }

// Lets `post` write this lane's part of a board, and returns the board once every lane has.
template <class Post> [[gnu::always_inline]] inline const Board& meet(Wait what, Post post) {
  post(state.boards[state.round], own_lane());
  wait_for(what);
  return state.boards[state.round ^ 1];
}

template <class T> [[gnu::always_inline]] inline T shuffle(T value, unsigned source) {
  static_assert(sizeof value <= sizeof *Board::wide);
  const Board& board = meet(SHUFFLE, [&](Board& board, unsigned lane) { memcpy(&board.wide[lane], &value, sizeof value); });
  memcpy(&value, &board.wide[source], sizeof value);
  return value;
}

[[gnu::always_inline]] inline unsigned ballot(bool yes) {
  state.votes[state.round] |= unsigned(yes) << own_lane();
  wait_for(VOTE);
  return state.votes[state.round ^ 1];
}

// Returns how many threads said yes.
inline unsigned barrier(bool yes, const char* file, unsigned line) {
  Barrier& met = state.barrier;
  if (met.file && (met.line != line || (met.file != file && strcmp(met.file, file) != 0)))
    fail("deadlock: it waits at the barrier at %s:%u, and others at %s:%u", file, line, met.file, met.line);
  met = {file, line, met.ayes + yes};
  wait_for(BARRIER);
  return state.last_ayes;
}

static void run_fiber() {
  state.grid.kernel->run_thread(state.grid.arguments);
  state.running->has_left = true;
  wait_for(LEFT);
}

static bool toss() { return (state.seed = state.seed * 1664525 + 1013904223) >> 31; }

static void run_warp(Fiber* lanes, unsigned count, bool is_backwards) {
  Fiber* first = &state.scheduler;
  unsigned live = 0;
  for (unsigned i = 0; i < count; i++)
    if (Fiber* lane = &lanes[is_backwards ? i : count - 1 - i]; !lane->has_left) lane->next = first, first = lane, live++;
  while (live > 0) {
    state.round ^= 1, state.waits = state.votes[state.round] = 0;
    switch_to(first);
    if (state.waits <= (LEFT | BARRIER)) return;
    if (live == WARP_LANES && __builtin_popcount(state.waits) == 1) continue;
    state.running = lanes;
    fail("deadlock: some lanes of its warp wait at a shuffle, vote or matrix instruction, and others %s",
         state.waits & BARRIER ? "at a barrier" : state.waits & LEFT || live < WARP_LANES ? "have left" : "at another kind");
  }
}

static void run_block(unsigned threads) {
  memset(__bss_start, POISON, _end - __bss_start);
  memset(state.dynamic_shared, POISON, state.grid.shared_bytes);
  for (unsigned i = 0; i < threads; i++) {
    Fiber& fiber = state.fibers[i];
    // Staggered, so that the stacks' tops do not share a cache set. A function starts 8 bytes off alignment.
    fiber.stack = state.stacks + (i + 1) * (STACK_BYTES + PAGE_BYTES) - i * 320 % PAGE_BYTES - 8;
    fiber.resume_at = reinterpret_cast<void*>(run_fiber);
    fiber.has_left = fiber.copies_started = fiber.copies_done = fiber.copy_group = 0;
  }
  const unsigned warps = (threads + WARP_LANES - 1) / WARP_LANES;
  do {
    state.last_ayes = state.barrier.ayes, state.barrier = {};
    const bool warps_backwards = toss(), lanes_backwards = toss();
    for (unsigned i = 0; i < warps; i++) {
      const unsigned first = (warps_backwards ? warps - 1 - i : i) * WARP_LANES;
      run_warp(state.fibers + first, threads - first < WARP_LANES ? threads - first : WARP_LANES, lanes_backwards);
    }
  } while (state.barrier.file);
}

// `count` pieces of memory, with a forbidden page before and after each. Returns the first of those pages.
static char* map_guarded(size_t count, size_t bytes) {
  const size_t stride = bytes + PAGE_BYTES;
  auto* base = static_cast<char*>(mmap(nullptr, count * stride + PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  for (size_t i = 0; i < count; i++)
    if (mprotect(base + i * stride + PAGE_BYTES, bytes, PROT_READ | PROT_WRITE) != 0) perror("emulator"), abort();
  return base;
}

static void run_grid(const Grid& grid) {
  if (!state.stacks) {
    state.stacks = map_guarded(BLOCK_THREADS_MAX, STACK_BYTES);
    state.shared_end = map_guarded(1, DYNAMIC_SHARED_BYTES_MAX) + PAGE_BYTES + DYNAMIC_SHARED_BYTES_MAX;
    state.copies = static_cast<Copy(*)[COPIES_MAX]>(calloc(BLOCK_THREADS_MAX, sizeof *state.copies));
  }
  state.grid = grid, state.running = &state.scheduler;
  state.dynamic_shared = state.shared_end - (grid.shared_bytes + 15) / 16 * 16;
  const size_t threads = grid.threads.count(), blocks = grid.blocks.count();
  for (unsigned i = 0; i < threads; i++) state.fibers[i].index = grid.threads.at(i), state.fibers[i].lane = i % WARP_LANES;
  const bool is_backwards = toss();
  for (size_t i = 0; i < blocks; i++) state.block = grid.blocks.at(is_backwards ? blocks - 1 - i : i), run_block(threads);
}

template <auto function> struct Entry;

template <class... Arguments, void (*function)(Arguments...)> struct Entry<function> {
  static constexpr size_t BYTES[] = {sizeof(Arguments)..., 0};

  static void run_thread(void* const* arguments) {
    // Braces fix the order in which the arguments are taken.
    struct Call {
      Call(const Arguments&... values) { function(values...); }
    };
    Call{*static_cast<const Arguments*>(*arguments++)...};
  }

  static constexpr Kernel describe(const char* name, unsigned threads_max = BLOCK_THREADS_MAX, unsigned = 0) {
    return {name, threads_max, BYTES, run_thread, run_grid, print_position};
  }
};

}  // namespace emulator
