/*
 * The three terms, given the matches: CIoU and DFL at the matched points, and BCE at all. Each
 * level's sum needs only its own sample, and the gradients also need the batch's total weight.
 */
#include "ops/detection/loss.h"

#include "base/vector_math.h"
#include "ops/detection/assign.h"
#include "ops/detection/boxes.h"
#include "ops/rows.h"
#include "ops/training/loss.h"

#define BOX_GAIN 7.5
#define CLASS_GAIN 0.5
#define BINS_GAIN 1.5
#define LAST_BIN_MARGIN 0.01

/* ---- The matches that fall in a task's box of a level ---- */

struct walk {
    const struct level_place *place;
    const struct tensor *map, *matches;
    int64_t sample, row; /* of the next match to look at */
    /* These describe the current one. */
    const struct match *match;
    int64_t cell;     /* in the box */
    double centre[2]; /* in strides */
};

static bool lies_in_box(struct walk *walk)
{
    const struct tensor *map = walk->map;
    const int64_t *dims = map->shape.dims;
    int64_t point = (int64_t)MIN(walk->match->point, 0x1p30f) - walk->place->first_point;
    int64_t row = point / map->whole->dims[2], column = point % map->whole->dims[2];
    int64_t y = row - map->origin[1], x = column - map->origin[2];
    walk->cell = (walk->sample * dims[1] + y) * dims[2] + x;
    walk->centre[0] = (double)column + 0.5;
    walk->centre[1] = (double)row + 0.5;
    return y >= 0 && y < dims[1] && x >= 0 && x < dims[2];
}

static bool next_match(struct walk *walk)
{
    const int64_t *dims = walk->matches->shape.dims;
    for (; walk->sample < dims[0]; walk->sample++, walk->row = 0) {
        const struct match *rows =
            (const struct match *)walk->matches->data + walk->sample * dims[1];
        while (walk->row < dims[1] && rows[walk->row].point >= 0) {
            walk->match = &rows[walk->row++];
            if (lies_in_box(walk))
                return true;
        }
    }
    return false;
}

/* The index, in a box of logits, of the current match's class; or -1. */
static int64_t matched_logit(const struct walk *walk, int64_t classes)
{
    float label = walk->match->label;
    return label >= 0 && label < (float)classes ? walk->cell * classes + (int64_t)label : -1;
}

/* The current match's weighted CIoU and DFL. Writes `scale` times their gradient, if asked to. */
static double box_terms(const struct walk *walk, const float *bins, int count, double scale,
                        float *gradient)
{
    struct sides sides;
    double box[4], truth[4], d_iou[4], weight = walk->match->weight;
    sides_decode(bins, count, &sides);
    sides_corners(&sides, walk->centre, 1, box);
    for (int side = 0; side < 4; side++)
        truth[side] = walk->match->corners[side] / walk->place->stride;
    double sum = BOX_GAIN * (1 - complete_iou(box, truth, d_iou));

    for (int side = 0; side < 4; side++, bins += count) {
        double outward = side < 2 ? -1 : 1;
        double wanted = outward * (truth[side] - walk->centre[side % 2]);
        wanted = wanted > 0 ? MIN(wanted, count - 1 - LAST_BIN_MARGIN) : 0;
        int low = (int)wanted;
        double high_share = wanted - low, d_distance = -BOX_GAIN * outward * d_iou[side];
        sum +=
            BINS_GAIN / 4 *
            (sides.normalizers[side] - (1 - high_share) * bins[low] - high_share * bins[low + 1]);
        for (int i = 0; gradient && i < count; i++) {
            double chance = sides.chances[side][i];
            double target = i == low ? 1 - high_share : i == low + 1 ? high_share : 0;
            *gradient++ = (float)(scale * weight *
                                  (d_distance * chance * (i - sides.distances[side]) +
                                   BINS_GAIN / 4 * (chance - target)));
        }
    }
    return weight * sum;
}

/* ---- Sums, each of which is one F64 ---- */

static ebb_status sum_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = SHAPE(1);
    return EBB_OK;
}

static ebb_status add_to_sum(const struct kernel_call *call, double part)
{
    double *sum = call->outputs[0].data;
    *sum = (call->accumulate[0] ? *sum : 0) + part;
    return EBB_OK;
}

