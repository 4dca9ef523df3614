/*
 * The gradient of a head's features is the mean of the table's rows under the softmax, less the
 * label's row. That mean is summed a range of classes at a time, against a running maximum, as
 * attention sums its values. So the logits never exist whole, nothing is computed twice, and a
 * table that does not fit in RAM is read once. A row whose label is ignored costs no arithmetic.
 *
 * The label's own term is kept out of that sum. For a well predicted token it nearly cancels the
 * label's row, and in 8-bit integers its rounding would be larger than the gradient.
 */
#include "ops/training/frozen_head.h"

#include "ops/gemm/gemm.h"
#include "ops/nn/nn.h"
#include "ops/training/cross_entropy.h"
#include "ops/weights/weights.h"

#include <string.h>

enum { FEATURES, TABLE, BIAS, LABELS, COUNTED, CLASS_WEIGHTS, INPUT_COUNT };

/*
 * Until the last range of classes, GRADIENT holds the sums and LABEL_ROWS the rows of the labels
 * met so far. Both then have the scored rows one after another.
 */
enum { STATISTICS, GRADIENT, LABEL_ROWS, OUTPUT_COUNT };

#define LEAST_CLASSES_AT_ONCE 16
#define MOST_CLASSES_AT_ONCE 512

/* Up to this share of the table, all features are held while the table goes by once. */
#define HELD_FEATURES_SHARE 8

static ebb_status head_infer(struct node *node, ebb_error *error)
{
    struct shape scores = node->inputs[FEATURES]->shape;
    scores.dims[scores.rank - 1] = node->inputs[TABLE]->shape.dims[0];
    TRY(infer_row_statistics(&scores, node->inputs[LABELS], node->outputs[STATISTICS], error));
    for (int i = GRADIENT; i < node->output_count; i++) {
        node->outputs[i]->dtype = DTYPE_F32;
        node->outputs[i]->shape = node->inputs[FEATURES]->shape;
    }
    return EBB_OK;
}

static void head_loops(const struct node *node, struct loop_nest *nest)
{
    const struct value *features = node->inputs[FEATURES], *table = node->inputs[TABLE];
    bool holds_features = HELD_FEATURES_SHARE * value_bytes(features) <= value_bytes(table);
    int rank = features->shape.rank - 1;
    int classes = holds_features ? nest_add_loop(nest, table->shape.dims[0]) : 0;
    int first = nest_add_axes(nest, &features->shape, 0, rank);
    if (!holds_features)
        classes = nest_add_loop(nest, table->shape.dims[0]);
    nest->inputs[TABLE][0] = nest->inputs[BIAS][0] = axis_follows(classes);
    axes_follow(nest->inputs[FEATURES], rank, first);
    axes_follow(nest->inputs[LABELS], rank, first);
    for (int i = 0; i < node->output_count; i++)
        axes_follow(nest->outputs[i], rank, first);
}

/* ---- The kernel ---- */

struct head_job {
    const struct kernel_call *call;
    int64_t rows, width;
    struct blocks ranges; /* of the task's classes */
    struct block range;   /* the one at hand */
    int64_t scored_count;
    struct blocks blocks; /* of the scored rows */
    int32_t *scored;      /* their numbers among all rows */
    float *features, *logits;
};

static struct head_job job_of(const struct kernel_call *call)
{
    const struct shape *features = &call->inputs[FEATURES].shape;
    struct head_job job = {call, row_count(features), row_length(features)};
    int64_t fitting = (int64_t)(call->tile_bytes / 2 / sizeof(float)) / job.rows;
    job.ranges = blocks_within(call->inputs[TABLE].shape.dims[0],
                               MIN(MAX(fitting, LEAST_CLASSES_AT_ONCE), MOST_CLASSES_AT_ONCE));
    return job;
}

static bool has_gradient(const struct kernel_call *call)
{
    return call->node->output_count > GRADIENT;
}

/* The scratch has the features, the logits and the numbers of the scored rows. */
static size_t head_scratch_bytes(const struct kernel_call *call)
{
    struct head_job job = job_of(call);
    return (size_t)job.rows *
           ((size_t)(job.width + job.ranges.size) * sizeof(float) + sizeof *job.scored);
}

