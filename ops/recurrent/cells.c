/* Each thread takes some samples through every step, so the threads never meet. */
#include "ops/recurrent/cells.h"

#include "base/sizes.h"
#include "base/vector_math.h"
#include "ops/gemm/gemm.h"
#include "ops/simd.h"

/* One thread's samples at one step. */
struct sweep {
    const struct kernel_call *call;
    enum cell cell;
    int64_t first, count, step, steps, units;
    const float *extra;
};

/* Some columns of a tensor, for those samples. */
struct rows {
    float *data;
    int64_t stride;
};

#define EACH_UNIT(i) _Pragma("omp simd") for (int64_t(i) = 0; (i) < units; (i)++)

static int64_t samples_per_item(const struct kernel_call *call)
{
    return ceil_div(call->inputs[IN_SUMS].shape.dims[0], call->threads);
}

static struct sweep sweep_start(const struct kernel_call *call, size_t item)
{
    const struct recurrence_attributes *attributes = call->node->attributes;
    const struct shape *sums = &call->inputs[IN_SUMS].shape;
    int64_t first = (int64_t)item * samples_per_item(call);
    return (struct sweep){
        .call = call,
        .cell = (enum cell)attributes->cell,
        .first = first,
        .count = MIN(samples_per_item(call), sums->dims[0] - first),
        .steps = sums->dims[1],
        .units = call->inputs[IN_WEIGHT].shape.dims[1],
        .extra = call->inputs[IN_EXTRA].whole ? call->inputs[IN_EXTRA].data : NULL,
    };
}

static int64_t step_in_order(const struct sweep *sweep, int64_t done)
{
    const struct recurrence_attributes *attributes = sweep->call->node->attributes;
    return attributes->is_reversed ? sweep->steps - 1 - done : done;
}

/* Of a tensor that is [B, T, width] or [B, width]. */
static struct rows rows_of(const struct sweep *sweep, const struct tensor *tensor)
{
    int64_t stride = shape_product(&tensor->shape, 1, tensor->shape.rank);
    int64_t offset = tensor->shape.rank == 3 ? sweep->step * tensor->shape.dims[2] : 0;
    return (struct rows){(float *)tensor->data + sweep->first * stride + offset, stride};
}

static struct rows from_part(const struct sweep *sweep, struct rows rows, int64_t part)
{
    return (struct rows){rows.data + part * sweep->units, rows.stride};
}

static float *row(struct rows rows, int64_t sample)
{
    return rows.data + sample * rows.stride;
}

static bool is_resting(const struct sweep *sweep, int64_t sample)
{
    const struct tensor *lengths = &sweep->call->inputs[IN_LENGTHS];
    return lengths->whole && sweep->step >= ((const int64_t *)lengths->data)[sweep->first + sample];
}

static void copy_parts(const struct sweep *sweep, float *to, const float *from, int64_t parts)
{
    size_t bytes = (size_t)(parts * sweep->units) * sizeof *to;
    if (from)
        memcpy(to, from, bytes);
    else
        memset(to, 0, bytes);
}

enum way { TO_GATES, TO_STATE };

/* Adds to `to` the product of `from` with some gates' rows of the weight, or with their transpose.
 */
static void add_product(const struct sweep *sweep, enum way way, struct rows from, struct rows to,
                        int64_t first_gate, int64_t gates)
{
    int64_t units = sweep->units, width = gates * units;
    gemm_serial(&(struct gemm){
        .m = sweep->count,
        .n = way == TO_GATES ? width : units,
        .k = way == TO_GATES ? units : width,
        .a = from.data,
        .b = (const float *)sweep->call->inputs[IN_WEIGHT].data + first_gate * units * units,
        .c = to.data,
        .a_stride = from.stride,
        .b_stride = units,
        .c_stride = to.stride,
        .b_transposed = way == TO_GATES,
        .accumulate = true,
        .alpha = 1,
    });
}

/* ---- Forward. Each cell turns the sums in `gates` into activations, and advances `state`. ---- */

