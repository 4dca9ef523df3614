/*
 * A thread takes a block of one head's queries, and keeps their scores against the keys in scratch
 * that fits its cache. Keys that the masks hide from the whole block are left out. The gradient
 * computes the scores again, so a step keeps only the queries, keys and values.
 */
#include "ops/nn/attention.h"

#include "ops/blas.h"
#include "ops/norm/softmax_rows.h"

#define BLOCK_FLOATS (64 * 1024) /* of scores */
#define MOST_QUERIES 128
#define MOST_QUERIES_IF_MASKED 64 /* shorter blocks follow a causal mask more closely */
#define LEAST_CACHED_QUERIES 32   /* packing the keys costs more than leaving the cache */
#define LEAST_QUERIES 16          /* however small the tiles */
#define MOST_IN_ROUND 16

/* A mask this low leaves a weight of exactly 0, in a row that has any higher one. */
#define HIDDEN (-1e30f)
#define KEY_CHUNK 16

/* The inputs. The gradient's has the result's gradient too, and an output for each of the first. */
enum { QUERIES, KEYS, VALUES, RESULT, ADDED, CONDITION };

struct attention_attributes {
    struct dropout dropout;
    struct head_layout layouts[RESULT + 1];
    struct softmax_attributes softmax; /* with a scale of 1 */
    float scale;
};

static const struct op_def op_attention, op_attention_gradient;

static int64_t extent_of(const struct node *node, int operand, enum head_axis axis)
{
    const struct attention_attributes *attention = node->attributes;
    return node->inputs[operand]->shape.dims[attention->layouts[operand].axes[axis]];
}

static ebb_status attention_infer(struct node *node, ebb_error *error)
{
    (void)error;
    const struct attention_attributes *attention = node->attributes;
    struct value *y = node->outputs[0];
    y->dtype = DTYPE_F32;
    y->shape.rank = HEAD_AXES;
    for (int axis = 0; axis < HEAD_AXES; axis++)
        y->shape.dims[attention->layouts[RESULT].axes[axis]] =
            extent_of(node, axis == AXIS_WIDTH ? VALUES : QUERIES, axis);
    return EBB_OK;
}

static ebb_status gradient_infer(struct node *node, ebb_error *error)
{
    (void)error;
    for (int i = QUERIES; i <= VALUES; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = node->inputs[i]->shape;
    }
    return EBB_OK;
}

static void attention_gradient(struct graph *graph, const struct node *node,
                               struct value *const *dy, struct value **dx)
{
    struct value *const *x = node->inputs;
    graph_add_node(graph, &op_attention_gradient, node->attributes,
                   INPUTS(x[QUERIES], x[KEYS], x[VALUES], dy[0], x[ADDED], x[CONDITION]), dx,
                   VALUES + 1);
}

static int64_t group_size(const struct node *node)
{
    return extent_of(node, QUERIES, AXIS_HEADS) / extent_of(node, KEYS, AXIS_HEADS);
}

/* Samples, heads of keys and queries. The last is a sum for the keys' and values' gradients. */
static void attention_loops(const struct node *node, struct loop_nest *nest)
{
    const struct attention_attributes *attention = node->attributes;
    bool is_forward = node->op == &op_attention;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++) {
        int64_t group = axis == AXIS_HEADS ? group_size(node) : 1;
        int loop = nest_add_loop(nest, extent_of(node, QUERIES, axis) / group);
        for (int i = QUERIES; i <= RESULT; i++) {
            int held = attention->layouts[i].axes[axis];
            bool is_by_key = i == KEYS || i == VALUES;
            if (axis == AXIS_POSITIONS && is_by_key)
                continue;
            struct axis_map map = axis_in_groups(loop, is_by_key ? 1 : group);
            nest->inputs[i][held] = map;
            if (is_forward == (i == RESULT))
                nest->outputs[is_forward ? 0 : i][held] = map;
        }
        for (int i = ADDED; i <= CONDITION; i++)
            if (node->inputs[i] && node->inputs[i]->shape.dims[axis] != 1)
                nest->inputs[i][axis] = axis_in_groups(loop, group);
    }
    nest->loops[AXIS_POSITIONS].grain = LEAST_QUERIES;
}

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

static void multiply(struct matrix c, bool accumulate, float alpha, struct matrix a,
                     struct matrix b)
{
    if (c.is_transposed)
        multiply(transposed(c), accumulate, alpha, transposed(b), transposed(a));
    else
        gemm_serial(&(struct gemm){c.rows, c.columns, a.columns, a.data, b.data, c.data, a.stride,
                                   b.stride, c.stride, a.is_transposed, b.is_transposed, accumulate,
                                   alpha});
}

/* ---- One task ---- */

