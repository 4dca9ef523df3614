#include "runtime/train/packing.h"

#include "base/sizes.h"
#include "ops/training/loss.h"

#include <math.h>

#define PIECE_ELEMENTS 256
#define SHORTEST_ROW 8

/* Attention's work grows with a row. One has at most two padded samples, or this many tokens. */
#define USUAL_ROW_LIMIT 512

/* Labels come in quarters of the tokens, so that few programs serve all batches. */
#define LABEL_STEPS 4

/* A batch that keeps more of its tokens than this, and most of its logits, stays as it is. */
#define MOST_KEPT_SHARE (15.0 / 16)

static ebb_status read_sample(const struct padded_batch *batch, int slot, uint32_t index,
                              int64_t first, int64_t count, int64_t *elements, ebb_error *error)
{
    return batch->read(batch->context, slot, (uint64_t)(index * batch->padded + first),
                       (size_t)count, elements, error);
}

/* ---- Laying out ---- */

struct layout_job {
    struct packing *packing;
    const struct padded_batch *batch;
    bool shares_prefixes;
    ebb_status status; /* the first failure to read, which sorting cannot pass on */
    ebb_error *error;
};

/* No token predicts the first label. */
static ebb_status find_labels(const struct padded_batch *batch, struct packed_sample *sample,
                              ebb_error *error)
{
    for (int64_t first = 1; first < batch->padded; first += PIECE_ELEMENTS) {
        int64_t labels[PIECE_ELEMENTS], count = MIN(PIECE_ELEMENTS, batch->padded - first);
        TRY(read_sample(batch, EBB_LABELS, sample->index, first, count, labels, error));
        for (int64_t i = 0; i < count; i++) {
            if (labels[i] != IGNORED_LABEL) {
                sample->labels++;
                sample->length = first + i;
            }
        }
    }
    return EBB_OK;
}

static int compare(int64_t a, int64_t b)
{
    return (a > b) - (a < b);
}

/* Returns how many tokens the two can share, and sets the order of their ids. */
static int64_t common_prefix(struct layout_job *job, const struct packed_sample *a,
                             const struct packed_sample *b, int *order)
{
    int64_t length = job->shares_prefixes ? MIN(a->length, b->length) : 0;
    *order = compare(a->length, b->length);
    for (int64_t first = 0; first < length; first += PIECE_ELEMENTS) {
        int64_t ids[2][PIECE_ELEMENTS], count = MIN(PIECE_ELEMENTS, length - first);
        for (int i = 0; i < 2 && job->status == EBB_OK; i++)
            job->status =
                read_sample(job->batch, 0, (i ? b : a)->index, first, count, ids[i], job->error);
        if (job->status != EBB_OK)
            return 0;
        for (int64_t i = 0; i < count; i++) {
            if (ids[0][i] != ids[1][i]) {
                *order = compare(ids[0][i], ids[1][i]);
                return first + i;
            }
        }
    }
    return length;
}

static int by_row_and_ids(const void *left, const void *right, void *job)
{
    const struct packed_sample *a = left, *b = right;
    int order = compare(a->row, b->row);
    if (order == 0)
        common_prefix(job, a, b, &order);
    return order ? order : compare(a->index, b->index);
}

static int longest_first(const void *left, const void *right)
{
    const struct packed_sample *a = left, *b = right;
    return a->length != b->length ? compare(b->length, a->length) : compare(a->index, b->index);
}

/* The longest first, each to the emptiest row. Every row holds the `common` tokens once. */
static void deal_to_rows(struct packing *packing, int64_t rows, int64_t common)
{
    int64_t *loads = packing->loads.items;
    for (int64_t row = 0; row < rows; row++)
        loads[row] = 0;
    qsort(packing->samples.items, packing->samples.count, sizeof *packing->samples.items,
          longest_first);
    FOR_EACH (sample, &packing->samples) {
        sample->row = 0;
        for (uint32_t row = 1; row < rows; row++)
            sample->row = loads[row] < loads[sample->row] ? row : sample->row;
        loads[sample->row] += sample->length - common + 1;
    }
}

