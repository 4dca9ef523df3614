/*
 * Sums, means, products and extremes over any set of axes.
 *
 * Floats accumulate in doubles. An item of work owns some outputs; where those are too few to
 * share out, the reduced indices are split into a fixed number of parts too.
 */
#include "base/sizes.h"
#include "ops/basic/basic.h"
#include "ops/basic/strided.h"
#include "ops/simd.h"

#include <math.h>

#define MAX_WIDTH 512 /* neighbouring outputs that accumulate together */
#define MAX_PARTS 8
#define LANES 8

struct reduce {
    uint32_t reduction;
    uint32_t axes;
};

/* ---- Kernels ---- */

union total {
    double real;
    int64_t integer;
};

/* Folds each column into its total. The elements of a row are contiguous, or those of a column. */
struct fold {
    union total *totals;
    const void *elements;
    struct walk_axis rows, columns;
};

#define SUM(a, b) ((a) + (b))
#define PRODUCT(a, b) ((a) * (b))
#define WRAPPING_SUM(a, b) ((int64_t)((uint64_t)(a) + (uint64_t)(b)))
#define WRAPPING_PRODUCT(a, b) ((int64_t)((uint64_t)(a) * (uint64_t)(b)))
#define LEAST(a, b) (((a) < (b)) | isnan(a) ? (a) : (b))
#define GREATEST(a, b) (((a) > (b)) | isnan(a) ? (a) : (b))

/* A contiguous column goes through LANES partial totals, in an order that is fixed. */
// clang-format off
#define FOLD(name, type, member, combine)                                                          \
    static union total name##_pair(union total a, union total b)                                   \
    {                                                                                              \
        return (union total){.member = combine(a.member, b.member)};                               \
    }                                                                                              \
    SIMD_INLINE union total name##_column(union total total, const type *x, int64_t count)         \
    {                                                                                              \
        int64_t done = 0;                                                                          \
        if (count >= 2 * LANES) {                                                                  \
            __typeof__(total.member) lanes[LANES];                                                 \
            for (; done < LANES; done++)                                                           \
                lanes[done] = x[done];                                                             \
            for (; done + LANES <= count; done += LANES)                                           \
                _Pragma("omp simd") for (int i = 0; i < LANES; i++)                                \
                    lanes[i] = combine(lanes[i], x[done + i]);                                     \
            for (int i = 0; i < LANES; i++)                                                        \
                total.member = combine(total.member, lanes[i]);                                    \
        }                                                                                          \
        for (; done < count; done++)                                                               \
            total.member = combine(total.member, x[done]);                                         \
        return total;                                                                              \
    }                                                                                              \
    SIMD_INLINE void name(void *context, size_t item, int worker)                                  \
    {                                                                                              \
        (void)item, (void)worker;                                                                  \
        const struct fold fold = *(const struct fold *)context;                                    \
        const type *x = fold.elements;                                                             \
        union total *totals = fold.totals;                                                         \
        if (fold.rows.from == 1)                                                                   \
            for (int64_t i = 0; i < fold.columns.length; i++, x += fold.columns.from)              \
                totals[i] = name##_column(totals[i], x, fold.rows.length);                         \
        else                                                                                       \
            for (int64_t row = 0; row < fold.rows.length; row++, x += fold.rows.from)              \
                _Pragma("omp simd") for (int64_t i = 0; i < fold.columns.length; i++)              \
                    totals[i].member = combine(totals[i].member, x[i]);                            \
    }                                                                                              \
    SIMD_VARIANTS(name)
// clang-format on

FOLD(sum_f32, float, real, SUM);
FOLD(product_f32, float, real, PRODUCT);
FOLD(min_f32, float, real, LEAST);
FOLD(max_f32, float, real, GREATEST);
FOLD(sum_i64, int64_t, integer, WRAPPING_SUM);
FOLD(product_i64, int64_t, integer, WRAPPING_PRODUCT);
FOLD(min_i64, int64_t, integer, MIN);
FOLD(max_i64, int64_t, integer, MAX);

struct folder {
    const pool_job *variants;
    union total (*pair)(union total a, union total b);
    union total identity;
};

