/* The convolutions' kernels for AVX-512: see kernels.h. */
#include "ops/nn/conv/vector/kernels.h"

#if defined(__x86_64__)
#include "ops/gemm/vector/avx512.h"

#include "ops/nn/conv/vector/taps.h"
#include "ops/nn/conv/vector/transforms.h"

const struct conv_kernels conv_kernels_avx512 = CONV_KERNELS;
#endif
