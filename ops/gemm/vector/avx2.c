/* The products' kernels for AVX2: see kernels.h. */
#include "ops/gemm/vector/kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx2.h"

#define TILE_ROWS 6
#define TILE_VECTORS 2
#define MIDDLE_ROWS 4
#define FEW_ROWS 2
#define CACHED_PANELS 8 /* half of the 512 KiB that a Zen 3 core has */

#include "ops/gemm/vector/decoders.h"
#include "ops/gemm/vector/tiles.h"

const struct gemm_kernels gemm_kernels_avx2 = GEMM_KERNELS;
#endif
