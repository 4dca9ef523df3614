/* The whole graph of one step: the lowered model, its loss, its gradients and its updates. */
#ifndef MODEL_STEP_STEP_H
#define MODEL_STEP_STEP_H

#include "model/lower/lower.h"
#include "model/step/output/ending.h"
#include "model/targets.h"
#include "ops/detection/suppress.h"
#include "ops/port.h"
#include "ops/training/optimizer.h"

#include <ebbtrain/ebbtrain.h>

/*
 * Every graph sends what it sends before its first update, running statistics included, so that a
 * step can be given up unharmed until then.
 */
enum step_kind {
    STEP_TRAIN,    /* sends each target's PORT_METRICS, or PORT_MODEL_LOSS */
    STEP_OWN_LOSS, /* sends PORT_OUTPUT, then receives PORT_OUTPUT_GRADIENT; receives each once */
    STEP_EVALUATE, /* sends the same, and a detector's found boxes as PORT_OUTPUT */
    STEP_PREDICT,  /* sends PORT_OUTPUT */
};

/* The programs that a dynamic model's step is made of. See model/step/segment.h. */
enum step_pass {
    PASS_WHOLE,    /* the one program of a static model */
    PASS_FORWARD,  /* a segment, up to its exit */
    PASS_LAST,     /* the last segment, with the loss and its own part of the backward pass */
    PASS_BACKWARD, /* a segment again, and then back from its exit to its entry */
    PASS_NORM,     /* sends the squared norm of summed gradients */
    PASS_UPDATE,   /* applies them */
};

/* What this points to need last only while the graph is built. */
struct step_part {
    enum step_pass pass;
    uint64_t key; /* tells it from every other part of that pass */
    const struct segment *segment;
    /* Whether an exit binding that needs a gradient has got one. NULL is all of them. */
    bool (*has_gradient)(const void *context, size_t binding);
    const void *context;
    /* For the last two passes: those of these weights that are marked, by the model's index. */
    const uint32_t *weights;
    size_t weight_count;
    const bool *is_chosen;
};

struct step_request {
    const struct model *model;
    enum step_kind kind;
    int64_t batch;
    enum ebb_loss loss; /* for the targets that name none */
    struct optimizer_settings optimizer;
    bool only_accumulates; /* adds the gradients to the accumulators, and leaves the weights */
    struct sequence_cut cut;
    int64_t real_samples;          /* as in struct lower_request */
    const struct portion *portion; /* this board's in a cluster, or NULL; for the runtime */
    uint64_t max_trips;            /* of a loop; 0 is the default */
    struct step_part part;
    struct model_tensor *output; /* the one to predict; NULL is the main one */
    /* These are for the first target, as in struct ebb_options. */
    const float *class_weights;
    size_t class_weight_count;
    bool scores_classes;
    bool finds_boxes; /* a prediction sends a detector's found boxes, in place of its output */
    struct suppression suppression;
    struct model_tensor *front; /* the output of a frozen front, which the step receives; or NULL */
    enum ebb_precision precision;
    bool is_for_cluster;
};

/* The step that computes another's front, for one sample. */
static inline struct step_request step_of_front(const struct step_request *request)
{
    return (struct step_request){request->model,
                                 STEP_PREDICT,
                                 1,
                                 .output = request->front,
                                 .max_trips = request->max_trips,
                                 .precision = request->precision};
}

static inline bool step_trains(const struct step_request *request)
{
    return request->kind == STEP_TRAIN || request->kind == STEP_OWN_LOSS;
}

/* Fails, for a model in which no gradient reaches a weight. */
ebb_status step_refuse_untrainable(const struct model *model, ebb_error *error);

/* `graph` arrives empty, and the caller frees it whatever happens. */
ebb_status step_build(const struct step_request *request, struct graph *graph, ebb_error *error);

/* What a model gives and a loss takes. Shapes are of one sample, in ONNX's layout. */
struct step_interface {
    struct shape output;
    enum dtype label_dtype;
    struct shape labels;
    int64_t classes;      /* 0 for a loss without classes */
    struct ending ending; /* without its logits */
};

static inline struct shape shape_without_axis(struct shape shape, int axis)
{
    for (shape.rank--; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis + 1];
    shape.dims[shape.rank] = 0;
    return shape;
}

ebb_status step_describe_cut(const struct model *model, struct model_tensor *output,
                             enum ebb_loss loss, struct sequence_cut cut,
                             struct step_interface *interface, ebb_error *error);

static inline ebb_status step_describe_output(const struct model *model,
                                              struct model_tensor *output, enum ebb_loss loss,
                                              struct step_interface *interface, ebb_error *error)
{
    return step_describe_cut(model, output, loss, (struct sequence_cut){0}, interface, error);
}

/* Of the main output. */
static inline ebb_status step_describe(const struct model *model, enum ebb_loss loss,
                                       struct step_interface *interface, ebb_error *error)
{
    return step_describe_output(model, model_main_output(model), loss, interface, error);
}

#endif
