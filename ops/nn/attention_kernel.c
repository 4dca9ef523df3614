/*
 * A thread takes a block of one head's queries, and keeps their scores against the keys in scratch
 * that fits its cache. Keys that the masks hide from the whole block are left out. The gradient
 * computes the scores again, so a step keeps only the queries, keys and values.
 */
#include "ops/nn/attention_kernel.h"

#include "ops/gemm/gemm.h"
#include "ops/gemm/panels.h"

#define BLOCK_FLOATS (64 * 1024) /* of scores */
#define MOST_QUERIES 128
#define MOST_QUERIES_IF_MASKED 64 /* shorter blocks follow a causal mask more closely */
#define LEAST_CACHED_QUERIES 32   /* packing the keys costs more than leaving the cache */
#define MOST_IN_ROUND 16

/* A mask this low leaves a weight of exactly 0, in a row that has any higher one. */
#define HIDDEN (-1e30f)
#define KEY_CHUNK 16

/* ---- Matrices ---- */

struct matrix {
    float *data;
    int64_t rows, columns;
    int64_t stride; /* between rows as stored */
    bool is_transposed;
};

static struct matrix transposed(struct matrix m)
{
    return (struct matrix){m.data, m.columns, m.rows, m.stride, !m.is_transposed};
}

static struct matrix rows_of(struct matrix m, struct block rows)
{
    m.data += rows.first * (m.is_transposed ? 1 : m.stride);
    m.rows = rows.size;
    return m;
}

static struct upcoming bytes_of(struct matrix m)
{
    if (m.is_transposed)
        m = transposed(m);
    return (struct upcoming){m.data, m.rows, m.columns * (int64_t)sizeof(float),
                             m.stride * (int64_t)sizeof(float)};
}

/* A head's rows are short and far apart, so each product fetches an operand of a `later` one. */
static void multiply(enum instruction_set isa, struct matrix c, bool accumulate, float alpha,
                     struct matrix a, struct matrix b, struct matrix later)
{
    if (c.is_transposed)
        multiply(isa, transposed(c), accumulate, alpha, transposed(b), transposed(a), later);
    else
        gemm_run(&(struct gemm){c.rows, c.columns, a.columns, a.data, b.data, c.data, a.stride,
                                b.stride, c.stride, a.is_transposed, b.is_transposed, accumulate,
                                alpha, .upcoming = bytes_of(later)},
                 isa, NULL);
}

/* ---- One task ---- */

struct job {
    const struct kernel_call *call;
    struct attention_attributes attention;
    int64_t samples, heads, keys;
    int64_t group; /* of heads that share their keys and values */
    struct blocks queries;
    int64_t stride, worker_floats; /* of a row of scores, and of a thread's scratch */
};

/* Positions within the task's boxes. */
struct piece {
    int64_t sample, head;
    struct block queries, keys;
};

static int64_t box_extent(const struct kernel_call *call, int operand, enum head_axis axis)
{
    const struct attention_attributes *attention = call->node->attributes;
    return call->inputs[operand].shape.dims[attention->layouts[operand].axes[axis]];
}

static bool differs_by_query(const struct tensor *mask)
{
    return mask->whole && mask->whole->dims[AXIS_POSITIONS] > 1;
}

