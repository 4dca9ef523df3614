/* Tells parameters from masks, tables and statistics: as the file declares, or else by use. */
#include "model/roles/verdict.h"

#include "model/detection/detector.h"
#include "model/layers.h"

#include <stdio.h>
#include <string.h>

#define MAX_NAMED_GUESSES 3

static bool is_named_as_buffer(const char *name)
{
    static const char *const globs[] = {"*mask", "masked_*",  "tril",   "*inv_freq", "freqs*",
                                        "cos",   "sin",       "cos_*",  "sin_*",     "*_cos",
                                        "*_sin", "running_*", "*_mean", "*_std",     "mean",
                                        "std",   "pe",        "window", "filt",      NULL};
    return leaf_matches(name, globs);
}

/* For a tensor that no layer takes as its weight. */
static struct verdict judge_operand(const struct model_tensor *tensor, uint32_t kinds)
{
    bool is_generated = name_is_generated(tensor->name), is_vector = is_vector_like(&tensor->shape);
    bool is_named = !is_generated && is_named_as_weight(tensor->name);
    if ((kinds & USE_SOFTMAX) && tensor->shape.rank >= 2 + is_vector)
        return CONSTANT("a mask on attention scores");
    if ((kinds & USE_MULTIPLIED) && !is_vector)
        return CONSTANT("a table or mask that multiplies activations");
    if (is_named)
        return PARAMETER("named as a weight or bias");
    if (shape_elements(&tensor->shape) == 1)
        return CONSTANT("a scalar");
    if (kinds & USE_ANGLE)
        return CONSTANT("frequencies of a position encoding");
    if ((kinds & USE_ON_INPUT) && (is_generated || (is_vector && tensor->shape.rank > 2)))
        return CONSTANT("normalises an input");
    if (is_vector && (kinds & (USE_ADDED | USE_MULTIPLIED)))
        return PARAMETER(kinds & USE_ADDED ? "a bias" : "a scale");
    if (!is_generated && (kinds & (USE_ADDED | USE_JOINED | USE_MATRIX)))
        return PARAMETER("a named embedding or token");
    return CONSTANT("not the weight of any layer");
}

static struct verdict judge_by_use(const struct model_tensor *tensor, uint32_t kinds)
{
    if (is_named_as_buffer(tensor->name))
        return CONSTANT("named as a mask, table or statistic");
    if (kinds & USE_LAYER)
        return PARAMETER("the weight of a layer");
    if (kinds & USE_LAYER_BIAS)
        return PARAMETER("the bias of a layer");
    if (kinds & USE_RECURRENT)
        return PARAMETER("part of a recurrent layer");
    if ((kinds & USE_NORM) && name_is_generated(tensor->name))
        return CONSTANT("stands in for the scale or shift that a norm lacks");
    if (kinds & USE_NORM)
        return PARAMETER("the scale or shift of a norm");
    if (kinds & USE_SETTING)
        return CONSTANT("a setting of an operator");
    if ((kinds & USE_MATRIX) && tensor->shape.rank == 2 && !(kinds & USE_ANGLE))
        return PARAMETER("the weight of a linear layer");
    if ((kinds & USE_TABLE) && tensor->shape.rank == 2)
        return PARAMETER("an embedding");
    return judge_operand(tensor, kinds);
}

/* ---- The older exporter: the state_dict under its own names, parameters and buffers alike ---- */

/* What is known of the entries so far. A module lists its parameters, and then its buffers. */
struct listing {
    bool is_state_dict;
    const char *last_buffer; /* the name of the latest that is certainly one, or NULL */
    uint64_t last_buffer_offset;
};

static bool is_entry(const struct listing *listing, const struct model_tensor *tensor)
{
    return listing->is_state_dict && !tensor->from_node && !name_is_generated(tensor->name) &&
           !strpbrk(tensor->name, "/:");
}

