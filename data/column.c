/*
 * A column is a stream: its samples end to end, in the order of the epoch. The page cache holds two
 * blocks of that stream, the one being read and the next. A block is a batch, or a part of one.
 */
#include "data/column.h"

#include "base/random.h"
#include "base/sizes.h"
#include "io/pager.h"

#define MAX_BLOCK_BYTES (2 * MIB)

/* An array this small, as labels usually are, is left in the page cache until it is closed. */
#define SMALL_ARRAY_BYTES (512 * KIB)

/* Parts by position are cut from one fixed shuffle, since files are often sorted by class. */
#define PART_KEY 0

uint64_t order_sample_at(const struct order *order, uint64_t position)
{
    if (order->is_shuffled)
        position = random_shuffle(order->key, position, order->count);
    if (order->subset)
        return subset_member(order->subset, position);
    if (order->count == order->total)
        return position;
    return random_shuffle(PART_KEY, order->first + position, order->total);
}

/* How many of the stream's elements [from, to) lie together in the array, starting at `first`. */
static uint64_t next_run(const struct array *array, const struct order *order, uint64_t from,
                         uint64_t to, uint64_t *first)
{
    if (!order->is_shuffled && order->count == order->total) {
        *first = from;
        return to - from;
    }
    uint64_t sample_elements = array_sample_elements(array), skipped = from % sample_elements;
    *first = order_sample_at(order, from / sample_elements) * sample_elements + skipped;
    return MIN(to - from, sample_elements - skipped);
}

static void advise(const struct array *array, const struct order *order, uint64_t from, uint64_t to,
                   file_advice advice)
{
    for (uint64_t first, count; from < to; from += count) {
        count = next_run(array, order, from, to, &first);
        array->advise(array, first, count, advice);
    }
}

/* Drops what the page cache holds outside [from, to), and asks for what it lacks inside. */
static void slide_cache(struct column *column, const struct order *order, uint64_t from,
                        uint64_t to)
{
    const struct array *array = &column->array;
    uint64_t old_from = column->cached.from, old_to = column->cached.to;
    if (column->cached.order.key != order->key) {
        advise(array, &column->cached.order, old_from, old_to, file_drop_cache);
        old_from = old_to = 0;
    }
    advise(array, order, old_from, MIN(old_to, from), file_drop_cache);
    advise(array, order, MAX(old_from, to), old_to, file_drop_cache);
    advise(array, order, from, MIN(to, old_from), file_prefetch);
    advise(array, order, MAX(from, old_to), to, file_prefetch);
    column->cached.order = *order;
    column->cached.from = from;
    column->cached.to = to;
}

/* Gets the block with the batch's element `index` under way, and returns where it ends. */
static uint64_t prepare_block(struct column *column, const struct span *batch, uint64_t index)
{
    const struct array *array = &column->array;
    uint64_t sample_elements = array_sample_elements(array);
    uint64_t batch_elements = batch->samples * sample_elements;
    if (!array->advise)
        return batch_elements;
    if (array_bytes(array) <= SMALL_ARRAY_BYTES) {
        if (!column->cached.to)
            array->advise(array, 0, (uint64_t)shape_elements(&array->shape), file_prefetch);
        column->cached.to = (uint64_t)shape_elements(&array->shape);
        return batch_elements;
    }

    /* A sample that lies by itself costs about a page more than its size. */
    size_t element_bytes = dtype_bytes(array->dtype);
    uint64_t samples = MAX_BLOCK_BYTES / (sample_elements * element_bytes + pager_alignment());
    uint64_t block =
        samples ? MIN(samples, batch->samples) * sample_elements : MAX_BLOCK_BYTES / element_bytes;
    uint64_t start = index / block * block, from = batch->first * sample_elements + start;
    slide_cache(column, &batch->order, from,
                MIN(from + 2 * block, batch->order.count * sample_elements));
    return start + block;
}

ebb_status column_read(struct column *column, const struct span *batch, uint64_t first,
                       size_t count, void *elements, ebb_error *error)
{
    const struct array *array = &column->array;
    uint64_t start = batch->first * array_sample_elements(array), end = first + count;
    for (uint64_t index = first, block_end = first; index < end;) {
        if (index == block_end)
            block_end = prepare_block(column, batch, index);
        uint64_t source;
        size_t run =
            next_run(array, &batch->order, start + index, start + MIN(end, block_end), &source);
        void *out = (char *)elements + (index - first) * dtype_bytes(column->dtype);
        TRY(array->read(array, source, run, column->dtype, out, error));
        if (column->is_pixels)
            for (size_t i = 0; i < run; i++)
                ((float *)out)[i] /= 255;
        index += run;
    }
    return EBB_OK;
}