struct job {
    const struct kernel_call *call;
    struct attention_attributes attention;
    int64_t samples, heads, keys;
    int64_t group; /* of heads that share their keys and values */
    struct blocks queries;
    int64_t worker_floats; /* of scratch */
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
    int64_t buffers = call->node->op == &op_attention ? 1 : 2;
    int64_t room = (int64_t)(call->tile_bytes / sizeof(float)) / call->threads / buffers;
    bool is_masked =
        differs_by_query(&call->inputs[ADDED]) || differs_by_query(&call->inputs[CONDITION]);
    int64_t rows = MAX(BLOCK_FLOATS / job.keys, LEAST_CACHED_QUERIES);
    rows = MIN(rows, room / job.keys);
    rows = MIN(rows, is_masked ? MOST_QUERIES_IF_MASKED : MOST_QUERIES);
    job.queries =
        blocks_within(box_extent(call, QUERIES, AXIS_POSITIONS), MAX(rows, LEAST_QUERIES));
    job.worker_floats = ceil_div(buffers * job.queries.size * job.keys, 16) * 16;
    return job;
}

static size_t attention_scratch_bytes(const struct kernel_call *call)
{
    struct job job = job_of(call);
    return (size_t)(call->threads * job.worker_floats) * sizeof(float);
}

/* Of the plain products: two forward, and four for the gradients. */
static double attention_flops(const struct kernel_call *call)
{
    struct job job = job_of(call);
    int64_t widths = box_extent(call, KEYS, AXIS_WIDTH) + box_extent(call, VALUES, AXIS_WIDTH);
    return (call->node->op == &op_attention ? 2.0 : 4.0) * (double)(job.samples * job.heads) *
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

SIMD_INLINE bool shows_chunk(const struct job *job, struct mask_row mask, int64_t chunk)
{
    struct softmax_attributes softmax = job->attention.softmax;
    int64_t first = chunk * KEY_CHUNK, end = MIN(first + KEY_CHUNK, job->keys);
    int shown = 0;
    for (int64_t i = first; i < end; i++) {
        bool is_filled = mask.condition && (mask.condition[i] != 0) == softmax.fills_if;
        shown |= !((is_filled ? softmax.fill : 0) + (mask.added ? mask.added[i] : 0) <= HIDDEN);
    }
    return shown;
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
        while (high > end && !shows_chunk(job, mask, high - 1))
            high--;
        first = MIN(first, low);
        end = high;
    }
    return (struct block){first * KEY_CHUNK, MIN(end * KEY_CHUNK, job->keys) - first * KEY_CHUNK};
}

/* With the mask that Dropout draws for the whole [samples, heads, queries, keys]. */
SIMD_INLINE void drop_row(const struct job *job, const struct piece *piece, int64_t row, float *x)
{
    if (job->attention.dropout.threshold == 0)
        return;
    const struct tensor *queries = &job->call->inputs[QUERIES];
    const int32_t *axes = job->attention.layouts[QUERIES].axes;
    int64_t place[] = {piece->sample, piece->head, piece->queries.first + row}, index = 0;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++)
        index =
            index * queries->whole->dims[axes[axis]] + queries->origin[axes[axis]] + place[axis];
    dropout_apply(job->attention.dropout, job->call->step, index * job->keys + piece->keys.first, x,
                  x, piece->keys.size);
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

/* Buffer 0 of a thread's scratch holds the weights, and buffer 1 their gradients. */
static struct matrix buffer_of(const struct job *job, const struct piece *piece, int owner,
                               int buffer)
{
    int64_t rows = piece->queries.size, columns = piece->keys.size;
    float *scratch = (float *)job->call->scratch + owner * job->worker_floats;
    return (struct matrix){scratch + buffer * rows * columns, rows, columns, columns};
}

/* Narrows the piece to the keys that it sees, and gives its scores. */
SIMD_INLINE struct matrix score(const struct job *job, struct piece *piece, int owner)
{
    piece->keys = shown_keys(job, piece);
    struct matrix scores = buffer_of(job, piece, owner, 0);
    multiply(scores, false, job->attention.scale, input_head(job, QUERIES, piece),
             transposed(input_head(job, KEYS, piece)));
    return scores;
}

SIMD_INLINE void forward_item(void *context, size_t item, int worker)
{
    const struct job *job = context;
    struct piece piece = piece_at(job, (int64_t)item);
    struct matrix weights = score(job, &piece, worker);
    for (int64_t row = 0; row < weights.rows; row++) {
        float *w = weights.data + row * weights.stride;
        softmax_row(job->attention.softmax, mask_at(job, &piece, row), w, w, weights.columns);
        drop_row(job, &piece, row, w);
    }
    multiply(head_of(job, &job->call->outputs[0], RESULT, &piece), false, 1, weights,
             input_head(job, VALUES, &piece));
}
SIMD_VARIANTS(forward_item);

