/* The products' kernels for AVX-512: see kernels.h. */
#include "ops/gemm/vector/kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx512.h"

#define TILE_ROWS 12
#define TILE_VECTORS 2
#define WIDE_ROWS 6
#define MIDDLE_ROWS 8
#define FEW_ROWS 4
#define CACHED_PANELS 16 /* such a core has at least 1 MiB */

#include "ops/gemm/vector/decoders.h"
#include "ops/gemm/vector/tiles.h"

const struct gemm_kernels gemm_kernels_avx512 = GEMM_KERNELS;
#endif
