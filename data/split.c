#include "data/split.h"

#include "base/random.h"
#include "base/sizes.h"

#include <math.h>
#include <string.h>

#define BLOCK_SAMPLES 512
#define PIECE_ELEMENTS 2048
#define MOST_STRATA 4096 /* other labels are one more */
#define END_BYTES (8 * KIB)

ebb_status split_hash_file(const char *path, uint64_t *key, ebb_error *error)
{
    struct file file;
    TRY(file_open(path, &file, error));
    uint8_t ends[2 * END_BYTES];
    size_t bytes = MIN(file.bytes, END_BYTES);
    ebb_status status = file_read(&file, 0, ends, bytes, error);
    if (status == EBB_OK)
        status = file_read(&file, file.bytes - bytes, ends + bytes, bytes, error);
    if (status == EBB_OK)
        *key = fingerprint(ends, 2 * bytes, file.bytes);
    file_drop_cache(&file, 0, file.bytes);
    file_close(&file);
    return status;
}

static ebb_status write_marks(void *context, struct cache_writer *writer, ebb_error *error)
{
    const struct split_marking *marking = context;
    TRY(marking->mark(marking->context, error));
    return cache_append(writer, 0, marking->subset->words,
                        marking->subset->word_count * sizeof *marking->subset->words, error);
}

ebb_status split_mark(const struct source_request *request, struct split_marking marking,
                      ebb_error *error)
{
    if (!marking.is_slow)
        return marking.mark(marking.context, error);
    const struct subset *subset = marking.subset;
    struct cache cache;
    ebb_status status = cache_open(request, &marking.key, write_marks, &marking, &cache, error);
    if (status == EBB_OK)
        status = cache_read(&cache, 0, 0, subset->words, subset->word_count * sizeof *subset->words,
                            error);
    cache_close(&cache);
    return status;
}

/* ---- The samples below a fraction ---- */

struct cut {
    const struct split_samples *samples;
    double fraction;
    struct subset *below;
};

/* The places of one class's samples. */
struct spread {
    double lowest, highest;
    double limit; /* those below it are below the cut */
};

static ebb_status read_classes(const struct split_samples *samples, uint64_t first, size_t count,
                               size_t *classes, ebb_error *error)
{
    float labels[BLOCK_SAMPLES];
    if (samples->labels)
        TRY(array_read_in_pass(samples->labels, first, count, DTYPE_F32, labels, error));
    for (size_t i = 0; i < count; i++) {
        bool is_class = samples->labels && labels[i] >= 0 && labels[i] < MOST_STRATA &&
                        labels[i] == floorf(labels[i]);
        classes[i] = is_class ? (size_t)labels[i] : samples->labels ? MOST_STRATA : 0;
    }
    return EBB_OK;
}

static void widen(struct spread *spread, double place)
{
    spread->lowest = MIN(spread->lowest, place);
    spread->highest = MAX(spread->highest, place);
}

static ebb_status mark_below(const struct cut *cut, struct spread *spreads, struct spread *all,
                             ebb_error *error)
{
    const struct split_samples *samples = cut->samples;
    memset(cut->below->words, 0, subset_bytes(samples->count));
    for (uint64_t first = 0; first < samples->count; first += BLOCK_SAMPLES) {
        uint64_t keys[BLOCK_SAMPLES];
        size_t classes[BLOCK_SAMPLES], count = MIN(samples->count - first, BLOCK_SAMPLES);
        TRY(samples->hash(samples->context, first, count, keys, error));
        TRY(read_classes(samples, first, count, classes, error));
        for (size_t i = 0; i < count; i++) {
            double place = split_place(keys[i]);
            widen(&spreads[classes[i]], place);
            widen(all, place);
            if (place < MIN(spreads[classes[i]].limit, all->limit))
                subset_add(cut->below, first + i);
        }
    }
    return EBB_OK;
}

/*
 * In a small set or class every place may lie below the fraction, and its cut then moves down to
 * the highest one. New samples can only raise that, so none that was below the cut comes to lie
 * above it. The one exception is a class of a single sample, which is trained on until it gets a
 * second.
 */
static ebb_status cut_strata(const struct cut *cut, struct spread *spreads, size_t strata,
                             ebb_error *error)
{
    struct spread *all = spreads + strata;
    for (struct spread *spread = spreads; spread <= all; spread++)
        *spread = (struct spread){1, 0, cut->fraction};
    TRY(mark_below(cut, spreads, all, error));
    bool has_moved = false;
    for (struct spread *spread = spreads; spread <= all; spread++) {
        if (spread->highest >= cut->fraction || (spread < all && spread->lowest >= spread->highest))
            continue;
        spread->limit = spread->highest;
        has_moved = true;
    }
    return has_moved ? mark_below(cut, spreads, all, error) : EBB_OK;
}

