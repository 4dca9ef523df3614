#include "model/step/detection.h"

#include "model/detection/detector.h"
#include "ops/detection/suppress.h"
#include "ops/rules.h"

/* The rows of a sample's labels, until data says how many it needs. */
#define DEFAULT_BOXES 32

#define MOST_ENDS (2 * MAX_DETECTION_LEVELS + 1)

bool loss_is_detection(const struct model *model, enum ebb_loss loss)
{
    return loss == EBB_LOSS_DETECTION ||
           (loss == EBB_LOSS_AUTO && !model->is_of_version_1 && model_is_detector(model));
}

static ebb_status find_detector(const struct model *model, struct detector *detector,
                                ebb_error *error)
{
    if (model_find_detector(model, detector))
        return EBB_OK;
    TRY(model_refuse_other_detector(model, error));
    return fail(error, EBB_INVALID,
                "the detection loss needs a detector, and %s is none. Training it on photos with "
                "boxes makes it one",
                model->source);
}

static int64_t label_rows(const struct model *model)
{
    return model->most_boxes > 0 ? model->most_boxes : DEFAULT_BOXES;
}

ebb_status detection_describe(const struct model *model, struct step_interface *interface,
                              ebb_error *error)
{
    struct detector detector;
    TRY(find_detector(model, &detector, error));
    interface->labels = SHAPE(label_rows(model), DETECTION_LABEL_FIELDS);
    interface->classes = detector.classes;
    return EBB_OK;
}

static ebb_status find_stride(const struct model *model, const struct shape *map, float *stride,
                              ebb_error *error)
{
    const struct model_tensor *input = model->inputs.items[0];
    int64_t height = model_dim_or_default(input, 2), width = model_dim_or_default(input, 3);
    int64_t pixels = map->rank == 4 && map->dims[1] > 0 ? height / map->dims[1] : 0;
    *stride = (float)pixels;
    if (pixels > 0 && pixels * map->dims[1] == height && pixels * map->dims[2] == width)
        return EBB_OK;
    return fail(error, EBB_INVALID,
                "%s: an input of %lld x %lld is no whole number of the detector's cells. Choose an "
                "--image-size whose sides are multiples of its largest stride",
                model->source, (long long)width, (long long)height);
}

static void add_seed(struct detection_seeds *seeds, struct value *value, struct value *gradient)
{
    if (!value->needs_gradient)
        return;
    seeds->values[seeds->count] = value;
    seeds->gradients[seeds->count++] = gradient;
}

/* Sets every level's bins, then every level's logits, and last the output unless the step trains.
 */
static ebb_status lower_ends(struct lower_request request, const struct detector *detector,
                             struct graph *graph, struct value **ends, ebb_error *error)
{
    struct model_tensor *tensors[MOST_ENDS];
    struct lowered lowered[MOST_ENDS];
    int maps = 2 * detector->level_count, count = maps + !request.training;
    for (int level = 0; level < detector->level_count; level++) {
        tensors[level] = detector->bins[level]->outputs[0];
        tensors[detector->level_count + level] = detector->logits[level]->outputs[0];
    }
    tensors[maps] = request.model->outputs.items[0];
    request.outputs = tensors;
    TRY(lower_model(&request, graph, lowered, (size_t)count, error));
    for (int i = 0; i < count; i++)
        ends[i] = lowered_in_order(graph, &lowered[i], i < maps ? (int[]){0, 2, 3, 1} : NULL);
    rules_apply(graph, ends, count);
    return graph_status(graph, error);
}

ebb_status detection_build_loss(struct lower_request request, struct graph *graph,
                                struct detection_seeds *seeds, ebb_error *error)
{
    const struct model *model = request.model;
    struct detector detector;
    TRY(find_detector(model, &detector, error));
    int count = detector.level_count;
    struct value *maps[MOST_ENDS] = {0};
    TRY(lower_ends(request, &detector, graph, maps, error));

    struct detection_level levels[MAX_DETECTION_LEVELS];
    for (int level = 0; level < count; level++) {
        levels[level] = (struct detection_level){maps[level], maps[count + level]};
        TRY(find_stride(model, &maps[level]->shape, &levels[level].stride, error));
    }
    graph->current_name = "loss";
    struct shape shape = SHAPE(request.batch, label_rows(model), DETECTION_LABEL_FIELDS);
    struct value *labels = make_receive(graph, PORT_TARGET, DTYPE_F32, &shape, false);
    make_send(graph, PORT_METRICS, make_detection_loss(graph, levels, count, labels));
    if (!request.training)
        make_send(graph, PORT_OUTPUT,
                  make_found_boxes(graph, maps[count + count], SCORING_SUPPRESSION));
    seeds->count = 0;
    for (int level = 0; level < count; level++) {
        add_seed(seeds, levels[level].bins, levels[level].bins_gradient);
        add_seed(seeds, levels[level].logits, levels[level].logits_gradient);
    }
    return graph_status(graph, error);
}