#define FOLDER(name, ...)                                                                          \
    {                                                                                              \
        name##_variants, name##_pair,                                                              \
        {                                                                                          \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static const struct folder float_folders[REDUCE_COUNT] = {
    [REDUCE_SUM] = FOLDER(sum_f32, .real = 0),
    [REDUCE_MEAN] = FOLDER(sum_f32, .real = 0),
    [REDUCE_PRODUCT] = FOLDER(product_f32, .real = 1),
    [REDUCE_MIN] = FOLDER(min_f32, .real = INFINITY),
    [REDUCE_MAX] = FOLDER(max_f32, .real = -INFINITY),
};

static const struct folder integer_folders[REDUCE_COUNT] = {
    [REDUCE_SUM] = FOLDER(sum_i64, .integer = 0),
    [REDUCE_PRODUCT] = FOLDER(product_i64, .integer = 1),
    [REDUCE_MIN] = FOLDER(min_i64, .integer = INT64_MAX),
    [REDUCE_MAX] = FOLDER(max_i64, .integer = INT64_MIN),
};

/* ---- One task ---- */

/* A strip is up to `width` neighbouring outputs. */
struct reduce_job {
    const struct kernel_call *call;
    const struct folder *folder;
    double scale;
    struct walk kept, reduced;      /* each without its innermost axis */
    struct walk_axis columns, rows; /* those two axes */
    int64_t outputs, terms;         /* `terms` go into each output */
    int64_t width, strips, strips_per_item, parts;
};

static int64_t terms_per_output(const struct shape *shape, unsigned axes)
{
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        count *= axes >> axis & 1 ? shape->dims[axis] : 1;
    return count;
}

static struct reduce_job plan_reduce(const struct kernel_call *call)
{
    const struct reduce *reduce = call->node->attributes;
    const struct tensor *x = &call->inputs[0], *y = &call->outputs[0];
    struct reduce_job job = {
        .call = call,
        .folder = &(x->dtype == DTYPE_F32 ? float_folders : integer_folders)[reduce->reduction],
        .scale = 1,
        .outputs = shape_elements(&y->shape),
        .terms = terms_per_output(&x->shape, reduce->axes),
    };
    if (reduce->reduction == REDUCE_MEAN)
        job.scale = 1 / (double)terms_per_output(x->whole, reduce->axes);

    int64_t from[MAX_RANK], to[MAX_RANK];
    shape_strides(&x->shape, from);
    shape_strides(&y->shape, to);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (reduce->axes >> axis & 1)
            walk_add_axis(&job.reduced, x->shape.dims[axis], from[axis], 0);
        else
            walk_add_axis(&job.kept, x->shape.dims[axis], from[axis], to[axis]);
    }
    job.columns = walk_pop_axis(&job.kept);
    job.rows = walk_pop_axis(&job.reduced);

    /* Contiguous columns gain little from company, so long ones are shared out singly. */
    int64_t terms = MAX(job.terms, 1);
    job.width = job.rows.from == 1 ? MIN(ceil_div(ITEM_ELEMENTS, terms), MAX_WIDTH) : MAX_WIDTH;
    int64_t strip_elements = terms * MIN(job.columns.length, job.width);
    job.strips = walk_length(&job.kept) * ceil_div(job.columns.length, job.width);
    job.strips_per_item = ceil_div(ITEM_ELEMENTS, strip_elements);
    job.parts =
        job.strips < MAX_PARTS ? MIN(ceil_div(strip_elements, ITEM_ELEMENTS), MAX_PARTS) : 1;
    return job;
}

/* Folds terms [first, end) of the strip that starts at element `start` of the input. */
static void fold_terms(const struct reduce_job *job, struct fold *fold, int64_t start,
                       int64_t first, int64_t end)
{
    for (int64_t i = 0; i < fold->columns.length; i++)
        fold->totals[i] = job->folder->identity;
    if (first == end)
        return;
    struct cursor line = cursor_at(&job->reduced, first / job->rows.length);
    for (int64_t skipped = first % job->rows.length; first < end; skipped = 0) {
        fold->rows.length = MIN(job->rows.length - skipped, end - first);
        fold->elements =
            element_at(&job->call->inputs[0], start + line.from + skipped * job->rows.from);
        job->folder->variants[job->call->isa](fold, 0, 0);
        first += fold->rows.length;
        cursor_advance(&line, &job->reduced);
    }
}

static void store_totals(const struct reduce_job *job, const union total *totals, int64_t first,
                         int64_t count)
{
    const struct tensor *y = &job->call->outputs[0];
    float *reals = element_at(y, first);
    if (y->dtype == DTYPE_I64) {
        int64_t *integers = element_at(y, first);
        for (int64_t i = 0; i < count; i++) {
            union total earlier = job->folder->identity;
            if (job->call->accumulate[0])
                earlier.integer = integers[i];
            integers[i] = job->folder->pair(totals[i], earlier).integer;
        }
    } else if (job->call->accumulate[0]) {
        for (int64_t i = 0; i < count; i++) {
            union total total = {totals[i].real * job->scale}, earlier = {reals[i]};
            reals[i] = (float)job->folder->pair(total, earlier).real;
        }
    } else {
        for (int64_t i = 0; i < count; i++)
            reals[i] = (float)(totals[i].real * job->scale);
    }
}

static void reduce_item(void *context, size_t item, int worker)
{
    (void)worker;
    const struct reduce_job *job = context;
    union total own_totals[MAX_WIDTH], *partial_totals = job->call->scratch;
    int64_t part = (int64_t)item % job->parts, across = ceil_div(job->columns.length, job->width);
    int64_t first = (int64_t)item / job->parts * job->strips_per_item;
    for (int64_t strip = first; strip < MIN(first + job->strips_per_item, job->strips); strip++) {
        struct cursor place = cursor_at(&job->kept, strip / across);
        int64_t column = strip % across * job->width, output = place.to + column;
        struct fold fold = {
            .totals = job->parts > 1 ? partial_totals + part * job->outputs + output : own_totals,
            .rows = job->rows,
            .columns = {MIN(job->width, job->columns.length - column), job->columns.from},
        };
        fold_terms(job, &fold, place.from + column * job->columns.from,
                   job->terms * part / job->parts, job->terms * (part + 1) / job->parts);
        if (job->parts == 1)
            store_totals(job, own_totals, output, fold.columns.length);
    }
}

static ebb_status reduce_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct reduce_job job = plan_reduce(call);
    pool_run(call->pool, ceil_div(job.strips, job.strips_per_item) * job.parts, reduce_item, &job);
    if (job.parts > 1) {
        union total *totals = call->scratch;
        for (int64_t part = 1; part < job.parts; part++)
            for (int64_t i = 0; i < job.outputs; i++)
                totals[i] = job.folder->pair(totals[i], totals[part * job.outputs + i]);
        store_totals(&job, totals, 0, job.outputs);
    }
    return EBB_OK;
}