SIMD_INLINE void plain_forward(const struct sweep *sweep, float *gates, float *state)
{
    int64_t units = sweep->units;
    bool is_relu = sweep->cell == CELL_RELU;
    EACH_UNIT (i)
        state[i] = gates[i] = is_relu ? (gates[i] < 0 ? 0 : gates[i]) : vector_tanh(gates[i]);
}

SIMD_INLINE void add_scaled(float *to, const float *a, const float *b, int64_t units)
{
    EACH_UNIT (i)
        to[i] += a[i] * b[i];
}

SIMD_INLINE void lstm_forward(const struct sweep *sweep, float *gates, float *state)
{
    int64_t units = sweep->units;
    float *in = gates, *out = in + units, *forget = out + units, *fresh = forget + units;
    float *h = state, *c = state + units;
    if (sweep->extra) {
        add_scaled(in, sweep->extra, c, units);
        add_scaled(forget, sweep->extra + 2 * units, c, units);
    }
    EACH_UNIT (i) {
        in[i] = vector_sigmoid(in[i]);
        forget[i] = vector_sigmoid(forget[i]);
        fresh[i] = vector_tanh(fresh[i]);
        c[i] = forget[i] * c[i] + in[i] * fresh[i];
    }
    if (sweep->extra)
        add_scaled(out, sweep->extra + units, c, units);
    EACH_UNIT (i) {
        out[i] = vector_sigmoid(out[i]);
        h[i] = out[i] * vector_tanh(c[i]);
    }
}

/* Completes the candidates' sums, which depend on the reset gates. */
SIMD_INLINE void gru_reset(const struct sweep *sweep, struct rows gates, struct rows state)
{
    int64_t units = sweep->units;
    struct rows fresh = from_part(sweep, gates, 2), kept = from_part(sweep, gates, 3);
    for (int64_t s = 0; s < sweep->count; s++) {
        float *own = row(gates, s);
#pragma omp simd
        for (int64_t i = 0; i < 2 * units; i++)
            own[i] = vector_sigmoid(own[i]);
        copy_parts(sweep, row(kept, s), sweep->extra, 1);
        if (sweep->cell == CELL_GRU_RESET_FIRST)
            add_scaled(row(kept, s), own + units, row(state, s), units);
    }
    if (sweep->cell == CELL_GRU_RESET_FIRST) {
        add_product(sweep, TO_GATES, kept, fresh, 2, 1);
        return;
    }
    add_product(sweep, TO_GATES, state, kept, 2, 1);
    for (int64_t s = 0; s < sweep->count; s++)
        add_scaled(row(fresh, s), row(gates, s) + units, row(kept, s), units);
}

SIMD_INLINE void gru_forward(const struct sweep *sweep, float *gates, float *h)
{
    int64_t units = sweep->units;
    float *fresh = gates + 2 * units;
    EACH_UNIT (i) {
        fresh[i] = vector_tanh(fresh[i]);
        h[i] = (1 - gates[i]) * fresh[i] + gates[i] * h[i];
    }
}

SIMD_INLINE void forward_step(const struct sweep *sweep, struct rows state)
{
    const struct kernel_call *call = sweep->call;
    enum cell cell = sweep->cell;
    struct rows sums = rows_of(sweep, &call->inputs[IN_SUMS]);
    struct rows gates = rows_of(sweep, &call->outputs[OUT_GATES]);
    struct rows before = rows_of(sweep, &call->outputs[OUT_BEFORE]);
    struct rows hidden = rows_of(sweep, &call->outputs[OUT_HIDDEN]);
    for (int64_t s = 0; s < sweep->count; s++) {
        copy_parts(sweep, row(gates, s), row(sums, s), cell_gates(cell));
        copy_parts(sweep, row(before, s), row(state, s), cell_states(cell));
    }
    add_product(sweep, TO_GATES, state, gates, 0, cell >= CELL_GRU ? 2 : cell_gates(cell));
    if (cell >= CELL_GRU)
        gru_reset(sweep, gates, state);
    for (int64_t s = 0; s < sweep->count; s++) {
        bool rests = is_resting(sweep, s);
        if (rests)
            copy_parts(sweep, row(gates, s), NULL, cell_kept(cell));
        else if (cell == CELL_LSTM)
            lstm_forward(sweep, row(gates, s), row(state, s));
        else if (cell >= CELL_GRU)
            gru_forward(sweep, row(gates, s), row(state, s));
        else
            plain_forward(sweep, row(gates, s), row(state, s));
        copy_parts(sweep, row(hidden, s), rests ? NULL : row(state, s), 1);
    }
}