/* A duplicate that import has split off lies earlier in the file, and has lost its place. */
static bool follows_buffer(const struct listing *listing, const struct model_tensor *tensor)
{
    size_t length = module_name_length(tensor->name);
    return listing->last_buffer && tensor->payload.offset > listing->last_buffer_offset &&
           module_name_length(listing->last_buffer) == length &&
           strncmp(listing->last_buffer, tensor->name, length) == 0;
}

static bool normalises_input(const struct model_tensor *tensor, uint32_t kinds)
{
    return (kinds & USE_STANDARDISES) && is_vector_like(&tensor->shape) &&
           !is_named_as_weight(tensor->name);
}

static bool is_spectral_norms_vector(const struct model *model, const char *name)
{
    static const char *const globs[] = {"_u", "_v", "weight_u", "weight_v", NULL};
    return leaf_matches(name, globs) &&
           (has_sibling(model, name, "_u") || has_sibling(model, name, "weight_u"));
}

static bool looks_like_mask(const struct model_tensor *tensor, uint32_t kinds)
{
    static const char *const learned[] = {"*pos*", "*_bias*", NULL}, *const causal[] = {"bias",
                                                                                        NULL};
    if ((kinds & USE_SETTING) &&
        !(kinds & (USE_EXPONENT | USE_ADDED | USE_MULTIPLIED | USE_MATRIX)))
        return true;
    if (is_vector_like(&tensor->shape))
        return false;
    return (kinds & USE_SOFTMAX) ? !leaf_matches(tensor->name, learned)
                                 : (kinds & USE_MULTIPLIED) && leaf_matches(tensor->name, causal);
}

/* Most entries are parameters, so one is taken for a buffer only on evidence. */
static struct verdict judge_entry(const struct survey *survey, const struct listing *listing,
                                  const struct model_tensor *tensor, uint32_t kinds)
{
    static const char *const running[] = {"running_*", NULL};
    static const char *const grids[] = {"*coords*", "*grid", "*anchors", NULL};
    static const char *const originals[] = {"original", "original[0-9]", NULL};
    const char *name = tensor->name;
    if (leaf_matches(name, running) || is_spectral_norms_vector(survey->model, name))
        return CONSTANT("a running estimate that the file does not update");
    if ((kinds & USE_RECURRENT) ||
        (is_named_as_weight(name) && (kinds & (USE_LAYER | USE_LAYER_BIAS | USE_NORM))))
        return judge_by_use(tensor, kinds);
    if (is_named_as_batch_norms(survey->model, tensor))
        return GUESS(ROLE_CONSTANT, "part of a frozen BatchNorm");
    if (is_named_as_buffer(name) || leaf_matches(name, grids))
        return GUESS(ROLE_CONSTANT, "named as a mask, table or statistic");
    if (normalises_input(tensor, kinds))
        return GUESS(ROLE_CONSTANT, "normalises an input");
    if (follows_buffer(listing, tensor) && !is_named_as_weight(name))
        return GUESS(ROLE_CONSTANT, "listed after a buffer of its module");
    if (!(kinds & (USE_LAYER | USE_NORM)) && looks_like_mask(tensor, kinds))
        return GUESS(ROLE_CONSTANT, "a mask, or a setting of an operator");
    if (kinds & USE_ANGLE && !is_named_as_weight(name))
        return GUESS(ROLE_CONSTANT, "frequencies of a position encoding");
    if (leaf_matches(name, originals))
        return PARAMETER("the original of a parametrized weight");
    struct verdict by_use = judge_by_use(tensor, kinds);
    if (is_named_as_weight(name))
        return by_use.role == ROLE_PARAMETER ? by_use : PARAMETER("named as a weight or bias");
    if ((kinds & USE_ON_INPUT) && is_vector_like(&tensor->shape) && tensor->shape.rank > 2)
        return GUESS(ROLE_CONSTANT, "normalises an input");
    return GUESS(ROLE_PARAMETER, "in the state_dict, with no sign of a buffer");
}

/* ---- The newer exporter ---- */