/* Returns the length of the longest row. */
static int64_t lay_out(struct layout_job *job, int64_t rows, int64_t common)
{
    struct packing *packing = job->packing;
    deal_to_rows(packing, rows, common);
    qsort_r(packing->samples.items, packing->samples.count, sizeof *packing->samples.items,
            by_row_and_ids, job);
    int64_t longest = 0, end = 0;
    FOR_EACH (sample, &packing->samples) {
        bool follows = sample > packing->samples.items && sample[-1].row == sample->row;
        sample->shared = follows ? common_prefix(job, sample - 1, sample, &(int){0}) : 0;
        sample->start = follows ? end : 0;
        end = sample->start + sample->length - sample->shared;
        longest = MAX(longest, end);
    }
    return longest;
}

/* 8, 10, 12, 14, 16, 20, 24 and so on, so that less than a fifth is padding. */
static int64_t row_length_for(int64_t used)
{
    int64_t step = 2;
    while (8 * step < used)
        step *= 2;
    return MAX(ceil_div(used, step) * step, SHORTEST_ROW);
}

/*
 * A row longer than a padded sample has a mask within half a tile, so that it adds no tasks to what
 * the budget was checked for. Dropout's masks follow the layout, which must then ignore the tile.
 */
static int64_t row_limit(int64_t padded, struct packing_options options)
{
    int64_t fitting = options.has_dropout ? 0 : (int64_t)sqrt((double)options.tile_bytes / 2);
    return MAX(padded, MIN(MAX(2 * padded, USUAL_ROW_LIMIT), fitting));
}

/* The fewest rows within the limit, unless a row for each sample takes less. */
static void choose_rows(struct layout_job *job, int64_t limit, struct sequence_cut *cut)
{
    const struct packing *packing = job->packing;
    int64_t samples = (int64_t)packing->samples.count, rows = 1;
    int64_t used = lay_out(job, 1, 0), common = packing->samples.items[0].length, longest = 0;
    FOR_EACH (sample, &packing->samples) {
        common = sample > packing->samples.items ? MIN(common, sample->shared) : common;
        longest = MAX(longest, sample->length);
    }
    while (used > limit && rows < samples) {
        rows = MIN(ceil_div(rows * used, limit), samples);
        used = lay_out(job, rows, common);
    }
    cut->rows = samples;
    cut->length = MIN(row_length_for(longest), cut->padded);
    int64_t length = MIN(row_length_for(used), limit);
    if (rows * length > cut->rows * cut->length) {
        lay_out(job, samples, common);
        return;
    }
    cut->rows = rows;
    cut->length = length;
}

ebb_status packing_choose(struct packing *packing, const struct padded_batch *batch,
                          struct packing_options options, ebb_error *error)
{
    packing->cut = (struct sequence_cut){0};
    packing->samples.count = 0;
    if (!vector_reserve(&packing->samples, batch->samples) ||
        !vector_reserve(&packing->loads, batch->samples))
        return fail_memory(error);
    int64_t labels = 0, all = (int64_t)batch->samples * batch->padded;
    for (uint32_t index = 0; index < batch->samples; index++) {
        struct packed_sample sample = {index};
        TRY(find_labels(batch, &sample, error));
        labels += sample.labels;
        if (sample.labels > 0)
            packing->samples.items[packing->samples.count++] = sample;
    }
    struct layout_job job = {packing, batch, !options.has_dropout, EBB_OK, error};
    struct sequence_cut cut = {batch->padded, SHORTEST_ROW, .rows = 1};
    if (labels > 0)
        choose_rows(&job, row_limit(batch->padded, options), &cut);
    TRY(job.status);
    int64_t tokens = cut.rows * cut.length;
    int64_t step = options.skips_unlabelled ? tokens : ceil_div(tokens, LABEL_STEPS);
    cut.labels = MIN(MAX(ceil_div(labels, step), 1) * step, all);
    if ((double)tokens <= MOST_KEPT_SHARE * (double)all || cut.labels + step <= all)
        packing->cut = cut;
    return EBB_OK;
}

