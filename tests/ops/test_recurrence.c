/* Every kind of recurrent cell against plain loops, with lengths, both ways. */
#include "ops/basic/basic.h"
#include "ops/recurrent/recurrence.h"
#include "tests/support/op_check.h"
#include "tests/support/test.h"

#include <math.h>
#include <string.h>

enum { SAMPLES = 5, STEPS = 4, UNITS = 3, SUMS = 0, WEIGHT, START, LENGTHS, EXTRA };

struct variant {
    enum cell cell;
    bool is_reversed, has_extra;
};

/* For each sample, h at every step and then the last state. */
static struct value *build(struct graph *graph, struct value *const *in, const void *context)
{
    const struct variant *variant = context;
    struct recurrence recurrence = {variant->cell, variant->is_reversed,
                                    in[SUMS],      in[WEIGHT],
                                    in[START],     variant->has_extra ? in[EXTRA] : NULL,
                                    in[LENGTHS]};
    struct value *parts[2];
    parts[0] = make_recurrence(graph, &recurrence, &parts[1]);
    parts[0] = make_reshape(graph, parts[0], &SHAPE(SAMPLES, STEPS * UNITS));
    return make_concat(graph, parts, 2, 1);
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double product(const float *weight, int gate, int unit, const double *h)
{
    double sum = 0;
    for (int k = 0; k < UNITS; k++)
        sum += weight[(gate * UNITS + unit) * UNITS + k] * h[k];
    return sum;
}

static void plain_step(enum cell cell, const float *x, const float *w, const float *extra,
                       double *state)
{
    double h[UNITS], sums[4][UNITS] = {{0}}, reset_h[UNITS], *c = state + UNITS;
    memcpy(h, state, sizeof h);
    for (int i = 0; i < UNITS; i++) {
        for (int gate = 0; gate < cell_gates(cell); gate++)
            sums[gate][i] = x[gate * UNITS + i] + product(w, gate, i, h);
        reset_h[i] = sigmoid(sums[1][i]) * h[i];
    }
    for (int i = 0; i < UNITS; i++) {
        if (cell == CELL_LSTM) {
            c[i] = sigmoid(sums[2][i] + extra[2 * UNITS + i] * c[i]) * c[i] +
                   sigmoid(sums[0][i] + extra[i] * c[i]) * tanh(sums[3][i]);
            state[i] = sigmoid(sums[1][i] + extra[UNITS + i] * c[i]) * tanh(c[i]);
        } else if (cell >= CELL_GRU) {
            double inner = cell == CELL_GRU ? sigmoid(sums[1][i]) * (product(w, 2, i, h) + extra[i])
                                            : product(w, 2, i, reset_h);
            double update = sigmoid(sums[0][i]);
            state[i] = (1 - update) * tanh(x[2 * UNITS + i] + inner) + update * h[i];
        } else {
            state[i] = cell == CELL_RELU ? fmax(sums[0][i], 0) : tanh(sums[0][i]);
        }
    }
}

static void reference(const struct tensor *in, const struct tensor *output, const void *context)
{
    static const float none[3 * UNITS];
    const struct variant *variant = context;
    int64_t width = cell_gates(variant->cell) * UNITS, kept = cell_states(variant->cell) * UNITS;
    for (int64_t sample = 0; sample < SAMPLES; sample++) {
        float *y = (float *)output->data + sample * output->shape.dims[1];
        int64_t length = ((const int64_t *)in[LENGTHS].data)[sample];
        double state[2 * UNITS] = {0};
        for (int64_t i = 0; i < kept; i++)
            state[i] = ((const float *)in[START].data)[sample * kept + i];
        for (int64_t done = 0; done < length; done++) {
            int64_t step = variant->is_reversed ? length - 1 - done : done;
            plain_step(variant->cell,
                       (const float *)in[SUMS].data + (sample * STEPS + step) * width,
                       in[WEIGHT].data, variant->has_extra ? in[EXTRA].data : none, state);
            for (int i = 0; i < UNITS; i++)
                y[step * UNITS + i] = (float)state[i];
        }
        for (int64_t i = 0; i < kept; i++)
            y[STEPS * UNITS + i] = (float)state[i];
    }
}

static void cells(void)
{
    static const char *const names[] = {"tanh", "relu", "LSTM", "GRU", "GRU that resets first"};
    static const struct variant variants[] = {
        {CELL_TANH},
        {CELL_RELU, true},
        {CELL_LSTM},
        {CELL_LSTM, true, true},
        {CELL_GRU, true},
        {CELL_GRU, false, true},
        {CELL_GRU_RESET_FIRST},
        {CELL_GRU_RESET_FIRST, true},
    };
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        enum cell cell = variants[i].cell;
        int64_t width = cell_gates(cell) * UNITS;
        check_op(&(struct op_case){
            names[cell],
            variants[i].has_extra ? EXTRA + 1 : EXTRA,
            {[SUMS] = {SHAPE(SAMPLES, STEPS, width)},
             [WEIGHT] = {SHAPE(width, UNITS)},
             [START] = {SHAPE(SAMPLES, cell_states(cell) * UNITS)},
             [LENGTHS] = {SHAPE(SAMPLES), DTYPE_I64, 0, STEPS + 1},
             [EXTRA] = {SHAPE(cell == CELL_LSTM ? 3 * UNITS : UNITS)}},
            build,
            reference,
            &variants[i],
        });
    }
}

TEST_MAIN(TEST(cells))
