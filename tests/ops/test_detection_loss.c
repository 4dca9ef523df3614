/* The detection loss against a plain reference, and its gradient against finite differences. */
#include "base/random.h"
#include "base/sizes.h"
#include "ops/detection/loss.h"
#include "ops/simd.h"
#include "ops/training/loss.h"
#include "tests/support/evaluate.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

enum { SAMPLES = 3, BOXES = 6, CLASSES = 3, BINS = 8, CHANNELS = 4 * BINS, LEVELS = 2 };
enum { ROWS = 6, COLUMNS = 10, FINE = ROWS * COLUMNS, POINTS = FINE + FINE / 4 };

/* Level by level, and in each by sample. */
struct maps {
    float bins[SAMPLES * POINTS * CHANNELS], logits[SAMPLES * POINTS * CLASSES];
};

static struct maps maps, gradients;
static float labels[SAMPLES][BOXES][5];
static double summary[SUMMARY_LENGTH];

/* The second photo is empty. The first has boxes that compete, a tiny one and a gap in its rows. */
static void pose(void)
{
    static const float boxes[SAMPLES][BOXES][5] = {
        {{0, 6, 5, 47, 40},
         {2, 10, 7, 50, 44},
         {-1},
         {1, 61, 30, 67, 35},
         {1, 14, 2, 43, 38},
         {0, 30, 10, 70, 46}},
        {{-1}, {-1}, {-1}, {-1}, {-1}, {-1}},
        {{2, 0, 0, 80, 48}, {0, 33, 9, 59, 41}, {-1}, {-1}, {-1}, {-1}},
    };
    memcpy(labels, boxes, sizeof labels);
    for (size_t i = 0; i < COUNT_OF(maps.bins); i++)
        maps.bins[i] = random_normal(1, i) - 0.4f * (float)(i % BINS);
    for (size_t i = 0; i < COUNT_OF(maps.logits); i++)
        maps.logits[i] = 2 * random_normal(2, i) - 1;
}

/* ---- The reference, on a table of all boxes by all points ---- */

struct point {
    size_t cell;
    double stride, centre[2];
};

static struct point point_at(int sample, int p)
{
    int is_coarse = p >= FINE, columns = COLUMNS >> is_coarse, own = p - is_coarse * FINE;
    int row = own / columns;
    double stride = 8 << is_coarse;
    return (struct point){(size_t)(is_coarse ? SAMPLES * FINE + sample * FINE / 4 : sample * FINE) +
                              (size_t)own,
                          stride,
                          {(own % columns + 0.5) * stride, (row + 0.5) * stride}};
}

/* A change to one bin, and what the gradient takes for constants. */
struct probe {
    const float *bin;
    double shift;
};

static struct assigned {
    int box; /* or -1 */
    double weight, shape_weight;
} assigned[SAMPLES][POINTS];

static double log_chance(const float *side, int bin, struct probe probe)
{
    double sum = 0;
    for (int i = 0; i < BINS; i++)
        sum += exp(side[i] + (side + i == probe.bin ? probe.shift : 0));
    return side[bin] + (side + bin == probe.bin ? probe.shift : 0) - log(sum);
}

/* Sets `shape_weight` if it is negative. */
static double ciou(struct point at, const float *truth, struct probe probe, double *shape_weight)
{
    double a[4];
    for (size_t side = 0; side < 4; side++) {
        double mean = 0;
        for (int i = 0; i < BINS; i++)
            mean += i * exp(log_chance(maps.bins + at.cell * CHANNELS + side * BINS, i, probe));
        a[side] = at.centre[side % 2] + (side < 2 ? -mean : mean) * at.stride;
    }
    double b[4] = {truth[0], truth[1], truth[2], truth[3]};
    double shared =
        fmax(fmin(a[2], b[2]) - fmax(a[0], b[0]), 0) * fmax(fmin(a[3], b[3]) - fmax(a[1], b[1]), 0);
    double iou = shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared);
    double apart = hypot(a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3]) / 2;
    double diagonal =
        hypot(fmax(a[2], b[2]) - fmin(a[0], b[0]), fmax(a[3], b[3]) - fmin(a[1], b[1]));
    double v = pow((atan2(b[2] - b[0], b[3] - b[1]) - atan2(a[2] - a[0], a[3] - a[1])) / M_PI_2, 2);
    if (*shape_weight < 0)
        *shape_weight = v / (1 - iou + v);
    return iou - pow(apart / diagonal, 2) - *shape_weight * v;
}

static bool holds(const float *box, struct point at)
{
    return fabs(at.centre[0] - (box[0] + box[2]) / 2) < fmax(box[2] - box[0], 16) / 2 &&
           fabs(at.centre[1] - (box[1] + box[3]) / 2) < fmax(box[3] - box[1], 16) / 2;
}

