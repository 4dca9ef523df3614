/* The arrays of a table: stored windows, seen through the recipe's statistics or class numbers. */
#include "data/table/table.h"

#include "base/sizes.h"

#include <math.h>
#include <stddef.h>
#include <unistd.h>

#define PIECE_ELEMENTS 4096

#define LINGERING_BYTES MIB
#define LEAST_PAGE_BYTES (4 * KIB)

/* Below this share of the mean, a deviation is the rounding of a constant. */
#define LEAST_RELATIVE_DEVIATION 1e-7

/* The context of an array. */
struct view {
    struct array stored;
    uint64_t lingering[LINGERING_BYTES / LEAST_PAGE_BYTES]; /* pages, from 1; 0 is a free slot */
    struct array_shift *shifts;                             /* of `stored` */
    bool is_channels_first;
    size_t count; /* of features or classes */
    union {
        struct feature feature;
        int64_t label;
    } entries[];
};

/* Welford's method. Until the end, `scale` holds the sum of squared deviations. */
static ebb_status learn_range(struct table_file *table, struct row_range range,
                              const struct subset *rows, uint64_t *row_count, ebb_error *error)
{
    size_t width = table->recipe.features.count;
    float values[PIECE_ELEMENTS];
    for (uint64_t first = range.from * width, count; first < range.to * width; first += count) {
        count = MIN(PIECE_ELEMENTS, range.to * width - first);
        uint64_t offset = first * sizeof(float), bytes = count * sizeof(float);
        TRY(cache_read(&table->cache, TABLE_VALUES, offset, values, bytes, error));
        file_drop_cache(&table->cache.file, table->cache.sections[TABLE_VALUES].offset + offset,
                        bytes);
        for (uint64_t i = 0; i < count; i++) {
            if (rows->words && !subset_has(rows, (first + i) / width))
                continue;
            struct feature *feature = &table->recipe.features.items[(first + i) % width];
            *row_count += (first + i) % width == 0;
            double deviation = values[i] - feature->mean;
            feature->mean += deviation / (double)*row_count;
            feature->scale += deviation * (values[i] - feature->mean);
        }
    }
    return EBB_OK;
}

ebb_status table_learn_statistics(struct table_file *table, const struct ebb_data_options *trained,
                                  ebb_error *error)
{
    FOR_EACH (feature, &table->recipe.features)
        feature->mean = feature->scale = 0;
    uint64_t row_count = 0;
    struct table_part part;
    ebb_status status = table_choose_part(table, trained, &part, error);
    FOR_EACH (range, &part.ranges)
        if (status == EBB_OK)
            status = learn_range(table, *range, &part.rows, &row_count, error);
    table_part_free(&part);
    TRY(status);
    FOR_EACH (feature, &table->recipe.features) {
        double deviation = sqrt(feature->scale / (double)MAX(row_count, 1));
        feature->scale = deviation > LEAST_RELATIVE_DEVIATION * fabs(feature->mean) ? deviation : 1;
    }
    return EBB_OK;
}

/* Reads a piece of the samples from element `first`, and sets `count` to how much that was. */
static ebb_status read_piece(const struct view *view, uint64_t first, size_t *count, float *values,
                             ebb_error *error)
{
    uint64_t width = view->count, window = array_sample_elements(&view->stored) / width;
    uint64_t step = 1, start = first;
    if (view->is_channels_first) { /* a run of one feature, out of whole rows */
        uint64_t within = first % (window * width), row = within % window;
        start = first - within + row * width + within / window;
        step = width;
        *count = MIN(*count, window - row);
    }
    *count = MIN(*count, (PIECE_ELEMENTS - 1) / step + 1);
    TRY(view->stored.read(&view->stored, start, (*count - 1) * step + 1, DTYPE_F32, values, error));
    for (size_t i = 0; i < *count; i++)
        values[i] = feature_standardized(&view->entries[(start + i * step) % width].feature,
                                         values[i * step]);
    return EBB_OK;
}

static ebb_status read_samples(const struct array *array, uint64_t first, size_t count,
                               enum dtype dtype, void *elements, ebb_error *error)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        float values[PIECE_ELEMENTS];
        taken = count - done;
        TRY(read_piece(array->context, first + done, &taken, values, error));
        dtype_convert(dtype, (char *)elements + done * dtype_bytes(dtype), DTYPE_F32, values,
                      taken);
    }
    return EBB_OK;
}

static ebb_status read_numbers(const struct array *array, uint64_t first, size_t count,
                               enum dtype dtype, void *elements, ebb_error *error)
{
    const struct view *view = array->context;
    return view->stored.read(&view->stored, first, count, dtype, elements, error);
}

static ebb_status read_classes(const struct array *array, uint64_t first, size_t count,
                               enum dtype dtype, void *elements, ebb_error *error)
{
    const struct view *view = array->context;
    for (size_t i = 0; i < count; i++) {
        int64_t place;
        TRY(view->stored.read(&view->stored, first + i, 1, DTYPE_I64, &place, error));
        if ((uint64_t)place >= view->count)
            return fail(error, EBB_INVALID, "%s is damaged. Delete it, and it is made again",
                        view->stored.file.name);
        dtype_convert(dtype, (char *)elements + i * dtype_bytes(dtype), DTYPE_I64,
                      &view->entries[place].label, 1);
    }
    return EBB_OK;
}