static size_t reduce_scratch_bytes(const struct kernel_call *call)
{
    struct reduce_job job = plan_reduce(call);
    return job.parts > 1 ? job.parts * job.outputs * sizeof(union total) : 0;
}

static double reduce_flops(const struct kernel_call *call)
{
    return (double)shape_elements(&call->inputs[0].shape);
}

/* ---- The operator ---- */

static ebb_status reduce_infer(struct node *node, ebb_error *error)
{
    const struct reduce *reduce = node->attributes;
    const struct value *x = node->inputs[0];
    if (x->dtype != DTYPE_F32 &&
        (x->dtype != DTYPE_I64 || !integer_folders[reduce->reduction].variants))
        return fail(error, EBB_INVALID, "this reduction is not defined on %s",
                    dtype_name(x->dtype));
    TRY(infer_like_input(node, error));
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (reduce->axes >> axis & 1)
            node->outputs[0]->shape.dims[axis] = 1;
    return EBB_OK;
}

static void reduce_loops(const struct node *node, struct loop_nest *nest)
{
    const struct reduce *reduce = node->attributes;
    const struct shape *shape = &node->inputs[0]->shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        bool is_reduced = reduce->axes >> axis & 1;
        if (is_reduced && shape->dims[axis] == 0)
            continue; /* one task must still write the identity */
        nest->inputs[0][axis] = axis_follows(nest_add_loop(nest, shape->dims[axis]));
        if (!is_reduced)
            nest->outputs[0][axis] = nest->inputs[0][axis];
    }
}

