// Every kernel, as one module. After changing any, run kernels/build.py.
#include "choose.cuh"
#include "mask.cuh"
#include "pool.cuh"
#include "prepare.cuh"
#include "prove.cuh"
#include "scan.cuh"
