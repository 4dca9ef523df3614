/*
 * Says what an exporter did that import cannot undo. Where training would then give another model
 * than PyTorch's, the note is also a flaw, and training is refused.
 */
#include "model/roles/survey.h"

#include "base/sizes.h"
#include "model/layers.h"

#include <fnmatch.h>
#include <string.h>

#define MAX_ADVISED_GLOBS 6
#define MAX_TRIED_GLOBS 1000 /* each is matched against every tensor */

/* Makes a flaw of the latest note. False if memory ran out. */
static bool make_flaw(struct survey *survey, const char *parameter)
{
    struct model *model = survey->model;
    if (survey->revision == ROLES_BY_USE)
        return true;
    mark_revised(survey, false);
    struct model_flaw flaw = {parameter ? region_string(&model->region, parameter) : NULL,
                              .message = model->notes.items[model->notes.count - 1],
                              .next = model->flaws};
    model->flaws = region_copy(&model->region, &flaw, sizeof flaw);
    return model->flaws && (flaw.parameter || !parameter);
}

/* ---- BatchNorm. The bias that the newer exporter makes is named after the layer's input ---- */

static bool has_bias_named_after_input(const struct model_node *node)
{
    const struct model_tensor *input = model_node_input(node, 0), *bias = model_node_input(node, 2);
    if (!model_node_is_among(node, "Conv ConvTranspose Gemm") || !input ||
        !is_float_initializer(bias))
        return false;
    size_t length = strlen(input->name);
    return strncmp(bias->name, input->name, length) == 0 &&
           strcmp(bias->name + length, "_bias") == 0;
}

/* Of two such layers on one input, only one's bias reaches the file. */
ebb_status note_lost_bias(struct survey *survey)
{
    struct model *model = survey->model;
    const struct model_node **owners =
        region_alloc(&survey->scratch, model->tensors.count, sizeof *owners);
    if (!owners)
        return fail_memory(survey->error);
    FOR_EACH (node, &model->nodes) {
        if (!has_bias_named_after_input(*node))
            continue;
        const struct model_tensor *bias = (*node)->inputs[2];
        const struct model_node *owner = owners[bias->index];
        owners[bias->index] = *node;
        if (!owner)
            continue;
        bool noted = model_note(
            model,
            "The exporter gave '%s' and '%s' the one bias '%s' when it folded BatchNorm, so this "
            "file does not compute what the PyTorch model does. Export with optimize=False.",
            owner->name, (*node)->name, bias->name);
        return noted && make_flaw(survey, NULL) ? EBB_OK : fail_memory(survey->error);
    }
    return EBB_OK;
}

#define KEEP_BATCH_NORM                                                                            \
    "To train BatchNorm, export with dynamo=False, training=TrainingMode.TRAINING and "            \
    "do_constant_folding=False."

static bool note_batch_norms(struct survey *survey)
{
    size_t present = 0, fixed = 0;
    bool is_folded = false;
    FOR_EACH (node, &survey->model->nodes) {
        const struct model_tensor *bias = model_node_input(*node, 2);
        is_folded |= model_node_is(*node, "Conv") && bias && bias->is_derived &&
                     bias->role == ROLE_PARAMETER && name_is_generated(bias->name);
        if (model_node_is(*node, "BatchNormalization")) {
            present++;
            fixed += (*node)->output_count == 1 && !model_node_integer(*node, "training_mode", 0);
        }
    }
    bool is_keras = survey->hints->producer == PRODUCER_TF2ONNX;
    if (survey->hints->declared.count ? present < survey->hints->batch_norm_count : is_folded)
        return model_note(survey->model,
                          "The exporter folded BatchNorm into the layers before it. The folded "
                          "model trains, best at a low learning rate, and can be saved only as "
                          "ONNX. " KEEP_BATCH_NORM);
    return !fixed || model_note(survey->model,
                                "BatchNorm was exported for inference, so it keeps its running "
                                "statistics as they are.%s",
                                is_keras ? "" : " " KEEP_BATCH_NORM);
}

/* ---- Parameters that the newer exporter lost ---- */

