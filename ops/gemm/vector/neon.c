/* The products' kernels for NEON, which is the baseline on ARM: see kernels.h. */
#include "ops/gemm/vector/kernels.h"

#if defined(__aarch64__)
#include "ops/gemm/vector/neon.h"

#define TILE_ROWS 5 /* with six, the compiler runs out of registers */
#define TILE_VECTORS 4
#define MIDDLE_ROWS 3
#define FEW_ROWS 1
#define CACHED_PANELS 4 /* a Pi 4's cores share 1 MiB */

#include "ops/gemm/vector/decoders.h"
#include "ops/gemm/vector/tiles.h"

const struct gemm_kernels gemm_kernels_baseline = GEMM_KERNELS;
#endif
