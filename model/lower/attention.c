/* Attention and rotary embeddings, composed of the operators that older opsets spell them with. */
#include "model/lower/attention.h"

#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/indexing/indexing.h"
#include "ops/nn/nn.h"
#include "ops/norm/norm.h"

#include <math.h>

/* Heads are [batch, heads, positions, width]. This order has the positions first. */
static const int positions_first[MAX_RANK] = {0, 2, 1, 3};

static struct lowered held_positions_first(struct value *value)
{
    return (struct lowered){value, {0, 2, 1, 3}};
}

/* An input of rank 4, or one of [batch, positions, heads * width] that the attribute splits. */
static struct lowered input_heads(struct lowering *lowering, size_t index, const char *attribute)
{
    struct shape shape = input_shape(lowering, index);
    if (shape.rank == 4)
        return input_as_held(lowering, index);
    int64_t heads = attribute_int(lowering, attribute, 0);
    if (shape.rank != 3 || heads < 1 || shape.dims[2] % heads != 0)
        return (struct lowered){graph_fail(lowering->graph, EBB_INVALID,
                                           "%s does not split an input of shape %s into heads",
                                           attribute, format_shape(&shape).text)};
    shape = SHAPE(shape.dims[0], shape.dims[1], heads, shape.dims[2] / heads);
    return held_positions_first(
        make_reshape(lowering->graph, input_plain(lowering, index), &shape));
}

/* Output 0 has the rank of input 0. */
static void output_heads(struct lowering *lowering, const struct lowered *heads)
{
    if (input_shape(lowering, 0).rank == 4) {
        output_as_held(lowering, 0, heads);
        return;
    }
    struct value *y = lowered_in_order(lowering->graph, heads, positions_first);
    const int64_t *dims = y->shape.dims;
    output_plain(lowering, 0,
                 make_reshape(lowering->graph, y, &SHAPE(dims[0], dims[1], dims[2] * dims[3])));
}

/* ---- Attention ---- */

enum { QUERIES, KEYS, VALUES, MASK, PAST_KEYS, PAST_VALUES, KEY_COUNTS };

/* Keys or values, after any past ones. They are the outputs of the same numbers too. */
static struct value *input_with_past(struct lowering *lowering, size_t index, size_t past_index)
{
    struct lowered heads = input_heads(lowering, index, "kv_num_heads");
    struct value *parts[2] = {input_plain(lowering, past_index)};
    parts[1] = lowered_in_order(lowering->graph, &heads, NULL);
    struct value *all = parts[0] ? make_concat(lowering->graph, parts, 2, 2) : parts[1];
    output_plain(lowering, index, all);
    return all;
}

/* Each head of `shared`, keys or values, serves a group of consecutive heads of `x`. */
static struct value *multiply_heads(struct graph *graph, struct value *x, struct value *shared,
                                    bool transposed)
{
    const int64_t *dims = x->shape.dims, groups = shared->shape.dims[1];
    if (groups < 1 || dims[1] % groups != 0)
        return graph_fail(graph, EBB_INVALID, "the heads of keys do not divide those of queries");
    /* The rule that fuses attention takes these copies away again. */
    const int64_t *own = shared->shape.dims;
    struct shape all = SHAPE(own[0], dims[1], own[2], own[3]);
    shared = make_reshape(graph, shared, &SHAPE(own[0], groups, 1, own[2], own[3]));
    shared =
        make_broadcast(graph, shared, &SHAPE(own[0], groups, dims[1] / groups, own[2], own[3]));
    return make_matmul(graph, x, false, make_reshape(graph, shared, &all), transposed, NULL);
}

static struct value *keep_where(struct graph *graph, struct value *allowed, struct value *scores)
{
    return make_where(graph, allowed, scores, graph_scalar(graph, -INFINITY));
}

