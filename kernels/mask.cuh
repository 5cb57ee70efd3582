// Before a search: turns each query's view, filter and exclusions into one bit for each row.
#pragma once
#include "types.cuh"

constexpr u32 SHEET_ROWS = 32 * LANES;

// A filter is a program for a stack of bits. crates/device/src/gpu/program.rs writes them.
enum Op : u32 { CONSTANT, BIT, RANGE, WIDE_RANGE, ONE_OF, LABELS, NOT, AND, OR, START_COUNT, COUNT, REACH };

struct Step {
  u32 op;
  u32 length;  // Words in the column, past which it reads as zero; or the bits of a counter.
  const u32* column;
  u64 low;   // Or the address of an ascending list.
  u64 high;  // Or its length.
};

struct Mask {
  const u32* live;
  const Step* steps;
  const u32* excluded;
  u32* open;  // Whole sheets.
  u32* open_count;
  u32 live_words;
  u32 step_count;
  u32 excluded_count;
  u32 unused;
};

struct Masks {
  Table table;
  const Mask* masks;
  u32 count;
  u32 has_filters;
};
static_assert(sizeof(Step) == 32 && sizeof(Mask) == 56 && sizeof(Masks) == 48, "");

DEVICE bool is_listed(const Step& step, u32 value) {
  const u32* list = reinterpret_cast<const u32*>(step.low);
  u32 at = 0;
  for (u32 left = u32(step.high); left > 1; left -= left / 2)
    if (__ldg(list + at + left / 2) <= value) at += left / 2;
  return step.high > 0 && __ldg(list + at) == value;
}

// Bit i of the result is the test on row 32i + lane of the sheet, so that a warp's loads are adjacent.
template <u32 UNROLL, class Test> DEVICE u32 test_rows(const u32* labels, Test test) {
  u32 bits = 0;
#pragma unroll UNROLL
  for (u32 i = 0; i < 32; i++) bits |= u32(test(labels[i * LANES + lane()])) << i;
  return bits;
}

DEVICE u32 test_leaf(const Step& step, const u32* labels) {
  auto word = [&](u32 at) { return at < step.length ? __ldg(step.column + at) : 0; };
  switch (step.op) {
    case BIT:
      return test_rows<16>(labels, [&](u32 label) { return word(label / 32) >> label % 32 & 1; });
    case RANGE:
      return test_rows<32>(labels, [&](u32 label) { return word(label) - u32(step.low) <= u32(step.high - step.low); });
    case WIDE_RANGE:
      return test_rows<16>(labels, [&](u32 label) {
        const u64 value = label < step.length / 2 ? __ldg(reinterpret_cast<const u64*>(step.column) + label) : 0;
        return value - step.low <= step.high - step.low;
      });
    case ONE_OF:
      return test_rows<2>(labels, [&](u32 label) { return is_listed(step, word(label)); });
    case LABELS:
      return test_rows<2>(labels, [&](u32 label) { return is_listed(step, label); });
    default:
      return step.low ? ~0u : 0;
  }
}

// Runs a program on 32 rows at once. A counter is `length` stack entries, lowest bit first.
DEVICE u32 run_program(const Mask& mask, const u32* labels) {
  extern __shared__ u32 stacks[];
  auto slot = [&](u32 depth) -> u32& { return stacks[depth * blockDim.x + threadIdx.x]; };
  u32 depth = 0;
  for (u32 at = 0; at < mask.step_count; at++) {
    const Step step = mask.steps[at];
    if (step.op < NOT) {
      slot(depth++) = test_leaf(step, labels);
    } else if (step.op == NOT) {
      slot(depth - 1) = ~slot(depth - 1);
    } else if (step.op == AND || step.op == OR) {
      const u32 last = slot(--depth);
      slot(depth - 1) = step.op == AND ? slot(depth - 1) & last : slot(depth - 1) | last;
    } else if (step.op == START_COUNT) {
      for (u32 bit = 1; bit < step.length; bit++) slot(depth++) = 0;
    } else if (step.op == COUNT) {
      u32 carry = slot(--depth);
      for (u32 bit = depth - step.length; bit < depth; bit++) {
        const u32 before = slot(bit);
        slot(bit) = before ^ carry, carry &= before;
      }
    } else {
      depth -= step.length;
      u32 reaches = ~0u;
      for (u32 bit = 0; bit < step.length; bit++)
        reaches = step.low >> bit & 1 ? reaches & slot(depth + bit) : reaches | slot(depth + bit);
      slot(depth++) = reaches;
    }
  }
  return slot(0);
}

// Grid: [sheets][teams of masks]. A block's warps take different masks over one sheet of rows, and so find its
// columns in L1. Dynamic shared memory holds the deepest stack for each thread.
KERNEL void __launch_bounds__(256, 4) open_rows(Masks job) {
  __shared__ u32 labels[SHEET_ROWS];
  const Table& table = job.table;
#pragma unroll 8
  for (u32 i = threadIdx.x; i < SHEET_ROWS; i += blockDim.x) {
    const u32 row = blockIdx.x * SHEET_ROWS + i;
    const bool exists = job.has_filters && row / TILE_ROWS < table.tiles && table.place(row) < table.segment(row).rows;
    labels[i] = exists ? table.label(row) : 0;
  }
  __syncthreads();
  const u32 word = blockIdx.x * LANES + lane();
  for (u32 index = blockIdx.y * warps() + warp(); index < job.count; index += gridDim.y * warps()) {
    const Mask mask = job.masks[index];
    u32 open = word < mask.live_words ? mask.live[word] : 0;
    if (mask.step_count > 0 && vote(open != 0)) {
      const u32 passing = run_program(mask, labels);
#pragma unroll
      for (u32 i = 0; i < 32; i++) {
        const u32 bits = vote(passing >> i & 1);
        if (lane() == i) open &= bits;
      }
    }
    mask.open[word] = open;
    const u32 count = warp_sum(__popc(open));
    if (lane() == 0 && count > 0) atomicAdd(mask.open_count, count);
  }
}

// Grid: [blocks][masks].
KERNEL void exclude_rows(Masks job) {
  const Mask mask = job.masks[blockIdx.y];
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < mask.excluded_count; i += gridDim.x * blockDim.x) {
    const u32 row = mask.excluded[i];
    if (row / TILE_ROWS < job.table.tiles) atomicAnd(&mask.open[row / 32], ~(1u << row % 32));
  }
}
