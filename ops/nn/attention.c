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

/* Samples, heads and queries. The last is a sum for the gradients of the keys and values. */
static void attention_loops(const struct node *node, struct loop_nest *nest)
{
    const struct attention_attributes *attention = node->attributes;
    bool is_forward = node->op == &op_attention;
    for (int axis = 0; axis <= AXIS_POSITIONS; axis++) {
        struct axis_map map = axis_follows(nest_add_loop(nest, extent_of(node, QUERIES, axis)));
        for (int i = QUERIES; i <= RESULT; i++) {
            int held = attention->layouts[i].axes[axis];
            if (axis == AXIS_POSITIONS && (i == KEYS || i == VALUES))
                continue;
            nest->inputs[i][held] = map;
            if (is_forward == (i == RESULT))
                nest->outputs[is_forward ? 0 : i][held] = map;
        }
        for (int i = ADDED; i <= CONDITION; i++)
            if (node->inputs[i] && node->inputs[i]->shape.dims[axis] != 1)
                nest->inputs[i][axis] = map;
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

static void multiply(struct pool *pool, struct matrix c, bool accumulate, float alpha,
                     struct matrix a, struct matrix b)
{
    if (c.is_transposed)
        multiply(pool, transposed(c), accumulate, alpha, transposed(b), transposed(a));
    else
        gemm_parallel(&(struct gemm){c.rows, c.columns, a.columns, a.data, b.data, c.data, a.stride,
                                     b.stride, c.stride, a.is_transposed, b.is_transposed,
                                     accumulate, alpha},
                      pool);
}

static void clear(struct matrix m)
{
    m = m.is_transposed ? transposed(m) : m;
    for (int64_t row = 0; row < m.rows; row++)
        memset(m.data + row * m.stride, 0, (size_t)m.columns * sizeof *m.data);
}

/* ---- One task ---- */

struct job {
    const struct kernel_call *call;
    struct attention_attributes attention;
    int64_t samples, heads, keys;
    struct blocks queries;
    bool shares_blocks; /* there are too few heads to go round, so all threads work on each block */
    int64_t workers, worker_floats; /* that have scratch */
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
    struct job job = {call, *(const struct attention_attributes *)call->node->attributes,
                      box_extent(call, QUERIES, AXIS_SAMPLES),
                      box_extent(call, QUERIES, AXIS_HEADS),
                      box_extent(call, KEYS, AXIS_POSITIONS)};
    bool is_forward = call->node->op == &op_attention;
    job.shares_blocks = !is_forward && job.samples * job.heads < call->threads;
    job.workers = job.shares_blocks ? 1 : call->threads;
    int64_t buffers = is_forward ? 1 : 2;
    int64_t room = (int64_t)(call->tile_bytes / sizeof(float)) / job.workers / buffers;
    bool is_masked =
        differs_by_query(&call->inputs[ADDED]) || differs_by_query(&call->inputs[CONDITION]);
    int64_t rows =
        MAX(BLOCK_FLOATS * (call->threads / job.workers) / job.keys, LEAST_CACHED_QUERIES);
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
    return (size_t)(job.workers * job.worker_floats) * sizeof(float);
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
    struct matrix head = {(float *)box->data + piece->sample * strides[axes[AXIS_SAMPLES]] +
                              piece->head * strides[axes[AXIS_HEADS]],
                          box->shape.dims[axes[AXIS_POSITIONS]], box->shape.dims[axes[AXIS_WIDTH]],
                          strides[axes[is_transposed ? AXIS_WIDTH : AXIS_POSITIONS]],
                          is_transposed};
    return rows_of(head, operand == KEYS || operand == VALUES ? piece->keys : piece->queries);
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

static struct piece piece_at(const struct job *job, size_t head, struct block queries)
{
    return (struct piece){
        (int64_t)head / job->heads, (int64_t)head % job->heads, queries, {0, job->keys}};
}

static struct pool *block_pool(const struct job *job)
{
    return job->shares_blocks ? job->call->pool : NULL;
}

/* Narrows the piece to the keys that it sees, and gives its scores in the worker's scratch. */
SIMD_INLINE struct matrix score(const struct job *job, struct piece *piece, int worker)
{
    piece->keys = shown_keys(job, piece);
    struct matrix scores = {(float *)job->call->scratch + worker * job->worker_floats,
                            piece->queries.size, piece->keys.size, piece->keys.size};
    multiply(block_pool(job), scores, false, job->attention.scale, input_head(job, QUERIES, piece),
             transposed(input_head(job, KEYS, piece)));
    return scores;
}

SIMD_INLINE void forward_item(void *context, size_t item, int worker)
{
    const struct job *job = context;
    struct block queries = block_take(&job->queries, &item);
    struct piece piece = piece_at(job, item, queries);
    struct matrix weights = score(job, &piece, worker);
    for (int64_t row = 0; row < weights.rows; row++) {
        float *w = weights.data + row * weights.stride;
        softmax_row(job->attention.softmax, mask_at(job, &piece, row), w, w, weights.columns);
        drop_row(job, &piece, row, w);
    }
    multiply(NULL, head_of(job, &job->call->outputs[0], RESULT, &piece), false, 1, weights,
             input_head(job, VALUES, &piece));
}
SIMD_VARIANTS(forward_item);

struct scored_piece {
    const struct job *job;
    struct piece piece;
    struct matrix weights, slopes;
    struct blocks rows;
};

/* Scores become the weights after dropout, and those weights' gradients become the scores'. */
SIMD_INLINE void differentiate_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct scored_piece *scored = context;
    const struct job *job = scored->job;
    const struct piece *piece = &scored->piece;
    int64_t count = piece->keys.size;
    for (int64_t row = block_first(&scored->rows, item); row < block_end(&scored->rows, item);
         row++) {
        float *w = scored->weights.data + row * count, *dw = scored->slopes.data + row * count;
        struct mask_row mask = mask_at(job, piece, row);
        softmax_row(job->attention.softmax, mask, w, w, count);
        drop_row(job, piece, row, dw);
        softmax_gradient_row(job->attention.softmax, mask.condition, w, dw, dw, count);
        drop_row(job, piece, row, w);
    }
}
SIMD_VARIANTS(differentiate_rows);

SIMD_INLINE void add_gradients(const struct job *job, struct piece piece, int worker)
{
    struct pool *pool = block_pool(job);
    struct matrix weights = score(job, &piece, worker), slopes = weights;
    struct matrix dy = input_head(job, RESULT, &piece);
    slopes.data += weights.rows * weights.stride;
    multiply(pool, slopes, false, 1, dy, transposed(input_head(job, VALUES, &piece)));
    struct scored_piece scored = {
        job, piece, weights, slopes,
        blocks_of_rows(weights.rows, weights.columns, pool_threads(pool))};
    pool_run(pool, (size_t)scored.rows.count, differentiate_rows_variants[job->call->isa], &scored);
    float scale = job->attention.scale;
    multiply(pool, gradient_head(job, VALUES, &piece), true, 1, transposed(weights), dy);
    multiply(pool, gradient_head(job, KEYS, &piece), true, scale, transposed(slopes),
             input_head(job, QUERIES, &piece));
    multiply(pool, gradient_head(job, QUERIES, &piece), false, scale, slopes,
             input_head(job, KEYS, &piece));
}

/* An item is a whole head, so that its sums have a fixed order. */
SIMD_INLINE void gradient_item(void *context, size_t item, int worker)
{
    const struct job *job = context;
    struct piece piece = piece_at(job, item, (struct block){0});
    for (int i = KEYS; i <= VALUES; i++)
        if (!job->call->accumulate[i])
            clear(gradient_head(job, i, &piece));
    for (int64_t i = 0; i < job->queries.count; i++) {
        piece.queries = block_at(&job->queries, i);
        add_gradients(job, piece, worker);
    }
}
SIMD_VARIANTS(gradient_item);

static ebb_status attention_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct job job = job_of(call);
    if (call->node->op == &op_attention)
        simd_run(call, (size_t)(job.samples * job.heads * job.queries.count), forward_item, &job);
    else
        pool_run(job.shares_blocks ? NULL : call->pool, (size_t)(job.samples * job.heads),
                 gradient_item_variants[call->isa], &job);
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

struct value *make_attention(struct graph *graph, const struct attention *attention)
{
    struct masking masking = attention->masking;
    masking.scale = 1; /* the products take it for nothing */
    struct attention_attributes attributes = {
        attention->dropout,
        {attention->queries.layout, attention->keys.layout, attention->values.layout, HEADS_FIRST},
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
