// Pooled lookups: out[bag] = sum of weights[i] * row rows[i], over divisors[bag].
// The sum is in float64, so that a mean keeps the small differences between rows with a large shared offset.
#pragma once
#include "rows/vectors.cuh"

struct Pool {
  Table table;
  const u32* ends;  // [bags]. `rows` and `weights` start at member `first_member`.
  const u32* rows;
  const float* weights;   // Or null.
  const float* divisors;  // Or null.
  float* out;             // [bags][dimension]
  u32 bags;
  u32 first_member;
};
static_assert(sizeof(Pool) == 80, "");

template <Format FORMAT> DEVICE Four sum_members(const Pool& job, u32 begin, u32 end, u32 at) {
  constexpr u32 AT_ONCE = FORMAT == RAGGED ? 1 : 8;
  // Negative zero is the one value that changes nothing it is added to.
  Four sum = {{-0.0, -0.0, -0.0, -0.0}};
  for (u32 start = begin; start < end; start += LANES) {
    // Lanes find 32 members together. Spare ones repeat the last, which is read but not added.
    const u32 own = min(start + lane(), end - 1), count = min(LANES, end - start);
    const u64 address = reinterpret_cast<u64>(job.table.vector(job.rows[own]));
    const double weight = job.weights ? job.weights[own] : 1;
    for (u32 member = 0; member < count; member += AT_ONCE) {
      float4 x[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++)
        x[i] = load_four<FORMAT>(job.table.shape, reinterpret_cast<const char*>(from_lane(address, member + i)), at);
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) {
        const double w = job.weights ? from_lane(weight, member + i) : 1;
        if (member + i >= count) continue;
        const Four wide = widen(x[i]);
#pragma unroll
        for (u32 c = 0; c < 4; c++) sum.v[c] = fma(w, wide.v[c], sum.v[c]);
      }
    }
  }
  return begin < end ? sum : Four{};
}

// Grid: [warps over bags][spans of 128 components].
KERNEL void __launch_bounds__(128) pool(Pool job) {
  const Shape& shape = job.table.shape;
  const u32 bag = blockIdx.x * warps() + warp(), at = blockIdx.y * WARP_SPAN + 4 * lane();
  if (bag >= job.bags) return;
  const u32 begin = bag > 0 ? job.ends[bag - 1] - job.first_member : 0, end = job.ends[bag] - job.first_member;
  // Lanes past the end still take part in the shuffles.
  const u32 read_at = at < shape.dimension ? at : 0;
  const Format format = format_of(shape);
  const Four total = format == WHOLE_F32   ? sum_members<WHOLE_F32>(job, begin, end, read_at)
                     : format == WHOLE_F16 ? sum_members<WHOLE_F16>(job, begin, end, read_at)
                                           : sum_members<RAGGED>(job, begin, end, read_at);
  if (at >= shape.dimension) return;
  const double share = job.divisors && begin < end ? 1.0 / job.divisors[bag] : 1;
  const float4 sum = {float(total.v[0] * share), float(total.v[1] * share), float(total.v[2] * share), float(total.v[3] * share)};
  float* out = job.out + u64(bag) * shape.dimension + at;
  if (format != RAGGED) {
    *reinterpret_cast<float4*>(out) = sum;
    return;
  }
  const float values[4] = {sum.x, sum.y, sum.z, sum.w};
#pragma unroll
  for (u32 i = 0; i < 4; i++)
    if (at + i < shape.dimension) out[i] = values[i];
}
