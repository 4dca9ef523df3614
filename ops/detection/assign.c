/*
 * Each level first keeps its best points for each true box. That is a reduction over its tiles,
 * whose result does not depend on their order. One more node then merges the levels' short lists,
 * so no task needs a whole map, or a table of boxes by points.
 */
#include "ops/detection/assign.h"

#include "ops/detection/boxes.h"
#include "ops/rows.h"

#include <string.h>

#define POINTS_OF_BOX 10
#define LEAST_SIDE_PIXELS 16 /* a smaller box might hold no point at all */
#define ALIGNMENT_EPSILON 1e-9f
#define MAX_POINTS (1 << 24) /* so that a float holds a point's number */

struct label {
    float label, corners[4];
};

_Static_assert(FLOATS_IN(struct label) == DETECTION_LABEL_FIELDS, "a label is a row of floats");

/* How well a point's prediction fits a true box. */
struct fit {
    float box, alignment, overlap;
};

/* An entry of a box's list, which is best first. It is unused if its alignment is 0. */
struct candidate {
    float point;
    struct fit own;
    struct fit contested; /* with the box that gets the point if several want it */
};

void level_loops(const struct node *node, struct loop_nest *nest)
{
    nest_add_axes(nest, &node->inputs[0]->shape, 0, 3);
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i]->shape.rank > 1)
            axes_follow(nest->inputs[i], node->inputs[i]->shape.rank == 4 ? 3 : 1, 0);
}

int64_t real_samples_in(const struct kernel_call *call, const struct tensor *box)
{
    int64_t real = call->step ? call->step->real_samples : 0, count = box->shape.dims[0];
    return real ? MAX(MIN(real - box->origin[0], count), 0) : count;
}

/* The alignments' order, with the earlier point first among equals. */
static void keep_if_among_best(struct candidate *list, const struct candidate *candidate)
{
    if (!(candidate->own.alignment > 0))
        return;
    int place = POINTS_OF_BOX;
    for (; place > 0; place--) {
        const struct candidate *other = &list[place - 1];
        if (other->own.alignment > candidate->own.alignment ||
            (other->own.alignment == candidate->own.alignment && other->point < candidate->point))
            break;
        if (place < POINTS_OF_BOX)
            list[place] = *other;
    }
    if (place < POINTS_OF_BOX)
        list[place] = *candidate;
}

/* ---- (bins, logits, labels) -> a level's candidates, [N, boxes, POINTS_OF_BOX, fields] ---- */

enum { BINS, LOGITS, LABELS };

static ebb_status candidates_infer(struct node *node, ebb_error *error)
{
    const struct shape *bins = &node->inputs[BINS]->shape, *logits = &node->inputs[LOGITS]->shape;
    const struct shape *labels = &node->inputs[LABELS]->shape;
    if (bins->rank != 4 || logits->rank != 4 || labels->rank != 3 ||
        memcmp(bins->dims, logits->dims, 3 * sizeof *bins->dims) != 0 || bins->dims[3] % 4 != 0 ||
        bins->dims[3] < 8 || bins->dims[3] / 4 > MAX_DETECTION_BINS || logits->dims[3] < 1 ||
        labels->dims[0] != bins->dims[0] || labels->dims[1] < 1 ||
        labels->dims[2] != DETECTION_LABEL_FIELDS)
        return fail(error, EBB_INVALID, "bins of %s, scores of %s and labels of %s do not match",
                    format_shape(bins).text, format_shape(logits).text, format_shape(labels).text);
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape =
        SHAPE(labels->dims[0], labels->dims[1], POINTS_OF_BOX, FLOATS_IN(struct candidate));
    return EBB_OK;
}

static void candidates_loops(const struct node *node, struct loop_nest *nest)
{
    level_loops(node, nest);
    axes_follow(nest->outputs[0], 1, 0);
}

/* For each sample, a list of the boxes that cross the current row, and one of a point's fits. */
static size_t candidates_scratch(const struct kernel_call *call)
{
    return (size_t)shape_product(&call->inputs[LABELS].shape, 0, 2) *
           (sizeof(int32_t) + sizeof(struct fit));
}

static bool spans(const struct label *label, int axis, double position)
{
    double low = label->corners[axis], high = label->corners[axis + 2];
    return fabs(position - (low + high) / 2) < MAX(high - low, LEAST_SIDE_PIXELS) / 2;
}

/* One sample's part of a task. */
struct search {
    const struct label *labels;
    struct candidate *lists;
    int32_t *in_row;
    int64_t in_row_count;
    struct fit *fits;
    int bins;
    double stride;
};