static struct job job_of(const struct kernel_call *call)
{
    struct job job = {call,
                      *(const struct attention_attributes *)call->node->attributes,
                      box_extent(call, QUERIES, AXIS_SAMPLES),
                      box_extent(call, QUERIES, AXIS_HEADS),
                      box_extent(call, KEYS, AXIS_POSITIONS),
                      group_size(call->node)};
    int64_t buffers = is_forward(call->node) ? 1 : 2;
    int64_t room = (int64_t)(call->tile_bytes / sizeof(float)) / call->threads / buffers;
    bool is_masked =
        differs_by_query(&call->inputs[ADDED]) || differs_by_query(&call->inputs[CONDITION]);
    int64_t rows = MAX(BLOCK_FLOATS / job.keys, LEAST_CACHED_QUERIES);
    rows = MIN(rows, room / job.keys);
    rows = MIN(rows, is_masked ? MOST_QUERIES_IF_MASKED : MOST_QUERIES);
    job.queries =
        blocks_within(box_extent(call, QUERIES, AXIS_POSITIONS), MAX(rows, LEAST_QUERIES));
    /* Products read rows of the stage's stride in place. A line more spreads others over the cache.
     */
    bool is_staged = job.keys <= PANEL_MAX_DEPTH && job.queries.size * STAGE_STRIDE <= room;
    job.stride = is_staged ? STAGE_STRIDE : (ceil_div(job.keys, 16) | 1) * 16;
    job.worker_floats = (buffers * job.queries.size + 1) * job.stride;
    return job;
}

size_t attention_scratch_bytes(const struct kernel_call *call)
{
    struct job job = job_of(call);
    return (size_t)(call->threads * job.worker_floats) * sizeof(float);
}

/* Of the plain products: two forward, and four for the gradients. */
double attention_flops(const struct kernel_call *call)
{
    struct job job = job_of(call);
    int64_t widths = box_extent(call, KEYS, AXIS_WIDTH) + box_extent(call, VALUES, AXIS_WIDTH);
    return (is_forward(call->node) ? 2.0 : 4.0) * (double)(job.samples * job.heads) *
           (double)(job.queries.extent * job.keys) * (double)widths;
}

/* [positions, width] of a box that is laid out as that operand is. */
static struct matrix head_of(const struct job *job, const struct tensor *box, int operand,
                             const struct piece *piece)
{
    const int32_t *axes = job->attention.layouts[operand].axes;
    int64_t strides[MAX_RANK];
    shape_strides(&box->shape, strides);
    bool is_transposed = axes[AXIS_WIDTH] != HEAD_AXES - 1;
    bool is_by_key = operand == KEYS || operand == VALUES;
    struct matrix head = {
        (float *)box->data + piece->sample * strides[axes[AXIS_SAMPLES]] +
            piece->head / (is_by_key ? job->group : 1) * strides[axes[AXIS_HEADS]],
        box->shape.dims[axes[AXIS_POSITIONS]], box->shape.dims[axes[AXIS_WIDTH]],
        strides[axes[is_transposed ? AXIS_WIDTH : AXIS_POSITIONS]], is_transposed};
    return rows_of(head, is_by_key ? piece->keys : piece->queries);
}

static struct matrix input_head(const struct job *job, int operand, const struct piece *piece)
{
    return head_of(job, &job->call->inputs[operand], operand, piece);
}

static struct matrix gradient_head(const struct job *job, int operand, const struct piece *piece)
{
    return head_of(job, &job->call->outputs[operand], operand, piece);
}

/* ---- Masks ---- */

SIMD_INLINE const void *mask_start(const struct tensor *mask, const struct piece *piece,
                                   int64_t row, int64_t element_bytes)
{
    if (!mask->whole)
        return NULL;
    int64_t place[] = {piece->sample, piece->head, piece->queries.first + row}, index = 0;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++)
        index = index * mask->shape.dims[axis] + (mask->shape.dims[axis] == 1 ? 0 : place[axis]);
    index = index * row_length(&mask->shape) + piece->keys.first;
    return (const char *)mask->data + index * element_bytes;
}

SIMD_INLINE struct mask_row mask_at(const struct job *job, const struct piece *piece, int64_t row)
{
    return (struct mask_row){mask_start(&job->call->inputs[CONDITION], piece, row, 1),
                             mask_start(&job->call->inputs[ADDED], piece, row, sizeof(float))};
}

