/*
 * The model is lowered at two short lengths, with an attention mask that hides all that the longer
 * has more. The mask is a constant here, so whatever follows from it folds. The padding is ignored
 * if the two outputs then have the same formula (trace.h) at each position of the shorter.
 */
#include "model/step/padding/proof.h"

#include "base/sizes.h"
#include "model/step/padding/trace.h"
#include "model/step/step.h"

/* Labels may lie on padding that stays, so one of the positions compared is masked. */
#define MASKED_POSITION 1

struct probe {
    struct lower_request request;
    int mask_slot;
    int64_t kept; /* positions */
};

static bool divides_an_axis(const struct model *model, int64_t length)
{
    FOR_EACH (entry, &model->tensors) {
        const struct model_tensor *tensor = *entry;
        bool is_list = tensor->shape.rank == 1 && !dtype_is_float(tensor->dtype); /* of sizes */
        for (int axis = 0;
             tensor->payload.kind != PAYLOAD_NONE && !is_list && axis < tensor->shape.rank; axis++)
            if (tensor->shape.dims[axis] > 0 && tensor->shape.dims[axis] % length == 0)
                return true;
    }
    return false;
}

/* Primes that the model's own sizes lack, so that an axis of positions is known by its length. */
static bool choose_lengths(const struct model *model, int64_t batch, int64_t lengths[2])
{
    static const int64_t primes[] = {5, 7, 11, 13, 17, 19, 23};
    int count = 0;
    for (size_t i = 0; i < COUNT_OF(primes) && count < 2; i++)
        if (batch % primes[i] != 0 && !divides_an_axis(model, primes[i]))
            lengths[count++] = primes[i];
    return count == 2;
}

static void fix_mask(struct graph *graph, struct value *mask, int64_t kept)
{
    char *elements = region_alloc(&graph->region, value_bytes(mask), 1);
    if (!elements) {
        graph_fail(graph, EBB_NO_MEMORY, "out of memory");
        return;
    }
    for (int64_t i = 0; i < shape_elements(&mask->shape); i++) {
        int64_t position = i % mask->shape.dims[1];
        int64_t is_shown = position < kept && position != MASKED_POSITION;
        dtype_convert(mask->dtype, elements + (size_t)i * dtype_bytes(mask->dtype), DTYPE_I64,
                      &is_shown, 1);
    }
    mask->kind = VALUE_CONSTANT;
    mask->data = elements;
}

/* Adding the node once more folds it, if its results are small enough. */
static void fold_again(struct graph *graph, const struct node *node)
{
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->kind != VALUE_CONSTANT)
            return;
    struct value *results[MAX_OUTPUTS];
    graph_add_node(graph, node->op, node->attributes, node->inputs, node->input_count, results,
                   node->output_count);
    for (int i = 0; i < node->output_count && !graph_failed(graph); i++) {
        node->outputs[i]->kind = results[i]->kind;
        node->outputs[i]->data = results[i]->data;
    }
}

static ebb_status trace_graph(const struct probe *probe, struct graph *graph, uint64_t *formula,
                              ebb_error *error)
{
    struct lowered output;
    TRY(lower_model(&probe->request, graph, &output, 1, error));
    for (size_t i = 0, count = graph->nodes.count; i < count; i++) {
        const struct node *node = graph->nodes.items[i];
        if (node_receives(node, probe->mask_slot))
            fix_mask(graph, node->outputs[0], probe->kept);
        else if (!node->op->reads_step)
            fold_again(graph, node);
    }
    graph_prune(graph, &output.value, 1);
    TRY(graph_status(graph, error));
    return trace_formula(graph, output.value, probe->request.cut.length, probe->kept, formula,
                         error);
}

/* EBB_INVALID if the model does not lower at these lengths, or cannot be traced. */
static ebb_status compare_lengths(struct probe probe, const int64_t lengths[2], bool *is_same,
                                  ebb_error *error)
{
    uint64_t formulas[2];
    for (int i = 0; i < 2; i++) {
        struct graph graph = {0};
        probe.request.cut.length = lengths[i];
        ebb_status status = trace_graph(&probe, &graph, &formulas[i], error);
        graph_free(&graph);
        TRY(status);
    }
    *is_same = formulas[0] == formulas[1];
    return EBB_OK;
}

ebb_status prove_padding_ignored(const struct model *model, int mask_slot, bool trains,
                                 bool *is_ignored, ebb_error *error)
{
    int64_t exported = model_exported_batch(model), batch = exported > 0 ? exported : 2, lengths[2];
    *is_ignored = choose_lengths(model, batch, lengths);
    for (int training = 0; training <= (int)trains && *is_ignored; training++) {
        struct lower_request request = {.model = model, .batch = batch, .training = training};
        request.cut.padded = model_dim_or_default(model->inputs.items[mask_slot], 1);
        ebb_error cause;
        *is_ignored = false;
        ebb_status status = compare_lengths((struct probe){request, mask_slot, lengths[0]}, lengths,
                                            is_ignored, &cause);
        if (status != EBB_OK && status != EBB_INVALID)
            return fail(error, status, "%s", cause.message);
    }
    return EBB_OK;
}
