/* Lowers a model's outputs, checks that their losses can take them, and describes them. */
#include "model/step/output/head.h"

#include "model/step/detection.h"

#include <inttypes.h>
#include <string.h>

/* For "the %soutput". */
static const char *ordinal(const struct head *head)
{
    return head->tensor == head->model->outputs.items[0] ? "first " : "";
}

static ebb_status check_output(const struct head *head, int64_t batch, ebb_error *error)
{
    const char *source = head->model->source, *name = head->tensor->name;
    struct shape shape = lowered_shape(&head->lowered);
    if (head->lowered.value->dtype != DTYPE_F32)
        return fail(error, EBB_INVALID,
                    "%s: the %soutput, %s, is of type %s. Export the model with its float "
                    "scores as the %soutput",
                    source, ordinal(head), name, dtype_name(head->lowered.value->dtype),
                    ordinal(head));
    if (shape.rank == 0 || shape.dims[0] != batch || shape_elements(&shape) == 0)
        return fail(error, EBB_INVALID,
                    "%s: the %soutput, %s, has shape %s at batch %" PRId64
                    ". Export the model with %s output that has values for each sample, and "
                    "the batch as its axis 0%s",
                    source, ordinal(head), name, format_shape(&shape).text, batch,
                    *ordinal(head) ? "a first" : "an",
                    shape.rank == 0 && strcmp(name, "loss") != 0
                        ? ". If it is the model's own loss, name it 'loss'"
                        : "");
    return EBB_OK;
}

ebb_status heads_lower(struct lower_request request, const struct targets *targets, bool has_loss,
                       struct graph *graph, struct head *heads, ebb_error *error)
{
    const struct model *model = request.model;
    if (model->outputs.count == 0)
        return fail(error, EBB_INVALID, "%s has no output", model->source);
    struct lowered outputs[EBB_MAX_TARGETS];
    request.outputs = targets->outputs;
    TRY(lower_model(&request, graph, outputs, targets->count, error));
    for (size_t i = 0; i < targets->count; i++) {
        heads[i] = (struct head){model, targets->outputs[i], targets->losses[i], outputs[i],
                                 .is_packed = request.cut.rows > 0};
        graph->current_name = heads[i].tensor->name;
        if (!has_loss || !output_is_loss(model, heads[i].tensor))
            TRY(check_output(&heads[i], request.batch, error));
    }
    return EBB_OK;
}

/* Fails unless the loss can take the output. Sets the class axis for a loss that has classes. */
static ebb_status check_ending(const struct head *head, const struct shape *shape,
                               struct ending *ending, ebb_error *error)
{
    const struct model *model = head->model;
    enum ebb_loss loss = head->loss;
    const char *reason = loss_has_classes(loss) ? ending->against_classes
                         : loss == EBB_LOSS_BCE ? ending->against_bce
                                                : NULL;
    if (loss == EBB_LOSS_CAUSAL_LM && (shape->rank != 3 || shape->dims[1] < 2))
        return fail(error, EBB_INVALID,
                    "%s: causal-lm needs an output of [batch, positions, vocabulary] with at least "
                    "2 positions, and this one is %s",
                    model->source, format_shape(shape).text);
    if (loss == EBB_LOSS_CAUSAL_LM && !reason && ending->is_softmax && ending->class_axis != 2)
        reason = "is a softmax over the positions, and not over the vocabulary";
    if (reason)
        return fail(error, EBB_INVALID,
                    "%s: the %soutput, %s, %s. Export the model with its logits as the %soutput",
                    model->source, ordinal(head), head->tensor->name, reason, ordinal(head));
    if (loss_has_classes(loss) && shape->rank < 2)
        return fail(error, EBB_INVALID,
                    "%s: cross-entropy needs a score for each class, and the output is one number "
                    "a sample. Use the loss bce, mse or l1",
                    model->source);
    if (loss == EBB_LOSS_CAUSAL_LM)
        ending->class_axis = 2;
    return EBB_OK;
}

ebb_status head_take_ending_off(struct graph *graph, struct head *head, ebb_error *error)
{
    if ((!loss_has_classes(head->loss) && head->loss != EBB_LOSS_BCE) ||
        output_is_loss(head->model, head->tensor))
        return EBB_OK;
    struct ending ending;
    struct lowered *output = &head->lowered;
    struct shape shape = lowered_shape(output);
    TRY(ending_read(head->tensor, graph, output, &ending, error));
    if (ending.is_cut_off) {
        struct step_interface whole;
        TRY(step_describe_output(head->model, head->tensor, head->loss, &whole, error));
        ending = whole.ending;
    }
    TRY(check_ending(head, &shape, &ending, error));
    output->value = (loss_has_classes(head->loss) ? ending_class_logits : ending_binary_logits)(
        graph, &ending, output->value);
    head->class_axis = ending.class_axis;
    return graph_status(graph, error);
}

/* ---- What a loss takes ---- */

static ebb_status describe_head(const struct head *head, struct graph *graph,
                                struct step_interface *interface, ebb_error *error)
{
    struct shape shape = lowered_shape(&head->lowered), sample = shape_without_axis(shape, 0);
    *interface = (struct step_interface){sample, DTYPE_F32, sample};
    if (loss_is_detection(head->model, head->loss))
        return detection_describe(head->model, interface, error);
    struct ending *ending = &interface->ending;
    TRY(ending_read(head->tensor, graph, &head->lowered, ending, error));
    ending->logits = NULL;
    TRY(check_ending(head, &shape, ending, error));
    if (loss_has_classes(head->loss))
        interface->classes = shape.dims[ending->class_axis];
    if (loss_has_classes(head->loss) && !head_takes_soft_labels(head)) {
        interface->label_dtype = DTYPE_I64;
        interface->labels = shape_without_axis(sample, ending->class_axis - 1);
    }
    return EBB_OK;
}

static ebb_status describe_path(const struct lower_request *request, const struct targets *one,
                                struct step_interface *interface, ebb_error *error)
{
    struct graph graph = {0};
    struct head head;
    ebb_status status = heads_lower(*request, one, false, &graph, &head, error);
    if (status == EBB_OK)
        status = describe_head(&head, &graph, interface, error);
    graph_free(&graph);
    return status;
}

ebb_status step_describe_cut(const struct model *model, struct model_tensor *output,
                             enum ebb_loss loss, struct sequence_cut cut,
                             struct step_interface *interface, ebb_error *error)
{
    const struct targets one = {1, {output}, {loss}};
    /* The size that it was exported with always fits. Of the others, 1 might be squeezed away. */
    int64_t exported = model_exported_batch(model);
    struct lower_request request = {.model = model,
                                    .batch = exported > 0 ? exported : 2,
                                    .cut = cut,
                                    .max_trips = MAX_TRIPS,
                                    .guess = GUESS_MOST};
    ebb_status status = describe_path(&request, &one, interface, error);
    /* Every path has the same output, but some may suit only one sample, or no data at all. */
    for (int other = 1; other < 4 && status == EBB_INVALID && model->bodies.count > 0; other++) {
        request.batch = exported > 0 ? exported : 2 - other % 2;
        request.guess = other < 2 ? GUESS_MOST : GUESS_LEAST;
        if (describe_path(&request, &one, interface, NULL) == EBB_OK)
            return EBB_OK;
    }
    return status;
}
