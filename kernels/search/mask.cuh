// Before a search: turns each query's view, filter and exclusions into one bit for each row.
#pragma once
#include "common/types.cuh"

// A sheet is the rows that one block takes: a word of the bitmap for each lane.
constexpr u32 SHEET_ROWS = 32 * LANES;

// A filter is a program for a stack of bits. crates/device/src/batch/program.rs writes them.
enum Op : u16 { CONSTANT, BIT, RANGE, WIDE_RANGE, ONE_OF, LABELS, NOT, AND, OR, START_COUNT, COUNT, REACH };

struct Step {
  u16 op;
  u16 plane;   // The first plane that holds the column, or NO_PLANE.
  u32 length;  // Words in the column, past which it reads as zero; or the bits of a counter.
  const u32* column;
  u64 low;   // Or the address of an ascending list.
  u64 high;  // Or its length.
};

struct Mask {
  const u32* live;
  const Step* steps;
  const u32* excluded;
  u32* allowed;  // Whole sheets.
  u32* allowed_count;
  u32 live_words;
  u32 step_count;
  u32 excluded_count;
  u32 unused;
};

// A plane is one word for each row, gathered into shared memory because several masks read it: word `label * stride +
// offset` of a column.
struct Plane {
  const u32* column;
  u32 length;
  u16 stride;
  u16 offset;
};

constexpr u32 NO_PLANE = 0xffff;
// A lane's 32 rows, and padding that puts the lanes on different banks.
constexpr u32 PLANE_LANE_WORDS = 36, PLANE_WORDS = LANES * PLANE_LANE_WORDS;

struct Masks {
  Table table;
  const Mask* masks;
  const Plane* planes;
  u32 count;
  u32 plane_count;
  u32 has_filters;
  u32 unused;
};
static_assert(sizeof(Step) == 32 && sizeof(Mask) == 56 && sizeof(Plane) == 16 && sizeof(Masks) == 64, "");

DEVICE bool is_listed(const Step& step, u32 value) {
  const u32* list = reinterpret_cast<const u32*>(step.low);
  u32 at = 0;
  for (u32 left = u32(step.high); left > 1; left -= left / 2)
    if (__ldg(list + at + left / 2) <= value) at += left / 2;
  return step.high > 0 && __ldg(list + at) == value;
}

// Each lane gets the results for its own word of the sheet. Lanes test adjacent rows, so that loads are adjacent.
template <u32 UNROLL, class Test> DEVICE u32 test_labels(const u32* labels, Test test) {
  u32 own = 0;
#pragma unroll 1
  for (u32 start = 0; start < LANES; start += UNROLL) {
    bool passes[UNROLL];
#pragma unroll
    for (u32 i = 0; i < UNROLL; i++) passes[i] = test(labels[(start + i) * LANES + lane()]);
#pragma unroll
    for (u32 i = 0; i < UNROLL; i++) {
      const u32 bits = vote(passes[i]);
      if (lane() == start + i) own = bits;
    }
  }
  return own;
}

// The same, from a plane and the one after it.
template <class Test> DEVICE u32 test_plane(const u32* plane, Test test) {
  const uint4* own = reinterpret_cast<const uint4*>(plane + lane() * PLANE_LANE_WORDS);
  u32 bits = 0;
#pragma unroll
  for (u32 i = 0; i < 8; i++) {
    const uint4 &low = own[i], &high = own[PLANE_WORDS / 4 + i];
    if (test(low.x, high.x)) bits |= 1u << 4 * i;
    if (test(low.y, high.y)) bits |= 2u << 4 * i;
    if (test(low.z, high.z)) bits |= 4u << 4 * i;
    if (test(low.w, high.w)) bits |= 8u << 4 * i;
  }
  return bits;
}

DEVICE bool in_range(const Step& step, u32 value) { return value - u32(step.low) <= u32(step.high - step.low); }
DEVICE bool in_wide_range(const Step& step, u64 value) { return value - step.low <= step.high - step.low; }

// Whether a label passes a step that is a test. `op` is the step's, and a caller that knows it saves the branch.
DEVICE bool passes_test(const Step& step, u32 op, u32 label) {
  auto word = [&](u32 at) { return at < step.length ? __ldg(step.column + at) : 0; };
  switch (op) {
    case BIT:
      return word(label / 32) >> label % 32 & 1;
    case RANGE:
      return in_range(step, word(label));
    case WIDE_RANGE:
      return in_wide_range(step, label < step.length / 2 ? __ldg(reinterpret_cast<const u64*>(step.column) + label) : 0);
    case ONE_OF:
      return is_listed(step, word(label));
    case LABELS:
      return is_listed(step, label);
    default:
      return step.low;
  }
}