static bool reduce_sums(const struct node *node)
{
    const struct reduce *reduce = node->attributes;
    return reduce->reduction == REDUCE_SUM || reduce->reduction == REDUCE_MEAN;
}

/* The product of the other elements, which dividing the whole product would lose at a zero. */
static struct value *product_of_others(struct graph *graph, struct value *x, unsigned axes)
{
    struct value *zero = graph_scalar(graph, 0);
    struct value *is_zero = make_cast(graph, make_binary(graph, FN_EQUAL, x, zero), DTYPE_F32);
    struct value *nonzero = make_add(graph, x, is_zero);
    struct value *others =
        make_divide(graph, make_reduce(graph, REDUCE_PRODUCT, nonzero, axes), nonzero);
    struct value *zeros = make_sum(graph, is_zero, axes);
    return make_where(graph, make_binary(graph, FN_EQUAL, zeros, is_zero), others, zero);
}

static void reduce_gradient(struct graph *graph, const struct node *node,
                            struct value *const *output_gradients, struct value **input_gradients)
{
    const struct reduce *reduce = node->attributes;
    struct value *x = node->inputs[0], *dy = output_gradients[0];
    if (reduce->reduction == REDUCE_PRODUCT) {
        input_gradients[0] = make_multiply(graph, dy, product_of_others(graph, x, reduce->axes));
    } else if (reduce->reduction == REDUCE_MIN || reduce->reduction == REDUCE_MAX) {
        /* Equal extremes share the gradient. */
        struct value *chosen =
            make_cast(graph, make_binary(graph, FN_EQUAL, x, node->outputs[0]), DTYPE_F32);
        struct value *share = make_divide(graph, dy, make_sum(graph, chosen, reduce->axes));
        input_gradients[0] = make_multiply(graph, chosen, share);
    } else {
        if (reduce->reduction == REDUCE_MEAN)
            dy = make_scale(graph, dy, 1 / (float)terms_per_output(&x->shape, reduce->axes));
        input_gradients[0] = make_broadcast(graph, dy, &x->shape);
    }
}

static const struct op_def op_reduce = {
    .name = "Reduce",
    .attribute_bytes = sizeof(struct reduce),
    .infer = reduce_infer,
    .gradient = reduce_gradient,
    .loops = reduce_loops,
    .scratch_bytes = reduce_scratch_bytes,
    .flops = reduce_flops,
    .run = reduce_run,
    .sums = reduce_sums,
};

struct value *make_reduce(struct graph *graph, enum reduction reduction, struct value *x,
                          unsigned axes)
{
    struct reduce reduce = {reduction, 0};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (x->shape.dims[axis] != 1)
            reduce.axes |= axes & 1u << axis;
    return reduce.axes ? graph_add(graph, &op_reduce, &reduce, INPUTS(x)) : x;
}

struct value *make_sum(struct graph *graph, struct value *x, unsigned axes)
{
    return make_reduce(graph, REDUCE_SUM, x, axes);
}

struct value *make_mean(struct graph *graph, struct value *x, unsigned axes)
{
    return make_reduce(graph, REDUCE_MEAN, x, axes);
}

bool is_reduction(const struct node *node, enum reduction reduction)
{
    return node && node->op == &op_reduce &&
           ((const struct reduce *)node->attributes)->reduction == reduction;
}

bool is_row_mean(const struct node *node)
{
    const struct reduce *reduce = node && node->op == &op_reduce ? node->attributes : NULL;
    return reduce && reduce->reduction == REDUCE_MEAN &&
           reduce->axes == 1u << (node->inputs[0]->shape.rank - 1);
}

struct value *make_sum_to_shape(struct graph *graph, struct value *x, const struct shape *shape)
{
    unsigned axes = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int own = axis - (x->shape.rank - shape->rank);
        if (own < 0 || shape->dims[own] == 1)
            axes |= 1u << axis;
    }
    return make_reshape(graph, make_sum(graph, x, axes), shape);
}
