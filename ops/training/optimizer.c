/*
 * Chooses each weight's state and update, and clips the gradients. SGD, Adam and AdamW are here, as
 * torch.optim has them, each one pass over a weight and its state.
 */
#include "ops/basic/basic.h"
#include "ops/training/update.h"

#include <string.h>

/* A smaller weight keeps its moments in float32. Such weights are a thousandth of a model. */
#define LEAST_CODED_ELEMENTS 4096

/* A split update passes over its state twice, so it is for weights this small beside the gradients.
 */
#define SPLIT_WEIGHTS_SHARE 16

static enum ebb_optimizer kind_for(const struct optimizer_settings *settings,
                                   const struct shape *weight)
{
    bool is_small = shape_elements(weight) < LEAST_CODED_ELEMENTS;
    return settings->kind == EBB_ADAMW_8BIT && is_small ? EBB_ADAMW : settings->kind;
}

bool optimizer_uses_slot(const struct optimizer_settings *settings,
                         const struct weight_form *weight, enum state_slot slot)
{
    enum ebb_optimizer kind = kind_for(settings, &weight->shape);
    bool is_adam = kind == EBB_ADAM || kind == EBB_ADAMW;
    switch (slot) {
    case SLOT_MOMENT:
        return is_adam || (kind == EBB_SGD && settings->momentum != 0);
    case SLOT_SECOND_MOMENT:
        return is_adam || (kind == EBB_ADAFACTOR && weight->factored_axis == NOT_FACTORED);
    case SLOT_ACCUMULATOR:
        return settings->accumulate > 1;
    case SLOT_ROW_VARIANCE:
    case SLOT_COLUMN_VARIANCE:
        return kind == EBB_ADAFACTOR && weight->factored_axis != NOT_FACTORED;
    case SLOT_MOMENT_CODES:
    case SLOT_MOMENT_SCALES:
        return kind == EBB_ADAMW_8BIT;
    default:
        return slot == SLOT_WEIGHT;
    }
}

/* ---- (gradient, accumulator or none, the sum so far or none) -> F64 sum of squares ---- */

struct norm_job {
    const float *gradient, *accumulator;
    float batch_weight;
    struct blocks blocks;
    double sums[MAX_FIXED_BLOCKS];
};

static ebb_status norm_infer(struct node *node, ebb_error *error)
{
    (void)error;
    node->outputs[0]->dtype = DTYPE_F64;
    node->outputs[0]->shape = (struct shape){0};
    return EBB_OK;
}

static void norm_loops(const struct node *node, struct loop_nest *nest)
{
    const struct shape *shape = &node->inputs[0]->shape;
    nest_add_axes(nest, shape, 0, shape->rank);
    axes_follow(nest->inputs[0], shape->rank, 0);
    if (node->inputs[1])
        axes_follow(nest->inputs[1], shape->rank, 0);
}

SIMD_INLINE void norm_job(void *context, size_t item, int worker)
{
    (void)worker;
    struct norm_job *job = context;
    double sum = 0;
    int64_t end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item); first < end; first += CHUNK_ELEMENTS) {
        float g[CHUNK_ELEMENTS];
        int64_t count = MIN(CHUNK_ELEMENTS, end - first);
        sum_gradient(g, job->gradient + first, job->batch_weight,
                     job->accumulator ? job->accumulator + first : NULL, count);
        sum += row_dot(g, g, count);
    }
    job->sums[item] = sum;
}
SIMD_VARIANTS(norm_job);

static ebb_status norm_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct norm_job job = {
        .gradient = call->inputs[0].data,
        .accumulator = call->inputs[1].whole ? call->inputs[1].data : NULL,
        .batch_weight = *(const float *)call->node->attributes,
        .blocks = fixed_blocks_of_rows(shape_elements(&call->inputs[0].shape), 1),
    };
    simd_run(call, (size_t)job.blocks.count, norm_job, &job);
    double *sum = call->outputs[0].data;
    bool is_first = job.blocks.extent == 0 || tensor_whole_index(&call->inputs[0], 0) == 0;
    if (!call->accumulate[0])
        *sum = call->inputs[2].whole && is_first ? *(const double *)call->inputs[2].data : 0;
    for (size_t item = 0; item < (size_t)job.blocks.count; item++)
        *sum += job.sums[item];
    return EBB_OK;
}

