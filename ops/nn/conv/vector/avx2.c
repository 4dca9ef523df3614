/* The convolutions' kernels for AVX2: see kernels.h. */
#include "ops/nn/conv/vector/kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx2.h"

#include "ops/nn/conv/vector/taps.h"
#include "ops/nn/conv/vector/transforms.h"

const struct conv_kernels conv_kernels_avx2 = CONV_KERNELS;
#endif
