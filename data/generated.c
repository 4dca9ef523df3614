/* Arrays that are computed as they are read: synthetic samples, masks and positions. */
#include "data/array.h"

#include "base/random.h"
#include "base/sizes.h"

#include <assert.h>

#define BLOCK_ELEMENTS 1024
#define NOISE_PER_DRAW 4

/* Sixteen bits an element, because a batch of images must cost little beside a step. */
static ebb_status read_noise(const struct array *array, uint64_t first, size_t count,
                             enum dtype dtype, void *elements, ebb_error *error)
{
    (void)dtype, (void)error;
    assert(dtype == DTYPE_F32);
    const float scale = 1.7320508f / 32768; /* uniform in ±√3 has deviation 1 */
    const uint64_t key = array->key;
    for (float *out = elements; count;) {
        union {
            uint64_t draws[BLOCK_ELEMENTS / NOISE_PER_DRAW];
            int16_t values[BLOCK_ELEMENTS];
        } block = {{0}};
        size_t skipped = first % NOISE_PER_DRAW, taken = MIN(count, BLOCK_ELEMENTS - skipped);
        for (size_t i = 0; i * NOISE_PER_DRAW < skipped + taken; i++)
            block.draws[i] = random_bits(key, first / NOISE_PER_DRAW + i);
        for (size_t i = 0; i < taken; i++)
            out[i] = (float)block.values[skipped + i] * scale;
        out += taken, first += taken, count -= taken;
    }
    return EBB_OK;
}

static ebb_status fill(int64_t (*element)(const struct array *array, uint64_t index),
                       const struct array *array, uint64_t first, size_t count, enum dtype dtype,
                       char *elements)
{
    for (size_t done = 0; done < count; done += BLOCK_ELEMENTS) {
        int64_t block[BLOCK_ELEMENTS];
        size_t taken = MIN(count - done, BLOCK_ELEMENTS);
        for (size_t i = 0; i < taken; i++)
            block[i] = element(array, first + done + i);
        dtype_convert(dtype, elements + done * dtype_bytes(dtype), DTYPE_I64, block, taken);
    }
    return EBB_OK;
}

static int64_t random_element(const struct array *array, uint64_t index)
{
    return (int64_t)(random_bits(array->key, index) % (uint64_t)array->period);
}

/* With a period of 1, it is the constant `key`. */
static int64_t cyclic_element(const struct array *array, uint64_t index)
{
    return (int64_t)(array->key + index % (uint64_t)array->period);
}

static ebb_status read_random(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    return fill(random_element, array, first, count, dtype, elements);
}

static ebb_status read_cyclic(const struct array *array, uint64_t first, size_t count,
                              enum dtype dtype, void *elements, ebb_error *error)
{
    (void)error;
    return fill(cyclic_element, array, first, count, dtype, elements);
}

struct array array_of_noise(uint64_t key)
{
    return (struct array){.dtype = DTYPE_F32, .read = read_noise, .key = key};
}

struct array array_of_integers(uint64_t key, int64_t bound)
{
    return (struct array){
        .dtype = DTYPE_I64, .read = read_random, .key = key, .period = MAX(bound, 1)};
}

struct array array_of_value(int64_t value)
{
    return (struct array){
        .dtype = DTYPE_I64, .read = read_cyclic, .key = (uint64_t)value, .period = 1};
}

struct array array_of_positions(int64_t length)
{
    return (struct array){.dtype = DTYPE_I64, .read = read_cyclic, .period = MAX(length, 1)};
}
