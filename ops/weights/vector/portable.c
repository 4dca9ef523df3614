/* The weights' kernels for any other processor, such as x86 without AVX2: see kernels.h. */
#include "ops/weights/vector/kernels.h"

#if !defined(__aarch64__)
#include "graph/types/half.h"

#include <string.h>

#define TARGET
#define LANES 4
#define TILE_ROWS 6
#define TILE_VECTORS 2

typedef float floats __attribute__((vector_size(4 * LANES)));

/* Inlined for every type and group, these would take much room. */
#define APART __attribute__((noinline))

APART static float half_at(const uint8_t bytes[2])
{
    return from_half((uint16_t)(bytes[0] | bytes[1] << 8));
}

APART static floats load_halves(const uint8_t *from)
{
    return (floats){half_at(from), half_at(from + 2), half_at(from + 4), half_at(from + 6)};
}

static floats load_bfloats(const uint8_t *from)
{
    uint16_t bits[LANES];
    memcpy(bits, from, sizeof bits);
    return (floats){from_bfloat(bits[0]), from_bfloat(bits[1]), from_bfloat(bits[2]),
                    from_bfloat(bits[3])};
}

/* Each lane gets the part's four bytes, and keeps one of them. */
static floats widen(bytes16 codes, int part)
{
    typedef int32_t integers __attribute__((vector_size(16)));
    typedef uint32_t words __attribute__((vector_size(16)));
    uint32_t word = ((words)codes)[part];
    words raised = {word << 24, word << 16, word << 8, word};
    return __builtin_convertvector((integers)raised >> 24, floats);
}

APART static bytes16 look_up(bytes16 table, bytes16 indices)
{
    bytes16 found = {0};
    for (int i = 0; i < 16; i++)
        found[i] = table[indices[i]];
    return found;
}

static floats load_quads(const float *from, int64_t step)
{
    (void)step;
    return (floats){from[0], from[1], from[2], from[3]};
}

static floats zip_low(floats a, floats b)
{
    return (floats){a[0], b[0], a[1], b[1]};
}

static floats zip_high(floats a, floats b)
{
    return (floats){a[2], b[2], a[3], b[3]};
}

#include "ops/weights/vector/decoders.h"
#include "ops/weights/vector/panels.h"

const struct weight_kernels weight_kernels_baseline = {decode, dot, transpose, multiply, finish};
#endif
