// The kernels that every NVIDIA card runs, as one module. After changing any, run kernels/build.py.
#include "choose.cuh"
#include "mask.cuh"
#include "pool.cuh"
#include "prepare.cuh"
#include "prove.cuh"
#include "scan_dp4a.cuh"
#include "scan_mma.cuh"
#include "session.cuh"
