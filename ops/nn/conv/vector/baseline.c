/* The convolutions' kernels for NEON, or elsewhere for any processor: see kernels.h. */
#include "ops/nn/conv/vector/kernels.h"

#if defined(__aarch64__)
#include "ops/gemm/vector/neon.h"
#else
#include "ops/gemm/vector/portable.h"
#endif

#include "ops/nn/conv/vector/taps.h"
#include "ops/nn/conv/vector/transforms.h"

const struct conv_kernels conv_kernels_baseline = CONV_KERNELS;