static void offer_point(const struct search *search, float point, const double centre[2],
                        const float *bins, const float *logits)
{
    struct fit *fits = search->fits, contested = {0};
    double corners[4] = {0};
    int64_t count = 0;
    for (int64_t i = 0; i < search->in_row_count; i++) {
        const struct label *label = &search->labels[search->in_row[i]];
        if (!spans(label, 0, centre[0]))
            continue;
        if (count == 0) {
            struct sides sides;
            sides_decode(bins, search->bins, &sides);
            sides_corners(&sides, centre, search->stride, corners);
        }
        const float *own = label->corners;
        double overlap = complete_iou(corners, (double[]){own[0], own[1], own[2], own[3]}, NULL);
        double cube = overlap > 0 ? overlap * overlap * overlap : 0;
        double score = 1 / (1 + exp(-(double)logits[(int64_t)label->label]));
        fits[count] = (struct fit){(float)search->in_row[i], (float)(sqrt(score) * cube * cube),
                                   (float)overlap};
        if (fits[count].overlap > contested.overlap)
            contested = fits[count];
        count++;
    }
    for (const struct fit *fit = fits; fit < fits + count; fit++)
        keep_if_among_best(search->lists + (int64_t)fit->box * POINTS_OF_BOX,
                           &(struct candidate){point, *fit, contested});
}

static void search_sample(void *context, size_t item, int worker)
{
    (void)worker;
    const struct kernel_call *call = context;
    const struct level_place *place = call->node->attributes;
    const struct tensor *bins = &call->inputs[BINS], *logits = &call->inputs[LOGITS];
    const int64_t *dims = bins->shape.dims, classes = logits->shape.dims[3], sample = (int64_t)item;
    int64_t boxes = call->inputs[LABELS].shape.dims[1];
    struct fit *fits = call->scratch;
    struct search search = {
        .labels = (const struct label *)call->inputs[LABELS].data + sample * boxes,
        .lists = (struct candidate *)call->outputs[0].data + sample * boxes * POINTS_OF_BOX,
        .in_row = (int32_t *)(fits + dims[0] * boxes) + sample * boxes,
        .fits = fits + sample * boxes,
        .bins = (int)(dims[3] / 4),
        .stride = place->stride,
    };
    for (int64_t y = 0; y < dims[1]; y++) {
        int64_t row = bins->origin[1] + y, cell = (sample * dims[1] + y) * dims[2];
        double centre[2] = {0, ((double)row + 0.5) * place->stride};
        search.in_row_count = 0;
        for (int32_t box = 0; box < boxes; box++) {
            const struct label *label = &search.labels[box];
            if (label->label >= 0 && label->label < (float)classes && spans(label, 1, centre[1]))
                search.in_row[search.in_row_count++] = box;
        }
        for (int64_t x = 0; x < dims[2] && search.in_row_count; x++, cell++) {
            int64_t column = bins->origin[2] + x;
            centre[0] = ((double)column + 0.5) * place->stride;
            offer_point(&search, (float)(place->first_point + row * bins->whole->dims[2] + column),
                        centre, (const float *)bins->data + cell * dims[3],
                        (const float *)logits->data + cell * classes);
        }
    }
}

/* A program's own labels have met no other check. The profile's stand-ins are fractions. */
static ebb_status check_labels(const struct kernel_call *call, int64_t samples, ebb_error *error)
{
    const struct tensor *labels = &call->inputs[LABELS];
    int64_t boxes = labels->shape.dims[1], classes = call->inputs[LOGITS].shape.dims[3];
    for (int64_t i = 0; i < samples * boxes; i++) {
        const struct label *row = (const struct label *)labels->data + i;
        const float *corners = row->corners;
        bool is_unknown = row->label >= (float)classes && row->label == floorf(row->label);
        if (row->label < 0 || (!is_unknown && isfinite(row->label + corners[0] + corners[1] +
                                                       corners[2] + corners[3])))
            continue;
        return fail(error, EBB_INVALID,
                    "box %lld of the batch's sample %lld has class %g and corners %g, %g, %g, %g. "
                    "Corners must be finite, and the model has %lld classes",
                    (long long)(i % boxes), (long long)(labels->origin[0] + i / boxes), row->label,
                    corners[0], corners[1], corners[2], corners[3], (long long)classes);
    }
    return EBB_OK;
}

static ebb_status candidates_run(const struct kernel_call *call, ebb_error *error)
{
    int64_t samples = real_samples_in(call, &call->inputs[BINS]);
    if (!call->accumulate[0]) {
        TRY(check_labels(call, samples, error));
        memset(call->outputs[0].data, 0, tensor_bytes(&call->outputs[0]));
    }
    pool_run(call->pool, (size_t)samples, search_sample, (void *)call);
    return EBB_OK;
}

static const struct op_def op_candidates = {
    .name = "DetectionCandidates",
    .attribute_bytes = sizeof(struct level_place),
    .infer = candidates_infer,
    .loops = candidates_loops,
    .scratch_bytes = candidates_scratch,
    .run = candidates_run,
    .reads_step = true,
};

/* ---- (labels, each level's candidates) -> the matches. The attribute counts the points. ---- */

static ebb_status matches_infer(struct node *node, ebb_error *error)
{
    const struct shape *labels = &node->inputs[0]->shape;
    int64_t points = *(const int64_t *)node->attributes;
    if (points > MAX_POINTS)
        return fail(error, EBB_INVALID, "a detector has at most %d points, and this one has %lld",
                    MAX_POINTS, (long long)points);
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = SHAPE(labels->dims[0], MIN(labels->dims[1] * POINTS_OF_BOX, points),
                                    FLOATS_IN(struct match));
    return EBB_OK;
}

