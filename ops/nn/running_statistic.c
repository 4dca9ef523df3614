/* BatchNorm's running mean and variance, which each batch moves towards its own. */
#include "ops/basic/basic.h"
#include "ops/nn/nn.h"

struct running_attributes {
    float keep, share;
};

static ebb_status running_run(const struct kernel_call *call, ebb_error *error)
{
    (void)error;
    struct running_attributes running = *(const struct running_attributes *)call->node->attributes;
    if (call->step && call->step->reverse_blends) {
        struct reverse_blend blend = call->step->reverse_blends[call->node->inputs[0]->key.tensor];
        running = (struct running_attributes){blend.keep, running.share * blend.later_keep};
    }
    const float *old = call->inputs[0].data, *of_batch = call->inputs[1].data;
    float *next = call->outputs[0].data;
    for (int64_t c = 0; c < call->outputs[0].shape.dims[0]; c++)
        next[c] = running.keep * old[c] + running.share * of_batch[c];
    return EBB_OK;
}

static const struct op_def op_running_statistic = {
    .name = "BatchNormRunningStatistic",
    .attribute_bytes = sizeof(struct running_attributes),
    .infer = infer_like_input,
    .loops = loops_elementwise,
    .run = running_run,
    .is_update = true,
};

struct value *make_blended(struct graph *graph, struct value *statistic, struct blend blend)
{
    struct value *kept = make_scale(graph, statistic, blend.keep);
    return make_add(graph, kept, make_scale(graph, blend.value, blend.share));
}

struct blend make_combined_blend(struct graph *graph, struct blend first, struct blend second)
{
    struct blend of_values = {second.value, first.share * second.keep, second.share};
    return (struct blend){make_blended(graph, first.value, of_values), first.keep * second.keep, 1};
}

void make_statistic_update(struct graph *graph, struct value *state, struct blend blend)
{
    struct running_attributes running = {blend.keep, blend.share};
    graph_add(graph, &op_running_statistic, &running, INPUTS(state, blend.value));
}

bool is_statistic_update(const struct node *node, float *keep)
{
    if (node->op != &op_running_statistic)
        return false;
    *keep = ((const struct running_attributes *)node->attributes)->keep;
    return true;
}