/*
 * Windows share pages, and dropping each after one use would read it from storage again for every
 * row. So a page stays in the page cache until another takes its slot.
 */
static void drop_later(const struct file *file, uint64_t offset, uint64_t bytes)
{
    struct view *view = (struct view *)((const char *)file - offsetof(struct view, stored.file));
    uint64_t page_bytes = (uint64_t)sysconf(_SC_PAGESIZE);
    for (uint64_t page = offset / page_bytes; page * page_bytes < offset + bytes; page++) {
        uint64_t *slot = &view->lingering[page % (LINGERING_BYTES / page_bytes)];
        if (*slot && *slot != page + 1)
            file_drop_cache(file, (*slot - 1) * page_bytes, page_bytes);
        *slot = page + 1;
    }
}

/* Any part of a sample with its channels first lies all over its window. */
static void advise(const struct array *array, uint64_t first, uint64_t count, file_advice advice)
{
    const struct view *view = array->context;
    uint64_t unit = view->is_channels_first && count ? array_sample_elements(array) : 1;
    uint64_t start = first - first % unit;
    view->stored.advise(&view->stored, start, round_up(first + count, unit) - start,
                        advice == file_drop_cache ? drop_later : advice);
}

static void release(void *context)
{
    struct view *view = context;
    file_drop_cache(&view->stored.file, 0, view->stored.file.bytes);
    array_close(&view->stored);
    free(view->shifts);
    free(view);
}

/* Puts a view, with zeroed entries, in place of the stored array. NULL if memory ran out. */
static struct view *cover(struct array *array, size_t count)
{
    struct view *view = calloc(1, sizeof *view + count * sizeof *view->entries);
    if (!view)
        return NULL;
    view->stored = *array;
    view->count = count;
    *array = (struct array){
        .dtype = array->dtype,
        .shape = array->shape,
        .fingerprint =
            fingerprint(&array->sample_stride, sizeof array->sample_stride, array->fingerprint),
        .advise = advise,
        .context = view,
        .release = release,
    };
    return view;
}

/* Moves the windows of each later log to its start. A row has `width` elements. */
static ebb_status shift_windows(const struct windows *windows, size_t width, struct array *array,
                                ebb_error *error)
{
    struct view *view = array->context;
    size_t count = windows->shifts.count;
    if (!count)
        return EBB_OK;
    if (!(view->shifts = calloc(count, sizeof *view->shifts)))
        return fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        view->shifts[i] = windows->shifts.items[i];
        view->shifts[i].elements *= (int64_t)width;
    }
    view->stored.shifts = view->shifts;
    view->stored.shift_count = count;
    array->fingerprint =
        fingerprint(view->shifts, count * sizeof *view->shifts, array->fingerprint);
    return EBB_OK;
}

ebb_status table_samples(const struct table_file *table, const struct windows *windows,
                         struct array *array, ebb_error *error)
{
    const struct table_recipe *recipe = &table->recipe;
    size_t width = recipe->features.count;
    int64_t count = (int64_t)windows->count, window = (int64_t)recipe->window;
    struct shape shape = window == 1                 ? SHAPE(count, (int64_t)width)
                         : recipe->is_channels_first ? SHAPE(count, (int64_t)width, window)
                                                     : SHAPE(count, window, (int64_t)width);
    TRY(cache_array(&table->cache, TABLE_VALUES, DTYPE_F32, array, error));
    array_cut_windows(array, windows->first_row * width, windows->stride * width, &shape);
    struct view *view = cover(array, width);
    if (!view)
        return fail_memory(error);
    TRY(shift_windows(windows, width, array, error));
    view->is_channels_first = recipe->is_channels_first;
    for (size_t i = 0; i < width; i++) {
        view->entries[i].feature.mean = recipe->features.items[i].mean;
        view->entries[i].feature.scale = recipe->features.items[i].scale;
    }
    array->read = read_samples;
    /* As floats, so that the last bits of a sum do not count. */
    FOR_EACH (feature, &recipe->features) {
        const float figures[] = {(float)feature->mean, (float)feature->scale};
        array->fingerprint = fingerprint(figures, sizeof figures, array->fingerprint);
    }
    return EBB_OK;
}

ebb_status table_labels(const struct table_file *table, const struct windows *windows, size_t label,
                        const int64_t *numbers, size_t class_count, struct array *array,
                        ebb_error *error)
{
    TRY(cache_array(&table->cache, TABLE_LABELS, DTYPE_F32, array, error));
    struct shape shape = SHAPE((int64_t)windows->count);
    size_t width = table->label_count;
    array_cut_windows(array, (windows->first_row + table->recipe.window - 1) * width + label,
                      windows->stride * width, &shape);
    struct view *view = cover(array, class_count);
    if (!view)
        return fail_memory(error);
    TRY(shift_windows(windows, width, array, error));
    array->read = numbers ? read_classes : read_numbers;
    if (!numbers)
        return EBB_OK;
    for (size_t i = 0; i < class_count; i++)
        view->entries[i].label = numbers[i];
    array->dtype = DTYPE_I64;
    array->fingerprint = fingerprint(numbers, class_count * sizeof *numbers, array->fingerprint);
    return EBB_OK;
}