static const struct op_def op_squared_norm = {
    .name = "GradientNorm",
    .attribute_bytes = sizeof(float),
    .infer = norm_infer,
    .loops = norm_loops,
    .run = norm_run,
    .sums = always_sums,
};

/* ---- Updates ---- */

/* Without moments this changes the weight itself. */
SIMD_INLINE void take_gradient(struct update_job job, const float *g, int64_t first, int64_t count)
{
    float *w = (float *)job.state[SLOT_WEIGHT] + first;
    float *m = job.state[SLOT_MOMENT], *v = job.state[SLOT_SECOND_MOMENT];
    if (v) {
        step_adam_moments(job, g, w, m + first, v + first, count);
    } else if (m) {
        m += first;
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            m[i] = flush_moment(job.momentum * m[i] + (job.scale * g[i] + job.decay * w[i]));
    } else {
#pragma omp simd
        for (int64_t i = 0; i < count; i++)
            w[i] -= job.rate * (job.scale * g[i] + job.decay * w[i]);
    }
}

SIMD_INLINE void follow_moments(struct update_job job, int64_t first, int64_t count)
{
    float *w = (float *)job.state[SLOT_WEIGHT] + first;
    const float *m = (float *)job.state[SLOT_MOMENT] + first, *v = job.state[SLOT_SECOND_MOMENT];
    if (v) {
        step_adam_weight(job, w, m, v + first, count);
        return;
    }
#pragma omp simd
    for (int64_t i = 0; i < count; i++)
        w[i] -= job.rate * m[i];
}

/* Both halves of a split update run this same code, and so give the bits of the whole. */
SIMD_INLINE void update_job(void *context, size_t item, int worker)
{
    (void)worker;
    const struct update_job *job = context;
    int64_t end = block_end(&job->blocks, item);
    for (int64_t first = block_first(&job->blocks, item); first < end; first += CHUNK_ELEMENTS) {
        float g[CHUNK_ELEMENTS];
        int64_t count = MIN(CHUNK_ELEMENTS, end - first);
        float *accumulator = job->state[SLOT_ACCUMULATOR];
        accumulator = accumulator ? accumulator + first : NULL;
        bool only_accumulates = accumulator && !job->state[SLOT_WEIGHT];
        if (job->gradient)
            sum_gradient(only_accumulates ? accumulator : g, job->gradient + first,
                         job->batch_weight, accumulator, count);
        if (only_accumulates)
            continue;
        if (accumulator)
            memset(accumulator, 0, (size_t)count * sizeof *accumulator);
        if (job->gradient)
            take_gradient(*job, g, first, count);
        if (job->state[SLOT_MOMENT] && !job->keeps_weight)
            follow_moments(*job, first, count);
    }
}
SIMD_VARIANTS(update_job);

struct update_job update_job_of(const struct kernel_call *call)
{
    const struct update_attributes *attributes = call->node->attributes;
    double rate = call->step->learning_rate, decay = attributes->weight_decay;
    struct update_job job = {
        .blocks = fixed_blocks_of_rows(shape_elements(&call->outputs[0].shape), 1),
        .batch_weight = (float)attributes->batch_weight,
        .decay = attributes->decoupled ? 0 : (float)decay,
        .shrink = attributes->decoupled ? (float)(1 - rate * decay) : 1,
        .momentum = (float)attributes->momentum,
    };
    int next = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (attributes->slots >> slot & 1)
            job.state[slot] = call->outputs[next++].data;
    job.gradient = call->inputs[next++].data;
    job.scale = (float)gradient_scale(call, next++, attributes->clip_norm);
    for (int slot = 0; slot < SLOT_COUNT; slot++)
        if (attributes->read_slots >> slot & 1)
            job.state[slot] = call->inputs[next++].data;
    job.keeps_weight = attributes->read_slots >> SLOT_WEIGHT & 1;
    if (job.state[SLOT_SECOND_MOMENT] || job.state[SLOT_MOMENT_CODES]) {
        double update = (double)update_number(call);
        rate /= 1 - pow(ADAM_BETA1, update);
        job.deviation_correction = (float)(1 / sqrt(1 - pow(ADAM_BETA2, update)));
    }
    job.rate = (float)rate;
    return job;
}

