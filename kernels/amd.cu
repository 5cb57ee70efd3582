// The kernels that AMD cards run, as one module. The server embeds this source and compiles it with hiprtc, so a
// new header must also be listed in crates/backend-gpu/src/hip/compiler.rs.
#include "fallback.cuh"
#include "guess.cuh"
#include "mask.cuh"
#include "pool.cuh"
#include "prepare.cuh"
#include "prove.cuh"
#include "scan_dp4a.cuh"
#include "scan_lists.cuh"
#include "scan_slab.cuh"
#include "tiers.cuh"

KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_16(Scan job) { scan_dp4a<16>(job.search, job.is_sample); }
KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_32(Scan job) { scan_dp4a<32>(job.search, job.is_sample); }