SIMD_INLINE void forward_job(void *context, size_t item, int worker)
{
    (void)worker;
    struct sweep sweep = sweep_start(context, item);
    struct rows state = rows_of(&sweep, &sweep.call->outputs[OUT_FINAL]);
    copy_parts(&sweep, state.data, rows_of(&sweep, &sweep.call->inputs[IN_START]).data,
               sweep.count * cell_states(sweep.cell));
    for (int64_t done = 0; done < sweep.steps; done++) {
        sweep.step = step_in_order(&sweep, done);
        forward_step(&sweep, state);
    }
}
SIMD_VARIANTS(forward_job);

/* ---- Backward. Each cell fills `d_sums`, and leaves in `d_state` what bypasses the weight. ----
 */

struct cell_gradient {
    const float *gates, *before;
    float *d_sums, *d_state;
};

SIMD_INLINE void plain_backward(const struct sweep *sweep, struct cell_gradient at)
{
    int64_t units = sweep->units;
    bool is_relu = sweep->cell == CELL_RELU;
    EACH_UNIT (i) {
        float slope = is_relu ? (float)(at.gates[i] > 0) : 1 - at.gates[i] * at.gates[i];
        at.d_sums[i] = at.d_state[i] * slope;
        at.d_state[i] = 0;
    }
}

SIMD_INLINE void lstm_backward(const struct sweep *sweep, struct cell_gradient at)
{
    int64_t units = sweep->units;
    const float *in = at.gates, *out = in + units, *forget = out + units, *fresh = forget + units;
    const float *old_c = at.before + units;
    float *d_in = at.d_sums, *d_out = d_in + units, *d_forget = d_out + units;
    float *d_fresh = d_forget + units, *dh = at.d_state, *dc = dh + units;
    EACH_UNIT (i) {
        float squashed = vector_tanh(forget[i] * old_c[i] + in[i] * fresh[i]);
        d_out[i] = dh[i] * squashed * out[i] * (1 - out[i]);
        dc[i] += dh[i] * out[i] * (1 - squashed * squashed);
        dh[i] = 0;
    }
    if (sweep->extra)
        add_scaled(dc, sweep->extra + units, d_out, units);
    EACH_UNIT (i) {
        d_in[i] = dc[i] * fresh[i] * in[i] * (1 - in[i]);
        d_forget[i] = dc[i] * old_c[i] * forget[i] * (1 - forget[i]);
        d_fresh[i] = dc[i] * in[i] * (1 - fresh[i] * fresh[i]);
        dc[i] *= forget[i];
    }
    if (sweep->extra) {
        add_scaled(dc, sweep->extra, d_in, units);
        add_scaled(dc, sweep->extra + 2 * units, d_forget, units);
    }
}

/* Leaves the reset gate to gru_reset_backward(). */
SIMD_INLINE void gru_backward(const struct sweep *sweep, struct cell_gradient at)
{
    int64_t units = sweep->units;
    const float *update = at.gates, *fresh = update + 2 * units;
    EACH_UNIT (i) {
        float d_fresh = at.d_state[i] * (1 - update[i]);
        at.d_sums[i] = d_fresh * (at.before[i] - fresh[i]) * update[i];
        at.d_sums[2 * units + i] = d_fresh * (1 - fresh[i] * fresh[i]);
        at.d_state[i] *= update[i];
    }
}