static ebb_status update_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct update_job job = update_job_of(call);
    simd_run(call, (size_t)job.blocks.count, update_job, &job);
    return EBB_OK;
}

#define UPDATE_OP(op_name)                                                                         \
    {                                                                                              \
        .name = (op_name), .attribute_bytes = sizeof(struct update_attributes),                    \
        .infer = infer_like_input, .loops = loops_elementwise, .run = update_run,                  \
        .is_update = true, .reads_step = true,                                                     \
    }

static const struct op_def op_accumulate = UPDATE_OP("Accumulate");
static const struct op_def op_updates[] = {
    [EBB_SGD] = UPDATE_OP("SGD"),
    [EBB_ADAM] = UPDATE_OP("Adam"),
    [EBB_ADAMW] = UPDATE_OP("AdamW"),
};

/* ---- Building ---- */

static double batch_weight(const struct optimizer_settings *settings)
{
    return 1.0 / MAX(settings->accumulate, 1);
}

static void add_update(struct graph *graph, const struct optimizer *optimizer,
                       const struct weight_update *update)
{
    const struct optimizer_settings *settings = &optimizer->settings;
    struct value *weight = update->state[SLOT_WEIGHT];
    enum ebb_optimizer kind = kind_for(settings, &update->gradient->shape);
    struct update_attributes attributes = {
        .momentum = settings->momentum,
        .weight_decay = settings->weight_decay,
        .clip_norm = settings->clip_norm,
        .batch_weight = batch_weight(settings),
        .decoupled = kind == EBB_ADAMW || kind == EBB_ADAMW_8BIT,
    };
    if (weight && kind == EBB_ADAFACTOR) {
        adafactor_add_update(graph, update, &attributes, optimizer->squared_norm);
        return;
    }
    struct value *inputs[MAX_INPUTS], *outputs[MAX_OUTPUTS];
    int count = 0;
    for (int slot = 0; slot < SLOT_COUNT; slot++) {
        if (update->state[slot]) {
            attributes.slots |= 1u << slot;
            inputs[count++] = update->state[slot];
        }
    }
    int state_count = count;
    inputs[count++] = update->gradient;
    if (optimizer->squared_norm)
        inputs[count++] = optimizer->squared_norm;
    const struct op_def *op = !weight                  ? &op_accumulate
                              : kind == EBB_ADAMW_8BIT ? &op_adamw_8bit
                                                       : &op_updates[kind];
    graph_add_node(graph, op, &attributes, inputs, count, outputs, state_count);
}

void optimizer_add_weight(struct graph *graph, struct value *weight, struct value *gradient,
                          void *context)
{
    struct optimizer *optimizer = context;
    const struct optimizer_settings *settings = &optimizer->settings;
    const struct weight_form *form = &optimizer->forms[weight->key.tensor];
    struct weight_update update = {.gradient = gradient, .factored_axis = form->factored_axis};
    bool only_accumulates = optimizer->only_accumulates ||
                            (settings->is_summed && settings->is_summed[weight->key.tensor]);
    for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++) {
        if (only_accumulates ? slot != SLOT_ACCUMULATOR
                             : !optimizer_uses_slot(settings, form, slot))
            continue;
        struct state_key key = {weight->key.tensor, slot};
        update.state[slot] = slot == SLOT_WEIGHT ? weight : slot_state(graph, key, form);
    }
    optimizer->weight_count++;
    if (only_accumulates || settings->clip_norm == 0) {
        add_update(graph, optimizer, &update);
        return;
    }
    float scale = (float)batch_weight(settings);
    optimizer->squared_norm =
        graph_add(graph, &op_squared_norm, &scale,
                  INPUTS(gradient, update.state[SLOT_ACCUMULATOR], optimizer->squared_norm));
    if (!vector_push(&optimizer->deferred, update))
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
}