static ebb_status make_cut(const void *context, ebb_error *error)
{
    const struct cut *cut = context;
    size_t strata = cut->samples->labels ? MOST_STRATA + 1 : 1;
    struct spread *spreads = calloc(strata + 1, sizeof *spreads);
    ebb_status status = spreads ? cut_strata(cut, spreads, strata, error) : fail_memory(error);
    free(spreads);
    return status;
}

/* The two parts that meet at a fraction share what the cache has for it. */
static ebb_status find_below(const struct source_request *request, struct cut cut, ebb_error *error)
{
    const struct split_samples *samples = cut.samples;
    if (!subset_create(cut.below, samples->count))
        return fail_memory(error);
    for (uint64_t sample = 0; cut.fraction == 1 && sample < samples->count; sample++)
        subset_add(cut.below, sample);
    if (cut.fraction == 0 || cut.fraction == 1)
        return EBB_OK;
    struct cache_key key = {"split1", fingerprint(&cut.fraction, sizeof cut.fraction, 0),
                            random_bits(samples->stamp, samples->count)};
    if (samples->labels) {
        key.settings = random_bits(key.settings, MOST_STRATA);
        key.stamp = random_bits(key.stamp, samples->labels->fingerprint);
    }
    return split_mark(
        request, (struct split_marking){make_cut, &cut, cut.below, samples->is_slow, key}, error);
}

ebb_status split_choose(const struct source_request *request, const struct split_samples *samples,
                        struct subset *part, ebb_error *error)
{
    double from = request->options->part_from, to = request->options->part_to;
    if (samples->count == 0)
        return fail(error, EBB_INVALID, "%s has no samples", request->path);
    TRY(source_check_room(request, 2 * subset_bytes(samples->count), "splitting the data", error));
    TRY(find_below(request, (struct cut){samples, to, part}, error));
    struct subset earlier = {0};
    ebb_status status = find_below(request, (struct cut){samples, from, &earlier}, error);
    for (size_t i = 0; status == EBB_OK && i < part->word_count; i++)
        part->words[i].bits &= ~earlier.words[i].bits;
    subset_free(&earlier);
    TRY(status);
    subset_count(part);
    if (part->count)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s has %llu samples, and the part from %g to %g holds none of them. A sample's "
                "contents choose its side, so its copies go with it. Add samples, or change the "
                "share",
                request->path, (unsigned long long)samples->count, from, to);
}

/* ---- Arrays ---- */

/*
 * Adds up a hash of each value with its position. Zeros add nothing, and what the mask hides takes
 * no position, so a sequence keeps its key when it is padded to another length.
 */
static ebb_status hash_array(const struct array *array, const struct array *mask, uint64_t first,
                             size_t count, uint64_t *keys, ebb_error *error)
{
    uint64_t sample_elements = array_sample_elements(array), left = sample_elements;
    uint64_t end = (first + count) * sample_elements, position = 0, sum = 0;
    for (uint64_t index = first * sample_elements; index < end; index += PIECE_ELEMENTS) {
        float values[PIECE_ELEMENTS], shown[PIECE_ELEMENTS];
        size_t length = MIN(end - index, PIECE_ELEMENTS);
        TRY(array_read_in_pass(array, index, length, DTYPE_F32, values, error));
        if (mask)
            TRY(array_read_in_pass(mask, index, length, DTYPE_F32, shown, error));
        for (size_t i = 0; i < length; i++) {
            uint32_t bits;
            memcpy(&bits, &values[i], sizeof bits);
            bool is_shown = !mask || shown[i] != 0;
            position += is_shown;
            sum += is_shown && values[i] != 0 ? random_mix(position << 32 | bits) : 0;
            if (--left)
                continue;
            *keys = random_bits(*keys, sum);
            keys++;
            left = sample_elements;
            position = sum = 0;
        }
    }
    return EBB_OK;
}

static ebb_status hash_arrays(const void *context, uint64_t first, size_t count, uint64_t *keys,
                              ebb_error *error)
{
    const struct split_arrays *inputs = context;
    const struct array *mask = inputs->padding_mask;
    memset(keys, 0, count * sizeof *keys);
    for (size_t i = 0; i < inputs->count; i++) {
        const struct array *array = inputs->arrays[i];
        bool is_masked = mask && shape_equal(&mask->shape, &array->shape);
        TRY(hash_array(array, is_masked ? mask : NULL, first, count, keys, error));
    }
    return EBB_OK;
}

ebb_status split_choose_of_arrays(const struct source_request *request,
                                  const struct split_arrays *inputs, struct subset *part,
                                  ebb_error *error)
{
    struct split_samples samples = {(uint64_t)inputs->arrays[0]->shape.dims[0], hash_arrays, inputs,
                                    .labels = inputs->labels};
    for (size_t i = 0; i < inputs->count; i++) {
        samples.is_slow |= array_bytes(inputs->arrays[i]) > QUICK_PASS_BYTES;
        samples.stamp = random_bits(samples.stamp, inputs->arrays[i]->fingerprint);
    }
    return split_choose(request, &samples, part, error);
}