static void weight_loops(const struct node *node, struct loop_nest *nest)
{
    axes_follow(nest->inputs[0], 1, nest_add_loop(nest, node->inputs[0]->shape.dims[0]));
}

static ebb_status weight_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct match *matches = call->inputs[0].data;
    double sum = 0;
    for (int64_t i = 0, count = row_count(&call->inputs[0].shape); i < count; i++)
        sum += matches[i].weight;
    return add_to_sum(call, sum);
}

/* (matches) -> the sum of their weights. */
static const struct op_def op_weight = {
    .name = "DetectionWeight",
    .infer = sum_infer,
    .loops = weight_loops,
    .run = weight_run,
    .sums = always_sums,
};

#define FLOAT_SUM_LENGTH 1024 /* terms that are added up as floats */

/* The BCE of all logits against 0. */
struct background {
    const float *logits, *bins;
    int64_t classes, channels;
    struct blocks blocks; /* of points */
    double sums[MAX_FIXED_BLOCKS];
};

SIMD_INLINE void sum_background(void *context, size_t item, int worker)
{
    (void)worker;
    struct background *job = context;
    struct block block = block_at(&job->blocks, (int64_t)item);
    const float *logits = job->logits + block.first * job->classes;
    const float *bins = job->bins + block.first * job->channels;
    /* A point whose bins are not finite matches no box, and must still make the loss NaN. */
    float zero = 0;
    ROW_FOLD(zero, fold_sum, i, block.size * job->channels, 0 * bins[i]);
    double sum = zero;
    for (int64_t left = block.size * job->classes, count; left > 0;
         left -= count, logits += count) {
        float part = 0;
        count = MIN(left, FLOAT_SUM_LENGTH);
        ROW_FOLD(part, fold_sum, i, count, vector_softplus(logits[i]));
        sum += part;
    }
    job->sums[item] = sum;
}
SIMD_VARIANTS(sum_background);

static int64_t real_points(const struct kernel_call *call, const struct tensor *map)
{
    return real_samples_in(call, map) * shape_product(&map->shape, 1, 3);
}

static ebb_status terms_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *bins = &call->inputs[0], *logits = &call->inputs[1];
    struct background job = {logits->data, bins->data, row_length(&logits->shape),
                             row_length(&bins->shape)};
    job.blocks = fixed_blocks_of_rows(real_points(call, bins), job.classes);
    simd_run(call, (size_t)job.blocks.count, sum_background, &job);
    double sum = 0;
    for (int64_t i = 0; i < job.blocks.count; i++)
        sum += CLASS_GAIN * job.sums[i];
    for (struct walk walk = {call->node->attributes, bins, &call->inputs[2]}; next_match(&walk);) {
        int64_t logit = matched_logit(&walk, job.classes);
        if (logit >= 0)
            sum -= CLASS_GAIN * walk.match->weight * job.logits[logit];
        sum +=
            box_terms(&walk, job.bins + walk.cell * job.channels, (int)(job.channels / 4), 0, NULL);
    }
    return add_to_sum(call, sum);
}

/* (bins, logits, matches) -> a level's terms, before they are divided. */
static const struct op_def op_terms = {
    .name = "DetectionTerms",
    .attribute_bytes = sizeof(struct level_place),
    .infer = sum_infer,
    .loops = level_loops,
    .run = terms_run,
    .sums = always_sums,
    .reads_step = true,
};

/* ---- The summary: (weight, each level's terms). The attribute is the batch's size. ---- */

static double counted_samples(const struct kernel_call *call, int64_t batch)
{
    return (double)(call->step && call->step->real_samples ? call->step->real_samples : batch);
}

/* What the sum of the terms is multiplied by. */
static double normalizer(double samples, const struct tensor *weight)
{
    return samples / fmax(*(const double *)weight->data, 1);
}

static ebb_status summary_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    double samples = counted_samples(call, *(const int64_t *)call->node->attributes), terms = 0;
    for (int i = 1; i < call->node->input_count; i++)
        terms += *(const double *)call->inputs[i].data;
    double *summary = call->outputs[0].data;
    summary[SUMMARY_LOSS] = samples * (normalizer(samples, &call->inputs[0]) * terms);
    summary[SUMMARY_LABELS] = samples;
    summary[SUMMARY_CORRECT] = 0;
    return EBB_OK;
}

static const struct op_def op_summary = {
    .name = "DetectionSummary",
    .attribute_bytes = sizeof(int64_t),
    .infer = loss_summary_infer,
    .run = summary_run,
    .reads_step = true,
};