void optimizer_measure_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight)
{
    struct value *sum =
        slot_state(graph, (struct state_key){weight, SLOT_ACCUMULATOR}, &optimizer->forms[weight]);
    optimizer->squared_norm =
        graph_add(graph, &op_squared_norm, &(float){1}, INPUTS(sum, NULL, optimizer->squared_norm));
}

void optimizer_apply_sum(struct graph *graph, struct optimizer *optimizer, uint32_t weight)
{
    const struct weight_form *form = &optimizer->forms[weight];
    struct weight_update update = {
        .gradient = make_broadcast(graph, graph_scalar(graph, 0), &form->shape),
        .factored_axis = form->factored_axis,
    };
    for (enum state_slot slot = 0; slot < SLOT_COUNT; slot++)
        if (slot == SLOT_ACCUMULATOR || optimizer_uses_slot(&optimizer->settings, form, slot))
            update.state[slot] = slot_state(graph, (struct state_key){weight, slot}, form);
    add_update(graph, optimizer, &update);
}

void optimizer_finish(struct graph *graph, struct optimizer *optimizer)
{
    /* The latest gradient first: it is the likeliest to be in memory still. */
    for (size_t i = optimizer->deferred.count; i-- > 0;)
        add_update(graph, optimizer, &optimizer->deferred.items[i]);
    vector_free(&optimizer->deferred);
}

/* ---- Changing weights last ---- */

/* An update that clips waits for all gradients anyway. */
static bool can_split(const struct node *node)
{
    const struct update_attributes *attributes = node->attributes;
    return (node->op == &op_updates[EBB_SGD] || node->op == &op_updates[EBB_ADAM] ||
            node->op == &op_updates[EBB_ADAMW]) &&
           attributes->slots >> SLOT_MOMENT & 1 && attributes->clip_norm == 0;
}

/* The node keeps the moments, and a new last node gets the weight. */
static void split_update(struct graph *graph, struct node *node)
{
    struct update_attributes *early = node->attributes, late = *early;
    struct value *weight = node->inputs[0];
    int kept = --node->output_count;
    memmove(node->inputs, node->inputs + 1, (size_t)(kept + 1) * sizeof *node->inputs);
    memmove(node->outputs, node->outputs + 1, (size_t)kept * sizeof *node->outputs);
    node->inputs[kept + 1] = NULL;
    node->inputs[kept + 2] = weight;
    node->input_count = kept + 3;
    early->read_slots = late.slots = 1u << SLOT_WEIGHT;
    early->slots &= ~late.slots;
    late.read_slots = early->slots & ~(1u << SLOT_ACCUMULATOR);
    struct value *inputs[] = {weight, NULL, NULL, node->outputs[0], node->outputs[1]};
    graph->current_name = node->name;
    graph_add(graph, node->op, &late, inputs, late.read_slots >> SLOT_SECOND_MOMENT & 1 ? 5 : 4);
}

void optimizer_change_weights_last(struct graph *graph)
{
    size_t count = graph->nodes.count, first = count;
    uint64_t weight_bytes = 0, computed_bytes = 0;
    for (size_t i = count; i-- > 0;) {
        const struct node *node = graph->nodes.items[i];
        if (can_split(node))
            weight_bytes += value_bytes(node->inputs[0]);
        else if (node->output_count > 0)
            computed_bytes += value_bytes(node->outputs[0]);
        if (can_split(node) && weight_bytes <= computed_bytes / SPLIT_WEIGHTS_SHARE)
            first = i;
    }
    for (size_t i = first; i < count && !graph_failed(graph); i++)
        if (can_split(graph->nodes.items[i]))
            split_update(graph, graph->nodes.items[i]);
}
