// The instructions that only Hopper has: bulk copies, their barriers, and warpgroup matrix products.
#pragma once
#include "common/vendor.cuh"

constexpr u32 GROUP_THREADS = 128;

DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// Two warpgroups take turns. Each wait for a group's turn ends when the other has given it one.
DEVICE void wait_for_turn(u32 group) { asm volatile("bar.sync %0, 256;" ::"r"(group + 1) : "memory"); }
DEVICE void give_turn(u32 group) { asm volatile("bar.arrive %0, 256;" ::"r"(group + 1) : "memory"); }

// An approximate reciprocal, within two roundings. It is volatile so that the compiler does not compute it again inside
// a loop.
DEVICE float inverse_of(float value) {
  asm volatile("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

// Stores three words, `STRIDE` bytes apart, unless the first is zero. It needs no branch for that.
template <u32 STRIDE> DEVICE void store_unless_zero(const u32* to, u32 first, u32 second, u32 third) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0;\n"
      "@p st.shared.u32 [%0], %1; @p st.shared.u32 [%0 + %4], %2; @p st.shared.u32 [%0 + 2 * %4], %3; }" ::"r"(shared_address(to)),
      "r"(first), "r"(second), "r"(third), "n"(STRIDE)
      : "memory");
}

// All warpgroups start with an equal share of the registers. These let one give some up and another take them.
template <int COUNT> DEVICE void shrink_registers() { asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT)); }
template <int COUNT> DEVICE void grow_registers() { asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT)); }

// Each phase ends when enough threads have arrived, and so have the bytes that they announced.
struct Barrier {
  u32 address;

  DEVICE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  DEVICE void arrive() const { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory"); }

  DEVICE void arrive_if(bool yes) const {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(address), "r"(u32(yes))
                 : "memory");
  }

  DEVICE void expect(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }

  DEVICE void copy(u32 to, const void* from, u32 bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
                 "l"(from), "r"(bytes), "r"(address)
                 : "memory");
  }

  DEVICE void wait(u32 parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// Lets the copy engine see barriers that were just initialised.
DEVICE void publish_barriers() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Describes a matrix in shared memory whose 16-byte chunks of eight rows are contiguous, with no swizzle.
// Adding n moves it on by 16n bytes. start_product supplies the upper half: 128 bytes between groups of rows.
DEVICE u32 describe_matrix(u32 address, u32 chunk_stride_bytes) { return chunk_stride_bytes / 16 << 16 | (address & 0x3ffff) / 16; }

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void close_product_group() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int GROUPS_LEFT> DEVICE void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(GROUPS_LEFT) : "memory");
}

#define FOUR(n) "+r"(sums[n][0]), "+r"(sums[n][1]), "+r"(sums[n][2]), "+r"(sums[n][3])
#define ALL_SUMS                                                                                       \
  FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7), FOUR(8), FOUR(9), FOUR(10), \
      FOUR(11), FOUR(12), FOUR(13), FOUR(14), FOUR(15)

// Starts sums[64 x 128] = a[64 x 32] * b[32 x 128] in int8, plus the old sums if `adds`.
DEVICE void start_product(int (&sums)[16][4], u32 a, u32 b, bool adds) {
  asm volatile(
      "{ .reg .pred adds; setp.ne.u32 adds, %66, 0;\n"
      ".reg .b64 a, b; mov.b64 a, {%64, 8}; mov.b64 b, {%65, 8};\n"
      "wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, "
      "%22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, "
      "%42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, "
      "%62, %63}, "
      "a, b, adds; }"
      : ALL_SUMS
      : "r"(a), "r"(b), "r"(u32(adds)));
}

// Keeps the compiler from reading sums before the wait that precedes this.
DEVICE void take_products(int (&sums)[16][4]) { asm volatile("" : ALL_SUMS::"memory"); }

#undef ALL_SUMS
#undef FOUR
