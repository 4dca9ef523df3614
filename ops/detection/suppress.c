/*
 * Suppression is two operators, so that no task needs a photo's whole output. The first passes over
 * the points in ranges and keeps the best candidates in a heap. The second sorts them, and keeps
 * each that no better one of its class overlaps. Candidates have a total order, so the result does
 * not depend on the ranges.
 */
#include "ops/detection/suppress.h"

#include "base/sizes.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MOST_CANDIDATES 4096
#define GEOMETRY_ROWS 4

/* It starts as a found box does. */
struct candidate {
    float left, top, right, bottom, score, label, point;
};

#define CANDIDATE_FIELDS ((int64_t)(sizeof(struct candidate) / sizeof(float)))

static int64_t count_candidates(int64_t classes, int64_t points)
{
    return MIN(classes * points, MOST_CANDIDATES);
}

/* ---- The heap, whose root is its worst candidate. All zeros is an empty one. ---- */

static bool is_worse(const struct candidate *a, const struct candidate *b)
{
    if (a->score != b->score)
        return a->score < b->score;
    return a->point != b->point ? a->point > b->point : a->label > b->label;
}

static void replace_root(struct candidate *heap, int64_t count, struct candidate entering)
{
    int64_t at = 0;
    for (int64_t child = 1; child < count; at = child, child = 2 * at + 1) {
        child += child + 1 < count && is_worse(&heap[child + 1], &heap[child]);
        if (!is_worse(&heap[child], &entering))
            break;
        heap[at] = heap[child];
    }
    heap[at] = entering;
}

static void sort_best_first(struct candidate *heap, int64_t count)
{
    while (count-- > 1) {
        struct candidate last = heap[count];
        heap[count] = heap[0];
        replace_root(heap, count, last);
    }
}

/* `rows` is [4 + classes, points]: the points from `first_point` on. */
static void gather(const float *rows, int64_t classes, int64_t points, int64_t first_point,
                   float min_score, struct candidate *heap, int64_t count)
{
    for (int64_t label = 0; label < classes; label++) {
        const float *scores = rows + (GEOMETRY_ROWS + label) * points;
        for (int64_t i = 0; i < points; i++) {
            if (!(scores[i] >= min_score && scores[i] >= heap->score && scores[i] > 0))
                continue;
            float x = rows[i], y = rows[points + i];
            float half_width = rows[2 * points + i] / 2, half_height = rows[3 * points + i] / 2;
            struct candidate next = {x - half_width,          y - half_height, x + half_width,
                                     y + half_height,         scores[i],       (float)label,
                                     (float)(first_point + i)};
            bool is_box = next.right > next.left && next.bottom > next.top &&
                          isfinite((next.right - next.left) * (next.bottom - next.top));
            if (is_box && is_worse(heap, &next))
                replace_root(heap, count, next);
        }
    }
}

/* ---- Overlaps ---- */

static bool overlaps(const float *kept, const struct candidate *box, float max_overlap)
{
    float width = MIN(kept[FOUND_RIGHT], box->right) - MAX(kept[FOUND_LEFT], box->left);
    float height = MIN(kept[FOUND_BOTTOM], box->bottom) - MAX(kept[FOUND_TOP], box->top);
    if (kept[FOUND_LABEL] != box->label || width <= 0 || height <= 0)
        return false;
    float areas = (kept[FOUND_RIGHT] - kept[FOUND_LEFT]) * (kept[FOUND_BOTTOM] - kept[FOUND_TOP]) +
                  (box->right - box->left) * (box->bottom - box->top);
    return MIN(width * height / (areas - width * height), 1) > max_overlap;
}

/* Leaves the heap sorted. */
static void keep_apart(struct candidate *heap, int64_t count, float max_overlap, float *found)
{
    sort_best_first(heap, count);
    memset(found, 0, sizeof(float[FOUND_ROWS][FOUND_FIELDS]));
    int64_t kept = 0;
    for (int64_t i = 0; i < count && heap[i].score > 0 && kept < FOUND_ROWS; i++) {
        int64_t other = 0;
        while (other < kept && !overlaps(found + other * FOUND_FIELDS, &heap[i], max_overlap))
            other++;
        if (other == kept)
            memcpy(found + kept++ * FOUND_FIELDS, &heap[i], sizeof(float[FOUND_FIELDS]));
    }
}