/* A weight that is only transposed or reshaped still trains. One that is spread out cannot. */
static struct verdict judge_by_origin(const struct model_tensor *tensor,
                                      const struct origin *origin, uint32_t kinds)
{
    if (!origin->parameter)
        return CONSTANT("computed by the exporter from constants");
    if ((kinds & (USE_LAYER | USE_LAYER_BIAS | USE_NORM)) ||
        ((kinds & USE_MATRIX) && tensor->shape.rank == 2) ||
        ((kinds & (USE_ADDED | USE_MULTIPLIED)) && is_vector_like(&tensor->shape)))
        return PARAMETER("a parameter that the exporter rearranged");
    return CONSTANT("computed by the exporter from a parameter");
}

static struct verdict judge(const struct survey *survey, const struct listing *listing,
                            const struct model_tensor *tensor, bool has_initializers)
{
    uint32_t kinds = survey->uses[tensor->index].kinds;
    if (!dtype_is_float(tensor->dtype))
        return CONSTANT("not floating-point");
    if (!kinds || shape_elements(&tensor->shape) == 0)
        return CONSTANT("no node reads its elements");
    if (kinds & USE_STATISTIC)
        return (struct verdict){ROLE_STATISTIC, "a running statistic of BatchNorm"};
    /* Some converters keep all weights in nodes, and TorchScript keeps a recurrent layer's there.
     */
    if (tensor->from_node && has_initializers && !(kinds & USE_RECURRENT))
        return CONSTANT("the value of a Constant node");
    if (is_entry(listing, tensor))
        return judge_entry(survey, listing, tensor, kinds);
    enum declared_kind declared = hints_declared(survey->hints, tensor->name);
    if (declared)
        return declared == DECLARED_PARAMETER ? PARAMETER("a parameter in PyTorch")
                                              : CONSTANT("a buffer in PyTorch");
    if (survey->hints->declared.count && model_name_ends_with(tensor->name, ROWS_SUFFIX))
        return PARAMETER("the rows of a parameter that the exporter kept");
    const struct origin *origin = hints_origin(survey->hints, tensor);
    return origin ? judge_by_origin(tensor, origin, kinds) : judge_by_use(tensor, kinds);
}

/* ---- Every tensor, and a note on the guesses ---- */

struct guesses {
    size_t count;
    const char *first;
    char names[MAX_NAMED_GUESSES * 100 + 40];
};

static void add_guess(struct guesses *guesses, const char *name)
{
    size_t used = strlen(guesses->names);
    guesses->first = guesses->count ? guesses->first : name;
    if (guesses->count++ < MAX_NAMED_GUESSES)
        snprintf(guesses->names + used, sizeof guesses->names - used, "%s'%.90s'", used ? ", " : "",
                 name);
}

static bool note_guesses(const struct survey *survey, enum doubt doubt,
                         const struct guesses *guesses)
{
    char more[64] = "";
    if (guesses->count > MAX_NAMED_GUESSES)
        snprintf(more, sizeof more, " and %zu more, which inspect lists",
                 guesses->count - MAX_NAMED_GUESSES);
    if (doubt == DOUBT_FOLDED)
        return model_note(
            survey->model,
            "The exporter computed tensors in advance from parameters or buffers. "
            "These are not trained: %s%s. To train the parameters behind them, export "
            "with do_constant_folding=False.",
            guesses->names, more);
    if (doubt == DOUBT_BATCH_NORM)
        return model_note(survey->model,
                          "The file does not say whether its folded BatchNormalization layers were "
                          "trainable. These do not train by default: %s%s. To train them too, use "
                          "--train '*' --train '*/folded_*'.",
                          guesses->names, more);
    return model_note(survey->model,
                      "The file does not tell parameters from buffers and constants. These do not "
                      "train by default: %s%s. To train one too, use --train '*' --train '%s'.%s",
                      guesses->names, more, guesses->first,
                      survey->hints->producer == PRODUCER_PYTORCH
                          ? " An export with optimize=False leaves no doubt."
                          : "");
}

/* Only the older exporter names its nodes like paths. */
bool is_from_older_exporter(const struct survey *survey)
{
    FOR_EACH (node, &survey->model->nodes)
        if ((*node)->name[0] == '/')
            return !survey->hints->declared.count;
    return false;
}

