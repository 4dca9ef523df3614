/*
 * What the optimizers' updates share.
 *
 * The gradient of an update is the batch's, divided by the number of batches, plus the accumulator
 * if there is one. That sum is never stored: each node that needs it forms it as it goes. The
 * step's `update_factor` corrects it for batches that have not weighed the same.
 */
#ifndef OPS_TRAINING_UPDATE_H
#define OPS_TRAINING_UPDATE_H

#include "ops/rows.h"
#include "ops/training/optimizer.h"

#define ADAM_BETA1 0.9
#define ADAM_BETA2 0.999
#define ADAM_EPSILON 1e-8f
#define CLIP_EPSILON 1e-6

/* A moment that decays below this becomes 0. Else it would stay denormal, and slow, for ever. */
#define LEAST_MOMENT 1e-33f

#define CHUNK_ELEMENTS 512

struct weight_update {
    struct value *state[SLOT_COUNT]; /* NULL for a slot that the update leaves alone */
    struct value *gradient;
    int factored_axis;
};

struct update_attributes {
    double momentum, weight_decay, clip_norm;
    double batch_weight; /* 1 over the batches in an update */
    uint32_t slots;      /* bit s is set if slot s is an input */
    uint32_t decoupled;  /* the decay shrinks the weight, and stays out of the moments */
    uint64_t read_slots; /* the same for slots that are only read, which are the last inputs */
};

/* `accumulator` may be NULL, or the same as `sum`. */
SIMD_INLINE void sum_gradient(float *sum, const float *gradient, float batch_weight,
                              const float *accumulator, int64_t count)
{
    if (accumulator) {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum[i] = accumulator[i] + batch_weight * gradient[i];
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            sum[i] = batch_weight * gradient[i];
    }
}

SIMD_INLINE float flush_moment(float moment)
{
    return fabsf(moment) < LEAST_MOMENT ? 0 : moment;
}

/* The factor on that sum, with any clipping. The squared norm is input `norm`, if the node has it.
 */
static inline double gradient_scale(const struct kernel_call *call, int norm, double clip_norm)
{
    double scale = call->step->update_factor > 0 ? call->step->update_factor : 1;
    if (norm >= call->node->input_count || !call->inputs[norm].whole)
        return scale;
    double length = scale * sqrt(*(const double *)call->inputs[norm].data);
    return scale * fmin(clip_norm / (length + CLIP_EPSILON), 1);
}

/* Of this update, from 1, for the weight whose state is input 0. */
static inline uint64_t update_number(const struct kernel_call *call)
{
    const uint64_t *done = call->step->updates_done;
    return done ? done[call->node->inputs[0]->key.tensor] + 1 : call->step->update;
}

/* An update of one pass. Its inputs are its state in the order of the slots, the gradient, and any
 * squared norm. */
struct update_job {
    void *state[SLOT_COUNT];
    const float *gradient; /* NULL if the moments have taken it in already */
    bool keeps_weight;     /* only the moments change */
    struct blocks blocks;
    float batch_weight;
    float scale;  /* of the whole gradient, with any clipping */
    float decay;  /* of the weight, added to the gradient */
    float shrink; /* multiplies the weight */
    float rate, momentum;
    float deviation_correction; /* Adam's, for the bias of the second moment */
};

struct update_job update_job_of(const struct kernel_call *call);

/* The job is passed by value, so that the compiler knows that the stores leave it alone. */
SIMD_INLINE void step_adam_moments(struct update_job job, const float *g, const float *w, float *m,
                                   float *v, int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float slope = job.scale * g[i] + job.decay * w[i];
        m[i] = flush_moment(m[i] + (float)(1 - ADAM_BETA1) * (slope - m[i]));
        v[i] = flush_moment((float)ADAM_BETA2 * v[i] + (float)(1 - ADAM_BETA2) * slope * slope);
    }
}

SIMD_INLINE void step_adam_weight(struct update_job job, float *w, const float *m, const float *v,
                                  int64_t count)
{
#pragma omp simd
    for (int64_t i = 0; i < count; i++) {
        float deviation = sqrtf(v[i]) * job.deviation_correction + ADAM_EPSILON;
        w[i] = job.shrink * w[i] - job.rate * m[i] / deviation;
    }
}

extern const struct op_def op_adamw_8bit;

/* `squared_norm` is NULL without clipping. */
void adafactor_add_update(struct graph *graph, const struct weight_update *update,
                          const struct update_attributes *settings, struct value *squared_norm);

#endif