/* ---- The gradients: (a level's bins or logits, matches, weight) ---- */

static void gradient_loops(const struct node *node, struct loop_nest *nest)
{
    level_loops(node, nest);
    axes_follow(nest->outputs[0], 3, 0);
}

static double gradient_scale(const struct kernel_call *call)
{
    return batch_factor(call->step) *
           normalizer(counted_samples(call, call->inputs[0].whole->dims[0]), &call->inputs[2]);
}

static ebb_status bins_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *bins = &call->inputs[0];
    float *gradient = memset(call->outputs[0].data, 0, tensor_bytes(bins));
    int64_t channels = row_length(&bins->shape);
    double scale = gradient_scale(call);
    for (struct walk walk = {call->node->attributes, bins, &call->inputs[1]}; next_match(&walk);)
        box_terms(&walk, (const float *)bins->data + walk.cell * channels, (int)(channels / 4),
                  scale, gradient + walk.cell * channels);
    return EBB_OK;
}

static const struct op_def op_bins_gradient = {
    .name = "DetectionBinsGradient",
    .attribute_bytes = sizeof(struct level_place),
    .infer = infer_like_input,
    .loops = gradient_loops,
    .run = bins_gradient_run,
    .reads_step = true,
};

struct scoring {
    const float *logits;
    float *gradient, scale;
    struct blocks blocks; /* of elements */
};

SIMD_INLINE void scale_scores(void *context, size_t item, int worker)
{
    (void)worker;
    const struct scoring job = *(const struct scoring *)context;
    int64_t end = block_end(&job.blocks, item);
#pragma omp simd
    for (int64_t i = block_first(&job.blocks, item); i < end; i++)
        job.gradient[i] = job.scale * vector_sigmoid(job.logits[i]);
}
SIMD_VARIANTS(scale_scores);

static ebb_status logits_gradient_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *logits = &call->inputs[0];
    int64_t classes = row_length(&logits->shape), real = real_points(call, logits) * classes;
    struct scoring job = {logits->data, call->outputs[0].data,
                          (float)(CLASS_GAIN * gradient_scale(call)),
                          blocks_of_rows(real, 1, call->threads)};
    simd_run(call, (size_t)job.blocks.count, scale_scores, &job);
    memset(job.gradient + real, 0, tensor_bytes(logits) - (size_t)real * sizeof(float));
    for (struct walk walk = {call->node->attributes, logits, &call->inputs[1]};
         next_match(&walk);) {
        int64_t logit = matched_logit(&walk, classes);
        if (logit >= 0)
            job.gradient[logit] -= job.scale * walk.match->weight;
    }
    return EBB_OK;
}

static const struct op_def op_logits_gradient = {
    .name = "DetectionLogitsGradient",
    .attribute_bytes = sizeof(struct level_place),
    .infer = infer_like_input,
    .loops = gradient_loops,
    .run = logits_gradient_run,
    .reads_step = true,
};

struct value *make_detection_loss(struct graph *graph, struct detection_level *levels, int count,
                                  struct value *labels)
{
    struct level_place places[MAX_DETECTION_LEVELS] = {{0}};
    int64_t points = 0;
    for (int i = 0; i < count; i++) {
        places[i] = (struct level_place){points, levels[i].stride};
        points += shape_product(&levels[i].bins->shape, 1, 3);
    }
    struct value *matches = make_matches(graph, levels, places, count, labels);
    struct value *sums[1 + MAX_DETECTION_LEVELS];
    for (int i = 0; i < count; i++)
        sums[1 + i] = graph_add(graph, &op_terms, &places[i],
                                INPUTS(levels[i].bins, levels[i].logits, matches));
    struct value *weight = sums[0] = graph_add(graph, &op_weight, NULL, INPUTS(matches));
    struct value *summary = graph_add(graph, &op_summary, &labels->shape.dims[0], sums, 1 + count);
    for (int i = count - 1; i >= 0; i--) {
        levels[i].logits_gradient = graph_add(graph, &op_logits_gradient, &places[i],
                                              INPUTS(levels[i].logits, matches, weight));
        levels[i].bins_gradient = graph_add(graph, &op_bins_gradient, &places[i],
                                            INPUTS(levels[i].bins, matches, weight));
    }
    return summary;
}