/* Whether a row's masks show any of these keys. */
SIMD_INLINE bool shows_any(const struct job *job, struct mask_row mask, int64_t first, int64_t end)
{
    struct softmax_attributes softmax = job->attention.softmax;
    end = MIN(end, job->keys);
    if (first >= end)
        return false;
    if (!mask.added)
        return !mask.condition || !(softmax.fill <= HIDDEN) ||
               !fills_all(softmax, mask.condition + first, end - first);
    int shown = 0;
    for (int64_t i = first; !mask.condition && i < end; i++)
        shown |= !(mask.added[i] <= HIDDEN);
    for (int64_t i = first; mask.condition && i < end; i++)
        shown |=
            !(((mask.condition[i] != 0) == softmax.fills_if ? softmax.fill : 0) + mask.added[i] <=
              HIDDEN);
    return shown;
}

SIMD_INLINE bool shows_chunk(const struct job *job, struct mask_row mask, int64_t chunk)
{
    return shows_any(job, mask, chunk * KEY_CHUNK, (chunk + 1) * KEY_CHUNK);
}

/* From the first key that a query of the piece sees to the last. It has all keys so far. */
SIMD_INLINE struct block shown_keys(const struct job *job, const struct piece *piece)
{
    const struct tensor *inputs = job->call->inputs;
    bool rows_differ = differs_by_query(&inputs[ADDED]) || differs_by_query(&inputs[CONDITION]);
    int64_t chunks = ceil_div(job->keys, KEY_CHUNK), first = chunks, end = 0;
    for (int64_t row = rows_differ ? piece->queries.size : 1; row-- > 0;) {
        struct mask_row mask = mask_at(job, piece, row);
        int64_t low = 0, high = chunks;
        while (low < chunks && !shows_chunk(job, mask, low))
            low++;
        if (low == chunks) /* a row that hides everything weighs the hidden keys */
            return piece->keys;
        if (!shows_any(job, mask, end * KEY_CHUNK, job->keys))
            high = end;
        while (high > end && !shows_chunk(job, mask, high - 1))
            high--;
        first = MIN(first, low);
        end = high;
    }
    return (struct block){first * KEY_CHUNK, MIN(end * KEY_CHUNK, job->keys) - first * KEY_CHUNK};
}

/* With the mask that Dropout draws for the whole [samples, heads, queries, keys]. Returns y, or x
 * if nothing is dropped. */
SIMD_INLINE float *drop_row(const struct job *job, const struct piece *piece, int64_t row, float *x,
                            float *y)
{
    if (job->attention.dropout.threshold == 0)
        return x;
    const struct tensor *queries = &job->call->inputs[QUERIES];
    const int32_t *axes = job->attention.layouts[QUERIES].axes;
    int64_t place[] = {piece->sample, piece->head, piece->queries.first + row}, index = 0;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++)
        index =
            index * queries->whole->dims[axes[axis]] + queries->origin[axes[axis]] + place[axis];
    dropout_apply(job->attention.dropout, job->call->step, index * job->keys + piece->keys.first, x,
                  y, piece->keys.size);
    return y;
}

/* ---- The kernels ---- */

/* Pieces are numbered by sample, head of keys, block of queries, and head within the group. */
static struct piece piece_at(const struct job *job, int64_t number)
{
    size_t rest = (size_t)(number / job->group);
    struct block queries = block_take(&job->queries, &rest);
    int64_t head = (int64_t)rest * job->group + number % job->group;
    return (struct piece){head / job->heads, head % job->heads, queries, {0, job->keys}};
}

/* An operand of the piece that this thread is likely to take next. Nothing, past the last. */
static struct matrix coming_head(const struct job *job, int operand, int64_t number)
{
    if (number >= job->samples * job->heads * job->queries.count)
        return (struct matrix){0};
    struct piece piece = piece_at(job, number);
    return input_head(job, operand, &piece);
}

/* A thread's scratch holds the weights, then their gradients, and last one spare row. */
static struct matrix buffer_of(const struct job *job, const struct piece *piece, int owner,
                               int buffer)
{
    int64_t rows = piece->queries.size;
    float *scratch = (float *)job->call->scratch + owner * job->worker_floats;
    return (struct matrix){scratch + buffer * rows * job->stride, rows, piece->keys.size,
                           job->stride};
}