/* Sets the queries' gradient. Leaves the weights after dropout, and the scores' gradient. */
SIMD_INLINE void differentiate_piece(const struct job *job, struct piece *piece, int owner)
{
    struct matrix weights = score(job, piece, owner), slopes = buffer_of(job, piece, owner, 1);
    multiply(slopes, false, 1, input_head(job, RESULT, piece),
             transposed(input_head(job, VALUES, piece)));
    for (int64_t row = 0, count = weights.columns; row < weights.rows; row++) {
        float *w = weights.data + row * weights.stride, *dw = slopes.data + row * slopes.stride;
        struct mask_row mask = mask_at(job, piece, row);
        softmax_row(job->attention.softmax, mask, w, w, count);
        drop_row(job, piece, row, dw);
        softmax_gradient_row(job->attention.softmax, mask.condition, w, dw, dw, count);
        drop_row(job, piece, row, w);
    }
    multiply(gradient_head(job, QUERIES, piece), false, job->attention.scale, slopes,
             input_head(job, KEYS, piece));
}

/* Adds what such a piece gives to the gradient of the KEYS or VALUES, within a range of them. */
static void add_to_gradient(const struct job *job, const struct piece *piece, int owner,
                            int operand, struct block range)
{
    int64_t first = MAX(range.first - piece->keys.first, 0);
    int64_t end = MIN(range.first + range.size - piece->keys.first, piece->keys.size);
    if (first >= end)
        return;
    struct block part = {first, end - first};
    bool is_keys = operand == KEYS;
    multiply(rows_of(gradient_head(job, operand, piece), part), true,
             is_keys ? job->attention.scale : 1,
             rows_of(transposed(buffer_of(job, piece, owner, is_keys)), part),
             input_head(job, is_keys ? QUERIES : RESULT, piece));
}

/* An item is a whole head of keys, so that its sums have a fixed order. */
SIMD_INLINE void gradient_of_head(void *context, size_t item, int worker)
{
    const struct job *job = context;
    int64_t count = job->group * job->queries.count;
    for (int64_t i = 0; i < count; i++) {
        struct piece piece = piece_at(job, (int64_t)item * count + i);
        differentiate_piece(job, &piece, worker);
        for (int operand = KEYS; operand <= VALUES; operand++)
            add_to_gradient(job, &piece, worker, operand, piece.keys);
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
        add_to_gradient(round->job, &round->pieces[i], i, item ? VALUES : KEYS, part);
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

static ebb_status attention_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call);
    int64_t pieces = job.samples * job.heads * job.queries.count;
    if (call->node->op == &op_attention) {
        simd_run(call, (size_t)pieces, forward_item, &job);
        return EBB_OK;
    }
    for (int i = KEYS; i <= VALUES; i++)
        if (!call->accumulate[i])
            memset(call->outputs[i].data, 0, tensor_bytes(&call->outputs[i]));
    /* Whole heads need no waiting between threads, and so serve if they keep them evenly busy. */
    int64_t key_heads = job.samples * job.heads / job.group;
    if (key_heads % call->threads == 0 || key_heads >= 8 * (int64_t)call->threads)
        simd_run(call, (size_t)key_heads, gradient_of_head, &job);
    else
        gradient_in_rounds(&job, pieces);
    return EBB_OK;
}

#define ATTENTION_KERNEL                                                                           \
    .attribute_bytes = sizeof(struct attention_attributes), .loops = attention_loops,              \
    .scratch_bytes = attention_scratch_bytes, .flops = attention_flops, .run = attention_run,      \
    .halves_tiles = true, .is_heavy = true, .reads_step = true

static const struct op_def op_attention = {
    .name = "Attention",
    .infer = attention_infer,
    .gradient = attention_gradient,
    ATTENTION_KERNEL,
};

static const struct op_def op_attention_gradient = {
    .name = "AttentionGradient",
    .infer = gradient_infer,
    ATTENTION_KERNEL,
};

struct value *make_attention(struct graph *graph, const struct attention *attention,
                             struct head_layout result_layout)
{
    struct masking masking = attention->masking;
    masking.scale = 1; /* the products take it for nothing */
    struct attention_attributes attributes = {attention->dropout,
                                              {attention->queries.layout, attention->keys.layout,
                                               attention->values.layout, result_layout},
                                              softmax_of(&masking),
                                              attention->masking.scale};
    return graph_add(graph, &op_attention, &attributes,
                     INPUTS(attention->queries.value, attention->keys.value,
                            attention->values.value, NULL, masking.added, masking.condition));
}

bool is_attention(const struct node *node, struct head_layout *result_layout)
{
    if (!node || node->op != &op_attention)
        return false;
    *result_layout = ((const struct attention_attributes *)node->attributes)->layouts[RESULT];
    return true;
}

void attention_set_result_layout(struct node *node, struct head_layout layout)
{
    ((struct attention_attributes *)node->attributes)->layouts[RESULT] = layout;
}
