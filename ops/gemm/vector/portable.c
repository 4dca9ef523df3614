/* The products' kernels for any other processor, such as x86 without AVX2: see kernels.h. */
#include "ops/gemm/vector/kernels.h"

#if !defined(__aarch64__)
#include "ops/gemm/vector/portable.h"

#define TILE_ROWS 6
#define TILE_VECTORS 2
#define MIDDLE_ROWS 4
#define FEW_ROWS 2
#define CACHED_PANELS 4

#include "ops/gemm/vector/decoders.h"
#include "ops/gemm/vector/tiles.h"

const struct gemm_kernels gemm_kernels_baseline = GEMM_KERNELS;
#endif