static void matches_loops(const struct node *node, struct loop_nest *nest)
{
    nest_add_loop(nest, node->inputs[0]->shape.dims[0]);
    for (int i = 0; i < node->input_count; i++)
        axes_follow(nest->inputs[i], 1, 0);
    axes_follow(nest->outputs[0], 1, 0);
}

/* One sample's work, whose tables are in the scratch. */
struct claims {
    int64_t points, boxes, count;
    struct match *matches;
    struct fit *fits;      /* by match */
    struct fit *best;      /* by box: the highest alignment and overlap among its matches */
    int32_t *match_plus_1; /* by point */
};

static size_t matches_scratch(const struct kernel_call *call)
{
    int64_t points = *(const int64_t *)call->node->attributes;
    int64_t fits = call->outputs[0].shape.dims[1] + call->inputs[0].shape.dims[1];
    return (size_t)fits * sizeof(struct fit) + (size_t)points * sizeof(int32_t);
}

static bool is_index(float number, int64_t count)
{
    return number >= 0 && number < (float)count;
}

static void claim(struct claims *claims, const struct candidate *candidate)
{
    if (!is_index(candidate->point, claims->points) ||
        !is_index(candidate->own.box, claims->boxes) ||
        !is_index(candidate->contested.box, claims->boxes))
        return;
    int32_t *known = &claims->match_plus_1[(int64_t)candidate->point];
    if (*known) {
        claims->fits[*known - 1] = candidate->contested;
        return;
    }
    claims->matches[claims->count].point = candidate->point;
    claims->fits[claims->count] = candidate->own;
    *known = (int32_t)++claims->count;
}

static void claim_points(const struct kernel_call *call, int64_t sample, struct claims *claims)
{
    for (int64_t box = 0; box < claims->boxes; box++) {
        struct candidate merged[POINTS_OF_BOX] = {0};
        for (int level = 1; level < call->node->input_count; level++) {
            const struct candidate *list = call->inputs[level].data;
            for (int i = 0; i < POINTS_OF_BOX; i++)
                keep_if_among_best(merged,
                                   &list[(sample * claims->boxes + box) * POINTS_OF_BOX + i]);
        }
        for (int i = 0; i < POINTS_OF_BOX && merged[i].own.alignment > 0; i++)
            claim(claims, &merged[i]);
    }
}

/* A box's best point weighs its best overlap, and the others less, by their alignment. */
static void weigh_matches(const struct claims *claims, const struct label *labels)
{
    for (const struct fit *fit = claims->fits; fit < claims->fits + claims->count; fit++) {
        struct fit *best = &claims->best[(int64_t)fit->box];
        best->alignment = MAX(best->alignment, fit->alignment);
        best->overlap = MAX(best->overlap, fit->overlap);
    }
    for (int64_t i = 0; i < claims->count; i++) {
        int64_t box = (int64_t)claims->fits[i].box;
        const struct fit *best = &claims->best[box];
        struct match *match = &claims->matches[i];
        match->label = labels[box].label;
        match->weight =
            claims->fits[i].alignment * best->overlap / (best->alignment + ALIGNMENT_EPSILON);
        memcpy(match->corners, labels[box].corners, sizeof match->corners);
    }
}

static ebb_status matches_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    int64_t rows = call->outputs[0].shape.dims[1], boxes = call->inputs[0].shape.dims[1];
    for (int64_t sample = 0; sample < call->outputs[0].shape.dims[0]; sample++) {
        struct fit *fits = memset(call->scratch, 0, matches_scratch(call));
        struct claims claims = {
            .points = *(const int64_t *)call->node->attributes,
            .boxes = boxes,
            .matches = (struct match *)call->outputs[0].data + sample * rows,
            .fits = fits,
            .best = fits + rows,
            .match_plus_1 = (int32_t *)(fits + rows + boxes),
        };
        claim_points(call, sample, &claims);
        weigh_matches(&claims, (const struct label *)call->inputs[0].data + sample * boxes);
        for (int64_t i = claims.count; i < rows; i++)
            claims.matches[i] = (struct match){.point = -1};
    }
    return EBB_OK;
}

static const struct op_def op_matches = {
    .name = "DetectionMatches",
    .attribute_bytes = sizeof(int64_t),
    .infer = matches_infer,
    .loops = matches_loops,
    .scratch_bytes = matches_scratch,
    .run = matches_run,
};

struct value *make_matches(struct graph *graph, const struct detection_level *levels,
                           const struct level_place *places, int count, struct value *labels)
{
    struct value *inputs[1 + MAX_DETECTION_LEVELS] = {labels};
    int64_t points = 0;
    for (int i = 0; i < count; i++) {
        inputs[1 + i] = graph_add(graph, &op_candidates, &places[i],
                                  INPUTS(levels[i].bins, levels[i].logits, labels));
        points += shape_product(&levels[i].bins->shape, 1, 3);
    }
    return graph_add(graph, &op_matches, &points, inputs, 1 + count);
}