/* Returns how many points several boxes want. */
static int assign(int sample)
{
    double overlap[BOXES][POINTS] = {{0}}, alignment[BOXES][POINTS] = {{0}}, best[BOXES][2] = {{0}};
    int contested = 0;
    for (int b = 0; b < BOXES; b++) {
        const float *label = labels[sample][b];
        for (int p = 0; p < POINTS && label[0] >= 0; p++) {
            struct point at = point_at(sample, p);
            if (holds(label + 1, at))
                overlap[b][p] = fmax(ciou(at, label + 1, (struct probe){0}, &(double){-1}), 0);
            double logit = maps.logits[at.cell * CLASSES + (size_t)label[0]];
            alignment[b][p] = sqrt(1 / (1 + exp(-logit))) * pow(overlap[b][p], 6);
        }
    }
    for (int p = 0; p < POINTS; p++) {
        int claims = 0, box = -1, closest = 0;
        for (int b = 0; b < BOXES; b++) {
            int better = 0;
            for (int other = 0; other < POINTS; other++)
                better += alignment[b][other] > alignment[b][p];
            claims += alignment[b][p] > 0 && better < 10;
            box = alignment[b][p] > 0 && better < 10 ? b : box;
            closest = overlap[b][p] > overlap[closest][p] ? b : closest;
        }
        contested += claims > 1;
        assigned[sample][p] = (struct assigned){box = claims > 1 ? closest : box, 0, -1};
        if (box >= 0) {
            best[box][0] = fmax(best[box][0], overlap[box][p]);
            best[box][1] = fmax(best[box][1], alignment[box][p]);
        }
    }
    for (int p = 0, b; p < POINTS; p++)
        if ((b = assigned[sample][p].box) >= 0)
            assigned[sample][p].weight = alignment[b][p] * best[b][0] / (best[b][1] + 1e-9);
    return contested;
}

/* The probe may also be of a logit. */
static double point_loss(int sample, int p, struct probe probe)
{
    struct point at = point_at(sample, p);
    struct assigned *match = &assigned[sample][p];
    const float *label = labels[sample][MAX(match->box, 0)];
    double sum = 0;
    for (int c = 0; c < CLASSES; c++) {
        const float *logit = &maps.logits[at.cell * CLASSES + (size_t)c];
        double x = *logit + (logit == probe.bin ? probe.shift : 0);
        double target = match->box >= 0 && c == (int)label[0] ? match->weight : 0;
        sum += 0.5 * (target * log1p(exp(-x)) + (1 - target) * log1p(exp(x)));
    }
    if (match->box < 0)
        return sum;
    sum += 7.5 * match->weight * (1 - ciou(at, label + 1, probe, &match->shape_weight));
    for (size_t side = 0; side < 4; side++) {
        const float *bins = maps.bins + at.cell * CHANNELS + side * BINS;
        double distance = (label[1 + side] - at.centre[side % 2]) / at.stride * (side < 2 ? -1 : 1);
        distance = fmin(fmax(distance, 0), BINS - 1.01);
        int low = (int)distance;
        sum -= 1.5 * match->weight / 4 *
               ((low + 1 - distance) * log_chance(bins, low, probe) +
                (distance - low) * log_chance(bins, low + 1, probe));
    }
    return sum;
}

static float slope(int sample, int p, const float *element, double scale)
{
    return (float)(scale / 2e-5 *
                   (point_loss(sample, p, (struct probe){element, 1e-5}) -
                    point_loss(sample, p, (struct probe){element, -1e-5})));
}

/* Of the first `samples`. */
static double reference(int samples, struct maps *wanted, int *contested)
{
    double weight = 0, sum = 0;
    memset(wanted, 0, sizeof *wanted);
    for (int n = 0; n < samples; n++) {
        *contested += assign(n);
        for (int p = 0; p < POINTS; p++) {
            weight += assigned[n][p].weight;
            sum += point_loss(n, p, (struct probe){0});
        }
    }
    double scale = samples / fmax(weight, 1);
    for (int i = 0; i < samples * POINTS; i++) {
        size_t cell = point_at(i / POINTS, i % POINTS).cell;
        for (size_t k = cell * CHANNELS; k < (cell + 1) * CHANNELS; k++)
            wanted->bins[k] = slope(i / POINTS, i % POINTS, &maps.bins[k], scale);
        for (size_t k = cell * CLASSES; k < (cell + 1) * CLASSES; k++)
            wanted->logits[k] = slope(i / POINTS, i % POINTS, &maps.logits[k], scale);
    }
    return scale * sum;
}

/* ---- The nodes ---- */

