#include "ops/nn/cached_attention.h"

#include "base/sizes.h"
#include "base/vector_math.h"
#include "ops/blocks.h"
#include "ops/simd.h"

#include <math.h>
#include <string.h>

#define KEYS_AT_ONCE 64

/* Multiply-adds. Less is not worth handing to another thread. */
#define LEAST_ITEM_WORK 16384

enum { CACHE_HEADS, CACHE_POSITIONS, CACHE_WIDTH, CACHE_RANK };
enum { FLOW_TOKENS = 1, FLOW_HEADS, FLOW_WIDTH, FLOW_RANK };

/* ---- (cache, rows, positions) -> the cache with those rows ---- */

static ebb_status store_infer(struct node *node, ebb_error *error)
{
    const struct value *cache = node->inputs[0], *rows = node->inputs[1];
    const struct value *positions = node->inputs[2];
    const int64_t *dims = cache->shape.dims;
    if (cache->kind != VALUE_STATE || cache->dtype != DTYPE_F32 ||
        cache->shape.rank != CACHE_RANK || positions->dtype != DTYPE_I64 ||
        positions->shape.rank != 1 || rows->dtype != DTYPE_F32 ||
        !shape_equal(&rows->shape,
                     &SHAPE(1, positions->shape.dims[0], dims[CACHE_HEADS], dims[CACHE_WIDTH])))
        return fail(error, EBB_INVALID, "cannot keep %s in a cache of %s",
                    format_shape(&rows->shape).text, format_shape(&cache->shape).text);
    return infer_like_input(node, error);
}

static void store_loops(const struct node *node, struct loop_nest *nest)
{
    for (int axis = 0; axis < CACHE_RANK; axis++)
        nest->inputs[0][axis] = nest->outputs[0][axis] =
            axis_follows(nest_add_loop(nest, node->inputs[0]->shape.dims[axis]));
}

static ebb_status store_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *cache = &call->outputs[0], *rows = &call->inputs[1];
    const int64_t *positions = call->inputs[2].data, *dims = cache->shape.dims;
    const int64_t *origin = cache->origin, *all = rows->shape.dims;
    for (int64_t token = 0; token < all[FLOW_TOKENS]; token++) {
        int64_t place = positions[token] - origin[CACHE_POSITIONS];
        if (place < 0 || place >= dims[CACHE_POSITIONS])
            continue;
        for (int64_t head = 0; head < dims[CACHE_HEADS]; head++) {
            int64_t row = token * all[FLOW_HEADS] + origin[CACHE_HEADS] + head;
            memcpy((float *)cache->data +
                       (head * dims[CACHE_POSITIONS] + place) * dims[CACHE_WIDTH],
                   (const float *)rows->data + row * all[FLOW_WIDTH] + origin[CACHE_WIDTH],
                   (size_t)dims[CACHE_WIDTH] * sizeof(float));
        }
    }
    return EBB_OK;
}

static const struct op_def op_cache_store = {
    .name = "CacheStore",
    .infer = store_infer,
    .loops = store_loops,
    .run = store_run,
    .is_update = true,
};

/* ---- (queries, keys, values, positions) -> result, and the softmax's statistics ---- */

struct attend_attributes {
    double scale;
    int64_t window;
};

/* Of the keys so far. With them a later range of keys can be blended into the result. */
struct statistics {
    float largest_score, weight_sum;
};

static ebb_status attend_infer(struct node *node, ebb_error *error)
{
    const struct shape *queries = &node->inputs[0]->shape, *keys = &node->inputs[1]->shape;
    int64_t heads = queries->dims[FLOW_HEADS], tokens = node->inputs[3]->shape.dims[0];
    if (node->inputs[0]->dtype != DTYPE_F32 || !shape_equal(keys, &node->inputs[2]->shape) ||
        !shape_equal(queries, &SHAPE(1, tokens, heads, keys->dims[CACHE_WIDTH])) ||
        keys->dims[CACHE_HEADS] < 1 || heads % keys->dims[CACHE_HEADS] != 0)
        return fail(error, EBB_INVALID, "queries of %s cannot attend to a cache of %s",
                    format_shape(queries).text, format_shape(keys).text);
    node->outputs[0]->dtype = node->outputs[1]->dtype = DTYPE_F32;
    node->outputs[0]->shape = *queries;
    node->outputs[1]->shape = SHAPE(1, tokens, heads, sizeof(struct statistics) / sizeof(float));
    return EBB_OK;
}

static int64_t group_size(const struct node *node)
{
    return node->inputs[0]->shape.dims[FLOW_HEADS] / node->inputs[1]->shape.dims[CACHE_HEADS];
}

/* A head of keys goes with its whole group of queries, so that no key is copied. */
static void attend_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *keys = &node->inputs[1]->shape;
    int heads = nest_add_loop(nest, keys->dims[CACHE_HEADS]);
    int tokens = nest_add_loop(nest, node->inputs[0]->shape.dims[FLOW_TOKENS]);
    int positions = nest_add_loop(nest, keys->dims[CACHE_POSITIONS]);
    struct axis_map *flows[] = {nest->inputs[0], nest->outputs[0], nest->outputs[1]};
    for (size_t i = 0; i < COUNT_OF(flows); i++) {
        flows[i][FLOW_TOKENS] = axis_follows(tokens);
        flows[i][FLOW_HEADS] = axis_in_groups(heads, group_size(node));
    }
    for (int input = 1; input <= 2; input++) {
        nest->inputs[input][CACHE_HEADS] = axis_follows(heads);
        nest->inputs[input][CACHE_POSITIONS] = axis_follows(positions);
    }
    nest->inputs[3][0] = axis_follows(tokens);
}