bool suppress_array(const float *output, int64_t classes, int64_t points,
                    struct suppression suppression, float *found)
{
    int64_t count = count_candidates(classes, points);
    struct candidate *heap = calloc((size_t)count, sizeof *heap);
    if (!heap)
        return false;
    gather(output, classes, points, 0, suppression.min_score, heap, count);
    keep_apart(heap, count, suppression.max_overlap, found);
    free(heap);
    return true;
}

/* ---- Candidates: [N, 4 + classes, points] to a heap for each photo ---- */

static ebb_status candidates_infer(struct node *node, ebb_error *error)
{
    const struct value *output = node->inputs[0];
    const int64_t *dims = output->shape.dims;
    if (output->dtype != DTYPE_F32 || output->shape.rank != 3 || dims[1] <= GEOMETRY_ROWS ||
        dims[2] < 1)
        return fail(error, EBB_INVALID,
                    "a detector's output is [batch, 4 + classes, points], and this one is %s",
                    format_shape(&output->shape).text);
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape =
        SHAPE(dims[0], count_candidates(dims[1] - GEOMETRY_ROWS, dims[2]), CANDIDATE_FIELDS);
    return EBB_OK;
}

static void by_photo(const struct node *node, struct loop_nest *nest)
{
    nest->inputs[0][0] = nest->outputs[0][0] =
        axis_follows(nest_add_loop(nest, node->inputs[0]->shape.dims[0]));
}

/* Ranges that are smaller than the heap would add tasks, and save next to nothing. */
static void candidates_loops(const struct node *node, struct loop_nest *nest)
{
    const int64_t *dims = node->inputs[0]->shape.dims;
    by_photo(node, nest);
    int points = nest_add_loop(nest, dims[2]);
    int64_t heap_elements = node->outputs[0]->shape.dims[1] * CANDIDATE_FIELDS;
    nest->loops[points].grain =
        (int64_t)floor_power_of_two((uint64_t)MAX(heap_elements / dims[1], 1));
    nest->inputs[0][2] = axis_follows(points);
}

static ebb_status candidates_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *input = &call->inputs[0], *heaps = &call->outputs[0];
    int64_t rows = input->shape.dims[1], points = input->shape.dims[2];
    int64_t count = heaps->shape.dims[1];
    if (!call->accumulate[0])
        memset(heaps->data, 0, tensor_bytes(heaps));
    for (int64_t photo = 0; photo < input->shape.dims[0]; photo++)
        gather((const float *)input->data + photo * rows * points, rows - GEOMETRY_ROWS, points,
               input->origin[2], *(const float *)call->node->attributes,
               (struct candidate *)heaps->data + photo * count, count);
    return EBB_OK;
}

static const struct op_def op_box_candidates = {
    .name = "BoxCandidates",
    .attribute_bytes = sizeof(float),
    .infer = candidates_infer,
    .loops = candidates_loops,
    .run = candidates_run,
};

/* ---- Suppress: from each heap to its found boxes ---- */

static ebb_status suppress_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F32;
    node->outputs[0]->shape = SHAPE(node->inputs[0]->shape.dims[0], FOUND_ROWS, FOUND_FIELDS);
    return EBB_OK;
}

static size_t heap_bytes(const struct kernel_call *call)
{
    return (size_t)call->inputs[0].shape.dims[1] * sizeof(struct candidate);
}

static ebb_status suppress_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    const struct tensor *heaps = &call->inputs[0];
    int64_t count = heaps->shape.dims[1];
    for (int64_t photo = 0; photo < heaps->shape.dims[0]; photo++) {
        memcpy(call->scratch, (const struct candidate *)heaps->data + photo * count,
               heap_bytes(call));
        keep_apart(call->scratch, count, *(const float *)call->node->attributes,
                   (float *)call->outputs[0].data + photo * FOUND_ROWS * FOUND_FIELDS);
    }
    return EBB_OK;
}

static const struct op_def op_suppress = {
    .name = "Suppress",
    .attribute_bytes = sizeof(float),
    .infer = suppress_infer,
    .loops = by_photo,
    .scratch_bytes = heap_bytes,
    .run = suppress_run,
};

struct value *make_found_boxes(struct graph *graph, struct value *output,
                               struct suppression suppression)
{
    struct value *heaps =
        graph_add(graph, &op_box_candidates, &suppression.min_score, INPUTS(output));
    return graph_add(graph, &op_suppress, &suppression.max_overlap, INPUTS(heaps));
}