static struct value *add_state(struct graph *graph, struct binding *binding, struct shape shape,
                               void *data)
{
    struct state_key key = {(uint32_t)graph->values.count};
    *binding = (struct binding){graph_state(graph, key, DTYPE_F32, &shape, false), data};
    return binding->value;
}

static ebb_status solve(struct evaluation evaluation)
{
    struct graph graph = {0};
    struct detection_level levels[LEVELS];
    struct binding state[2 * LEVELS + 1], results[2 * LEVELS + 1];
    for (size_t i = 0; i < LEVELS; i++) {
        size_t first = i * SAMPLES * FINE;
        levels[i] = (struct detection_level){
            add_state(&graph, &state[1 + i], SHAPE(SAMPLES, ROWS >> i, COLUMNS >> i, CHANNELS),
                      maps.bins + first * CHANNELS),
            add_state(&graph, &state[1 + LEVELS + i],
                      SHAPE(SAMPLES, ROWS >> i, COLUMNS >> i, CLASSES),
                      maps.logits + first * CLASSES),
            (float)(8 << i)};
    }
    struct value *boxes = add_state(&graph, &state[0], SHAPE(SAMPLES, BOXES, 5), labels);
    results[0] = (struct binding){make_detection_loss(&graph, levels, LEVELS, boxes), summary};
    for (size_t i = 0; i < LEVELS; i++) {
        size_t first = i * SAMPLES * FINE;
        results[1 + i] =
            (struct binding){levels[i].bins_gradient, gradients.bins + first * CHANNELS};
        results[1 + LEVELS + i] =
            (struct binding){levels[i].logits_gradient, gradients.logits + first * CLASSES};
    }
    evaluation.state = state;
    evaluation.results = results;
    evaluation.state_count = evaluation.result_count = COUNT_OF(state);
    ebb_status status = evaluate_graph(&graph, &evaluation, &test_error);
    graph_free(&graph);
    return status;
}

/* Returns the number of contested points. */
static int check_samples(int samples)
{
    static struct maps wanted;
    int contested = 0;
    double loss = reference(samples, &wanted, &contested);
    const struct step_context step = {.real_samples = samples % SAMPLES};
    /* The last two cut the rows, and the columns too. */
    const struct evaluation variants[] = {{0, 1, ISA_BASELINE, &step},
                                          {0, 3, MIN(ISA_AVX2, simd_best()), &step},
                                          {4096, 1, simd_best(), &step},
                                          {512, 2, simd_best(), &step}};
    for (size_t v = 0; v < COUNT_OF(variants); v++) {
        REQUIRE_OK(solve(variants[v]));
        double got = summary[SUMMARY_LOSS] / summary[SUMMARY_LABELS];
        CHECK(summary[SUMMARY_LABELS] == samples && fabs(got - loss) < 1e-5 * loss,
              "variant %zu: the loss is %g, not %g", v, got, loss);
        double bins = relative_difference(gradients.bins, wanted.bins, COUNT_OF(maps.bins));
        double logits = relative_difference(gradients.logits, wanted.logits, COUNT_OF(maps.logits));
        CHECK(bins < 2e-5 && logits < 2e-5, "variant %zu: the gradients differ by %g and %g", v,
              bins, logits);
    }
    return contested;
}

static void follows_its_definition(void)
{
    pose();
    CHECK(check_samples(SAMPLES) > 0, "no point was wanted by two boxes");
}

static void repeats_that_fill_a_batch_do_not_count(void)
{
    pose();
    check_samples(SAMPLES - 1);
}

static void no_object_in_the_batch(void)
{
    pose();
    for (int i = 0; i < SAMPLES * BOXES; i++)
        labels[i / BOXES][i % BOXES][0] = -1;
    check_samples(SAMPLES);
}

static void bad_numbers_are_noticed(void)
{
    pose();
    maps.bins[(size_t)FINE * CHANNELS] = NAN; /* in the empty photo, where nothing reads the bins */
    REQUIRE_OK(solve((struct evaluation){0}));
    CHECK(isnan(summary[SUMMARY_LOSS]), "the loss is %g", summary[SUMMARY_LOSS]);
    pose();
    labels[2][1][0] = CLASSES;
    CHECK_FAILS(solve((struct evaluation){512}), EBB_INVALID,
                "box 1 of the batch's sample 2 has class 3");
    pose();
    labels[0][3][2] = INFINITY;
    CHECK_FAILS(solve((struct evaluation){0}), EBB_INVALID, "Corners must be finite");
}

TEST_MAIN(TEST(follows_its_definition), TEST(repeats_that_fill_a_batch_do_not_count),
          TEST(no_object_in_the_batch), TEST(bad_numbers_are_noticed))