/* A resting sample's gates and candidates' gradient are zero, so it passes through unchanged. */
SIMD_INLINE void gru_reset_backward(const struct sweep *sweep, struct rows gates,
                                    struct rows before, struct rows d_sums, struct rows d_state)
{
    int64_t units = sweep->units;
    struct rows d_kept = {(float *)sweep->call->scratch + sweep->first * units, units};
    bool resets_first = sweep->cell == CELL_GRU_RESET_FIRST;
    copy_parts(sweep, d_kept.data, NULL, sweep->count);
    if (resets_first)
        add_product(sweep, TO_STATE, from_part(sweep, d_sums, 2), d_kept, 2, 1);
    for (int64_t s = 0; s < sweep->count; s++) {
        const float *reset = row(gates, s) + units;
        float *d_reset = row(d_sums, s) + units;
        const float *d_product = resets_first ? row(d_kept, s) : d_reset + units;
        const float *factor = resets_first ? row(before, s) : reset + 2 * units;
        EACH_UNIT (i)
            d_reset[i] = d_product[i] * factor[i] * reset[i] * (1 - reset[i]);
        add_scaled(row(resets_first ? d_state : d_kept, s), d_product, reset, units);
    }
    if (!resets_first)
        add_product(sweep, TO_STATE, d_kept, d_state, 2, 1);
}

SIMD_INLINE void backward_step(const struct sweep *sweep, struct rows d_state)
{
    const struct kernel_call *call = sweep->call;
    enum cell cell = sweep->cell;
    int64_t units = sweep->units;
    struct rows gates = rows_of(sweep, &call->inputs[IN_SUMS]);
    struct rows before = rows_of(sweep, &call->inputs[IN_START]);
    struct rows d_sums = rows_of(sweep, &call->outputs[OUT_D_SUMS]);
    for (int64_t s = 0; s < sweep->count; s++) {
        struct cell_gradient at = {row(gates, s), row(before, s), row(d_sums, s), row(d_state, s)};
        if (is_resting(sweep, s)) {
            copy_parts(sweep, at.d_sums, NULL, cell_gates(cell));
            continue;
        }
        if (call->inputs[IN_D_HIDDEN].whole) {
            const float *d_hidden = row(rows_of(sweep, &call->inputs[IN_D_HIDDEN]), s);
            EACH_UNIT (i)
                at.d_state[i] += d_hidden[i];
        }
        if (cell == CELL_LSTM)
            lstm_backward(sweep, at);
        else if (cell >= CELL_GRU)
            gru_backward(sweep, at);
        else
            plain_backward(sweep, at);
    }
    if (cell >= CELL_GRU)
        gru_reset_backward(sweep, gates, before, d_sums, d_state);
    add_product(sweep, TO_STATE, d_sums, d_state, 0, cell >= CELL_GRU ? 2 : cell_gates(cell));
}

SIMD_INLINE void backward_job(void *context, size_t item, int worker)
{
    (void)worker;
    struct sweep sweep = sweep_start(context, item);
    const struct tensor *d_final = &sweep.call->inputs[IN_D_FINAL];
    struct rows d_state = rows_of(&sweep, &sweep.call->outputs[OUT_D_START]);
    copy_parts(&sweep, d_state.data, d_final->whole ? rows_of(&sweep, d_final).data : NULL,
               sweep.count * cell_states(sweep.cell));
    for (int64_t done = sweep.steps; done-- > 0;) {
        sweep.step = step_in_order(&sweep, done);
        backward_step(&sweep, d_state);
    }
}
SIMD_VARIANTS(backward_job);

static size_t item_count(const struct kernel_call *call)
{
    return (size_t)ceil_div(call->inputs[IN_SUMS].shape.dims[0], samples_per_item(call));
}

ebb_status cells_forward(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    simd_run(call, item_count(call), forward_job, (void *)call);
    return EBB_OK;
}

ebb_status cells_backward(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    simd_run(call, item_count(call), backward_job, (void *)call);
    return EBB_OK;
}