static ebb_status look_again(struct survey *survey, const struct listing *listing,
                             const struct keras_names *keras, struct model_tensor *tensor,
                             struct verdict *verdict)
{
    bool was_parameter = verdict->role == ROLE_PARAMETER;
    if (survey->hints->producer == PRODUCER_TF2ONNX)
        *verdict = review_keras(survey, keras, tensor, *verdict);
    else
        TRY(review(survey, tensor, listing->is_state_dict, verdict));
    if (verdict->doubt == DOUBT_BATCH_NORM) {
        TRY(name_folded_norm(survey, tensor));
        verdict->doubt = tensor->recovered_name ? DOUBT_BATCH_NORM : DOUBT_UNMARKED;
    }
    bool is_promoted = verdict->role == ROLE_PARAMETER && !was_parameter;
    if (is_promoted || verdict->is_held_back)
        mark_revised(survey, is_promoted);
    return EBB_OK;
}

/* YOLO's mean over its bins is a convolution, whose weights must stay 0, 1, 2 and so on. */
static struct verdict judge_decoding(struct survey *survey, struct verdict verdict)
{
    if (verdict.role == ROLE_PARAMETER)
        mark_revised(survey, false);
    return CONSTANT("it turns a detector's bins into boxes");
}

/* `is_before_decoding` is NULL unless the model is a detector. */
static ebb_status judge_all(struct survey *survey, const struct keras_names *keras,
                            const bool *is_before_decoding)
{
    struct model *model = survey->model;
    struct listing listing = {is_from_older_exporter(survey)};
    struct guesses untrained[DOUBT_COUNT] = {0};
    bool has_initializers = false;
    FOR_EACH (tensor, &model->stored)
        has_initializers |= !(*tensor)->from_node && dtype_is_float((*tensor)->dtype);
    FOR_EACH (item, &model->stored) {
        struct model_tensor *tensor = *item;
        struct verdict verdict = judge(survey, &listing, tensor, has_initializers);
        if (survey->revision > ROLES_BY_USE)
            TRY(look_again(survey, &listing, keras, tensor, &verdict));
        if (is_before_decoding && !is_before_decoding[tensor->index] &&
            dtype_is_float(tensor->dtype))
            verdict = judge_decoding(survey, verdict);
        tensor->role = verdict.role;
        tensor->reason = verdict.reason;
        tensor->frozen = tensor->is_held_back = verdict.is_held_back;
        if (verdict.doubt && !model_tensor_is_trained(tensor))
            add_guess(&untrained[verdict.doubt], model_torch_name(tensor));
        if (is_entry(&listing, tensor) && tensor->payload.offset > listing.last_buffer_offset &&
            (!dtype_is_float(tensor->dtype) || verdict.role == ROLE_STATISTIC ||
             normalises_input(tensor, survey->uses[tensor->index].kinds))) {
            listing.last_buffer = tensor->name;
            listing.last_buffer_offset = tensor->payload.offset;
        }
    }
    for (enum doubt doubt = DOUBT_UNMARKED; doubt < DOUBT_COUNT; doubt++)
        if (untrained[doubt].count && !note_guesses(survey, doubt, &untrained[doubt]))
            return fail_memory(survey->error);
    return EBB_OK;
}

ebb_status assign_roles(struct survey *survey)
{
    struct keras_names keras = {0};
    ebb_status status =
        survey->hints->producer == PRODUCER_TF2ONNX ? keras_names_find(survey, &keras) : EBB_OK;
    bool *is_before_decoding = NULL;
    if (status == EBB_OK && survey->revision > ROLES_BY_USE)
        status = model_mark_before_decoding(survey->model, &is_before_decoding, survey->error);
    if (status == EBB_OK)
        status = judge_all(survey, &keras, is_before_decoding);
    free(is_before_decoding);
    table_free(&keras.norm_scopes);
    return status == EBB_OK ? recover_names(survey) : status;
}