/* Narrows the piece to the keys that it sees, and gives its scores. */
SIMD_INLINE struct matrix score(const struct job *job, struct piece *piece, int owner)
{
    piece->keys = shown_keys(job, piece);
    struct matrix scores = buffer_of(job, piece, owner, 0);
    multiply(job->call->isa, scores, false, job->attention.scale, input_head(job, QUERIES, piece),
             transposed(input_head(job, KEYS, piece)), input_head(job, VALUES, piece));
    return scores;
}

SIMD_INLINE void forward_item(void *context, size_t item, int worker)
{
    const struct job *job = context;
    struct piece piece = piece_at(job, (int64_t)item);
    struct matrix weights = score(job, &piece, worker);
    for (int64_t row = 0; row < weights.rows; row++) {
        float *w = weights.data + row * weights.stride;
        float share =
            exponentiate_row(job->attention.softmax, mask_at(job, &piece, row), w, weights.columns);
        drop_row(job, &piece, row, w, w);
#pragma omp simd
        for (int64_t i = 0; i < weights.columns; i++)
            w[i] *= share;
    }
    multiply(job->call->isa, head_of(job, &job->call->outputs[0], RESULT, &piece), false, 1,
             weights, input_head(job, VALUES, &piece),
             coming_head(job, KEYS, (int64_t)item + job->call->threads));
}
SIMD_VARIANTS(forward_item);

/* Scores become the weights after dropout, and those weights' gradients become the scores'. */
SIMD_INLINE void differentiate_row(const struct job *job, const struct piece *piece, int64_t row,
                                   float *w, float *dw, float *spare)
{
    int64_t count = piece->keys.size;
    struct softmax_attributes softmax = job->attention.softmax;
    struct mask_row mask = mask_at(job, piece, row);
    float share = exponentiate_row(softmax, mask, w, count);
    const float *kept = drop_row(job, piece, row, w, spare);
    float mean = row_dot(kept, dw, count) * share;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float weight = kept[i] * share;
        dw[i] = weight * dw[i] - w[i] * share * mean;
        w[i] = weight;
    }
    /* A filled score has no gradient. */
    softmax.fill = 0;
    fill_row(softmax, mask.condition, dw, count);
}

/* Sets the queries' gradient. Leaves the weights after dropout, and the scores' gradient. */
SIMD_INLINE void differentiate_piece(const struct job *job, struct piece *piece, int owner)
{
    struct matrix weights = score(job, piece, owner), slopes = buffer_of(job, piece, owner, 1);
    multiply(job->call->isa, slopes, false, 1, input_head(job, RESULT, piece),
             transposed(input_head(job, VALUES, piece)), gradient_head(job, QUERIES, piece));
    for (int64_t row = 0; row < weights.rows; row++)
        differentiate_row(job, piece, row, weights.data + row * job->stride,
                          slopes.data + row * job->stride, buffer_of(job, piece, owner, 2).data);
    multiply(job->call->isa, gradient_head(job, QUERIES, piece), false, job->attention.scale,
             slopes, input_head(job, KEYS, piece), gradient_head(job, KEYS, piece));
}

/* Adds what such a piece gives to the gradient of the KEYS or VALUES, within a range of them. */
static void add_to_gradient(const struct job *job, const struct piece *piece, int owner,
                            int operand, struct block range, struct matrix later)
{
    int64_t first = MAX(range.first - piece->keys.first, 0);
    int64_t end = MIN(range.first + range.size - piece->keys.first, piece->keys.size);
    if (first >= end)
        return;
    struct block part = {first, end - first};
    bool is_keys = operand == KEYS;
    multiply(job->call->isa, rows_of(gradient_head(job, operand, piece), part), true,
             is_keys ? job->attention.scale : 1,
             rows_of(transposed(buffer_of(job, piece, owner, is_keys)), part),
             input_head(job, is_keys ? QUERIES : RESULT, piece), later);
}