struct attend_job {
    const struct kernel_call *call;
    struct attend_attributes attributes;
    int64_t heads, group, width;
    struct blocks rows; /* each is one head of one token */
};

/* Blends `count` more keys into `result`, which stays a weighted mean of the values so far. */
SIMD_INLINE void blend_keys(const struct attend_job *job, const float *query, const float *keys,
                            const float *values, int64_t count, float *result,
                            struct statistics *statistics)
{
    int64_t width = job->width;
    float weights[KEYS_AT_ONCE], largest = statistics->largest_score;
    for (int64_t key = 0; key < count; key++) {
        float score = 0;
#pragma omp simd reduction(+ : score)
        for (int64_t i = 0; i < width; i++)
            score += query[i] * keys[key * width + i];
        weights[key] = score * (float)job->attributes.scale;
        largest = MAX(largest, weights[key]);
    }
    float kept = statistics->weight_sum * vector_exp(statistics->largest_score - largest);
    float sum = kept;
#pragma omp simd reduction(+ : sum)
    for (int64_t key = 0; key < count; key++) {
        weights[key] = vector_exp(weights[key] - largest);
        sum += weights[key];
    }
    *statistics = (struct statistics){largest, sum};
    float share = 1 / sum;
#pragma omp simd
    for (int64_t i = 0; i < width; i++)
        result[i] *= kept * share;
    for (int64_t key = 0; key < count; key++) {
        float weight = weights[key] * share;
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            result[i] += weight * values[key * width + i];
    }
}

/* The keys of the task's box that a token at that position sees. Their count may be negative. */
static struct block visible_keys(const struct attend_job *job, int64_t position)
{
    const struct tensor *keys = &job->call->inputs[1];
    int64_t end = position + 1 - keys->origin[CACHE_POSITIONS];
    int64_t first = job->attributes.window ? MAX(end - job->attributes.window, 0) : 0;
    return (struct block){first, MIN(end, keys->shape.dims[CACHE_POSITIONS]) - first};
}

SIMD_INLINE void attend_rows(void *context, size_t item, int worker)
{
    (void)worker;
    const struct attend_job *job = context;
    const struct kernel_call *call = job->call;
    const float *queries = call->inputs[0].data, *keys = call->inputs[1].data;
    const float *values = call->inputs[2].data;
    const int64_t *positions = call->inputs[3].data;
    int64_t width = job->width, capacity = call->inputs[1].shape.dims[CACHE_POSITIONS];
    for (int64_t row = block_first(&job->rows, item); row < block_end(&job->rows, item); row++) {
        float *result = (float *)call->outputs[0].data + row * width;
        struct statistics *statistics = (struct statistics *)call->outputs[1].data + row;
        if (!call->accumulate[0]) {
            memset(result, 0, (size_t)width * sizeof *result);
            *statistics = (struct statistics){-INFINITY, 0};
        }
        struct block seen = visible_keys(job, positions[row / job->heads]);
        int64_t first = row % job->heads / job->group * capacity + seen.first;
        for (int64_t done = 0; done < seen.size; done += KEYS_AT_ONCE)
            blend_keys(job, queries + row * width, keys + (first + done) * width,
                       values + (first + done) * width, MIN(seen.size - done, KEYS_AT_ONCE), result,
                       statistics);
    }
}
SIMD_VARIANTS(attend_rows);

static ebb_status attend_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const int64_t *dims = call->inputs[0].shape.dims, *positions = call->inputs[3].data;
    struct attend_job job = {call, *(const struct attend_attributes *)call->node->attributes,
                             dims[FLOW_HEADS], group_size(call->node), dims[FLOW_WIDTH]};
    int64_t keys = MAX(visible_keys(&job, positions[0]).size, dims[FLOW_TOKENS]);
    job.rows = blocks_within(dims[FLOW_TOKENS] * job.heads,
                             ceil_div(LEAST_ITEM_WORK, MAX(2 * keys * job.width, 1)));
    simd_run(call, (size_t)job.rows.count, attend_rows, &job);
    return EBB_OK;
}

static const struct op_def op_cached_attention = {
    .name = "CachedAttention",
    .attribute_bytes = sizeof(struct attend_attributes),
    .infer = attend_infer,
    .loops = attend_loops,
    .run = attend_run,
};

struct value *make_cached_attention(struct graph *graph, const struct cached_attention *attention)
{
    struct value *positions = attention->positions, *outputs[2];
    struct value *keys = graph_add(graph, &op_cache_store, NULL,
                                   INPUTS(attention->key_cache, attention->keys, positions));
    struct value *values = graph_add(graph, &op_cache_store, NULL,
                                     INPUTS(attention->value_cache, attention->values, positions));
    graph_add_node(graph, &op_cached_attention,
                   &(struct attend_attributes){attention->scale, attention->window},
                   INPUTS(attention->queries, keys, values, positions), outputs, 2);
    return outputs[0];
}