/* A mask that is shorter than the keys hides the rest of them. */
static struct value *apply_mask(struct graph *graph, struct value *mask, struct value *scores)
{
    if (mask->dtype == DTYPE_BOOL)
        mask = keep_where(graph, mask, graph_scalar(graph, 0));
    mask = make_cast(graph, mask, DTYPE_F32);
    struct shape full = mask->shape;
    if (full.rank > 0 && full.dims[full.rank - 1] != 1) {
        full.dims[full.rank - 1] = MAX(full.dims[full.rank - 1], scores->shape.dims[3]);
        struct lattice start = {.step = {1, 1, 1, 1, 1, 1, 1, 1}};
        mask = make_embed(graph, mask, &start, &full, graph_scalar(graph, -INFINITY));
    }
    return make_add(graph, scores, mask);
}

/* Each query's place among the keys. Queries follow any past keys, or end with the counted ones. */
static struct value *query_places(struct lowering *lowering, struct value *counts, int64_t queries)
{
    struct graph *graph = lowering->graph;
    const struct value *past = input_plain(lowering, PAST_KEYS);
    struct value *first =
        counts && !past ? make_subtract(graph, counts, make_integer(graph, DTYPE_I64, queries))
                        : make_integer(graph, DTYPE_I64, past ? past->shape.dims[2] : 0);
    return make_add(graph, make_indices(graph, 2, 0, queries), first);
}

/* Keeps the scores where `later` is at most `reach` past `earlier`. A negative reach has no end. */
static struct value *keep_within(struct graph *graph, struct value *earlier, struct value *later,
                                 int64_t reach, struct value *scores)
{
    if (reach < 0)
        return scores;
    if (reach > 0)
        earlier =
            make_add(graph, earlier, make_integer(graph, DTYPE_I64, MIN(reach, MAX_ELEMENTS)));
    return keep_where(graph, make_binary(graph, FN_LESS_OR_EQUAL, later, earlier), scores);
}

static struct value *masked_scores(struct lowering *lowering, struct value *scores)
{
    struct graph *graph = lowering->graph;
    struct value *mask = input_plain(lowering, MASK), *counts = input_plain(lowering, KEY_COUNTS);
    struct value *key = make_indices(graph, 2, 1, scores->shape.dims[3]);
    if (mask)
        scores = apply_mask(graph, mask, scores);
    if (counts)
        counts = make_reshape(graph, counts, &SHAPE(scores->shape.dims[0], 1, 1, 1));
    struct value *query = query_places(lowering, counts, scores->shape.dims[2]);
    int64_t ahead = attribute_int(lowering, "right_window_size", -1);
    scores =
        keep_within(graph, query, key, attribute_int(lowering, "is_causal", 0) ? 0 : ahead, scores);
    scores =
        keep_within(graph, key, query, attribute_int(lowering, "left_window_size", -1), scores);
    return counts ? keep_where(graph, make_binary(graph, FN_LESS, key, counts), scores) : scores;
}

void lower_attention(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered heads = input_heads(lowering, QUERIES, "q_num_heads");
    struct value *queries = lowered_in_order(graph, &heads, NULL);
    struct value *keys = input_with_past(lowering, KEYS, PAST_KEYS);
    struct value *values = input_with_past(lowering, VALUES, PAST_VALUES);
    float scale = attribute_float(lowering, "scale", 1 / sqrtf((float)queries->shape.dims[3]));
    float cap = attribute_float(lowering, "softcap", 0);

    struct value *raw = multiply_heads(graph, make_scale(graph, queries, scale), keys, true);
    struct value *capped = raw;
    /* Before the masks, since capping minus infinity would undo them. */
    if (cap != 0)
        capped =
            make_scale(graph, make_unary(graph, FN_TANH, make_scale(graph, raw, 1 / cap)), cap);
    struct value *scores = masked_scores(lowering, capped);
    struct value *weights = make_softmax(graph, scores);
    heads = (struct lowered){multiply_heads(graph, weights, values, false), {0, 1, 2, 3}};
    if (graph_failed(graph))
        return;
    output_heads(lowering, &heads);
    struct value *stages[] = {raw, capped, scores, weights};
    int64_t stage = attribute_int(lowering, "qk_matmul_output_mode", 0);
    if (stage < 0 || stage >= (int64_t)COUNT_OF(stages))
        graph_fail(graph, EBB_INVALID, "qk_matmul_output_mode must be from 0 to 3");
    else
        output_plain(lowering, 3, stages[stage]);
}