/* An item is a whole head of keys, so that its sums have a fixed order. */
SIMD_INLINE void gradient_of_head(void *context, size_t item, int worker)
{
    const struct job *job = context;
    int64_t count = job->group * job->queries.count;
    for (int64_t i = 0; i < count; i++) {
        struct piece piece = piece_at(job, (int64_t)item * count + i);
        differentiate_piece(job, &piece, worker);
        add_to_gradient(job, &piece, worker, KEYS, piece.keys, gradient_head(job, VALUES, &piece));
        int64_t next = i + 1 < count ? (int64_t)item * count + i + 1
                                     : ((int64_t)item + job->call->threads) * count;
        add_to_gradient(job, &piece, worker, VALUES, piece.keys, coming_head(job, KEYS, next));
    }
}
SIMD_VARIANTS(gradient_of_head);

/* Each thread differentiates one piece, and then adds what all of them give to some of the keys. */
struct round {
    const struct job *job;
    int count;
    struct piece pieces[MOST_IN_ROUND];
    struct block keys; /* that any of them sees */
    struct blocks parts;
};

SIMD_INLINE void begin_round(void *context, size_t item, int worker)
{
    (void)worker;
    struct round *round = context;
    differentiate_piece(round->job, &round->pieces[item], (int)item);
}
SIMD_VARIANTS(begin_round);

static void end_round(void *context, size_t item, int worker)
{
    (void)worker;
    const struct round *round = context;
    struct block part = block_take(&round->parts, &item);
    part.first += round->keys.first;
    for (int i = 0; i < round->count; i++)
        add_to_gradient(round->job, &round->pieces[i], i, item ? VALUES : KEYS, part,
                        (struct matrix){0});
}

static void gradient_in_rounds(const struct job *job, int64_t pieces)
{
    const struct kernel_call *call = job->call;
    struct round round = {job};
    for (int64_t done = 0; done < pieces; done += round.count) {
        round.count = (int)MIN(MIN(call->threads, MOST_IN_ROUND), pieces - done);
        for (int i = 0; i < round.count; i++)
            round.pieces[i] = piece_at(job, done + i);
        simd_run(call, (size_t)round.count, begin_round, &round);
        int64_t first = job->keys, end = 0;
        for (int i = 0; i < round.count; i++) {
            first = MIN(first, round.pieces[i].keys.first);
            end = MAX(end, round.pieces[i].keys.first + round.pieces[i].keys.size);
        }
        round.keys = (struct block){first, end - first};
        round.parts = blocks_within(end - first, ceil_div(end - first, ceil_div(call->threads, 2)));
        pool_run(call->pool, 2 * (size_t)round.parts.count, end_round, &round);
    }
}

static void clear_gradient(void *context, size_t item, int worker)
{
    (void)worker;
    const struct kernel_call *call = ((const struct job *)context)->call;
    int operand = item ? VALUES : KEYS;
    if (!call->accumulate[operand])
        memset(call->outputs[operand].data, 0, tensor_bytes(&call->outputs[operand]));
}

ebb_status attention_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call);
    int64_t pieces = job.samples * job.heads * job.queries.count;
    if (is_forward(call->node)) {
        simd_run(call, (size_t)pieces, forward_item, &job);
        return EBB_OK;
    }
    pool_run(call->pool, 2, clear_gradient, &job);
    /* Whole heads need no waiting between threads, and so serve if they keep them evenly busy. */
    int64_t key_heads = job.samples * job.heads / job.group;
    if (key_heads % call->threads == 0 || key_heads >= 8 * (int64_t)call->threads)
        simd_run(call, (size_t)key_heads, gradient_of_head, &job);
    else
        gradient_in_rounds(&job, pieces);
    return EBB_OK;
}
