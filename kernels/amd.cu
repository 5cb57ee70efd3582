// The kernels that AMD cards run, as one module. The server embeds this source and compiles it with hiprtc, so a new
// header must also be listed in crates/backend-gpu/src/kernels/hiprtc.rs.
#include "cells/scan.cuh"
#include "multi/prepare.cuh"
#include "multi/rescore.cuh"
#include "multi/scan.cuh"
#include "rows/pool.cuh"
#include "rows/tiers.cuh"
#include "scan/dp4a.cuh"
#include "scan/strips.cuh"
#include "search/fallback.cuh"
#include "search/first_pass.cuh"
#include "search/mask.cuh"
#include "search/prepare.cuh"
#include "search/ranged.cuh"
#include "search/rescore.cuh"
#include "search/threshold.cuh"

KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_16(Scan job) { scan_dp4a<16>(job); }
KERNEL void __launch_bounds__(TILE_ROWS) scan_dp4a_32(Scan job) { scan_dp4a<32>(job); }