/* ---- Rotary embeddings ---- */

/* Cosines or sines, as [batch, positions, 1, 1, 1] with the pairs along `pair_axis`. */
static struct value *input_angles(struct lowering *lowering, size_t index, int pair_axis,
                                  int64_t pairs)
{
    struct graph *graph = lowering->graph;
    struct value *angles = input_plain(lowering, index), *positions = input_plain(lowering, 3);
    if (positions)
        angles = make_gather(graph, angles, positions, 0);
    if (angles->shape.rank != 3 || angles->shape.dims[2] < pairs)
        return graph_fail(graph, EBB_INVALID, "needs an angle for each position and pair, not %s",
                          format_shape(&angles->shape).text);
    struct shape shape = SHAPE(angles->shape.dims[0], angles->shape.dims[1], 1, 1, 1);
    shape.dims[pair_axis] = pairs;
    return make_reshape(graph, make_slice(graph, angles, 2, 0, pairs), &shape);
}

/* Turns all of x [batch, positions, heads, width]. A pair is neighbours, or half the width apart.
 */
static struct value *rotate(struct lowering *lowering, struct value *x)
{
    struct graph *graph = lowering->graph;
    bool interleaved = attribute_int(lowering, "interleaved", 0) != 0;
    int pair_axis = interleaved ? 3 : 4, part_axis = interleaved ? 4 : 3;
    struct shape split = SHAPE(x->shape.dims[0], x->shape.dims[1], x->shape.dims[2], 2, 2);
    split.dims[pair_axis] = x->shape.dims[3] / 2;
    struct value *cosine = input_angles(lowering, 1, pair_axis, split.dims[pair_axis]);
    struct value *sine = input_angles(lowering, 2, pair_axis, split.dims[pair_axis]);
    struct value *pairs = make_reshape(graph, x, &split), *parts[2];
    struct value *real = make_slice(graph, pairs, part_axis, 0, 1);
    struct value *imaginary = make_slice(graph, pairs, part_axis, 1, 2);
    parts[0] = make_multiply(graph, real, cosine);
    parts[0] = make_subtract(graph, parts[0], make_multiply(graph, imaginary, sine));
    parts[1] = make_multiply(graph, real, sine);
    parts[1] = make_add(graph, parts[1], make_multiply(graph, imaginary, cosine));
    return make_reshape(graph, make_concat(graph, parts, 2, part_axis), &x->shape);
}

void lower_rotary_embedding(struct lowering *lowering)
{
    struct graph *graph = lowering->graph;
    struct lowered heads = input_heads(lowering, 0, "num_heads");
    if (graph_failed(graph))
        return;
    struct value *x = lowered_in_order(graph, &heads, positions_first), *parts[2];
    int64_t width = x->shape.dims[3], turned = attribute_int(lowering, "rotary_embedding_dim", 0);
    turned = turned ? turned : width;
    if (turned < 2 || turned > width || turned % 2 != 0) {
        graph_fail(graph, EBB_INVALID, "the rotated width must be even, and within a head");
        return;
    }
    parts[0] = rotate(lowering, make_slice(graph, x, 3, 0, turned));
    parts[1] = make_slice(graph, x, 3, turned, width);
    heads = held_positions_first(make_concat(graph, parts, turned < width ? 2 : 1, 3));
    if (!graph_failed(graph))
        output_heads(lowering, &heads);
}