/* The scores of the range, or with `sums` the sum of its rows under the softmax. */
static void multiply(const struct head_job *job, bool sums)
{
    const struct tensor *table = &job->call->inputs[TABLE];
    const float *bias = sums ? NULL : optional_input(job->call, BIAS);
    int64_t row_bytes = (int64_t)dtype_span_bytes(table->dtype, (uint64_t)job->width);
    int64_t n = sums ? job->width : job->range.size, k = sums ? job->range.size : job->width;
    const struct epilogue epilogue = {bias ? bias + job->range.first : NULL, NULL, NO_CLAMP, n};
    const struct gemm gemm = {
        .m = job->scored_count,
        .n = n,
        .k = k,
        .a = sums ? job->logits : job->features,
        .c = sums ? job->call->outputs[GRADIENT].data : job->logits,
        .a_stride = k,
        .c_stride = n,
        .b_transposed = !sums,
        .accumulate = sums,
        .alpha = 1,
        .epilogue = &epilogue,
        .in_integers = *(const bool *)job->call->node->attributes,
        .stored = {table->dtype, (const uint8_t *)table->data + job->range.first * row_bytes,
                   row_bytes},
    };
    gemm_run(&gemm, job->call->isa, job->call->pool);
}

static void pack_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct head_job *job = context;
    const float *features = job->call->inputs[FEATURES].data;
    for (int64_t i = block_first(&job->blocks, item); i < block_end(&job->blocks, item); i++)
        memcpy(job->features + i * job->width, features + job->scored[i] * job->width,
               (size_t)job->width * sizeof *features);
}

static void pack_scored_rows(struct head_job *job)
{
    const int64_t *labels = job->call->inputs[LABELS].data;
    for (int32_t row = 0; row < job->rows; row++)
        if (labels[row] != IGNORED_LABEL)
            job->scored[job->scored_count++] = row;
    job->blocks = blocks_of_rows(job->scored_count, job->width, job->call->threads);
    pool_run(job->call->pool, (size_t)job->blocks.count, pack_job, job);
}

/* Adds the range to each row's statistics, and leaves the terms of its softmax in the logits. */
SIMD_INLINE void softmax_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct head_job *job = context;
    const struct kernel_call *call = job->call;
    const struct tensor *table = &call->inputs[TABLE];
    const int64_t *labels = call->inputs[LABELS].data;
    int64_t classes = job->range.size, width = job->width;
    for (int64_t i = block_first(&job->blocks, item); i < block_end(&job->blocks, item); i++) {
        struct row_statistics *row =
            (struct row_statistics *)call->outputs[STATISTICS].data + job->scored[i];
        int64_t column = labels[job->scored[i]] - table->origin[0] - job->range.first;
        bool has_label = column >= 0 && column < classes;
        float *logits = job->logits + i * classes, earlier_max = row->max;
        add_classes(row, logits, classes, has_label ? column : -1);
        if (!has_gradient(call))
            continue;
        float shift = row->max == -INFINITY ? 0 : row->max;
#pragma omp simd
        for (int64_t c = 0; c < classes; c++)
            logits[c] = vector_exp(logits[c] - shift);
        if (row->max > earlier_max) {
            float *sums = (float *)call->outputs[GRADIENT].data + i * width;
            float factor = vector_exp(earlier_max - shift);
#pragma omp simd
            for (int64_t c = 0; c < width; c++)
                sums[c] *= factor;
        }
        if (has_label) {
            logits[column] = 0;
            stored_decode(call->isa, table->dtype, table->data, (job->range.first + column) * width,
                          width, (float *)call->outputs[LABEL_ROWS].data + i * width);
        }
    }
}
SIMD_VARIANTS(softmax_job);

static void start_outputs(const struct head_job *job)
{
    struct row_statistics *rows = job->call->outputs[STATISTICS].data;
    for (int64_t row = 0; row < job->rows; row++)
        rows[row] = (struct row_statistics){.max = -INFINITY};
    for (int i = GRADIENT; i < job->call->node->output_count; i++)
        memset(job->call->outputs[i].data, 0, tensor_bytes(&job->call->outputs[i]));
}