DEVICE u32 test_leaf(const Step& step, const u32* labels, const u32* planes) {
  const u32* plane = planes + step.plane * PLANE_WORDS;
  switch (step.op) {
    case BIT:
      return test_labels<16>(labels, [&](u32 label) { return passes_test(step, BIT, label); });
    case RANGE:
      if (step.plane != NO_PLANE) return test_plane(plane, [&](u32 value, const u32&) { return in_range(step, value); });
      return test_labels<16>(labels, [&](u32 label) { return passes_test(step, RANGE, label); });
    case WIDE_RANGE:
      if (step.plane != NO_PLANE) return test_plane(plane, [&](u32 low, u32 high) { return in_wide_range(step, u64(high) << 32 | low); });
      return test_labels<16>(labels, [&](u32 label) { return passes_test(step, WIDE_RANGE, label); });
    case ONE_OF:
      return test_labels<2>(labels, [&](u32 label) { return passes_test(step, ONE_OF, label); });
    case LABELS:
      return test_labels<2>(labels, [&](u32 label) { return passes_test(step, LABELS, label); });
    default:
      return step.low ? ~0u : 0;
  }
}

// Runs a program on up to 32 rows at once, for which `test` gives a bit each. A counter is `length` stack entries, lowest bit first.
template <class Test> DEVICE u32 run_program(const Mask& mask, u32* stacks, Test test) {
  auto slot = [&](u32 depth) -> u32& { return stacks[depth * blockDim.x + threadIdx.x]; };
  u32 depth = 0;
  for (u32 at = 0; at < mask.step_count; at++) {
    const Step step = mask.steps[at];
    if (step.op < NOT) {
      slot(depth++) = test(step);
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

// Grid: [sheets][teams of masks]. A block's warps take different masks over one sheet of rows. Dynamic shared
// memory holds the planes, and then the deepest stack for each thread.
KERNEL void __launch_bounds__(256, 4) build_masks(Masks job) {
  __shared__ u32 labels[SHEET_ROWS];
  extern __shared__ uint4 dynamic_shared[];
  u32* planes = reinterpret_cast<u32*>(dynamic_shared);
#pragma unroll 4
  for (u32 i = threadIdx.x; i < SHEET_ROWS; i += blockDim.x) {
    const u32 row = blockIdx.x * SHEET_ROWS + i;
    labels[i] = job.has_filters && job.table.has(row) ? job.table.label(row) : 0;
  }
  for (u32 p = 0; p < job.plane_count; p++) {
    const Plane plane = job.planes[p];
#pragma unroll 4
    for (u32 i = threadIdx.x; i < SHEET_ROWS; i += blockDim.x) {
      const u64 at = u64(labels[i]) * plane.stride + plane.offset;
      planes[p * PLANE_WORDS + i / 32 * PLANE_LANE_WORDS + i % 32] = at < plane.length ? __ldg(plane.column + at) : 0;
    }
  }
  __syncthreads();
  const u32 word = blockIdx.x * LANES + lane();
  for (u32 index = blockIdx.y * warps() + warp(); index < job.count; index += gridDim.y * warps()) {
    const Mask mask = job.masks[index];
    u32 allowed = word < mask.live_words ? mask.live[word] : 0;
    auto test = [&](const Step& step) { return test_leaf(step, labels, planes); };
    if (mask.step_count > 0) allowed &= run_program(mask, planes + job.plane_count * PLANE_WORDS, test);
    mask.allowed[word] = allowed;
    const u32 count = warp_sum(__popc(allowed));
    if (lane() == 0 && count > 0) atomicAdd(mask.allowed_count, count);
  }
}

// Grid: [words][masks], with a thread for each word. It tests only the live rows, which in a table of multivectors are few, and
// does not count them. Dynamic shared memory holds the stacks.
KERNEL void __launch_bounds__(256) build_sparse_masks(Masks job) {
  extern __shared__ uint4 dynamic_shared[];
  const Mask mask = job.masks[blockIdx.y];
  const u32 word = blockIdx.x * blockDim.x + threadIdx.x;
  if (word >= job.table.tiles * TILE_WORDS) return;
  const u32 live = word < mask.live_words ? mask.live[word] : 0;
  auto test = [&](const Step& step) {
    u32 passing = 0;
    for (u32 left = live; left; left &= left - 1)
      if (passes_test(step, step.op, job.table.label(32 * word + __ffs(left) - 1))) passing |= left & -left;
    return passing;
  };
  mask.allowed[word] = live && mask.step_count > 0 ? live & run_program(mask, reinterpret_cast<u32*>(dynamic_shared), test) : live;
}

// Grid: [blocks][masks].
KERNEL void exclude_rows(Masks job) {
  const Mask mask = job.masks[blockIdx.y];
  for (u32 i = blockIdx.x * blockDim.x + threadIdx.x; i < mask.excluded_count; i += gridDim.x * blockDim.x) {
    const u32 row = mask.excluded[i];
    if (row / TILE_ROWS < job.table.tiles) atomicAnd(&mask.allowed[row / 32], ~(1u << row % 32));
  }
}
