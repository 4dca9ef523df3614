/*
 * In each photo, a class's detections take true boxes by falling score, separately for each of ten
 * thresholds of overlap. The detections of all photos are then ranked, and precision is read at 101
 * recalls as the best that any higher recall has.
 */
#include "runtime/fit/detection/precision.h"

#include "base/sizes.h"
#include "data/boxes/boxes.h"

#include <math.h>
#include <string.h>

#define THRESHOLDS 10       /* 0.5, 0.55 and so on to 0.95 */
#define MOST_OF_A_CLASS 100 /* in one photo */

/*
 * These round as NumPy's linspace does. It matters: a recall of exactly 7 in 100 is under 7 * 0.01,
 * so the published figures do not count it as reaching that point.
 */
static double threshold_at(int index)
{
    return index == THRESHOLDS - 1 ? 0.95 : index * ((0.95 - 0.5) / (THRESHOLDS - 1)) + 0.5;
}

static double recall_at(int index)
{
    return index * 0.01;
}

/* ---- One photo ---- */

/* A crowd's is the share of the detection that lies inside it. */
static double overlap(const struct ebb_box *found, const struct box *truth)
{
    double width = (double)MIN(found->right, truth->right) - MAX(found->left, truth->left);
    double height = (double)MIN(found->bottom, truth->bottom) - MAX(found->top, truth->top);
    if (width <= 0 || height <= 0)
        return 0;
    double own = ((double)found->right - found->left) * ((double)found->bottom - found->top);
    double other = ((double)truth->right - truth->left) * ((double)truth->bottom - truth->top);
    return width * height / (truth->is_crowd ? own : own + other - width * height);
}

/* Takes the free true box that it overlaps most. Failing that, a crowd excuses it. */
static struct ranked match(const struct ebb_box *found, const struct box *truth, size_t count,
                           uint16_t *taken)
{
    struct ranked detection = {found->score, .label = found->label};
    double best[THRESHOLDS] = {0};
    size_t chosen[THRESHOLDS] = {0};
    for (size_t i = 0; i < count; i++) {
        double shared = truth[i].label == found->label ? overlap(found, &truth[i]) : 0;
        for (int t = 0; t < THRESHOLDS && shared >= threshold_at(t); t++) {
            if (truth[i].is_crowd) {
                detection.ignored |= 1u << t;
            } else if (!(taken[i] >> t & 1) && shared >= best[t]) {
                detection.hits |= 1u << t;
                best[t] = shared;
                chosen[t] = i;
            }
        }
    }
    for (int t = 0; t < THRESHOLDS; t++)
        if (detection.hits >> t & 1)
            taken[chosen[t]] |= 1u << t;
    detection.ignored &= ~detection.hits;
    return detection;
}

static bool has_class(struct precision *precision, uint32_t label)
{
    while (precision->classes.count <= label)
        if (!vector_push(&precision->classes, (struct class_precision){{0}}))
            return false;
    return true;
}

static void add_tally(struct box_tally *sum, struct box_tally part)
{
    sum->labels += part.labels;
    sum->hits += part.hits;
    sum->false_boxes += part.false_boxes;
}

static size_t count_better_of_class(const struct ebb_boxes *found, size_t index)
{
    size_t count = 0;
    for (size_t i = 0; i < index; i++)
        count += found->items[i].label == found->items[index].label;
    return count;
}

ebb_status precision_add_photo(struct precision *precision, const struct box *truth, size_t count,
                               const struct ebb_boxes *found, struct box_tally *tally,
                               ebb_error *error)
{
    *tally = (struct box_tally){0};
    precision->taken.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (!has_class(precision, truth[i].label) || !vector_push(&precision->taken, 0))
            return fail_memory(error);
        precision->classes.items[truth[i].label].tally.labels += !truth[i].is_crowd;
        tally->labels += !truth[i].is_crowd;
    }
    for (size_t i = 0; i < found->count; i++) {
        const struct ebb_box *box = &found->items[i];
        if (!has_class(precision, box->label))
            return fail_memory(error);
        struct ranked detection = match(box, truth, count, precision->taken.items);
        if (count_better_of_class(found, i) < MOST_OF_A_CLASS)
            TRY(ranking_add(&precision->ranking, detection, error));
        if (box->score < EBB_DEFAULT_MIN_SCORE || detection.ignored & 1)
            continue;
        const struct box_tally own = {0, detection.hits & 1, !(detection.hits & 1)};
        add_tally(tally, own);
        add_tally(&precision->classes.items[box->label].tally, own);
    }
    return EBB_OK;
}

/* ---- All photos ---- */

/* The way down one class's ranking. */
struct descent {
    struct precision *precision;
    uint32_t label;
    struct {
        uint64_t hits, seen;
        int reached;                /* the highest recall point so far */
        double best[RECALL_POINTS]; /* precision, between that point and the next */
    } at[THRESHOLDS];
};

static void close_class(struct descent *descent)
{
    struct precision *precision = descent->precision;
    struct class_precision *class = &precision->classes.items[descent->label];
    for (int t = 0; t < THRESHOLDS; t++) {
        double best = 0;
        for (int point = RECALL_POINTS; point-- > 0;) {
            best = fmax(best, descent->at[t].best[point]);
            class->map += best / (RECALL_POINTS * THRESHOLDS);
            if (t > 0)
                continue;
            class->map50 += best / RECALL_POINTS;
            precision->curve[point] += (float)best;
            if (descent->label < CURVED_CLASSES)
                precision->class_curves[descent->label][point] = (float)best;
        }
    }
    memset(descent->at, 0, sizeof descent->at);
}

static void descend(void *context, const struct ranked *detection)
{
    struct descent *descent = context;
    if (detection->label != descent->label)
        close_class(descent);
    descent->label = detection->label;
    double labels = (double)descent->precision->classes.items[detection->label].tally.labels;
    for (int t = 0; t < THRESHOLDS; t++) {
        __typeof__(descent->at[0]) *at = &descent->at[t];
        at->seen += !(detection->ignored >> t & 1);
        if (!(detection->hits >> t & 1))
            continue;
        double hits = (double)++at->hits;
        while (at->reached + 1 < RECALL_POINTS && hits / labels >= recall_at(at->reached + 1))
            at->reached++;
        at->best[at->reached] = fmax(at->best[at->reached], hits / (double)at->seen);
    }
}

ebb_status precision_finish(struct precision *precision, ebb_error *error)
{
    struct descent descent = {precision};
    TRY(ranking_visit(&precision->ranking, descend, &descent, error));
    ranking_close(&precision->ranking);
    if (precision->classes.count > 0)
        close_class(&descent);
    FOR_EACH (class, &precision->classes) {
        add_tally(&precision->tally, class->tally);
        precision->scored_classes += class->tally.labels > 0;
        precision->map50 += class->map50;
        precision->map += class->map;
    }
    double classes = fmax((double)precision->scored_classes, 1);
    precision->map50 /= classes;
    precision->map /= classes;
    for (int point = 0; point < RECALL_POINTS; point++)
        precision->curve[point] /= (float)classes;
    return EBB_OK;
}

void precision_free(struct precision *precision)
{
    vector_free(&precision->classes);
    vector_free(&precision->taken);
    ranking_close(&precision->ranking);
}
