#include "data/series.h"

#include "base/sizes.h"
#include "data/split.h"

#include <math.h>
#include <string.h>

/* Larger samples are not searched for an overlap. */
#define MAX_WINDOW_ELEMENTS 32768

uint64_t series_cut(const struct series *series, double fraction)
{
    uint64_t cut = (uint64_t)llround(fraction * (double)series->rows);
    if (fraction == 0 || fraction == 1)
        return cut;
    bool is_held_back = series->place >= MIN(fraction, series->highest);
    double least_rows = (double)series->window / (1 - fraction);
    if ((double)series->rows < least_rows)
        return is_held_back ? 0 : series->rows;
    return is_held_back ? cut : MAX(cut, (uint64_t)least_rows);
}

/* ---- Whether samples are windows ---- */

/* A sample is [lanes, window, width], and the next one starts `stride` rows later in each lane. */
struct slide {
    size_t lanes, window, width, stride;
};

struct search {
    const struct array *array;
    uint64_t samples;
    size_t elements; /* of a sample */
    float *pair;     /* a sample and the next */
};

static ebb_status read_pair(const struct search *search, uint64_t sample, ebb_error *error)
{
    return array_read_in_pass(search->array, sample * search->elements, 2 * search->elements,
                              DTYPE_F32, search->pair, error);
}

static bool pair_overlaps(const struct search *search, const struct slide *slide)
{
    size_t shared_bytes = (slide->window - slide->stride) * slide->width * sizeof(float);
    for (size_t lane = 0; lane < slide->lanes; lane++) {
        const float *first = search->pair + lane * slide->window * slide->width;
        if (memcmp(first + slide->stride * slide->width, first + search->elements, shared_bytes) !=
            0)
            return false;
    }
    return true;
}

/* Blank borders and padding overlap by chance, so three different values must be shared. */
static bool pair_shows_slide(const struct search *search, const struct slide *slide)
{
    if (!pair_overlaps(search, slide))
        return false;
    const float *next = search->pair + search->elements;
    size_t shared = (slide->window - slide->stride) * slide->width;
    float other = next[0];
    for (size_t i = 0; i < slide->lanes * shared; i++) {
        float value = next[i / shared * slide->window * slide->width + i % shared];
        if (value != next[0] && value != other && other != next[0])
            return true;
        other = other == next[0] ? value : other;
    }
    return false;
}

/* The stride is 0 if the pair shows none. */
static struct slide slide_of_pair(const struct search *search)
{
    const struct shape *shape = &search->array->shape;
    for (int axis = 1; axis < shape->rank; axis++) {
        struct slide slide = {(size_t)shape_product(shape, 1, axis), (size_t)shape->dims[axis],
                              (size_t)shape_product(shape, axis + 1, shape->rank)};
        for (slide.stride = 1; slide.stride < slide.window; slide.stride++)
            if (pair_shows_slide(search, &slide))
                return slide;
    }
    return (struct slide){0};
}

/* Looks at the pairs that start at 0, 1, 2, 4, 8 and so on, for three in a row that slide alike. */
static ebb_status find_slide(const struct search *search, struct slide *slide, ebb_error *error)
{
    int alike = 0;
    for (uint64_t sample = 0; sample + 1 < search->samples && alike < 3; sample += MAX(sample, 1)) {
        TRY(read_pair(search, sample, error));
        if (!alike || !pair_shows_slide(search, slide)) {
            *slide = slide_of_pair(search);
            alike = 0;
        }
        alike += slide->stride != 0;
    }
    slide->stride = alike == 3 ? slide->stride : 0;
    return EBB_OK;
}

/* ---- Their part ---- */

struct recording {
    uint64_t first, count; /* its windows */
    double place;
};
typedef VECTOR(struct recording) recordings;

/* A recording ends where the next window does not overlap its last. */
static ebb_status list_recordings(const struct source_request *request, const struct search *search,
                                  const struct slide *slide, recordings *list, ebb_error *error)
{
    for (uint64_t sample = 0; sample < search->samples; sample++) {
        TRY(read_pair(search, sample - (sample > 0), error));
        if (sample && pair_overlaps(search, slide)) {
            list->items[list->count - 1].count++;
            continue;
        }
        const float *window = search->pair + (sample ? search->elements : 0);
        double place = split_place(fingerprint(window, search->elements * sizeof *window, 0));
        TRY(source_check_room(request, 3 * vector_bytes(list), "splitting the data", error));
        if (!vector_push(list, (struct recording){sample, 1, place}))
            return fail_memory(error);
    }
    return EBB_OK;
}

static void add_windows(const struct ebb_data_options *options, const recordings *list,
                        const struct slide *slide, struct subset *part)
{
    struct series series = {.window = slide->window};
    FOR_EACH (recording, list)
        series.highest = MAX(series.highest, recording->place);
    FOR_EACH (recording, list) {
        series.rows = (recording->count - 1) * slide->stride + slide->window;
        series.place = recording->place;
        uint64_t from = series_cut(&series, options->part_from);
        uint64_t to = series_cut(&series, options->part_to);
        for (uint64_t i = ceil_div(from, slide->stride); i * slide->stride + slide->window <= to;
             i++)
            subset_add(part, recording->first + i);
    }
}

struct windows_part {
    const struct source_request *request;
    const struct search *search;
    struct slide slide;
    struct subset *part;
};

static ebb_status mark_windows(const void *context, ebb_error *error)
{
    const struct windows_part *windows = context;
    recordings list = {0};
    ebb_status status =
        list_recordings(windows->request, windows->search, &windows->slide, &list, error);
    if (status == EBB_OK)
        add_windows(windows->request->options, &list, &windows->slide, windows->part);
    vector_free(&list);
    return status;
}

static ebb_status choose(const struct source_request *request, const struct search *search,
                         struct subset *part, ebb_error *error)
{
    struct windows_part windows = {request, search, .part = part};
    TRY(find_slide(search, &windows.slide, error));
    if (!windows.slide.stride)
        return EBB_OK;
    if (!subset_create(part, search->samples))
        return fail_memory(error);
    const struct array *array = search->array;
    const double fractions[] = {request->options->part_from, request->options->part_to};
    struct cache_key key = {"windows1", fingerprint(fractions, sizeof fractions, 0),
                            fingerprint(array->shape.dims,
                                        (size_t)array->shape.rank * sizeof(int64_t),
                                        array->fingerprint)};
    bool is_slow = array_bytes(array) > QUICK_PASS_BYTES;
    TRY(split_mark(request, (struct split_marking){mark_windows, &windows, part, is_slow, key},
                   error));
    subset_count(part);
    if (part->count)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s holds %llu windows that overlap, and none lies wholly in the part from %g to "
                "%g. Add samples, or change the share",
                search->array->name, (unsigned long long)search->samples,
                request->options->part_from, request->options->part_to);
}

ebb_status series_choose_windows(const struct source_request *request, const struct array *array,
                                 struct subset *part, ebb_error *error)
{
    struct search search = {array, (uint64_t)array->shape.dims[0], array_sample_elements(array)};
    if (search.elements > MAX_WINDOW_ELEMENTS)
        return EBB_OK;
    if (!(search.pair = calloc(2 * search.elements, sizeof *search.pair)))
        return fail_memory(error);
    ebb_status status = choose(request, &search, part, error);
    free(search.pair);
    return status;
}
