/* What the pilot sees of a sample and of a hidden activation: a few dozen means of each. */
#include "runtime/dynamic/dynamic.h"

#include <math.h>

#define PIECE_ELEMENTS 1024
#define MOST_PIECES 16 /* that are read of either, evenly spread */

/* A first layer answers to brightness, edges and texture, and so these stand in for it. */
enum {
    FEATURE_CELLS = 0,   /* a grid of 4 by 8, or 32 equal runs of what is not an image */
    FEATURE_ACROSS = 32, /* by quadrant: how much neighbours differ */
    FEATURE_DOWN = 36,
    FEATURE_TEXTURE = 40,
    FEATURE_LEVELS = 48, /* how far the values pass each of several levels */
    LEVEL_COUNT = 8,
};
_Static_assert(FEATURE_LEVELS + LEVEL_COUNT <= SAMPLE_FEATURES, "they fit");

static void add_texture(float value, float across, float down, float *features)
{
    const float terms[] = {across * across,      down * down,          across * down,
                           fabsf(across + down), fabsf(across - down), fabsf(across) * value,
                           fabsf(down) * value,  value * value};
    for (size_t i = 0; i < COUNT_OF(terms); i++)
        features[FEATURE_TEXTURE + i] += terms[i];
    for (int i = 0; i < LEVEL_COUNT; i++)
        features[FEATURE_LEVELS + i] += MAX(value - (0.4f * (float)i - 1), 0);
}

/* `rows` and `columns` are the sample's last two axes. */
static void pool_sample(const float *values, uint64_t first, size_t count, uint64_t rows,
                        uint64_t columns, float *features)
{
    uint64_t column = first % columns, row = first / columns % rows;
    uint64_t column_step = ((uint64_t)(rows > 1 ? 8 : 32) << 32) / columns,
             row_step = (UINT64_C(4) << 32) / rows;
    for (size_t i = 0; i < count; i++) {
        float across = i > 0 && column > 0 ? values[i] - values[i - 1] : 0;
        float down = i >= columns && row > 0 ? values[i] - values[i - columns] : 0;
        int quadrant = 2 * (2 * row >= rows) + (2 * column >= columns);
        features[FEATURE_CELLS + 8 * (row * row_step >> 32) + (column * column_step >> 32)] +=
            values[i];
        features[FEATURE_ACROSS + quadrant] += fabsf(across);
        features[FEATURE_DOWN + quadrant] += fabsf(down);
        add_texture(values[i], across, down, features);
        if (++column == columns) {
            column = 0;
            row = row + 1 < rows ? row + 1 : 0;
        }
    }
}

ebb_status measure_sample(struct engine *engine, float *features, ebb_error *error)
{
    const struct model *model = engine->model;
    const struct model_tensor *input = model->inputs.count ? model->inputs.items[0] : NULL;
    memset(features, 0, SAMPLE_FEATURES * sizeof *features);
    if (!input || !dynamic_of(engine)->blocks.listing.is_needed[input->index])
        return EBB_OK;
    int rank = input->shape.rank;
    uint64_t count = 1;
    for (int axis = 1; axis < rank; axis++)
        count *= (uint64_t)model_dim_or_default(input, axis);
    uint64_t columns = rank > 2 ? (uint64_t)model_dim_or_default(input, rank - 1) : count;
    uint64_t rows = rank > 2 ? (uint64_t)model_dim_or_default(input, rank - 2) : 1;
    if (rows == 0 || columns == 0)
        return EBB_OK;
    for (uint64_t first = 0; first < count; first += MAX(PIECE_ELEMENTS, count / MOST_PIECES)) {
        int64_t given[PIECE_ELEMENTS];
        float values[PIECE_ELEMENTS];
        size_t length = MIN(count - first, PIECE_ELEMENTS);
        TRY(path_transfer(engine, 0, first, length, given, error));
        dtype_convert(DTYPE_F32, values, dtype_computed(input->dtype), given, length);
        pool_sample(values, first, length, rows, columns, features);
    }
    return EBB_OK;
}

/* The last axis, as held, has the channels. Each is summed over the others, as a router pools them.
 */
static void pool_channels(const float *restrict values, uint64_t first, size_t count,
                          uint64_t channels, float *restrict features)
{
    uint64_t channel = first % channels;
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t bin = channel % HIDDEN_FEATURES;
        length = MIN(MIN(count - done, channels - channel), HIDDEN_FEATURES - bin);
#pragma omp simd
        for (size_t i = 0; i < length; i++)
            features[bin + i] += values[done + i];
        channel = channel + length < channels ? channel + length : 0;
    }
}

ebb_status measure_activation(struct dynamic *dynamic, float *features, ebb_error *error)
{
    const struct path *path = &dynamic->path;
    const struct boundary *entry = &path->visits.items[path->current].segment->entry;
    const struct tape_value *largest = NULL;
    uint64_t channels = 1;
    memset(features, 0, HIDDEN_FEATURES * sizeof *features);
    for (size_t i = 0; i < entry->count; i++) {
        const struct binding *binding = &entry->bindings[i];
        const struct tape_value *value = path_value(path, path->current - 1, i);
        if (!value || binding->dtype != DTYPE_F32 || binding->shape.rank == 0 ||
            value->bytes <= (largest ? largest->bytes : 0))
            continue;
        largest = value;
        channels = (uint64_t)binding->shape.dims[binding->shape.rank - 1];
    }
    uint64_t count = largest ? largest->bytes / sizeof(float) : 0;
    for (uint64_t first = 0; first < count; first += MAX(PIECE_ELEMENTS, count / MOST_PIECES)) {
        float values[PIECE_ELEMENTS];
        size_t length = MIN(count - first, PIECE_ELEMENTS);
        TRY(tape_access(&dynamic->tape, TAPE_READ, largest->offset + first * sizeof(float),
                        length * sizeof(float), values, error));
        pool_channels(values, first, length, channels, features);
    }
    return EBB_OK;
}