/* A scalar without a name of its own came from a parameter's shape or type. */
static const char *parameter_folded_into(const struct survey *survey,
                                         const struct model_tensor *tensor)
{
    const struct origin *origin = hints_origin(survey->hints, tensor);
    bool is_setting = name_is_generated(tensor->name) && shape_elements(&tensor->shape) == 1 &&
                      origin && !origin->foldings;
    return origin && !is_setting && !model_tensor_is_trained(tensor) &&
                   tensor->role != ROLE_STATISTIC && survey->uses[tensor->index].kinds
               ? origin->parameter
               : NULL;
}

/* "layers.*.scale" for "layers.3.scale". It is in the scratch; NULL if memory ran out. */
static const char *for_every_layer(struct survey *survey, const char *name)
{
    char *glob = region_alloc(&survey->scratch, strlen(name) + 1, 1), *end = glob;
    for (const char *next = name; glob && *next;) {
        size_t digits = next == name || next[-1] == '.' ? strspn(next, "0123456789") : 0;
        if (digits && next[digits] == '.') {
            *end++ = '*';
            next += digits;
        }
        *end++ = *next++;
    }
    return glob;
}

static bool matches_trained(const struct model *model, const char *glob)
{
    FOR_EACH (tensor, &model->stored)
        if (model_tensor_is_trained(*tensor) && fnmatch(glob, model_torch_name(*tensor), 0) == 0)
            return true;
    return false;
}

/* What to freeze so as to leave out the lost parameters that were seen last, the latest first. */
struct advice {
    const char *globs[MAX_ADVISED_GLOBS];
    size_t count, tried;
    ebb_error text; /* the same, as options for a message */
};

/* False if memory ran out. */
static bool advise_freezing(struct survey *survey, struct advice *advice, const char *parameter)
{
    const char *glob = for_every_layer(survey, parameter);
    if (!glob)
        return false;
    if (advice->tried++ >= MAX_TRIED_GLOBS || matches_trained(survey->model, glob))
        glob = parameter;
    size_t place = 0;
    while (place < advice->count && strcmp(advice->globs[place], glob) != 0)
        place++;
    advice->count = MIN(MAX(advice->count, place + 1), MAX_ADVISED_GLOBS);
    memmove(advice->globs + 1, advice->globs,
            MIN(place, advice->count - 1) * sizeof *advice->globs);
    advice->globs[0] = glob;
    advice->text.message[0] = '\0';
    for (size_t i = 0; i < advice->count; i++)
        error_append(&advice->text, " --freeze '%s'", advice->globs[i]);
    return true;
}

/*
 * A refusal shows only the message of the latest flaw that is not frozen, so each message also says
 * how to freeze the flaws before it. The note is for a run that has frozen them all.
 */
static bool note_precomputed(struct survey *survey)
{
    struct model *model = survey->model;
    struct advice advice = {0};
    const char *first = NULL;
    FOR_EACH (tensor, &model->stored) {
        const char *parameter = parameter_folded_into(survey, *tensor);
        if (!parameter)
            continue;
        first = first ? first : parameter;
        if (!advise_freezing(survey, &advice, parameter) ||
            !model_note(model,
                        "The exporter turned the parameter '%s' into a constant. Export with "
                        "optimize=False to train it, or leave %s out with%s.",
                        parameter, advice.tried > 1 ? "all such" : "it", advice.text.message) ||
            !make_flaw(survey, parameter))
            return false;
        model->notes.count--;
    }
    return !first || model_note(model,
                                "The exporter turned '%s'%s into a constant, which does not train. "
                                "Export with optimize=False to train it.",
                                first, advice.tried > 1 ? ", among others," : "");
}

/* The length of the name of the module that holds the name's own, with its last dot. */
static size_t parent_length(const char *name)
{
    size_t length = module_name_length(name);
    for (length -= length > 0; length > 0 && name[length - 1] != '.';)
        length--;
    return length;
}

static bool is_norm_weight(const char *name)
{
    return fnmatch("*norm*.weight", name, FNM_CASEFOLD) == 0 ||
           fnmatch("*ln_*.weight", name, 0) == 0;
}