void packing_free(struct packing *packing)
{
    vector_free(&packing->samples);
    vector_free(&packing->loads);
}

/* ---- Reading ---- */

/* The part of a port that is asked for. */
struct window {
    int port;
    int64_t first, end;
    int64_t *elements;
};

/* Where a token lies, with the rows end to end. The first sample of a row shares nothing. */
static int64_t place_of(const struct packing *packing, const struct packed_sample *sample,
                        int64_t position)
{
    while (position < sample->shared)
        sample--;
    return sample->row * packing->cut.length + sample->start + position - sample->shared;
}

static int64_t seen_until(const struct packing *packing, const struct packed_sample *sample,
                          int64_t position)
{
    const struct packed_sample *last = packing->samples.items + packing->samples.count - 1;
    while (sample < last && position < sample[1].shared)
        sample++;
    return sample->start + sample->length - sample->shared;
}

static ebb_status read_tokens(const struct packing *packing, const struct padded_batch *batch,
                              const struct packed_sample *sample, struct window window,
                              ebb_error *error)
{
    int64_t shift = place_of(packing, sample, sample->shared) - sample->shared;
    int64_t first = MAX(sample->shared, window.first - shift);
    int64_t end = MIN(sample->length, window.end - shift);
    if (first >= end)
        return EBB_OK;
    int64_t *out = window.elements + (first + shift - window.first);
    if (window.port == 0)
        return read_sample(batch, 0, sample->index, first, end - first, out, error);
    for (int64_t position = first; position < end; position++)
        *out++ = window.port == PACKED_POSITIONS ? position : seen_until(packing, sample, position);
    return EBB_OK;
}

/* `number` is that of the sample's first label, among all. */
static ebb_status read_labels(const struct packing *packing, const struct padded_batch *batch,
                              const struct packed_sample *sample, int64_t number,
                              struct window window, ebb_error *error)
{
    if (number + sample->labels <= window.first)
        return EBB_OK;
    for (int64_t first = 0; first < sample->length && number < window.end;
         first += PIECE_ELEMENTS) {
        int64_t labels[PIECE_ELEMENTS], count = MIN(PIECE_ELEMENTS, sample->length - first);
        TRY(read_sample(batch, EBB_LABELS, sample->index, first + 1, count, labels, error));
        for (int64_t i = 0; i < count && number < window.end; i++) {
            if (labels[i] != IGNORED_LABEL && number >= window.first)
                window.elements[number - window.first] =
                    window.port == EBB_LABELS ? labels[i] : place_of(packing, sample, first + i);
            number += labels[i] != IGNORED_LABEL;
        }
    }
    return EBB_OK;
}

ebb_status packing_read(const struct packing *packing, const struct padded_batch *batch, int port,
                        uint64_t first, size_t count, int64_t *elements, ebb_error *error)
{
    struct window window = {port, (int64_t)first, (int64_t)(first + count), elements};
    /* What fills a row up is token 0 at position 0, which sees only itself. */
    for (int64_t place = window.first; place < window.end; place++)
        elements[place - window.first] = port == EBB_LABELS ? IGNORED_LABEL
                                         : port == PACKED_SEEN_UNTIL
                                             ? place % packing->cut.length + 1
                                             : 0;
    int64_t labels = 0;
    FOR_EACH (sample, &packing->samples) {
        TRY(port == EBB_LABELS || port == PACKED_SCORED
                ? read_labels(packing, batch, sample, labels, window, error)
                : read_tokens(packing, batch, sample, window, error));
        labels += sample->labels;
    }
    return EBB_OK;
}