/* From the last row to the first, since each moves to a place that is no earlier. */
static void finish_gradient(const struct head_job *job)
{
    const struct kernel_call *call = job->call;
    const int64_t *labels = call->inputs[LABELS].data;
    const struct row_statistics *rows = call->outputs[STATISTICS].data;
    const float *weights = optional_input(call, CLASS_WEIGHTS);
    double share = label_share(call->inputs[COUNTED].data, weights, call->step);
    float *gradient = call->outputs[GRADIENT].data;
    for (int64_t row = job->rows, i = job->scored_count; row-- > 0;) {
        float *to = gradient + row * job->width;
        if (labels[row] == IGNORED_LABEL) {
            memset(to, 0, (size_t)job->width * sizeof *to);
            continue;
        }
        const float *sums = gradient + --i * job->width;
        const float *label_row = (const float *)call->outputs[LABEL_ROWS].data + i * job->width;
        float weight = (float)(weights ? share * weights[labels[row]] : share);
        float scale = 1 / rows[row].sum;
        float missing = 1 - vector_exp(rows[row].picked - rows[row].max) * scale;
#pragma omp simd
        for (int64_t c = 0; c < job->width; c++)
            to[c] = weight * (sums[c] * scale - missing * label_row[c]);
    }
}

static ebb_status head_run(const struct kernel_call *call, ebb_error *error)
{
    const struct tensor *table = &call->inputs[TABLE];
    TRY(check_labels(&call->inputs[LABELS], table->whole->dims[0], error));
    struct head_job job = job_of(call);
    job.features = call->scratch;
    job.logits = job.features + job.rows * job.width;
    job.scored = (int32_t *)(job.logits + job.rows * job.ranges.size);
    if (!call->accumulate[STATISTICS])
        start_outputs(&job);
    pack_scored_rows(&job);
    for (int64_t i = 0; i < job.ranges.count && job.scored_count > 0; i++) {
        job.range = block_at(&job.ranges, i);
        multiply(&job, false);
        simd_run(call, (size_t)job.blocks.count, softmax_job, &job);
        if (has_gradient(call))
            multiply(&job, true);
    }
    if (has_gradient(call) && table->origin[0] + table->shape.dims[0] == table->whole->dims[0])
        finish_gradient(&job);
    return EBB_OK;
}

static double head_flops(const struct kernel_call *call)
{
    return (has_gradient(call) ? 4.0 : 2.0) *
           (double)shape_elements(&call->inputs[FEATURES].shape) *
           (double)call->inputs[TABLE].shape.dims[0];
}

static const struct op_def op_frozen_head = {
    .name = "FrozenHead",
    .attribute_bytes = sizeof(bool), /* whether it multiplies in integers */
    .infer = head_infer,
    .loops = head_loops,
    .scratch_bytes = head_scratch_bytes,
    .flops = head_flops,
    .run = head_run,
    .halves_tiles = true,
    .is_heavy = true,
    .reads_step = true,
};

/* ---- Building ---- */

struct value *frozen_head_features(const struct value *logits)
{
    const struct node *product = logits->producer;
    if (!product || product->op != &op_matmul || matmul_transposes(product, 0) ||
        !matmul_transposes(product, 1) || clamp_is_active(*node_clamp(product)) ||
        product->inputs[INPUT_RESIDUAL])
        return NULL;
    const struct value *table = product->inputs[1], *bias = product->inputs[INPUT_BIAS];
    bool is_frozen = table->is_frozen && table->shape.rank == 2 && !(bias && bias->needs_gradient);
    return is_frozen && table->shape.dims[1] > 0 && table->shape.dims[0] > table->shape.dims[1]
               ? product->inputs[0]
               : NULL;
}

struct loss make_frozen_head_loss(struct graph *graph, const struct value *logits,
                                  struct value *labels, struct value *weights)
{
    struct value *const *factors = logits->producer->inputs;
    struct value *inputs[INPUT_COUNT] = {factors[0], factors[1], factors[INPUT_BIAS], labels};
    struct value *outputs[OUTPUT_COUNT] = {NULL};
    bool trains = inputs[FEATURES]->needs_gradient;
    if (trains) {
        inputs[COUNTED] = make_label_count(graph, labels, weights);
        inputs[CLASS_WEIGHTS] = weights;
    }
    graph_add_node(graph, &op_frozen_head, &(bool){multiplies_in_integers(graph, inputs[TABLE])},
                   inputs, INPUT_COUNT, outputs, trains ? OUTPUT_COUNT : GRADIENT);
    return (struct loss){make_summary(graph, labels, outputs[STATISTICS], weights),
                         outputs[GRADIENT], labels, outputs[STATISTICS]};
}

bool is_frozen_head(const struct node *node)
{
    return node->op == &op_frozen_head;
}