/* Lists every name, and by its parent module each norm whose result goes to several nodes. */
static bool list_present(const struct survey *survey, struct table *names, struct table *forks)
{
    FOR_EACH (tensor, &survey->model->stored) {
        const char *name = model_torch_name(*tensor);
        const struct model_node *norm = survey->uses[(*tensor)->index].first;
        if (!table_put(names, fingerprint_text(name, 0), 0) ||
            !table_put(names, fingerprint_text(hints_source(survey->hints, *tensor), 0), 0))
            return false;
        if (norm && is_norm_weight(name) && norm->output_count && norm->outputs[0] &&
            survey->uses[norm->outputs[0]->index].reader_count > 1 &&
            !table_put(forks, fingerprint(name, parent_length(name), 0), (*tensor)->index))
            return false;
    }
    return true;
}

/*
 * Of two fresh norms that read one input, as in GPT-NeoX, the exporter keeps only the first. Each
 * flaw has a message of its own, and only the first stays as a note.
 */
static bool note_lost_norms(struct survey *survey)
{
    struct table names = {0}, forks = {0};
    size_t first = survey->model->notes.count;
    bool noted = list_present(survey, &names, &forks);
    FOR_EACH (name, &survey->hints->names) {
        uint64_t index;
        if (!noted || !is_norm_weight(*name) ||
            table_get(&names, fingerprint_text(*name, 0), NULL) ||
            !table_get(&forks, fingerprint(*name, parent_length(*name), 0), &index))
            continue;
        const char *kept = model_torch_name(survey->model->tensors.items[index]);
        noted =
            model_note(survey->model,
                       "The exporter merged the norm of '%s' with the equal one of '%s'. Export "
                       "with optimize=False to train them, or leave them out with --freeze-norm.",
                       *name, kept) &&
            make_flaw(survey, kept);
        survey->model->notes.count = first + noted;
    }
    table_free(&names);
    table_free(&forks);
    return noted;
}

/* ---- Keras ---- */

static bool note_no_biases(struct survey *survey)
{
    bool has_layers = false;
    FOR_EACH (tensor, &survey->model->stored) {
        uint32_t kinds =
            model_tensor_is_trained(*tensor) ? survey->uses[(*tensor)->index].kinds : 0;
        if (kinds & (USE_LAYER_BIAS | USE_ADDED))
            return true;
        has_layers |= (kinds & (USE_LAYER | USE_MATRIX)) != 0;
    }
    return !has_layers ||
           model_note(
               survey->model,
               "No layer has a bias. tf2onnx leaves out one that is all zeros, as in a model "
               "that was never trained: to keep it, give it other values before exporting.");
}

/* ---- Noise ---- */

/* Whether the draw decides between keeping and dropping, as only training does. */
static bool is_coin(const struct survey *survey, const struct model_node *draw)
{
    const struct model_node *reader = draw;
    for (int step = 0; step < 2 && reader && reader->output_count && reader->outputs[0]; step++) {
        reader = survey->uses[reader->outputs[0]->index].first;
        if (model_node_is_among(reader, "Less LessOrEqual Greater GreaterOrEqual Floor"))
            return true;
    }
    return model_node_is(draw, "Bernoulli");
}

static bool note_noise(struct survey *survey)
{
    bool is_training = has_training_nodes(survey->model);
    FOR_EACH (node, &survey->model->nodes)
        if (model_node_is_among(*node, "RandomUniform RandomUniformLike Bernoulli") &&
            (is_training || is_coin(survey, *node)))
            return model_note(
                       survey->model,
                       "Node '%s' draws random numbers, and would do so in evaluation and in "
                       "the saved model too. Export with its rate at 0, or in evaluation mode.",
                       (*node)->name) &&
                   make_flaw(survey, NULL);
    return true;
}

ebb_status add_notes(struct survey *survey)
{
    bool noted = note_batch_norms(survey) && note_precomputed(survey) && note_noise(survey) &&
                 (survey->hints->producer != PRODUCER_TF2ONNX || note_no_biases(survey)) &&
                 (survey->hints->batch_norm_count || note_lost_norms(survey));
    return noted ? EBB_OK : fail_memory(survey->error);
}
